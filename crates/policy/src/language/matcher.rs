//! Which tool calls a rule is about.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use super::names;
use super::predicate::Predicate;
use super::scene::{History, Scene};
use super::syntax::{At, List, Pattern};
use crate::PolicyError;
use crate::call::Facts;
use crate::shell::Command;
use crate::wildcard::{self, Wildcard};

/// Sets can name sets, so a small file could otherwise describe a huge or very deep rule.
const MOST_MATCHERS: usize = 10_000;
const DEEPEST: usize = 32;

pub type Sets = BTreeMap<String, Arc<Matchers>>;

/// Matches a call when one of its items does.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Matchers {
    items: List<Item>,
    #[serde(skip)]
    size: usize,
    #[serde(skip)]
    depth: usize,
}

/// A tool's name, in which `*` stands for any text, or a table of tests.
#[derive(Debug, JsonSchema)]
#[serde(untagged)]
enum Item {
    Name(Wildcard),
    Tests(Box<Matcher>),
}

/// Matches a call when each key that is given does. A list needs one of its items to match.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Matcher {
    /// The tool's full name.
    tool: Option<List<Wildcard>>,
    /// A regular expression on the tool's full name.
    regex: Option<Pattern>,
    /// An MCP server's name, or one word of it.
    server: Option<List<Wildcard>>,
    /// An MCP tool's own name, with or without a leading server or product name.
    operation: Option<List<Wildcard>>,
    /// A program that a shell call runs, and words among its arguments: "gh issue view".
    command: Option<List<String>>,
    /// With `command`: pass over commands that address only this machine.
    remote: bool,
    /// A file that the call names. `~` is the home, and a relative path starts at the workspace.
    path: Option<List<Wildcard>>,
    /// Whether an argument is or holds a URL.
    takes_url: Option<bool>,
    /// With `takes_url`: arguments, in snake case, whose URLs do not count.
    prose: List<String>,
    /// Whether an argument holds HTML or Markdown that fetches something when it is shown.
    loads_remote: Option<bool>,
    /// Tests on arguments, all of which must hold.
    arguments: List<Predicate>,
    /// What the session's history says about the call.
    history: Option<History>,
    /// Sets, all of which must match.
    set: At<List<String>>,
    /// Calls that do not match after all.
    not: Matchers,
    #[serde(skip)]
    linked: Vec<Arc<Matchers>>,
}

impl Matchers {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn matches(&self, scene: Scene) -> bool {
        self.items.iter().any(|item| match item {
            Item::Name(name) => name.matches(scene.facts.call.name),
            Item::Tests(matcher) => matcher.matches(scene),
        })
    }

    /// Looks up the sets that are named, and brings names into one spelling.
    pub fn link(&mut self, sets: &Sets) -> Result<(), PolicyError> {
        self.size = self.items.len();
        for item in &mut self.items.0 {
            let matcher = match item {
                Item::Tests(matcher) => matcher,
                Item::Name(name) => {
                    name.trim();
                    names::check_tool(&name.0)?;
                    continue;
                }
            };
            matcher.check()?;
            matcher.respell();
            matcher.not.link(sets)?;
            for name in matcher.set.iter() {
                let unknown = || PolicyError::unknown("set", name, sets.keys().map(String::as_str));
                let set = sets.get(name).ok_or_else(|| unknown().at(matcher.set.offset))?;
                matcher.linked.push(set.clone());
            }
            for inner in matcher.linked.iter().map(Arc::as_ref).chain([&matcher.not]) {
                self.size += inner.size;
                self.depth = self.depth.max(inner.depth + 1);
            }
            if self.size > MOST_MATCHERS || self.depth > DEEPEST {
                let cause = format!("a rule may hold {MOST_MATCHERS} matchers, {DEEPEST} deep");
                return Err(PolicyError::new(cause).at(matcher.set.offset));
            }
        }
        Ok(())
    }
}

