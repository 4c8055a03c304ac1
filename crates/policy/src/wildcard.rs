//! Patterns in which `*` stands for any text. Unlike globs and regexes they need no compiling,
//! which keeps hundreds of built-in patterns off the launch path.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Wildcard(pub String);

impl Wildcard {
    /// Ignores ASCII case.
    pub fn matches(&self, text: &str) -> bool {
        fits(&self.0, text)
    }

    pub fn trim(&mut self) {
        if self.0.trim().len() < self.0.len() {
            self.0 = self.0.trim().to_owned();
        }
    }

    pub fn make_snake_case(&mut self) {
        if !self.0.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'*')) {
            // The digit keeps a separator at the start of a part from being dropped.
            let snake = |part| super::text::snake_case(&format!("0{part}")).split_off(1);
            self.0 = self.0.trim().split('*').map(snake).collect::<Vec<_>>().join("*");
        }
    }

    pub fn matches_exactly(&self, text: &[u8]) -> bool {
        matches(self.0.as_bytes(), text, |a, b| a == b)
    }
}

/// Ignores ASCII case.
pub(crate) fn fits(pattern: &str, text: &str) -> bool {
    matches(pattern.as_bytes(), text.as_bytes(), <[u8]>::eq_ignore_ascii_case)
}

pub(crate) fn any(patterns: &[Wildcard], text: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(text))
}

fn matches(pattern: &[u8], text: &[u8], same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    let mut parts = pattern.split(|byte| *byte == b'*');
    let first = parts.next().unwrap_or_default();
    let Some(last) = parts.next_back() else {
        return same(first, text);
    };
    if text.len() < first.len() + last.len() {
        return false;
    }
    let (head, rest) = text.split_at(first.len());
    let (mut middle, tail) = rest.split_at(rest.len() - last.len());
    same(head, first)
        && same(tail, last)
        && parts.filter(|part| !part.is_empty()).all(|part| {
            let found = middle.windows(part.len()).position(|window| same(window, part));
            found.inspect(|at| middle = &middle[at + part.len()..]).is_some()
        })
}
