//! What a session has seen, as far as verdicts depend on it. It is bounded and never stored:
//! whatever is missing from it counts against a call.

use std::collections::HashSet;
use std::path::Path;

use crate::call::Facts;
use crate::provenance::{Standing, Texts};
use crate::repository::{self, Issue, Repository};
use crate::{Act, Label, PinnedOrigin, Policy, Timing, ToolCall, prompt, text};

const MOST_URLS: usize = 4096;
const LONGEST_URL: usize = 2048;
const MOST_ISSUES: usize = 256;
/// A word this long, in both a request and a URL of its result, was probably put there by the request.
const ECHOED_WORD: usize = 16;
/// These hold programs and scratch files. Any other place may hold someone's data.
const PLAIN_FOLDERS: &str = "/bin /dev/fd /dev/null /dev/stderr /dev/stdin /dev/stdout /dev/urandom /dev/zero \
    /lib /lib64 /nix/store /sbin /tmp /usr/bin /usr/include /usr/lib /usr/local/bin /usr/local/include \
    /usr/local/lib /usr/sbin /usr/share";

#[derive(Clone, Debug, Default)]
pub struct Memory {
    typed_urls: HashSet<String>,
    found_urls: HashSet<String>,
    issues: HashSet<Issue>,
    /// The repository that the workspace was cloned from.
    origin: Option<Repository>,
    /// The same as it was before the first label, with its default branch if that is known.
    pinned_origin: Option<(Repository, Option<String>)>,
    texts: Texts,
    /// Something that no source labels may have brought private data.
    doubtful: bool,
    /// The environment holds tokens.
    has_tokens: bool,
    /// Files may say what the model wants them to.
    changed_files: bool,
    /// The model has scheduled a prompt, which will look like one that the user typed.
    prompts_itself: bool,
}

impl Memory {
    /// For a session that has read nothing yet. Any other memory may have missed a text, so it
    /// cannot tell that a value did not come from there.
    pub fn from_start() -> Memory {
        let mut memory = Memory::default();
        memory.texts.complete = true;
        memory
    }

    /// Takes the workspace's `.git/config`. An answer may quote the workspace, so it may then go
    /// only to the repository that has that source already.
    pub fn saw_git_settings(&mut self, settings: &str) {
        self.origin = Repository::origin(settings);
    }

    /// Names the repository that the `origin:` grants are about.
    pub fn pin_origin(&mut self, origin: Option<&PinnedOrigin>) {
        self.pinned_origin =
            origin.map(|origin| (Repository::at(&origin.host, &origin.path), origin.default_branch.clone()));
    }

    pub fn saw_prompt(&mut self, prompt: &str) {
        let outside = |path: &str| path.starts_with(['/', '~']) || path.contains("..");
        self.doubtful |= prompt::mentions(prompt).any(outside);
        self.doubtful |= prompt::implied_calls(prompt).iter().any(|(tool, _)| *tool != "Read");
        if self.prompts_itself || prompt::is_relayed(prompt) {
            let call = ToolCall { name: "notification", input: &serde_json::Value::Null };
            return self.texts.add_result(
                &call,
                prompt,
                Standing { third_party: true, ..Standing::default() },
            );
        }
        self.texts.add_prompt(prompt);
        remember(&mut self.typed_urls, text::urls(prompt));
    }

    /// `output` is the text of the call's result.
    pub fn saw_result(&mut self, policy: &Policy, call: &ToolCall, output: &str) {
        let facts = Facts::of(call);
        let is = |set| policy.in_built_in_set(set, policy.scene(&facts, self));
        let (web, issue, unvetted) = (is("web-result"), is("own-issue-read"), is("maybe-private"));
        let (changes_files, stores) = (is("changes-files"), !is("read"));
        let vouches = if is("reads-files") { !self.changed_files } else { is("service") };
        let fired = policy.fired_with(call, Timing::Any, self);
        let third_party = fired.iter().any(|fired| fired.labels.contains(&Label::UNTRUSTED));
        self.doubtful |= unvetted || names_outside_data(policy, &facts);
        self.changed_files |= changes_files;
        self.texts.add_result(call, output, Standing { third_party, vouches, stores });
        self.prompts_itself |= ["CronCreate", "ScheduleWakeup"].contains(&call.name);
        if web {
            remember(&mut self.found_urls, without_echoes(call, output));
        }
        if issue && self.issues.len() < MOST_ISSUES {
            self.issues.extend(Issue::of(&facts));
        }
    }