impl Matcher {
    fn check(&self) -> Result<(), PolicyError> {
        let lists = [
            ("tool", &self.tool),
            ("server", &self.server),
            ("operation", &self.operation),
            ("path", &self.path),
        ];
        let lengths = lists.map(|(key, list)| (key, list.as_deref().map(<[_]>::len)));
        let mut lengths = lengths.into_iter().chain([("command", self.command.as_deref().map(<[_]>::len))]);
        if let Some((key, _)) = lengths.find(|(_, length)| *length == Some(0)) {
            return Err(PolicyError::new(format!("`{key}` is empty, so it matches no call")));
        }
        self.tool.iter().flat_map(|list| &list.0).try_for_each(|name| names::check_tool(name.0.trim()))?;
        let mut parts = self.server.iter().chain(&self.operation).flat_map(|list| &list.0);
        parts.try_for_each(|name| names::check_part(&name.0))?;
        self.command.iter().flat_map(|list| &list.0).try_for_each(|pattern| names::check_command(pattern))
    }

    /// A name as the user knows it, such as `google-drive`, must not silently match nothing.
    fn respell(&mut self) {
        self.tool.iter_mut().flat_map(|names| &mut names.0).for_each(Wildcard::trim);
        for server in self.server.iter_mut().flat_map(|names| &mut names.0) {
            server.0.make_ascii_lowercase();
            server.make_snake_case();
        }
        self.operation.iter_mut().flat_map(|names| &mut names.0).for_each(Wildcard::make_snake_case);
    }

    fn matches(&self, scene: Scene) -> bool {
        let facts = scene.facts;
        self.names_match(facts)
            && self.linked.iter().all(|set| set.matches(scene))
            && self.command.as_ref().is_none_or(|wanted| self.runs(wanted, scene))
            && self.path.as_ref().is_none_or(|wanted| names_path(wanted, scene))
            && self.takes_url.is_none_or(|wanted| wanted == facts.takes_url(&self.prose))
            && self.loads_remote.is_none_or(|wanted| wanted == facts.loads_remote())
            && self.arguments.iter().all(|predicate| predicate.holds(scene))
            && self.history.is_none_or(|history| history.holds(scene))
            && !self.not.matches(scene.flipped())
    }

    fn names_match(&self, facts: &Facts) -> bool {
        let (name, mcp) = (facts.call.name, facts.mcp.as_ref());
        self.tool.as_ref().is_none_or(|wanted| wildcard::any(wanted, name))
            && self.regex.as_ref().is_none_or(|wanted| wanted.0.is_match(name))
            && self.server.as_ref().is_none_or(|wanted| {
                mcp.is_some_and(|mcp| {
                    let spellings = [mcp.server.as_str(), &mcp.split_server].into_iter();
                    let mut names = spellings.flat_map(|name| name.split('_').chain([name]));
                    names.any(|name| wildcard::any(wanted, name))
                })
            })
            && self.operation.as_ref().is_none_or(|wanted| {
                mcp.is_some_and(|mcp| {
                    wildcard::any(wanted, &mcp.operation) || wildcard::any(wanted, &mcp.tool)
                })
            })
    }

    fn runs(&self, patterns: &[String], scene: Scene) -> bool {
        scene.enough(scene.facts.commands(scene.excusing), |command: &Command| {
            let is_run = match scene.excusing {
                true => patterns.iter().any(|pattern| command.starts_with(pattern)),
                false => command.invokes_any(patterns),
            };
            is_run && !(self.remote && command.stays_local())
        })
    }
}

fn names_path(patterns: &[Wildcard], scene: Scene) -> bool {
    let resolve = |path: &str| scene.places.resolve(path).to_string_lossy().into_owned();
    let anchored = |pattern: &Wildcard| match pattern.0.starts_with('*') {
        true => pattern.clone(),
        false => Wildcard(resolve(&pattern.0)),
    };
    let patterns: Vec<Wildcard> = patterns.iter().map(anchored).collect();
    scene.enough(scene.facts.paths(scene.excusing), |path| {
        // With the slash, a folder matches the pattern for its content.
        let path = resolve(path);
        wildcard::any(&patterns, &path) || wildcard::any(&patterns, &(path + "/"))
    })
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Item;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a tool's name or a table")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Item, E> {
                Ok(Item::Name(Wildcard(name.to_owned())))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Item, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(map)).map(Item::Tests)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}
