//! Who is in the session, and in which role.
//!
//! The supervisor is the subreaper, so every process of the session has it for an ancestor. A
//! process cannot choose the agent or a server for its parent, which makes ancestry proof of a role.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use taint_rules::processes::{Target, judge_trace};
use taint_rules::{Role, State};
use taint_system::process::{Identity, Process, Stat, numbers_in};
use taint_wire::rules::Enforcement;

pub struct ProcessTree {
    pub supervisor: u32,
    /// The supervisor's start time. No older process is in the session.
    began: u64,
    pub command: OnceLock<u32>,
    /// The command has been let go, so it need no longer be the only process.
    pub is_running: AtomicBool,
    /// Some process has reached into another, so it may still be tracing it.
    pub has_traced: AtomicBool,
    /// Some process may share its table of descriptors with another process.
    pub shares_descriptors: AtomicBool,
    /// The command is a known agent, and its id is still its own.
    has_agent: AtomicBool,
    /// The agents that the command has started.
    wrapped_agents: RwLock<Vec<Identity>>,
    /// How often each process has called exec under a label since there was such an agent.
    late_execs: RwLock<HashMap<(u32, u64), u32>>,
    /// By id and start time, which tells each from a later process with its id.
    launches: RwLock<HashMap<(u32, u64), Launch>>,
}

/// What the agent has started, other than a tool.
#[derive(Clone, Copy, PartialEq)]
pub enum Launch {
    Server,
    Hook,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub pid: u32,
    pub role: Role,
    pub stat: Stat,
    /// A child of the agent before its exec, with a copy of the agent's memory and sockets.
    pub agents_fork: bool,
    /// It has a tool's rights, but the agent acts on its answer.
    is_hook: bool,
    /// It comes from the command and from no agent, so it may start one.
    is_wrapper: bool,
}

impl Member {
    /// Whose memory and descriptors it has.
    pub fn owner(&self) -> Role {
        if self.agents_fork || self.is_hook { Role::Agent } else { self.role }
    }

    /// A thread through which its descriptors can be seen. The first may have ended.
    pub fn task(&self) -> Process {
        let first = Process(self.pid);
        match self.stat.state {
            'Z' => first.threads().into_iter().find(|it| it.is_alive()).unwrap_or(first),
            _ => first,
        }
    }
}

impl ProcessTree {
    pub fn new(has_agent: bool) -> Self {
        Self {
            supervisor: std::process::id(),
            began: Process::own().stat().map_or(0, |stat| stat.started),
            command: OnceLock::new(),
            is_running: false.into(),
            has_traced: false.into(),
            shares_descriptors: false.into(),
            has_agent: has_agent.into(),
            wrapped_agents: RwLock::default(),
            late_execs: RwLock::default(),
            launches: RwLock::default(),
        }
    }

    pub fn is_agent(&self, pid: u32) -> bool {
        self.command.get() == Some(&pid) && self.has_agent.load(Ordering::SeqCst)
            || self.wrapped_agents.read().iter().any(|agent| agent.pid == pid && agent.is_alive())
    }

    pub fn has_wrapped_agents(&self) -> bool {
        !self.wrapped_agents.read().is_empty()
    }

    /// Whether the command is an agent itself, so that any other is one of its tools.
    pub fn has_direct_agent(&self) -> bool {
        self.has_agent.load(Ordering::SeqCst)
    }

    /// An exec that fails counts too, except before a process's first.
    pub fn count_exec(&self, process: Process) {
        self.change_late_execs(
            process,
            |stat, count| if stat.only_forked { count.max(1) } else { count + 1 },
        );
    }

    /// For a process that may have children which it did not make.
    pub fn disown(&self, process: Process) {
        self.change_late_execs(process, |_, count| count + 2);
    }

    fn change_late_execs(&self, process: Process, change: impl FnOnce(Stat, u32) -> u32) {
        let Ok(stat) = process.stat() else { return };
        let mut counts = self.late_execs.write();
        if counts.len() == counts.capacity() {
            counts.retain(|&(pid, _), _| Process(pid).is_alive());
        }
        let count = counts.entry((process.0, stat.started)).or_default();
        *count = change(stat, *count).min(u16::MAX.into());
    }

    /// See [`taint_agents::wrappers::is_relayed`].
    pub fn late_execs(&self, process: Process) -> Option<u32> {
        // The first process of a namespace adopts its orphans.
        self.member(process).filter(|member| member.is_wrapper && process.shares_namespace("pid"))?;
        let own = |it: Process| {
            Some(self.late_execs.read().get(&(it.0, it.stat().ok()?.started)).copied().unwrap_or(0))
        };
        process.ancestors().take_while(|it| it.0 != self.supervisor).map(own).sum()
    }

