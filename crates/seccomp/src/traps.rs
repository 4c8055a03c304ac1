//! Which system calls the filter stops, and who judges each.

use std::collections::HashMap;

use libc::*;
use rustix::io::Errno;
use taint_rules::processes::{HARMLESS_SIGNALS, TYPING_REQUESTS};
use taint_wire::backend::Scope;

use crate::call::{Call, Outcome, Reply};
use crate::files::{attributes, change, mounting, open, restore};
use crate::sockets::{accept, connect, create, receive, send};
use crate::sys::filter::Test::{AnyBit, Is, NoBit, NotNull};
use crate::sys::filter::{Action, NATIVE_ARCH, Rule, Test, X32_BIT};
use crate::{domains, foreign, processes, signals};

type Handler = fn(&Call) -> Outcome;

/// An argument of the handler: one of the call's, or a constant. Old calls map onto their `*at` forms.
#[derive(Clone, Copy)]
enum Source {
    Arg(usize),
    #[cfg(target_arch = "x86_64")]
    Fixed(i32),
}
use Source::*;

#[cfg(target_arch = "x86_64")]
const HERE: Source = Fixed(AT_FDCWD);
const WRITES: u32 = (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) as u32;
const NO_CONTENT: u32 = (O_PATH | O_DIRECTORY) as u32;
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;
/// The calls up to this one have been considered here. Later ones report that they do not exist.
pub const NEWEST_KNOWN: u32 = SYS_OPEN_TREE_ATTR as u32;
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

#[derive(Default)]
pub struct Traps {
    pub rules: Vec<Rule>,
    handlers: HashMap<u32, (Handler, Vec<Source>)>,
}

impl Traps {
    /// With `keeps_sockets`, the supervisor makes every socket, because it cannot borrow one later.
    pub fn new(scope: Scope, keeps_sockets: bool) -> Self {
        let mut traps = Self::default();
        traps.restored_files();
        traps.files(scope);
        traps.blind_spots();
        traps.sockets(scope, keeps_sockets);
        traps.processes();
        traps
    }

    fn rule(&mut self, number: c_long, tests: &[Test], action: Action) {
        self.rules.push(Rule { number, tests: tests.to_vec(), action });
    }

    fn when(&mut self, number: c_long, tests: &[Test], handler: Handler) {
        self.rule(number, tests, Action::Notify);
        self.handlers.insert(number as u32, (handler, Vec::new()));
    }

    fn always(&mut self, number: c_long, handler: Handler) {
        self.when(number, &[], handler);
    }

    fn mapped(&mut self, number: c_long, handler: Handler, sources: &[Source]) {
        self.rule(number, &[], Action::Notify);
        self.handlers.insert(number as u32, (handler, sources.to_vec()));
    }

