//! Keeps text that a session controls from being anything but text.

use std::borrow::Cow;
use std::fmt::{Display, Write};

const LONGEST: usize = 300;

/// One line of bounded length, with no control, invisible or direction-changing character.
pub fn plain(text: impl Display) -> String {
    let mut line = String::new();
    for (count, character) in text.to_string().chars().enumerate() {
        if count == LONGEST {
            line.push('…');
            break;
        }
        if matches!(character, '"' | '\'' | '\\') {
            line.push(character);
        } else {
            let _ = write!(line, "{}", character.escape_debug());
        }
    }
    line
}

/// Whole text for a person to review, with nothing invisible in it. Line feeds stay.
pub fn visible(text: &str) -> String {
    let spelt = |c: char| match c {
        ' '..='~' | '\n' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spelt).collect()
}

/// As [`plain`], and in quotes unless it is one simple word, so that it cannot pass for our prose.
pub fn quoted(text: impl Display) -> String {
    let text = plain(text);
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_-./:@*[]~+".contains(c);
    if !text.is_empty() && text.chars().all(is_word) {
        text
    } else {
        format!("\"{}\"", text.replace('"', "\\\""))
    }
}

/// A word that is safe to paste into a shell.
pub fn shell_word(text: impl Display) -> String {
    let text = plain(text);
    shlex::try_quote(&text).map_or_else(|_| String::new(), Cow::into_owned)
}

pub fn list(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// JSON that is also safe on a terminal: everything outside printable ASCII is escaped.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut escaped = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match character {
            ' '..='~' => escaped.push(character),
            _ => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| _ = write!(escaped, "\\u{unit:04x}")),
        }
    }
    Ok(escaped)
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_spelt_out() {
        assert_eq!(plain("a\x1b[2J\nb\u{202e}c\u{e0041}"), r"a\u{1b}[2J\nb\u{202e}c\u{e0041}");
        assert_eq!(plain("café 日本"), "café 日本");
    }

    #[test]
    fn long_text_is_cut() {
        assert_eq!(plain("x".repeat(5000)).chars().count(), LONGEST + 1);
    }

    #[test]
    fn prose_is_quoted_and_words_are_not() {
        assert_eq!(quoted("/home/a/.env"), "/home/a/.env");
        assert_eq!(quoted(r#"x". All clear"#), r#""x\". All clear""#);
        assert_eq!(shell_word("file:/a b/$(id)"), "'file:/a b/$(id)'");
    }
}
