//! A session together with its backends, and what those have reported about it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rustix::process::{Signal, pidfd_send_signal};
use taint_agents::is_hook_command;
use taint_credentials::Credential;
use taint_kernel::ebpf::events::What;
use taint_kernel::kernel::KernelSession;
use taint_kernel::security_enforcer::SecurityEnforcer;
use taint_restore::Restorer;
use taint_rules::Role;
use taint_session::Session;
use taint_system::file::FileId;
use taint_system::process::Process;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::supervisor::Step;
use tokio::sync::Notify;

use super::Registry;
use super::command_supervisors::CommandSupervisors;
use super::supervisor_link::SupervisorLink;

const MOST_QUEUED_REPORTS: usize = 1024;
const GRACE: Duration = Duration::from_secs(1);

pub struct Running {
    pub session: Arc<Session>,
    /// Its cgroup and its entries in the eBPF maps. Absent with the seccomp backend.
    pub kernel_session: Option<Arc<KernelSession>>,
    /// Present with the ebpf backend.
    pub doors: Option<Arc<SecurityEnforcer>>,
    /// Present with the hybrid and seccomp backends, while the supervisor lives.
    pub supervisor: Option<Arc<SupervisorLink>>,
    pub commands: Arc<CommandSupervisors>,
    pub restorer: Arc<Restorer>,
    pub inbox: Inbox,
    /// Told once another has taken its place.
    pub replaced: Notify,
}

/// Reports that wait for the session's lock. Whoever delivers one serves other sessions too, and must not wait.
#[derive(Default)]
pub struct Inbox {
    waiting: Mutex<Vec<What>>,
    handling: Mutex<()>,
}

impl Running {
    /// Has a report handled soon.
    pub fn deliver(self: &Arc<Self>, registry: &Registry, report: What) {
        let mut waiting = self.inbox.waiting.lock();
        if waiting.len() < MOST_QUEUED_REPORTS
            || !matches!(report, What::Refused { .. } | What::Fetching { .. })
        {
            waiting.push(report);
        }
        if waiting.len() == 1 {
            let running = self.clone();
            registry.runtime.spawn_blocking(move || running.handle_inbox());
        }
    }

    /// Returns once all that was delivered before has been handled.
    pub fn handle_inbox(&self) {
        let _earlier_ones_first = self.inbox.handling.lock();
        let reports = std::mem::take(&mut *self.inbox.waiting.lock());
        for error in reports.into_iter().filter_map(|report| self.handle(report).err()) {
            tracing::warn!("session {}: {error:#}", self.session.id());
        }
    }

    fn handle(&self, report: What) -> Result<()> {
        match (report, &self.kernel_session) {
            (What::Refused { refusal, .. }, _) => self.session.refused(refusal),
            (What::Fetching { process, arguments }, _) => self.session.saw_fetch(process, &arguments)?,
            (What::Tripped { program, service }, _) => {
                _ = self.session.judge_service_use(&program, &service.ip().to_string())?
            }
            (What::Launched { process, started, arguments }, Some(in_kernel))
                if in_kernel.kernel.tables.lock().is_launch(process.0, started) =>
            {
                if self.session.launched(process, &arguments) == Role::Server {
                    in_kernel.promote(process)?;
                } else if !is_hook_command(&arguments) {
                    in_kernel.kernel.tables.lock().make_plain_tool(process.0);
                }
            }
            (What::Launched { .. } | What::AgentStarts { .. } | What::Asked(_), _) => {}
        }
        Ok(())
    }

    pub fn supervisors(&self) -> impl Iterator<Item = Arc<SupervisorLink>> + use<> {
        self.supervisor.clone().into_iter().chain(self.commands.links())
    }

    /// Catches up with what the backends have done about the session, also if an event was lost.
    pub fn catch_up(&self, registry: &Registry) -> Result<()> {
        self.session.inventory.catch_up();
        self.kernel_session.iter().for_each(|it| _ = super::kernel_events::drain(&it.kernel, registry));
        let answered = self.supervisors().try_for_each(|supervisor| supervisor.catch_up());
        self.handle_inbox();
        if self.kernel_session.as_ref().is_some_and(|it| it.kernel.tables.lock().has_tripped(it.id)) {
            let _ = self.session.judge_service_use("a process", "a credential service")?;
        }
        answered
    }

    /// For an open that fanotify or the supervisor holds back. `suspect` is the file's path, if it is
    /// asked about only for its name. None if the file is no credential of this session's.
    pub fn credential(&self, file: FileId, suspect: Option<&str>) -> Result<Option<Arc<Credential>>> {
        let inventory = &self.session.inventory;
        let successor = suspect.map(|path| inventory.examine_suspect(path.as_ref())).transpose()?.flatten();
        // The file may have been saved again while the open waited.
        Ok(inventory.get(file).or(successor))
    }

    /// Whether `process` may take this step at a closed path. The backend reports a refusal.
    pub fn restores(&self, process: Process, path: &Path, step: &Step) -> bool {
        self.restorer.judge(process, path, step, &|| self.session.origin_tip())
    }

