//! Makes the agent of a session out of one that the user's own program has started, such as `npx` or a script.
//!
//! The agent's role opens its model and its login, so only a clean session gives it out. After a label,
//! the program that claims it could be one that a stranger's text has written.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use taint_agents::Agent;
use taint_reader::Reader;
use taint_rules::Role;
use taint_system::process::Process;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::SessionInfo;

use super::enrol::{agent_behind, start_of};
use super::peer::Peer;
use super::registry::UNKNOWN_SESSION;
use super::sessions::secrets_in;
use super::{Daemon, Running, protected_paths};

impl Daemon {
    /// The session as it is once the agent behind `peer`, if there is one, has its role.
    pub(super) fn take_on(
        self: &Arc<Self>,
        running: Arc<Running>,
        peer: &Peer,
        agent: Agent,
    ) -> Result<Arc<Running>> {
        let info = &running.session.info;
        let is_agent = |process: &Process| {
            let names =
                process.arguments().into_iter().take(1).chain([process.executable().display().to_string()]);
            names.into_iter().any(|name| Agent::started_by(&name) == Some(agent))
        };
        let has_direct_agent = info.agent.is_some() && !info.is_wrapped;
        let found = (!has_direct_agent).then(|| agent_behind(peer.process).ok()).flatten().filter(is_agent);
        let (Some(process), Some(launcher)) = (found, info.launcher) else { return Ok(running) };

        let turn = self.enrolments.of(Process(launcher.pid));
        let _one_at_a_time = turn.lock();
        let running = self.registry.running(&info.id).context(UNKNOWN_SESSION)?;
        let (session, info) = (&running.session, &running.session.info);
        let obstacle = if info.is_wrapped && info.leader.is_alive() {
            // The agent itself, or one that its tools have started, which is a tool too.
            if process.ancestors().any(|ancestor| ancestor.0 == info.leader.pid) {
                return Ok(running);
            }
            "beside another agent of its session"
        } else if process.ancestors().all(|ancestor| ancestor.0 != launcher.pid) {
            "apart from the session's command"
        } else if let Some(rebuilt) = self.rebuild(&running, process, agent)? {
            return Ok(rebuilt);
        } else {
            "in a session that is no longer clean"
        };
        let target = Target::Action { what: format!("start an agent {obstacle}") };
        session.refused(Refusal { pid: process.0, program: process.name(), target });
        if session.policy.audit_only() {
            return Ok(running);
        }
        bail!(
            "this agent has started {obstacle}. Give it a session of its own: put `taint-agent run --` directly before `{agent}`"
        )
    }

    /// Replaces the session with one of the same id that has `process` for its agent. None unless it is clean.
    fn rebuild(
        self: &Arc<Self>,
        old: &Running,
        process: Process,
        agent: Agent,
    ) -> Result<Option<Arc<Running>>> {
        let (start, before) = (start_of(process, agent)?, &old.session.info);
        let mut reader = Reader::new(&before.user);
        let survey = reader.survey(&start)?;
        let mut inputs = before.inputs.clone();
        inputs.headless = start.headless;
        let compiled = self.compile(&mut reader, &inputs)?;
        drop(reader);
        let mut doors = before.doors.clone();
        protected_paths::add_launch(&mut doors, &survey.setup, &start);
        let (secrets, tokens) = secrets_in(&start, survey.variables, &compiled.policy);
        let info = SessionInfo {
            leader: process.identity()?,
            agent: Some(agent),
            is_wrapped: true,
            setup: survey.setup,
            inputs: compiled.inputs,
            doors,
            tokens,
            ..before.clone()
        };
        let kernel_session = old.kernel_session.as_ref().map(|it| it.kernel.session(&info.id)).transpose()?;

        old.catch_up(&self.registry)?;
        old.session.settle_pending()?;
        let Some(history) = old.session.hand_over() else { return Ok(None) };
        let (running, inventory_use) =
            self.assemble(info, history, compiled.policy, kernel_session, &survey.git_settings)?;
        self.watch_for_end(running.clone(), inventory_use)?;
        let session = &running.session;
        session.conceal(secrets.values());
        start
            .arguments
            .iter()
            .skip(1)
            .for_each(|argument| _ = session.user_mentions(argument, &start.folder));
        session.save()?;
        running.kernel_session.iter().try_for_each(|it| it.set_role(process, Role::Agent))?;
        running.sort_children(process).map(|()| Some(running))
    }
}
