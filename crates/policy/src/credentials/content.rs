//! Settles a doubtful file name by what the file holds.

use schemars::JsonSchema;
use serde::Deserialize;

use super::tokens;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The name is enough.
    #[default]
    Anything,
    /// A private key in PEM, OpenSSH, PGP, PuTTY or age form.
    PrivateKey,
    /// A private key, or a setting that gives a password or a token.
    SecretValue,
}

impl Content {
    pub(super) fn is_in(self, text: &str) -> bool {
        match self {
            Content::Anything => true,
            Content::PrivateKey => has_private_key(text),
            Content::SecretValue => {
                has_private_key(text) || is_kubernetes_secret(text) || text.lines().any(sets_a_secret)
            }
        }
    }
}

fn has_private_key(text: &str) -> bool {
    ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PuTTY-User-Key-File", "AGE-SECRET-KEY-1"]
        .iter()
        .any(|marker| text.contains(marker))
}

/// Its keys can have any name. A Helm template and a SOPS file hold no values.
fn is_kubernetes_secret(text: &str) -> bool {
    text.lines().any(|line| line.trim() == "kind: Secret") && !text.contains("{{") && !text.contains("ENC[")
}

/// Reads `key = value` and `key: value`, which covers INI, TOML, YAML, JSON and shell.
fn sets_a_secret(line: &str) -> bool {
    const QUOTES: [char; 4] = ['"', '\'', ' ', '\t'];
    /// Longer keys and values are cut, which keeps a file of one long line linear.
    const LONGEST: usize = 256;
    let in_key = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    line.match_indices(['=', ':']).any(|(at, _)| {
        let before = line[..at].trim_end_matches(QUOTES);
        let key = &before[before.trim_end_matches(in_key).len()..];
        let rest = line[at + 1..].trim_start_matches(QUOTES).chars().take(LONGEST);
        let value: String = rest.take_while(|c| !QUOTES.contains(c) && *c != ',').collect();
        !key.is_empty() && tokens::is_secret_setting(key, &value)
    })
}
