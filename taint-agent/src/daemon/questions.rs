//! Answers what the security programs cannot decide from their tables.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use taint_ebpf::door::Answer;

use super::Running;
use crate::credentials::Credential;
use crate::enforce::ebpf::events::{About, Question};
use crate::enforce::refusal::{Refusal, Target};
use crate::policy::State;
use crate::policy::doors::adds_git_command;
use crate::session::Opening;
use crate::system::file::{FileId, Handle, read_regular};

const LARGEST_GIT_SETTINGS: u64 = 16 << 20;

pub enum Verdict {
    No,
    /// Until the session's rules next change.
    ForNow,
    Lasting,
}

impl Verdict {
    /// The generation for which it holds, and whether it is a yes.
    pub fn encode(&self, question: &Question) -> (u32, bool) {
        match self {
            Self::No => (question.generation, false),
            Self::ForNow => (question.generation, true),
            Self::Lasting => (Answer::LASTING, true),
        }
    }
}

impl Running {
    pub(super) fn answer(&self, question: &Question) -> Result<Verdict> {
        match question.about {
            About::OutsideSocket => self.judge_socket(question),
            About::CredentialName => self.judge_name(question),
            About::GitSettings => Ok(self.judge_git_settings(question)),
        }
    }

    fn refuse(&self, question: &Question, target: Target) -> Verdict {
        self.session.refused(Refusal { pid: question.process.0, program: question.program.clone(), target });
        if self.session.policy.audit_only() { Verdict::ForNow } else { Verdict::No }
    }

    fn judge_socket(&self, question: &Question) -> Result<Verdict> {
        let Some(placed) = self.doors.as_ref().context("no doors")?.placed() else {
            return Ok(Verdict::ForNow);
        };
        let (names, state) = (question.place.names(), self.session.state());
        let any = |holds: &dyn Fn(&Path) -> bool| names.iter().any(|name| holds(name));
        if question
            .place
            .mounted()
            .iter()
            .chain(names.iter().filter(|name| name.is_relative()))
            .any(|name| placed.is_open(name))
        {
            return Ok(Verdict::ForNow);
        }
        if any(&|name| placed.doors.is_key_agent(name)) {
            // The connection that brings the label is the one that is let through.
            if self.session.judge_service_use(&question.program, "ssh-agent")? {
                return Ok(if self.session.state() == state { Verdict::ForNow } else { Verdict::Lasting });
            }
        } else if state != State::Restricted && !any(&|name| placed.doors.is_launcher(name)) {
            return Ok(Verdict::ForNow);
        }
        Ok(self.refuse(question, Target::Socket { path: names[0].clone() }))
    }

    /// The file that a question is about, as its session's user can reach it.
    fn find(&self, question: &Question) -> Option<(PathBuf, Handle)> {
        let open = |path: PathBuf| {
            Handle::new(&path)
                .ok()
                .filter(|file| file.metadata.ino() == question.subject.inode)
                .map(|file| (path, file))
        };
        let names = question.place.mounted();
        self.session.origin.user.with_rights(|| names.into_iter().find_map(open))
    }

    fn judge_name(&self, question: &Question) -> Result<Verdict> {
        // Once it is marked, the open goes on to fanotify like any other.
        if let Some((path, _)) = self.find(question) {
            return self.session.inventory.examine(&path).map(|()| Verdict::Lasting);
        }
        let path = question.place.names().swap_remove(0);
        let candidate = self.session.policy.credentials().candidate(&path);
        let Some(kind) = candidate.and_then(|candidate| candidate.settle(&[], false)) else {
            return Ok(Verdict::Lasting);
        };
        let credential = Credential {
            path,
            kind,
            in_store: false,
            tracked: false,
            fixture_if_tracked: false,
            appeared: false,
        };
        let file = FileId { device: question.subject.device.into(), inode: question.subject.inode, born: 0 };
        let opening = Opening {
            process: question.process,
            role: question.role,
            file,
            credential: &credential,
            write_only: false,
        };
        Ok(if self.session.judge_open(&opening)? { Verdict::ForNow } else { Verdict::No })
    }

    /// The kernel keeps the new file from being changed from the moment that it asks.
    fn judge_git_settings(&self, question: &Question) -> Verdict {
        let draft = question.place.names().swap_remove(0);
        let is_worktrees =
            draft.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"config.worktree"));
        let path = draft.with_file_name(if is_worktrees { "config.worktree" } else { "config" });
        let read = |path: &Path| {
            self.session.origin.user.with_rights(|| read_regular(path, LARGEST_GIT_SETTINGS)).ok()
        };
        let new = self.find(question).and_then(|(_, file)| read(&file.path()));
        if new.is_some_and(|new| !adds_git_command(&read(&path).unwrap_or_default(), &new)) {
            return Verdict::Lasting;
        }
        self.refuse(question, Target::Write { path })
    }
}
