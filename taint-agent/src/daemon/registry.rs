//! The running sessions, and which of them a process or a client is in.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{UnixAddr, getpeername};
use parking_lot::RwLock;
use taint_agents::command_line::CommandLine;
use taint_kernel::cgroup::{self, Membership};
use taint_system::process::{Identity, Process};
use taint_system::text::{list, quoted};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedSender;

use super::Running;
use super::peer::Peer;

pub struct Registry {
    /// The name of the cgroup that the sessions are under.
    pub parent_name: String,
    /// For threads that are not the runtime's own.
    pub runtime: tokio::runtime::Handle,
    sessions: RwLock<Sessions>,
    new_agents: UnboundedSender<Process>,
}

#[derive(Default)]
struct Sessions {
    by_id: BTreeMap<String, Arc<Running>>,
    by_cgroup: BTreeMap<u64, Arc<Running>>,
}

pub enum Place {
    Outside,
    Inside(Arc<Running>),
    /// In a session that this daemon does not know, such as one whose record was lost.
    Unknown,
}

impl Registry {
    pub fn new(parent_name: String, new_agents: UnboundedSender<Process>) -> Self {
        Self {
            parent_name,
            runtime: tokio::runtime::Handle::current(),
            sessions: RwLock::default(),
            new_agents,
        }
    }

    /// Has the hooks of `process` checked, if these arguments are an agent's.
    pub fn agent_starts(&self, process: Process, arguments: &[String]) {
        if CommandLine::parse(arguments).is_some_and(|line| line.converses()) {
            let _ = self.new_agents.send(process);
        }
    }

    pub fn insert(&self, running: &Arc<Running>) {
        let mut sessions = self.sessions.write();
        sessions.by_id.insert(running.session.id().into(), running.clone());
        sessions.by_cgroup.extend(running.kernel_session.as_ref().map(|it| (it.id, running.clone())));
    }

    pub fn remove(&self, running: &Running) {
        let mut sessions = self.sessions.write();
        sessions.by_id.remove(running.session.id());
        running.kernel_session.iter().for_each(|it| _ = sessions.by_cgroup.remove(&it.id));
    }

    pub fn running(&self, id: &str) -> Option<Arc<Running>> {
        self.sessions.read().by_id.get(id).cloned()
    }

    pub fn in_cgroup(&self, id: u64) -> Option<Arc<Running>> {
        self.sessions.read().by_cgroup.get(&id).cloned()
    }

    pub fn all_running(&self) -> Vec<Arc<Running>> {
        self.sessions.read().by_id.values().cloned().collect()
    }

    pub fn peer(&self, stream: &UnixStream) -> Result<Peer> {
        let peer = Peer::of(stream)?;
        let name = getpeername::<UnixAddr>(stream.as_raw_fd())?;
        let Some(pid) = name.as_abstract().and_then(taint_seccomp::on_behalf_of) else { return Ok(peer) };
        // Any process can take such a name, and a supervisor runs as its user.
        let is_its_own = |running: Arc<Running>| {
            running.session.info.supervisor == peer.process.identity().ok()
                && self
                    .supervising(Process(pid))
                    .is_ok_and(|found| found.is_some_and(|it| Arc::ptr_eq(&it.session, &running.session)))
        };
        let process =
            if self.supervising(peer.process)?.is_some_and(is_its_own) { Process(pid) } else { peer.process };
        Ok(Peer { process, handle: process.handle()?, supervisor: Some(peer.process.0), ..peer })
    }

    /// The session whose supervisor is `process` or an ancestor of it. No process can lose that ancestor.
    fn supervising(&self, process: Process) -> Result<Option<Arc<Running>>> {
        let mut supervised = self.all_running();
        supervised.retain(|running| running.session.info.supervisor.is_some());
        // The walk breaks off where an ancestor exits during it.
        for _ in 0..if supervised.is_empty() { 0 } else { 100 } {
            let mut last = process;
            for ancestor in process.ancestors() {
                let is_it = |it: Identity| it.pid == ancestor.0 && it.is_alive();
                if let Some(running) =
                    supervised.iter().find(|it| it.session.info.supervisor.is_some_and(is_it))
                {
                    return Ok(Some(running.clone()));
                }
                last = ancestor;
            }
            // Where /proc hides other users' processes, the walk ends at the first of them.
            if last.parent().is_ok_and(|parent| parent.0 == 0) || (last != process && last.handle().is_ok()) {
                return Ok(None);
            }
        }
        ensure!(supervised.is_empty(), "process {} is gone", process.0);
        Ok(None)
    }

    /// The one place that decides whether a process is part of a session.
    pub fn place_of(&self, process: Process) -> Result<Place> {
        if let Some(running) = self.supervising(process)? {
            return Ok(Place::Inside(running));
        }
        Ok(match cgroup::membership(process, &self.parent_name)? {
            Membership::Session(id) => self.running(&id).map_or(Place::Unknown, Place::Inside),
            Membership::Foreign => Place::Unknown,
            Membership::Outside => {
                self.launched_by(process.identity()?).map_or(Place::Outside, Place::Inside)
            }
        })
    }

    /// `run` counts as inside its session.
    fn launched_by(&self, launcher: Identity) -> Option<Arc<Running>> {
        self.sessions
            .read()
            .by_id
            .values()
            .find(|running| running.session.info.launcher == Some(launcher))
            .cloned()
    }

    pub fn locate(&self, peer: &Peer) -> Result<Place> {
        let place = match self.place_of(peer.process)? {
            Place::Outside if peer.supervisor.is_some() => Place::Unknown,
            place => place,
        };
        ensure!(peer.is_alive(), "the process that connected has exited");
        Ok(place)
    }

    /// The sessions that a peer may see. From inside one, that is only its own.
    pub fn visible(&self, peer: &Peer, place: &Place) -> Result<Vec<Arc<Running>>> {
        Ok(match place {
            Place::Inside(running) => vec![running.clone()],
            Place::Outside => self
                .all_running()
                .into_iter()
                .filter(|running| peer.sees().is_none_or(|uid| uid == running.session.info.user.uid))
                .collect(),
            Place::Unknown => bail!(UNKNOWN_SESSION),
        })
    }

    /// The running session that a request is about, if there is one.
    pub fn find(&self, peer: &Peer, place: &Place, id: Option<&str>) -> Result<Option<Arc<Running>>> {
        let mut found = self.visible(peer, place)?;
        found.retain(|running| running.session.id().starts_with(id.unwrap_or_default()));
        ensure!(
            found.len() <= 1,
            "there are several sessions ({}): choose one with --session",
            list(found.iter().take(10).map(|running| running.session.id()), ", ")
        );
        Ok(found.pop())
    }

    pub fn choose(&self, peer: &Peer, place: &Place, id: Option<&str>) -> Result<Arc<Running>> {
        self.find(peer, place, id)?.with_context(|| {
            id.map_or("you have no running session".into(), |id| {
                format!("you have no running session {}", quoted(id))
            })
        })
    }
}

pub const UNKNOWN_SESSION: &str =
    "this process is in a session that the daemon has no record of, so it stays closed; start a new one";
