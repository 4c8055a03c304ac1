//! A session: one agent process and all that descends from it, with the labels that they hold.
//!
//! [`Session`] joins the policy to the backends. It takes hook reports, credential opens and a person's
//! grants, asks the policy, and has its enforcers apply the outcome. Everything here blocks. One lock covers
//! a session's state and its enforcement, so that nobody is told of a label before it holds. No other
//! session, and no periodic task of the daemon's, waits for that lock.

mod answers;
mod auditing;
mod conversation;
mod fetches;
mod file_writes;
mod grants;
mod hooks;
mod labels;
mod launches;
pub mod notice;
mod opens;
mod questions;
mod reach;
mod refusals;
pub mod review;
mod roles;
mod services;
mod stand_ins;
mod taintguard;
mod uses;
mod wishes;
mod work;

pub use services::SPARE_BROKER;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, ensure};
pub use conversation::every_label;
pub use grants::Ways;
pub use opens::Opening;
use parking_lot::{Mutex, RwLock};
pub use questions::Standing;
use taint_credentials::Inventory;
use taint_credentials::redactor::Redactor;
use taint_enforce::Enforcer;
use taint_policy::{Destination, Memory, Policy};
use taint_rules::State;
use taint_store::audit::AuditLog;
use taint_store::labels::{Durability, Store};
use taint_system::file::FileId;
use taint_system::hosts_file;
use taint_system::process::Process;
use taint_system::time::Time;
use taint_wire::audit::Entry;
use taint_wire::broker::StandIn;
use taint_wire::question::Question;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::rules::{Relay, Rules};
use taint_wire::session::{History, Report, SessionInfo, Source, Tally};
use tokio::sync::watch;

const REPLACED: &str = "an agent is just joining the session: try again";

/// What all sessions of a daemon share.
pub struct Shared {
    pub audit: AuditLog,
    pub store: Store,
    pub relay: Relay,
    /// What git runs for a signature.
    pub signer: PathBuf,
}

pub struct Session {
    pub info: SessionInfo,
    policy: RwLock<Arc<Policy>>,
    pub inventory: Arc<Inventory>,
    shared: Arc<Shared>,
    live: Mutex<Live>,
    this: Weak<Self>,
    last_state: Mutex<State>,
    /// Set once the names that the session starts out with have been looked up, or given up on.
    names_ready: OnceLock<()>,
    narrowed: watch::Sender<u64>,
    /// The one that the person is to see.
    question: watch::Sender<Option<Question>>,
}

/// What changes while the session runs.
#[derive(Default)]
struct Live {
    history: History,
    enforcers: Vec<Arc<dyn Enforcer>>,
    /// None until the rules hold, and after a failure.
    enforced: Option<Rules>,
    /// The store lacks a label.
    unsaved: bool,
    ended: Option<Time>,
    /// Another `Session` has taken over, so this one changes nothing any more.
    is_replaced: bool,
    /// Some hook has reported.
    is_heard: bool,
    has_greeted: bool,
    has_had_call: bool,
    /// The agent starts its commands through the shell prefix, which can close the doors on each.
    has_prefix: bool,
    /// A command could make the agent go on without its hook.
    can_skip_hook: bool,
    memory: Memory,
    followed: taintguard::Followed,
    /// The last labelled content, also when it brought no new label.
    last_content: Option<Source>,
    /// Credentials that the user or a running tool call has named, with the call's id.
    named: HashMap<FileId, String>,
    file_writes: file_writes::FileWrites,
    reach: reach::Reach,
    questions: questions::Questions,
    /// For each source of `secret` and each file read under it, the grant that would make it harmless, if any would.
    secret_origins: HashSet<Option<Destination>>,
    services: services::Services,
    /// None until the links have been made.
    stand_ins_in_use: Option<Vec<StandIn>>,
    launches: launches::Launches,
    refusals: refusals::RefusalCounter,
    news: notice::News,
    uses: uses::Uses,
    working: work::Working,
    warnings: Vec<String>,
    redactor: Redactor,
}

impl Session {
    pub fn new(
        info: SessionInfo,
        history: History,
        policy: Arc<Policy>,
        inventory: Arc<Inventory>,
        shared: Arc<Shared>,
        git_settings: &str,
    ) -> Arc<Self> {
        let mut live = Live {
            history,
            memory: taint_reader::first_memory(
                !info.tokens.is_empty(),
                info.agent.map_or("", |_| git_settings),
            ),
            ..Live::default()
        };
        info.user.with_rights(|| live.history.kept.iter().for_each(|path| live.redactor.learn_file(path)));
        // A linked worktree has them in another folder than `.git`.
        live.redactor.learn_secrets_in(git_settings);
        let (live, narrowed) = (Mutex::new(live), watch::Sender::new(0));
        Arc::new_cyclic(|this| Self {
            info,
            policy: RwLock::new(policy),
            inventory,
            shared,
            live,
            this: this.clone(),
            last_state: Mutex::default(),
            names_ready: OnceLock::new(),
            question: watch::Sender::new(None),
            narrowed,
        })
    }

