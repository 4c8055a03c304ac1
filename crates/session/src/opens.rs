//! Judges the open of a credential: gathers the facts, asks the policy, and adds the label or counts the refusal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use taint_credentials::{Credential, opener};
use taint_policy::{Destination, Label, Open, OpenVerdict};
use taint_rules::{Access, Role, State};
use taint_system::file::FileId;
use taint_system::process::Process;
use taint_system::text::quoted;
use taint_wire::audit::Use;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::{Grant, Source};

use crate::{Live, Session};

/// A process that is waiting to open a credential.
pub struct Opening<'a> {
    pub process: Process,
    pub role: Role,
    pub file: FileId,
    pub credential: &'a Credential,
    pub write_only: bool,
}

impl Session {
    /// Whether the open may go on. By then any label that it brings is enforced.
    pub fn judge_open(&self, opening: &Opening) -> Result<Access> {
        let &Opening { process, role, file, credential, write_only } = opening;
        if role == Role::Agent && self.is_login_file(credential) {
            return Ok(Access::Allow);
        }
        // Once a label is held, the index may say whatever an attacker wants.
        let may_be_forged = self.state() != State::Clean;
        let tracked = credential.tracked
            || (credential.appeared || !may_be_forged)
                && self.inventory.is_tracked_now(file, credential, may_be_forged);
        if tracked && credential.fixture_if_tracked {
            return Ok(Access::Allow);
        }
        let (program, executable, arguments) = (process.name(), process.executable(), process.arguments());
        let in_arguments =
            role != Role::Agent && opener::arguments_name(process, &self.info.user, &arguments, file);

        self.names_ready.wait();
        let mut guard = self.live.lock();
        let live = &mut *guard;
        // As it is at this open, since it may be changed before the person answers.
        let values = self
            .development_values(&credential.path)
            .filter(|_| self.info.user.with_rights(|| FileId::at(&credential.path)) == Some(file));
        if self.is_accepted(live, &values) {
            return Ok(Access::Allow);
        }
        // The agent takes the token for its own requests. The model sees none of it.
        if program == "gh" && credential.kind.id() == "code-host" && live.launches.is_helper(process) {
            return Ok(Access::allow_if(
                self.state_of(live) != State::Restricted || self.policy().audit_only(),
            ));
        }
        let asked_for = role != Role::Tool && live.named.contains_key(&file);
        let open = Open {
            path: &credential.path,
            kind: &credential.kind,
            tracked,
            role,
            executable: &executable,
            arguments: &arguments,
            own: role == Role::Server && !asked_for && self.is_servers_own(live, process, &credential.path),
            named: asked_for || in_arguments,
            kept: self.is_kept(live, file, credential),
            write_only,
        };
        let is_answer = |grant: &Grant| {
            grant.only_labels.is_some() && grant.destination == Destination::File(credential.path.clone())
        };
        let verdict = match self.verdict_on(live, &open) {
            OpenVerdict::Refused { .. } if self.grants(live).iter().any(is_answer) => {
                OpenVerdict::Adds(Label::SECRET)
            }
            verdict => verdict,
        };
        match verdict {
            OpenVerdict::Free => {
                if !open.own {
                    live.secret_origins.extend(open.kept.then_some(values));
                    self.info.user.with_rights(|| live.redactor.learn_file(&credential.path));
                    let destination = Destination::File(credential.path.clone()).to_string();
                    self.note_use(live, Use { program, destination, count: 1, ..Use::default() });
                }
                Ok(Access::Allow)
            }
            OpenVerdict::Refused { rule } => {
                let target = Target::Credential { path: credential.path.clone() };
                self.count(live, Refusal { pid: process.0, program, target }, rule, None, true);
                Ok(Access::allow_if(self.policy().audit_only()))
            }
            OpenVerdict::Adds(label) => {
                live.secret_origins.extend((label == Label::SECRET).then_some(values));
                self.take_credential(live, credential, label, &program)?;
                if live.questions.has_asker
                    && let Some(wish) = self.wish_to_forget(live, &credential.path, &program)
                {
                    self.put(live, wish);
                }
                drop(guard);
                self.protect_all_credentials().map(|()| Access::Allow)
            }
        }
    }

    fn is_accepted(&self, live: &Live, values: &Option<Destination>) -> bool {
        values
            .as_ref()
            .is_some_and(|values| self.grants(live).iter().any(|grant| grant.destination.includes(values)))
    }

    /// Takes `secret` back if only files of development values have brought it.
    pub(crate) fn forget_development_secret(&self, live: &mut Live) -> Result<()> {
        if !live.secret_origins.is_empty()
            && live.secret_origins.iter().all(|origin| self.is_accepted(live, origin))
        {
            self.remove_labels(live, &[Label::SECRET].into(), self.info.user.uid)?;
        }
        Ok(())
    }

