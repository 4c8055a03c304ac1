//! Names what pasting from a page or a chat has left in a file, where TOML's own error would not.

use crate::PolicyError;

/// The cause of the syntax error at `offset`, if it is such a leftover.
pub(super) fn leftover(text: &str, offset: usize) -> Option<PolicyError> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next()?;
    if ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence)) {
        return Some(PolicyError::new("this is a Markdown fence, not TOML: delete the line").at(start));
    }
    let mut quote = None;
    for (at, c) in line.char_indices() {
        let what = match c {
            _ if quote.is_some() => {
                quote = quote.filter(|quote| *quote != c);
                continue;
            }
            '"' | '\'' => {
                quote = Some(c);
                continue;
            }
            '#' => break,
            '\u{a0}' | '\u{202f}' => "a no-break space: type a plain space",
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => "an invisible character: delete it",
            '\u{2018}'..='\u{201f}' => "a typographic quote: type a straight one",
            _ if c.is_whitespace() && !c.is_ascii() => "a typographic space: type a plain one",
            _ => continue,
        };
        return Some(PolicyError::new(format!("U+{:04X} is {what}", u32::from(c))).at(start + at));
    }
    None
}
