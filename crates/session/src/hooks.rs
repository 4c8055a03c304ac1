//! Answers what the agent's hook layer reports.
//!
//! A shell can send these messages too. Whatever could widen anything, such as remembering a URL
//! as the user's own, is done only for an `authentic` one.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use taint_agents::Agent;
use taint_agents::claude::shell::has_prefix;
use taint_agents::event::{Answer, Call, Decision, Event, HookReport, UNREPORTED_END};
use taint_agents::notice::PREFIX;
use taint_credentials::Credential;
use taint_policy::{Act, Action, CallVerdict, Destination, Fired, Open, OpenVerdict, Timing, mentions};
use taint_rules::{Role, State};
use taint_services::secrets::Secrets;
use taint_store::labels::Durability;
use taint_system::file::{FileId, expand_home};
use taint_system::process::Environment;
use taint_system::text::{list, plain, quoted, visible};
use taint_wire::backend::Mechanism;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::{Grant, Source};

use crate::{Live, Session, Standing, notice, taintguard};

const MOST_PENDING: usize = 256;
const MOST_MENTIONS: usize = 1024;
/// What sudo prints under seccomp.
const SUDO_FAILURE: &str = "\"no new privileges\" flag";
const SUDO_ADVICE: &str =
    "sudo cannot work in this session, so the user has to run that command in another terminal";
/// Stands for a call id where the user named a file.
const BY_USER: &str = "";

fn sources_of(call: &Call, fired: Vec<Fired>) -> Vec<Source> {
    let sources = Source::of_rules(fired, &quoted(&call.name)).into_iter();
    sources.map(|source| Source { call: Some(plain(&call.id)), ..source }).collect()
}

impl Session {
    pub fn answer_hook(&self, report: &HookReport, authentic: bool) -> Result<Answer> {
        report.check_limits()?;
        self.live.lock().is_heard = true;
        if authentic {
            self.join_conversation(report)?;
        }
        if !matches!(report.event, Event::Other) {
            self.inherit_work()?;
        }
        if self.policy().follows_taintguard()
            && let Some(log) = taintguard::read_log(&self.info.user, report)
        {
            let sources = self.live.lock().followed.new_sources(&self.policy(), &log);
            self.add_labels(sources)?;
        }
        if !matches!(&report.event, Event::BeforeTool { call } if call.id == UNREPORTED_END) {
            let due = self.live.lock().history.pending.remove(UNREPORTED_END);
            self.add_labels(due.unwrap_or_default())?;
        }
        let mut answer = Answer::default();
        let mut hint = None;
        match &report.event {
            Event::Prompt { text } => hint = self.prompted(text, &report.folder, authentic)?,
            Event::BeforeTool { call } => {
                // This call may carry the output of one whose end went unreported.
                if report.agent.profile().silent_on_failure && self.live.lock().launches.has_calls() {
                    self.add_pending_labels()?;
                }
                answer = self.before_tool(call, &report.folder, authentic)?
            }
            Event::AfterTool { call, failed, output, digest } => {
                answer.is_waiting = self.after_tool(call, *failed, output, digest, authentic)?;
                if call.is_shell() && !answer.is_waiting && output.contains(SUDO_FAILURE) {
                    self.tell_user(vec![SUDO_ADVICE.into()]);
                    hint = Some(format!("{PREFIX} {SUDO_ADVICE}."));
                }
            }
            Event::BeforeModel if !self.has_open_calls() => {}
            Event::BeforeModel | Event::Unreadable => self.settle_pending()?,
            Event::Start { resumed } => self.conversation_starts(*resumed),
            Event::Other => {}
        }
        if answer.is_waiting {
            return Ok(answer);
        }
        let is_heard = match report.event {
            Event::BeforeTool { .. } => !report.agent.profile().deaf_before_tools,
            Event::BeforeModel | Event::Unreadable | Event::Other => false,
            _ => true,
        };
        if is_heard {
            let live = &mut *self.live.lock();
            let state = self.state_of(live);
            let granted: Vec<_> = self.grants(live).into_iter().map(|grant| grant.destination).collect();
            let notice = live
                .news
                .take(self.id(), state, &live.history.sources, &granted)
                .filter(|_| !self.policy().audit_only());
            (answer.for_model, answer.for_user) =
                notice.map_or((None, None), |notice| (Some(notice.for_model), notice.for_user));
            let warnings = live.warnings.drain(..).map(|warning| format!("{} {warning}.", PREFIX));
            answer.for_user =
                warnings.chain(answer.for_user).reduce(|first, second| format!("{first}\n{second}"));
        }
        answer.for_model =
            answer.for_model.into_iter().chain(hint).reduce(|first, second| format!("{first} {second}"));
        Ok(answer)
    }

