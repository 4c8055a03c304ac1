//! The local ways out, which close with the first label.

mod files;
mod git;
mod processes;
mod root;
mod sockets;

use taint_lab::{Lab, Probe};

/// A session that holds one label, and so is guarded but not restricted.
pub fn guarded(lab: &Lab) -> Probe {
    let shell = clean(lab);
    shell.label("untrusted");
    assert_eq!(lab.status()["state"], "guarded");
    shell
}

pub fn clean(lab: &Lab) -> Probe {
    lab.session(&["--preset", "trifecta"])
}
