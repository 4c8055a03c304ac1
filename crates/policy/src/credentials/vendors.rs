//! Finds vendors' tokens by the shapes in `policies/tokens.toml`. A shape is a prefix and an alphabet, so
//! there is no regex to compile.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

/// A longer token is cut, which keeps a text of nothing but prefixes linear.
const LONGEST: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    vendors: BTreeMap<String, Shape>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shape {
    starts: String,
    #[serde(default)]
    alphabet: Alphabet,
    length: usize,
    #[serde(default)]
    holds: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Alphabet {
    #[default]
    Alphanumeric,
    Hex,
    Upper,
    Base64,
    /// Base64 for URLs.
    Url,
    /// Several parts of that, with dots between.
    Dotted,
}

/// By first byte, and each with a single start.
static SHAPES: LazyLock<Vec<Vec<Shape>>> = LazyLock::new(|| {
    let table: Table =
        toml::from_str(include_str!("../../../../policies/tokens.toml")).expect("the built-in table parses");
    let mut shapes = vec![Vec::new(); 256];
    for shape in table.vendors.values() {
        for start in shape.starts.split(' ') {
            shapes[usize::from(start.as_bytes()[0])].push(Shape { starts: start.into(), ..shape.clone() });
        }
    }
    shapes
});

impl Alphabet {
    fn has(self, byte: u8) -> bool {
        match self {
            Alphabet::Alphanumeric => byte.is_ascii_alphanumeric(),
            Alphabet::Hex => byte.is_ascii_hexdigit(),
            Alphabet::Upper => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Alphabet::Base64 => byte.is_ascii_alphanumeric() || b"+/".contains(&byte),
            Alphabet::Url => byte.is_ascii_alphanumeric() || b"-_".contains(&byte),
            Alphabet::Dotted => byte.is_ascii_alphanumeric() || b"-_.".contains(&byte),
        }
    }
}

impl Shape {
    fn at_start_of<'a>(&self, text: &'a str) -> Option<&'a str> {
        let rest = text.strip_prefix(&self.starts)?;
        let body = &rest[..rest.bytes().take(LONGEST).take_while(|byte| self.alphabet.has(*byte)).count()];
        let fits = body.len() >= self.length && body.contains(&self.holds) && !is_made_up(body);
        fits.then(|| &text[..self.starts.len() + body.len()])
    }
}

/// As in a manual: `ghp_xxxxxxxx`, `xoxb-your-bot-token`, `AKIAIOSFODNN7EXAMPLE`.
fn is_made_up(body: &str) -> bool {
    let characters = body.bytes().fold(0u128, |seen, byte| seen | 1 << byte);
    let has = |class: fn(&u8) -> bool| body.as_bytes().iter().any(class);
    characters.count_ones() < 6
        || body.contains("EXAMPLE")
        || !has(u8::is_ascii_digit) && super::values::is_placeholder(body)
}

pub(super) fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    let bytes = text.as_bytes();
    let is_inside_word =
        move |at: usize| at > 0 && bytes[at - 1].is_ascii_alphanumeric() && bytes[at].is_ascii_alphanumeric();
    // The starts are ASCII, so a shape is only tried at the edge of a character.
    (0..bytes.len()).filter(move |at| !is_inside_word(*at)).filter_map(move |at| {
        SHAPES[usize::from(bytes[at])].iter().find_map(|shape| shape.at_start_of(&text[at..]))
    })
}
