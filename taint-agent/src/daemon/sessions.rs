//! A session's life: from a process and a policy to the end of its last process.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::Interest;
use tokio::task::JoinSet;

use super::peer::{Peer, Place};
use super::requests::told_labels;
use super::{Daemon, Running};
use crate::audit::record::Entry;
use crate::enforce::Mechanism;
use crate::enforce::doors::KernelDoors;
use crate::enforce::kernel::KernelSession;
use crate::enforce::seccomp::messages::Scope;
use crate::hook::setup::Invocation;
use crate::policy::{Inputs, LayerKind, Policy, Role};
use crate::protocol::{Start, Started};
use crate::session::Session;
use crate::session::record::{Ledger, Origin};
use crate::system::descriptors;
use crate::system::file::random_name;
use crate::system::process::{Identity, Process, program_name};
use crate::system::user::User;
use crate::text::{digest, plain};
use crate::time::Time;
use crate::{config, gateway};

const MOST_SESSIONS_A_USER: usize = 2048;
/// How long the first label waits for the agent's endpoints to resolve.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);
/// Some endpoints rotate their addresses, and the agent's connection must be known as one of them.
const LOOKUP_PERIOD: Duration = Duration::from_secs(20);

impl Daemon {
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
        start: Start,
    ) -> Result<(Running, Vec<String>)> {
        let kernel = match (start.supervised, &self.kernel) {
            (Some(Scope::Everything), _) => None,
            (_, Ok(kernel)) => Some(kernel),
            (_, Err(problem)) => bail!("nothing can be enforced without `taint-agent run`: {problem}"),
        };
        let leader = Process(start.pid);
        let user = User::of(leader, &start.environment)?;
        ensure!(
            peer.sees().is_none_or(|uid| uid == user.uid),
            "process {} belongs to another user",
            start.pid
        );
        ensure!(
            matches!(self.place_of(leader)?, Place::Outside),
            "process {} is in a session already",
            start.pid
        );
        let count = self
            .sessions
            .read()
            .by_id
            .values()
            .filter(|running| running.session.origin.user.uid == user.uid)
            .count();
        ensure!(
            count < MOST_SESSIONS_A_USER,
            "you have reached the limit of {MOST_SESSIONS_A_USER} sessions"
        );

        let (inputs, mut warnings) = user.with_rights(|| gather_policy(&user, &start))?;
        let policy = self.policy(&inputs)?;
        warnings.extend(policy.warnings().iter().cloned());
        let labels = told_labels(&policy, &start.labels, "`--label`")?;
        let invocation = Invocation {
            arguments: &start.arguments,
            environment: &start.environment,
            folder: &start.folder,
            home: &user.home,
        };
        let setup =
            start.agent.map(|agent| user.with_rights(|| agent.setup(&invocation))).unwrap_or_default();
        let keys = start.agent.map(|agent| agent.keys()).unwrap_or_default();
        let mut secrets = start.environment.clone();
        secrets.extend(setup.variables.clone());
        secrets.retain(|name, value| policy.credentials().is_token(name, value));
        let origin = Origin {
            doors: self.doors(&user, &inputs, &policy, &setup, &start, launcher),
            supervisor: start.supervised.map(|_| leader.parent()?.identity()).transpose()?,
            id: random_name(),
            started: Time::now(),
            user,
            leader: leader.identity()?,
            launcher,
            command: plain(program_name(start.arguments.first().context("there is no command")?)),
            agent: start.agent,
            setup,
            tokens: secrets.keys().filter(|name| !keys.contains(name)).cloned().collect(),
            inputs,
            mechanisms: self.mechanisms().with(start.supervised),
        };
        warnings.extend(policy.check_tokens(&origin.tokens, origin.agent.is_some())?);

        let _planes_stay = self.starting.read();
        self.has_started.store(true, Ordering::Relaxed);
        let held =
            kernel.map(|kernel| kernel.attach().and_then(|()| kernel.session(&origin.id))).transpose()?;
        let cgroup = held.as_ref().map(|held| held.cgroup.clone());
        let (running, inventory_use) =
            self.assemble(origin, Ledger::default(), policy, held).inspect_err(|_| {
                kernel.zip(cgroup).into_iter().for_each(|(kernel, cgroup)| kernel.retire(&cgroup))
            })?;
        let session = &running.session;
        session.conceal(secrets.values());
        start
            .arguments
            .iter()
            .skip(1)
            .filter(|_| start.agent.is_some())
            .for_each(|argument| _ = session.user_mentions(argument, &start.folder));
        log_start(session);
        let entered =
            session.save().and_then(|()| session.add_labels(labels)).and_then(|()| running.take_in(leader));
        self.watch_for_end(running.clone(), inventory_use)?;
        entered.map(|()| (running, warnings))
    }

    /// Puts a new or adopted session under its rules, and makes it known.
    pub(super) fn assemble(
        self: &Arc<Self>,
        origin: Origin,
        ledger: Ledger,
        policy: Arc<Policy>,
        held: Option<KernelSession>,
    ) -> Result<(Running, Arc<()>)> {
        let (inventory, inventory_use) = self.inventory(&origin.user, &policy)?;
        inventory.cover_workspace(&origin.inputs.workspace)?;
        let held = held.map(Arc::new);
        let doors =
            held.clone().filter(|_| origin.mechanisms.doors == Mechanism::SecurityPrograms).map(|held| {
                KernelDoors::new(
                    held,
                    origin.user.clone(),
                    self.orders(&origin),
                    policy.credentials().names(),
                )
                .map(Arc::new)
            });
        let running = Running {
            doors: doors.transpose()?,
            supervised: self.supervised(&origin),
            session: Session::new(origin, ledger, policy, inventory, self.services.clone()),
            held,
        };
        self.look_up_names(&running.session);
        if let Some(doors) = &running.doors {
            running.session.add_enforcer(doors.clone())?;
        }
        if let Some(held) = &running.held {
            running.session.add_enforcer(held.clone())?;
        }
        if let Some(supervised) = &running.supervised {
            running.session.add_enforcer(supervised.clone())?;
        }
        let mut sessions = self.sessions.write();
        sessions.by_id.insert(running.session.id().into(), running.clone());
        sessions.by_cgroup.extend(running.held.as_ref().map(|held| (held.id, running.clone())));
        Ok((running, inventory_use))
    }

    fn look_up_names(&self, session: &Arc<Session>) {
        if session.standing_names().is_empty() {
            return session.names_are_ready();
        }
        let session = Arc::downgrade(session);
        self.runtime.spawn(async move {
            while let Some(session) = session.upgrade() {
                let mut lookups = JoinSet::new();
                let naming = session.clone();
                for name in
                    tokio::task::spawn_blocking(move || naming.standing_names()).await.unwrap_or_default()
                {
                    let session = session.clone();
                    lookups.spawn_blocking(move || gateway::resolve(&session, Role::Tool, &name));
                }
                let _ = tokio::time::timeout(LOOKUP_PATIENCE, lookups.join_all()).await;
                session.names_are_ready();
                drop(session);
                tokio::time::sleep(LOOKUP_PERIOD).await;
            }
        });
    }

    pub(super) fn watch_for_end(self: &Arc<Self>, running: Running, inventory_use: Arc<()>) -> Result<()> {
        let (signal, interest) = match (&running.held, &running.supervised) {
            (Some(held), _) => (File::open(held.cgroup.events())?.into(), Interest::PRIORITY),
            // The supervisor exits after the session's last process.
            (None, Some(supervised)) => (supervised.handle.try_clone()?, Interest::READABLE),
            (None, None) => {
                self.end(&running);
                return Ok(());
            }
        };
        let (events, daemon) = (descriptors::watch(signal, interest)?, self.clone());
        self.runtime.spawn(async move {
            while running.has_processes()
                && let Ok(mut ready) = events.ready(interest).await
            {
                ready.clear_ready();
            }
            let _ = daemon.blocking(move |daemon| daemon.end(&running)).await;
            drop(inventory_use);
        });
        Ok(())
    }

    pub(super) fn end(&self, running: &Running) {
        let _ = self.catch_up(running);
        running.session.end();
        let mut sessions = self.sessions.write();
        sessions.by_id.remove(running.session.id());
        let Some(held) = &running.held else { return };
        sessions.by_cgroup.remove(&held.id);
        drop(sessions);
        held.kernel.retire(&held.cgroup);
    }
}

