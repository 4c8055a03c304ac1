//! Settles a doubtful file name by what the file holds.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{is_random, is_stand_in};
use super::{browsers, tokens};

/// How much of a doubtful file is read to settle it.
pub const SAMPLE_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The name is enough.
    #[default]
    Anything,
    /// A private key in PEM, OpenSSH, PGP, PuTTY or age form, or nothing but one random word.
    PrivateKey,
    /// A private key with its marker, a vendor's token, or a random value under a secret's name.
    Token,
    /// One of those, or a setting that gives a password.
    SecretValue,
    /// Anything but lines of `NAME=value` that are all plainly harmless.
    PossibleSecret,
    /// A browser's database with a cookie, a password or a key in it.
    SavedLogin,
}

impl Content {
    pub(super) fn is_in(self, bytes: &[u8]) -> bool {
        let text = || String::from_utf8_lossy(bytes);
        match self {
            Content::Anything => true,
            Content::PrivateKey => has_private_key(&text()) || is_random(text().trim()),
            Content::Token => has_private_key(&text()) || tokens::machine_made(&text()).next().is_some(),
            Content::SecretValue => has_secret_value(&text()),
            Content::PossibleSecret => bytes.len() as u64 >= SAMPLE_BYTES || !is_harmless(&text()),
            Content::SavedLogin => browsers::has_saved_login(bytes),
        }
    }

    /// Whether a file of the right name counts until its content shows otherwise.
    pub(super) fn is_presumed(self) -> bool {
        matches!(self, Content::Anything | Content::PossibleSecret | Content::SavedLogin)
    }
}

fn has_private_key(text: &str) -> bool {
    ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PuTTY-User-Key-File", "AGE-SECRET-KEY-1"]
        .iter()
        .any(|marker| text.contains(marker))
}

fn has_secret_value(text: &str) -> bool {
    has_private_key(text) || is_kubernetes_secret(text) || tokens::secret_values(text).next().is_some()
}

/// Its keys can have any name. A Helm template and a SOPS file hold no values.
fn is_kubernetes_secret(text: &str) -> bool {
    text.lines().any(|line| line.trim() == "kind: Secret") && !text.contains("{{") && !text.contains("ENC[")
}

/// Whatever is not understood counts as a secret, such as UTF-16 or a value of several lines.
fn is_harmless(text: &str) -> bool {
    let is_harmless_line = |line: &str| match line.strip_prefix('#').or_else(|| line.strip_prefix("//")) {
        Some(comment) => is_harmless_comment(comment.trim()),
        None => match line.split_once('=') {
            Some((name, value)) => !has_secret_value(line) && is_harmless_setting(name.trim(), value.trim()),
            None => !line.contains(char::is_alphanumeric),
        },
    };
    !text.contains('\0') && text.trim_start_matches('\u{feff}').lines().map(str::trim).all(is_harmless_line)
}

/// A comment is prose, unless it is a setting that has been switched off or it notes a password down.
fn is_harmless_comment(comment: &str) -> bool {
    let is_no_word = |value: &str| value.chars().skip(1).any(|c| c.is_ascii_digit() || c.is_uppercase());
    match comment.split_once('=') {
        Some(_) if has_secret_value(comment) => false,
        Some((name, value)) => name.trim().contains(' ') || is_harmless_setting(name.trim(), value.trim()),
        None => !has_private_key(comment) && !tokens::secret_values(comment).any(is_no_word),
    }
}

fn is_harmless_setting(name: &str, value: &str) -> bool {
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].rsplit_once(quote).map_or(value, |(inside, _)| inside),
        _ => value.split(" #").next().unwrap_or(value).trim_end(),
    };
    // Database drivers also take a login with no scheme before it.
    let as_url = if value.contains("://") { value.into() } else { format!("://{value}") };
    let parts = value.split(|c: char| !c.is_ascii_alphanumeric() && !"+/-_".contains(c));
    // Bundlers put variables such as `NEXT_PUBLIC_ID` into the page.
    let is_published = name.contains("PUBLIC");
    (is_stand_in(value) || !tokens::may_be_secret(name, value))
        && tokens::url_logins(&as_url).all(|(_, password)| is_stand_in(password))
        && !is_random(name)
        && (is_published || !parts.flat_map(|part| part.split('/').chain([part])).any(is_random))
}