    /// Takes on the roles that the daemon has given out.
    pub fn learn_roles(&self, enforcement: &Enforcement) {
        let before = std::mem::replace(&mut *self.wrapped_agents.write(), enforcement.wrapped_agents.clone());
        if before.first() != enforcement.wrapped_agents.first() {
            // What an earlier agent has left running is a tool now.
            self.launches.write().clear();
        }
        let servers = enforcement.early_servers.iter().filter(|server| server.is_alive());
        for server in servers.filter_map(|server| self.member(Process(server.pid))) {
            self.set_launch(&server, Some(Launch::Server));
        }
    }

    pub fn forget_agent(&self) {
        self.has_agent.store(false, Ordering::SeqCst);
    }

    pub fn set_launch(&self, member: &Member, launch: Option<Launch>) {
        let (mut launches, key) = (self.launches.write(), (member.pid, member.stat.started));
        if launches.len() == launches.capacity() {
            launches.retain(|&(pid, _), _| Process(pid).is_alive());
        }
        match launch {
            Some(launch) => launches.insert(key, launch),
            None => launches.remove(&key),
        };
    }

    /// The process that `task` is a thread of, if that is in the session.
    pub fn member(&self, task: Process) -> Option<Member> {
        let pid = task.pid().ok()?;
        // An ancestor may exit during the walk.
        (0..3).find_map(|_| self.place(pid, &|pid| Process(pid).stat().ok()))
    }

    /// It can miss a process whose parent is exiting.
    pub fn descendants(&self) -> Vec<Process> {
        let mut found = Vec::new();
        let _ = Process(self.supervisor).visit_tree(|process| {
            found.extend((process.0 != self.supervisor).then_some(Process(process.0)));
            Ok(())
        });
        found
    }

    /// The session's processes.
    pub fn members(&self) -> Vec<Member> {
        if let Some(&command) = self.command.get().filter(|_| !self.is_running.load(Ordering::SeqCst)) {
            return self.member(Process(command)).into_iter().collect();
        }
        // A walk misses a process only if another exits meanwhile, which the next walk shows.
        let mut candidates: Vec<_> = self.descendants().iter().map(|it| it.0).collect();
        let stats = |pids: &[u32]| {
            pids.iter().filter_map(|&pid| Some((pid, Process(pid).stat().ok()?))).collect::<HashMap<_, _>>()
        };
        let mut stats_now = stats(&candidates);
        let again: Vec<_> = self.descendants().iter().map(|it| it.0).collect();
        // Some kernels list no children at all.
        if candidates.is_empty() || again != candidates || stats_now.len() != candidates.len() {
            candidates = numbers_in("/proc");
            stats_now = stats(&candidates);
        }
        // A parent may have exited while the list was being read.
        let place = |(&pid, stat): (&u32, &Stat)| {
            self.place(pid, &|pid| stats_now.get(&pid).copied())
                .or_else(|| (stat.started >= self.began).then(|| self.member(Process(pid)))?)
        };
        stats_now.iter().filter(|(pid, _)| **pid != self.supervisor).filter_map(place).collect()
    }

    fn place(&self, pid: u32, stat_of: &dyn Fn(u32) -> Option<Stat>) -> Option<Member> {
        let stat = stat_of(pid)?;
        let mut role = if self.is_agent(pid) { Role::Agent } else { Role::Tool };
        let (mut ancestor, mut its, mut is_hook, mut is_wrapper) =
            (pid, stat, false, self.has_wrapped_agents());
        loop {
            is_wrapper = is_wrapper && !self.is_agent(ancestor);
            match self.launches.read().get(&(ancestor, its.started)) {
                Some(Launch::Server) => role = Role::Server,
                Some(Launch::Hook) => is_hook = true,
                None => {}
            }
            if its.parent == self.supervisor {
                let agents_fork = stat.only_forked && self.is_agent(stat.parent);
                is_wrapper &= self.command.get() == Some(&ancestor);
                return Some(Member { pid, role, stat, agents_fork, is_hook, is_wrapper });
            }
            // A parent that is younger than its child only has the id of one that has gone.
            let parent =
                stat_of(its.parent).filter(|parent| (self.began..=its.started).contains(&parent.started))?;
            (ancestor, its) = (its.parent, parent);
        }
    }

    /// What `task` is to `caller`. The session's enforcers count as outsiders.
    pub fn relation(&self, caller: &Member, task: Process) -> Target {
        match self.member(task) {
            Some(member) if member.pid == caller.pid => Target::Itself,
            Some(member) if member.is_wrapper => Target::Member(Role::Agent),
            Some(member) => Target::Member(member.owner()),
            None => Target::Outsider,
        }
    }

    /// Whether `caller` may read or steer `task` once a label is held.
    pub fn may_enter(&self, caller: &Member, task: Process) -> bool {
        !judge_trace(State::Guarded, caller.role, self.relation(caller, task)).is_refused()
    }
}
