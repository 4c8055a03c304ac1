//! Records when and where a session with `untrusted` can write, and gives a session the labels of the
//! unreviewed files that it can read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use taint_agents::event::Call;
use taint_policy::{BuiltInSource, Label, Labels};
use taint_reader::Reader;
use taint_reader::git::git_folders;
use taint_system::process::Process;
use taint_system::time::Time;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::Source;
use taint_wire::work::{Unreviewed, Work, fingerprint, summary};

use crate::questions::{Once, Wish};
use crate::review::{GIT_SETTINGS, Review, each_once};
use crate::{Live, Session};

/// The key of the question whether unreviewed files may count as reviewed.
pub const REVIEW: &str = "review";
const MOST_PERIODS: usize = 512;
const MOST_CALLS: usize = 256;
const MOST_COMMITS: usize = 64;

/// When a session was last busy, how many labels it had, and when git last changed our workspace.
type Progress = (Option<Time>, usize, Option<Time>);

#[derive(Default)]
pub struct Working {
    /// What the store has of its labels and folders.
    recorded: Option<(Labels, BTreeSet<PathBuf>)>,
    /// The ids of the running calls that can change files.
    calls: HashSet<String>,
    /// No such call and no tool process has been seen since one last was.
    pub is_busy: bool,
    /// For each other session's record, how far it had got when it was last looked at.
    seen: HashMap<String, Progress>,
    /// Files whose review would take all its labels back. It has done nothing yet.
    pub undoable: Option<Vec<Unreviewed>>,
}

