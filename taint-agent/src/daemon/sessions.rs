//! A session's life: from a process and a policy to the end of its last process.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use taint_agents::wrappers;
use taint_kernel::kernel::KernelSession;
use taint_kernel::security_enforcer::SecurityEnforcer;
use taint_policy::{BuiltInSource, Policy, origin_name};
use taint_reader::{Reader, SPARE_READER, Survey};
use taint_restore::Restorer;
use taint_rules::Role;
use taint_services::settings::Settings;
use taint_services::stand_ins;
use taint_session::{SPARE_BROKER, Session};
use taint_system::descriptors;
use taint_system::file::{random_name, random_number};
use taint_system::mounts::Mount;
use taint_system::process::{Environment, Identity, Process, program_name};
use taint_system::text::plain;
use taint_system::time::Time;
use taint_system::user::User;
use taint_wire::audit::{self, Entry};
use taint_wire::backend::{Mechanism, Scope};
use taint_wire::broker::StandIns;
use taint_wire::protocol::{Start, Started, UNWATCHABLE};
use taint_wire::rules::Enforcement;
use taint_wire::session::{History, SessionInfo};
use taint_wire::work::summary;
use tokio::io::Interest;
use tokio::task::JoinSet;

use super::command_supervisors::CommandSupervisors;
use super::peer::Peer;
use super::registry::Place;
use super::requests::told_labels;
use super::{Compiled, Daemon, Running, blocking, inventories};
use crate::daemon::supervisor_link::SupervisorLink;

const MOST_SESSIONS_A_USER: usize = 2048;
/// How long the first label waits for the agent's endpoints to resolve.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);
/// Some endpoints rotate their addresses, and the agent's connection must be known as one of them.
const LOOKUP_PERIOD: Duration = Duration::from_secs(20);

impl Daemon {
    /// Gets the slow steps of a start under way, while `run` is still forking.
    pub(super) fn prepare_for_start(&self) {
        SPARE_READER.keep();
        if let Ok(kernel) = self.kernel.clone() {
            self.registry.runtime.spawn_blocking(move || kernel.parent.prepare_for_move());
        }
    }

    /// For `run`, whose command is waiting to be let go.
    pub(super) fn start_for(self: &Arc<Self>, peer: &Peer, start: Start) -> Result<Started> {
        let leader = Process(start.pid);
        ensure!(
            leader.ancestors().skip(1).any(|ancestor| ancestor == peer.process),
            "process {} is not yours to enrol",
            start.pid
        );
        let (running, warnings) = self.begin(peer, Some(peer.process.identity()?), start)?;
        Ok(Started { session: running.session.id().into(), warnings })
    }

