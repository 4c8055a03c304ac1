//! Tells what a file does without being asked, which decides how early a review shows it.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::wildcard::{self, Wildcard};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    instructions: Vec<Wildcard>,
    configuration: Vec<Wildcard>,
    runs: Vec<Wildcard>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../policies/review.toml")).expect("the built-in table parses")
});

/// In the order of a review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Instructs,
    Configures,
    Runs,
    None,
}

impl Effect {
    pub fn of(path: &Path) -> Self {
        let lists = [
            (Self::Instructs, &TABLE.instructions),
            (Self::Configures, &TABLE.configuration),
            (Self::Runs, &TABLE.runs),
        ];
        let path = path.to_string_lossy();
        lists
            .into_iter()
            .find(|(_, patterns)| wildcard::any(patterns, &path))
            .map_or(Self::None, |(effect, _)| effect)
    }
}
