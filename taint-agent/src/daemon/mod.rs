//! The daemon: holds every session, and connects the control socket and the kernel to them.

mod adopt;
mod control;
mod doors;
mod enrol;
mod inventories;
mod peer;
mod planes;
mod questions;
mod requests;
pub mod service;
mod sessions;
mod supervised;
mod supervisors;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use crate::audit::AuditLog;
use crate::enforce::Mechanisms;
use crate::enforce::doors::KernelDoors;
use crate::enforce::kernel::{Kernel, KernelSession};
use crate::gateway;
use crate::paths::Paths;
use crate::policy::{Inputs, Policy};
use crate::session::{Services, Session};
use crate::store::Store;

pub struct Daemon {
    paths: Paths,
    /// The name of the cgroup that its sessions are under.
    parent_name: String,
    on_demand: bool,
    services: Arc<Services>,
    /// The error says why this daemon has no kernel planes.
    kernel: Result<Arc<Kernel>, String>,
    sessions: RwLock<Sessions>,
    inventories: Mutex<Vec<inventories::Shared>>,
    /// The next session is likely to have the same.
    last_policy: Mutex<Option<(Inputs, Arc<Policy>)>>,
    /// Shared while a session is being made, and exclusive while the planes are taken down.
    starting: RwLock<()>,
    /// A session has started since the last tick, though it may be over already.
    has_started: AtomicBool,
    enrolling: Mutex<()>,
    redirects: supervisors::Redirects,
    runtime: Handle,
}

#[derive(Default)]
struct Sessions {
    by_id: BTreeMap<String, Running>,
    by_cgroup: BTreeMap<u64, Running>,
}

#[derive(Clone)]
struct Running {
    session: Arc<Session>,
    /// Its cgroup, where the kernel planes hold it.
    held: Option<Arc<KernelSession>>,
    /// Where the security programs hold its doors.
    doors: Option<Arc<KernelDoors>>,
    supervised: Option<Arc<supervised::Supervised>>,
}

impl Daemon {
    /// Proves the kernel planes and adopts the sessions of an earlier daemon. This blocks.
    fn start(paths: Paths, parent_name: String, on_demand: bool) -> Result<Arc<Self>> {
        let relay = gateway::Sockets::bind()?;
        let audit = AuditLog::open(&paths.state).context("cannot open the audit log")?;
        let services =
            Arc::new(Services { audit, store: Store::open(&paths.state)?, relay: relay.addresses()? });
        let daemon = Arc::new_cyclic(|daemon: &Weak<Self>| Self {
            kernel: planes::load(daemon.clone(), &paths, &parent_name, &relay)
                .map_err(|error| format!("{error:#}")),
            paths,
            parent_name,
            on_demand,
            services,
            sessions: RwLock::default(),
            inventories: Mutex::default(),
            last_policy: Mutex::default(),
            starting: RwLock::default(),
            has_started: AtomicBool::default(),
            enrolling: Mutex::default(),
            redirects: Default::default(),
            runtime: Handle::current(),
        });
        let identifying = daemon.clone();
        relay.serve(Arc::new(move |source, protocol| {
            identifying.caller(source, protocol).or_else(|| identifying.redirects.caller(source, protocol))
        }))?;
        daemon.adopt()?;
        daemon.watch_kernel()?;
        Ok(daemon)
    }

    fn mechanisms(&self) -> Mechanisms {
        self.kernel.as_ref().map(|kernel| kernel.mechanisms()).unwrap_or_default()
    }

    fn policy(&self, inputs: &Inputs) -> Result<Arc<Policy>> {
        if let Some((_, policy)) = self.last_policy.lock().as_ref().filter(|(last, _)| last == inputs) {
            return Ok(policy.clone());
        }
        let policy = Arc::new(Policy::compile(inputs)?);
        *self.last_policy.lock() = Some((inputs.clone(), policy.clone()));
        Ok(policy)
    }

    fn running(&self, id: &str) -> Option<Running> {
        self.sessions.read().by_id.get(id).cloned()
    }

    fn all_running(&self) -> Vec<Running> {
        self.sessions.read().by_id.values().cloned().collect()
    }

    /// Runs blocking work from an asynchronous task.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> Result<T> {
        let daemon = self.clone();
        tokio::task::spawn_blocking(move || work(&daemon)).await.context("the daemon failed")
    }
}
