//! Codex's command line.

use crate::flags;

/// The flags that can come before the subcommand and take a value, with their short forms.
const WITH_VALUE: [(&str, &str); 13] = [
    ("--add-dir", ""),
    ("--ask-for-approval", "-a"),
    ("--cd", "-C"),
    ("--config", "-c"),
    ("--disable", ""),
    ("--enable", ""),
    ("--env", ""),
    ("--image", "-i"),
    ("--local-provider", ""),
    ("--model", "-m"),
    ("--profile", "-p"),
    ("--remote", ""),
    ("--sandbox", "-s"),
];

#[derive(Default)]
pub struct Arguments<'a> {
    /// The first word that is no flag, so also an interactive session's prompt.
    pub subcommand: Option<&'a str>,
    /// By long name.
    flags: Vec<(&'a str, &'a str)>,
}

impl<'a> Arguments<'a> {
    pub fn parse(arguments: &'a [String]) -> Self {
        let mut parsed = Self::default();
        let mut words = flags(arguments).skip(1).map(String::as_str);
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                parsed.subcommand.get_or_insert(word);
                continue;
            }
            let end = if word.starts_with("--") { word.find('=') } else { Some(2) };
            let (name, rest) = end.and_then(|end| word.split_at_checked(end)).unwrap_or((word, ""));
            parsed.flags.push(
                match WITH_VALUE.iter().find(|(long, short)| [*long, *short].contains(&name)) {
                    Some((long, _)) if rest.is_empty() => (long, words.next().unwrap_or_default()),
                    Some((long, _)) => (long, rest.strip_prefix('=').unwrap_or(rest)),
                    None => (name, ""),
                },
            );
        }
        parsed
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |(flag, _)| *flag == name).map(|(_, value)| *value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_however_it_is_attached_and_is_no_subcommand() {
        let words =
            shlex::split("codex -c a=1 -cb=2 -m review exec -c=c=3 --config=d=4 --json -- --search").unwrap();
        let parsed = Arguments::parse(&words);
        assert_eq!(parsed.values("--config").collect::<Vec<_>>(), ["a=1", "b=2", "c=3", "d=4"]);
        assert_eq!(parsed.subcommand, Some("exec"));
        assert!(parsed.has("--json") && !parsed.has("--search"));
    }
}
