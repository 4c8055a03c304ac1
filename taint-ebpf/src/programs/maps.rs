//! The maps, and safe ways into them. Keys and values are described in `taint_ebpf::table`.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_SK_STORAGE;
use aya_ebpf::bindings::{BPF_F_CLONE, BPF_F_NO_PREALLOC, BPF_SK_STORAGE_GET_F_CREATE, bpf_sock};
use aya_ebpf::btf_maps::{Array, HashMap, LpmTrie, LruHashMap, RingBuf};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{
    bpf_get_current_ancestor_cgroup_id, bpf_get_current_comm, bpf_sk_storage_get,
};
use aya_ebpf::macros::btf_map;
use taint_ebpf::door::{Answer, Door, Step, Subject};
use taint_ebpf::event::Header;
use taint_ebpf::table::{Actor, Caller, Process, RouteKey, Session, Socket};
use taint_ebpf::{MAX_SESSIONS, SESSION_CGROUP_LEVEL};
use taint_rules::Role;
use taint_rules::names::NameFilter;

use crate::kernel::{current_task, start_tick};

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
static SESSIONS: HashMap<u64, Session, MAX_SESSIONS, ON_DEMAND> = HashMap::new();

/// Apart from `SESSIONS`, so that no update by the daemon can undo what the kernel wrote.
#[btf_map]
pub static TRIPPED: HashMap<u64, u32, MAX_SESSIONS, ON_DEMAND> = HashMap::new();

#[btf_map]
pub static PROCESSES: HashMap<u32, Process, 65_536, ON_DEMAND> = HashMap::new();

#[btf_map]
pub static ROUTES: LpmTrie<RouteKey, u32, 1_048_576> = LpmTrie::new();

#[btf_map]
pub static CALLERS: LruHashMap<Caller, Socket, 4096> = LruHashMap::new();

#[btf_map]
pub static EVENTS: RingBuf<Header, { 1 << 20 }> = RingBuf::new();

#[btf_map]
pub static DOORS: HashMap<Step, Door, 262_144, ON_DEMAND> = HashMap::new();

#[btf_map]
pub static INODES: HashMap<Subject, u64, 65_536, ON_DEMAND> = HashMap::new();

/// What is evicted is asked again, or closed.
#[btf_map]
pub static ANSWERS: LruHashMap<Subject, Answer, 16_384> = LruHashMap::new();

/// Open files and folders that were found to be behind no door, with the session generation of that time.
#[btf_map]
pub static WRITABLE: LruHashMap<Subject, u32, 4096> = LruHashMap::new();

/// The programs that have been reported as fetching: a process, its memory and its session's generation.
#[btf_map]
pub static FETCHERS: LruHashMap<[u64; 3], u32, 1024> = LruHashMap::new();
#[btf_map]
pub static NAMES: Array<NameFilter, 1> = Array::new();

/// aya's `SkStorage` cannot ask for `BPF_F_CLONE`, which accepted sockets need.
#[repr(C)]
pub struct SocketStorage {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const Socket,
    map_flags: *const [i32; (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize],
}

// SAFETY: the pointers only carry types into BTF, and are never followed.
unsafe impl Sync for SocketStorage {}

#[btf_map]
static SOCKETS: SocketStorage =
    SocketStorage { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() };

#[inline(always)]
fn socket_storage<'a>(socket: *mut bpf_sock, flags: u32) -> Option<&'a mut Socket> {
    let map: *mut c_void = ptr::from_ref(&SOCKETS).cast_mut().cast();
    // SAFETY: the verifier checks the socket pointer, and the storage lives as long as the socket.
    unsafe { bpf_sk_storage_get(map, socket.cast(), ptr::null_mut(), flags.into()).cast::<Socket>().as_mut() }
}

#[inline(always)]
pub fn tag<'a>(socket: *mut bpf_sock) -> Option<&'a mut Socket> {
    socket_storage(socket, 0)
}

/// The socket's tag. A new one is all zeroes, which is a tool's.
#[inline(always)]
pub fn tag_or_blank<'a>(socket: *mut bpf_sock) -> Option<&'a mut Socket> {
    socket_storage(socket, BPF_SK_STORAGE_GET_F_CREATE)
}

#[inline(always)]
pub fn session(id: u64) -> Option<Session> {
    // SAFETY: a removed element stays valid until the program ends.
    let mut session = *unsafe { SESSIONS.get(id) }?;
    if session.has(Session::TRIPWIRES) && TRIPPED.get_ptr(id).is_some() {
        session.flags |= Session::RESTRICTED | Session::ONCE_RESTRICTED;
    }
    Some(session)
}

#[inline(always)]
pub fn process(pid: u32) -> Option<Process> {
    // SAFETY: as in `session`.
    unsafe { PROCESSES.get(pid) }.copied()
}

#[inline(always)]
pub fn current_pid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// The id that the current process's session has, if it is in one.
#[inline(always)]
pub fn current_session_id() -> u64 {
    // SAFETY: the helper takes no pointer.
    unsafe { bpf_get_current_ancestor_cgroup_id(SESSION_CGROUP_LEVEL) }
}

#[inline(always)]
pub fn current_process() -> Option<Process> {
    process(current_pid()).filter(|known| known.is_of(|| start_tick(current_task())))
}

#[inline(always)]
pub fn role_in(session: u64, process: Option<Process>) -> Role {
    process.filter(|known| known.session == session).map_or(Role::Tool, |known| Role::from_number(known.role))
}

#[inline(never)]
pub fn current_role(session: u64) -> Role {
    role_in(session, current_process())
}

#[inline(always)]
pub fn current_actor() -> Actor {
    let (session, pid) = (current_session_id(), current_pid());
    let mut actor = Actor { session, pid, role: current_role(session) as u16, padding: 0, program: [0; 16] };
    // SAFETY: the size is the buffer's.
    unsafe { bpf_get_current_comm(actor.program.as_mut_ptr().cast(), actor.program.len() as u32) };
    actor
}
