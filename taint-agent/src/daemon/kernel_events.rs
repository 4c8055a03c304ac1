//! Carries what the eBPF programs and the keeper ask and report to the session concerned.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use taint_credentials::opener;
use taint_gateway::Caller;
use taint_kernel::ebpf::events::{self, What};
use taint_kernel::fanotify::OpenQuery;
use taint_kernel::kernel::{Kernel, PROBE_SESSION};
use taint_rules::{Access, Role};
use taint_session::Opening;
use taint_system::descriptors;
use taint_system::paths::Paths;
use taint_system::process::Process;
use tokio::io::Interest;

use super::{Registry, blocking, security_queries};

pub fn load(registry: &Arc<Registry>, paths: &Paths, relay: &taint_gateway::Sockets) -> Result<Arc<Kernel>> {
    ensure!(nix::unistd::geteuid().is_root(), "eBPF and fanotify need root");
    let sessions = registry.clone();
    let judge = Arc::new(move |query: OpenQuery, answer: Box<dyn FnOnce(bool) + Send>| {
        let registry = sessions.clone();
        sessions.runtime.spawn_blocking(move || {
            let access = judge_open(&registry, &query)
                .inspect_err(|error| tracing::warn!("session {}: refused an open: {error:#}", query.session));
            answer(access.is_ok_and(|access| access == Access::Allow));
        });
    });
    let kernel = Arc::new(Kernel::load(&registry.parent_name, paths.runtime.clone(), judge)?);
    kernel.prove().inspect_err(|_| kernel.detach())?;
    kernel.open_relay(relay.resolver.as_fd())?;
    kernel.open_relay(relay.gateway.as_fd())?;
    let shielding = kernel.clone();
    taint_system::delegate::SHIELD.get_or_init(|| Box::new(move |pid| shielding.tables.lock().shield(pid)));
    Ok(kernel)
}

fn judge_open(registry: &Registry, query: &OpenQuery) -> Result<Access> {
    if query.session == PROBE_SESSION {
        return Ok(Access::Refuse);
    }
    let running = registry.running(&query.session).context("the session is unknown")?;
    let in_kernel = running.kernel_session.as_ref().context("the session has no cgroup")?;
    let Some(credential) = running.credential(query.file, query.suspect.as_deref())? else {
        // Another user's or project's rules do not count here. But a file that only an earlier
        // daemon knew, and that has been renamed since, stays closed.
        return Ok(Access::allow_if(query.suspect.is_some() || in_kernel.kernel.has_marked(query.file)));
    };
    let thread = Process(query.thread);
    let process = Process(thread.pid()?);
    // A server may open its credentials before we have heard of its start.
    drain(&in_kernel.kernel, registry);
    running.handle_inbox();
    let (role, write_only) = (in_kernel.role(process), opener::is_write_only(thread));
    running.session.judge_open(&Opening {
        process,
        role,
        file: query.file,
        credential: &credential,
        write_only,
    })
}

pub fn watch(kernel: Arc<Kernel>, registry: Arc<Registry>) -> Result<()> {
    let signal = descriptors::watch(kernel.event_signal()?, Interest::READABLE)?;
    let drain_once = move || drain(&kernel, &registry);
    tokio::spawn(async move {
        while let Ok(mut ready) = signal.readable().await {
            ready.clear_ready();
            while blocking(drain_once.clone()).await.unwrap_or(false) {}
        }
    });
    Ok(())
}

/// Hands the waiting events to their sessions. Returns whether there may be more.
pub fn drain(kernel: &Arc<Kernel>, registry: &Registry) -> bool {
    kernel.drain_events(|event| match (event.what, registry.in_cgroup(event.session)) {
        (What::Asked(query), running) => {
            let kernel = kernel.clone();
            registry
                .runtime
                .spawn_blocking(move || security_queries::answer(&kernel, running.as_deref(), &query));
        }
        (What::AgentStarts { process, arguments }, _) => registry.agent_starts(process, &arguments),
        (report, Some(running)) => running.deliver(registry, report),
        (_, None) => {}
    })
}

/// Who has reached the relay from `source`.
pub fn caller(kernel: &Kernel, registry: &Registry, source: SocketAddr, protocol: i32) -> Option<Caller> {
    let socket = kernel.tables.lock().caller(source, protocol)?;
    Some(Caller {
        session: registry.in_cgroup(socket.creator.session)?.session.clone(),
        role: Role::from_number(socket.creator.role),
        pid: socket.creator.pid,
        program: events::program_name(&socket.creator),
        wanted: socket.wanted.into(),
    })
}