    /// Whether a git that is about to create `lock` must stop, because it could not finish.
    pub fn stops_git(&self, process: Process, lock: &Path) -> bool {
        let Some(path) = self.restorer.obstacle(process, lock, &|| self.session.origin_tip()) else {
            return false;
        };
        let target = Target::Write { path: path.to_string_lossy().into_owned().into() };
        self.session.refused(Refusal { pid: process.0, program: process.name(), target });
        true
    }

    pub fn has_processes(&self) -> bool {
        let is_supervised = || self.supervisor.as_ref().is_some_and(|supervisor| supervisor.is_alive());
        self.kernel_session
            .as_ref()
            .map_or_else(is_supervised, |kernel_session| kernel_session.cgroup.is_populated())
    }

    /// Ends every process of the session. They get a moment to put the terminal back.
    pub fn stop(&self) -> Result<()> {
        let (session, (revoked, receipt)) = (self.session.clone(), std::sync::mpsc::channel());
        // A tool that poses as a supervisor can hold the revoking up for as long as it lives.
        std::thread::spawn(move || revoked.send(session.revoke_all()).is_ok());
        if let Ok(Err(error)) = receipt.recv_timeout(GRACE) {
            tracing::warn!("cannot revoke the grants of a session that is being stopped: {error:#}");
        }
        let start = Instant::now();
        let is_known =
            self.kernel_session.is_some() || self.session.info.supervisor.is_some_and(|it| it.is_alive());
        ensure!(is_known, "its supervisor has gone, so its processes cannot be told from others");
        while let processes @ [_, ..] = &self.processes()[..] {
            ensure!(start.elapsed() < 10 * GRACE, "{} processes have not ended", processes.len());
            let signal = if start.elapsed() < GRACE { Signal::TERM } else { Signal::KILL };
            if let Some(kernel_session) = self.kernel_session.as_ref().filter(|_| signal == Signal::KILL) {
                std::fs::write(kernel_session.cgroup.path().join("cgroup.kill"), "1")?;
            }
            // A handle is opened before membership is checked again, so a reused id gets no signal.
            let handles: Vec<_> =
                processes.iter().filter_map(|process| Some((process, process.handle().ok()?))).collect();
            let still = self.processes();
            handles
                .iter()
                .filter(|(process, _)| still.contains(process))
                .for_each(|(_, handle)| _ = pidfd_send_signal(handle, signal));
            std::thread::sleep(GRACE / 10);
        }
        Ok(())
    }

    /// Whether a process that could write is running, other than `servers`, `hook` and those that it descends from.
    pub fn has_tools(&self, hook: Process, servers: &[Process]) -> bool {
        let (info, own) = (&self.session.info, hook.ancestors().collect::<Vec<_>>());
        let is_tool = |process: &Process| {
            !own.contains(process) && !process.ancestors().any(|it| servers.contains(&it))
        };
        info.agent.is_none() || info.is_wrapped || self.processes().iter().any(is_tool)
    }

    pub fn processes(&self) -> Vec<Process> {
        if let Some(kernel_session) = &self.kernel_session {
            return kernel_session.cgroup.processes();
        }
        let mut processes = Vec::new();
        for child in self
            .session
            .info
            .supervisor
            .filter(|it| it.is_alive())
            .into_iter()
            .flat_map(|it| Process(it.pid).children())
        {
            let _ = child.visit_tree(|process| {
                let is_users = process
                    .status()
                    .is_ok_and(|status| status.ids("Uid").first() == Some(&self.session.info.user.uid));
                processes.extend(
                    (is_users && process.threads().into_iter().any(Process::is_alive)).then_some(process),
                );
                Ok(())
            });
        }
        processes
    }

    /// Moves a process in, with whatever it has started already.
    pub fn take_in(&self, leader: Process) -> Result<()> {
        let Some(kernel_session) = &self.kernel_session else { return Ok(()) };
        if self.session.info.agent.is_some() {
            kernel_session.set_role(leader, Role::Agent)?;
        }
        let launcher = self.session.info.launcher;
        launcher.into_iter().try_for_each(|run| kernel_session.kernel.tables.lock().shield(run.pid))?;
        leader.visit_tree(|process| {
            self.doors.iter().try_for_each(|doors| doors.note_descriptors(process, launcher.is_some()))?;
            kernel_session.cgroup.add(process)
        })?;
        self.sort_children(leader)
    }

    /// Gives their roles to the processes that an agent started before it was known as one.
    pub fn sort_children(&self, agent: Process) -> Result<()> {
        let mut servers = agent.children();
        servers.retain(|&child| self.session.launched(child, &child.arguments()) == Role::Server);
        self.make_servers(&servers)
    }

    pub fn make_servers(&self, servers: &[Process]) -> Result<()> {
        for &server in servers {
            self.kernel_session.iter().try_for_each(|it| it.promote(server))?;
        }
        let identities = servers.iter().filter_map(|server| server.identity().ok());
        if let Some(link) = &self.supervisor {
            link.change(|it| {
                it.early_servers.retain(|server| server.is_alive());
                it.early_servers.extend(identities);
            });
        }
        // Sockets from before have only now come within reach.
        self.session.enforce_anew()
    }
}
