//! Makes the agent of a session out of one that the user's own program has started, such as `npx` or a script.
//!
//! The agent's role opens its model and its login, so only a clean session gives it out. After a label,
//! the program that claims it could be one that a stranger's text has written.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use taint_agents::Agent;
use taint_kernel::kernel::KernelSession;
use taint_reader::{Reader, Survey};
use taint_rules::{Role, State};
use taint_system::process::Process;
use taint_wire::protocol::Start;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::{History, SessionInfo};

use super::enrol::{agent_behind, is_terminal, start_of};
use super::peer::Peer;
use super::registry::UNKNOWN_SESSION;
use super::sessions::secrets_in;
use super::{Daemon, Running, protected_paths};

const NOT_CLEAN: &str = "in a session that is no longer clean";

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
        } else {
            match self.rebuild(&running, Process(launcher.pid), process, agent)? {
                Ok(rebuilt) => return Ok(rebuilt),
                Err(obstacle) => obstacle,
            }
        };
        let target = Target::Action { what: format!("start an agent {obstacle}") };
        session.refused(Refusal { pid: process.0, program: process.name(), target });
        if session.policy().audit_only() {
            return Ok(running);
        }
        bail!(
            "this agent has started {obstacle}. Give it a session of its own: put `taint-agent run --` directly before `{agent}`"
        )
    }

    /// Replaces the session with one of the same id that has `process` for its agent, or says what is in the way.
    fn rebuild(
        self: &Arc<Self>,
        old: &Running,
        launcher: Process,
        process: Process,
        agent: Agent,
    ) -> Result<Result<Arc<Running>, &'static str>> {
        if old.session.state() != State::Clean {
            return Ok(Err(NOT_CLEAN));
        }
        let (start, before) = (start_of(process, agent)?, &old.session.info);
        let direct = Start { arguments: Vec::new(), environment: launcher.environment()?, ..start.clone() };
        let mut reader = Reader::new(&before.user);
        let (survey, of_direct) = (reader.survey(&start)?, reader.survey(&direct)?);
        if survey.inputs.workspace != before.inputs.workspace {
            return Ok(Err("in another workspace than its session's"));
        }
        if !account(agent, &start, &survey).is_subset(&account(agent, &direct, &of_direct)) {
            return Ok(Err("with a model host, key or login that `run` did not have"));
        }
        let mut inputs = old.session.inputs();
        // A program that answers the agent's prompts is a tool, and no person.
        inputs.headless = start.headless || !is_terminal(process, "fd/0");
        let compiled = self.compile(&mut reader, &inputs)?;
        drop(reader);
        let mut doors = before.doors.clone();
        protected_paths::add_launch(&mut doors, &survey.setup, &start);
        // The wrapper has its tokens still, also those that it has kept from the agent.
        let mut variables = direct.environment;
        variables.extend(start.environment.clone());
        variables.extend(survey.variables);
        let (secrets, tokens) = secrets_in(&start, variables, &compiled.policy);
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
        let Some(History { grants, deadlines, refusals, servers, revoked, .. }) = old.session.hand_over()
        else {
            return Ok(Err(NOT_CLEAN));
        };
        for (server, _) in servers.iter().filter(|(server, _)| server.is_alive()) {
            let demote = |it: &KernelSession| {
                Process(server.pid).visit_tree(|process| it.change_role(process, Role::Tool))
            };
            kernel_session.iter().try_for_each(demote)?;
        }
        let history = History { grants, deadlines, refusals, revoked, ..History::default() };
        let (running, inventory_use) =
            self.assemble(info, history, compiled.policy, kernel_session, &survey.git_settings)?;
        self.watch_for_end(running.clone(), inventory_use)?;
        old.replaced.notify_one();
        let session = &running.session;
        session.conceal(secrets.values());
        old.session.environment().into_iter().for_each(|environment| session.set_environment(environment));
        start
            .arguments
            .iter()
            .skip(1)
            .for_each(|argument| _ = session.user_mentions(argument, &start.folder));
        session.save()?;
        running.kernel_session.iter().try_for_each(|it| it.change_role(process, Role::Agent))?;
        running.sort_children(process).map(|()| Ok(running))
    }
}

/// The model hosts, login files and keys that an agent would use.
fn account(agent: Agent, start: &Start, survey: &Survey) -> BTreeSet<String> {
    let mut environment = start.environment.clone();
    environment.extend(survey.variables.clone());
    let setup = agent.profile().setup(&environment, &survey.inputs.home);
    let hosts = setup.endpoints.iter().map(|endpoint| format!("{}:{}", endpoint.host, endpoint.port));
    let keys = agent.keys().into_iter().filter_map(|name| environment.remove(&name));
    hosts.chain(setup.login.iter().map(|path| path.display().to_string())).chain(keys).collect()
}
