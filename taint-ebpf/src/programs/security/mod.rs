//! The doors, as programs on the kernel's `security_*` functions.
//!
//! They attach as `fmod_ret`, which enforces whether or not the BPF LSM is active, or else as LSM
//! programs. Each has to be right with the function's arguments and with the hook's.
//! Every process on the machine runs them, so each first finds out, cheaply, whether it applies.

mod ask;
mod files;
mod inode;
mod open_folders;
mod path;
mod processes;
mod restore;
mod sockets;

use taint_ebpf::event::{Header, kind};
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::Session;
use taint_rules::{Role, State};

use crate::kernel::{Object, current_task, opaque};
use crate::maps::{self, EVENTS};

/// What a program returns: 0, or a negated error number.
type ReturnCode = i32;
const ALLOW: ReturnCode = 0;
const REFUSE: ReturnCode = -1;

/// Makes an error number of all but 0, in a way that the verifier can follow. An LSM program may return nothing else.
#[inline(always)]
fn error_or_zero(code: ReturnCode) -> ReturnCode {
    const ERROR_BITS: ReturnCode = !0x7ff;
    // Or the compiler works on a None's missing value too, which the verifier refuses.
    let code = opaque(code);
    if code == ALLOW { ALLOW } else { code | ERROR_BITS }
}

/// Declares programs. Each is named after its hook, and None from its body allows.
macro_rules! programs {
    (through $finish:path; $($(#[$about:meta])* fn $hook:ident($($argument:tt: $kind:ty),*) $body:block)*) => {$(
        $(#[$about])*
        #[aya_ebpf::macros::lsm]
        fn $hook(_context: aya_ebpf::programs::LsmContext) -> i32 {
            #[inline(always)]
            fn judge($($argument: $kind),*) -> Option<super::ReturnCode> $body
            let mut _index = 0;
            $finish(judge($({
                _index += 1;
                <$kind as super::Argument>::from_register(_context.arg(_index - 1))
            }),*).unwrap_or(super::ALLOW))
        }
    )*};
    ($($programs:tt)*) => { programs! { through super::error_or_zero; $($programs)* } };
}
use programs;

trait Argument {
    fn from_register(register: u64) -> Self;
}

impl<const TYPED: bool> Argument for Object<TYPED> {
    fn from_register(register: u64) -> Self {
        Self(register)
    }
}

macro_rules! number_arguments {
    ($($kind:ty)*) => {$(
        impl Argument for $kind {
            fn from_register(register: u64) -> Self {
                register as Self
            }
        }
    )*};
}
number_arguments!(u32 u64);

/// The current process, which is in a session.
#[derive(Clone, Copy)]
struct Member {
    id: u64,
    session: Session,
}

impl Member {
    #[inline(always)]
    fn any() -> Option<Self> {
        let id = maps::current_session_id();
        Some(Self { id, session: maps::session(id)? })
    }

    #[inline(always)]
    fn guarded() -> Option<Self> {
        Self::any().filter(|member| member.session.has(Session::GUARDED))
    }

    #[inline(always)]
    fn restricted() -> Option<Self> {
        Self::any().filter(Self::is_restricted)
    }

    #[inline(always)]
    fn with(mut self, flags: u32) -> Self {
        self.session.flags |= flags;
        self
    }

    #[inline(always)]
    fn is_restricted(&self) -> bool {
        self.session.has(Session::RESTRICTED)
    }

    #[inline(always)]
    fn state(&self) -> State {
        self.session.state()
    }

    #[inline(always)]
    fn role(&self) -> Role {
        maps::current_role(self.id)
    }

    #[inline(always)]
    fn refusal(&self) -> ReturnCode {
        if self.session.has(Session::AUDIT_ONLY) { ALLOW } else { REFUSE }
    }

    /// Reports an `action`, and refuses it.
    #[inline(never)]
    fn refuse(&self, action: u32) -> ReturnCode {
        let _ = EVENTS.output(Header { actor: maps::current_actor(), kind: kind::ACTION, detail: action }, 0);
        self.refusal()
    }

    #[inline(always)]
    fn owns_cgroup(&self, cgroup: Object) -> bool {
        cgroup.follow(Field::CgroupNode).read::<u64>(Field::CgroupId) == self.id
    }
}

/// Whether the kernel is acting with someone else's credentials, as an overlay does on its layers.
#[inline(always)]
fn is_on_behalf() -> bool {
    const IO_URING_WORKER: u32 = 0x10;
    let task = current_task();
    task.follow(Field::TaskCredentials) != task.follow(Field::TaskOwnCredentials)
        && task.read::<u32>(Field::TaskFlags) & IO_URING_WORKER == 0
}
