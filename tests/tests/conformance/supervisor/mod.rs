//! What a supervisor that makes calls on a process's behalf could get wrong. Most of it holds for every mechanism.

mod container;
mod death;
mod opens;
mod races;
mod sockets;
mod waiting;

use taint_lab::{Lab, Probe};

fn restricted(lab: &Lab) -> Probe {
    lab.session(&["--label", "secret"])
}

/// A session that the seccomp supervisor holds alone, whatever the lab's mode.
fn supervised(lab: &Lab, flags: &[&str]) -> std::process::Command {
    lab.run(&[&["--backend", "seccomp"], flags].concat(), &["lab-probe"])
}
