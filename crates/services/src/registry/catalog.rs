//! The names, versions and files that are known for one kind of registry.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use url::Url;

const MOST_ENTRIES: usize = 2_000_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    /// Each known name, with its known versions.
    packages: BTreeMap<String, BTreeSet<String>>,
    files: BTreeMap<Url, File>,
    /// A package, and where to read what it needs if that is not its index.
    leads: VecDeque<(String, Option<Url>)>,
    /// For each index, the pattern of its download addresses.
    #[serde(skip)]
    pub patterns: HashMap<Url, String>,
    entries: usize,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub teaches: bool,
}

impl Catalog {
    fn has_room(&self) -> bool {
        self.entries < MOST_ENTRIES
    }

    pub fn add_name(&mut self, name: &str) {
        if !self.has_name(name) && self.has_room() {
            self.packages.insert(name.into(), BTreeSet::new());
            self.entries += 1;
        }
    }

    /// A name whose own dependencies are still to be found.
    pub fn add_dependency(&mut self, name: &str) {
        if !self.has_name(name) && self.has_room() {
            self.add_name(name);
            self.leads.push_back((name.into(), None));
        }
    }

    pub fn add_version(&mut self, name: &str, version: &str) {
        self.add_name(name);
        if self.has_room()
            && let Some(versions) = self.packages.get_mut(name)
        {
            self.entries += usize::from(versions.insert(version.into()));
        }
    }

    pub fn add_file(&mut self, name: &str, mut url: Url, teaches: bool) {
        url.set_fragment(None);
        let _ = (url.set_username(""), url.set_password(None));
        if self.has_room() {
            self.entries +=
                usize::from(self.files.insert(url, File { name: name.into(), teaches }).is_none());
        }
    }

    pub fn add_lead(&mut self, name: &str, url: Url) {
        if self.has_room() {
            self.leads.push_front((name.into(), Some(url)));
            self.entries += 1;
        }
    }

    /// Passes over what a lockfile has, since that names the dependencies too.
    pub fn next_lead(&mut self) -> Option<(String, Option<Url>)> {
        let is_locked = |name: &String| self.packages.get(name).is_some_and(|versions| !versions.is_empty());
        std::iter::from_fn(|| self.leads.pop_front()).find(|(name, url)| url.is_some() || !is_locked(name))
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.packages.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.packages.keys()
    }

    pub fn has_version(&self, name: &str, version: &str) -> bool {
        self.packages.get(name).is_some_and(|versions| versions.contains(version))
    }

    pub fn file(&self, url: &Url) -> Option<&File> {
        self.files.get(url)
    }
}
