//! Whether showing a text as HTML or Markdown makes the reader's program fetch something.

use crate::text::listed;

const INERT_ATTRIBUTES: &str = "align alt bgcolor border cellpadding cellspacing charset class color colspan \
    dir face height id lang name rel rowspan size start target title type valign width";

/// Any attribute that is not known to be inert counts, so no list of elements has to be complete.
pub(crate) fn loads_by_itself(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let has_image = text.contains("![") && (text.contains("](") || text.contains("]:"));
    let last_value = text.rfind('=');
    has_image
        || text.match_indices('<').any(|(at, _)| {
            let tag = text[at + 1..].split('<').next().unwrap_or_default();
            // A tag that is still open at the next `<` may go on to any later attribute.
            tag.starts_with(|c: char| c.is_ascii_alphabetic()) && loads(tag).unwrap_or(last_value > Some(at))
        })
}

/// Reads a tag as a browser does. `None` if it does not end.
fn loads(tag: &str) -> Option<bool> {
    let is_space = |c: char| c.is_ascii_whitespace();
    let ends_name = |c: char| is_space(c) || "/>".contains(c);
    let (element, mut rest) = tag.split_at(tag.find(ends_name)?);
    if listed("script style", element) {
        return Some(true);
    }
    loop {
        rest = rest.trim_start_matches(|c| is_space(c) || c == '/');
        let first = rest.chars().next()?;
        if first == '>' {
            return Some(false);
        }
        let length = first.len_utf8() + rest[first.len_utf8()..].find(|c| ends_name(c) || c == '=')?;
        let (name, after) = rest.split_at(length);
        rest = after.trim_start_matches(is_space);
        let Some(given) = rest.strip_prefix('=').map(|given| given.trim_start_matches(is_space)) else {
            continue;
        };
        let value;
        (value, rest) = match given.chars().next()? {
            quote @ ('"' | '\'') => given[1..].split_once(quote)?,
            _ => given.split_at(given.find(|c| is_space(c) || c == '>')?),
        };
        if !is_inert(element, name, value) {
            return Some(true);
        }
    }
}

fn is_inert(element: &str, attribute: &str, value: &str) -> bool {
    match attribute {
        "href" => element == "a",
        // CSS loads through functions, whose names can be escaped.
        "style" => !value.replace("rgb(", "").replace("rgba(", "").contains(['(', '\\', '&', '@']),
        // To a browser, the query of `<https://example.com/?a=b>` is an attribute without meaning.
        _ => listed(INERT_ATTRIBUTES, attribute) || attribute.contains('?'),
    }
}
