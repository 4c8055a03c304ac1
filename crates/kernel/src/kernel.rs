//! The planes that need root: a cgroup for each session, the eBPF programs on their common parent,
//! and fanotify. They are attached only while there are sessions.

use std::collections::VecDeque;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};
use bytemuck::Zeroable;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, statfs};
use parking_lot::Mutex;
use taint_ebpf::MAX_SESSIONS;
use taint_ebpf::table::{Socket, role};
use taint_enforce::Enforcer;
use taint_enforce::probe::{Attempt, Probe};
use taint_rules::{Role, State};
use taint_system::file::{FileId, Handle};
use taint_system::process::{Process, own_command};
use taint_wire::backend::{Mechanism, Mechanisms};
use taint_wire::rules::{Route, Rules, Via};
use taint_wire::supervisor::Suspects;

use crate::cgroup::Cgroup;
use crate::ebpf::events::{self, Event, What};
use crate::ebpf::programs::Programs;
use crate::ebpf::tables::Tables;
use crate::fanotify::link::{Judge, KeeperLink};
use crate::sweep;

/// A closed socket goes on trying to send what it holds, so its session's rules must outlast it.
const LINGER: Duration = Duration::from_secs(20 * 60);

/// The cgroup of [`Kernel::prove`]'s process. No daemon knows it as a session.
pub const PROBE_SESSION: &str = "probe";

pub struct Kernel {
    pub parent: Cgroup,
    pub tables: Mutex<Tables>,
    parent_name: String,
    runtime: PathBuf,
    programs: Programs,
    _agent_watch: OwnedFd,
    events: Mutex<(RingBuf<MapData>, aya_log::EbpfLogger<&'static dyn log::Log>)>,
    judge: Judge,
    /// Ended sessions that are still in the tables, oldest first.
    lingering: Mutex<VecDeque<(u64, Instant)>>,
    /// Present while attached.
    keeper: Mutex<Option<Arc<KeeperLink>>>,
}

impl Kernel {
    pub fn load(parent_name: &str, runtime: PathBuf, judge: Judge) -> Result<Self> {
        let parent = Cgroup::root()?.child(parent_name);
        let mut programs = Programs::load(parent_name)?;
        let events = Mutex::new((Map::RingBuf(programs.map("EVENTS")?).try_into()?, programs.logger()?));
        let tables = Mutex::new(Tables::new(&programs)?);
        Ok(Self {
            parent,
            tables,
            parent_name: parent_name.into(),
            runtime,
            _agent_watch: programs.watch_for_agents()?,
            programs,
            events,
            judge,
            lingering: Mutex::default(),
            keeper: Mutex::default(),
        })
    }

    pub fn mechanisms(&self) -> Mechanisms {
        Mechanisms {
            membership: Mechanism::Cgroup,
            network: Mechanism::Ebpf,
            credentials: Mechanism::Fanotify,
            doors: if self.programs.security.is_ok() { Mechanism::SecurityPrograms } else { Mechanism::None },
        }
    }

    /// Why the doors are left to a seccomp supervisor.
    pub fn doors_problem(&self) -> Option<String> {
        self.programs.security.as_ref().err().cloned()
    }

    pub fn attach(&self) -> Result<()> {
        let mut keeper = self.keeper.lock();
        if keeper.is_none() {
            self.parent.create()?;
            self.programs.attach(&self.parent)?;
            let link =
                keeper.insert(KeeperLink::start(&self.runtime, &self.parent_name, self.judge.clone())?);
            [std::process::id(), link.keeper_pid()]
                .into_iter()
                .try_for_each(|pid| self.tables.lock().shield(pid))?;
        }
        Ok(())
    }

    /// Does nothing while any process is left, whether or not the daemon knows its session.
    pub fn detach(&self) {
        let mut keeper = self.keeper.lock();
        if !self.parent.path().exists() && keeper.is_none()
            || self.parent.is_populated()
            || self.parent.remove().is_err()
        {
            return;
        }
        self.programs.detach();
        if let Some(keeper) = keeper.take() {
            keeper.stop();
        }
    }

    /// Removes the cgroup of a session that has ended.
    pub fn retire(&self, cgroup: &Cgroup) {
        let Ok(id) = cgroup.id() else { return };
        if let Err(error) = cgroup.remove() {
            return tracing::warn!("{error:#}");
        }
        let mut tables = self.tables.lock();
        tables.doors.forget(id);
        if tables.was_restricted(id) {
            self.lingering.lock().push_back((id, Instant::now()))
        } else {
            tables.forget(id)
        }
    }

