//! Where a daemon keeps its things. Everything follows from the path of its socket.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

pub const SOCKET_VARIABLE: &str = "TAINT_AGENT_SOCKET";
pub const SYSTEM_SOCKET: &str = "/run/taint-agent/control.sock";
pub const SYSTEM_STATE: &str = "/var/lib/taint-agent";

/// The name under which the binary acts as an agent's shell prefix.
pub const SHELL_NAME: &str = "taint-agent-shell";

/// The name under which it acts as git's signing program.
pub const SIGNER_NAME: &str = "taint-agent-sign";

#[derive(Clone, Debug)]
pub struct Paths {
    pub socket: PathBuf,
    /// The lock, the keeper's socket and the shell prefix.
    pub runtime: PathBuf,
    /// Labels and the audit log.
    pub state: PathBuf,
}

/// The socket of a daemon that runs with the current user's rights.
pub fn own_socket() -> PathBuf {
    match geteuid() {
        uid if uid.is_root() => SYSTEM_SOCKET.into(),
        uid => format!("/tmp/taint-agent-{uid}/control.sock").into(),
    }
}

pub fn runtime_folder(socket: &Path) -> PathBuf {
    match socket.parent() {
        Some(folder) if socket == Path::new(SYSTEM_SOCKET) || socket == own_socket() => folder.to_owned(),
        _ => socket.with_added_extension("run"),
    }
}

/// Holds a folder of stand-ins for each session.
pub fn stand_ins(socket: &Path) -> PathBuf {
    runtime_folder(socket).join("stand-ins")
}

pub fn shell_prefix(socket: &Path) -> PathBuf {
    runtime_folder(socket).join(SHELL_NAME)
}

/// The way back from [`shell_prefix`]. A prefix takes no arguments, and its environment is not ours to trust.
pub fn socket_of_shell_prefix(prefix: &Path) -> PathBuf {
    match prefix.parent().filter(|folder| folder.extension().is_some_and(|ending| ending == "run")) {
        Some(folder) => folder.with_extension(""),
        None => prefix.with_file_name("control.sock"),
    }
}

/// The binary's path, also when an upgrade has replaced the file.
pub fn own_binary() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find taint-agent's own binary")?;
    Ok(path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

impl Paths {
    pub fn new(socket: &Path) -> Result<Self> {
        let socket = std::path::absolute(socket)?;
        let state = if socket == Path::new(SYSTEM_SOCKET) {
            SYSTEM_STATE.into()
        } else if socket == own_socket() {
            std::env::home_dir().context("HOME is not set")?.join(".local/state/taint-agent")
        } else {
            socket.with_added_extension("state")
        };
        Ok(Self { runtime: runtime_folder(&socket), socket, state })
    }

    pub fn signer(&self) -> PathBuf {
        self.runtime.join(SIGNER_NAME)
    }

    /// The list of what `install` has created.
    pub fn receipt(&self) -> PathBuf {
        self.state.join("installed.json")
    }

    pub fn stand_ins(&self) -> PathBuf {
        stand_ins(&self.socket)
    }

    pub fn create(&self) -> Result<()> {
        create_own_folder(&self.runtime, if geteuid().is_root() { 0o755 } else { 0o700 })?;
        create_own_folder(&self.stand_ins(), 0o711)?;
        create_own_folder(&self.state, 0o700)
    }
}

fn create_own_folder(path: &Path, mode: u32) -> Result<()> {
    let describe = || format!("cannot create {}", path.display());
    DirBuilder::new().recursive(true).mode(0o755).create(path).with_context(describe)?;
    // In a shared folder, someone else may have been there first.
    let owner = fs::symlink_metadata(path).with_context(describe)?.uid();
    ensure!(owner == geteuid().as_raw(), "{} belongs to user {owner}", path.display());
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).with_context(describe)
}

pub fn user_policy(home: &Path) -> PathBuf {
    home.join(".config/taint-agent/policy.toml")
}
