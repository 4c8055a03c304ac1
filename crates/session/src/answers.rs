//! Puts a wish to the person, and carries their answer out.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use taint_agents::claude::settings::ASKER;
use taint_policy::{Destination, Label};
use taint_reader::Reader;
use taint_system::paths::own_binary;
use taint_system::process::Process;
use taint_system::text::plain;
use taint_wire::audit::Entry;
use taint_wire::question::{Choice, Question, Response};
use taint_wire::refusal::{Refusal, Target, program};
use taint_wire::session::Grant;
use tokio::sync::watch;

use crate::questions::{Once, Standing, Waiting, Wish};
use crate::work::REVIEW;
use crate::{Live, Session, notice};

const WATCHER_PATIENCE: Duration = Duration::from_secs(3);

impl Session {
    pub(crate) fn can_ask(&self) -> bool {
        !self.info.inputs.headless && !self.policy().audit_only() && self.policy().permits_grants()
    }

    /// For a connection or request that can wait. `is_bounded` is the broker's word for it.
    pub fn consult(&self, refusal: &Refusal, is_bounded: bool) -> Standing {
        let live = &mut *self.live.lock();
        let wish = self.wish_for(live, refusal, Once::Call).filter(|_| !self.is_background(live, refusal));
        wish.map_or(Standing::Refused, |wish| {
            self.put(live, Wish { is_bounded: is_bounded || wish.is_bounded, ..wish })
        })
    }

    pub(crate) fn put(&self, live: &mut Live, wish: Wish) -> Standing {
        // Not by inclusion: `package:*` does not cover all that the broker asks about.
        if wish
            .grant
            .as_ref()
            .is_some_and(|wanted| self.grants(live).iter().any(|grant| grant.destination == *wanted))
        {
            return Standing::Granted;
        }
        if let Some(standing) = live
            .questions
            .standing(&wish.key)
            .or((live.ended.is_some() || !self.can_ask()).then_some(Standing::Refused))
        {
            return standing;
        }
        let labels = live.history.labels_of_content();
        let can_leak = labels.contains(&Label::UNTRUSTED) && labels.len() > 1;
        let has_once =
            wish.once == Once::Request || wish.once != Once::NotOffered && self.info.agent.is_some();
        let choices = match &wish.grant {
            Some(Destination::Development { .. }) => vec![Choice::Always, Choice::Session],
            // In a policy, the grant of a file would also take its label away.
            Some(Destination::File(_)) => vec![Choice::Session],
            Some(_) if has_once => vec![Choice::Once, Choice::Session, Choice::Always],
            Some(_) => vec![Choice::Session, Choice::Always],
            None => vec![Choice::Once],
        };
        let to_type = match &wish.grant {
            Some(Destination::Development { path, .. }) => plain(path.display()),
            Some(grant) => grant.to_string(),
            None => "yes".into(),
        };
        // People know git, and not its helpers.
        let name =
            Some(&*wish.refusal.program).filter(|name| !name.starts_with("git-remote-")).unwrap_or("git");
        let asker = program(&live.redactor.redact_name(name));
        let question = Question {
            session: self.id().into(),
            id: 0,
            text: format!("{asker} wants to {}.\n{}", wish.what, notice::readings(&live.history.sources)),
            choices: [choices, vec![Choice::No]].concat(),
            to_type: Some(to_type).filter(|_| can_leak && !wish.is_bounded),
        };
        live.questions.add(Waiting { wish, question, labels });
        self.show(live);
        Standing::Waiting
    }

    /// The kernel has refused it already, so after a yes the command has to be run again.
    pub(crate) fn ask_afterwards(&self, live: &mut Live, refusal: &Refusal) {
        let has_waited = matches!(refusal.target, Target::Service { .. } | Target::Host { port: None, .. });

        if live.questions.has_asker
            && live.questions.takes_more()
            && !has_waited
            && let Some(wish) = self.wish_for(live, refusal, Once::Retry)
        {
            self.put(live, wish);
        }
    }

    fn show(&self, live: &Live) {
        let question = live.questions.shown().map(|waiting| waiting.question.clone());
        self.question.send_if_modified(|shown| std::mem::replace(shown, question.clone()) != question);
    }

    /// The question that is waiting. With `is_watcher`, someone is looking on from outside.
    pub fn question(&self, is_watcher: bool) -> Option<Question> {
        if is_watcher
            && self.can_ask()
            && let Some(mut live) = self.live.try_lock()
        {
            live.questions.watched_until = Some(Instant::now() + WATCHER_PATIENCE);
        }
        self.question.borrow().clone()
    }