    /// Forgets the ended sessions whose sockets TCP has given up on by now, or that crowd the table.
    pub fn forget_lingering(&self) {
        let mut tables = self.tables.lock();
        let mut lingering = self.lingering.lock();
        while let Some(&(id, ended)) = lingering.front()
            && (ended.elapsed() > LINGER || lingering.len() > MAX_SESSIONS / 2)
        {
            tables.forget(id);
            lingering.pop_front();
        }
    }

    /// Clears away what an earlier daemon left of sessions that have ended. None may be starting.
    pub fn clear_remains(&self) {
        let (live, empty): (Vec<_>, Vec<_>) =
            self.parent.children().into_iter().partition(Cgroup::is_populated);
        empty.iter().for_each(|cgroup| _ = cgroup.remove());
        let live: Vec<_> = live.iter().filter_map(|cgroup| cgroup.id().ok()).collect();
        let ended: Vec<_> =
            self.tables.lock().session_ids().into_iter().filter(|id| !live.contains(id)).collect();
        self.lingering.lock().extend(ended.into_iter().map(|id| (id, Instant::now())));
    }

    /// Has opens of this file asked about, for as long as the planes stay attached.
    pub fn mark(&self, file: FileId, handle: &Handle) -> Result<()> {
        self.link().map_or(Ok(()), |link| link.mark(file, handle))
    }

    /// Has opens of files with these names asked about, in the folders of known credentials.
    pub fn watch_names(&self, names: Vec<String>) {
        self.link().inspect(|link| link.watch(Suspects { names, paths: Vec::new() }));
    }

    /// Has the first open of whatever takes the place of the credential at `path` asked about.
    pub fn watch_place(&self, path: &Path, user: u32) -> Result<()> {
        let (Some(link), Some(folder), Some(name)) = (self.link(), path.parent(), path.file_name()) else {
            return Ok(());
        };
        if self.programs.security.is_ok() && self.tables.lock().doors.asks_about(name.as_encoded_bytes()) {
            return Ok(());
        }
        link.watch(Suspects { names: Vec::new(), paths: vec![path.to_string_lossy().into()] });
        // A mark holds up everyone's opens in the folder, and fails those that root could not make itself.
        let is_local = ![NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC].contains(&statfs(folder)?.filesystem_type());
        if is_local && folder.metadata()?.uid() == user { link.mark_folder(folder) } else { Ok(()) }
    }

    pub fn has_marked(&self, file: FileId) -> bool {
        self.link().is_some_and(|link| link.has_marked(file))
    }

    /// A keeper that has been stopped would keep outsiders waiting.
    pub fn wake_keeper(&self) {
        self.link().inspect(|link| link.wake());
    }

    fn link(&self) -> Option<Arc<KeeperLink>> {
        self.keeper.lock().clone()
    }

    /// Lets restricted sessions reach this socket of the daemon's.
    pub fn open_relay(&self, socket: BorrowedFd) -> Result<()> {
        let mut tag = Socket::zeroed();
        tag.creator.role = role::RELAY;
        self.tables.lock().set_tag(socket, tag)
    }

    /// Readable when there are events.
    pub fn event_signal(&self) -> Result<OwnedFd> {
        Ok(self.events.lock().0.as_fd().try_clone_to_owned()?)
    }

    /// When this returns, what happened before the call has been handled, on this or another thread.
    /// Returns whether more has come since.
    pub fn drain_events(&self, mut handle: impl FnMut(Event)) -> bool {
        /// More than the ring holds, and an end to it while a flood keeps the ring full.
        const MOST_AT_ONCE: usize = 16_384;
        let (ring, kernel_log) = &mut *self.events.lock();
        let mut taken = 0;
        for event in std::iter::from_fn(|| ring.next().map(|record| events::decode(&record)))
            .take(MOST_AT_ONCE)
            .inspect(|_| taken += 1)
            .flatten()
        {
            let hanging = match event.what {
                What::Refused { dropped, .. } => {
                    dropped.filter(|_| self.tables.lock().is_enforcing(event.session))
                }
                _ => None,
            };
            handle(event);
            if let Some((local, peer)) = hanging
                && let Err(error) = taint_system::sock_diag::destroy(local, peer)
            {
                tracing::warn!("cannot reset a refused connection: {error:#}");
            }
        }
        kernel_log.flush();
        taken == MOST_AT_ONCE
    }

