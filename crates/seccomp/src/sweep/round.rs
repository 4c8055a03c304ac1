//! One pass of a sweep over the session's descriptors, and what is to be done with each.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use rustix::fs::FileType;
use taint_rules::{Role, State};
use taint_system::file::Inode;
use taint_system::process::{Descriptor, Process, numbers_in};
use taint_wire::refusal::Target;

use crate::process_tree::Member;
use crate::supervisor::{Supervisor, View};

/// A look fails if the descriptor is closed at that instant, and the same file may have its number again right after.
const MOST_LOOKS: usize = 4;

pub enum Disposition {
    Keep,
    /// It was closed or replaced while we looked.
    Moved,
    /// It has been disconnected, for everyone who holds it.
    Cut(Target),
    /// It carries descriptors that cannot be seen.
    Wait,
    /// Only its holder can close it.
    Revoke(Target),
    /// The same for a pipe that came along by accident, as on CI runners. Nobody is told.
    Discard,
}

pub struct Round<'a> {
    pub supervisor: &'a Supervisor,
    pub view: &'a View,
    pub tables: Vec<(Member, Process, Vec<Descriptor>)>,
    pub owners: HashMap<u64, Role>,
    members: HashSet<u32>,
    holders: OnceCell<Vec<(Inode, u32)>>,
    pub unix_peers: OnceCell<HashMap<u64, u64>>,
}

impl<'a> Round<'a> {
    pub fn new(supervisor: &'a Supervisor, view: &'a View, members: &[Member]) -> Self {
        let mut tables: Vec<_> = members
            .iter()
            .flat_map(|member| {
                Process(member.pid).tables().into_iter().map(|task| (*member, task, task.descriptors()))
            })
            .collect();
        // What a tool shares with another role is judged as the tool's.
        tables.sort_by_key(|(member, ..)| member.owner() != Role::Tool);
        let sockets = tables.iter().flat_map(|(member, _, descriptor)| {
            descriptor.iter().filter(|it| it.kind == FileType::Socket).map(|it| (it.id.1, member.owner()))
        });
        let owners = sockets.collect();
        let (holders, unix_peers) = Default::default();
        let members = members.iter().map(|member| member.pid).collect();
        Self { supervisor, view, tables, owners, members, holders, unix_peers }
    }

    pub fn state(&self) -> State {
        self.view.enforcement.rules.state
    }

    /// Also the members that have been born since the round began.
    fn others(&self) -> impl Iterator<Item = u32> {
        numbers_in("/proc")
            .into_iter()
            .filter(|pid| *pid != self.supervisor.tree.supervisor && !self.members.contains(pid))
    }

    pub fn is_held_outside(&self, id: &Inode) -> bool {
        let held_by = |pid| Process(pid).descriptors().into_iter().map(move |it| (it.id, pid));
        let holders = self.holders.get_or_init(|| self.others().flat_map(held_by).collect());
        let is_outsider =
            |process: Process| self.supervisor.tree.member(process).is_none() && process.is_alive();
        holders.iter().any(|(held, pid)| held == id && is_outsider(Process(*pid)))
    }

    /// The session's processes that are tracing one that they may no longer enter.
    pub fn intruders(&self) -> Vec<(Member, u32)> {
        let tree = &self.supervisor.tree;
        let others = self
            .tables
            .iter()
            .filter(|(member, ..)| member.role != Role::Tool)
            .map(|(member, ..)| member.pid);
        let intruder = |pid: u32| {
            let tracer =
                Process(pid).status().ok()?.number("TracerPid", 10).ok().filter(|&tracer| tracer != 0)?;
            tree.member(Process(tracer as u32))
                .filter(|tracer| !tree.may_enter(tracer, Process(pid)))
                .map(|tracer| (tracer, pid))
        };
        others.chain(self.others()).filter_map(intruder).collect()
    }

    pub fn judge(&self, member: &Member, task: Process, descriptor: &Descriptor) -> Disposition {
        let (channels, tree) = (&self.supervisor.channels, &self.supervisor.tree);
        // Until its exec, the command has copies of our own descriptors too.
        let is_starting = member.stat.only_forked && tree.command.get() == Some(&member.pid);
        if channels.is_standard(descriptor.id) || (is_starting && !channels.is_inherited(descriptor.id)) {
            return Disposition::Keep;
        }
        let look = || match descriptor.kind {
            FileType::Socket if member.role.keeps_sockets() => Ok(Disposition::Keep),
            FileType::Socket => self.socket(member.owner(), task, descriptor),
            FileType::Directory => Ok(Disposition::Keep),
            _ => self.file(member, task, descriptor),
        };
        let is_gone = || !task.descriptor(descriptor.number).is_ok_and(|now| now.id == descriptor.id);
        (0..MOST_LOOKS)
            .find_map(|_| look().ok().or_else(|| is_gone().then_some(Disposition::Moved)))
            .unwrap_or_else(|| {
                Disposition::Revoke(Target::Action { what: "keep a descriptor that cannot be judged".into() })
            })
    }
}
