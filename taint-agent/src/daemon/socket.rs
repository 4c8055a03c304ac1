//! The control socket's file, and what lies beside it: the daemon's locks and the agents' wiring.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use taint_agents::Wiring;
use taint_system::file::FileId;
use taint_system::paths;
use taint_system::paths::Paths;

const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// A socket that this daemon alone serves.
pub struct ControlSocket {
    pub listener: UnixListener,
    /// Its file, unless systemd made that.
    pub file: Option<FileId>,
    lock: File,
}

impl ControlSocket {
    /// None if another daemon serves it and that is just as good.
    pub fn open(paths: &Paths, activated: Option<UnixListener>, on_demand: bool) -> Result<Option<Self>> {
        paths.create()?;
        let Some(lock) = lock(paths, &paths.runtime, on_demand)? else { return Ok(None) };
        lay_out_wiring(paths)?;
        let is_ours = activated.is_none();
        let listener = activated.map_or_else(|| bind(paths), Ok)?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self { listener, file: FileId::at(&paths.socket).filter(|_| is_ours), lock }))
    }

    pub fn unlock(&self) -> Result<()> {
        Ok(self.lock.unlock()?)
    }

    /// Whether its file has been removed, as cleaners of /tmp do.
    pub fn is_lost(&self, paths: &Paths) -> bool {
        self.file.is_some() && self.file != FileId::at(&paths.socket)
    }
}

/// None if another daemon serves the socket and that is just as good.
pub fn lock(paths: &Paths, folder: &Path, on_demand: bool) -> Result<Option<File>> {
    let lock = File::create(folder.join("lock"))?;
    lock.set_permissions(PermissionsExt::from_mode(0o600))?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(Some(lock)),
            Err(TryLockError::WouldBlock) if on_demand && UnixStream::connect(&paths.socket).is_ok() => {
                return Ok(None);
            }
            // Its holder may be starting, or on its way out.
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(TryLockError::WouldBlock) => bail!("another daemon is serving {}", paths.socket.display()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

fn bind(paths: &Paths) -> Result<UnixListener> {
    let socket = &paths.socket;
    if fs::symlink_metadata(socket)
        .is_ok_and(|metadata| std::os::unix::fs::FileTypeExt::is_socket(&metadata.file_type()))
    {
        fs::remove_file(socket)?;
    }
    let listener =
        UnixListener::bind(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::set_permissions(
        socket,
        PermissionsExt::from_mode(if nix::unistd::geteuid().is_root() { 0o666 } else { 0o600 }),
    )?;
    Ok(listener)
}

/// What agents are pointed at: the shell prefix, and files of hooks.
fn lay_out_wiring(paths: &Paths) -> Result<()> {
    let (binary, shell) = (&paths::own_binary()?, &paths::shell_prefix(&paths.socket));
    let staged = paths.runtime.join("staged");
    for name in [shell, &paths.signer()] {
        let _ = fs::remove_file(&staged);
        symlink(binary, &staged)?;
        fs::rename(&staged, name)?;
    }
    taint_agents::lay_out(&Wiring { binary, socket: &paths.socket, shell })
}
