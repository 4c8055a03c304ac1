//! Takes over the sessions of a daemon that was stopped, upgraded or killed.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use taint_enforce::Enforcer;
use taint_policy::Inputs;
use taint_reader::Reader;
use taint_rules::State;
use taint_session::every_label;
use taint_system::process::Process;
use taint_wire::backend::Mechanism;
use taint_wire::rules::Rules;
use taint_wire::session::{History, SessionInfo};

use super::{Compiled, Daemon};

pub const UNSTORED_LABEL: &str = "a label that was enforced but not yet stored when the daemon stopped";

impl Daemon {
    pub(super) fn adopt(self: &Arc<Self>) -> Result<()> {
        for stored in self.shared.store.sessions()? {
            if let Err(error) = stored.and_then(|(info, history)| self.adopt_session(info, history)) {
                tracing::error!("cannot adopt a session, which stays closed: {error:#}");
            }
        }
        let Ok(kernel) = &self.kernel else { return Ok(()) };
        for cgroup in kernel.parent.children() {
            let name = cgroup.name();
            if self.registry.running(&name).is_none() && cgroup.is_populated() {
                tracing::error!("session {name} has no usable record, so it is restricted from now on");
                kernel
                    .session(&name)?
                    .apply(&Rules { state: State::Restricted, ..Rules::default() }, true)?;
            }
        }
        kernel.clear_remains();
        Ok(())
    }

    fn adopt_session(self: &Arc<Self>, info: SessionInfo, mut history: History) -> Result<()> {
        let mut reader = Reader::new(&info.user);
        let stored = Inputs {
            layers: history.layers.clone().unwrap_or_else(|| info.inputs.layers.clone()),
            ..info.inputs.clone()
        };
        let Compiled { policy, inputs, .. } = self.compile(&mut reader, &stored)?;
        ensure!(inputs == stored, "a part of its policy can no longer be read");
        let git_settings = reader.git_settings(&info.inputs.workspace).unwrap_or_default();
        drop(reader);
        let kernel_session = match (info.mechanisms.membership, &self.kernel) {
            (Mechanism::Seccomp, _) => None,
            (_, Ok(kernel)) => Some(kernel.session(&info.id)?),
            (_, Err(problem)) => bail!("{problem}"),
        };
        // No hook could be answered meanwhile, so the calls that were running may have ended unseen.
        let mut missed: Vec<_> = std::mem::take(&mut history.pending).into_values().flatten().collect();
        let expected =
            history.labels().into_iter().chain(missed.iter().map(|source| source.label.clone())).collect();
        if kernel_session.as_ref().is_some_and(|kernel_session| {
            kernel_session.kernel.tables.lock().state(kernel_session.id) > policy.state(&expected)
        }) {
            missed.extend(every_label(&policy, UNSTORED_LABEL));
        }
        // Before the rules are written, or the session would be open for a moment.
        let added = history.take_in(info.with_own_files(&policy, missed));
        let (running, inventory_use) = self.assemble(info, history, policy, kernel_session, &git_settings)?;
        running.session.resume(added);
        running.catch_up(&self.registry)?;
        running.supervisor.iter().for_each(|supervisor| supervisor.set_live(true));
        for agent in running.session.agents().into_iter().filter(|agent| agent.is_alive()) {
            self.registry.agent_starts(Process(agent.pid), &Process(agent.pid).arguments());
        }
        self.watch_for_end(running, inventory_use)
    }
}
