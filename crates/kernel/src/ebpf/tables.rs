//! Writes a session's [`Rules`] into the maps, and reads back what the programs recorded.

use std::collections::{HashMap as Table, HashSet};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{HashMap, Map, MapData, SkStorage};
use bytemuck::{Zeroable, cast};
use ipnet::IpNet;
use taint_ebpf::table::{Caller, Process, RouteKey, Session, Socket, role};
use taint_rules::{Role, State};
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
        let _ = (self.sessions.remove(&id), self.tripped.remove(&id));
        for (length, key) in self.written_routes.remove(&id).unwrap_or_default() {
            let _ = self.routes.remove(&Key::new(length, key));
        }
    }

    fn process(&self, pid: u32) -> Option<Process> {
        self.processes.get(&pid, 0).ok().map(cast)
    }

    pub fn role(&self, id: u64, pid: u32) -> Role {
        self.process(pid)
            .filter(|process| process.session == id)
            .map_or(Role::Tool, |process| Role::from_number(process.role))
    }

    /// Whether `pid` is still the process that a launch event was about.
    pub fn is_launch(&self, pid: u32, serial: u32) -> bool {
        self.process(pid).is_some_and(|process| process.role == role::LAUNCHED && process.serial == serial)
    }

    pub fn set_role(&mut self, id: u64, pid: u32, role: Role) -> Result<()> {
        self.set_process(pid, Process { session: id, role: role as u16, ..Process::zeroed() })
    }

    pub fn make_wrapper(&mut self, id: u64, pid: u32) -> Result<()> {
        self.set_process(pid, Process { session: id, role: role::WRAPPER, ..Process::zeroed() })
    }

    /// The number of execs under a label that have led to a wrapper, or to what one has started.
    pub fn late_execs(&self, id: u64, pid: u32) -> Option<u32> {
        self.process(pid).filter(|it| it.session == id && it.role == role::WRAPPER).map(|it| it.serial)
    }

    pub fn make_plain_tool(&mut self, pid: u32) {
        let _ = self.processes.remove(&pid);
    }

    /// Keeps sessions from signalling one of our own processes, for as long as it lives.
    pub fn shield(&mut self, pid: u32) -> Result<()> {
        self.set_process(pid, Process { role: role::ENFORCER, ..Process::zeroed() })
    }

    fn set_process(&mut self, pid: u32, process: Process) -> Result<()> {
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

fn route_entries(id: u64, rules: &Rules) -> HashSet<RouteEntry> {
    let entry = |(list, port, network): (u16, u16, IpNet)| {
        let bits = u32::from(128 - network.max_prefix_len() + network.prefix_len());
        let key = RouteKey::new(id, list, port, taint_rules::address::from_ip(network.network()));
        (RouteKey::BITS_BEFORE_ADDRESS + bits, cast(key))
    };
    rules.route_entries().map(entry).collect()
}
