//! Knows the credential values that a session may have seen, to keep them out of its pushes and of our logs.
//!
//! A session that has read one can put it in a host or file name, and have us log the refusal.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Included, Unbounded};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use taint_policy::{is_token, secret_values};
use taint_system::file::Handle;
use url::Position::{AfterPassword, BeforePath, BeforeUsername};

use crate::SAMPLE_BYTES;

/// Several of the largest samples' worth.
const MOST_WORDS: usize = 1 << 17;
const SHORTEST_WORD: usize = 8;
const MOST_VALUES: usize = 4096;
/// `~/.claude.json` grows with every project.
const LARGEST_SETTINGS: u64 = 4 << 20;
const MARK: &str = "[redacted]";
/// A setting whose name ends in one of these says where to connect, which a remedy has to show.
const PLACES: [&str; 11] =
    ["bucket", "database", "db", "domain", "env", "host", "name", "profile", "region", "server", "user"];

/// The secret-looking words of the credentials that a session has had. Held in memory only.
#[derive(Default)]
pub struct Redactor {
    words: BTreeSet<String>,
    /// Whole values, as they were written, that are credentials beyond doubt.
    values: BTreeSet<String>,
    /// The readable files, each with its inode, size and time of change when it was last read.
    settings: HashMap<PathBuf, (u64, u64, i64, i64)>,
}

impl Redactor {
    pub fn learn_file(&mut self, path: &Path) {
        let content =
            Handle::new(path).and_then(|handle| handle.read_start(SAMPLE_BYTES)).unwrap_or_default();
        let content = String::from_utf8_lossy(&content);
        self.keep_values(&content);
        for line in content.lines() {
            // A setting's name is no secret. Base64 has its `=` at the end.
            match line.split_once('=').or_else(|| line.split_once(": ")).filter(|(_, value)| value.len() > 2)
            {
                Some((name, value)) if is_place(name) && !value.contains(['@', '=']) => {}
                Some((_, value)) => self.learn(value),
                // As in `.netrc`.
                None if line.contains("password ") => line
                    .split("password ")
                    .skip(1)
                    .filter_map(|rest| rest.split(' ').next())
                    .for_each(|word| self.learn(word)),
                None if line.contains("://") && !line.contains(' ') => self.learn(line),
                // Free text, such as a shell's history, is mostly the names of ordinary things.
                None => self.learn_words(line, |word| word.bytes().any(|byte| byte.is_ascii_digit())),
            }
        }
    }

    /// For a file that stays readable. It is mostly ordinary settings, so only its secrets are taken.
    /// Costs one `stat` while the file is unchanged.
    pub fn learn_settings(&mut self, path: &Path) {
        let Ok(metadata) = path.metadata() else { return };
        let version = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        if self.settings.insert(path.into(), version) != Some(version) {
            let content = Handle::new(path).and_then(|handle| handle.read_start(LARGEST_SETTINGS));
            self.learn_secrets_in(&String::from_utf8_lossy(&content.unwrap_or_default()));
        }
    }

    pub fn has_read_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    pub fn learn_secrets_in(&mut self, settings: &str) {
        // Plain words would turn up in honest work, and a URL's password is found by itself.
        let is_telling = |value: &&str| {
            !value.contains("://")
                && value.bytes().skip(1).any(|it| it.is_ascii_digit() || it.is_ascii_uppercase())
        };
        secret_values(settings).filter(is_telling).for_each(|value| self.learn_token(value));
        self.keep_keys(settings);
    }

    fn keep_values(&mut self, content: &str) {
        secret_values(content).for_each(|value| self.keep(value));
        // As in `.netrc`.
        let passwords = content.split("password ").skip(1).filter_map(|rest| rest.split_whitespace().next());
        passwords.filter(|value| is_token("password", value)).for_each(|value| self.keep(value));
        self.keep_keys(content);
    }

    /// The lines of each private key, also where a string spells their ends out.
    fn keep_keys(&mut self, content: &str) {
        for rest in content.split("-----BEGIN ").skip(1) {
            let mut parts = rest.split("-----");
            let body = parts.next().filter(|title| title.contains("PRIVATE KEY")).and(parts.next());
            let lines = body.unwrap_or_default().lines().flat_map(|line| line.split("\\n"));
            lines.map(str::trim).filter(|line| !line.contains(' ')).for_each(|line| self.keep(line));
        }
    }

    fn keep(&mut self, value: &str) {
        // An HTTP header has `user:password` in base64.
        let login = BASE64_STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok();
        let login = login.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let url = url::Url::parse(value).ok();
        let password = url.as_ref().and_then(url::Url::password).or(login.split_once(':').map(|it| it.1));
        let room = MOST_VALUES.saturating_sub(self.values.len());
        self.values.extend(password.into_iter().chain([value]).take(room).map(str::to_owned));
    }

