//! Serves a seccomp supervisor's connection, and answers its questions.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};

use super::adopt::UNSTORED_LABEL;
use super::peer::{Peer, Place};
use super::supervised::Supervised;
use super::{Daemon, Running};
use crate::credentials::Inventory;
use crate::enforce::orders::Orders;
use crate::enforce::refusal::{Refusal, Target};
use crate::enforce::seccomp::messages::{FromDaemon, FromSupervisor, Question};
use crate::gateway::Caller;
use crate::lines;
use crate::policy::{Role, State};
use crate::protocol::LONGEST_REQUEST;
use crate::session::record::Origin;
use crate::session::{Opening, Session};
use crate::system::file::FileId;
use crate::system::process::Process;

/// A supervisor runs as its user, so it gets no more of the daemon than any other client.
const MOST_QUESTIONS_AT_ONCE: usize = 8;
const MOST_QUESTIONS_WAITING: usize = 4096;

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

impl Daemon {
    /// None if the session has no supervisor, or no longer.
    pub(super) fn supervised(&self, origin: &Origin) -> Option<Arc<Supervised>> {
        Supervised::new(origin.supervisor?, self.orders(origin)).ok().map(Arc::new)
    }

    /// With no rules yet.
    pub(super) fn orders(&self, origin: &Origin) -> Orders {
        let (doors, control_socket) = (origin.doors.clone(), self.paths.socket.clone());
        Orders { doors, daemon: std::process::id(), control_socket, ..Orders::default() }
    }

    /// Has the supervisors that go by `inventory` ask before a newly found credential is opened.
    pub(super) fn cover_in_supervisors(&self, inventory: &Inventory, file: FileId) {
        let running =
            self.all_running().into_iter().filter(|it| std::ptr::eq(&*it.session.inventory, inventory));
        for supervised in running.filter_map(|running| running.supervised) {
            supervised.cover(file);
        }
    }

    /// The session whose supervisor `peer` is. `state` is what that enforces now.
    pub(super) fn admit_supervisor(&self, peer: &Peer, state: State) -> Result<Running> {
        let identity = peer.process.identity()?;
        let running = match self.locate(peer)? {
            Place::Inside(running)
                if running.session.origin.supervisor == Some(identity) && peer.supervisor.is_none() =>
            {
                running
            }
            _ => anyhow::bail!("this process supervises no session that the daemon knows"),
        };
        if let Some(supervised) = running.supervised.as_ref().filter(|it| state > it.ordered_state()) {
            // It is about to connect, and gets the rules then.
            supervised.set_live(false);
            running.session.add_labels(running.session.assume_the_worst(UNSTORED_LABEL))?;
        }
        Ok(running)
    }

    pub(super) async fn serve_supervisor(
        self: &Arc<Self>,
        running: Running,
        stream: &mut BufReader<UnixStream>,
    ) -> Result<()> {
        let supervised = running.supervised.clone().context("the session has no supervisor")?;
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        let (link, sender, inventory) =
            (supervised.clone(), outbox.clone(), running.session.inventory.clone());
        self.blocking(move |_| link.connect(sender, || inventory.files())).await??;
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
            result = self.listen(&running, &supervised, BufReader::new(reader), outbox) => result,
            _ = write => Ok(()),
        };
        supervised.disconnect();
        result
    }

    async fn listen(
        self: &Arc<Self>,
        running: &Running,
        supervised: &Arc<Supervised>,
        mut reader: impl AsyncBufReadExt + Unpin,
        outbox: mpsc::UnboundedSender<FromDaemon>,
    ) -> Result<()> {
        let (turns, mut line) = (Arc::new(Semaphore::new(MOST_QUESTIONS_AT_ONCE)), Vec::new());
        while (&mut reader).take(LONGEST_REQUEST as u64).read_until(b'\n', &mut line).await? > 0 {
            match serde_json::from_slice(&std::mem::take(&mut line))? {
                FromSupervisor::Done { serial } => supervised.done(serial),
                FromSupervisor::Refused(refusal) => {
                    if supervised.queue(refusal) {
                        let (supervised, session) = (supervised.clone(), running.session.clone());
                        tokio::task::spawn_blocking(move || supervised.count_refusals(&session));
                    }
                }
                FromSupervisor::Ask { serial, question } => {
                    ensure!(
                        Arc::strong_count(&turns) <= MOST_QUESTIONS_WAITING,
                        "too many questions at once"
                    );
                    let (daemon, running, turns, outbox) =
                        (self.clone(), running.clone(), turns.clone(), outbox.clone());
                    tokio::spawn(async move {
                        let _turn = turns.acquire().await;
                        let answer =
                            daemon.blocking(move |daemon| daemon.answer_supervisor(&running, question)).await;
                        let yes = answer
                            .flatten()
                            .inspect_err(|error| tracing::warn!("refused a supervisor: {error:#}"));
                        outbox.send(FromDaemon::Answer { serial, yes: yes.unwrap_or(false) }).is_ok()
                    });
                }
            }
        }
        Ok(())
    }

    fn answer_supervisor(&self, running: &Running, question: Question) -> Result<bool> {
        let (session, process) = (&running.session, Process(question.pid()));
        let is_member =
            matches!(self.place_of(process)?, Place::Inside(it) if Arc::ptr_eq(&it.session, session));
        ensure!(is_member, "process {} is not in session {}", process.0, session.id());
        match question {
            Question::Start { .. } => Ok(true),
            Question::Launch { arguments, .. } => Ok(session.launched(process, &arguments) == Role::Server),
            Question::Credential { role, file, write_only, .. } => {
                // A file that only an earlier daemon knew, and that has been renamed since, stays closed.
                let credential = session.inventory.get(file).context("the file is unknown")?;
                session.judge_open(&Opening { process, role, file, credential: &credential, write_only })
            }
            Question::KeyAgent { socket, .. } => {
                let allowed = session.judge_service_use(&process.name(), "ssh-agent")?;
                if !allowed {
                    let target = Target::Socket { path: socket.into() };
                    session.refused(Refusal { pid: process.0, program: process.name(), target });
                }
                Ok(allowed)
            }
            Question::Tripwire { address, .. } => {
                session.judge_service_use(&process.name(), &address.ip().to_string())
            }
            Question::Redirect { pid, role, port, stream, wanted } => {
                let redirect =
                    Redirect { session: Arc::downgrade(session), role, pid, program: process.name(), wanted };
                self.redirects
                    .0
                    .lock()
                    .insert((if stream { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }, port), redirect);
                Ok(true)
            }
        }
    }
}
