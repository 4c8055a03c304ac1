//! Which program a process is, also when an interpreter runs it.

use std::path::Path;

use crate::shell::{self, file_name};
use crate::text::listed;
use crate::wildcard::{self, Wildcard};

const SHELLS: &str = "ash bash dash fish ksh sh zsh";
const INTERPRETERS: &str = "bun node nodejs perl php python ruby";
/// Programs that read whatever is below a folder.
const BULK_READERS: [&str; 13] = [
    "ack",
    "ag",
    "cloc",
    "diff",
    "egrep",
    "fgrep",
    "git diff",
    "git grep",
    "git status",
    "grep",
    "rg",
    "tokei",
    "ugrep",
];

pub(super) struct Program<'a> {
    /// Empty for code that was given on the command line.
    pub name: &'a str,
    /// The executable, with no version: for a script, its interpreter.
    pub family: &'a str,
    /// What the process calls itself.
    alias: &'a str,
    pub arguments: Vec<&'a str>,
}

impl<'a> Program<'a> {
    pub fn of(executable: &'a Path, argv: &'a [String]) -> Self {
        let binary = file_name(executable.to_str().unwrap_or_default());
        let binary = binary.strip_suffix(" (deleted)").unwrap_or(binary);
        // A process that sets its title has all its words in the first argument.
        let mut title = argv.first().into_iter().flat_map(|first| first.split(' '));
        let alias = file_name(title.next().unwrap_or_default()).trim_start_matches('-');
        let rest = argv.iter().skip(1).map(String::as_str);
        let arguments: Vec<&str> = title.chain(rest).filter(|word| !word.is_empty()).collect();

        let (family, is_shell) = (unversioned(binary), listed(SHELLS, binary));
        let name = if !is_shell && !listed(INTERPRETERS, family) {
            binary
        } else if !is_shell && !listed(INTERPRETERS, unversioned(alias)) {
            alias
        } else {
            script(&arguments, is_shell).unwrap_or(family)
        };
        Program { name, family, alias, arguments }
    }

    pub fn is_one_of(&self, programs: &[Wildcard]) -> bool {
        wildcard::any(programs, self.name)
    }

    pub fn invokes(&self, pattern: &str) -> bool {
        shell::invokes(pattern, self.name, &self.arguments)
    }

    /// The alias counts here, since an agent's binary may double as `rg`, and to be taken for a
    /// bulk reader gains nothing.
    pub fn reads_in_bulk(&self) -> bool {
        let is = |pattern| self.invokes(pattern) || shell::invokes(pattern, self.alias, &self.arguments);
        BULK_READERS.into_iter().any(is)
    }
}

fn unversioned(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// What an interpreter was told to run. Nothing means that it is interactive.
fn script<'a>(arguments: &[&'a str], is_shell: bool) -> Option<&'a str> {
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        if listed("--init-file --rcfile --require", argument) {
            arguments.next();
            continue;
        }
        let Some(letters) = argument.strip_prefix('-') else {
            let name = file_name(argument);
            let extensions = [".js", ".cjs", ".mjs", ".py", ".rb", ".sh"];
            return Some(extensions.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name));
        };
        let short = |letter: char| !letters.starts_with('-') && letters.contains(letter);
        if is_shell && short('i') {
            return None;
        }
        if short('c') || (!is_shell && (short('e') || short('p') || listed("-eval -print", letters))) {
            return Some("");
        }
    }
    None
}
