//! Open files, pipes and mappings that the new rules close.

use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::verdict::{Round, Verdict};
use crate::enforce::orders::Inode;
use crate::enforce::refusal::Target;
use crate::enforce::seccomp::family::Member;
use crate::enforce::seccomp::files::{Location, Node, locate, window_into};
use crate::enforce::seccomp::task::{Held, Task};
use crate::policy::doors::{Change, Passage};
use crate::policy::{Role, State};

impl Round<'_> {
    fn is_closed(&self, role: Role, path: &std::path::Path, id: Option<Inode>) -> bool {
        self.view.doors.judge(self.state(), role, path, id, Change::Write) == Passage::Closed
    }

    pub fn file(&self, member: &Member, task: Task, held: &Held) -> Result<Verdict, Errno> {
        let (files, writes) = (&self.supervisor.files, task.may_write(held.number)?);
        if !writes && !files.is_in_proc(held.id) {
            return Ok(Verdict::Keep);
        }
        let node = Node::new(task.follow(format_args!("fd/{}", held.number))?)?;
        if node.id() != held.id {
            return Ok(Verdict::Moved);
        }
        let (location, is_pipe) = (locate(files, task, &node)?, held.kind == FileType::Fifo);
        if is_pipe && self.state() == State::Restricted && member.role != Role::Server {
            return Ok(match location {
                Location::At(path) if self.view.doors.is_open(&path) => Verdict::Keep,
                Location::At(path)
                    if !files.fifos.lock().contains(&held.id) || self.is_held_outside(&held.id) =>
                {
                    Verdict::Revoke(Target::Socket { path })
                }
                _ if self.supervisor.ledger.is_inherited(held.id) => Verdict::Discard,
                _ if self.is_held_outside(&held.id) => {
                    Verdict::Revoke(Target::Action { what: "keep a pipe to the outside".into() })
                }
                _ => Verdict::Keep,
            });
        }
        Ok(match location {
            Location::At(path) if files.is_in_proc(held.id) => match window_into(&path, writes) {
                Some(target) if target.is_alive() && !self.supervisor.family.may_enter(member, target) => {
                    Verdict::Revoke(Target::Action { what: format!("look inside process {}", target.0) })
                }
                _ => Verdict::Keep,
            },
            Location::At(path) if self.is_closed(member.owner(), &path, Some(held.id)) => {
                Verdict::Revoke(Target::Write { path })
            }
            _ => Verdict::Keep,
        })
    }

    /// A closed file that the process can still write through memory.
    pub fn mapped_door(&self, member: &Member, task: Task) -> Option<PathBuf> {
        let closed = |line: &str| {
            let path = PathBuf::from(
                &line[line
                    .find('/')
                    .filter(|_| line.split(' ').nth(1).is_some_and(|mode| mode.ends_with('s')))?..],
            );
            (path.exists() && self.is_closed(member.owner(), &path, None)).then_some(path)
        };
        task.text("maps").ok()?.lines().find_map(closed)?;
        // Only the much longer list says whether a mapping can be made writable.
        let (details, mut current) = (task.text("smaps").ok()?, None);
        details.lines().find_map(|line| match line.strip_prefix("VmFlags:") {
            Some(flags) => current.take().filter(|_| flags.contains(" sh ")),
            None => {
                current = current.take().or_else(|| closed(line));
                None
            }
        })
    }
}
