//! A rough reading of a shell command line. It only decides which labels a command brings:
//! what a command can do is the kernel's business.

use super::text;
use super::wildcard::Wildcard;

/// Words that run the command after them.
const WRAPPERS: &[&str] = &[
    "!", "{", "bash", "command", "dash", "do", "doas", "elif", "else", "env", "eval", "exec", "if",
    "nice", "nohup", "npx", "setsid", "sh", "stdbuf", "sudo", "then", "time", "timeout", "until",
    "uvx", "watch", "while", "xargs", "zsh",
];

/// The words of one simple command.
pub(super) struct Command(Vec<String>);

/// Quotes hide nothing here, so the commands inside `sh -c '…'` and `"$(…)"` are found too.
pub(super) fn commands(line: &str) -> Vec<Command> {
    let line = line.replace("\\\n", " ").replace(">&", ">");
    let unquoted = |word: &str| word.replace(['"', '\'', '\\'], "");
    line.split([';', '|', '&', '\n', '(', ')', '`'])
        .map(|part| Command(part.split_whitespace().map(unquoted).collect()))
        .filter(|command| !command.0.is_empty())
        .collect()
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `pattern` names `program`, and its other words occur in order among `arguments`.
pub(super) fn invokes(pattern: &str, program: &str, arguments: &[impl AsRef<str>]) -> bool {
    let mut wanted = pattern
        .split_whitespace()
        .map(|word| Wildcard(word.to_owned()));
    let mut arguments = arguments.iter();
    wanted.next().is_some_and(|name| name.matches(program))
        && wanted.all(|word| arguments.any(|argument| word.matches(argument.as_ref())))
}

impl Command {
    pub fn words(&self) -> &[String] {
        &self.0
    }

    /// The command without its wrappers, their options and variable assignments.
    fn unwrapped(&self) -> &[String] {
        let leads = |word: &String| {
            WRAPPERS.contains(&file_name(word))
                || word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        &self.0[self.0.iter().take_while(|word| leads(word)).count()..]
    }

    pub fn invokes(&self, pattern: &str) -> bool {
        // What follows these is prose, in which any subcommand's name may come up.
        let prose = |word: &String| text::listed("--body --message --notes --title -b -t", word);
        let words = self.unwrapped().split(prose).next().unwrap_or_default();
        let split = words.split_first();
        split.is_some_and(|(program, arguments)| invokes(pattern, file_name(program), arguments))
    }

    pub fn starts_with(&self, pattern: &str) -> bool {
        let mut words = self.0.iter();
        pattern.split_whitespace().all(|wanted| {
            let wanted = Wildcard(wanted.to_owned());
            words
                .next()
                .is_some_and(|word| wanted.matches_exactly(word.as_bytes()))
        })
    }

    /// Whether the command addresses this machine and no other, or only asks about itself.
    pub fn stays_local(&self) -> bool {
        let words = self.unwrapped();
        if matches!(words, [_, only] if ["--version", "--help", "-V", "-h"].contains(&only.as_str()))
        {
            return true;
        }
        let targets = words.windows(2).filter_map(|pair| {
            let (before, word) = (&pair[0], &pair[1]);
            let operand =
                !before.starts_with(['-', '>', '<']) && !word.starts_with(['-', '>', '<']);
            let target = word.contains("://") || (operand && word.contains(['.', '$']));
            (target || text::is_loopback(word)).then_some(word)
        });
        let targets: Vec<&String> = targets.collect();
        !targets.is_empty() && targets.iter().all(|target| text::is_loopback(target))
    }
}