    /// Makes a session of `start.pid` and everything below it. Returns it, and warnings for the user.
    pub(super) fn begin(
        self: &Arc<Self>,
        peer: &Peer,
        launcher: Option<Identity>,
        mut start: Start,
    ) -> Result<(Arc<Running>, Vec<String>)> {
        let kernel = match (start.supervised, &self.kernel) {
            (Some(Scope::Everything), _) => None,
            (_, Ok(kernel)) => Some(kernel),
            (_, Err(problem)) => bail!("nothing can be enforced without `taint-agent run`: {problem}"),
        };
        let leader = Process(start.pid);
        let user = User::of(leader, &start.environment)?;
        let is_probe = matches!(&start.arguments[..], [program, word] if word == "probe" && Path::new(program) == peer.process.executable());
        start.is_rehearsal = is_probe && start.agent.is_none() && launcher.is_some();
        ensure!(
            peer.sees().is_none_or(|uid| uid == user.uid),
            "process {} belongs to another user",
            start.pid
        );
        ensure!(
            matches!(self.registry.place_of(leader)?, Place::Outside),
            "process {} is in a session already",
            start.pid
        );
        let count = self
            .registry
            .all_running()
            .iter()
            .filter(|running| running.session.info.user.uid == user.uid)
            .count();
        ensure!(
            count < MOST_SESSIONS_A_USER,
            "you have reached the limit of {MOST_SESSIONS_A_USER} sessions"
        );

        check_watchable(&user, [&start.folder, &user.home])?;
        self.has_started.store(true, Ordering::Relaxed);
        SPARE_READER.keep();
        if start.agent.is_some() || !start.labels.is_empty() {
            SPARE_BROKER.keep();
        }
        let mut reader = Reader::new(&user);
        let complain = |error: &anyhow::Error| {
            let what = format!(
                "a session was refused: {}",
                plain(format!("{error:#}").lines().next().unwrap_or_default())
            );
            self.shared.audit.append(user.uid, "", Entry::Daemon { what });
        };
        let mut survey = reader.survey(&start).inspect_err(complain)?;
        let Compiled { policy, inputs, warnings } =
            self.compile(&mut reader, &survey.inputs).inspect_err(complain)?;
        if policy.has_source(BuiltInSource::Unreviewed) && start.agent.is_some() {
            self.leave_out_unreviewed(&mut reader, &user, &start, &mut survey)?;
        }

        let publish = user.with_rights(|| {
            policy.publish_unless(|folder| reader.tracks_files_in(&survey.inputs.workspace, folder))
        });
        drop(reader);
        check_watchable(&user, policy.credentials().stores())?;
        let doors =
            super::protected_paths::doors(&self.paths, &user, &survey, &policy, &publish, &start, launcher);
        let Survey { setup, variables, git_settings, agent_version, worktrees, .. } = survey;
        let mut warnings = [survey.warnings, warnings].concat();
        let labels = told_labels(&policy, &start.labels, "`--label`")?;
        let (secrets, tokens) = secrets_in(&start, variables, &policy);
        let settings = Settings {
            home: user.home.clone(),
            workspace: start.folder.clone(),
            environment: start.environment.clone(),
        };
        let stand_ins = self.plan_stand_ins(&user, &settings, &start, &policy)?;
        let info = SessionInfo {
            stand_ins,
            doors: doors.into(),
            supervisor: start.supervised.map(|_| leader.parent()?.identity()).transpose()?,
            id: random_name(),
            started: Time::now(),
            user,
            leader: leader.identity()?,
            launcher,
            command: plain(program_name(start.arguments.first().context("there is no command")?)),
            agent: start.agent,
            setup,
            worktrees,
            tokens,
            is_wrapped: false,
            expects_agent: start.starts_agent || wrappers::names_agent(&start.arguments),
            agent_program: Default::default(),
            is_rehearsal: start.is_rehearsal,
            inputs,
            mechanisms: self.mechanisms().with(start.supervised),
        };
        warnings.extend(policy.check_tokens(&info.tokens, info.agent.is_some())?);

        let _planes_stay = self.starting.read();
        self.has_started.store(true, Ordering::Relaxed);
        let kernel_session =
            kernel.map(|kernel| kernel.attach().and_then(|()| kernel.session(&info.id))).transpose()?;
        let cgroup = kernel_session.as_ref().map(|kernel_session| kernel_session.cgroup.clone());
        let (running, inventory_use) =
            self.assemble(info, History::default(), policy, kernel_session, &git_settings).inspect_err(
                |_| kernel.zip(cgroup).into_iter().for_each(|(kernel, cgroup)| kernel.retire(&cgroup)),
            )?;
        let session = &running.session;
        session.conceal(secrets.values());
        session.set_environment(settings.environment);
        start
            .arguments
            .iter()
            .skip(1)
            .filter(|_| start.agent.is_some())
            .for_each(|argument| _ = session.user_mentions(argument, &start.folder));
        let (repository, ci_run) = (
            origin_name(&git_settings).filter(|name| !name.contains(['@', '?', '#'])).map(plain),
            ci_run(&start.environment),
        );
        log_start(
            session,
            audit::Context {
                agent: start.agent,
                agent_version: agent_version.map(plain),
                repository,
                ci_run,
            },
        );
        let entered = session.save().and_then(|()| session.inherit_work()).and_then(|files| {
            warnings.extend((!files.is_empty()).then(|| {
                format!(
                    "this session starts with the labels of {}. `taint-agent review` shows them",
                    summary(&files, &session.info.inputs.workspace)
                )
            }));
            session.add_labels(labels)?;
            running.take_in(leader)
        });
        self.watch_for_end(running.clone(), inventory_use)?;
        entered.map(|()| (running, warnings))
    }

    /// None for a session that needs no folder of stand-ins.
    fn plan_stand_ins(
        &self,
        user: &User,
        settings: &Settings,
        start: &Start,
        policy: &Policy,
    ) -> Result<Option<StandIns>> {
        if start.stand_ins.is_none() && policy.service_rights().services.is_empty() {
            return Ok(None);
        }
        let folder =
            stand_ins::folder(&self.paths.stand_ins(), start.stand_ins.unwrap_or_else(random_number));
        ensure!(!folder.exists(), "{} is another session's", folder.display());
        Ok(Some(user.with_rights(|| stand_ins::plan(settings, folder))))
    }

