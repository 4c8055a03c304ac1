//! Keeps credential values out of what we write down.
//!
//! A session that has read one can put it in a host or file name, and have us log the refusal.

use std::collections::BTreeSet;
use std::path::Path;

use crate::system::file::Handle;

const MOST_WORDS: usize = 4096;
const SAMPLE_BYTES: u64 = 256 << 10;
const MARK: &str = "[redacted]";

/// The secret-looking words of the credentials that a session has had. Held in memory only.
#[derive(Default)]
pub struct Redactor(BTreeSet<String>);

impl Redactor {
    pub fn learn_file(&mut self, path: &Path) {
        let content =
            Handle::new(path).and_then(|handle| handle.read_start(SAMPLE_BYTES)).unwrap_or_default();
        for line in String::from_utf8_lossy(&content).lines() {
            // A variable's name is no secret. Base64 has its `=` at the end.
            self.learn(
                line.split_once('=').map(|(_, value)| value).filter(|value| value.len() > 2).unwrap_or(line),
            );
        }
    }

    pub fn learn(&mut self, value: &str) {
        let words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c));
        let is_telling = |word: &&str| {
            word.len() >= if word.bytes().all(|byte| byte.is_ascii_lowercase()) { 12 } else { 8 }
        };
        let room = MOST_WORDS.saturating_sub(self.0.len());
        self.0.extend(words.filter(is_telling).map(str::to_ascii_lowercase).take(room));
    }

    pub fn finds(&self, text: &str) -> bool {
        let lower = text.to_ascii_lowercase();
        self.0.iter().any(|word| lower.contains(word))
    }

    /// In any case, since host names are lower-cased on their way here.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        if self.finds(&text) {
            for word in &self.0 {
                let starts: Vec<_> =
                    text.to_ascii_lowercase().match_indices(word).map(|(start, _)| start).collect();
                starts
                    .into_iter()
                    .rev()
                    .for_each(|start| text.replace_range(start..start + word.len(), MARK));
            }
        }
        text
    }

    /// The kernel cuts a process's name at 15 bytes, so that may hold just the start of a value.
    pub fn redact_name(&self, name: &str) -> String {
        let lower = name.to_ascii_lowercase();
        if lower.len() == 15 && self.0.iter().any(|word| word.contains(&lower)) {
            MARK.into()
        } else {
            self.redact(name)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_and_ordinary_names_stay() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            "DATABASE_URL=postgres://app:S3cretPass99@db.example.com/app\nKEY=ghp_0123456789abcdefghij\n",
        )
        .unwrap();
        let mut redactor = Redactor::default();
        redactor.learn_file(file.path());
        assert_eq!(redactor.redact("s3cretpass99.evil.test"), "[redacted].evil.test");
        assert_eq!(
            redactor.redact("db.example.com postgres DATABASE_URL"),
            "db.example.com postgres DATABASE_URL"
        );
        assert_eq!(redactor.redact_name("ghp_0123456789a"), "[redacted]");
    }
}
