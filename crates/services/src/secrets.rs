//! Finds known credential values in what is about to be written to the outside.

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};

/// A shorter value would also turn up by chance.
const SHORTEST: usize = 12;

pub struct Secrets(AhoCorasick);

impl Secrets {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a String>) -> Self {
        let forms = values.into_iter().filter(|value| value.len() >= SHORTEST).flat_map(|value| forms(value));
        Self(
            AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(forms)
                .expect("a bounded list of values"),
        )
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        // `base64` and `xxd` break their lines, and JSON spells a line's end out.
        let unbroken = breaks().replace_all(bytes, &b""[..]);
        let decoded: std::borrow::Cow<[u8]> = percent_encoding::percent_decode(bytes).into();
        [bytes, &unbroken, &decoded].iter().any(|text| self.0.is_match(text))
    }
}

fn breaks() -> &'static regex::bytes::Regex {
    static BREAKS: std::sync::LazyLock<regex::bytes::Regex> =
        std::sync::LazyLock::new(|| regex::bytes::Regex::new(r"[\r\n]|\\[rn]").expect("a built-in pattern"));
    &BREAKS
}

fn forms(value: &str) -> Vec<String> {
    let in_json = serde_json::Value::from(value).to_string();
    let hex = value.bytes().map(|byte| format!("{byte:02x}")).collect();
    // Base64 depends on where in a text the value lies, so there is one form for each place in a group.
    let groups = (0..3).map(|skipped| &value.as_bytes()[skipped..]).map(|rest| &rest[..rest.len() / 3 * 3]);
    let encoded =
        groups.flat_map(|bytes| [BASE64_STANDARD_NO_PAD.encode(bytes), BASE64_URL_SAFE_NO_PAD.encode(bytes)]);
    encoded.chain([value.into(), in_json[1..in_json.len() - 1].into(), hex]).collect()
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(taint_fuzz::seeded())]

        #[test]
        fn a_value_is_found_in_each_encoding_and_at_each_place(value in "[!-$&-\\[\\]-~]{16,60}", before in "[a-z ]{0,90}") {
            let (secrets, text) = (Secrets::new([&value]), format!("{before}{value} and more"));
            let base64 = BASE64_STANDARD.encode(&text);
            let wrapped = base64.as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n');
            let hex: String = text.bytes().map(|byte| format!("{byte:02X}")).collect();
            let in_url = percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC).to_string();
            for form in [text.as_bytes(), &wrapped, hex.as_bytes(), in_url.as_bytes()] {
                prop_assert!(secrets.are_in(form));
            }
            prop_assert!(!secrets.are_in(before.as_bytes()));
        }
    }
}
