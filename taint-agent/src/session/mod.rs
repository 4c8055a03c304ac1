//! A session: one agent process and all that descends from it, with the labels that they hold.
//!
//! Everything here blocks, and is called from the daemon's blocking threads. One lock covers a
//! session's state and its enforcement, so that nobody is told of a label before it holds.

mod conversation;
mod doors;
mod hooks;
mod labels;
mod launches;
pub mod notice;
mod opens;
mod reach;
pub mod record;
mod refusals;
mod taintguard;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use opens::Opening;

use crate::audit::AuditLog;
use crate::audit::record::Entry;
use crate::credentials::Inventory;
use crate::credentials::redactor::Redactor;
use crate::enforce::Enforcer;
use crate::enforce::rules::{Relay, Rules};
use crate::policy::{Memory, Policy, State};
use crate::store::{Durability, Store};
use crate::system::file::FileId;
use crate::system::process::Process;
use crate::time::Time;
use record::{Ledger, Origin, Report, Source};

/// What all sessions of a daemon share.
pub struct Services {
    pub audit: AuditLog,
    pub store: Store,
    pub relay: Relay,
}

pub struct Session {
    pub origin: Origin,
    pub policy: Arc<Policy>,
    pub inventory: Arc<Inventory>,
    services: Arc<Services>,
    progress: Mutex<Progress>,
    /// Set once the names that the session starts out with have been looked up, or given up on.
    names_ready: OnceLock<()>,
    narrowed: watch::Sender<u64>,
}

#[derive(Default)]
struct Progress {
    ledger: Ledger,
    enforcers: Vec<Arc<dyn Enforcer>>,
    /// None until the rules hold, and after a failure.
    enforced: Option<Rules>,
    /// The store lacks a label.
    unsaved: bool,
    ended: Option<Time>,
    memory: Memory,
    followed: taintguard::Followed,
    /// The last labelled content, also when it brought no new label.
    last_content: Option<Source>,
    /// Credentials that the user or a running tool call has named, with the call's id.
    named: HashMap<FileId, String>,
    reach: reach::Reach,
    launches: launches::Launches,
    counts: refusals::Counts,
    news: notice::News,
    warnings: Vec<String>,
    redactor: Redactor,
}

impl Session {
    pub fn new(
        origin: Origin,
        ledger: Ledger,
        policy: Arc<Policy>,
        inventory: Arc<Inventory>,
        services: Arc<Services>,
    ) -> Arc<Self> {
        let mut progress =
            Progress { ledger, memory: conversation::first_memory(&origin), ..Progress::default() };
        origin
            .user
            .with_rights(|| progress.ledger.kept.iter().for_each(|path| progress.redactor.learn_file(path)));
        let (progress, narrowed) = (Mutex::new(progress), watch::Sender::new(0));
        Arc::new(Self {
            origin,
            policy,
            inventory,
            services,
            progress,
            names_ready: OnceLock::new(),
            narrowed,
        })
    }

    pub fn id(&self) -> &str {
        &self.origin.id
    }

    pub fn state(&self) -> State {
        self.state_of(&self.progress.lock())
    }

    fn state_of(&self, progress: &Progress) -> State {
        self.policy.state(&progress.ledger.labels())
    }

    pub fn log(&self, entry: Entry) {
        self.services.audit.append(self.origin.user.uid, self.id(), entry);
    }

    /// Has these values kept out of everything that is written about the session.
    pub fn conceal<'a>(&self, values: impl IntoIterator<Item = &'a String>) {
        let redactor = &mut self.progress.lock().redactor;
        values.into_iter().for_each(|value| redactor.learn(value));
    }

    /// Returns once `enforcer` holds the session to its rules, as it will from now on.
    pub fn add_enforcer(&self, enforcer: Arc<dyn Enforcer>) -> Result<()> {
        if self.state() == State::Restricted {
            self.names_ready.wait();
        }
        self.progress.lock().enforcers.push(enforcer);
        self.enforce_anew()
    }

    /// Applies the rules again, although they have not changed.
    pub fn enforce_anew(&self) -> Result<()> {
        let progress = &mut *self.progress.lock();
        progress.enforced = None;
        self.enforce(progress)
    }

    /// Has the next hook answer show these to the user.
    pub fn tell_user(&self, warnings: Vec<String>) {
        self.progress.lock().warnings.extend(warnings);
    }

    /// Brings the enforcers in line with the labels, grants and names.
    fn enforce(&self, progress: &mut Progress) -> Result<()> {
        let rules = self.rules(progress);
        if progress.enforced.as_ref() == Some(&rules) {
            return Ok(());
        }
        let narrowed = progress.enforced.take().is_none_or(|before| rules.narrows(&before));
        if narrowed {
            self.narrowed.send_modify(|times| *times += 1);
        }
        let results: Vec<_> =
            progress.enforcers.iter().map(|enforcer| enforcer.apply(&rules, narrowed)).collect();
        results.into_iter().collect::<Result<()>>()?;
        progress.enforced = Some(rules);
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        self.store(&mut self.progress.lock(), Durability::Crash)
    }

    fn store(&self, progress: &mut Progress, durability: Durability) -> Result<()> {
        let stored = self.services.store.save(&self.origin, &progress.ledger, durability);
        progress.unsaved = stored.is_err();
        stored
    }

    /// For what is no label, and so need not hold anything up.
    fn store_or_complain(&self, progress: &Progress) {
        if let Err(error) = self.services.store.save(&self.origin, &progress.ledger, Durability::Crash) {
            tracing::error!("session {}: {error:#}", self.id());
        }
    }

    /// Housekeeping, a few times a second.
    pub fn tick(&self) {
        let progress = &mut *self.progress.lock();
        self.log_repeats(progress, false);
        if let Err(error) = self.expire(progress) {
            tracing::error!("session {}: {error:#}", self.id());
        }
    }

    /// The last process has gone.
    pub fn end(&self) {
        let progress = &mut *self.progress.lock();
        self.log_repeats(progress, true);
        progress.ended = Some(Time::now());
        progress.enforcers.clear();
        self.narrowed.send_modify(|times| *times += 1);
        if let Err(error) = self.services.store.finish(&self.report_of(progress), &progress.ledger) {
            tracing::error!("session {}: {error:#}", self.id());
        }
        self.log(Entry::End);
    }

    pub fn report(&self) -> Report {
        self.report_of(&self.progress.lock())
    }

    fn report_of(&self, progress: &Progress) -> Report {
        let (origin, ledger) = (&self.origin, &progress.ledger);
        Report {
            id: origin.id.clone(),
            user: origin.user.uid,
            pid: origin.leader.pid,
            command: origin.command.clone(),
            agent: origin.agent,
            workspace: origin.inputs.workspace.clone(),
            started: origin.started,
            ended: progress.ended,
            preset: self.policy.preset(),
            audit_only: self.policy.audit_only(),
            mechanisms: origin.mechanisms,
            state: self.state_of(progress),
            labels: ledger.labels(),
            sources: ledger.sources.clone(),
            grants: self.grants(progress),
            refusals: ledger.refusals.clone(),
        }
    }

    fn leader(&self) -> Process {
        Process(self.origin.leader.pid)
    }
}
