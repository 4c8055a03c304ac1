//! Who is on the control socket, from the kernel's word alone.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{UnixAddr, getpeername, getsockopt, sockopt};
use tokio::net::UnixStream;

use super::{Daemon, Running};
use crate::enforce::cgroup::{self, Membership};
use crate::enforce::seccomp::on_behalf_of;
use crate::system::process::{Identity, Process};
use crate::text::{list, quoted};

pub struct Peer {
    pub uid: u32,
    pub process: Process,
    /// Tells when the process has exited, after which its id could be anyone's.
    handle: OwnedFd,
    /// The seccomp supervisor that connected on the process's behalf.
    pub supervisor: Option<u32>,
}

pub enum Place {
    Outside,
    Inside(Running),
    /// In a session that this daemon does not know, such as one whose record was lost.
    Unknown,
}

impl Peer {
    fn of(stream: &UnixStream) -> Result<Self> {
        let credentials = stream.peer_cred()?;
        let process = Process(credentials.pid().unwrap_or(0).cast_unsigned());
        // Before Linux 6.5, only the id is to be had.
        let handle = match getsockopt(stream, sockopt::PeerPidfd) {
            Err(nix::errno::Errno::ENOPROTOOPT) => process.handle()?,
            handle => handle?,
        };
        Ok(Self { uid: credentials.uid(), process, handle, supervisor: None })
    }

    fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
    }

    /// Whose sessions it may see: everyone's when absent.
    pub fn sees(&self) -> Option<u32> {
        Some(self.uid).filter(|&uid| uid != 0)
    }
}

impl Daemon {
    pub(super) fn peer(&self, stream: &UnixStream) -> Result<Peer> {
        let peer = Peer::of(stream)?;
        let name = getpeername::<UnixAddr>(stream.as_raw_fd())?;
        let Some(pid) = name.as_abstract().and_then(on_behalf_of) else { return Ok(peer) };
        // Any process can take such a name, and a supervisor runs as its user.
        let is_its_own = |running: Running| {
            running.session.origin.supervisor == peer.process.identity().ok()
                && self
                    .supervising(Process(pid))
                    .is_ok_and(|found| found.is_some_and(|it| Arc::ptr_eq(&it.session, &running.session)))
        };
        let process =
            if self.supervising(peer.process)?.is_some_and(is_its_own) { Process(pid) } else { peer.process };
        Ok(Peer { process, handle: process.handle()?, supervisor: Some(peer.process.0), ..peer })
    }

    /// The session whose supervisor is `process` or an ancestor of it. No process can lose that ancestor.
    fn supervising(&self, process: Process) -> Result<Option<Running>> {
        let mut supervised = self.all_running();
        supervised.retain(|running| running.session.origin.supervisor.is_some());
        // The walk breaks off where an ancestor exits during it.
        for _ in 0..if supervised.is_empty() { 0 } else { 100 } {
            let mut last = process;
            for ancestor in process.ancestors() {
                let is_it = |it: Identity| it.pid == ancestor.0 && it.is_alive();
                if let Some(running) =
                    supervised.iter().find(|it| it.session.origin.supervisor.is_some_and(is_it))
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
    pub(super) fn place_of(&self, process: Process) -> Result<Place> {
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
    fn launched_by(&self, launcher: Identity) -> Option<Running> {
        self.sessions
            .read()
            .by_id
            .values()
            .find(|running| running.session.origin.launcher == Some(launcher))
            .cloned()
    }

    pub(super) fn locate(&self, peer: &Peer) -> Result<Place> {
        let place = match self.place_of(peer.process)? {
            Place::Outside if peer.supervisor.is_some() => Place::Unknown,
            place => place,
        };
        ensure!(peer.is_alive(), "the process that connected has exited");
        Ok(place)
    }

    /// The sessions that a peer may see. From inside one, that is only its own.
    pub(super) fn visible(&self, peer: &Peer, place: &Place) -> Result<Vec<Running>> {
        Ok(match place {
            Place::Inside(running) => vec![running.clone()],
            Place::Outside => self
                .all_running()
                .into_iter()
                .filter(|running| peer.sees().is_none_or(|uid| uid == running.session.origin.user.uid))
                .collect(),
            Place::Unknown => bail!(UNKNOWN_SESSION),
        })
    }

    /// The running session that a request is about, if there is one.
    pub(super) fn find(&self, peer: &Peer, place: &Place, id: Option<&str>) -> Result<Option<Running>> {
        let mut found = self.visible(peer, place)?;
        found.retain(|running| running.session.id().starts_with(id.unwrap_or_default()));
        ensure!(
            found.len() <= 1,
            "there are several sessions ({}): choose one with --session",
            list(found.iter().take(10).map(|running| running.session.id()), ", ")
        );
        Ok(found.pop())
    }

    pub(super) fn choose(&self, peer: &Peer, place: &Place, id: Option<&str>) -> Result<Running> {
        self.find(peer, place, id)?.with_context(|| {
            id.map_or("you have no running session".into(), |id| {
                format!("you have no running session {}", quoted(id))
            })
        })
    }
}

pub const UNKNOWN_SESSION: &str =
    "this process is in a session that the daemon has no record of, so it stays closed; start a new one";
