//! A rough reading of a shell command line. It only decides which labels a command brings:
//! what a command can do is the kernel's business.

use super::text;
use super::wildcard::{self, Wildcard};

/// Words that run the command after them.
const WRAPPERS: &[&str] = &[
    "!", "{", "bash", "command", "dash", "do", "doas", "elif", "else", "env", "eval", "exec", "if", "nice",
    "nohup", "npx", "setsid", "sh", "stdbuf", "sudo", "then", "time", "timeout", "until", "uvx", "watch",
    "while", "xargs", "zsh",
];

/// The words of one simple command.
pub(super) struct Command {
    words: Vec<String>,
    /// How many of them are wrappers, their options and variable assignments.
    wrappers: usize,
}

/// Quotes hide nothing here, so the commands inside `sh -c '…'` and `"$(…)"` are found too.
pub(super) fn commands(line: &str) -> Vec<Command> {
    let line = line.replace("\\\n", " ").replace(">&", ">");
    let unquoted = |word: &str| word.replace(['"', '\'', '\\'], "");
    line.split([';', '|', '&', '\n', '(', ')', '`'])
        .map(|part| Command::new(part.split_whitespace().map(unquoted).collect()))
        .filter(|command| !command.words.is_empty())
        .collect()
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `pattern` names `program`, and its other words occur in order among `arguments`.
pub(super) fn invokes(pattern: &str, program: &str, arguments: &[impl AsRef<str>]) -> bool {
    let mut wanted = pattern.split_ascii_whitespace();
    let mut arguments = arguments.iter();
    wanted.next().is_some_and(|name| wildcard::fits(name, program))
        && wanted.all(|word| arguments.any(|argument| wildcard::fits(word, argument.as_ref())))
}

impl Command {
    fn new(words: Vec<String>) -> Command {
        let leads = |word: &&String| {
            WRAPPERS.contains(&file_name(word))
                || word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        let wrappers = words.iter().take_while(leads).count();
        Command { words, wrappers }
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    fn unwrapped(&self) -> &[String] {
        &self.words[self.wrappers..]
    }

    pub fn invokes_any(&self, patterns: &[String]) -> bool {
        let Some((program, arguments)) = self.unwrapped().split_first() else { return false };
        // What follows these is prose, in which any subcommand's name may come up.
        let prose = |word: &String| text::listed("--body --message --notes --title -b -t", word);
        let (program, arguments) = (file_name(program), arguments.split(prose).next().unwrap_or_default());
        patterns.iter().any(|pattern| invokes(pattern, program, arguments))
    }

    pub fn starts_with(&self, pattern: &str) -> bool {
        let mut words = self.words.iter();
        pattern.split_whitespace().all(|wanted| {
            let wanted = Wildcard(wanted.to_owned());
            words.next().is_some_and(|word| wanted.matches_exactly(word.as_bytes()))
        })
    }

    /// Whether the command addresses this machine and no other, or only asks about itself.
    pub fn stays_local(&self) -> bool {
        let words = self.unwrapped();
        if matches!(words, [_, only] if ["--version", "--help", "-V", "-h"].contains(&only.as_str())) {
            return true;
        }
        let targets = words.windows(2).filter_map(|pair| {
            let (before, word) = (&pair[0], &pair[1]);
            let operand = !before.starts_with(['-', '>', '<']) && !word.starts_with(['-', '>', '<']);
            let target = word.contains("://") || (operand && word.contains(['.', '$']));
            (target || text::is_loopback(word)).then_some(word)
        });
        let targets: Vec<&String> = targets.collect();
        !targets.is_empty() && targets.iter().all(|target| text::is_loopback(target))
    }
}
