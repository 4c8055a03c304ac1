//! Writes a session's [`Rules`] into the maps, and reads back what the programs recorded.

use std::collections::{HashMap as Table, HashSet};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{HashMap, Map, MapData, SkStorage};
use bytemuck::{Zeroable, cast};
use ipnet::IpNet;
use rustix::io::Errno;
use taint_ebpf::table::{Caller, Process, RouteKey, Session, Socket, role};
use taint_rules::{Role, State};
use taint_system::process::Process as Running;
use taint_wire::rules::{Rules, ServiceUse};

use super::bytes_of;
use super::door_tables::DoorTables;
use super::programs::Programs;

/// A prefix length and a key of `ROUTES`.
type RouteEntry = (u32, bytes_of!(RouteKey));

pub struct Tables {
    pub doors: DoorTables,
    sessions: HashMap<MapData, u64, bytes_of!(Session)>,
    tripped: HashMap<MapData, u64, u32>,
    processes: HashMap<MapData, u32, bytes_of!(Process)>,
    routes: LpmTrie<MapData, bytes_of!(RouteKey), u32>,
    callers: HashMap<MapData, bytes_of!(Caller), bytes_of!(Socket)>,
    sockets: SkStorage<MapData, bytes_of!(Socket)>,
    /// What `routes` holds for each session, since a trie cannot be listed by prefix.
    written_routes: Table<u64, HashSet<RouteEntry>>,
    exec_program: OwnedFd,
    /// How often the kernel had skipped it when each session took its first label.
    skipped_at_label: Table<u64, u64>,
}

impl Tables {
    pub fn new(programs: &Programs) -> Result<Self> {
        let routes: LpmTrie<_, _, _> = Map::LpmTrie(programs.map("ROUTES")?).try_into()?;
        let mut written_routes = Table::<_, HashSet<_>>::new();
        for key in routes.keys() {
            let key = key?;
            let [low, high] = cast::<_, RouteKey>(key.data()).session.map(u64::from);
            written_routes.entry(high << 32 | low).or_default().insert((key.prefix_len(), key.data()));
        }
        Ok(Self {
            doors: DoorTables::new(programs)?,
            sessions: Map::HashMap(programs.map("SESSIONS")?).try_into()?,
            tripped: Map::HashMap(programs.map("TRIPPED")?).try_into()?,
            processes: Map::HashMap(programs.map("PROCESSES")?).try_into()?,
            callers: Map::LruHashMap(programs.map("CALLERS")?).try_into()?,
            sockets: Map::SkStorage(programs.map("SOCKETS")?).try_into()?,
            routes,
            written_routes,
            exec_program: programs.program("sched_process_exec")?.try_clone_to_owned()?,
            skipped_at_label: Table::new(),
        })
    }

    /// The state is written even when a route does not fit, so that a full table closes.
    pub fn apply(&mut self, id: u64, rules: &Rules) -> Result<()> {
        let wanted = route_entries(id, rules);
        let written = self.written_routes.entry(id).or_default();
        for (length, key) in written.extract_if(|entry| !wanted.contains(entry)) {
            self.routes.remove(&Key::new(length, key))?;
        }
        let routed = wanted.into_iter().try_for_each(|(length, key)| {
            self.routes.insert(&Key::new(length, key), 1, 0).inspect(|()| _ = written.insert((length, key)))
        });

        let before: Session = self.sessions.get(&id, 0).map_or(Session::zeroed(), cast);
        if rules.state != State::Clean && !before.has(Session::GUARDED) {
            self.skipped_at_label.insert(id, self.skipped_execs());
        }
        let restricted = rules.state == State::Restricted;
        let flags = [
            (Session::GUARDED, rules.state != State::Clean),
            (Session::RESTRICTED, restricted),
            (Session::AUDIT_ONLY, rules.audit_only),
            (Session::REPORTS_FETCHES, rules.reports_fetches),
            (Session::TRIPWIRES, rules.service_use == ServiceUse::Restricts),
            (Session::SERVICES_REFUSED, rules.service_use == ServiceUse::Refused),
            (Session::ONCE_RESTRICTED, restricted || before.has(Session::ONCE_RESTRICTED)),
        ];
        let session = Session {
            flags: flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum(),
            generation: before.generation.checked_add(1).unwrap_or(1),
            daemon: std::process::id(),
            resolver_port: rules.relay.map_or(0, |relay| relay.resolver.port()),
            gateway_port: rules.relay.map_or(0, |relay| relay.gateway.port()),
        };
        self.sessions
            .insert(id, cast::<_, bytes_of!(Session)>(session), 0)
            .context("the kernel's session table is full")?;
        if !session.has(Session::TRIPWIRES) {
            let _ = self.tripped.remove(&id);
        }
        routed.context("the kernel's route table is full")
    }

    pub fn has_tripped(&self, id: u64) -> bool {
        self.tripped.get(&id, 0).is_ok()
    }

    fn has_flag(&self, id: u64, flag: u32) -> bool {
        self.sessions.get(&id, 0).is_ok_and(|session| cast::<_, Session>(session).has(flag))
    }

