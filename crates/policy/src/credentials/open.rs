//! Who may open a credential, and what it costs the session.

use std::path::Path;

use taint_rules::{Role, State};

use super::process::Program;
use super::{CredentialRules, Kind};
use crate::shell::file_name;
use crate::{Label, Labels, wildcard};

/// One attempt to open a credential file.
#[derive(Clone, Copy, Debug)]
pub struct Open<'a> {
    pub path: &'a Path,
    pub kind: &'a Kind,
    /// The workspace's repository tracks the file.
    pub tracked: bool,
    pub role: Role,
    pub executable: &'a Path,
    /// The full argv.
    pub arguments: &'a [String],
    /// The agent's login file, or an MCP server's own credential.
    pub own: bool,
    /// A tool call or a mention (for the agent), or an argument (for others), names this very file.
    pub named: bool,
    /// Granted, or stays readable because its read brought `secret`.
    pub kept: bool,
    pub write_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpenVerdict {
    Free,
    /// Allowed, once the label is enforced.
    Adds(Label),
    Refused {
        rule: &'static str,
    },
}

const RESTRICTED: OpenVerdict = OpenVerdict::Refused { rule: "credential" };
const BULK: OpenVerdict = OpenVerdict::Refused { rule: "bulk-read" };

impl CredentialRules {
    pub fn judge_open(&self, open: &Open, held_labels: &Labels, state: State) -> OpenVerdict {
        let is_agent = open.role == Role::Agent;
        // A tool call that names the agent's login file shows it to the model.
        let own_use = open.own && open.role != Role::Tool && !(is_agent && open.named);
        if open.write_only || open.kept || own_use {
            return OpenVerdict::Free;
        }
        let program = Program::of(open.executable, open.arguments);
        let is_needed = !open.named && program.is_one_of(&open.kind.0.needed_by);
        if !is_agent && (is_needed || open.tracked && program.name == "git") {
            OpenVerdict::Free
        } else if !open.named && (is_agent || program.reads_in_bulk()) {
            BULK
        } else if state == State::Restricted || self.withheld {
            RESTRICTED
        } else if !is_agent && (only_uses(&program, open) || is_routine_look(&program, open)) {
            self.judge_service_use(held_labels, state)
        } else {
            OpenVerdict::Adds(Label::SECRET)
        }
    }

    /// A credential is used without being shown: by its owner, ssh-agent or a metadata service.
    pub fn judge_service_use(&self, held_labels: &Labels, state: State) -> OpenVerdict {
        if state == State::Restricted || self.withheld {
            RESTRICTED
        } else if held_labels.contains(&Label::UNTRUSTED) {
            OpenVerdict::Adds(Label::PRIVATE)
        } else {
            OpenVerdict::Free
        }
    }
}

/// Whether a library opens the file unasked, as Python's `requests` does with `.netrc` for every request.
fn is_routine_look(program: &Program, open: &Open) -> bool {
    let name = file_name(open.path.to_str().unwrap_or_default()).trim_start_matches('.');
    wildcard::any(&open.kind.0.libraries, program.family)
        && !open.named
        && !program.arguments.iter().any(|word| word.contains(name))
}

/// Whether this is an owner that was told neither to print the file nor to treat it as data.
fn only_uses(program: &Program, open: &Open) -> bool {
    let kind = &open.kind.0;
    let name = file_name(open.path.to_str().unwrap_or_default());
    let by_option = |at: usize| {
        let option = &program.arguments[at.saturating_sub(1)..=at];
        option.iter().any(|word| wildcard::any(&kind.options, word))
    };
    let naming = program.arguments.iter().enumerate().filter(|(_, word)| word.ends_with(name));
    let naming: Vec<usize> = naming.map(|(at, _)| at).collect();
    program.is_one_of(&kind.owners)
        && !kind.prints.iter().any(|command| program.invokes(command))
        && (!open.named || (!naming.is_empty() && naming.into_iter().all(by_option)))
}
