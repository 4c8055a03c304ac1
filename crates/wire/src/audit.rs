//! What the audit log says. No credential value, tool argument or query string belongs here.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use taint_agents::Agent;
use taint_policy::{Destination, Labels, Layer, Policy, Preset};
use taint_system::text::{digest, list, plain, quoted, visible};
use taint_system::time::Time;

use crate::question::Choice;
use crate::refusal::{Target, program};
use crate::session::{Grant, Source, Tally};

pub const FORMAT: u32 = 1;
/// Starts the `daemon` record about an agent that would have worked unprotected.
pub const AGENT_STOPPED: &str = "stopped an agent";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// Orders the records of both chains.
    pub seq: u64,
    pub time: Time,
    #[serde(default)]
    pub host: String,
    pub user: u32,
    /// Empty for what is about the daemon.
    pub session: String,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Entry {
    Start {
        pid: u32,
        command: String,
        workspace: PathBuf,
        #[serde(flatten)]
        context: Context,
    },
    /// `files` pairs each layer's path with the digest of its text.
    Policy {
        preset: Preset,
        audit_only: bool,
        files: Vec<(PathBuf, String)>,
    },
    Label(Source),
    Refusal(Tally),
    Grant {
        by: u32,
        #[serde(flatten)]
        grant: Grant,
    },
    Clear {
        by: u32,
        labels: Labels,
    },
    Question {
        program: String,
        target: Target,
        answer: Choice,
    },
    Use(Use),
    Revoke {
        by: u32,
        destination: Destination,
    },
    Stop {
        by: u32,
    },
    /// The service has started or stopped, or cannot use a policy.
    Daemon {
        what: String,
    },
    End,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    pub agent: Option<Agent>,
    pub agent_version: Option<String>,
    pub repository: Option<String>,
    /// The address of the CI job.
    pub ci_run: Option<String>,
}

/// What one program of a labelled session has done through a grant or a service, or a credential that it has opened.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Use {
    pub program: String,
    /// Written as its grant would be.
    pub destination: String,
    pub count: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl Entry {
    pub const NAMES: [&str; 12] = [
        "start", "policy", "label", "refusal", "grant", "clear", "question", "use", "revoke", "stop",
        "daemon", "end",
    ];

    pub fn of_policy(policy: &Policy, layers: &[Layer]) -> Self {
        let files = layers.iter().map(|layer| (layer.path.clone(), digest(&layer.text))).collect();
        Self::Policy { preset: policy.preset(), audit_only: policy.audit_only(), files }
    }

    /// The rest come in numbers that any local user can drive up.
    pub fn is_decision(&self) -> bool {
        matches!(
            self,
            Self::Label(_)
                | Self::Grant { .. }
                | Self::Clear { .. }
                | Self::Question { .. }
                | Self::Revoke { .. }
                | Self::Stop { .. }
        )
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Start { pid, command, workspace, context } => {
                let known = [
                    ("version", &context.agent_version),
                    ("repository", &context.repository),
                    ("CI run", &context.ci_run),
                ];
                let known = known
                    .into_iter()
                    .filter_map(|(name, value)| Some(format!(", {name} {}", quoted(value.as_ref()?))));
                write!(
                    formatter,
                    "start    {} (process {pid}) in {}{}",
                    quoted(command),
                    quoted(workspace.display()),
                    list(known, "")
                )
            }
            Self::Policy { preset, audit_only, files } => {
                let files = files.iter().map(|(path, _)| format!(", {}", quoted(path.display())));
                write!(
                    formatter,
                    "policy   {preset}{}{}",
                    list(files, ""),
                    if *audit_only { ", audit only" } else { "" }
                )
            }
            Self::Label(source) => write!(
                formatter,
                "label    {source}{}",
                list(source.call.iter().map(|call| format!(", call {}", quoted(call))), "")
            ),
            Self::Use(Use { program: name, destination, count, bytes_sent, bytes_received }) => {
                write!(formatter, "use      {} used {}", program(name), quoted(destination))?;
                if *count > 1 {
                    write!(formatter, ", {count} times")?;
                }
                if bytes_sent + bytes_received > 0 {
                    write!(formatter, ", sent {bytes_sent} bytes and received {bytes_received}")?;
                }
                Ok(())
            }
            Self::Revoke { by, destination } => {
                write!(formatter, "revoke   {}, by user {by}", quoted(destination))
            }
            Self::Stop { by } => write!(formatter, "stop     by user {by}"),
            Self::Daemon { what } => write!(formatter, "daemon   {}", visible(what)),
            Self::Refusal(tally) => write!(formatter, "refusal  {tally}"),
            Self::Grant { by, grant } => write!(formatter, "grant    {grant}, by user {by}"),
            Self::Clear { by, labels } => write!(formatter, "clear    {}, by user {by}", list(labels, ", ")),
            Self::Question { program: name, target, answer } => {
                write!(formatter, "question {} wanted to {target}: {answer}", program(name))
            }
            Self::End => write!(formatter, "end"),
        }
    }
}

impl Record {
    /// Gives the same fields to the journal.
    pub fn trace(&self) {
        if !tracing::enabled!(tracing::Level::INFO) {
            return;
        }
        let json = serde_json::to_value(self).unwrap_or_default();
        let text =
            |name: &str| json.get(name).map(|value| value.as_str().map_or_else(|| plain(value), plain));
        tracing::info!(
            target: "audit",
            seq = self.seq,
            user = self.user,
            session = self.session,
            event = text("event"),
            label = text("label"),
            labels = text("labels"),
            from = text("from"),
            rule = text("rule"),
            call = text("call"),
            digest = text("digest"),
            program = text("program"),
            pid = text("pid"),
            refused = text("target"),
            count = text("count"),
            destination = text("destination"),
            record = taint_system::text::json(&json).ok(),
            "session {}: {}",
            self.session,
            self.entry
        );
    }
}

/// Which records a reader wants.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Only records with a greater `seq`.
    pub after: u64,
    pub since: Option<Time>,
    pub session: Option<String>,
    /// Any event when empty.
    pub events: Vec<String>,
    /// Only the newest so many.
    pub last: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    /// Each record as it is stored.
    pub lines: Vec<String>,
    /// The `after` that continues from here.
    pub newest: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Verification {
    pub chain: String,
    pub records: u64,
    pub last_hash: String,
    pub faults: Vec<String>,
}
