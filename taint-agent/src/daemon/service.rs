//! The daemon as a process: systemd, signals, and housekeeping.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sd_notify::NotifyState;
use taint_kernel::cgroup::{self, Membership, PARENT_PREFIX};

use taint_system::descriptors;
use taint_system::file::random_name;
use taint_system::paths::Paths;
use taint_system::process::Process;
use tokio::signal::unix::{SignalKind, signal};

use super::socket::{self, ControlSocket};
use super::{Daemon, blocking, control, metrics};

const TICK: Duration = Duration::from_millis(200);
/// Without a session for this long, the planes are taken down, and a daemon on demand exits.
const IDLE: Duration = Duration::from_secs(1);

pub struct Options {
    pub paths: Paths,
    /// The parent cgroup's name.
    pub cgroup: Option<String>,
    pub on_demand: bool,
    pub metrics: Option<SocketAddr>,
}

/// Serves until it is told to stop. `on_ready` is called once the socket answers.
pub fn run(Options { paths, cgroup, on_demand, metrics }: Options, on_ready: impl FnOnce()) -> Result<()> {
    paths.create()?;
    let parent_name = cgroup.map_or_else(|| stored_parent_name(&paths), Ok)?;
    ensure!(
        parent_name.starts_with(PARENT_PREFIX) && !parent_name.contains('/'),
        "the cgroup's name must start with {PARENT_PREFIX}"
    );
    ensure!(
        cgroup::membership(Process::own(), &parent_name)? == Membership::Outside,
        "a daemon cannot run inside a session"
    );
    // The store's own lock outlasts the removal of the socket's folder.
    let Some(_lock) = socket::lock(&paths, &paths.state, on_demand)? else { return Ok(()) };
    descriptors::raise_limit()?;
    let Some(mut socket) = ControlSocket::open(&paths, descriptors::activated_socket()?, on_demand)? else {
        return Ok(());
    };

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let context = runtime.enter();
    let (mut terminate, mut interrupt, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let daemon = Daemon::start(paths, parent_name, on_demand)?;
    if let Err(problem) = &daemon.kernel {
        tracing::warn!("only the seccomp backend is available: {problem}");
    }
    // Enforcement goes on without it, and the missing scrape is the alert.
    if let Some(address) = metrics.filter(|_| !on_demand) {
        let bound = TcpListener::bind(address)
            .and_then(|listener| listener.set_nonblocking(true).and_then(|()| listener.try_into()));
        match bound {
            Ok(listener) => _ = tokio::spawn(metrics::serve(daemon.clone(), listener)),
            Err(error) => daemon.log(format!("cannot serve metrics at {address}: {error}")),
        }
    }
    daemon.log(format!(
        "started, version {}, with the {} backend",
        env!("CARGO_PKG_VERSION"),
        daemon.mechanisms().backend()
    ));
    if !on_demand && !daemon.registry.all_running().is_empty() {
        daemon.reload();
    }
    let connections = Arc::new(());
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    on_ready();
    drop(context);
    let served = runtime.block_on(async {
        tokio::select! {
            failure = serve(&daemon, &mut socket, &connections) => failure,
            () = keep_house(&daemon, &connections) => Ok(()),
            () = async { while hang_up.recv().await.is_some() { let daemon = daemon.clone(); tokio::task::spawn_blocking(move || daemon.reload()); } } => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    daemon.log("stopped".into());
    // Sessions stay enforced, and their hooks wait at the socket for the next daemon.
    if daemon.release_if_idle() && socket.file.is_some() && !socket.is_lost(&daemon.paths) {
        let _ = fs::remove_file(&daemon.paths.socket);
    }
    runtime.shutdown_background();
    served
}

/// Makes the socket anew whenever its file is removed. Returns only if that fails.
async fn serve(daemon: &Arc<Daemon>, socket: &mut ControlSocket, connections: &Arc<()>) -> Result<()> {
    loop {
        let listener = tokio::net::UnixListener::from_std(socket.listener.try_clone()?)?;
        tokio::select! {
            () = control::serve(daemon.clone(), &listener, connections) => {}
            () = async { while !socket.is_lost(&daemon.paths) { tokio::time::sleep(TICK).await } } => {}
        }
        socket.unlock()?;
        *socket = ControlSocket::open(&daemon.paths, None, false)?
            .context("another daemon has taken the socket")?;
    }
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

/// Returns when a daemon on demand has nothing left to do.
async fn keep_house(daemon: &Arc<Daemon>, connections: &Arc<()>) {
    let mut last_busy = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let may_release = last_busy.elapsed() >= IDLE;
        let ticking = daemon.clone();
        let (has_sessions, released) = blocking(move || {
            let has_sessions = ticking.tick();
            (has_sessions, !has_sessions && may_release && ticking.release_if_idle())
        })
        .await
        .unwrap_or((true, false));
        let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
        let has_clients = Arc::strong_count(connections) > 1;
        if has_sessions || has_clients && daemon.on_demand {
            last_busy = Instant::now();
        } else if released && daemon.on_demand {
            return;
        } else if released {
            taint_system::memory::give_back();
        }
    }
}

impl Daemon {
    /// Returns whether there has been a session since the last tick.
    fn tick(&self) -> bool {
        let running = self.registry.all_running();
        for session in
            running.iter().map(|running| running.session.clone()).filter(|session| session.is_due())
        {
            self.registry.runtime.spawn_blocking(move || session.tick());
        }
        self.inventories.drop_idle();
        if let Ok(kernel) = &self.kernel {
            kernel.forget_lingering();
            kernel.wake_keeper();
        }
        self.has_started.swap(false, std::sync::atomic::Ordering::Relaxed) || !running.is_empty()
    }

    /// Takes the planes down unless there is a session. Returns whether there was none.
    fn release_if_idle(&self) -> bool {
        let Some(_nothing_starts) = self.starting.try_write() else { return false };
        let is_idle = self.registry.all_running().is_empty();
        if is_idle {
            taint_reader::SPARE_READER.stop_keeping();
            taint_session::SPARE_BROKER.stop_keeping();
            self.kernel.iter().for_each(|kernel| kernel.detach());
        }
        is_idle
    }
}