    /// Puts a new or adopted session under its rules, and makes it known.
    pub(super) fn assemble(
        self: &Arc<Self>,
        info: SessionInfo,
        history: History,
        policy: Arc<Policy>,
        kernel_session: Option<KernelSession>,
        git_settings: &str,
    ) -> Result<(Arc<Running>, Arc<inventories::Entry>)> {
        let (inventory, inventory_use) = self.inventories.acquire(&info.user, &policy)?;
        inventory.add_workspace(&info.inputs.workspace)?;
        let kernel_session = kernel_session.map(Arc::new);
        let (doors, control_socket) = (info.doors.clone(), self.paths.socket.clone());
        let wrapped_agents = if info.is_wrapped { info.agents(&history) } else { Vec::new() };
        let fixed = Enforcement {
            doors,
            daemon: std::process::id(),
            control_socket,
            wrapped_agents,
            ..Enforcement::default()
        };
        // The programs also hold an adopted session that began without them.
        let has_programs =
            [info.mechanisms.doors, self.mechanisms().doors].contains(&Mechanism::SecurityPrograms);
        let doors = kernel_session.clone().filter(|_| has_programs).map(|kernel_session| {
            SecurityEnforcer::new(
                kernel_session,
                info.user.clone(),
                fixed.clone(),
                policy.credentials().names(),
            )
            .map(Arc::new)
        });
        let is_labelled = !history.sources.is_empty();
        let mut restorer = Restorer::new(info.user.clone(), &info.inputs, fixed.clone(), is_labelled);
        let works =
            self.shared.store.work_near(info.user.uid, std::slice::from_ref(&info.inputs.workspace))?;
        let contents = works.iter().flat_map(|work| &work.written).flat_map(|written| &written.contents);
        restorer.distrust(contents.filter(|it| it.is_committed).map(|it| &it.hash));
        let commands = Arc::new(CommandSupervisors::new(fixed.clone()));
        let supervisor = match self.registry.running(&info.id) {
            // A session that is rebuilt keeps its supervisor's connection.
            Some(replaced) => replaced
                .supervisor
                .clone()
                .inspect(|link| link.change(|it| *it = Enforcement { rules: it.rules.clone(), ..fixed })),
            None => info.supervisor.and_then(|it| SupervisorLink::new(it, fixed).ok()).map(Arc::new),
        };
        let running = Arc::new(Running {
            doors: doors.transpose()?,
            supervisor,
            session: Session::new(info, history, policy, inventory, self.shared.clone(), git_settings),
            kernel_session,
            restorer: restorer.into(),
            commands,
            inbox: Default::default(),
            replaced: Default::default(),
        });
        self.look_up_names(&running.session);
        if let Some(doors) = &running.doors {
            running.session.add_enforcer(doors.clone())?;
        }
        if let Some(kernel_session) = &running.kernel_session {
            running.session.add_enforcer(kernel_session.clone())?;
        }
        if let Some(supervisor) = &running.supervisor {
            running.session.add_enforcer(supervisor.clone())?;
        }
        running.session.add_enforcer(running.commands.clone())?;
        running.session.add_enforcer(running.restorer.clone())?;
        self.registry.insert(&running);
        Ok((running, inventory_use))
    }

    fn look_up_names(&self, session: &Arc<Session>) {
        if session.standing_names().is_empty() {
            return session.names_are_ready();
        }
        let session = Arc::downgrade(session);
        tokio::spawn(async move {
            while let Some(session) = session.upgrade() {
                let mut lookups = JoinSet::new();
                let naming = session.clone();
                for name in
                    tokio::task::spawn_blocking(move || naming.standing_names()).await.unwrap_or_default()
                {
                    let session = session.clone();
                    lookups.spawn_blocking(move || taint_gateway::resolve(&session, Role::Tool, &name));
                }
                let _ = tokio::time::timeout(LOOKUP_PATIENCE, lookups.join_all()).await;
                session.names_are_ready();
                drop(session);
                tokio::time::sleep(LOOKUP_PERIOD).await;
            }
        });
    }

