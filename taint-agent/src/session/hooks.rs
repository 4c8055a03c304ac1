//! Answers what the agent's hook layer reports.
//!
//! A shell can send these messages too. Whatever could widen anything, such as remembering a URL
//! as the user's own, is done only for an `authentic` one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::record::Source;
use super::{Progress, Session, notice};
use crate::credentials::Credential;
use crate::enforce::Mechanism;
use crate::enforce::refusal::{Refusal, Target};
use crate::hook::event::{Answer, Call, Decision, Event, Report};
use crate::policy::{Action, Fired, Open, OpenVerdict, Role, State, Timing, ToolCall, Verdict, mentions};
use crate::store::Durability;
use crate::system::file::FileId;
use crate::text::{list, plain, quoted, visible};

const MOST_PENDING: usize = 256;
const MOST_MENTIONS: usize = 1024;
/// Stands for a call id where the user named a file.
const BY_USER: &str = "";

impl Call {
    fn as_tool(&self) -> ToolCall<'_> {
        ToolCall { name: &self.name, input: &self.input }
    }

    fn sources(&self, fired: Vec<Fired>) -> Vec<Source> {
        let sources = sources(fired, &quoted(&self.name)).into_iter();
        sources.map(|source| Source { call: Some(plain(&self.id)), ..source }).collect()
    }
}

fn sources(fired: Vec<Fired>, from: &str) -> Vec<Source> {
    fired
        .iter()
        .flat_map(|Fired { rule, labels }| {
            labels.iter().map(move |label| Source::new(label.clone(), rule, from))
        })
        .collect()
}

impl Session {
    pub fn answer_hook(&self, report: &Report, authentic: bool) -> Result<Answer> {
        self.inventory.catch_up();
        if authentic {
            self.join_conversation(report)?;
        }
        self.follow_taintguard(report)?;
        let mut answer = Answer::default();
        let mut hint = None;
        match &report.event {
            Event::Prompt { text } => hint = self.prompted(text, &report.folder, authentic)?,
            Event::BeforeTool { call } => {
                // This call may carry the output of one whose end went unreported.
                if report.agent.profile().silent_on_failure && self.progress.lock().launches.has_calls() {
                    self.add_pending_labels()?;
                }
                answer = self.before_tool(call, &report.folder, authentic)?
            }
            Event::AfterTool { call, failed, output, digest } => {
                self.after_tool(call, *failed, output, digest, authentic)?
            }
            Event::BeforeModel if !self.has_open_calls() => {}
            Event::BeforeModel | Event::Unreadable => self.settle_pending()?,
            Event::Start { resumed } => self.conversation_starts(*resumed),
            Event::Other => {}
        }
        let is_heard = match report.event {
            Event::BeforeTool { .. } => !report.agent.profile().deaf_before_tools,
            Event::BeforeModel | Event::Unreadable | Event::Other => false,
            _ => true,
        };
        if is_heard {
            let progress = &mut *self.progress.lock();
            let state = self.state_of(progress);
            let notice =
                progress.news.take(self.id(), state, &progress.ledger.sources, self.policy.audit_only());
            (answer.for_model, answer.for_user) =
                notice.map_or((None, None), |notice| (Some(notice.for_model), notice.for_user));
            let warnings =
                progress.warnings.drain(..).map(|warning| format!("{} {warning}.", notice::PREFIX));
            answer.for_user =
                warnings.chain(answer.for_user).reduce(|first, second| format!("{first}\n{second}"));
        }
        answer.for_model =
            answer.for_model.into_iter().chain(hint).reduce(|first, second| format!("{first} {second}"));
        Ok(answer)
    }

    fn has_open_calls(&self) -> bool {
        let progress = self.progress.lock();
        !progress.ledger.pending.is_empty() || progress.launches.has_calls()
    }

    /// The file that a tool call in `folder` means by `name`.
    pub(super) fn named_path(&self, name: &str, folder: &Path) -> PathBuf {
        name.strip_prefix("~/").map_or_else(|| folder.join(name), |rest| self.origin.user.home.join(rest))
    }

