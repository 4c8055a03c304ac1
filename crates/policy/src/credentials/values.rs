//! Tells by a value's look whether it can be a secret.

use crate::text::{listed, snake_case};

const FLAGS: &str =
    "0 1 auto disabled enabled false nil no none null off on optional required true undefined yes";
/// Passwords that a project ships with, and that everyone knows.
const STOCK: &str =
    "admin dev development guest minioadmin mysql pass password postgres redis root secret supersecret";
/// A value with one of these words may ask to be replaced.
const PLACEHOLDER_WORDS: &str = "change changeit changeme changethis dummy example fake insert placeholder redacted replace replaceme sample test todo your";
/// What else such a value says, as in `change-me-in-production`.
const FILLERS: &str = "a access api auth bot client db goes here id in it jwt key me my own password please private production secret super this token value with";

/// Not a flag, a count, a path, a placeholder, or a reference to a value that is kept elsewhere.
pub(super) fn is_literal(value: &str) -> bool {
    // Base64 can start with a slash too.
    let is_base64 = value.len() >= 40
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
        && value.chars().filter(char::is_ascii_uppercase).count() >= 8;
    let is_path = ["/", "~/", "./", "../"].iter().any(|start| value.starts_with(start));
    !is_count(value)
        && (is_base64 || !is_path)
        && !value.starts_with(['$', '{', '<', '[', '(', '!', '|', '>', '#'])
        && !is_stand_in(value)
}

pub(super) fn is_count(value: &str) -> bool {
    value.len() < 8 && value.chars().all(|c| c.is_ascii_digit())
}

/// Plainly no secret itself, even where a password belongs.
pub(super) fn is_stand_in(value: &str) -> bool {
    let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    if let Some((_, default)) = value.strip_prefix("${").and_then(|rest| rest.split_once(['-', '='])) {
        return is_stand_in(default.trim_end_matches('}'));
    }
    value.is_empty()
        || value.strip_prefix('$').is_some_and(is_variable)
        || ["${", "$(", "{{", "ENC[", "op://", "vault:"].iter().any(|start| value.starts_with(start))
        || value.starts_with('<') && value.ends_with('>')
        || listed(FLAGS, &value.to_ascii_lowercase())
        || is_placeholder(value)
}

/// A digit shows that someone has chosen it: `my-test-passw0rd` is a password.
pub(super) fn is_placeholder(value: &str) -> bool {
    value.chars().all(|c| "xX*.-_}".contains(c))
        || listed(STOCK, &value.to_ascii_lowercase())
        || !value.contains(|c: char| c.is_ascii_digit()) && asks_to_be_replaced(value)
}

/// One other word may name a vendor, as in `your-stripe-key`. More of them make a passphrase.
fn asks_to_be_replaced(value: &str) -> bool {
    let value = snake_case(value);
    let words = || value.split('_').filter(|word| word.contains(|c| c != 'x'));
    let count = |list| words().filter(|word| listed(list, word)).count();
    let (asking, fillers) = (count(PLACEHOLDER_WORDS), count(FILLERS));
    asking > 0 && words().count() <= asking + fillers + fillers.min(1)
}

/// Whether a machine made this word. Digits, small letters and capitals then take turns far more often
/// than in a name.
pub(super) fn is_random(word: &str) -> bool {
    let bytes = word.as_bytes();
    if bytes.len() < 16 || !bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_.~".contains(byte))
    {
        return false;
    }
    let is_turn = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let turns = bytes.windows(2).filter(is_turn).count();
    let is_hex = bytes.len() >= 24 && bytes.iter().all(u8::is_ascii_hexdigit);
    turns >= 4 && (is_hex || turns * 5 >= bytes.len())
}