    pub(crate) fn verdict_on(&self, live: &Live, open: &Open) -> OpenVerdict {
        self.policy().credentials().judge_open(open, &live.history.labels(), self.state_of(live))
    }

    pub(crate) fn take_credential(
        &self,
        live: &mut Live,
        credential: &Credential,
        label: Label,
        reader: &str,
    ) -> Result<()> {
        self.info.user.with_rights(|| live.redactor.learn_file(&credential.path));
        if label == Label::SECRET {
            live.history.kept.insert(credential.path.clone());
        }
        let from = format!(
            "{} opening {}",
            quoted(live.redactor.redact_name(reader)),
            quoted(credential.path.display())
        );
        self.hold(live, vec![Source::new(label, credential.kind.id(), from)])
    }

    /// A tool is about to use ssh-agent or a cloud's metadata service.
    pub fn judge_service_use(&self, program: &str, service: &str) -> Result<Access> {
        self.names_ready.wait();
        let live = &mut *self.live.lock();
        match self.policy().credentials().judge_service_use(&live.history.labels(), self.state_of(live)) {
            OpenVerdict::Free => Ok(Access::Allow),
            OpenVerdict::Refused { .. } => Ok(Access::Refuse),
            OpenVerdict::Adds(label) => {
                let from = format!("{} using {}", quoted(program), quoted(service));
                self.hold(live, vec![Source::new(label, "credential-service", from)]).map(|()| Access::Allow)
            }
        }
    }

    /// The agent's other files count too, such as a prompt history into which someone has pasted a token.
    pub(crate) fn is_login_file(&self, Credential { path, kind, .. }: &Credential) -> bool {
        let is_beside = |login: &Path| kind.id() == "agent-login" && login.parent() == path.parent();
        self.info.setup.login.iter().any(|login| path.starts_with(login) || is_beside(login))
    }

    /// Learns the secrets that the session can see without opening a credential: those in the readable
    /// files, and those that `git show` prints.
    pub(crate) fn learn_readable_secrets(&self, live: &mut Live) {
        let (policy, tracked) = (self.policy(), self.inventory.tracked_below(&self.info.inputs.workspace));
        let paths = policy.credentials().readable().iter().chain(&tracked);
        self.info.user.with_rights(|| paths.for_each(|path| live.redactor.learn_settings(path)));
    }

    /// The values that no write to the outside may hold.
    pub(crate) fn known_secrets<'a>(&self, live: &'a mut Live) -> &'a BTreeSet<String> {
        self.learn_readable_secrets(live);
        live.redactor.values()
    }

    /// A server's own credentials are those that belong with its configuration, and those that it
    /// opens of its own accord. Any other file is one that a tool call led it to.
    fn is_servers_own(&self, live: &mut Live, process: Process, path: &Path) -> bool {
        let server = live.history.server_of(process).map(|index| &self.info.setup.servers[index]);
        let in_home = path.strip_prefix(&self.info.user.home).ok().filter(|_| !self.is_in_project(path));
        let belongs = server.is_some_and(|server| server.owns(path, in_home));
        let claim = (server.map(|server| server.name.clone()), path.to_owned());
        if (belongs || !live.launches.has_calls()) && live.history.claimed.insert(claim.clone()) {
            self.store_or_complain(live);
        }
        live.history.claimed.contains(&claim)
    }

    pub(crate) fn is_in_project(&self, path: &Path) -> bool {
        let workspace = &self.info.inputs.workspace;
        path.starts_with(workspace) && !self.info.user.home.starts_with(workspace)
    }

    pub(crate) fn is_kept(&self, live: &Live, file: FileId, credential: &Credential) -> bool {
        let is_this_file = |path: &PathBuf| self.info.user.with_rights(|| FileId::at(path)) == Some(file);
        // An editor saves under a neighbouring name and renames. A file from elsewhere is another credential.
        let is_saved_anew = |kept: &PathBuf| {
            credential.appeared && kept.parent() == credential.path.parent() && is_this_file(kept)
        };
        let is_workspaces = |path: &Path| self.is_in_project(path);
        let kept = &live.history.kept;
        let grants = self.grants(live);
        let granted = grants.iter().filter_map(|grant| match &grant.destination {
            Destination::File(path) if grant.only_labels.is_none() => Some(path),
            _ => None,
        });
        kept.iter().chain(granted).any(|path| *path == credential.path || is_saved_anew(path))
            || !credential.in_store
                && is_workspaces(&credential.path)
                && kept.iter().any(|kept| is_workspaces(kept))
    }

    /// The name under which the file at `path` is known, which is how grants refer to it.
    pub fn credential_name(&self, path: PathBuf) -> PathBuf {
        let known =
            self.info.user.with_rights(|| FileId::at(&path)).and_then(|file| self.inventory.get(file));
        known.map_or(path, |credential| credential.path.clone())
    }
}