    /// Learns how the agent is wired from the environment that it has given its hook.
    pub fn saw_hook(&self, agent: Agent, environment: &Environment) {
        let live = &mut *self.live.lock();
        live.has_prefix = agent == Agent::Claude && has_prefix(environment);
        live.can_skip_hook = agent.can_skip_hook(environment);
    }

    fn has_open_calls(&self) -> bool {
        let live = self.live.lock();
        !live.history.pending.is_empty() || live.launches.has_calls()
    }

    pub(crate) fn named_credentials<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        folder: &Path,
    ) -> Vec<(FileId, Arc<Credential>)> {
        let files: Vec<_> = self.info.user.with_rights(|| {
            names.filter_map(|name| FileId::at(expand_home(name, folder, &self.info.user.home))).collect()
        });
        files.into_iter().filter_map(|file| Some((file, self.inventory.get(file)?))).collect()
    }

    /// Lets the agent open the credentials that a prompt mentions. Returns those that were new.
    pub fn user_mentions(&self, text: &str, folder: &Path) -> Vec<Arc<Credential>> {
        let mut named = self.named_credentials(mentions(text).take(MOST_MENTIONS), folder);
        let live = &mut *self.live.lock();
        named.retain(|(file, _)| live.named.insert(*file, BY_USER.into()).is_none());
        named.into_iter().map(|(_, credential)| credential).collect()
    }

    fn prompted(&self, text: &str, folder: &Path, authentic: bool) -> Result<Option<String>> {
        self.add_labels(Source::of_rules(self.policy().fired_by_prompt(text), "the prompt"))?;
        // What writes a wrapped agent's prompts is a tool, which the other tools can steer.
        if !authentic || self.info.is_wrapped && self.state() != State::Clean {
            return Ok(None);
        }
        self.live.lock().memory.saw_prompt(text);
        let mut live = self.live.lock();
        live.questions.person_prompts();
        self.call_ends_work(&mut live, None);
        self.narrowed.send_modify(|times| *times += 1);
        self.enforce(&mut live)?;
        drop(live);
        // The agent opens a mentioned file before it reports the prompt, when nothing sets that
        // open apart from its own diffing.
        let missed = self.user_mentions(text, folder);
        let names = list(missed.iter().map(|credential| quoted(credential.path.display())), ", ");
        let hint = format!(
            "{} the user mentioned the credential {names}, which was not attached. Read it if the task needs it; that adds the label secret.",
            PREFIX
        );
        Ok((!missed.is_empty() && self.state() != State::Restricted).then_some(hint))
    }

    fn before_tool(&self, call: &Call, folder: &Path, authentic: bool) -> Result<Answer> {
        let named = self.named_credentials(call.mentioned_paths(), folder);
        self.names_ready.wait();
        let mut guard = self.live.lock();
        let live = &mut *guard;
        live.has_had_call = true;
        // Nothing runs while an earlier label is unenforced or unstored.
        self.hold(live, Vec::new())?;
        // Claude Code drops a form that comes while it is starting.
        if authentic
            && live.questions.has_asker
            && self.wish_to_review(live).is_some_and(|wish| self.put(live, wish) == Standing::Waiting)
        {
            return Ok(Answer { is_waiting: true, ..Answer::default() });
        }
        if call.name.starts_with("mcp__") && self.may_write_to_origin(live) {
            self.learn_readable_secrets(live);
        }
        let mut verdict = self.judge_call(live, call, &named);
        if verdict.action != Action::Deny
            && let Some(path) = self.closed_write(live, call, folder)
        {
            let Some(refusal) = self.refuse_write(live, path, authentic) else {
                return Ok(Answer { is_waiting: true, ..Answer::default() });
            };
            verdict = refusal;
        }
        let cannot_ask =
            self.info.inputs.headless || self.info.agent.is_some_and(|agent| agent.profile().cannot_ask);
        let is_asked = verdict.action == Action::Ask && authentic && live.questions.has_asker;
        let decision = match verdict.action {
            Action::Ask if is_asked => match self.ask_about_call(live, call, &verdict) {
                Standing::Waiting => return Ok(Answer { is_waiting: true, ..Answer::default() }),
                Standing::Granted => Decision::Pass,
                Standing::Refused => Decision::Deny,
            },
            _ if self.policy().audit_only() => Decision::Pass,
            Action::Allow | Action::Audit => Decision::Pass,
            Action::Ask if !cannot_ask => Decision::Ask,
            Action::Ask | Action::Deny => Decision::Deny,
        };

        if verdict.action != Action::Allow && !(is_asked && decision == Decision::Pass) {
            let target = Target::Tool { name: plain(&call.name), rule: verdict.rule.clone() };
            let refusal = Refusal { pid: self.info.leader.pid, program: self.info.command.clone(), target };
            self.count(live, refusal, &verdict.rule, Some(&plain(&call.id)), decision == Decision::Deny);
        }
        let answer = self.explain(live, call, &verdict, decision);
        if decision == Decision::Deny {
            return Ok(answer);
        }

        let held_labels = live.history.labels();
        let fired =
            |timing| sources_of(call, self.policy().fired_with(&call.as_tool(), timing, &live.memory));
        let (mut attempted, mut expected) = (fired(Timing::Attempt), fired(Timing::Any));
        attempted.extend(self.token_source(live).filter(|_| call.is_shell()));
        expected.retain(|source| !held_labels.contains(&source.label));
        if live.history.pending.len() >= MOST_PENDING {
            attempted.append(&mut expected);
        }
        if !expected.is_empty() {
            let pending = live.history.pending.entry(plain(&call.id)).or_default();
            // An id can come any number of times.
            pending.retain(|earlier| expected.iter().all(|source| source.label != earlier.label));
            pending.extend(expected);
            self.store(live, Durability::Crash)?;
        }
        live.launches.call_starts(&call.id, &call.name);
        self.call_starts_work(live, call)?;
        for (file, credential) in named {
            live.named.entry(file).or_insert_with(|| call.id.clone());
            // The kernel lets the agent have its login file, so the label has to come from here.
            if let Some(OpenVerdict::Adds(label)) = self.login_verdict(live, file, &credential) {
                live.secret_origins.insert(None);
                self.take_credential(live, &credential, label, &call.name)?;
            }
        }
        if let Some(endpoint) = call.fetches().filter(|_| authentic) {
            live.reach.open_fetch(&call.id, endpoint);
            self.enforce(live)?;
        }
        drop(guard);
        self.add_labels(attempted).map(|()| answer)
    }

    fn ask_about_call(&self, live: &mut Live, call: &Call, verdict: &CallVerdict) -> Standing {
        let settles = |grant: &Destination| {
            self.policy()
                .judge_with(
                    &call.as_tool(),
                    &live.history.labels(),
                    &live.memory,
                    std::slice::from_ref(grant),
                )
                .action
                < Action::Ask
        };
        let grant = Destination::for_call(&call.as_tool()).filter(settles);
        self.put(
            live,
            self.wish_to_call(call, &verdict.rule, &plain(verdict.reason.trim_end_matches('.')), grant),
        )
    }

    fn judge_call(&self, live: &mut Live, call: &Call, named: &[(FileId, Arc<Credential>)]) -> CallVerdict {
        let deny = |rule: &str, reason: &str| CallVerdict {
            action: Action::Deny,
            rule: rule.into(),
            reason: reason.into(),
        };
        for (file, credential) in named {
            if let Some(OpenVerdict::Refused { rule }) = self.login_verdict(live, *file, credential) {
                return deny(rule, "it names the agent's login file");
            }
        }
        let state = self.state_of(live);

        let is_unplaced = call.is_shell() && call.writes().any(|name| !name.starts_with('/'));
        if is_unplaced && self.state_of(live) != State::Clean {
            return deny(
                "protected-path",
                "a patch in a shell command has to name its files by absolute paths",
            );
        }
        if call.is_shell() && call.input["command"].as_str().is_some_and(|line| self.would_pose(line)) {
            return deny("posing", "the command would pass for the agent's hook or one of its MCP servers");
        }
        if call.is_shell() && live.can_skip_hook && state != State::Clean {
            return deny(
                "fragile-hook",
                "a command could make this agent skip its hooks, unless it is started with `taint-agent run`",
            );
        }
        let has_gap =
            self.info.launcher.is_none() && self.info.mechanisms.doors == Mechanism::None && !live.has_prefix;
        if call.is_shell() && has_gap && self.state_of(live) == State::Restricted {
            return deny(
                "doors-open",
                "this kernel cannot close every way out of a shell unless the agent is started with `taint-agent run`",
            );
        }
        let granted: Vec<_> = self.grants(live).into_iter().map(|grant| grant.destination).collect();
        let verdict =
            self.policy().judge_granted(&call.as_tool(), &live.history.labels(), &live.memory, &granted);
        if verdict.action == Action::Allow
            && state == State::Restricted
            && call.name.starts_with("mcp__")
            && self.may_write_to_origin(live)
            && Secrets::new(live.redactor.values()).are_in(call.input.to_string().as_bytes())
        {
            return deny("service", "its arguments hold a credential");
        }
        verdict
    }

    fn may_write_to_origin(&self, live: &Live) -> bool {
        let is_for_origin = |grant: &Grant| {
            matches!(grant.destination, Destination::Service(Act::Push | Act::Pr | Act::Comment))
        };
        self.grants(live).iter().any(is_for_origin)
    }

    /// The verdict on the agent reading its own login file for a tool call.
    fn login_verdict(&self, live: &Live, file: FileId, credential: &Credential) -> Option<OpenVerdict> {
        self.is_login_file(credential).then(|| {
            let Credential { path, kind, tracked, .. } = credential;
            let (executable, kept) = (Path::new(""), self.is_kept(live, file, credential));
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
            self.verdict_on(live, &open)
        })
    }

    fn explain(&self, live: &Live, call: &Call, verdict: &CallVerdict, decision: Decision) -> Answer {
        let (tool, holdings) =
            (quoted(live.redactor.redact(&call.name)), notice::holdings(&live.history.sources));
        let why = format!("{} (rule {})", plain(verdict.reason.trim_end_matches('.')), plain(&verdict.rule));
        let reason = match decision {
            Decision::Pass => return Answer::default(),
            Decision::Ask if self.policy().has_task() => format!(
                "{} {holdings} {tool} needs your approval: {why}. Its arguments: {}",
                PREFIX,
                visible(&call.input.to_string())
            ),
            Decision::Ask => format!("{} {holdings} {tool} needs your approval: {why}.", PREFIX),
            Decision::Deny => format!(
                "{} {holdings} Refused {tool}: {why}. Do not try another route: if the task needs it, tell the user.",
                PREFIX
            ),
        };
        Answer { decision, reason: Some(reason), ..Answer::default() }
    }

    /// Returns whether the result has to wait for an answer.
    fn after_tool(
        &self,
        call: &Call,
        failed: bool,
        output: &str,
        digest: &str,
        authentic: bool,
    ) -> Result<bool> {
        let timing = if failed { Timing::Failure } else { Timing::Success };
        let fired = self.policy().fired_with(&call.as_tool(), timing, &self.live.lock().memory);
        self.add_labels(
            sources_of(call, fired)
                .into_iter()
                .map(|source| Source { digest: Some(plain(digest)), ..source })
                .collect(),
        )?;
        if !authentic {
            return Ok(false);
        }
        let live = &mut *self.live.lock();
        if live.questions.has_asker && live.questions.shown().is_some() {
            return Ok(true);
        }
        if (call.is_shell() || call.writes().next().is_some()) && live.questions.call_ends() {
            self.narrowed.send_modify(|times| *times += 1);
        }
        // The agent has asked by itself, and the person has agreed.
        live.history.refusals.retain(|tally| {
            tally.enforced
                || self.policy().audit_only()
                || tally.call != Some(plain(&call.id))
                || tally.count > 1
        });
        live.memory.saw_result(&self.policy(), &call.as_tool(), output);
        live.named.retain(|_, naming_call| *naming_call != call.id);
        live.launches.call_ends(&call.id);
        self.call_ends_work(live, Some(&call.id));
        live.reach.close_fetch(&call.id);
        if live.history.pending.remove(&plain(&call.id)).is_some() {
            self.store(live, Durability::Crash)?;
        }
        self.enforce(live).map(|()| false)
    }
}