    /// Notes that the agent's environment holds tokens, which every shell gets.
    pub fn saw_tokens(&mut self) {
        self.has_tokens = true;
        self.doubtful = true;
    }

    /// Notes that the session has read text which this memory was not shown.
    pub fn missed_something(&mut self) {
        self.doubtful = true;
        self.changed_files = true;
        self.texts.complete = false;
    }

    pub(crate) fn is_doubtful(&self) -> bool {
        self.doubtful
    }

    pub(crate) fn has_tokens(&self) -> bool {
        self.has_tokens
    }

    pub(crate) fn texts(&self) -> &Texts {
        &self.texts
    }

    pub(crate) fn knows_url(&self, url: &str) -> bool {
        // Choosing among a stranger's links says something too, so it needs a clean record.
        self.typed_urls.contains(url) || (!self.doubtful && self.found_urls.contains(url))
    }

    pub(crate) fn may_answer(&self, facts: &Facts) -> bool {
        let was_read = |issue: Issue| !issue.number.is_empty() && self.issues.contains(&issue);
        !self.doubtful && Issue::of(facts).is_some_and(was_read)
    }

    pub(crate) fn is_on_origin(&self, facts: &Facts, act: &Act) -> bool {
        let Some((origin, default_branch)) = &self.pinned_origin else { return false };
        let is_side_branch = || {
            let branch = facts.call.input["branch"].as_str().zip(default_branch.as_deref());
            // A code host also takes `heads/main` and `refs/tags/v1` for a branch's name.
            branch.is_some_and(|(branch, default)| {
                !branch.trim().is_empty()
                    && !branch.contains('%')
                    && ![default, "HEAD"].iter().any(|main| branch.trim().eq_ignore_ascii_case(main))
                    && !["refs/", "heads/", "tags/"].iter().any(|start| branch.starts_with(start))
            })
        };
        Issue::of(facts).is_some_and(|issue| origin.holds(&issue)) && (*act != Act::Push || is_side_branch())
    }

    pub(crate) fn leaves_repository(&self, facts: &Facts) -> bool {
        let origin = self.origin.as_ref();
        match facts.mcp {
            Some(_) => !origin.zip(Issue::of(facts)).is_some_and(|(origin, issue)| origin.holds(&issue)),
            None => facts.commands(false).iter().any(|command| repository::is_left_by(origin, command)),
        }
    }
}

fn remember<'a>(known: &mut HashSet<String>, urls: impl Iterator<Item = &'a str>) {
    for url in urls.filter(|url| url.len() <= LONGEST_URL).take(MOST_URLS) {
        if known.len() >= 2 * MOST_URLS {
            known.clear();
        }
        known.insert(url.to_owned());
    }
}

/// A result repeats its query, which would let the model vouch for a URL of its own making.
fn without_echoes<'a>(call: &ToolCall, output: &'a str) -> impl Iterator<Item = &'a str> {
    let arguments = text::leaves(call.input).filter(|(key, _)| *key != "url");
    let request: Vec<_> = arguments.map(|(_, value)| text::plain(value)).collect();
    let request = request.join(" ").to_lowercase();
    text::urls(output).take(MOST_URLS).filter(move |url| {
        let url = url.to_lowercase();
        let words = request.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
        let mut long_words = words.filter(|word| word.len() >= ECHOED_WORD);
        let bare = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
        !request.contains(bare) && !long_words.any(|word| url.contains(word))
    })
}

fn names_outside_data(policy: &Policy, facts: &Facts) -> bool {
    let places = &policy.places;
    let holds_packages = |folder: &Path| {
        policy.credentials.skips(folder)
            && ![".git", ".hg", ".jj", ".svn"].iter().any(|name| folder.ends_with(name))
    };
    facts.paths(false).map(|path| places.resolve(path)).any(|path| {
        let is_plain = PLAIN_FOLDERS.split(' ').any(|folder| path.starts_with(folder));
        !path.starts_with(&places.workspace)
            && (path.starts_with(&places.home) || !is_plain)
            && !path.ancestors().any(holds_packages)
    })
}
