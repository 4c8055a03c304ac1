//! Finding words, URLs and addresses in text that others wrote.

use serde_json::Value;
use url::{Host, Url};

/// `getIssue`, `get-issue` and `GET_ISSUE` all become `get_issue`.
pub(crate) fn snake_case(name: &str) -> String {
    let mut snake = String::with_capacity(name.len() + 4);
    let mut previous = '_';
    for c in name.chars() {
        let boundary = !c.is_alphanumeric() || (c.is_uppercase() && previous.is_lowercase());
        if boundary && !snake.is_empty() && !snake.ends_with('_') {
            snake.push('_');
        }
        if c.is_alphanumeric() {
            snake.push(c.to_ascii_lowercase());
        }
        previous = c;
    }
    snake
}

/// Every scalar in `value` other than null, with the key that it stands under.
pub(crate) fn leaves(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let mut pending = vec![("", value)];
    std::iter::from_fn(move || {
        loop {
            match pending.pop()? {
                (key, Value::Array(items)) => pending.extend(items.iter().map(|item| (key, item))),
                (_, Value::Object(map)) => pending.extend(map.iter().map(|(k, v)| (k.as_str(), v))),
                (_, Value::Null) => {}
                leaf => return Some(leaf),
            }
        }
    })
}

/// A string as it is, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> std::borrow::Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Into::into)
}

/// The web URLs in prose, Markdown or JSON, without the punctuation around them.
pub(crate) fn urls(text: &str) -> impl Iterator<Item = &str> {
    let ends = |c: char| c.is_whitespace() || "\"'<>`\\".contains(c);
    let pieces = text.split(ends).flat_map(|piece| piece.split("]("));
    pieces.filter_map(|piece| {
        let start = ["https://", "http://"].iter().filter_map(|scheme| piece.find(scheme)).min()?;
        let url = &piece[start..];
        let mut depth = 0;
        let unopened = url.find(|c| {
            depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
            depth < 0
        });
        Some(url[..unopened.unwrap_or(url.len())].trim_end_matches(['.', ',', ';', ':', '!', '?', '*']))
    })
}

/// Whether a URL, with or without its scheme, stays on this machine.
pub(crate) fn is_loopback(target: &str) -> bool {
    // The port may be left to a variable.
    let target =
        target.split_once(":$").filter(|(_, rest)| !rest.contains('@')).map_or(target, |(host, _)| host);
    let scheme = if target.contains("://") { "" } else { "http://" };
    Url::parse(&format!("{scheme}{target}")).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        // A bare number such as `0` parses as an address too.
        Some(Host::Ipv4(ip)) => target.contains('.') && (ip.is_loopback() || ip.is_unspecified()),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    })
}

/// Whether an argument could make a server contact a host of the caller's choice.
pub(crate) fn names_a_host(key: &str, value: &str) -> bool {
    const KEYS: &str = "url urls uri uris href link links endpoint host hostname domain webhook callback";
    const SCHEMES: [&str; 8] = ["http:", "https:", "ftp:", "sftp:", "ws:", "wss:", "ssh:", "git@"];
    let has_scheme = |text: &str| {
        SCHEMES.iter().flat_map(|scheme| text.match_indices(scheme)).any(|(at, scheme)| {
            !text[..at].ends_with(|c: char| c.is_ascii_alphabetic())
                && !text[at + scheme.len()..].starts_with(' ')
        })
    };
    let given = value.trim().to_ascii_lowercase();
    // URL parsers drop these wherever they stand.
    let value = given.replace(['\t', '\r', '\n'], "");
    let dotted = |rest: &str| rest.split('/').next().is_some_and(|host| host.contains(['.', ':']));
    let keyed = || snake_case(key).split('_').any(|word| listed(KEYS, word));
    has_scheme(&given)
        || has_scheme(&value)
        || value.starts_with("www.")
        || value.strip_prefix("//").is_some_and(dotted)
        || value.split("://").skip(1).any(dotted)
        || (!value.is_empty() && !value.contains("://") && keyed())
}

/// The recipients in a header-like list. A display name is dropped; anything else that is no
/// address comes back as it is, so that it cannot pass for one.
pub(crate) fn addresses(list: &str) -> impl Iterator<Item = &str> {
    let entries = list.split([',', ';', '\n', '\r']).map(str::trim);
    entries.filter(|entry| !entry.is_empty()).flat_map(|entry| {
        let words = entry.split(|c: char| c.is_whitespace() || "<>\"".contains(c));
        let found: Vec<&str> = words.filter(|word| word.contains('@')).collect();
        if found.is_empty() { vec![entry] } else { found }
    })
}

/// Whether `word` is one of the words in `list`.
pub(crate) fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|other| other == word)
}
