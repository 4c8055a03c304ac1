//! Whether a descriptor that was opened under looser rules may stay.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use rustix::fs::FileType;

use crate::enforce::orders::Inode;
use crate::enforce::refusal::Target;
use crate::enforce::seccomp::family::Member;
use crate::enforce::seccomp::supervisor::{Supervisor, View};
use crate::enforce::seccomp::task::{Held, Task};
use crate::policy::{Role, State};

pub enum Verdict {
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
    pub tables: Vec<(Member, Task, Vec<Held>)>,
    pub owners: HashMap<u64, Role>,
    outsiders: Vec<u32>,
    held_outside: OnceCell<HashSet<Inode>>,
    pub unix_peers: OnceCell<HashMap<u64, u64>>,
}

impl<'a> Round<'a> {
    pub fn new(supervisor: &'a Supervisor, view: &'a View, members: &[Member], outsiders: Vec<u32>) -> Self {
        let mut tables: Vec<_> = members
            .iter()
            .flat_map(|member| {
                Task(member.pid).tables().into_iter().map(|task| (*member, task, task.descriptors()))
            })
            .collect();
        // What a tool shares with another role is judged as the tool's.
        tables.sort_by_key(|(member, ..)| member.owner() != Role::Tool);
        let sockets = tables.iter().flat_map(|(member, _, held)| {
            held.iter().filter(|it| it.kind == FileType::Socket).map(|it| (it.id.1, member.owner()))
        });
        let owners = sockets.collect();
        let (held_outside, unix_peers) = Default::default();
        Self { supervisor, view, tables, owners, outsiders, held_outside, unix_peers }
    }

    pub fn state(&self) -> State {
        self.view.orders.rules.state
    }

    pub fn is_held_outside(&self, id: &Inode) -> bool {
        let search =
            || self.outsiders.iter().flat_map(|&pid| Task(pid).descriptors()).map(|it| it.id).collect();
        self.held_outside.get_or_init(search).contains(id)
    }

    /// The session's processes that are tracing one that they may no longer enter.
    pub fn intruders(&self) -> Vec<(Member, u32)> {
        let family = &self.supervisor.family;
        let others = self
            .tables
            .iter()
            .filter(|(member, ..)| member.role != Role::Tool)
            .map(|(member, ..)| member.pid);
        let intruder = |pid: u32| {
            let tracer =
                Task(pid).status().ok()?.number("TracerPid", 10).ok().filter(|&tracer| tracer != 0)?;
            family
                .member(Task(tracer as u32))
                .filter(|tracer| !family.may_enter(tracer, Task(pid)))
                .map(|tracer| (tracer, pid))
        };
        others.chain(self.outsiders.iter().copied()).filter_map(intruder).collect()
    }

    pub fn judge(&self, member: &Member, task: Task, held: &Held) -> Verdict {
        let (ledger, family) = (&self.supervisor.ledger, &self.supervisor.family);
        // Until its exec, the command has copies of our own descriptors too.
        let is_starting = member.stat.only_forked && family.command.get() == Some(&member.pid);
        if ledger.is_standard(held.id) || (is_starting && !ledger.is_inherited(held.id)) {
            return Verdict::Keep;
        }
        let verdict = match held.kind {
            FileType::Socket if member.role == Role::Server => Ok(Verdict::Keep),
            FileType::Socket => self.socket(member.owner(), task, held),
            FileType::Directory => Ok(Verdict::Keep),
            _ => self.file(member, task, held),
        };
        verdict.unwrap_or_else(|_| match task.held(held.number) {
            Ok(now) if now.id == held.id => {
                Verdict::Revoke(Target::Action { what: "keep a descriptor that cannot be judged".into() })
            }
            _ => Verdict::Moved,
        })
    }
}
