//! Picks out the opens that may be of a credential which no scan has seen yet.

use std::collections::HashSet;

use taint_rules::names::NameFilter;
use taint_wire::supervisor::Suspects;

pub struct SuspectFilter {
    names: Box<NameFilter>,
    paths: HashSet<String>,
}

impl Default for SuspectFilter {
    fn default() -> Self {
        Self { names: Box::new(bytemuck::Zeroable::zeroed()), paths: HashSet::new() }
    }
}

impl SuspectFilter {
    pub fn add(&mut self, suspects: Suspects) {
        suspects.names.iter().for_each(|pattern| self.names.add(pattern));
        self.paths.extend(suspects.paths);
    }

    /// `path` is a file's real path. It is absent if it is too long for the kernel to give.
    pub fn matches(&self, path: Option<&str>) -> bool {
        path.is_none_or(|path| {
            self.paths.contains(path)
                || self.names.matches(path.rsplit('/').next().unwrap_or(path).as_bytes())
        })
    }
}
