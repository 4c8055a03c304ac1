//! The daemon: holds every session, and connects the control socket and the backends to them.
//!
//! [`Daemon`] starts and ends sessions and answers requests. The [`Registry`] knows the running ones and
//! which process is in which. Each is a [`Running`]: a session together with its backends.

mod adopt;
mod asker_link;
mod command_supervisors;
mod control;
mod enrol;
mod hookless;
mod inventories;
mod kernel_events;
pub mod metrics;
mod peer;
mod protected_paths;
mod registry;
mod reload;
mod requests;
mod running;
mod security_queries;
pub mod service;
mod sessions;
mod socket;
mod supervisor_link;
mod supervisors;
mod unreviewed;
mod wrapped;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};
use taint_kernel::kernel::Kernel;
use taint_policy::{Inputs, Policy};
use taint_reader::Reader;
use taint_session::Shared;
use taint_store::audit::AuditLog;
use taint_store::labels::Store;
use taint_system::paths::Paths;
use taint_wire::backend::Mechanisms;

use self::inventories::Inventories;
use self::registry::Registry;
use self::running::Running;

pub struct Daemon {
    paths: Paths,
    on_demand: bool,
    shared: Arc<Shared>,
    /// The error says why this daemon has only the seccomp backend.
    kernel: Result<Arc<Kernel>, String>,
    registry: Arc<Registry>,
    inventories: Inventories,
    /// The next session is likely to have the same.
    last_policy: Mutex<Option<(Inputs, Compiled)>>,
    /// Shared while a session is being made, and exclusive while the kernel programs are detached.
    starting: RwLock<()>,
    reloading: Mutex<()>,
    /// A session has started since the last tick, though it may be over already.
    has_started: AtomicBool,
    enrolments: enrol::Turns,
    redirects: Arc<supervisors::Redirects>,
}

#[derive(Clone)]
struct Compiled {
    policy: Arc<Policy>,
    /// Less any file that had to be left out.
    inputs: Inputs,
    warnings: Vec<String>,
}

impl Daemon {
    /// Proves the kernel's mechanisms and adopts the sessions of an earlier daemon. This blocks.
    fn start(paths: Paths, parent_name: String, on_demand: bool) -> Result<Arc<Self>> {
        let relay = taint_gateway::Sockets::bind()?;
        let audit = AuditLog::open(&paths.state).context("cannot open the audit log")?;
        let shared = Arc::new(Shared {
            audit,
            store: Store::open(&paths.state)?,
            relay: relay.addresses()?,
            signer: paths.signer(),
        });
        let (announce, new_agents) = tokio::sync::mpsc::unbounded_channel();
        let registry = Arc::new(Registry::new(parent_name, announce));
        let kernel = kernel_events::load(&registry, &paths, &relay).map_err(|error| format!("{error:#}"));
        let daemon = Arc::new(Self {
            inventories: Inventories::new(registry.clone(), kernel.clone().ok()),
            kernel,
            paths,
            on_demand,
            shared,
            registry,
            last_policy: Mutex::default(),
            starting: RwLock::default(),
            reloading: Mutex::default(),
            has_started: AtomicBool::default(),
            enrolments: Default::default(),
            redirects: Default::default(),
        });
        let identifying = daemon.clone();
        relay.serve(Arc::new(move |source, protocol| {
            let Self { kernel, registry, redirects, .. } = &*identifying;
            let tagged = kernel
                .as_ref()
                .ok()
                .and_then(|kernel| kernel_events::caller(kernel, registry, source, protocol));
            tagged.or_else(|| redirects.caller(source, protocol))
        }))?;
        daemon.adopt()?;
        tokio::spawn(hookless::watch(daemon.clone(), new_agents));
        daemon
            .kernel
            .iter()
            .try_for_each(|kernel| kernel_events::watch(kernel.clone(), daemon.registry.clone()))?;
        Ok(daemon)
    }

    fn mechanisms(&self) -> Mechanisms {
        self.kernel.as_ref().map(|kernel| kernel.mechanisms()).unwrap_or_default()
    }

    /// Compiles a policy here only after `reader` has done so within its memory limit.
    fn compile(&self, reader: &mut Reader, given: &Inputs) -> Result<Compiled> {
        if let Some((_, compiled)) = self.last_policy.lock().as_ref().filter(|(last, _)| last == given) {
            return Ok(compiled.clone());
        }
        let mut inputs = given.clone();
        let left_out = reader.vet_policy(&mut inputs)?;
        let policy = Arc::new(Policy::compile(&inputs)?);
        let warnings = left_out.into_iter().chain(policy.warnings().iter().cloned()).collect();
        let compiled = Compiled { policy, inputs, warnings };
        *self.last_policy.lock() = Some((given.clone(), compiled.clone()));
        Ok(compiled)
    }
}

/// Runs blocking work from an asynchronous task.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the daemon failed")
}
