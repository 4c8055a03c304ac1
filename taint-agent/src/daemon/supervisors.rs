//! Serves a seccomp supervisor's connection, and answers its queries.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use taint_gateway::Caller;
use taint_kernel::ebpf::events::What;
use taint_rules::{Access, Role, State};
use taint_session::{Opening, Session, every_label};
use taint_system::lines;
use taint_system::process::Process;
use taint_wire::backend::Mechanism;
use taint_wire::protocol::LONGEST_REQUEST;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::supervisor::{FromDaemon, FromSupervisor, Query};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};

use super::adopt::UNSTORED_LABEL;
use super::peer::Peer;
use super::registry::Place;
use super::supervisor_link::SupervisorLink;
use super::{Registry, Running, blocking};

/// A supervisor runs as its user, so it gets no more of the daemon than any other client.
const MOST_QUERIES_AT_ONCE: usize = 8;
const MOST_QUERIES_WAITING: usize = 4096;

/// Who is about to reach the relay, by protocol and source port.
#[derive(Default)]
pub struct Redirects(Mutex<HashMap<(i32, u16), Redirect>>);

#[derive(Clone)]
struct Redirect {
    session: Weak<Session>,
    role: Role,
    pid: u32,
    program: String,
    wanted: SocketAddr,
}

impl Redirects {
    pub fn caller(&self, source: SocketAddr, protocol: i32) -> Option<Caller> {
        let (mut table, key) = (self.0.lock(), (protocol, source.port()));
        // A datagram socket may ask many times.
        let found = if protocol == libc::IPPROTO_TCP { table.remove(&key) } else { table.get(&key).cloned() };
        let Redirect { session, role, pid, program, wanted } = found?;
        Some(Caller { session: session.upgrade()?, role, pid, program, wanted })
    }
}

/// The session whose supervisor `peer` is. `state` is what that enforces now.
pub fn admit(registry: &Registry, peer: &Peer, state: State) -> Result<(Arc<Running>, Arc<SupervisorLink>)> {
    let is_its_own = |running: &Running| {
        running.session.info.supervisor == peer.process.identity().ok() && peer.supervisor.is_none()
    };
    let running = match registry.locate(peer)? {
        Place::Inside(running) if running.supervisor.is_some() && is_its_own(&running) => running,
        Place::Inside(running) if running.session.info.mechanisms.doors == Mechanism::None => {
            return running.commands.add(peer.process.identity()?).map(|link| (running, link));
        }
        _ => anyhow::bail!("this process supervises no session that the daemon knows"),
    };
    if let Some(link) = running.supervisor.as_ref().filter(|link| state > link.enforced_state()) {
        // It is about to connect, and gets the rules then.
        link.set_live(false);
        running.session.add_labels(every_label(&running.session.policy(), UNSTORED_LABEL))?;
    }
    running.supervisor.clone().map(|link| (running, link)).context("the session has no supervisor")
}

/// One supervisor's connection.
#[derive(Clone)]
pub struct Connection {
    pub registry: Arc<Registry>,
    pub redirects: Arc<Redirects>,
    pub running: Arc<Running>,
    pub link: Arc<SupervisorLink>,
}

impl Connection {
    /// The session may have been rebuilt since the supervisor connected.
    fn current(&self) -> Arc<Running> {
        self.registry.running(self.running.session.id()).unwrap_or_else(|| self.running.clone())
    }

    pub async fn serve(self, stream: &mut BufReader<UnixStream>) -> Result<()> {
        let link = self.link.clone();
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        let (connecting, sender, inventory) =
            (link.clone(), outbox.clone(), self.running.session.inventory.clone());
        blocking(move || connecting.connect(sender, &inventory)).await??;
        let (reader, mut writer) = tokio::io::split(stream);
        let write = async {
            while let Some(message) = outgoing.recv().await {
                writer.write_all(&lines::encode(&message)?).await?;
            }
            anyhow::Ok(())
        };
        // A failed write does not end the reading, which still has the last refusals to bring.
        let write = async { (write.await, std::future::pending::<()>().await) };
        let result = tokio::select! {
            result = self.listen(&link, BufReader::new(reader), outbox) => result,
            _ = write => Ok(()),
        };
        link.disconnect();
        result
    }

