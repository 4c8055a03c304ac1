//! A rough reading of a shell command line. It only decides which labels a command brings:
//! what a command can do is the kernel's business.

mod prose;
mod syntax;

use std::collections::HashMap;
use std::mem::take;

use crate::text::{self, listed};
use crate::wildcard::{self, Wildcard};

/// Words that run the command after them.
const WRAPPERS: &[&str] = &[
    "!", "{", "bash", "command", "dash", "do", "doas", "elif", "else", "env", "eval", "exec", "if", "nice",
    "nohup", "npx", "setsid", "sh", "stdbuf", "sudo", "then", "time", "timeout", "until", "uvx", "watch",
    "while", "xargs", "zsh",
];

/// Programs that take a command line as an argument or as input.
const RUNNERS: &str = "bash concurrently dash eval flock foreach parallel sh source ssh su trap watch zsh";
const MOST_RUNNERS_DEEP: usize = 8;
/// Options of curl and wget whose value is no address.
const LONG_OPTIONS: &str = "--connect-timeout --cookie --cookie-jar --data --data-binary --data-raw \
    --data-urlencode --form --header --json --max-time --output --output-document --post-data --post-file \
    --upload-file --user --user-agent --write-out";

/// One simple command.
#[derive(Default)]
pub(crate) struct Command {
    words: Vec<String>,
    /// How many of them are wrappers, their options and variable assignments.
    wrappers: usize,
    /// What it is redirected from or to.
    files: Vec<String>,
    /// Text from the same line that it reads, and may act on.
    input: String,
}

/// The commands that a line runs, without the text that they only print, store or search for.
pub(crate) fn commands(line: &str) -> Vec<Command> {
    commands_within(line, MOST_RUNNERS_DEEP)
}

fn commands_within(line: &str, depth: usize) -> Vec<Command> {
    let Some(mut parsed) = syntax::parse(line).filter(|_| depth > 0) else { return fragments(line) };
    let (mut all, mut written) = (Vec::new(), HashMap::<String, String>::new());
    for at in 0..parsed.len() {
        let syntax::Simple { words, files, mut input, pipe } = take(&mut parsed[at]);
        let mut command = Command { files, ..Command::new(words) };
        if command.is_inert() {
            input += &command.take_prose();
            // Text matters again where a later command takes it in.
            match (pipe, command.files.first()) {
                (Some(next), _) => parsed[next].input = input + &parsed[next].input,
                (None, Some(file)) => *written.entry(file_name(file).into()).or_default() += &input,
                (None, None) => {}
            }
        } else {
            let named = command.words.iter().chain(&command.files);
            input.extend(named.filter_map(|word| written.remove(file_name(word))));
            command.unroot_script();
            command.input = input;
            all.extend(command.take_scripts().iter().flat_map(|script| commands_within(script, depth - 1)));
        }
        all.push(command);
    }
    all
}

/// All that could be a command, however the shell reads the line: quotes hide nothing here.
pub(crate) fn fragments(line: &str) -> Vec<Command> {
    let line = line.replace("\\\n", " ").replace(">&", ">");
    let unquoted = |word: &str| word.replace(['"', '\'', '\\'], "");
    line.split([';', '|', '&', '\n', '(', ')', '`'])
        .map(|part| Command::new(part.split_whitespace().map(unquoted).collect()))
        .filter(|command| !command.words.is_empty())
        .collect()
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `pattern` names `program`, and its other words occur in order among `arguments`.
pub(crate) fn invokes(pattern: &str, program: &str, arguments: &[impl AsRef<str>]) -> bool {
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
        let mut wrappers = words.iter().take_while(leads).count();
        // `command -v curl` runs nothing.
        let asks = |pair: &[String]| pair[0] == "command" && listed("-v -V", &pair[1]);
        wrappers = words[..wrappers].windows(2).position(asks).unwrap_or(wrappers);
        Command { words, wrappers, ..Command::default() }
    }

    /// Takes out the command lines that it is given to run.
    fn take_scripts(&mut self) -> Vec<String> {
        let runs = |(at, word): (usize, &String)| match file_name(word) {
            "." => at == 0,
            "env" | "npx" => self.words.get(at + 1).is_some_and(|option| listed("-S -c --call", option)),
            name => listed(RUNNERS, name) || name.ends_with(".sh"),
        };
        let Some(runner) = self.words.iter().enumerate().position(runs) else { return Vec::new() };
        let is_line = |word: &mut String| word.contains([' ', '\n', ';', '|']);
        let scripts = self.words.extract_if(runner + 1.., is_line).chain([take(&mut self.input)]).collect();
        *self = Command { files: take(&mut self.files), ..Command::new(take(&mut self.words)) };
        scripts
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// All that may name a file or a URL.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.words.iter().chain(&self.files).chain([&self.input]).map(String::as_str)
    }

    pub fn program(&self) -> &str {
        self.unwrapped().first().map_or("", |program| file_name(program))
    }

    fn unwrapped(&self) -> &[String] {
        &self.words[self.wrappers..]
    }

    pub fn invokes_any(&self, patterns: &[String]) -> bool {
        let Some((_, arguments)) = self.unwrapped().split_first() else { return false };
        patterns.iter().any(|pattern| invokes(pattern, self.program(), arguments))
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
        let letters = match self.program() {
            "curl" => "AFHTXbcdemouw",
            "wget" => "OPTo",
            _ => "",
        };
        let takes_value = |option: &str| match option.starts_with("--") {
            true => listed(LONG_OPTIONS, option),
            // In `-XGET`, the first such letter has its value with it.
            false => {
                option.starts_with('-')
                    && option.find(|letter| letters.contains(letter)) == Some(option.len() - 1)
            }
        };
        let targets = words.windows(2).filter_map(|pair| {
            let (before, word) = (&pair[0], &pair[1]);
            let operand = !before.starts_with(['>', '<']) && !word.starts_with(['-', '>', '<']);
            let target = word.contains("://") || (operand && word.contains(['.', '$']));
            (!takes_value(before) && (target || text::is_loopback(word))).then_some(word)
        });
        let targets: Vec<&String> = targets.collect();
        !targets.is_empty() && targets.iter().all(|target| text::is_loopback(target))
    }
}
