//! Where environment variables have moved the credential stores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

type Environment = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    moved: Vec<Move>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    by: String,
    from: String,
    #[serde(default)]
    to: String,
    #[serde(default)]
    is_list: bool,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../policies/moved.toml")).expect("the built-in table parses")
});

/// The variables that move files, for a command that starts in `folder`. They hold paths, so they may be stored.
pub fn moving_variables<'a>(
    environment: impl IntoIterator<Item = (&'a String, &'a String)>,
    folder: &Path,
) -> Environment {
    let moving = environment.into_iter().filter_map(|(name, value)| {
        let entry = TABLE.moved.iter().find(|entry| entry.by == *name)?;
        // Some people put the key itself where its path belongs.
        let paths = entry.paths(value).filter(|_| !value.contains(['\n', '{']) && value.len() < 1024);
        let absolute = |path: &str| if path.starts_with("~/") { path.into() } else { folder.join(path) };
        let paths: Vec<String> = paths.map(|path| absolute(path).to_string_lossy().into()).collect();
        (!paths.is_empty()).then(|| (name.clone(), paths.join(":")))
    });
    moving.collect()
}

impl Move {
    fn paths<'a>(&self, value: &'a str) -> impl Iterator<Item = &'a str> {
        value.split(|c| self.is_list && c == ':').filter(|path| !path.is_empty())
    }
}

/// The further places of a path that is written as in a policy.
pub(crate) fn elsewhere(path: &str, environment: &Environment) -> Vec<PathBuf> {
    let mut places = Vec::new();
    for entry in &TABLE.moved {
        if let (Some(rest), Some(value)) = (path.strip_prefix(&entry.from), environment.get(&entry.by)) {
            places.extend(entry.paths(value).map(|start| PathBuf::from([start, &entry.to, rest].concat())));
        }
    }
    places
}