    /// The cgroup of a new or running session.
    pub fn session(self: &Arc<Self>, name: &str) -> Result<KernelSession> {
        let cgroup = self.parent.child(name);
        cgroup.create()?;
        Ok(KernelSession { kernel: self.clone(), id: cgroup.id()?, cgroup })
    }

    /// Watches each mechanism refuse a real process, after the same attempt has got through.
    pub fn prove(self: &Arc<Self>) -> Result<()> {
        self.attach()?;
        let session = self.session(PROBE_SESSION)?;
        let bait = self.runtime.join("probe");
        let proven = self.run_probe(&session, &bait);
        let _ = fs::remove_file(bait);
        self.tables.lock().forget(session.id);
        proven.and(session.cgroup.remove())
    }

    fn run_probe(&self, session: &KernelSession, bait: &std::path::Path) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("loopback is down")?;
        let to: SocketAddr = listener.local_addr()?;
        let receiver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        fs::write(bait, "")?;
        let upload = Attempt::Upload { to, text: String::new() };
        let (datagram, read) =
            (Attempt::Datagram { to: receiver.local_addr()? }, Attempt::Read { path: bait.into() });

        let stop_us = Attempt::Signal { pid: std::process::id() };

        let mut probe = Probe::start(&mut own_command("probe"))?;
        session.apply(&Rules::default(), false)?;
        session.cgroup.add(probe.process())?;
        [&upload, &datagram, &read, &stop_us]
            .into_iter()
            .try_for_each(|attempt| probe.expect_success(attempt))?;

        let route = Route { role: Role::Agent, network: to.ip().into(), port: None, via: Via::Direct };
        session.apply(&Rules { state: State::Restricted, routes: vec![route], ..Rules::default() }, true)?;
        let namespace = "the daemon must run in the machine's own PID and cgroup namespaces";
        [&upload, &datagram]
            .into_iter()
            .try_for_each(|attempt| probe.expect_refusal(attempt))
            .context(namespace)?;
        session.set_role(probe.process(), Role::Agent)?;
        probe.expect_success(&upload).context(namespace)?;
        if self.programs.security.is_ok() {
            probe.expect_refusal(&stop_us).context("the security programs do not enforce")?;
        }
        let bait = Handle::new(bait)?;
        self.mark(FileId::of(&bait.metadata), &bait)?;
        probe.expect_refusal(&read)
    }
}

pub struct KernelSession {
    pub kernel: Arc<Kernel>,
    pub cgroup: Cgroup,
    /// The cgroup's id, by which the programs know the session.
    pub id: u64,
}

impl KernelSession {
    pub fn role(&self, process: Process) -> Role {
        self.kernel.tables.lock().role(self.id, process.0)
    }

    pub fn set_role(&self, process: Process, role: Role) -> Result<()> {
        self.kernel.tables.lock().set_role(self.id, process.0, role)
    }

    /// Gives a running process another role, with the sockets that it has made so far.
    pub fn change_role(&self, process: Process, role: Role) -> Result<()> {
        self.set_role(process, role)?;
        let mut tables = self.kernel.tables.lock();
        for socket in process.sockets() {
            let socket = socket?;
            if let Some(mut tag) = tables.tag(socket.as_fd()).filter(|tag| tag.creator.pid == process.0) {
                tag.creator.role = role as u16;
                tables.set_tag(socket.as_fd(), tag)?;
            }
        }
        Ok(())
    }

    /// Makes an MCP server of a process that has been running as a tool, with all that it has started.
    pub fn promote(&self, server: Process) -> Result<()> {
        server.visit_tree(|process| self.change_role(process, Role::Server))
    }
}

impl Enforcer for KernelSession {
    fn apply(&self, rules: &Rules, narrowed: bool) -> Result<()> {
        let mut tables = self.kernel.tables.lock();
        let applied = tables.apply(self.id, rules);
        if narrowed && rules.state == State::Restricted && !rules.audit_only {
            sweep::run(self.id, &self.cgroup.processes(), rules, &tables)?;
        }
        applied
    }
}