    pub(super) fn watch_for_end(
        self: &Arc<Self>,
        running: Arc<Running>,
        inventory_use: Arc<inventories::Entry>,
    ) -> Result<()> {
        let (signal, interest) = match (&running.kernel_session, &running.supervisor) {
            (Some(kernel_session), _) => {
                (File::open(kernel_session.cgroup.events())?.into(), Interest::PRIORITY)
            }
            // The supervisor exits after the session's last process.
            (None, Some(supervisor)) => (supervisor.handle.try_clone()?, Interest::READABLE),
            (None, None) => {
                self.end(&running);
                return Ok(());
            }
        };
        let (events, daemon) = (descriptors::watch(signal, interest)?, self.clone());
        tokio::spawn(async move {
            while running.has_processes() {
                tokio::select! {
                ready = events.ready(interest) => match ready {
                Ok(mut ready) => ready.clear_ready(),
                Err(_) => break,
                },
                () = running.replaced.notified() => return,
                }
            }
            let _ = blocking(move || daemon.end(&running)).await;
            drop(inventory_use);
        });
        Ok(())
    }

    fn end(&self, running: &Arc<Running>) {
        if self.registry.running(running.session.id()).is_none_or(|current| !Arc::ptr_eq(&current, running)) {
            return;
        }
        let _ = running.catch_up(&self.registry);
        running.session.end();
        self.registry.remove(running);
        running.kernel_session.iter().for_each(|it| it.kernel.retire(&it.cgroup));
    }
}

/// A FUSE mount lets in only processes that wholly are its owner, unless it has `allow_other`.
fn check_watchable<'a>(user: &User, folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let is_shut = |folder: &&PathBuf| {
        folder.join(".").metadata().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let shut: Vec<_> = user.with_rights(|| folders.into_iter().filter(is_shut).collect());
    let is_on_fuse = |folder: &&PathBuf| {
        // The path cannot be resolved to its end, so the links on it are read one by one.
        let target = |step: &Path| Some(step.parent()?.join(step.read_link().ok()?));
        let mut steps = folder.ancestors().flat_map(|step| [Some(step.to_owned()), target(step)]).flatten();
        let mounts = Mount::own().unwrap_or_default();
        user.with_rights(|| steps.any(|step| Mount::holding(&mounts, &step).is_some_and(Mount::is_fuse)))
    };
    shut.into_iter().find(is_on_fuse).map_or(Ok(()), |folder| {
        bail!(
            "{UNWATCHABLE} {}, which is on a FUSE mount of the user's own: start the agent with `taint-agent run`",
            plain(folder.display())
        )
    })
}

fn ci_run(environment: &Environment) -> Option<String> {
    let value = |name: &str| environment.get(name);
    let on_github = || {
        Some(format!(
            "{}/{}/actions/runs/{}",
            value("GITHUB_SERVER_URL")?,
            value("GITHUB_REPOSITORY")?,
            value("GITHUB_RUN_ID")?
        ))
    };
    on_github()
        .or_else(|| {
            ["CI_JOB_URL", "BUILD_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL"]
                .into_iter()
                .find_map(value)
                .cloned()
        })
        .and_then(|address| bare_address(&address))
}

/// With no login and no query.
fn bare_address(address: &str) -> Option<String> {
    let url = url::Url::parse(address).ok()?;
    Some(plain(format!("{}{}", url.origin().ascii_serialization(), url.path())))
}

fn log_start(session: &Session, context: audit::Context) {
    let SessionInfo { leader, command, inputs, .. } = &session.info;
    session.log(Entry::Start {
        pid: leader.pid,
        command: command.clone(),
        workspace: inputs.workspace.clone(),
        context,
    });
    session.log(Entry::of_policy(&session.policy(), &inputs.layers));
    for grant in session.report().grants {
        session.log(Entry::Grant { by: session.info.user.uid, grant });
    }
}

/// The variables that hold a credential, and the names of those that are not the agent's own key.
pub(super) fn secrets_in(start: &Start, added: Environment, policy: &Policy) -> (Environment, Vec<String>) {
    let keys = start.agent.map(|agent| agent.keys()).unwrap_or_default();
    let mut secrets = start.environment.clone();
    secrets.extend(added);
    secrets.retain(|name, value| policy.credentials().is_token(name, value));
    let tokens = secrets.keys().filter(|name| !keys.contains(name)).cloned().collect();
    (secrets, tokens)
}