    pub fn question_changes(&self) -> watch::Receiver<Option<Question>> {
        self.question.subscribe()
    }

    /// `process` has to be the very one that the agent started for it. [`Self::asker_leaves`] must follow.
    pub fn asker_joins(&self, process: Process) -> Result<watch::Receiver<Option<Question>>> {
        let live = &mut *self.live.lock();
        let identity = process.identity()?;
        let is_asker = live
            .history
            .servers
            .iter()
            .any(|(server, place)| *server == identity && self.info.setup.servers[*place].name == ASKER);
        let mut binaries =
            own_binary().into_iter().chain(self.info.launcher.map(|run| Process(run.pid).executable()));
        // After an upgrade, the kernel adds " (deleted)" to the name.
        let is_ours = binaries.any(|binary| {
            process.executable().to_string_lossy().trim_end_matches(" (deleted)")
                == binary.to_string_lossy().trim_end_matches(" (deleted)")
        });
        ensure!(!self.info.setup.has_form_hooks, "a hook could answer in the person's place");
        ensure!(is_ours && is_asker, "only the agent can start the process that asks");
        ensure!(self.can_ask(), "this session asks no questions");
        ensure!(!std::mem::replace(&mut live.questions.has_asker, true), "another process asks already");

        Ok(self.question.subscribe())
    }

    pub fn asker_leaves(&self) {
        self.live.lock().questions.has_asker = false;
    }

    pub fn answer(&self, response: &Response) -> Result<()> {
        let mut live = self.live.lock();
        let question =
            live.questions.shown().map(|waiting| &waiting.question).filter(|it| it.id == response.id);
        let question = question.context("that question is no longer waiting")?;
        let is_meant = question.choices.contains(&response.choice)
            && question.to_type.as_ref().is_none_or(|text| text == response.typed.trim());
        if !is_meant && response.choice != Choice::No && !response.typed.trim().is_empty() {
            live.questions.ask_again();
            self.show(&live);
            return Ok(());
        }
        let lasting = self.settle(&mut live, if is_meant { response.choice } else { Choice::No })?;
        drop(live);
        ensure!(
            is_meant || response.choice == Choice::No,
            "that was not the text to type, so the answer was no"
        );
        let remembered = lasting
            .map(|grant| Reader::new(&self.info.user).remember(&self.info.inputs.workspace, grant))
            .transpose();
        remembered.map(drop).context("your answer holds for this session only")
    }

    /// Gives the grant that is to be kept for later sessions.
    fn settle(&self, live: &mut Live, choice: Choice) -> Result<Option<Grant>> {
        let Waiting { wish, labels, .. } = live.questions.settle(choice).context("no question is waiting")?;
        self.show(live);
        let Refusal { program, target, .. } = wish.refusal;
        self.log(Entry::Question {
            program: live.redactor.redact_name(&program),
            target: target.map_text(|text| live.redactor.redact(text)),
            answer: choice,
        });
        if wish.key == REVIEW && choice != Choice::No {
            self.take_as_reviewed(live)?;
        }
        let Some(destination) = wish.grant.filter(|_| choice != Choice::No) else { return Ok(None) };
        let only_labels = Some(labels).filter(|_| !matches!(destination, Destination::Development { .. }));
        let grant = Grant { destination, until: None, only_labels };
        match (choice, wish.once) {
            (Choice::Once, Once::Request) => return Ok(None),
            (Choice::Once, once) => {
                live.news.granted.push(grant.destination.clone());
                live.questions.once.push((grant, if once == Once::Retry { 2 } else { 1 }));
                return self.record_work(live).and(self.enforce(live)).map(|()| None);
            }
            _ => self.add_grant(live, grant.clone(), self.info.user.uid)?,
        }
        self.forget_development_secret(live)?;
        Ok(Some(grant).filter(|_| choice == Choice::Always))
    }

    /// No answer in time, or nobody left to give one, is a no.
    pub(crate) fn expire_questions(&self, live: &mut Live) -> Result<()> {
        while live.questions.is_overdue() {
            self.settle(live, Choice::No)?;
        }
        Ok(())
    }

    /// Drops the question that is shown, if a grant from outside has answered it.
    pub(crate) fn withdraw_if_granted(&self, live: &mut Live, granted: &Destination) {
        if live
            .questions
            .shown()
            .and_then(|waiting| waiting.wish.grant.as_ref())
            .is_some_and(|wanted| granted.includes(wanted))
        {
            live.questions.settle(Choice::Session);
            self.show(live);
        }
    }
}
