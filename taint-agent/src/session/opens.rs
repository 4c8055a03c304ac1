//! Credentials as source and as sink: gathers the facts about one open, and acts on the verdict.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::record::Source;
use super::{Progress, Session};
use crate::credentials::{Credential, opener};
use crate::enforce::refusal::{Refusal, Target};
use crate::policy::{Destination, Label, Open, OpenVerdict, Role, State};
use crate::system::file::FileId;
use crate::system::process::Process;
use crate::text::quoted;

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
    pub fn judge_open(&self, opening: &Opening) -> Result<bool> {
        let &Opening { process, role, file, credential, write_only } = opening;
        // Once a label is held, the index may say whatever an attacker wants.
        let may_be_forged = self.state() != State::Clean;
        let tracked = credential.tracked
            || (credential.appeared || !may_be_forged)
                && self.inventory.is_tracked_now(file, credential, may_be_forged);
        if tracked && credential.fixture_if_tracked {
            return Ok(true);
        }
        let (program, executable, arguments) = (process.name(), process.executable(), process.arguments());
        let in_arguments = role != Role::Agent
            && self.origin.user.with_rights(|| opener::arguments_name(process, &arguments, file));
        if role == Role::Agent && self.is_login_file(&credential.path) {
            return Ok(true);
        }

        self.names_ready.wait();
        let mut guard = self.progress.lock();
        let progress = &mut *guard;
        let asked_for = role != Role::Tool && progress.named.contains_key(&file);
        let open = Open {
            path: &credential.path,
            kind: &credential.kind,
            tracked,
            role,
            executable: &executable,
            arguments: &arguments,
            own: role == Role::Server
                && !asked_for
                && self.is_servers_own(progress, process, &credential.path),
            named: asked_for || in_arguments,
            kept: self.is_kept(progress, file, credential),
            write_only,
        };
        match self.verdict_on(progress, &open) {
            OpenVerdict::Free => {
                if !open.own {
                    self.origin.user.with_rights(|| progress.redactor.learn_file(&credential.path));
                }
                Ok(true)
            }
            OpenVerdict::Refused { rule } => {
                let target = Target::Credential { path: credential.path.clone() };
                self.count(progress, Refusal { pid: process.0, program, target }, rule, None, true);
                Ok(self.policy.audit_only())
            }
            OpenVerdict::Adds(label) => {
                self.take_credential(progress, credential, label, &program)?;
                drop(guard);
                self.inventory.complete().map(|()| true)
            }
        }
    }

    pub(super) fn verdict_on(&self, progress: &Progress, open: &Open) -> OpenVerdict {
        self.policy.credentials().judge_open(open, &progress.ledger.labels(), self.state_of(progress))
    }

    pub(super) fn take_credential(
        &self,
        progress: &mut Progress,
        credential: &Credential,
        label: Label,
        reader: &str,
    ) -> Result<()> {
        self.origin.user.with_rights(|| progress.redactor.learn_file(&credential.path));
        if label == Label::SECRET {
            progress.ledger.kept.insert(credential.path.clone());
        }
        let from = format!(
            "{} opening {}",
            quoted(progress.redactor.redact_name(reader)),
            quoted(credential.path.display())
        );
        self.hold(progress, vec![Source::new(label, credential.kind.id(), from)])
    }

    /// A tool is about to use ssh-agent or a cloud's metadata service. Returns whether it may.
    pub fn judge_service_use(&self, program: &str, service: &str) -> Result<bool> {
        self.names_ready.wait();
        let progress = &mut *self.progress.lock();
        match self.policy.credentials().judge_service_use(&progress.ledger.labels(), self.state_of(progress))
        {
            OpenVerdict::Free => Ok(true),
            OpenVerdict::Refused { .. } => Ok(false),
            OpenVerdict::Adds(label) => {
                let from = format!("{} using {}", quoted(program), quoted(service));
                self.hold(progress, vec![Source::new(label, "credential-service", from)]).map(|()| true)
            }
        }
    }

    pub(super) fn is_login_file(&self, path: &Path) -> bool {
        self.origin.setup.login.iter().any(|login| path.starts_with(login))
    }

    /// A server's own credentials are those that belong with its configuration, and those that it
    /// opens of its own accord. Any other file is one that a tool call led it to.
    fn is_servers_own(&self, progress: &mut Progress, process: Process, path: &Path) -> bool {
        let server = progress.ledger.server_of(process).map(|index| &self.origin.setup.servers[index]);
        let in_home = path.strip_prefix(&self.origin.user.home).ok().filter(|_| !self.is_in_project(path));
        let belongs = server.is_some_and(|server| server.owns(path, in_home));
        let claim = (server.map(|server| server.name.clone()), path.to_owned());
        if (belongs || !progress.launches.has_calls()) && progress.ledger.claimed.insert(claim.clone()) {
            self.store_or_complain(progress);
        }
        progress.ledger.claimed.contains(&claim)
    }

    fn is_in_project(&self, path: &Path) -> bool {
        let workspace = &self.origin.inputs.workspace;
        path.starts_with(workspace) && !self.origin.user.home.starts_with(workspace)
    }

    pub(super) fn is_kept(&self, progress: &Progress, file: FileId, credential: &Credential) -> bool {
        let is_this_file = |path: &PathBuf| self.origin.user.with_rights(|| FileId::at(path)) == Some(file);
        // An editor saves under a neighbouring name and renames. A file from elsewhere is another credential.
        let is_saved_anew = |kept: &PathBuf| {
            credential.appeared && kept.parent() == credential.path.parent() && is_this_file(kept)
        };
        let is_workspaces = |path: &Path| self.is_in_project(path);
        let kept = &progress.ledger.kept;
        let grants = self.grants(progress);
        let granted = grants.iter().filter_map(|grant| match &grant.destination {
            Destination::File(path) => Some(path),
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
            self.origin.user.with_rights(|| FileId::at(&path)).and_then(|file| self.inventory.get(file));
        known.map_or(path, |credential| credential.path.clone())
    }
}