    fn blind_spots(&mut self) {
        // These keep in memory what the filter would have to see. Callers fall back without them.
        for number in [
            SYS_io_uring_setup,
            SYS_io_uring_enter,
            SYS_io_uring_register,
            SYS_clone3,
            SYS_SETXATTRAT,
            SYS_REMOVEXATTRAT,
        ] {
            self.rule(number, &[], Action::Fail(Errno::NOSYS));
        }
        // Were the supervisor to die, a process could otherwise appoint its own.
        let listener = AnyBit(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
        self.rule(SYS_seccomp, &[Is(0, SECCOMP_SET_MODE_FILTER), listener], Action::Fail(Errno::BUSY));
        // It would hide the process's arguments from the supervisor.
        self.rule(SYS_prctl, &[Is(0, PR_SET_DUMPABLE as u32), Is(1, 0)], Action::Ignore);
    }

    fn opens(&mut self, scope: Scope, number: c_long, flags: u32, sources: &[Source]) {
        self.rule(number, &[AnyBit(flags, WRITES)], Action::Notify);
        if scope == Scope::Everything {
            self.rule(number, &[NoBit(flags, NO_CONTENT)], Action::Notify);
        }
        // So that a plain open does not run through all the other rules.
        self.rule(number, &[], Action::Allow);
        self.handlers.insert(number as u32, (open::openat, sources.to_vec()));
    }

    fn restored_files(&mut self) {
        let at = |index| [Is(index, restore::DESCRIPTOR)];
        self.when(SYS_write, &at(0), restore::write);
        // So that a plain write does not run through all the other rules.
        self.rule(SYS_write, &[], Action::Allow);
        self.when(SYS_ftruncate, &at(0), restore::ftruncate);
        self.when(SYS_copy_file_range, &at(2), restore::copy);
        // The libc crate has no name for this call's number on aarch64.
        self.when(if cfg!(target_arch = "x86_64") { 40 } else { 71 }, &at(0), restore::copy);
    }

    fn files(&mut self, scope: Scope) {
        self.opens(scope, SYS_openat, 2, &[]);
        self.always(SYS_openat2, open::openat2);

        self.always(SYS_mkdirat, change::mkdirat);
        self.always(SYS_mknodat, change::mknodat);
        self.always(SYS_unlinkat, change::unlinkat);
        self.always(SYS_symlinkat, change::symlinkat);
        self.always(SYS_linkat, change::linkat);
        self.always(SYS_renameat2, change::renameat2);
        // The libc crate has no name for this call's number on aarch64.
        let renameat = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
        self.mapped(renameat, change::renameat2, &[Arg(0), Arg(1), Arg(2), Arg(3)]);
        self.always(SYS_truncate, attributes::truncate);
        self.always(SYS_fchmod, attributes::fchmod);
        self.always(SYS_FCHMODAT2, attributes::fchmodat2);
        self.mapped(SYS_fchmodat, attributes::fchmodat2, &[Arg(0), Arg(1), Arg(2)]);
        self.always(SYS_setxattr, attributes::setxattr::<true>);
        self.always(SYS_lsetxattr, attributes::setxattr::<false>);
        self.always(SYS_fsetxattr, attributes::fsetxattr);
        self.always(SYS_removexattr, attributes::removexattr::<true>);
        self.always(SYS_lremovexattr, attributes::removexattr::<false>);
        self.always(SYS_fremovexattr, attributes::fremovexattr);
        self.always(SYS_fchown, attributes::fchown);
        self.always(SYS_fchownat, attributes::fchownat);
        self.always(SYS_mount, mounting::mount);
        self.always(SYS_fsopen, mounting::fsopen);
        for number in [
            SYS_umount2,
            SYS_move_mount,
            SYS_fsmount,
            SYS_open_tree,
            SYS_OPEN_TREE_ATTR,
            SYS_pivot_root,
            SYS_chroot,
        ] {
            self.always(number, mounting::remount);
        }
        #[cfg(target_arch = "x86_64")]
        {
            self.opens(scope, SYS_open, 1, &[HERE, Arg(0), Arg(1), Arg(2)]);
            self.mapped(
                SYS_creat,
                open::openat,
                &[HERE, Arg(0), Fixed(O_CREAT | O_WRONLY | O_TRUNC), Arg(1)],
            );
            self.mapped(SYS_mkdir, change::mkdirat, &[HERE, Arg(0), Arg(1)]);
            self.mapped(SYS_mknod, change::mknodat, &[HERE, Arg(0), Arg(1), Arg(2)]);
            self.mapped(SYS_unlink, change::unlinkat, &[HERE, Arg(0)]);
            self.mapped(SYS_rmdir, change::unlinkat, &[HERE, Arg(0), Fixed(AT_REMOVEDIR)]);
            self.mapped(SYS_symlink, change::symlinkat, &[Arg(0), HERE, Arg(1)]);
            self.mapped(SYS_link, change::linkat, &[HERE, Arg(0), HERE, Arg(1)]);
            self.mapped(SYS_rename, change::renameat2, &[HERE, Arg(0), HERE, Arg(1)]);
            self.mapped(SYS_chown, attributes::fchownat, &[HERE, Arg(0), Arg(1), Arg(2)]);
            self.mapped(
                SYS_lchown,
                attributes::fchownat,
                &[HERE, Arg(0), Arg(1), Arg(2), Fixed(AT_SYMLINK_NOFOLLOW)],
            );
            self.mapped(SYS_chmod, attributes::fchmodat2, &[HERE, Arg(0), Arg(1)]);
        }
    }

    fn sockets(&mut self, scope: Scope, keeps_sockets: bool) {
        // The usual kinds need no verdict.
        for family in [AF_UNIX, AF_INET, AF_INET6].into_iter().filter(|_| !keeps_sockets) {
            for (kind, protocol) in [(SOCK_STREAM, 0), (SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, 0)] {
                if create::socket_kind(family, kind, protocol).can_be_judged() {
                    let is_kind = [AnyBit(1, kind as u32), NoBit(1, (create::KIND & !kind) as u32)];
                    self.rule(
                        SYS_socket,
                        &[&[Is(0, family as u32), Is(2, protocol as u32)], &is_kind[..]].concat(),
                        Action::Allow,
                    );
                }
            }
        }
        self.always(SYS_socket, create::socket);
        self.always(SYS_connect, connect::connect);
        self.when(SYS_sendto, &[NotNull(4)], send::sendto);
        self.always(SYS_sendmsg, send::sendmsg);
        self.always(SYS_sendmmsg, send::sendmmsg);
        // These send packets through a host, or onto a wire, that the destination does not tell of.
        let by_interface = [
            (SOL_SOCKET, SO_BINDTODEVICE),
            (SOL_SOCKET, SO_BINDTOIFINDEX),
            (IPPROTO_IP, IP_UNICAST_IF),
            (IPPROTO_IPV6, IPV6_UNICAST_IF),
            (IPPROTO_IPV6, IPV6_PKTINFO),
        ];
        let by_header =
            [(IPPROTO_IP, IP_OPTIONS), (IPPROTO_IPV6, IPV6_RTHDR), (IPPROTO_IPV6, IPV6_2292PKTOPTIONS)];
        for (level, option) in
            by_interface.into_iter().filter(|_| scope == Scope::Everything).chain(by_header)
        {
            let tests = [Is(1, level as u32), Is(2, option as u32)];
            self.when(SYS_setsockopt, &tests, |call| closed(call, "route packets by hand"));
        }
        self.always(SYS_accept4, accept::accept4);
        self.mapped(SYS_accept, accept::accept4, &[Arg(0), Arg(1), Arg(2)]);
        if scope == Scope::Everything {
            self.when(SYS_recvfrom, &[NotNull(4)], receive::recvfrom);
            self.always(SYS_recvmsg, receive::recvmsg);
        }
        if keeps_sockets {
            self.always(SYS_socketpair, create::socketpair);
            self.always(SYS_bind, create::bind);
        }
    }

    fn processes(&mut self) {
        self.mapped(SYS_execve, processes::exec, &[Arg(1)]);
        self.mapped(SYS_execveat, processes::exec, &[Arg(2)]);
        let unusual = [NoBit(0, CLONE_THREAD as u32), AnyBit(0, (CLONE_PARENT | CLONE_FILES) as u32)];
        self.when(SYS_clone, &unusual, processes::clone);
        self.when(SYS_prctl, &[Is(0, PR_SET_CHILD_SUBREAPER as u32)], processes::adopt_orphans);
        for request in [PTRACE_ATTACH, PTRACE_SEIZE] {
            self.rule(SYS_ptrace, &[Is(0, request as _)], Action::Notify);
        }
        self.handlers.insert(SYS_ptrace as u32, (processes::enter, vec![Arg(1)]));
        self.always(SYS_process_vm_readv, processes::enter);
        self.always(SYS_process_vm_writev, processes::enter);
        self.always(SYS_perf_event_open, processes::profile);
        self.when(SYS_landlock_create_ruleset, &[Is(2, 0)], domains::create_ruleset);
        self.always(SYS_landlock_restrict_self, domains::restrict_self);
        self.always(SYS_setns, processes::setns);
        self.always(SYS_pidfd_getfd, |call| closed(call, "take a descriptor from a process"));
        self.always(SYS_open_by_handle_at, |call| closed(call, "open a file by its handle"));
        self.always(SYS_bpf, |call| closed(call, "use eBPF"));

        for (number, signal) in [(SYS_kill, 1), (SYS_tgkill, 2)] {
            HARMLESS_SIGNALS.iter().for_each(|&it| self.rule(number, &[Is(signal, it)], Action::Allow));
        }
        self.always(SYS_kill, signals::kill);
        self.always(SYS_tkill, signals::signal_one);
        self.always(SYS_rt_sigqueueinfo, signals::signal_one);
        self.mapped(SYS_tgkill, signals::signal_one, &[Arg(1), Arg(2)]);
        self.mapped(SYS_rt_tgsigqueueinfo, signals::signal_one, &[Arg(1), Arg(2)]);
        self.always(SYS_pidfd_send_signal, signals::pidfd_send_signal);
        self.when(SYS_prlimit64, &[AnyBit(0, u32::MAX), NotNull(2)], signals::set_limit);
        for command in [F_SETOWN as u32, F_SETOWN_EX] {
            self.when(SYS_fcntl, &[Is(1, command)], signals::set_owner);
        }
        for request in TYPING_REQUESTS.into_iter().chain([FIOSETOWN, SIOCSPGRP]) {
            self.when(SYS_ioctl, &[Is(1, request)], |call| match call.args[1] as u32 {
                FIOSETOWN | SIOCSPGRP => closed(call, "have a socket signal another process"),
                _ => closed(call, "type into the terminal"),
            });
        }
    }

    pub fn dispatch(&self, call: &mut Call, arch: u32, number: u32) -> Outcome {
        if arch != NATIVE_ARCH || number >= X32_BIT {
            return foreign::judge(call, number);
        }
        let (handler, sources) = self.handlers.get(&number).ok_or(Errno::NOSYS)?;
        if !sources.is_empty() {
            let given = call.args;
            call.args = std::array::from_fn(|index| match sources.get(index) {
                Some(&Arg(index)) => given[index],
                #[cfg(target_arch = "x86_64")]
                Some(&Fixed(value)) => value as u64,
                None => 0,
            });
        }
        handler(call)
    }
}

/// For calls that a session with a label may not make at all.
pub fn closed(call: &Call, what: &str) -> Outcome {
    if !call.is_clean() {
        call.refuse_to(what)?;
    }
    Ok(Reply::Continue)
}