    async fn listen(
        &self,
        link: &SupervisorLink,
        mut reader: impl AsyncBufReadExt + Unpin,
        outbox: mpsc::UnboundedSender<FromDaemon>,
    ) -> Result<()> {
        let (turns, mut line) = (Arc::new(Semaphore::new(MOST_QUERIES_AT_ONCE)), Vec::new());
        while (&mut reader).take(LONGEST_REQUEST as u64).read_until(b'\n', &mut line).await? > 0 {
            super::control::check_size(&line)?;
            match serde_json::from_slice(&std::mem::take(&mut line))? {
                FromSupervisor::Done { serial, failure } => link.done(serial, failure),
                FromSupervisor::Refused(refusal) => {
                    self.current().deliver(&self.registry, What::Refused { refusal, dropped: None })
                }
                FromSupervisor::Fetching { pid, arguments } => self
                    .current()
                    .deliver(&self.registry, What::Fetching { process: Process(pid), arguments }),
                FromSupervisor::AgentStarts { pid, arguments } => {
                    let place = self.registry.place_of(Process(pid));
                    if matches!(place, Ok(Place::Inside(it)) if it.session.id() == self.running.session.id())
                    {
                        self.registry.agent_starts(Process(pid), &arguments);
                    }
                }
                FromSupervisor::Ask { serial, query } => {
                    ensure!(Arc::strong_count(&turns) <= MOST_QUERIES_WAITING, "too many queries at once");
                    let (connection, turns, outbox) = (self.clone(), turns.clone(), outbox.clone());
                    tokio::spawn(async move {
                        let _turn = turns.acquire().await;
                        let access = blocking(move || connection.answer(query))
                            .await
                            .flatten()
                            .inspect_err(|error| tracing::warn!("refused a supervisor: {error:#}"));
                        outbox
                            .send(FromDaemon::Answer {
                                serial,
                                yes: access.is_ok_and(|access| access == Access::Allow),
                            })
                            .is_ok()
                    });
                }
            }
        }
        Ok(())
    }

    fn answer(&self, query: Query) -> Result<Access> {
        let running = self.current();
        let (session, process) = (&running.session, Process(query.pid()));
        let is_member =
            matches!(self.registry.place_of(process)?, Place::Inside(it) if it.session.id() == session.id());
        ensure!(is_member, "process {} is not in session {}", process.0, session.id());
        // A command's supervisor is a tool, whose word gives no role and no way to the relay.
        let needs_trust = matches!(
            query,
            Query::Launch { .. }
                | Query::Redirect { .. }
                | Query::Credential { role: Role::Agent | Role::Server, .. }
        );
        ensure!(running.supervisor.is_some() || !needs_trust, "a command's supervisor cannot ask that");
        let use_service = |name: &str, target| {
            let access = session.judge_service_use(&process.name(), name)?;
            if access.is_refused() {
                session.refused(Refusal { pid: process.0, program: process.name(), target });
            }
            Ok(access)
        };
        match query {
            Query::Start { .. } => Ok(Access::Allow),
            Query::Launch { arguments, .. } => {
                Ok(Access::allow_if(session.launched(process, &arguments) == Role::Server))
            }
            Query::Credential { role, file, write_only, suspect, .. } => match running
                .credential(file, suspect.as_deref())?
            {
                Some(credential) => {
                    session.judge_open(&Opening { process, role, file, credential: &credential, write_only })
                }
                // A file that only an earlier daemon knew, and that has been renamed since, stays closed.
                None => Ok(Access::allow_if(suspect.is_some())),
            },
            Query::Restore { path, step, .. } => {
                Ok(Access::allow_if(running.restores(process, path.as_ref(), &step)))
            }
            Query::StopsGit { lock, .. } => Ok(Access::allow_if(running.stops_git(process, lock.as_ref()))),
            Query::Claim { path, .. } => session.claim(path.as_ref()).map(Access::allow_if),
            Query::KeyAgent { socket, .. } => {
                use_service("ssh-agent", Target::Socket { path: socket.into() })
            }
            Query::CredentialService { address, .. } => {
                use_service(&address.ip().to_string(), Target::Address { address })
            }
            Query::Redirect { pid, role, port, stream, wanted } => {
                let redirect =
                    Redirect { session: Arc::downgrade(session), role, pid, program: process.name(), wanted };
                self.redirects
                    .0
                    .lock()
                    .insert((if stream { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }, port), redirect);
                Ok(Access::Allow)
            }
        }
    }
}
