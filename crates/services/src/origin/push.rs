//! A push: only to a side branch, by force only over the session's own commits, and with no known credential.

use std::collections::{HashMap, HashSet};

use taint_policy::Act;
use taint_system::text::{list, quoted};

use super::fetch::References;
use super::packets::{FLUSH, Lines, line, packet};
use super::{Known, pack};
use crate::secrets::Secrets;
use crate::{Denial, pattern};

const NO_COMMIT: &str = "0000000000000000000000000000000000000000";
const MOST_UPDATES: usize = 64;
const SIDE_BAND: &str = "side-band-64k";

pub struct Push<'a> {
    updates: Vec<Update<'a>>,
    has_side_band: bool,
    pub pack: &'a [u8],
}

struct Update<'a> {
    old: &'a str,
    new: &'a str,
    name: &'a str,
}

/// What the session has pushed.
#[derive(Default)]
pub struct Pushed {
    parents: HashMap<String, Vec<String>>,
    /// For a branch and a tip that the session gave it, the last tip that was not the session's.
    bases: HashMap<(String, String), String>,
}

/// `no-thin` has git send the base of each delta, so that every object can be read.
pub fn advertisement(references: &References) -> String {
    let mut lines: Vec<_> = references
        .tips
        .iter()
        .filter(|(name, _)| name.starts_with("refs/"))
        .map(|(name, id)| format!("{id} {name}"))
        .collect();
    if lines.is_empty() {
        lines.push(format!("{NO_COMMIT} capabilities^{{}}"));
    }
    lines[0] += &format!("\0report-status delete-refs {SIDE_BAND} ofs-delta no-thin object-format=sha1");
    line("# service=git-receive-pack")
        + FLUSH
        + &lines.iter().map(|text| line(text)).collect::<String>()
        + FLUSH
}

impl<'a> Push<'a> {
    pub fn parse(request: &'a [u8]) -> Result<Self, Denial> {
        let (mut lines, mut updates, mut has_side_band) = (Lines::new(request), Vec::new(), false);
        let unreadable =
            || Denial::new(format!("push anything but plain updates of up to {MOST_UPDATES} branches"));
        for text in lines.by_ref().filter(|text| !text.starts_with("shallow ")) {
            let found =
                pattern!(r"^([0-9a-f]{40}) ([0-9a-f]{40}) ([^\x00-\x20]{1,255})(\x00.*|)$").captures(text);
            let (_, [old, new, name, options]) =
                found.filter(|_| updates.len() < MOST_UPDATES).ok_or_else(unreadable)?.extract();
            has_side_band |= options.contains(SIDE_BAND);
            updates.push(Update { old, new, name });
        }
        lines.is_flushed.then_some(Self { updates, has_side_band, pack: lines.rest }).ok_or_else(unreadable)
    }

    pub fn tips(&self) -> Vec<String> {
        self.updates.iter().map(|update| update.new.into()).collect()
    }

    /// git sends one of these before a large push.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// Gives what is to be sent before the pack.
    pub fn judge(
        &self,
        references: &References,
        grants: &[Act],
        secrets: &Secrets,
        pushed: &mut Pushed,
        known: &mut Known,
    ) -> Result<String, Denial> {
        for Update { new, name, .. } in &self.updates {
            let Some(branch) = name.strip_prefix("refs/heads/") else {
                return Err(Denial::new(format!("push {}, which is no branch", quoted(name))));
            };
            if *new == NO_COMMIT {
                return Err(Denial::new(format!("delete the branch {}", quoted(branch))));
            }
            // In an empty repository the first branch becomes the default one.
            if references.default_branch.as_ref().is_none_or(|default| default.eq_ignore_ascii_case(name)) {
                return Err(Denial::new(format!("push to the default branch {}", quoted(branch))));
            }
        }
        let branches = || self.updates.iter().map(|update| update.name.trim_start_matches("refs/heads/"));
        let objects =
            pack::objects(self.pack).map_err(|error| Denial::new(format!("push this pack: {error}")))?;
        if objects.iter().any(|object| secrets.are_in(&object.content))
            || branches().any(|name| secrets.are_in(name.as_bytes()))
        {
            return Err(Denial::new("push commits that hold a credential"));
        }
        for commit in objects.iter().filter(|object| object.kind == "commit") {
            let text = String::from_utf8_lossy(&commit.content);
            let parents = text.lines().skip(1).map_while(|line| line.strip_prefix("parent "));
            pushed.parents.insert(commit.id.clone(), parents.map(str::to_owned).collect());
        }
        let (mut commands, mut bases) = (String::new(), Vec::new());
        for (&Update { old, new, name }, branch) in self.updates.iter().zip(branches()) {
            let base = pushed.bases.get(&(name.into(), old.into())).map_or(old, String::as_str).to_owned();
            // `origin` checks this too, but a push that it turns down must not make `new` count as ours.
            let is_current = references.tips.get(name).map_or(NO_COMMIT, String::as_str) == old;
            if !is_current || base != NO_COMMIT && !pushed.leads_to(new, &base) {
                return Err(Denial::new(format!(
                    "push over commits on {} that it did not make",
                    quoted(branch)
                )));
            }
            bases.extend(pushed.parents.contains_key(new).then(|| ((name.into(), new.into()), base)));
            let options = if self.has_side_band {
                format!("\0report-status {SIDE_BAND}")
            } else {
                "\0report-status".into()
            };
            commands +=
                &packet(&format!("{old} {new} {name}{}", if commands.is_empty() { &options } else { "" }));
        }
        if !grants.contains(&Act::Push) {
            let count =
                |kind: &str, word: &str| match objects.iter().filter(|object| object.kind == kind).count() {
                    1 => format!("1 {word}"),
                    count => format!("{count} {word}s"),
                };
            let what = format!(
                "push {:.100} ({}, {})",
                list(branches().map(quoted), ", "),
                count("commit", "commit"),
                count("blob", "file")
            );
            return Err(Denial::unless(Act::Push, what));
        }
        pushed.bases.extend(bases);
        branches().chain(self.updates.iter().map(|update| update.new)).for_each(|word| known.add(word));
        Ok(commands + FLUSH)
    }

    /// The report that has git show the reason beside each branch.
    pub fn refusal(&self, denial: &Denial) -> String {
        let refused = self.updates.iter().map(|update| line(&format!("ng {} {denial}", update.name)));
        let report = [line("unpack ok")].into_iter().chain(refused).chain([FLUSH.into()]);
        if self.has_side_band {
            report.map(|part| packet(&format!("\x01{part}"))).collect::<String>() + FLUSH
        } else {
            report.collect()
        }
    }
}

impl Pushed {
    fn leads_to(&self, tip: &str, ancestor: &str) -> bool {
        let (mut open, mut seen) = (vec![tip], HashSet::from([tip]));
        while let Some(commit) = open.pop() {
            open.extend(
                self.parents
                    .get(commit)
                    .into_iter()
                    .flatten()
                    .map(String::as_str)
                    .filter(|parent| seen.insert(parent)),
            );
        }
        seen.contains(ancestor)
    }
}