    pub(super) fn named_credentials<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        folder: &Path,
    ) -> Vec<(FileId, Arc<Credential>)> {
        let files: Vec<_> = self
            .origin
            .user
            .with_rights(|| names.filter_map(|name| FileId::at(self.named_path(name, folder))).collect());
        files.into_iter().filter_map(|file| Some((file, self.inventory.get(file)?))).collect()
    }

    /// Lets the agent open the credentials that a prompt mentions. Returns those that were new.
    pub fn user_mentions(&self, text: &str, folder: &Path) -> Vec<Arc<Credential>> {
        let mut named = self.named_credentials(mentions(text).take(MOST_MENTIONS), folder);
        let progress = &mut *self.progress.lock();
        named.retain(|(file, _)| progress.named.insert(*file, BY_USER.into()).is_none());
        named.into_iter().map(|(_, credential)| credential).collect()
    }

    fn prompted(&self, text: &str, folder: &Path, authentic: bool) -> Result<Option<String>> {
        self.add_labels(sources(self.policy.fired_by_prompt(text), "the prompt"))?;
        if !authentic {
            return Ok(None);
        }
        self.progress.lock().memory.saw_prompt(text);
        // The agent opens a mentioned file before it reports the prompt, when nothing sets that
        // open apart from its own diffing.
        let missed = self.user_mentions(text, folder);
        let names = list(missed.iter().map(|credential| quoted(credential.path.display())), ", ");
        let hint = format!(
            "{} the user mentioned the credential {names}, which was not attached. Read it if the task needs it; that adds the label secret.",
            notice::PREFIX
        );
        Ok((!missed.is_empty() && self.state() != State::Restricted).then_some(hint))
    }

    fn before_tool(&self, call: &Call, folder: &Path, authentic: bool) -> Result<Answer> {
        let named = self.named_credentials(call.mentioned_paths(), folder);
        self.names_ready.wait();
        let mut guard = self.progress.lock();
        let progress = &mut *guard;
        // Nothing runs while an earlier label is unenforced or unstored.
        self.hold(progress, Vec::new())?;
        let verdict = self.judge_call(progress, call, folder, &named);
        let cannot_ask =
            self.origin.inputs.headless || self.origin.agent.is_some_and(|agent| agent.profile().cannot_ask);
        let decision = match verdict.action {
            _ if self.policy.audit_only() => Decision::Pass,
            Action::Allow | Action::Audit => Decision::Pass,
            Action::Ask if !cannot_ask => Decision::Ask,
            Action::Ask | Action::Deny => Decision::Deny,
        };
        if verdict.action != Action::Allow {
            let target = Target::Tool { name: plain(&call.name), rule: verdict.rule.clone() };
            let refusal =
                Refusal { pid: self.origin.leader.pid, program: self.origin.command.clone(), target };
            self.count(progress, refusal, &verdict.rule, Some(&plain(&call.id)), decision == Decision::Deny);
        }
        let answer = self.explain(progress, call, &verdict, decision);
        if decision == Decision::Deny {
            return Ok(answer);
        }

        let held = progress.ledger.labels();
        let fired = |timing| call.sources(self.policy.fired_with(&call.as_tool(), timing, &progress.memory));
        let (mut attempted, mut expected) = (fired(Timing::Attempt), fired(Timing::Success));
        attempted.extend(self.token_source(progress).filter(|_| call.is_shell()));
        expected.retain(|source| !held.contains(&source.label));
        if progress.ledger.pending.len() >= MOST_PENDING {
            attempted.append(&mut expected);
        }
        if !expected.is_empty() {
            progress.ledger.pending.entry(plain(&call.id)).or_default().extend(expected);
            self.store(progress, Durability::Crash)?;
        }
        progress.launches.call_starts(&call.id, &call.name);
        for (file, credential) in named {
            progress.named.entry(file).or_insert_with(|| call.id.clone());
            // The kernel lets the agent have its login file, so the label has to come from here.
            if let Some(OpenVerdict::Adds(label)) = self.login_verdict(progress, file, &credential) {
                self.take_credential(progress, &credential, label, &call.name)?;
            }
        }
        if let Some(endpoint) = call.fetches().filter(|_| authentic) {
            progress.reach.open_fetch(&call.id, endpoint);
            self.enforce(progress)?;
        }
        drop(guard);
        self.add_labels(attempted).map(|()| answer)
    }

    fn judge_call(
        &self,
        progress: &Progress,
        call: &Call,
        folder: &Path,
        named: &[(FileId, Arc<Credential>)],
    ) -> Verdict {
        let deny = |rule: &str, reason: &str| Verdict {
            action: Action::Deny,
            rule: rule.into(),
            reason: reason.into(),
        };
        for (file, credential) in named {
            if let Some(OpenVerdict::Refused { rule }) = self.login_verdict(progress, *file, credential) {
                return deny(rule, "it names the agent's login file");
            }
        }
        if call.writes().any(|name| self.is_behind_door(self.state_of(progress), name, folder)) {
            return deny(
                "protected-path",
                "the file runs later, is published, or configures the agent or its guard",
            );
        }
        let is_unplaced = call.is_shell() && call.writes().any(|name| !name.starts_with('/'));
        if is_unplaced && self.state_of(progress) != State::Clean {
            return deny(
                "protected-path",
                "a patch in a shell command has to name its files by absolute paths",
            );
        }
        if call.is_shell() && call.input["command"].as_str().is_some_and(|line| self.would_pose(line)) {
            return deny("posing", "the command would pass for the agent's hook or one of its MCP servers");
        }
        let has_gap = self.origin.launcher.is_none() && self.origin.mechanisms.doors == Mechanism::None;
        if call.is_shell() && has_gap && self.state_of(progress) == State::Restricted {
            return deny(
                "doors-open",
                "this kernel cannot close every way out of a shell unless the agent is started with `taint-agent run`",
            );
        }
        let granted: Vec<_> = progress.ledger.grants.iter().map(|grant| grant.destination.clone()).collect();
        self.policy.judge_with(&call.as_tool(), &progress.ledger.labels(), &progress.memory, &granted)
    }

    /// The verdict on the agent reading its own login file for a tool call.
    fn login_verdict(
        &self,
        progress: &Progress,
        file: FileId,
        credential: &Credential,
    ) -> Option<OpenVerdict> {
        self.is_login_file(&credential.path).then(|| {
            let Credential { path, kind, tracked, .. } = credential;
            let (executable, kept) = (Path::new(""), self.is_kept(progress, file, credential));
            let open = Open {
                path,
                kind,
                tracked: *tracked,
                role: Role::Agent,
                executable,
                arguments: &[],
                own: false,
                named: true,
                kept,
                write_only: false,
            };
            self.verdict_on(progress, &open)
        })
    }

    fn explain(&self, progress: &Progress, call: &Call, verdict: &Verdict, decision: Decision) -> Answer {
        let (tool, holdings) =
            (quoted(progress.redactor.redact(&call.name)), notice::holdings(&progress.ledger.sources));
        let why = format!("{} (rule {})", plain(verdict.reason.trim_end_matches('.')), plain(&verdict.rule));
        let reason = match decision {
            Decision::Pass => return Answer::default(),
            Decision::Ask if self.policy.has_task() => format!(
                "{} {holdings} {tool} needs your approval: {why}. Its arguments: {}",
                notice::PREFIX,
                visible(&call.input.to_string())
            ),
            Decision::Ask => format!("{} {holdings} {tool} needs your approval: {why}.", notice::PREFIX),
            Decision::Deny => format!(
                "{} {holdings} Refused {tool}: {why}. Do not try another route: if the task needs it, tell the user.",
                notice::PREFIX
            ),
        };
        Answer { decision, reason: Some(reason), ..Answer::default() }
    }

    fn after_tool(
        &self,
        call: &Call,
        failed: bool,
        output: &str,
        digest: &str,
        authentic: bool,
    ) -> Result<()> {
        let timing = if failed { Timing::Failure } else { Timing::Success };
        let fired = self.policy.fired_with(&call.as_tool(), timing, &self.progress.lock().memory);
        self.add_labels(
            call.sources(fired)
                .into_iter()
                .map(|source| Source { digest: Some(plain(digest)), ..source })
                .collect(),
        )?;
        if !authentic {
            return Ok(());
        }
        let progress = &mut *self.progress.lock();
        progress.memory.saw_result(&self.policy, &call.as_tool(), output);
        progress.named.retain(|_, naming_call| *naming_call != call.id);
        progress.launches.call_ends(&call.id);
        progress.reach.close_fetch(&call.id);
        if progress.ledger.pending.remove(&plain(&call.id)).is_some() {
            self.store(progress, Durability::Crash)?;
        }
        self.enforce(progress)
    }
}