impl Running {
    fn has_processes(&self) -> bool {
        let is_supervised = || self.supervised.as_ref().is_some_and(|supervised| supervised.is_alive());
        self.held.as_ref().map_or_else(is_supervised, |held| held.cgroup.is_populated())
    }

    /// Moves a process in, with whatever it has started already.
    fn take_in(&self, leader: Process) -> Result<()> {
        let Some(held) = &self.held else { return Ok(()) };
        if self.session.origin.agent.is_some() {
            held.set_role(leader, Role::Agent)?;
        }
        let launcher = self.session.origin.launcher;
        launcher.into_iter().try_for_each(|run| held.kernel.tables.lock().shield(run.pid))?;
        leader.visit_tree(|process| {
            self.doors.iter().try_for_each(|doors| doors.note_descriptors(process, launcher.is_some()))?;
            held.cgroup.add(process)
        })?;
        for child in leader.children() {
            if self.session.launched(child, &child.arguments()) == Role::Server {
                held.promote(child)?;
            }
        }
        // Sockets from before have only now come within reach.
        self.session.enforce_anew()
    }
}

fn gather_policy(user: &User, start: &Start) -> Result<(Inputs, Vec<String>)> {
    let workspace = config::workspace(&start.folder, &user.home);
    let (mut layers, warnings) = config::layers_and_warnings(&user.home, &workspace)?;
    ensure!(
        start.layers.iter().all(|layer| layer.kind != LayerKind::Administrator),
        "only the daemon reads the administrator's policy"
    );
    layers.extend(start.layers.iter().cloned());
    let (preset, headless, audit_only) = (start.preset, start.headless, start.audit_only);
    Ok((
        Inputs {
            preset,
            headless,
            audit_only,
            allow: start.allow.clone(),
            home: user.home.clone(),
            workspace,
            layers,
        },
        warnings,
    ))
}

fn log_start(session: &Session) {
    let Origin { leader, command, inputs, .. } = &session.origin;
    session.log(Entry::Start {
        pid: leader.pid,
        command: command.clone(),
        workspace: inputs.workspace.clone(),
    });
    let files = inputs.layers.iter().map(|layer| (layer.path.clone(), digest(&layer.text))).collect();
    session.log(Entry::Policy {
        preset: session.policy.preset(),
        audit_only: session.policy.audit_only(),
        files,
    });
    for grant in session.report().grants {
        session.log(Entry::Grant { by: session.origin.user.uid, grant });
    }
}
