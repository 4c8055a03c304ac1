//! Judges the files, pipes and shared mappings that were open when the rules tightened.

use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::io::Errno;
use taint_policy::doors::{Change, DoorVerdict};
use taint_rules::Role;
use taint_rules::channels::{Channel, ChannelVerdict, judge_outside_channel};
use taint_system::file::Inode;
use taint_system::process::{Descriptor, Process};
use taint_wire::refusal::Target;

use super::round::{Disposition, Round};
use crate::files::{Location, Node, locate, window_into};
use crate::process_tree::Member;

impl Round<'_> {
    fn is_closed(&self, role: Role, path: &std::path::Path, id: Option<Inode>) -> bool {
        self.view.doors.judge(self.state(), role, path, id, Change::Write) == DoorVerdict::Closed
    }

    pub fn file(
        &self,
        member: &Member,
        task: Process,
        descriptor: &Descriptor,
    ) -> Result<Disposition, Errno> {
        let (files, writes) = (&self.supervisor.files, task.may_write(descriptor.number)?);
        if !writes && !files.is_in_proc(descriptor.id) {
            return Ok(Disposition::Keep);
        }
        let node = Node::new(task.follow(format_args!("fd/{}", descriptor.number))?)?;
        if node.id() != descriptor.id {
            return Ok(Disposition::Moved);
        }
        let (location, is_pipe) = (locate(files, task, &node)?, descriptor.kind == FileType::Fifo);
        let is_closed =
            |channel| judge_outside_channel(self.state(), member.role, channel) == ChannelVerdict::Refuse;
        if is_pipe && is_closed(Channel::Other) {
            return Ok(match location {
                Location::At(path) if !is_closed(self.view.doors.channel(&path)) => Disposition::Keep,
                Location::At(path)
                    if !files.fifos.lock().contains(&descriptor.id)
                        || self.is_held_outside(&descriptor.id) =>
                {
                    Disposition::Revoke(Target::Socket { path })
                }
                _ if self.supervisor.channels.is_inherited(descriptor.id) => Disposition::Discard,
                _ if self.is_held_outside(&descriptor.id) => {
                    Disposition::Revoke(Target::Action { what: "keep a pipe to the outside".into() })
                }
                _ => Disposition::Keep,
            });
        }
        Ok(match location {
            Location::At(path) if files.is_in_proc(descriptor.id) => match window_into(&path, writes) {
                Some(target) if target.is_alive() && !self.supervisor.tree.may_enter(member, target) => {
                    Disposition::Revoke(Target::Action { what: format!("look inside process {}", target.0) })
                }
                _ => Disposition::Keep,
            },
            Location::At(path) if self.is_closed(member.owner(), &path, Some(descriptor.id)) => {
                Disposition::Revoke(Target::Write { path })
            }
            _ => Disposition::Keep,
        })
    }

    /// A closed file that the process can still write through memory.
    pub fn mapped_door(&self, member: &Member, task: Process) -> Option<PathBuf> {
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
