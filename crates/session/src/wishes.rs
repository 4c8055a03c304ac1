//! Decides which refusals a person is asked about, in which words, and whether one key may answer.

use std::net::IpAddr;
use std::path::Path;

use taint_agents::Agent;
use taint_agents::event::Call;
use taint_credentials::development;
use taint_policy::{Act, Destination, Label};
use taint_system::file::FileId;
use taint_system::process::Process;
use taint_system::text::{digest, list, plain, quoted, visible};
use taint_wire::refusal::{Refusal, Target};

use crate::questions::{Once, Wish};
use crate::roles::AGENTS_HELPERS;
use crate::{Live, Session};

/// Words in a socket's path, and what its server gives to whoever connects.
const HANDED_OVER: [(&[&str], &str); 3] = [
    (
        &["docker", "podman", "containerd"],
        "With it, the session can start containers that have the network and your files",
    ),
    (
        &["tmux", "screen"],
        "With it, the session can type into your other terminals, and answer these questions",
    ),
    (&["systemd", "/bus"], "With it, the session can start any program outside the guard"),
];

const LONGEST_ARGUMENT: usize = 240;
const MOST_ARGUMENTS: usize = 12;

pub fn is_local(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Session {
    /// None for what is never offered.
    pub(crate) fn wish_for(&self, live: &Live, refusal: &Refusal, once: Once) -> Option<Wish> {
        let mut grant = refusal.target.destination()?;
        let mut what = refusal.target.clone().map_text(|text| live.redactor.redact(text)).to_string();
        // A destination that holds a credential is no place that anyone means to go.
        (what == refusal.target.to_string()
            && plain(&grant) == grant.to_string()
            && !self.is_never_offered(live, &refusal.target))
        .then_some(())?;
        let is_projects = |port: &u16| live.services.ready.ports.contains(port);
        let (mut is_bounded, mut once) = (false, once);
        match &refusal.target {
            Target::Host { name, port: Some(port) } if name == "localhost" => is_bounded = is_projects(port),
            Target::Address { address } if address.ip().is_loopback() => {
                is_bounded = is_projects(&address.port())
            }
            Target::Listener { .. } => (is_bounded, once) = (true, Once::NotOffered),
            Target::Credential { path } => {
                if let Some(development) = self.development_values(path) {
                    what += ". Allow this only if it holds development values: it is then no secret";
                    (grant, is_bounded, once) = (development, true, Once::NotOffered);
                }
            }
            Target::Write { .. } => what += ". What it writes there may run later, outside the guard",
            Target::Socket { path } => {
                let handed_over = HANDED_OVER
                    .iter()
                    .find(|(words, _)| words.iter().any(|word| path.to_string_lossy().contains(word)));
                what.extend(handed_over.map(|(_, warning)| format!(". {warning}")));
            }
            Target::Service { grant: Some(Act::Push), .. } => once = Once::Request,
            _ => {}
        }
        let key = if once == Once::Request { what.clone() } else { grant.to_string() };
        Some(Wish { key, refusal: refusal.clone(), what, grant: Some(grant), is_bounded, once })
    }

    /// Whether nobody has asked for this: it is telemetry, or the agent's own upkeep.
    pub(crate) fn is_background(&self, live: &Live, refusal: &Refusal) -> bool {
        let process = Process(refusal.pid);
        let is_helpers = || {
            // One that has ended is known only by its name.
            let may_have_been = || {
                AGENTS_HELPERS.contains(&refusal.program.split(':').next().unwrap_or_default())
                    && !live.launches.has_commands()
            };
            process.ancestors().any(|ancestor| live.launches.is_helper(ancestor))
                || !process.is_alive() && may_have_been()
        };
        // What the agent connects to for a tool call has been opened by its hook.
        let is_agents =
            || self.is_agent(live, refusal.pid) || self.info.agent == Some(Agent::Claude) && is_helpers();
        match &refusal.target {
            Target::Host { name, .. } => taint_services::is_background(name) || is_agents(),
            Target::Address { .. } | Target::Service { .. } | Target::Socket { .. } => is_agents(),
            // The agent updates its plugins with these, and they may have ended by now.
            Target::Write { path } if self.info.doors.is_upkeep(path) => true,
            Target::Write { path } => {
                self.info.agent.is_some()
                    && self.is_agents_state(path)
                    && AGENTS_HELPERS.contains(&refusal.program.as_str())
            }
            _ => false,
        }
    }

    fn is_agents_state(&self, path: &Path) -> bool {
        self.info.doors.agent_state.iter().any(|state| path.starts_with(state))
    }

    /// A resolver, a proxy and the model's host each lead on to anywhere, and so do the guard's own files.
    pub(crate) fn is_never_offered(&self, live: &Live, target: &Target) -> bool {
        let (host, port) = match target {
            Target::Host { name, port } => (name.clone(), *port),
            Target::Address { address } => (address.ip().to_string(), Some(address.port())),
            Target::Write { path } => return self.info.doors.is_sealed(path) || self.is_agents_state(path),
            _ => return false,
        };

        let is_at = |name: &str, other_port: u16| {
            if is_local(name) { is_local(&host) && port == Some(other_port) } else { name == host }
        };
        let mut proxies = live.services.ready.proxies.iter().map(|proxy| &proxy.front);
        proxies.any(|front| is_at(&front.host, front.port))
            || self
                .info
                .setup
                .endpoints
                .iter()
                .any(|it| is_at(&it.host, it.port) || !is_local(&host) && it.is_named(&host))
    }

    /// The grant that says so, for a `.env` of the project's that may hold only development values.
    pub(crate) fn development_values(&self, path: &Path) -> Option<Destination> {
        let file = self.info.user.with_rights(|| FileId::at(path))?;
        self.inventory
            .get(file)
            .filter(|credential| credential.kind.id() == "dotenv" && self.is_in_project(path))?;
        let secrets = self.info.user.with_rights(|| development::secrets_in(path))?;
        Some(Destination::Development { path: path.into(), secrets })
    }

    /// After a `.env` has brought `secret`.
    pub(crate) fn wish_to_forget(&self, live: &Live, path: &Path, program: &str) -> Option<Wish> {
        let grant = self.development_values(path)?;
        let refusal =
            Refusal { pid: 0, program: program.into(), target: Target::Credential { path: path.into() } };
        let what = format!(
            "read {} without it counting as a secret. Allow this only if it holds development values",
            quoted(path.display())
        );
        Some(Wish {
            key: grant.to_string(),
            refusal,
            what,
            grant: Some(grant),
            // Otherwise a yes would open the network again.
            is_bounded: live.history.labels().contains(&Label::PRIVATE),
            once: Once::NotOffered,
        })
    }

    /// `grant` is what would let such calls through from now on.
    pub(crate) fn wish_to_call(
        &self,
        call: &Call,
        rule: &str,
        reason: &str,
        grant: Option<Destination>,
    ) -> Wish {
        let arguments: Vec<_> = call
            .input
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (quoted(name), value.to_string()))
            .collect();
        let shown = arguments.iter().take(MOST_ARGUMENTS).map(|(name, value)| {
            let (start, rest) = value.split_at(value.floor_char_boundary(LONGEST_ARGUMENT));
            format!(
                " {name}: {}{};",
                visible(start),
                if rest.is_empty() { String::new() } else { format!(" ({} more bytes)", rest.len()) }
            )
        });
        let scope = grant.as_ref().map_or("", |_| " An answer for longer than once covers any arguments");
        let target = Target::Tool { name: plain(&call.name), rule: rule.into() };
        Wish {
            key: digest(format!("{} {} {}", call.id, call.name, call.input)),
            what: format!("{target}: {reason}.{}{scope}", list(shown, "")),
            refusal: Refusal { pid: self.info.leader.pid, program: self.info.command.clone(), target },
            grant,
            is_bounded: arguments.len() <= MOST_ARGUMENTS,
            once: Once::Request,
        }
    }
}
