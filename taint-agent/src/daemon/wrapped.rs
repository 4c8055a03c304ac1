//! Makes agents of a session out of those that the user's own program starts, such as `npx` or a script.
//!
//! The agent's role opens its model and its login. So once there is a label, it goes only to a process
//! that no program of a stranger's can have started or changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use taint_agents::wrappers::is_relayed;
use taint_agents::{Agent, command_line};
use taint_kernel::kernel::KernelSession;
use taint_policy::{BuiltInSource, Preset};
use taint_reader::{Reader, Survey};
use taint_rules::{Role, State};
use taint_system::process::{Environment, Process};
use taint_system::time::Time;
use taint_wire::protocol::Start;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::{History, SessionInfo};

use super::enrol::{agent_behind, is_terminal, start_of};
use super::peer::Peer;
use super::registry::UNKNOWN_SESSION;
use super::sessions::secrets_in;
use super::{Daemon, Running, protected_paths};

const NOT_CLEAN: &str =
    "in a session that is no longer clean, and that `--starts-agent` did not prepare for it";

const OWN_SESSION: &str = "Give it a session of its own: put `taint-agent run --` directly before";

/// Why a process gets no role. It completes "this agent has started".
type Obstacle = &'static str;

/// An agent that has started on `run`'s terms.
struct Newcomer {
    process: Process,
    agent: Agent,
    start: Start,
    survey: Survey,
    /// `run`'s own variables.
    inherited: Environment,
}

impl Daemon {
    /// The session as it is once the agent behind `peer`, if there is one, has its role.
    pub(super) fn take_on(
        self: &Arc<Self>,
        running: Arc<Running>,
        peer: &Peer,
        agent: Agent,
    ) -> Result<Arc<Running>> {
        let info = &running.session.info;
        let found = (!info.has_direct_agent()).then(|| agent_behind(peer.process).ok()).flatten();
        match found.filter(|&process| command_line::runs(process, agent)) {
            Some(process) => self.admit(running, process, agent),
            None => Ok(running),
        }
    }

    pub(super) fn admit(
        self: &Arc<Self>,
        running: Arc<Running>,
        process: Process,
        agent: Agent,
    ) -> Result<Arc<Running>> {
        let Some(launcher) = running.session.info.launcher.map(|run| Process(run.pid)) else {
            return Ok(running);
        };
        let turn = self.enrolments.of(launcher);
        let _one_at_a_time = turn.lock();
        let running = self.registry.running(running.session.id()).context(UNKNOWN_SESSION)?;
        let (session, agents) = (&running.session, running.session.agents());
        // An agent itself, or one that its tools have started, which is a tool too.
        if process.ancestors().any(|ancestor| ancestor.identity().is_ok_and(|it| agents.contains(&it))) {
            return Ok(running);
        }
        let is_alone = agents.iter().all(|agent| !agent.is_alive());
        let admitted = match self.examine(&running, launcher, process, agent)? {
            Ok(newcomer) if !session.info.is_wrapped || is_alone && session.state() == State::Clean => {
                self.rebuild(&running, newcomer)?
            }
            Ok(newcomer) => running.join(launcher, &newcomer)?.map(|()| running.clone()),
            Err(obstacle) => Err(obstacle),
        };
        admitted.or_else(|obstacle| {
            let target = Target::Action { what: format!("start an agent {obstacle}") };
            session.refused(Refusal { pid: process.0, program: process.name(), target });
            if session.policy().audit_only() {
                return Ok(running.clone());
            }
            bail!("this agent has started {obstacle}. {OWN_SESSION} `{agent}`")
        })
    }

    fn examine(
        &self,
        running: &Running,
        launcher: Process,
        process: Process,
        agent: Agent,
    ) -> Result<Result<Newcomer, Obstacle>> {
        let (session, info) = (&running.session, &running.session.info);
        if process.ancestors().all(|ancestor| ancestor != launcher) {
            return Ok(Err("apart from the session's command"));
        }
        let mut start = start_of(process, agent)?;
        // A program that answers the agent's prompts is a tool, and no person.
        start.headless |= !is_terminal(process, "fd/0");
        let direct = Start { arguments: Vec::new(), environment: launcher.environment()?, ..start.clone() };
        let mut reader = Reader::new(&info.user);
        let (mut survey, of_direct) = (reader.survey(&start)?, reader.survey(&direct)?);
        if survey.inputs.workspace != info.inputs.workspace
            && !info.worktrees.contains(&survey.inputs.workspace)
        {
            return Ok(Err("in another workspace than its session's"));
        }
        if !account(agent, &start, &survey).is_subset(&account(agent, &direct, &of_direct)) {
            return Ok(Err("with a model host, key or login that `run` did not have"));
        }
        if session.awaits_agent() && session.policy().has_source(BuiltInSource::Unreviewed) {
            self.leave_out_unreviewed(&mut reader, &info.user, &start, &mut survey)?;
        }
        Ok(Ok(Newcomer { process, agent, start, survey, inherited: direct.environment }))
    }

