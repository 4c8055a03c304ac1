//! What `origin` has said, and so may be said back to it.

use std::collections::HashSet;

use serde_json::Value;

use super::Origin;

const MOST_WORDS: usize = 1 << 20;
const LONGEST_WORD: usize = 256;

#[derive(Default)]
pub struct Known {
    /// The paths of `origin` and of the repository that it is a fork of.
    pub repositories: Vec<String>,
    /// Their numbers in the host's REST API.
    pub numbers: Vec<u64>,
    /// Only their members can read them. False until the host has said so.
    pub is_private: bool,
    /// Commits, branches, cursors, ids and other short texts.
    words: HashSet<String>,
    /// The GraphQL ids of those repositories, and of what is in them.
    own_ids: HashSet<String>,
}

impl Known {
    pub fn of(origin: &Origin) -> Self {
        let words = origin.words.iter().cloned().chain(origin.path.split('/').map(str::to_owned)).collect();
        Self { repositories: vec![origin.path.clone()], words, ..Self::default() }
    }

    /// The known spelling of a repository's path.
    pub(super) fn repository(&self, path: &str) -> Option<&str> {
        self.repositories.iter().map(String::as_str).find(|known| known.eq_ignore_ascii_case(path))
    }

    pub(super) fn has(&self, word: &str) -> bool {
        self.words.contains(word)
    }

    /// Also takes a fork's `owner:branch`, and a branch's whole name.
    pub(super) fn has_name(&self, name: &str) -> bool {
        name.splitn(2, ':').all(|part| self.has(part.strip_prefix("refs/heads/").unwrap_or(part)))
            || self.has(name)
    }

    pub(super) fn owns(&self, id: &str) -> bool {
        self.own_ids.contains(id)
    }

    pub(super) fn add(&mut self, word: &str) {
        if word.len() <= LONGEST_WORD && self.words.len() < MOST_WORDS && !self.has(word) {
            self.words.insert(word.into());
        }
    }

    pub(super) fn add_own_id(&mut self, id: &str) {
        if self.own_ids.len() < MOST_WORDS {
            self.own_ids.insert(id.into());
        }
    }

    pub fn add_texts(&mut self, answer: &Value) {
        match answer {
            Value::String(text) => self.add(text),
            Value::Array(items) => items.iter().for_each(|item| self.add_texts(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_texts(field)),
            _ => {}
        }
    }

    /// Takes the REST API's description of `origin`.
    pub fn add_description(&mut self, repository: &Value) {
        let parent = [&repository["parent"], &repository["forked_from_project"]]
            .into_iter()
            .find(|parent| parent.is_object());
        let path =
            parent.and_then(|parent| parent["full_name"].as_str().or(parent["path_with_namespace"].as_str()));
        self.repositories.extend(path.map(str::to_owned));
        self.numbers = [repository].into_iter().chain(parent).filter_map(|it| it["id"].as_u64()).collect();
        self.is_private = [repository]
            .into_iter()
            .chain(parent)
            .all(|it| it["private"] == true || it["visibility"] == "private");
        self.add_texts(repository);
    }
}
