//! Tells what a command acts on from text that it only prints, stores or searches for.

use super::{Command, file_name};
use crate::text::listed;

/// These run nothing that they are given as text.
const INERT: &str = "ag cat echo egrep fgrep gh git glab grep printf rg tee";

impl Command {
    pub(super) fn is_inert(&self) -> bool {
        // `xargs` turns its input into arguments.
        listed(INERT, self.program())
            && !self.words.windows(2).any(|pair| pair == ["submodule", "foreach"])
            && !self.words[..self.wrappers].iter().any(|w| file_name(w) == "xargs")
    }

    /// A script of `sed` or `awk` that starts with a pattern looks like an absolute path.
    pub(super) fn unroot_script(&mut self) {
        let is_script = |at: &usize| !self.words[*at].starts_with('-');
        let script = (self.wrappers + 1..self.words.len()).find(is_script);
        if let Some(at) =
            script.filter(|_| listed("awk sed", self.program()) && !self.words.contains(&"-f".into()))
        {
            self.words[at] = self.words[at].trim_start_matches('/').into();
        }
    }

    /// Takes out messages and search patterns. Returns what the command prints of its own words.
    pub(super) fn take_prose(&mut self) -> String {
        let program = self.program().to_owned();
        let mut arguments = self.words.split_off(self.words.len().min(self.wrappers + 1));
        let mut printed = String::new();
        match program.as_str() {
            "echo" | "printf" => printed = std::mem::take(&mut arguments).join(" ") + "\n",
            "ag" | "egrep" | "fgrep" | "grep" | "rg" => drop_pattern(&mut arguments, 0),
            "git" if arguments.first().is_some_and(|first| first == "grep") => {
                drop_pattern(&mut arguments, 1)
            }
            "git" => drop_values(&mut arguments, "--grep --message -am -m -qam -qm -sm"),
            "gh" | "glab" => {
                drop_values(&mut arguments, "--body --description --message --notes --title -b -m -t")
            }
            _ => {}
        }
        self.words.append(&mut arguments);
        printed
    }
}

fn drop_values(arguments: &mut Vec<String>, options: &str) {
    let mut is_value = false;
    arguments.retain(|word| {
        let is_joined = word.split_once('=').is_some_and(|(option, _)| listed(options, option));
        !std::mem::replace(&mut is_value, listed(options, word)) && !is_joined
    });
}

/// Where it is not plain which word the pattern is, it stays, since it may be a file.
fn drop_pattern(arguments: &mut Vec<String>, start: usize) {
    let brings_pattern = |word: &String| match word.strip_prefix("--") {
        Some(long) => long.starts_with("file") || long.starts_with("regexp"),
        None => word.starts_with('-') && word.contains(['e', 'f']),
    };
    if arguments.iter().any(brings_pattern) {
        return drop_values(arguments, "--regexp -e");
    }
    let before = |at: usize| at.checked_sub(1).map_or("", |before| arguments[before].as_str());
    let is_operand = |at: &usize| !arguments[*at].starts_with('-') && !listed("-A -B -C -m", before(*at));
    let first = (start..arguments.len()).find(is_operand);
    if let Some(at) = first.filter(|at| !listed("--glob --iglob --include -g", before(*at))) {
        arguments.remove(at);
    }
}
