//! policies/services.toml.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;
use taint_policy::{Act, Service};
use url::Url;

pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../policies/services.toml")).expect("the built-in services")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub background: Words,
    pub registries: BTreeMap<Service, RegistryFacts>,
    pub github: RestApi,
    pub gitlab: RestApi,
    pub graphql: Vocabulary,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistryFacts {
    pub indexes: Vec<Url>,
    pub files: Vec<String>,
    pub variables: Vec<String>,
    pub settings: Vec<String>,
    pub accept: Vec<String>,
    pub always: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RestApi {
    pub accept: Vec<String>,
    pub parameters: Words,
    pub words: Words,
    pub reads: Vec<String>,
    pub writes: Vec<Write>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    #[serde(default)]
    pub request: String,
    pub grant: Act,
    pub keys: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vocabulary {
    pub exits: Words,
    pub summary: Words,
    pub inside: Words,
    pub arguments: Words,
    pub words: Words,
    pub targets: Words,
    pub mutations: BTreeMap<String, Write>,
}

#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Words(HashSet<String>);

impl From<String> for Words {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl Words {
    pub fn has(&self, word: &str) -> bool {
        self.0.contains(word)
    }
}

/// The listed media type that comes first in a client's `Accept` header.
pub fn accepted(listed: &'static [String], asked: &str) -> &'static str {
    let found = listed.iter().filter_map(|kind| Some((asked.find(kind.as_str())?, kind))).min();
    found.map(|(_, kind)| kind).or(listed.first()).map_or("*/*", String::as_str)
}
