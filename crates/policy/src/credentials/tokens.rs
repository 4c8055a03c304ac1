//! Finds the secrets in a text of any format, and tells a setting that holds one from one that only sounds like it.

use super::values::{is_count, is_literal, is_random};
use super::vendors;
use crate::text::{listed, snake_case};

/// The last word of a name that holds a credential.
const SECRET_WORDS: &str = "auth credential credentials key mnemonic pass passphrase pat pw pwd";
/// The same, also when run together with what comes before: `PGPASSWORD`, `authtoken`.
const SECRET_ENDINGS: [&str; 7] =
    ["token", "secret", "password", "passwd", "apikey", "accesskey", "secretkey"];
/// A last word that makes the value something about a credential.
const ABOUT: &str = "algorithm at cmd command date dir domain endpoint env file helper host id length limit method mode name path prefix provider ref sock store ttl type uri url user username";
/// Keys that are meant to be seen.
const HARMLESS_KEYS: &str = "cache gpg idempotency partition primary pub public publishable session sort";
const QUOTES: [char; 2] = ['"', '\''];
/// Longer values are cut, which keeps a file of one long line linear.
const LONGEST: usize = 256;

/// Whether a variable or setting of this name and value hands over a credential.
pub fn is_token(name: &str, value: &str) -> bool {
    let value = value.trim();
    value.contains("PRIVATE KEY-----")
        || value.len() >= 20 && vendors::tokens_in(value).next().is_some()
        || is_secret_setting(name, value)
}

/// The passwords and tokens in a text, some of them more than once.
pub fn secret_values(text: &str) -> impl Iterator<Item = &str> {
    let set = text.lines().flat_map(settings).filter(|(name, value)| is_secret_setting(name, value));
    set.map(|(_, value)| value).chain(url_passwords(text)).chain(machine_made(text))
}

/// Vendors' tokens, and random words that follow a secret's name in whatever syntax: `--api-key X`, `Bearer X`.
pub(super) fn machine_made(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`,;:=<>()[]{}\\".contains(c));
    // As in `<add key="Password" value="X"/>`.
    let words = words.filter(|word| !word.is_empty() && *word != "value");
    let introduces = |name| listed("Basic Bearer basic bearer", name) || sounds_secret(name);
    let named = words.clone().zip(words.skip(1));
    let named = named.filter(move |(name, word)| is_random(word) && is_literal(word) && introduces(name));
    vendors::tokens_in(text).chain(named.map(|(_, word)| word))
}

/// Reads `name = value`, `name: value` and `<name>value</name>`, which covers INI, TOML, YAML, JSON, XML and shell.
fn settings(line: &str) -> impl Iterator<Item = (&str, &str)> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    line.match_indices(['=', ':', '>']).filter_map(move |(at, sign)| {
        let before = line[..at].trim_end().trim_end_matches(QUOTES);
        let (lead, name) = before.split_at(before.trim_end_matches(in_name).len());
        let rest = line[at + 1..].trim_start();
        let rest = &rest[..rest.floor_char_boundary(LONGEST)];
        let value = match rest.chars().next()? {
            _ if sign == ">" => rest.split_once("</").filter(|_| lead.ends_with('<'))?.0,
            quote if QUOTES.contains(&quote) => rest[1..].split(quote).next()?,
            _ => rest.split([' ', '\t', ',', '"', '\'']).next()?.trim_end_matches(';'),
        };
        (!name.is_empty()).then_some((name, value.trim()))
    })
}

fn is_secret_setting(name: &str, value: &str) -> bool {
    url_passwords(value).next().is_some() || sounds_secret(name) && is_literal(value)
}

/// Code hosts also take a token in the place of the user's name.
fn url_passwords(text: &str) -> impl Iterator<Item = &str> {
    url_logins(text).flat_map(|(user, password)| {
        [Some(user).filter(|user| is_random(user)), Some(password).filter(|password| is_literal(password))]
            .into_iter()
            .flatten()
    })
}

/// The user and the password, which may be empty, of each URL that has a login.
pub(super) fn url_logins(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next()?;
        let login = authority.rsplit_once('@')?.0;
        Some(login.split_once(':').unwrap_or((login, "")))
    })
}

/// Whether a setting of this name can be a secret, as `DB_PASS_PROD` can. A number is a secret only under
/// a name that ends in a secret's word, unlike `TOKEN_MINUTES`.
pub(super) fn may_be_secret(name: &str, value: &str) -> bool {
    let name = snake_case(name.rsplit(' ').next().unwrap_or(name));
    let (words, last) = (|| name.split('_'), name.rsplit('_').next().unwrap_or_default());
    let is_secret_word = |word: &str| match word {
        "key" => !words().any(|word| listed(HARMLESS_KEYS, word)),
        _ => {
            listed(SECRET_WORDS, word)
                || listed("pepper phrase pin salt seed", word)
                || has_secret_ending(word)
        }
    };
    !listed(ABOUT, last) && (is_secret_word(last) || !is_count(value) && words().any(is_secret_word))
}

fn has_secret_ending(word: &str) -> bool {
    SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn sounds_secret(name: &str) -> bool {
    let name = snake_case(name);
    let words: Vec<&str> = name.split('_').collect();
    let last = words.last().copied().unwrap_or_default();
    match last {
        _ if listed(ABOUT, last) => false,
        _ if words.iter().any(|word| has_secret_ending(word)) || name.ends_with("key_data") => true,
        "key" => words.len() > 1 && !words.iter().any(|word| listed(HARMLESS_KEYS, word)),
        _ => listed(SECRET_WORDS, last),
    }
}
