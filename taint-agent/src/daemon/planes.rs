//! Carries what the kernel planes ask and report to the session concerned.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use tokio::io::Interest;

use super::questions::Verdict;
use super::{Daemon, Running};
use crate::credentials::opener;
use crate::enforce::ebpf::events::{self, Event, What};
use crate::enforce::ebpf::tables::{decode_endpoint, decode_role};
use crate::enforce::fanotify::Question;
use crate::enforce::kernel::Kernel;
use crate::gateway::{self, Caller};
use crate::hook::is_hook_command;
use crate::paths::Paths;
use crate::policy::Role;
use crate::session::Opening;
use crate::system::descriptors;
use crate::system::process::Process;

pub fn load(
    daemon: Weak<Daemon>,
    paths: &Paths,
    parent_name: &str,
    relay: &gateway::Sockets,
) -> Result<Arc<Kernel>> {
    ensure!(nix::unistd::geteuid().is_root(), "eBPF and fanotify need root");
    let judge =
        Arc::new(move |question: Question, answer: Box<dyn FnOnce(bool) + Send>| match daemon.upgrade() {
            Some(daemon) => {
                drop(daemon.runtime.clone().spawn_blocking(move || answer(daemon.answer_keeper(&question))))
            }
            None => answer(false),
        });
    let kernel = Arc::new(Kernel::load(parent_name, paths.runtime.clone(), judge)?);
    kernel.prove().inspect_err(|_| kernel.detach())?;
    kernel.open_relay(relay.resolver.as_fd())?;
    kernel.open_relay(relay.gateway.as_fd())?;
    Ok(kernel)
}

impl Daemon {
    fn answer_keeper(&self, question: &Question) -> bool {
        let judge = || {
            let Running { session, held, .. } =
                self.running(&question.session).context("the session is unknown")?;
            let Some(credential) = session.inventory.get(question.file) else {
                // Another user's or project's rules do not count here. But a file that only an earlier
                // daemon knew, and that has been renamed since, stays closed.
                return Ok(self.kernel.as_ref().is_ok_and(|kernel| kernel.has_marked(question.file)));
            };
            let thread = Process(question.thread);
            let process = Process(thread.status()?.tgid.cast_unsigned());
            // A server may open its credentials before we have heard of its start.
            self.drain_events();
            let role = held.map_or(Role::Tool, |held| held.role(process));
            let write_only = opener::is_write_only(thread);
            session.judge_open(&Opening {
                process,
                role,
                file: question.file,
                credential: &credential,
                write_only,
            })
        };
        judge()
            .inspect_err(|error| tracing::warn!("session {}: refused an open: {error:#}", question.session))
            .unwrap_or(false)
    }

    pub(super) fn watch_kernel(self: &Arc<Self>) -> Result<()> {
        let Ok(kernel) = &self.kernel else { return Ok(()) };
        let (signal, daemon) =
            (descriptors::watch(kernel.event_signal()?, Interest::READABLE)?, self.clone());
        self.runtime.spawn(async move {
            while let Ok(mut ready) = signal.readable().await {
                ready.clear_ready();
                while daemon.blocking(|daemon| daemon.drain_events()).await.unwrap_or(false) {}
            }
        });
        Ok(())
    }

    /// Returns whether there may be more. No session's lock may be held.
    pub(super) fn drain_events(&self) -> bool {
        self.kernel.as_ref().is_ok_and(|kernel| {
            kernel.drain_events(|event| {
                if let Err(error) = self.handle(kernel, event) {
                    tracing::warn!("{error:#}");
                }
            })
        })
    }

    fn handle(&self, kernel: &Arc<Kernel>, event: Event) -> Result<()> {
        let running = self.sessions.read().by_cgroup.get(&event.session).cloned();
        if let What::Asked(question) = event.what {
            self.answer_later(kernel.clone(), running, question);
            return Ok(());
        }
        let Some(Running { session, held: Some(held), .. }) = running else { return Ok(()) };
        match event.what {
            What::Asked(_) => {}
            What::Refused { refusal, .. } => session.refused(refusal),
            What::Tripped { program, service } => {
                _ = session.judge_service_use(&program, &service.ip().to_string())?
            }
            What::Launched { process, serial, arguments } => {
                if !kernel.tables.lock().is_launch(process.0, serial) {
                    return Ok(());
                }
                if session.launched(process, &arguments) == Role::Server {
                    held.promote(process)?;
                } else if !is_hook_command(&arguments) {
                    kernel.tables.lock().make_plain_tool(process.0);
                }
            }
        }
        Ok(())
    }

    /// An answer may have to wait for a scan, which other events must not.
    fn answer_later(&self, kernel: Arc<Kernel>, running: Option<Running>, question: events::Question) {
        self.runtime.spawn_blocking(move || {
            let verdict =
                running.context("the session is unknown").and_then(|running| running.answer(&question));
            let verdict = verdict
                .inspect_err(|error| tracing::warn!("refused a call: {error:#}"))
                .unwrap_or(Verdict::No);
            let (generation, is_yes) = verdict.encode(&question);
            kernel.tables.lock().doors.answer(question.subject, generation, is_yes);
        });
    }

    /// Catches up with what the kernel has done about a session, also if the event was lost.
    pub(super) fn catch_up(&self, running: &Running) -> Result<()> {
        self.drain_events();
        running.supervised.iter().try_for_each(|supervised| supervised.catch_up(&running.session))?;
        if running.held.as_ref().is_some_and(|held| held.kernel.tables.lock().has_tripped(held.id)) {
            running.session.judge_service_use("a process", "a credential service")?;
        }
        Ok(())
    }

    /// Who has reached the relay from `source`.
    pub(super) fn caller(&self, source: SocketAddr, protocol: i32) -> Option<Caller> {
        let socket = self.kernel.as_ref().ok()?.tables.lock().caller(source, protocol)?;
        let session = self.sessions.read().by_cgroup.get(&socket.creator.session)?.session.clone();
        let (role, program) = (decode_role(socket.creator.role), events::program_name(&socket.creator));
        Some(Caller {
            session,
            role,
            pid: socket.creator.pid,
            program,
            wanted: decode_endpoint(socket.wanted),
        })
    }
}