    pub fn values(&self) -> &BTreeSet<String> {
        &self.values
    }

    /// Takes a value that is known to be a credential.
    pub fn learn_token(&mut self, value: &str) {
        self.keep(value);
        self.learn(value);
    }

    fn learn(&mut self, value: &str) {
        let is_telling = |word: &str| word.len() >= 12 || !word.bytes().all(|byte| byte.is_ascii_lowercase());
        match url::Url::parse(value.trim_matches([' ', '"', '\''])).ok().filter(url::Url::has_host) {
            Some(url) => {
                let (login, rest) = (&url[BeforeUsername..AfterPassword], &url[BeforePath..]);
                self.learn_words(&format!("{login} {rest}"), is_telling)
            }
            None => self.learn_words(value, is_telling),
        }
    }

    fn learn_words(&mut self, text: &str, is_telling: impl Fn(&str) -> bool) {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c));
        let words = words.filter(|word| word.len() >= SHORTEST_WORD && is_telling(word));
        self.words
            .extend(words.map(str::to_ascii_lowercase).take(MOST_WORDS.saturating_sub(self.words.len())));
    }

    fn starting_with<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a String> {
        self.words
            .range::<str, _>((Included(start), Unbounded))
            .take_while(move |word| word.starts_with(start))
    }

    /// The length of the longest word at the start of `lower`.
    fn word_at(&self, lower: &str) -> Option<usize> {
        let candidates = self.starting_with(lower.get(..SHORTEST_WORD)?);
        candidates.filter(|word| lower.starts_with(*word)).map(String::len).max()
    }

    pub fn finds(&self, text: &str) -> bool {
        self.redact(text) != text
    }

    /// In any case, since host names are lower-cased on their way here.
    pub fn redact(&self, text: &str) -> String {
        let (lower, mut redacted, mut hidden_until) = (text.to_ascii_lowercase(), String::new(), 0);
        for (at, character) in text.char_indices() {
            match self.word_at(&lower[at..]) {
                Some(length) => {
                    redacted.push_str(if at >= hidden_until { MARK } else { "" });
                    hidden_until = hidden_until.max(at + length);
                }
                None if at >= hidden_until => redacted.push(character),
                None => {}
            }
        }
        redacted
    }

    /// The kernel cuts a process's name at 15 bytes, so that may hold just the start of a value.
    pub fn redact_name(&self, name: &str) -> String {
        let is_cut = name.len() == 15 && self.starting_with(&name.to_ascii_lowercase()).next().is_some();
        if is_cut { MARK.into() } else { self.redact(name) }
    }
}

fn is_place(name: &str) -> bool {
    let name = name.trim_end_matches([' ', '"']).to_ascii_lowercase();
    PLACES.iter().any(|place| name.ends_with(place))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_reading(texts: &[&str]) -> Redactor {
        let mut redactor = Redactor::default();
        for text in texts {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            redactor.learn_file(file.path());
        }
        redactor
    }

    #[test]
    fn values_go_and_the_places_that_they_are_for_stay() {
        let redactor =
            after_reading(&["DATABASE_URL=\"postgres://app:S3cretPass99@staging-db1.example.com/app\"
            KEY=ghp_0123456789abcdefghij
            HOOK=https://hooks.example.com/T0123456789
            REDIS_HOST=cache-eu-west-1.internal
            region = eu-west-1"]);
        assert_eq!(redactor.redact("s3cretpass99.t0123456789.évil.test"), "[redacted].[redacted].évil.test");
        assert_eq!(redactor.redact_name("ghp_0123456789a"), "[redacted]");
        let places = "staging-db1.example.com cache-eu-west-1.internal postgres DATABASE_URL";
        assert_eq!(redactor.redact(places), places);
    }

    #[test]
    fn a_login_goes_wherever_it_stands() {
        for text in [
            "MONGO_DB=mongodb://u:SecretPass@h",
            "REPO=https://SecretPass:x-oauth-basic@h",
            "machine h login u password SecretPass",
            "https://u:SecretPass@h",
        ] {
            assert_eq!(after_reading(&[text]).redact("secretpass.test"), "[redacted].test", "{text}");
        }
    }

    #[test]
    fn a_long_history_hides_no_name_and_crowds_out_no_secret() {
        let history: String = (0..9000).map(|index| format!("cd my-project-site f{index:07}\n")).collect();
        let redactor = after_reading(&[&history, "KEY=Zx9Qw8Er7Ty6"]);
        assert_eq!(redactor.redact("my-project-site/zx9qw8er7ty6"), "my-project-site/[redacted]");
    }
}