    /// Replaces the session with one of the same id that has the newcomer for its agent.
    fn rebuild(
        self: &Arc<Self>,
        old: &Running,
        newcomer: Newcomer,
    ) -> Result<Result<Arc<Running>, Obstacle>> {
        let (Newcomer { process, agent, start, survey, inherited: mut variables }, before) =
            (newcomer, &old.session.info);
        let mut inputs = old.session.inputs();
        inputs.headless = start.headless;
        let compiled = self.compile(&mut Reader::new(&before.user), &inputs)?;
        let mut doors = (*before.doors).clone();
        protected_paths::add_launch(&mut doors, &survey.setup, &start);
        // The wrapper has its tokens still, also those that it has kept from the agent.
        variables.extend(start.environment.clone());
        variables.extend(survey.variables);
        let (secrets, tokens) = secrets_in(&start, variables, &compiled.policy);
        let info = SessionInfo {
            leader: process.identity()?,
            agent: Some(agent),
            is_wrapped: true,
            agent_program: process.executable(),
            setup: survey.setup,
            inputs: compiled.inputs,
            doors: doors.into(),
            tokens,
            ..before.clone()
        };
        let kernel_session = old.kernel_session.as_ref().map(|it| it.kernel.session(&info.id)).transpose()?;

        old.catch_up(&self.registry)?;
        old.session.settle_pending()?;
        let Some(History { sources, kept, project, grants, deadlines, refusals, servers, revoked, .. }) =
            old.session.hand_over()
        else {
            return Ok(Err(NOT_CLEAN));
        };
        for (server, _) in servers.iter().filter(|(server, _)| server.is_alive()) {
            let demote = |it: &KernelSession| {
                Process(server.pid).visit_tree(|process| it.change_role(process, Role::Tool))
            };
            kernel_session.iter().try_for_each(demote)?;
        }
        let mut history =
            History { sources, kept, project, grants, deadlines, refusals, revoked, ..History::default() };
        let added = history.take_in(info.with_own_files(&compiled.policy, history.sources.clone()));
        let is_labelled = !history.sources.is_empty();
        let (running, inventory_use) =
            self.assemble(info, history, compiled.policy, kernel_session, &survey.git_settings)?;
        self.watch_for_end(running.clone(), inventory_use)?;
        old.replaced.notify_one();
        let session = &running.session;
        session.conceal(secrets.values());
        old.session.environment().into_iter().for_each(|environment| session.set_environment(environment));
        if is_labelled {
            session.resume(added);
        }
        start
            .arguments
            .iter()
            .skip(1)
            .for_each(|argument| _ = session.user_mentions(argument, &start.folder));
        session.save()?;
        // No agent is running, and none has had a label, so each of these is the user's own.
        for in_kernel in running.kernel_session.iter() {
            running
                .processes()
                .iter()
                .try_for_each(|it| in_kernel.kernel.tables.lock().make_wrapper(in_kernel.id, it.0))?;
        }
        running.make_agent(process).map(|()| Ok(running))
    }
}

impl Running {
    /// Adds an agent beside or after the first. It has that one's endpoints and servers.
    fn join(&self, launcher: Process, newcomer: &Newcomer) -> Result<Result<(), Obstacle>> {
        let (session, info, process) = (&self.session, &self.session.info, newcomer.process);
        if info.agent != Some(newcomer.agent) {
            return Ok(Err("in the session of another kind of agent"));
        }
        if newcomer.start.headless
            && !info.inputs.headless
            && info.inputs.preset.is_none()
            && session.policy().preset() != Preset::Strict
        {
            return Ok(Err("headless, in the session of a person's agent"));
        }
        if let Some(labelled) = session.report().sources.iter().map(|source| source.at).min() {
            let is_own = |it: &Process| {
                *it != launcher && info.supervisor.is_none_or(|supervisor| supervisor.pid != it.0)
            };
            let is_old = |it: Process| programs_of(it).iter().all(|file| Time::of_change(file) < labelled);
            if !info.user.with_rights(|| process.ancestors().take_while(is_own).all(is_old)) {
                return Ok(Err("from a program that has changed since its session's first label"));
            }
            if command_line::is_interpreter(&info.agent_program) {
                return Ok(Err("as a script, which cannot be told from another, after a label"));
            }
            if process.executable() != info.agent_program || !self.is_relayed(process) {
                return Ok(Err(
                    "by way of another program than the one that started the first, after a label",
                ));
            }
        }
        session.add_agent(process.identity()?)?;
        let agents = session.agents();
        self.supervisor.as_ref().inspect(|link| link.change(|it| it.wrapped_agents = agents));
        self.make_agent(process).map(Ok)
    }

    fn is_relayed(&self, process: Process) -> bool {
        match &self.kernel_session {
            Some(it) => is_relayed(process, |process| it.kernel.tables.lock().late_execs(it.id, process.0)),
            None => self.supervisor.as_ref().is_some_and(|link| link.vouches_for(process)),
        }
    }

    fn make_agent(&self, process: Process) -> Result<()> {
        if let Some(in_kernel) = &self.kernel_session {
            in_kernel.change_role(process, Role::Agent)?;
            process.visit_tree(|below| {
                let mut tables = in_kernel.kernel.tables.lock();
                tables.wrapper(in_kernel.id, below.0).inspect(|_| tables.make_plain_tool(below.0));
                Ok(())
            })?;
        }
        self.sort_children(process)
    }
}

/// The file that a process runs, and the script that its first argument names.
fn programs_of(process: Process) -> Vec<std::fs::Metadata> {
    let script = process.arguments().into_iter().skip(1).find(|word| !word.starts_with('-'));
    let script = script.filter(|_| command_line::CommandLine::of(process).is_none_or(|line| line.is_script));
    let paths =
        [process.path("exe")].into_iter().chain(script.map(|script| process.path("cwd").join(script)));
    paths.filter_map(|path| path.metadata().ok()).filter(std::fs::Metadata::is_file).collect()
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