    pub fn state(&self, id: u64) -> State {
        self.sessions.get(&id, 0).map_or(State::Clean, |session| cast::<_, Session>(session).state())
    }

    pub fn is_enforcing(&self, id: u64) -> bool {
        !self.has_flag(id, Session::AUDIT_ONLY)
    }

    /// Whether sockets that outlive the session may hold bytes that must not leave.
    pub fn was_restricted(&self, id: u64) -> bool {
        self.has_tripped(id) || self.has_flag(id, Session::ONCE_RESTRICTED)
    }

    pub fn session_ids(&self) -> Vec<u64> {
        self.sessions.keys().flatten().collect()
    }

    pub fn forget(&mut self, id: u64) {
        self.doors.forget(id);
        self.skipped_at_label.remove(&id);
        let _ = (self.sessions.remove(&id), self.tripped.remove(&id));
        for (length, key) in self.written_routes.remove(&id).unwrap_or_default() {
            let _ = self.routes.remove(&Key::new(length, key));
        }
    }

    fn process(&self, pid: u32) -> Option<Process> {
        let known: Process = self.processes.get(&pid, 0).ok().map(cast)?;
        known.is_of(|| start_tick(pid).unwrap_or(0)).then_some(known)
    }

    fn skipped_execs(&self) -> u64 {
        let info = Running::own().descriptor_info(self.exec_program.as_raw_fd());
        info.and_then(|info| info.number("recursion_misses", 10)).unwrap_or(u64::MAX)
    }

    pub fn role(&self, id: u64, pid: u32) -> Role {
        self.process(pid)
            .filter(|process| process.session == id)
            .map_or(Role::Tool, |process| Role::from_number(process.role))
    }

    /// Whether `pid` is still the process that a launch event was about.
    pub fn is_launch(&self, pid: u32, started: u32) -> bool {
        self.process(pid).is_some_and(|process| process.role == role::LAUNCHED && process.started == started)
    }

    pub fn set_role(&mut self, id: u64, pid: u32, role: Role) -> Result<()> {
        self.set_process(pid, id, role as u16)
    }

    pub fn make_wrapper(&mut self, id: u64, pid: u32) -> Result<()> {
        self.set_process(pid, id, role::WRAPPER)
    }

    /// The number of execs under a label that have led to a wrapper, or to what one has started.
    /// None also if any exec since the label has gone uncounted.
    pub fn late_execs(&self, id: u64, pid: u32) -> Option<u32> {
        let wrapper = self.wrapper(id, pid)?;
        let is_counted = !self.has_flag(id, Session::GUARDED)
            || self.skipped_execs() == self.skipped_at_label.get(&id).copied().unwrap_or(0);
        is_counted.then_some(wrapper.late_execs.into())
    }

    pub fn wrapper(&self, id: u64, pid: u32) -> Option<Process> {
        self.process(pid).filter(|it| it.session == id && it.role == role::WRAPPER)
    }

    pub fn make_plain_tool(&mut self, pid: u32) {
        let _ = self.processes.remove(&pid);
    }

    /// Keeps sessions from signalling one of our own processes, for as long as it lives.
    pub fn shield(&mut self, pid: u32) -> Result<()> {
        self.set_process(pid, 0, role::ENFORCER)
    }

    /// Does nothing if the process has gone.
    fn set_process(&mut self, pid: u32, session: u64, role: u16) -> Result<()> {
        let started = match start_tick(pid) {
            Err(Errno::NOENT | Errno::SRCH) => return Ok(()),
            started => started?,
        };
        let process = Process { session, started, role, late_execs: 0 };
        self.processes
            .insert(pid, cast::<_, bytes_of!(Process)>(process), 0)
            .context("the kernel's role table is full")
    }

    /// None for a socket that was made outside every session.
    pub fn tag(&self, socket: BorrowedFd) -> Option<Socket> {
        self.sockets.get(&socket, 0).ok().map(cast)
    }

    pub fn set_tag(&mut self, socket: BorrowedFd, tag: Socket) -> Result<()> {
        Ok(self.sockets.insert(&socket, cast::<_, bytes_of!(Socket)>(tag), 0)?)
    }

    /// The socket that reached the relay from `source`.
    pub fn caller(&self, source: SocketAddr, protocol: i32) -> Option<Socket> {
        let key = Caller { source: source.into(), protocol: protocol.cast_unsigned() };
        self.callers.get(&cast(key), 0).ok().map(cast)
    }
}

fn start_tick(pid: u32) -> Result<u32, Errno> {
    Ok(Running(pid).stat()?.started as u32)
}

fn route_entries(id: u64, rules: &Rules) -> HashSet<RouteEntry> {
    let entry = |(list, port, network): (u16, u16, IpNet)| {
        let bits = u32::from(128 - network.max_prefix_len() + network.prefix_len());
        let key = RouteKey::new(id, list, port, taint_rules::address::from_ip(network.network()));
        (RouteKey::BITS_BEFORE_ADDRESS + bits, cast(key))
    };
    rules.route_entries().map(entry).collect()
}
