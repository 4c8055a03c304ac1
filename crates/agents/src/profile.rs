//! The data half of an agent: its endpoints, login files and keys, from `policies/agents`.

use std::path::Path;

use serde::Deserialize;
use taint_system::process::Environment;

use crate::setup::{Endpoint, Setup, expand};

const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub keys: Vec<String>,
    /// Its hooks cannot put a question to the user.
    #[serde(default)]
    pub cannot_ask: bool,
    /// Its model does not hear what a hook says before a tool runs.
    #[serde(default)]
    pub deaf_before_tools: bool,
    /// No hook reports an MCP call that failed.
    #[serde(default)]
    pub silent_on_failure: bool,
    /// The subcommands that start no conversation.
    pub errands: Vec<String>,
    provider: Vec<Provider>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Provider {
    /// Applies only when this variable is on.
    when: Option<String>,
    model: Vec<String>,
    other: Vec<String>,
    login: Vec<String>,
}

pub fn is_on(environment: &Environment, name: &str) -> bool {
    environment
        .get(name)
        .is_some_and(|value| matches!(value.trim().to_lowercase().as_str(), "1" | "true" | "yes" | "on"))
}

impl Profile {
    pub fn parse(text: &str) -> Self {
        toml::from_str(text).expect("built-in profiles are valid")
    }

    pub fn setup(&self, environment: &Environment, home: &Path) -> Setup {
        let expanded = |texts: &[String]| {
            texts
                .iter()
                .map(|text| expand(text, environment))
                .filter(|text| !text.contains("${") && !text.is_empty())
                .collect::<Vec<_>>()
        };
        let mut setup = Setup::default();
        setup
            .endpoints
            .extend(PROXY_VARIABLES.iter().filter_map(|name| Endpoint::parse(environment.get(*name)?, true)));
        for provider in self
            .provider
            .iter()
            .filter(|provider| provider.when.as_ref().is_none_or(|name| is_on(environment, name)))
        {
            setup
                .endpoints
                .extend(expanded(&provider.model).iter().filter_map(|url| Endpoint::parse(url, true)));
            setup
                .endpoints
                .extend(expanded(&provider.other).iter().filter_map(|url| Endpoint::parse(url, false)));
            setup.login.extend(expanded(&provider.login).iter().map(|path| home.join(path)));
        }
        setup
    }
}
