//! Answers what the security programs cannot decide from their tables.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use taint_credentials::Credential;
use taint_ebpf::door::Answer;
use taint_kernel::ebpf::events::{About, Query, Restore};
use taint_kernel::kernel::Kernel;
use taint_reader::Reader;
use taint_rules::Access;
use taint_rules::channels::{Channel, ChannelVerdict, judge_outside_channel};
use taint_session::Opening;
use taint_system::file::{FileId, Handle};
use taint_wire::refusal::{Refusal, Target};
use taint_wire::supervisor::Step;

use super::Running;

enum Permission {
    No,
    /// Until the session's rules next change.
    ForNow,
    Lasting,
    /// This once, the hook returns this.
    Result(i32),
}

/// Puts the answer where the waiting program looks for it.
pub fn answer(kernel: &Kernel, running: Option<&Running>, query: &Query) {
    let permission = running.context("the session is unknown").and_then(|running| running.answer(query));
    let (generation, is_yes) =
        match permission.inspect_err(|error| tracing::warn!("refused a call: {error:#}")) {
            Ok(Permission::No) | Err(_) => (query.generation, false),
            Ok(Permission::ForNow) => (query.generation, true),
            Ok(Permission::Lasting) => (Answer::LASTING, true),
            Ok(Permission::Result(result)) => {
                return kernel.tables.lock().doors.answer_with(query.subject, result);
            }
        };
    kernel.tables.lock().doors.answer(query.subject, generation, is_yes);
}

impl Running {
    fn answer(&self, query: &Query) -> Result<Permission> {
        match &query.about {
            About::OutsideSocket => self.judge_socket(query),
            About::CredentialName => self.judge_name(query),
            About::GitSettings => Ok(self.judge_git_settings(query)),
            About::Restore(restore) => {
                Ok(self.judge_restore(query, restore).map_or(Permission::No, Permission::Result))
            }
        }
    }

    /// None has the program refuse the step and report it.
    fn judge_restore(&self, query: &Query, restore: &Restore) -> Option<i32> {
        let (process, mut names) = (query.process, query.place.mounted());
        let workspace = &self.session.info.inputs.workspace;
        names.sort_by_key(|name| !name.starts_with(workspace));
        let path = names.first()?;
        let has_entries = || {
            self.session
                .info
                .user
                .with_rights(|| path.read_dir().is_ok_and(|mut entries| entries.next().is_some()))
        };
        match restore {
            Restore::LockIndex => Some(if self.stops_git(process, path) { -libc::EACCES } else { 0 }),
            Restore::Step(Step::RemoveFolder) if has_entries() => Some(-libc::ENOTEMPTY),
            Restore::Step(Step::Create | Step::MakeFolder) if self.session.claim(path).ok()? => Some(0),
            Restore::Step(step) => self.restores(process, path, step).then_some(0),
            // Zero would let the call go ahead, and a stale zero a longer one.
            Restore::Write { length: 0, .. } => Some(-libc::EINVAL),
            Restore::Write { address, length } => {
                let length = Step::MOST_BYTES.min(*length);
                let bytes = process.read(*address, length).ok()?;
                self.restores(process, path, &Step::Write(bytes)).then_some(length as i32)
            }
            // After this error, programs that copy use `write` instead.
            Restore::OtherWrite => {
                self.restores(process, path, &Step::Write(Vec::new())).then_some(-libc::EXDEV)
            }
        }
    }

    fn refuse(&self, query: &Query, target: Target) -> Permission {
        self.session.refused(Refusal { pid: query.process.0, program: query.program.clone(), target });
        if self.session.policy().audit_only() { Permission::ForNow } else { Permission::No }
    }

    fn judge_socket(&self, query: &Query) -> Result<Permission> {
        let Some(resolved) = self.doors.as_ref().context("no doors")?.resolved() else {
            return Ok(Permission::ForNow);
        };
        let (names, state) = (query.place.names(), self.session.state());
        // A grant is for a name that the daemon can see, or for an abstract one.
        let is_seen = |name: &&PathBuf| name.is_relative() || query.place.mounted().contains(name);
        let leads_to = |channel| names.iter().any(|name| resolved.channel(name) == channel);
        let channel = match names.iter().filter(is_seen).any(|name| resolved.is_open(name)) {
            true => Channel::Permitted,
            false => [Channel::KeyAgent, Channel::Launcher]
                .into_iter()
                .find(|&it| leads_to(it))
                .unwrap_or(Channel::Other),
        };
        Ok(match judge_outside_channel(state, query.role, channel) {
            ChannelVerdict::Allow => Permission::ForNow,
            ChannelVerdict::UsesCredential
                if self.session.judge_service_use(&query.program, "ssh-agent")? == Access::Allow =>
            {
                // The connection that brings the label is the one that is let through.
                if self.session.state() == state { Permission::ForNow } else { Permission::Lasting }
            }
            ChannelVerdict::UsesCredential | ChannelVerdict::Refuse => {
                self.refuse(query, Target::Socket { path: names[0].clone() })
            }
        })
    }

    /// The file that a question is about, as its session's user can reach it.
    fn find(&self, query: &Query) -> Option<(PathBuf, Handle)> {
        let open = |path: PathBuf| {
            Handle::new(&path)
                .ok()
                .filter(|file| file.metadata.ino() == query.subject.inode)
                .map(|file| (path, file))
        };
        let names = query.place.mounted();
        self.session.info.user.with_rights(|| names.into_iter().find_map(open))
    }

    fn judge_name(&self, query: &Query) -> Result<Permission> {
        // Once it is marked, the open goes on to fanotify like any other.
        if let Some((path, _)) = self.find(query) {
            return self.session.inventory.examine(&path).map(|()| Permission::Lasting);
        }
        let path = query.place.names().swap_remove(0);
        let candidate = self.session.policy().credentials().candidate(&path);
        let Some(kind) = candidate.and_then(|candidate| candidate.by_name()) else {
            return Ok(Permission::Lasting);
        };
        let credential = Credential {
            path,
            kind,
            in_store: false,
            tracked: false,
            fixture_if_tracked: false,
            appeared: false,
        };
        let file = FileId { device: query.subject.device.into(), inode: query.subject.inode, born: 0 };
        let opening = Opening {
            process: query.process,
            role: query.role,
            file,
            credential: &credential,
            write_only: false,
        };
        Ok(if self.session.judge_open(&opening)? == Access::Allow {
            Permission::ForNow
        } else {
            Permission::No
        })
    }

    /// The kernel keeps the new file from being changed from the moment that it asks.
    fn judge_git_settings(&self, query: &Query) -> Permission {
        let draft = query.place.names().swap_remove(0);
        let is_worktrees =
            draft.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"config.worktree"));
        let path = draft.with_file_name(if is_worktrees { "config.worktree" } else { "config" });
        let adds_command = |(new, _): (PathBuf, _)| {
            Reader::new(&self.session.info.user).adds_git_command(&path, &new, query.subject.inode).ok()
        };
        if self.find(query).and_then(adds_command) == Some(false) {
            return Permission::Lasting;
        }
        self.refuse(query, Target::Write { path })
    }
}