impl Session {
    /// Its workspace, and what its agent loads from elsewhere.
    pub fn review(&self) -> Review<'_> {
        let places =
            [&self.info.inputs.workspace].into_iter().chain(&self.info.setup.folders).cloned().collect();
        Review { store: &self.shared.store, user: &self.info.user, places }
    }

    /// Brings its record in line with its labels and grants.
    pub(crate) fn record_work(&self, live: &mut Live) -> Result<()> {
        let (info, store, labels) = (&self.info, &self.shared.store, live.history.labels());
        let untrusted = live.history.sources.iter().find(|source| source.label == Label::UNTRUSTED);
        let Some(untrusted) = untrusted.filter(|_| !info.is_rehearsal) else { return Ok(()) };
        let folders = self
            .review()
            .places
            .into_iter()
            .chain(info.worktrees.iter().cloned())
            .chain(self.granted_paths(live));
        let now = (labels, folders.collect::<BTreeSet<_>>());
        if live.working.recorded.as_ref() == Some(&now) {
            return Ok(());
        }
        if live.working.recorded.is_none() {
            let is_busy = live.working.is_busy || info.agent.is_none() || info.is_wrapped;
            live.working.is_busy = is_busy;
            store.add_work(
                info.user.uid,
                &Work {
                    session: info.id.clone(),
                    workspace: info.inputs.workspace.clone(),
                    folders: now.1.clone(),
                    sources: Vec::new(),
                    project: None,
                    busy: is_busy
                        .then(|| (untrusted.at.on_disk().max(info.started), None))
                        .into_iter()
                        .collect(),
                    baseline: Reader::new(&info.user).baseline(&info.inputs.workspace)?,
                    on_origin: Vec::new(),
                    accepted: Default::default(),
                    written: None,
                },
            )?;
        }
        store.change_work(self.id(), |work| {
            work.sources.retain(|source| !now.0.contains(&source.label));
            work.sources.extend(live.history.sources.iter().cloned());
            work.folders.extend(now.1.iter().cloned());
            // After a restart of the daemon, or a person's `clear`.
            if live.working.is_busy && work.busy.last().is_none_or(|(_, end)| end.is_some()) {
                work.busy.push((Time::now().on_disk(), None));
            }
            work.written = None;
            work.project = work.project.take().or(live.history.project.clone());
        })?;
        live.working.recorded = Some(now);
        Ok(())
    }

    pub(crate) fn call_starts_work(&self, live: &mut Live, call: &Call) -> Result<()> {
        let working = &mut live.working;
        working.undoable = None;
        if !self.policy().changes_files(&call.as_tool(), &live.memory) {
            return Ok(());
        }
        if working.calls.len() < MOST_CALLS {
            working.calls.insert(call.id.clone());
        }
        if !working.is_busy && working.recorded.is_some() {
            self.shared.store.change_work(self.id(), |work| {
                if work.busy.len() >= MOST_PERIODS {
                    work.busy[0].1 = work.busy.remove(1).1;
                }
                work.busy.push((Time::now().on_disk(), None));
            })?;
        }
        working.is_busy = true;
        Ok(())
    }

    pub(crate) fn saw_on_origin(&self, commits: &[String]) -> Result<()> {
        self.shared.store.change_work(self.id(), |work| {
            work.on_origin.retain(|known| !commits.contains(known));
            work.on_origin.extend_from_slice(commits);
            work.on_origin.drain(..work.on_origin.len().saturating_sub(MOST_COMMITS));
        })
    }

    /// With no `id`, every call has ended.
    pub(crate) fn call_ends_work(&self, live: &mut Live, id: Option<&str>) {
        live.working.calls.retain(|call| id.is_some_and(|id| call != id));
    }

    /// Notes that the session cannot write for now, unless it `has_tools` that are still running.
    pub fn rest_unless(&self, has_tools: impl FnOnce(&[Process]) -> bool) -> Result<()> {
        let Live { working, history, .. } = &mut *self.live.lock();
        let servers = || {
            history
                .servers
                .iter()
                .filter(|(server, _)| server.is_alive())
                .map(|(server, _)| Process(server.pid))
                .collect::<Vec<_>>()
        };
        if !working.is_busy
            || working.recorded.is_none()
            || !working.calls.is_empty()
            || has_tools(&servers())
        {
            return Ok(());
        }
        working.is_busy = false;
        self.stop_being_busy()
    }

    fn stop_being_busy(&self) -> Result<()> {
        self.shared.store.change_work(self.id(), |work| {
            work.busy.iter_mut().for_each(|(_, end)| _ = end.get_or_insert(Time::after(Time::PRECISION)))
        })
    }

    /// Lists what it has written. After a failure, its folders are searched whenever someone asks.
    pub(crate) fn finish_work(&self, live: &mut Live) -> Result<()> {
        if live.working.recorded.take().is_none() && !live.history.labels().contains(&Label::UNTRUSTED) {
            return Ok(());
        }
        self.stop_being_busy()?;
        self.review().examine(&self.review().works()?, Some(self.id())).map(drop)
    }

    /// Takes on the labels of what other sessions have written since the last look. Gives the files.
    pub fn inherit_work(&self) -> Result<Vec<Unreviewed>> {
        let (policy, review) = (self.policy(), self.review());
        if self.info.is_rehearsal || !policy.has_source(BuiltInSource::Unreviewed) {
            return Ok(Vec::new());
        }
        let mut works = review.works()?;
        if works.iter().all(|work| work.session == self.id()) {
            return Ok(Vec::new());
        }
        let checked_out = self.info.user.with_rights(|| {
            Some(Time::of_change(&git_folders(&self.info.inputs.workspace)?.1.metadata().ok()?))
        });
        let mut live = self.live.lock();
        let (held, mut declared) = (live.history.labels(), policy.labels());
        declared.retain(|label| {
            !held.contains(label) && (*label != Label::FILES || policy.has_source(BuiltInSource::OwnFiles))
        });
        let progress = |work: &Work| {
            (
                work.busy.last().map(|(start, _)| *start),
                work.sources.len(),
                checked_out.filter(|_| work.written.is_some()),
            )
        };
        let is_news = |work: &Work| {
            work.session != self.id()
                && work.since().is_some()
                && work.sources.iter().any(|source| declared.contains(&source.label))
                && live.working.seen.get(&work.session) != Some(&progress(work))
        };
        let news: HashSet<_> =
            works.iter().filter(|work| is_news(work)).map(|work| work.session.clone()).collect();
        if news.is_empty() {
            return Ok(Vec::new());
        }
        drop(live);
        let mut files = review.examine(&works, None)?;
        files.retain(|file| news.contains(&file.session));
        let is_resting = |work: &&Work| work.busy.last().is_some_and(|(_, end)| end.is_some());
        live = self.live.lock();
        live.working
            .seen
            .extend(works.iter().filter(is_resting).map(|work| (work.session.clone(), progress(work))));
        works.retain(|work| files.iter().any(|file| file.session == work.session));
        let Some(first) = works.first() else { return Ok(files) };
        let (files, workspace) = (each_once(files), &self.info.inputs.workspace);
        // What the project named before any of it was written.
        if held.is_empty()
            && files
                .iter()
                .map(|file| file.name.path())
                .any(|path| path.starts_with(workspace) || path.ends_with(GIT_SETTINGS))
        {
            live.history.project = first.project.clone().filter(|_| first.workspace == *workspace);
            live.services.is_off = live.history.project.is_none();
        }
        let from = summary(&files, workspace);
        let labels = works
            .iter()
            .flat_map(|work| &work.sources)
            .map(|source| source.label.clone())
            .filter(|label| declared.contains(label));
        let sources = labels.map(|label| Source::new(label, BuiltInSource::Unreviewed.id(), &from)).collect();
        let is_undoable = held.is_empty() && !live.is_heard;
        drop(live);
        self.add_labels(sources)?;
        self.live.lock().working.undoable = Some(files.clone()).filter(|_| is_undoable);
        Ok(files)
    }

    pub(crate) fn wish_to_review(&self, live: &Live) -> Option<Wish> {
        let files = summary(live.working.undoable.as_ref()?, &self.info.inputs.workspace);
        let what = format!("take {files} as reviewed");
        Some(Wish {
            key: REVIEW.into(),
            refusal: Refusal {
                pid: self.info.leader.pid,
                program: self.info.command.clone(),
                target: Target::Action { what: what.clone() },
            },
            what: format!(
                "{what}, and drop their labels. A session that had read a stranger's text wrote them, and `taint-agent review` shows them"
            ),
            grant: None,
            is_bounded: false,
            once: Once::Request,
        })
    }

    /// The person has said yes to [`Self::wish_to_review`].
    pub(crate) fn take_as_reviewed(&self, live: &mut Live) -> Result<()> {
        let Some(files) = live.working.undoable.take() else { return Ok(()) };
        self.review().accept(&fingerprint(&files))?;
        self.remove_labels(live, &Labels::new(), self.info.user.uid).map(drop)
    }
}
