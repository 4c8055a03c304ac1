//! The shape of a TaintGuard policy file, version 1.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct File {
    pub version: u32,
    pub mode: Option<Mode>,
    pub labels: BTreeMap<String, Value>,
    #[serde(default)]
    pub sources: Vec<Rule>,
    #[serde(default)]
    pub sinks: Vec<Rule>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Ask,
    Audit,
}

/// A source, a sink, or a reference that switches one off.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    pub description: Option<String>,
    pub enabled: Option<bool>,
    pub r#match: Option<Matcher>,
    pub on: Option<String>,
    pub taints: Vec<String>,
    pub when: When,
    pub block: Vec<Matcher>,
    pub except: Vec<Matcher>,
    pub action: Option<String>,
    pub reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct When {
    pub any_of: Vec<String>,
    pub all_of: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Matcher {
    pub tool: Selector,
    #[serde(default)]
    pub arguments: Vec<Predicate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    pub exact: Option<String>,
    pub prefix: Option<String>,
    pub regex: Option<String>,
    pub any_of: Option<Vec<String>>,
    pub flags: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Predicate {
    pub pointer: String,
    pub equals: Option<Value>,
    pub matches: Option<String>,
    pub not_matches: Option<String>,
    pub exists: Option<bool>,
    pub flags: Option<String>,
}