    pub fn id(&self) -> &str {
        &self.info.id
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }

    pub fn state(&self) -> State {
        self.state_of(&self.live.lock())
    }

    /// As last enforced. It does not wait for a session that is busy.
    pub fn last_state(&self) -> State {
        *self.last_state.lock()
    }

    fn state_of(&self, live: &Live) -> State {
        self.policy().state(&live.history.labels())
    }

    pub fn log(&self, entry: Entry) {
        if !self.info.is_rehearsal {
            self.shared.audit.append(self.info.user.uid, self.id(), entry);
        }
    }

    /// Has these values kept out of everything that is written about the session.
    pub fn conceal<'a>(&self, values: impl IntoIterator<Item = &'a String>) {
        let redactor = &mut self.live.lock().redactor;
        values.into_iter().for_each(|value| redactor.learn_token(value));
    }

    /// Returns once `enforcer` holds the session to its rules, as it will from now on.
    pub fn add_enforcer(&self, enforcer: Arc<dyn Enforcer>) -> Result<()> {
        if self.state() == State::Restricted {
            self.names_ready.wait();
        }
        self.live.lock().enforcers.push(enforcer);
        self.enforce_anew()
    }

    /// Applies the rules again, although they have not changed.
    pub fn enforce_anew(&self) -> Result<()> {
        let live = &mut *self.live.lock();
        live.enforced = None;
        self.enforce(live)
    }

    /// Gives the history to a successor, provided that the session is clean or has been waiting for its agent.
    pub fn hand_over(&self) -> Option<History> {
        let live = &mut *self.live.lock();
        live.is_replaced =
            live.history.sources.is_empty() && self.state_of(live) == State::Clean || self.awaits_agent();
        live.is_replaced.then(|| {
            self.log_repeats(live);
            live.services.stop();
            live.history.clone()
        })
    }

    pub fn awaits_agent(&self) -> bool {
        self.info.expects_agent && self.info.agent.is_none()
    }

    /// Whether the agent is at work although none of its hooks has reported.
    pub fn is_unheard(&self) -> bool {
        self.info.agent.is_some() && !self.policy().audit_only() && !self.live.lock().is_heard
    }

    /// Has the next hook answer show these to the user.
    pub fn tell_user(&self, warnings: Vec<String>) {
        self.live.lock().warnings.extend(warnings);
    }

    /// Brings the enforcers in line with the labels, grants and names.
    fn enforce(&self, live: &mut Live) -> Result<()> {
        ensure!(!live.is_replaced, REPLACED);
        if let Err(error) = self.point_links(live) {
            tracing::error!("session {}: {error:#}", self.id());
        }
        let rules = Rules {
            relay: Some(self.shared.relay),
            open_paths: self.open_paths(live),
            reports_fetches: self.watches_fetches(live),
            proxy_ports: live.services.local_proxy_ports.clone(),
            ..self.permissions(live).rules()
        };
        if live.enforced.as_ref() == Some(&rules) {
            return Ok(());
        }
        let narrowed = live.enforced.take().is_none_or(|before| rules.narrows(&before));
        if narrowed {
            self.narrowed.send_modify(|times| *times += 1);
        }
        let results: Vec<_> =
            live.enforcers.iter().map(|enforcer| enforcer.apply(&rules, narrowed)).collect();
        results.into_iter().collect::<Result<()>>()?;
        *self.last_state.lock() = rules.state;
        live.enforced = Some(rules);
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        self.store(&mut self.live.lock(), Durability::Crash)
    }

    fn store(&self, live: &mut Live, durability: Durability) -> Result<()> {
        ensure!(!live.is_replaced, REPLACED);
        let stored = self.shared.store.save(&self.info, &live.history, durability);
        live.unsaved = stored.is_err();
        stored
    }

    /// For what is no label, and so need not hold anything up.
    fn store_or_complain(&self, live: &Live) {
        if !live.is_replaced
            && let Err(error) = self.shared.store.save(&self.info, &live.history, Durability::Crash)
        {
            tracing::error!("session {}: {error:#}", self.id());
        }
    }

    /// Whether [`Self::tick`] has work. A session that is busy is asked again later.
    pub fn is_due(&self) -> bool {
        self.live.try_lock().is_some_and(|live| {
            live.refusals.is_period_over()
                || live.questions.is_overdue()
                || live.uses.is_period_over()
                || live.reach.has_fetches()
                || live.history.grants.iter().any(|grant| grant.until.is_some())
        })
    }

    /// Logs repeated refusals, and ends the grants whose time is up.
    pub fn tick(&self) {
        let live = &mut *self.live.lock();
        if live.uses.is_period_over() {
            self.flush_uses(live);
        }
        if live.refusals.is_period_over() {
            self.log_repeats(live);
        }
        if let Err(error) = self.expire(live).and(self.expire_questions(live)) {
            tracing::error!("session {}: {error:#}", self.id());
        }
    }

    /// A mechanism has refused something or, when only auditing, would have.
    pub fn refused(&self, mut refusal: Refusal) {
        if let Target::Address { address } = refusal.target
            && let Some(name) = hosts_file::name_of(address.ip())
        {
            refusal.target = Target::Host { name, port: Some(address.port()).filter(|&port| port != 0) };
        }
        let live = &mut *self.live.lock();
        if self.policy().audit_only() {
            let Some(target) = self.as_enforced(live, &refusal) else { return };
            refusal.target = target;
        }
        let rule = match &refusal.target {
            _ if self.is_background(live, &refusal) => Tally::BACKGROUND,
            Target::Address { .. } | Target::Host { .. } | Target::Listener { .. } => "no-way-out",
            Target::Service { .. } => "service",
            Target::Credential { .. } => "no-credentials",
            Target::Socket { .. } => "closed-socket",
            Target::Write { .. } => "protected-path",
            Target::Action { .. } | Target::Tool { .. } => "no-escape",
        };
        self.count(live, refusal, rule, None, true);
    }

    fn count(&self, live: &mut Live, refusal: Refusal, rule: &str, call: Option<&str>, enforced: bool) {
        let (redactor, now) = (&live.redactor, Time::now());
        let tally = Tally {
            program: redactor.redact_name(&refusal.program),
            pid: refusal.pid,
            target: refusal.target.clone().map_text(|text| redactor.redact(text)),
            rule: rule.into(),
            is_sealed: matches!(&refusal.target, Target::Write { path } if self.info.doors.is_sealed(path)),
            count: 1,
            first: now,
            last: now,
            enforced: enforced && !self.policy().audit_only(),
            call: call.map(|call| redactor.redact(call)),
            after: live.last_content.clone().or_else(|| live.history.sources.last().cloned()),
        };
        let tally = live.refusals.count(&mut live.history.refusals, tally);
        let has_remedy = !self.is_never_offered(live, &tally.target);
        live.news.refused(&tally, has_remedy);
        if tally.enforced && !tally.is_routine() {
            self.ask_afterwards(live, &refusal);
        }
        if tally.count == 1 {
            self.log(Entry::Refusal(tally));
            // A job's verdict must not depend on the daemon living to its end.
            if rule != Tally::BULK_READ {
                self.store_or_complain(live);
            }
        }
    }

    fn log_repeats(&self, live: &mut Live) {
        live.refusals
            .take_repeats(&live.history.refusals)
            .into_iter()
            .for_each(|tally| self.log(Entry::Refusal(tally)));
    }

    /// The last process has gone.
    pub fn end(&self) {
        let live = &mut *self.live.lock();
        self.log_repeats(live);
        self.flush_uses(live);
        live.ended = Some(Time::now());
        live.enforcers.clear();
        live.questions = questions::Questions::default();
        self.question.send_replace(None);
        live.services.stop();
        live.services.is_off = true;
        self.remove_stand_ins();
        self.narrowed.send_modify(|times| *times += 1);
        if let Err(error) = self.finish_work(live) {
            tracing::error!("session {}: {error:#}", self.id());
        }
        let watched = conversation::watched(&self.info, &live.history);
        if let Err(error) =
            self.shared.store.finish(&self.info, &live.history, &self.report_of(live), &watched)
        {
            tracing::error!("session {}: {error:#}", self.id());
        }
        self.log(Entry::End);
    }

    pub fn report(&self) -> Report {
        self.report_of(&self.live.lock())
    }

    fn report_of(&self, live: &Live) -> Report {
        let (info, history) = (&self.info, &live.history);
        Report {
            id: info.id.clone(),
            user: info.user.uid,
            pid: info.leader.pid,
            command: info.command.clone(),
            agent: info.agent,
            workspace: info.inputs.workspace.clone(),
            started: info.started,
            ended: live.ended,
            preset: self.policy().preset(),
            audit_only: self.policy().audit_only(),
            mechanisms: info.mechanisms,
            state: self.state_of(live),
            labels: history.labels(),
            sources: history.sources.clone(),
            grants: self.grants(live),
            refusals: history.refusals.clone(),
        }
    }

    fn leader(&self) -> Process {
        Process(self.info.leader.pid)
    }
}
