//! Tests on a call's arguments.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::Scene;
use super::syntax::{List, Pattern};
use crate::wildcard::{self, Wildcard};
use crate::{HostPattern, text};

/// Holds when each test that is given does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Predicate {
    /// The arguments to test: names, or JSON pointers such as "/message/to". "" is all of them.
    name: List<Pointer>,
    /// Whether one of them is given.
    exists: Option<bool>,
    equals: Option<Value>,
    /// Patterns in which `*` stands for any text.
    like: Option<List<Wildcard>>,
    matches: Option<Pattern>,
    /// Also holds when the argument is not given.
    not_matches: Option<Pattern>,
    /// Patterns for each address in a list of recipients: "*@example.com".
    addresses: Option<List<Wildcard>>,
    /// The argument is a URL on one of these hosts.
    host: Option<List<HostPattern>>,
    /// The argument is a number no greater than this.
    max: Option<f64>,
    /// The argument has at most this many characters.
    max_length: Option<usize>,
    /// The argument is a table with no keys but these.
    keys: Option<List<String>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pointer(String);

impl Pointer {
    pub fn find<'a>(&self, input: &'a Value) -> Option<&'a Value> {
        let is_pointer = self.0.is_empty() || self.0.starts_with('/');
        let found = if is_pointer { input.pointer(&self.0) } else { input.get(&self.0) };
        found.filter(|value| !value.is_null())
    }
}

impl Predicate {
    pub fn holds(&self, scene: Scene) -> bool {
        let input = scene.facts.call.input;
        let given: Vec<&Value> = self.name.iter().filter_map(|name| name.find(input)).collect();
        let leaves = || given.iter().flat_map(|value| text::leaves(value)).map(|(_, leaf)| leaf);
        let texts = || leaves().map(text::plain);
        self.exists.is_none_or(|wanted| wanted != given.is_empty())
            && self.equals.as_ref().is_none_or(|wanted| scene.enough(&given, |v| *v == wanted))
            && self
                .like
                .as_ref()
                .is_none_or(|wanted| scene.enough(texts(), |text| wildcard::any(wanted, &text)))
            && self
                .matches
                .as_ref()
                .is_none_or(|pattern| scene.enough(texts(), |text| pattern.0.is_match(&text)))
            && self
                .not_matches
                .as_ref()
                .is_none_or(|pattern| !scene.flipped().enough(texts(), |text| pattern.0.is_match(&text)))
            && self.addresses.as_ref().is_none_or(|wanted| {
                let lists: Vec<_> = texts().collect();
                scene.enough(lists.iter().flat_map(|list| text::addresses(list)), |address| {
                    let single = address.matches('@').count() <= 1;
                    (single || !scene.excusing) && wildcard::any(wanted, address)
                })
            })
            && self.host.as_ref().is_none_or(|wanted| scene.enough(texts(), |text| is_on(wanted, &text)))
            && self.max.is_none_or(|max| {
                scene.enough(leaves(), |leaf| leaf.as_f64().is_some_and(|number| number <= max))
            })
            && self
                .max_length
                .is_none_or(|max| texts().map(|text| text.chars().count()).sum::<usize>() <= max)
            && self.keys.as_ref().is_none_or(|keys| {
                scene.enough(&given, |value| {
                    value.as_object().is_some_and(|map| map.keys().all(|key| keys.contains(key)))
                })
            })
    }
}

fn is_on(hosts: &[HostPattern], url: &str) -> bool {
    let url = Url::parse(url).ok();
    let host = url.as_ref().and_then(Url::domain);
    host.is_some_and(|host| hosts.iter().any(|pattern| pattern.matches(host)))
}
