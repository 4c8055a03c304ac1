//! The daemon as a process: its lock and socket, systemd, signals, and housekeeping.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::{Daemon, control};
use crate::enforce::cgroup::{self, Membership, PARENT_PREFIX};
use crate::hook::Wiring;
use crate::paths::{self, Paths};
use crate::policy::{Inputs, LayerKind, Policy};
use crate::system::file::random_name;
use crate::system::process::Process;
use crate::{config, system};

const TICK: Duration = Duration::from_millis(200);
/// Without a session for this long, the planes are taken down, and a daemon on demand exits.
const IDLE: Duration = Duration::from_secs(1);

pub struct Options {
    pub paths: Paths,
    /// The parent cgroup's name.
    pub cgroup: Option<String>,
    pub on_demand: bool,
}

/// Serves until it is told to stop. `on_ready` is called once the socket answers.
pub fn run(Options { paths, cgroup, on_demand }: Options, on_ready: impl FnOnce()) -> Result<()> {
    paths.create()?;
    let parent_name = cgroup.map_or_else(|| stored_parent_name(&paths), Ok)?;
    ensure!(
        parent_name.starts_with(PARENT_PREFIX) && !parent_name.contains('/'),
        "the cgroup's name must start with {PARENT_PREFIX}"
    );
    ensure!(
        cgroup::membership(Process(std::process::id()), &parent_name)? == Membership::Outside,
        "a daemon cannot run inside a session"
    );
    let Some(_lock) = lock(&paths, on_demand)? else { return Ok(()) };
    system::descriptors::raise_limit()?;
    lay_out_wiring(&paths)?;
    let activated = system::descriptors::activated_socket()?;
    let owns_socket = activated.is_none();
    let listener = activated.map_or_else(|| bind(&paths), Ok)?;
    listener.set_nonblocking(true)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let context = runtime.enter();
    let (mut terminate, mut interrupt, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let daemon = Daemon::start(paths, parent_name, on_demand)?;
    if let Err(problem) = &daemon.kernel {
        tracing::warn!("no kernel planes: {problem}");
    }
    let (listener, connections) = (tokio::net::UnixListener::from_std(listener)?, Arc::new(()));
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    on_ready();
    drop(context);
    runtime.block_on(async {
        tokio::select! {
            () = control::serve(daemon.clone(), &listener, &connections) => {}
            () = keep_house(&daemon, &connections) => {}
            () = async { while hang_up.recv().await.is_some() { check_policy() } } => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    // Sessions stay enforced, and their hooks wait at the socket for the next daemon.
    if daemon.release_if_idle() && owns_socket {
        let _ = fs::remove_file(&daemon.paths.socket);
    }
    runtime.shutdown_background();
    Ok(())
}

/// The machine has one cgroup tree, which daemons in different containers share.
fn stored_parent_name(paths: &Paths) -> Result<String> {
    let path = paths.state.join("cgroup");
    // A link is made whole or not at all, also on a full disk or by two daemons at once.
    let _ = symlink(format!("{PARENT_PREFIX}{}", random_name()), &path);
    Ok(fs::read_link(&path)
        .with_context(|| format!("cannot create {}", path.display()))?
        .display()
        .to_string())
}

/// None if another daemon serves the socket and that is just as good.
fn lock(paths: &Paths, on_demand: bool) -> Result<Option<File>> {
    let lock = File::create(paths.runtime.join("lock"))?;
    lock.set_permissions(PermissionsExt::from_mode(0o600))?;
    let deadline = Instant::now() + 5 * IDLE;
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
    let _ = fs::remove_file(&staged);
    symlink(binary, &staged)?;
    fs::rename(staged, shell)?;
    crate::hook::lay_out(&Wiring { binary, socket: &paths.socket, shell })
}

/// Policies are read anew for each session, so a reload only has to say whether they can be.
fn check_policy() {
    let layer = fs::exists(config::ADMINISTRATOR_POLICY)
        .unwrap_or(true)
        .then(|| config::layer(LayerKind::Administrator, config::ADMINISTRATOR_POLICY));
    let compiled = layer.transpose().and_then(|layer| {
        Ok(Policy::compile(&Inputs { layers: layer.into_iter().collect(), ..Inputs::default() })?)
    });
    match compiled {
        Ok(_) => tracing::info!("reloaded: new sessions get the policy as it is now"),
        Err(error) => tracing::error!("new sessions are refused until the policy is mended: {error:#}"),
    }
}

/// Returns when a daemon on demand has nothing left to do.
async fn keep_house(daemon: &Arc<Daemon>, connections: &Arc<()>) {
    let mut last_busy = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let may_release = last_busy.elapsed() >= IDLE;
        let (has_sessions, released) = daemon
            .blocking(move |daemon| (daemon.tick(), may_release && daemon.release_if_idle()))
            .await
            .unwrap_or((true, false));
        let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
        let has_clients = Arc::strong_count(connections) > 1;
        if has_sessions || has_clients && daemon.on_demand {
            last_busy = Instant::now();
        } else if released && daemon.on_demand {
            return;
        } else if released {
            system::memory::give_back();
        }
    }
}

impl Daemon {
    /// Returns whether there has been a session since the last tick.
    fn tick(&self) -> bool {
        let running = self.all_running();
        running.iter().for_each(|running| running.session.tick());
        self.drop_idle_inventories();
        if let Ok(kernel) = &self.kernel {
            kernel.forget_lingering();
            kernel.wake_keeper();
        }
        self.has_started.swap(false, std::sync::atomic::Ordering::Relaxed) || !running.is_empty()
    }

    /// Takes the planes down unless there is a session. Returns whether there was none.
    fn release_if_idle(&self) -> bool {
        let Some(_nothing_starts) = self.starting.try_write() else { return false };
        let is_idle = self.sessions.read().by_id.is_empty();
        if is_idle && let Ok(kernel) = &self.kernel {
            kernel.detach();
        }
        is_idle
    }
}
