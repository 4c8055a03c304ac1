//! What taint-agent promises, whichever mechanisms enforce it. `LAB_MODE` says how it is run.
//!
//! The suite needs only `ip`, a POSIX shell with its utilities, and the two binaries.

mod audit;
mod connections;
mod control;
mod crashes;
mod credential_files;
mod credential_readers;
mod dns;
mod enrolment;
mod gateway;
mod grants;
mod hook;
mod lab;
mod listeners;
mod pins;
mod policies;
mod protocols;
mod resume;
mod roles;
mod run;
mod states;
mod tasks;

use std::fmt::Debug;

use nix::errno::Errno;

const NO_LABEL: [&str; 0] = [];

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, Errno>) {
    assert!(matches!(result, Err(Errno::EPERM | Errno::EACCES)), "not refused: {result:?}");
}

/// For a write to a connection that was open when the label came.
#[track_caller]
fn assert_cut(result: Result<(), Errno>) {
    use Errno::*;
    assert!(matches!(result, Err(ECONNRESET | ECONNABORTED | EPIPE | EPERM)), "not cut: {result:?}");
}
mod doors;
mod supervisor;
