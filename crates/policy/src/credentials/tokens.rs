//! Tells a setting that holds a credential from one that only sounds like it.

use url::Url;

use crate::text::{listed, snake_case};

/// The last word of a name that holds a credential.
const SECRET_WORDS: &str = "auth credential credentials key pass passphrase pat pwd";
/// The same, also when run together with what comes before: `PGPASSWORD`, `authtoken`.
const SECRET_ENDINGS: [&str; 7] =
    ["token", "secret", "password", "passwd", "apikey", "accesskey", "secretkey"];
/// A last word that makes the value something about a credential.
const ABOUT: &str = "cmd command dir endpoint env file helper id length limit method mode name path provider ref sock store ttl type uri url user username";
/// Keys that are meant to be seen.
const HARMLESS_KEYS: &str = "cache gpg idempotency partition primary pub public publishable session sort";
const KNOWN_PREFIXES: [&str; 12] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "pypi-Ag",
];
const NOT_VALUES: &str =
    "0 1 auto changeme disabled enabled false nil no none null off on optional required true undefined yes";

/// Whether a variable or setting of this name and value hands over a credential.
pub fn is_token(name: &str, value: &str) -> bool {
    value.contains("PRIVATE KEY-----") || is_secret_setting(name, value.trim())
}

pub(super) fn is_secret_setting(name: &str, value: &str) -> bool {
    (value.len() >= 20 && KNOWN_PREFIXES.iter().any(|prefix| value.starts_with(prefix)))
        || has_password(value)
        || (is_literal(value) && sounds_secret(name))
}

fn has_password(value: &str) -> bool {
    // The parser escapes the braces of a placeholder.
    let literal = |password: &str| is_literal(password) && !password.starts_with("%7B");
    value.contains('@') && Url::parse(value).is_ok_and(|url| url.password().is_some_and(literal))
}

fn sounds_secret(name: &str) -> bool {
    let name = snake_case(name);
    let words: Vec<&str> = name.split('_').collect();
    let last = words.last().copied().unwrap_or_default();
    let strong = |word: &&str| SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
    match last {
        _ if listed(ABOUT, last) => false,
        _ if words.iter().any(strong) || name.ends_with("key_data") => true,
        "key" => words.len() > 1 && !words.iter().any(|word| listed(HARMLESS_KEYS, word)),
        _ => listed(SECRET_WORDS, last),
    }
}

/// Not a flag, a count, a path, or a reference to a value that is kept elsewhere.
fn is_literal(value: &str) -> bool {
    // Base64 can start with a slash too.
    let is_base64 = value.len() >= 40
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
        && value.chars().filter(char::is_ascii_uppercase).count() >= 8;
    let is_path = ["/", "~/", "./", "../"].iter().any(|start| value.starts_with(start));
    let is_count = value.len() < 8 && value.chars().all(|c| c.is_ascii_digit());
    !is_count
        && (is_base64 || !is_path)
        && !value.starts_with(['$', '{', '<', '[', '(', '!', '|', '>', '#'])
        && !["ENC[", "op://", "vault:"].iter().any(|start| value.starts_with(start))
        && !listed(NOT_VALUES, &value.to_ascii_lowercase())
}
