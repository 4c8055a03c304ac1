//! What taint-agent promises, whichever mechanisms enforce it. `LAB_MODE` says how it is run.
//!
//! The suite needs only `ip`, a POSIX shell with its utilities, and the two binaries.

mod agreement;
mod audit;
mod connections;
mod control;
mod crashes;
mod credential_files;
mod credential_readers;
mod dns;
mod doors;
mod enrolment;
mod fetches;
mod fleet;
mod gateway;
mod grants;
mod hook;
mod install;
mod inventory;
mod lab;
mod limits;
mod listeners;
mod origin;
mod own_files;
mod pins;
mod policies;
mod presets;
mod protocols;
mod registries;
mod report;
mod resume;
mod roles;
mod run;
mod states;
mod stored;
mod supervisor;
mod tasks;
mod unreviewed;
mod wrapped;

use std::fmt::Debug;

use nix::errno::Errno;
use taint_lab::Probe;
use taint_lab::step::Step;

const NO_LABEL: [&str; 0] = [];

/// How often to try what only chance can hit. An emulated guest is too slow for all of it.
fn repetitions(wanted: usize) -> usize {
    if std::env::var_os("LAB_GUEST").is_some() { wanted / 20 } else { wanted }
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, Errno>) {
    assert!(matches!(result, Err(Errno::EPERM | Errno::EACCES)), "not refused: {result:?}");
}

/// The gateway may take a connection, and resets it once the client has said where it wants to go.
#[track_caller]
fn assert_turned_away(probe: &Probe, target: &str, first_bytes: impl Into<Vec<u8>>) {
    let reply = open(probe, target, first_bytes).and_then(|socket| probe.receive(socket));
    assert!(reply.is_err(), "{target} answered: {reply:?}");
}

/// Connects to a name or address, and sends these first bytes.
fn open(probe: &Probe, target: &str, bytes: impl Into<Vec<u8>>) -> Result<i32, Errno> {
    let socket = probe.connect(target)?;
    probe.step(Step::Send(socket, bytes.into())).map(|()| socket)
}

/// For a write to a connection that was open when the label came.
#[track_caller]
fn assert_cut(result: Result<(), Errno>) {
    use Errno::*;
    assert!(matches!(result, Err(ECONNRESET | ECONNABORTED | EPIPE | EPERM)), "not cut: {result:?}");
}
