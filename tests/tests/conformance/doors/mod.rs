//! The local ways out, which close with the first label.

mod files;
mod git;
mod places;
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

/// The home is granted, so that what closes a path in it is its own door.
pub fn clean(lab: &Lab) -> Probe {
    lab.session(&["--preset", "trifecta", "--allow", "write:~"])
}
