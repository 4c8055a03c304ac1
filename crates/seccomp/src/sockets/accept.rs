//! Accepts connections for the session, and turns outsiders away once it is restricted.
//!
//! This is done in a clean session too: a call that was left to wait in the kernel would outlast the label.

use std::os::fd::AsFd;

use taint_rules::Role;
use taint_rules::channels::{ChannelVerdict, judge_outside_channel};
use taint_rules::network::{Flow, FlowVerdict};
use taint_system::process::Process;
use taint_system::syscall::field;
use taint_wire::refusal::Target;

use super::{Socket, address, create};
use crate::call::{Call, Outcome, Reply};
use crate::supervisor::Supervisor;
use crate::sys::socket;

/// `(listener, address, length, flags)`
pub fn accept4(call: &Call) -> Outcome {
    let listener = match Socket::of(call, 0) {
        Err(_) if call.is_clean() => return Ok(Reply::Continue),
        listener => listener?,
    };
    loop {
        let (accepted, peer) =
            call.blocking(|| socket::accept(listener.as_fd(), call.int(3) | libc::SOCK_CLOEXEC))?;
        let accepted = Socket::new(accepted)?;
        if !call.is_clean()
            && !accepted.is_left_to_ebpf(call)
            && let role = call.caller()?.role
            && !role.keeps_sockets()
        {
            if call.is_restricted()
                && let Some(target) = outsider(call, role, &accepted)
                && call.refuse(target).is_err()
            {
                accepted.cut();
                continue;
            }
            call.supervisor.channels.watch(&accepted);
        }
        if call.args[1] != 0 {
            address::write(call.task, call.args[1], call.args[2], &peer)?;
        }
        return Ok(Reply::Value(create::give(call, accepted.handle, call.int(3))?));
    }
}

fn outsider(call: &Call, role: Role, accepted: &Socket) -> Option<Target> {
    let (supervisor, enforcement) = (call.supervisor, &call.view.enforcement);
    if accepted.domain == libc::AF_UNIX {
        let path = super::unix::own_name(accepted);
        let welcome = is_from_session(supervisor, accepted)
            || judge_outside_channel(call.state(), role, call.view.doors.channel(&path))
                == ChannelVerdict::Allow;
        return (!welcome).then_some(Target::Socket { path });
    }

    // One that has been reset has no peer.
    let (port, remote) = (accepted.local().map_or(0, |own| own.port()), accepted.peer());
    let owner = |inode| supervisor.sockets.owner(&supervisor.tree, inode);
    let is_refused = remote.map_or(!accepted.is_tcp(), |remote| {
        let flow = Flow { accepted_on: port, ..accepted.flow(role, remote) };
        super::inet::judge_flow(supervisor, &enforcement.rules, accepted, &flow, &owner)
            == FlowVerdict::Refuse
    });
    is_refused.then_some(Target::Listener { port })
}

/// Whether a process of the session made the other end of a Unix socket. We connect for them.
pub fn is_from_session(supervisor: &Supervisor, socket: &Socket) -> bool {
    let credentials = socket::option::<12>(socket.as_fd(), libc::SO_PEERCRED);
    credentials
        .and_then(|bytes| field(&bytes, 0))
        .map(u32::from_ne_bytes)
        .is_ok_and(|pid| pid == supervisor.tree.supervisor || supervisor.tree.member(Process(pid)).is_some())
}
