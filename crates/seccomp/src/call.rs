//! One trapped system call, while it is being judged.
//!
//! Once a label is held, a handler copies each argument out of the caller once, judges the copy and
//! makes the call itself. It may answer [`Reply::Continue`] only if its verdict rests on registers alone,
//! or on what nothing can change while the caller waits.

use std::cell::OnceCell;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use taint_rules::State;
use taint_system::process::Process;
use taint_system::rights::BorrowedRights;
use taint_wire::refusal::Target;
use taint_wire::supervisor::Query;

use crate::process_tree::Member;
use crate::supervisor::{Supervisor, View};

pub enum Reply {
    /// Let the kernel carry out the call.
    Continue,
    Value(i64),
    /// The caller has its result already.
    Sent,
}

pub enum Stop {
    Fail(Errno),
    /// Start over once the daemon has answered. It may push new rules first.
    Ask(Query),
    /// Start over with the newest rules.
    Retry,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

pub type Outcome<T = Reply> = Result<T, Stop>;

pub struct Call<'a> {
    pub supervisor: &'a Supervisor,
    pub view: &'a View,
    pub id: u64,
    pub task: Process,
    pub args: [u64; 6],
    pub answers: &'a [(Query, bool)],
    pub member: OnceCell<Option<Member>>,
}

impl Call<'_> {
    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    pub fn state(&self) -> State {
        self.view.enforcement.rules.state
    }

    pub fn is_clean(&self) -> bool {
        self.state() == State::Clean
    }

    pub fn has_enforced_labels(&self) -> bool {
        !self.is_clean() && !self.view.enforcement.rules.audit_only
    }

    pub fn is_restricted(&self) -> bool {
        self.state() == State::Restricted
    }

    pub fn caller(&self) -> Result<Member, Errno> {
        self.member.get_or_init(|| self.supervisor.tree.member(self.task)).ok_or(Errno::SRCH)
    }

    /// Proves that what was read under the caller's id was the caller's.
    pub fn confirm(&self) -> Result<(), Errno> {
        self.supervisor.listener.is_waiting(self.id).then_some(()).ok_or(Errno::SRCH)
    }

    pub fn path(&self, index: usize) -> Result<Vec<u8>, Errno> {
        self.task.read_string(self.args[index], libc::PATH_MAX as usize)
    }

    /// The workers borrow the caller's rights only once a label is held.
    pub fn borrow_rights_if_clean(&self) -> Result<Option<BorrowedRights>, Errno> {
        (self.supervisor.privileged && self.is_clean())
            .then(|| BorrowedRights::of_caller(self.task))
            .transpose()
    }

    /// Reports a refusal and fails the call, unless the session is only audited.
    pub fn refuse(&self, target: Target) -> Outcome<()> {
        self.supervisor.report(self.task, target);
        if self.view.enforcement.rules.audit_only { Ok(()) } else { Err(Errno::PERM.into()) }
    }

    pub fn refuse_to(&self, what: impl Into<String>) -> Outcome<()> {
        self.refuse(Target::Action { what: what.into() })
    }

    pub fn ask(&self, query: Query) -> Outcome<bool> {
        let known = self.answers.iter().find(|(asked, _)| *asked == query);
        known.map(|&(_, answer)| answer).ok_or(Stop::Ask(query))
    }

    /// Fails the call unless the daemon agrees. The daemon records its own refusals.
    pub fn require(&self, query: Query) -> Outcome<()> {
        let agreed = self.ask(query)? || self.view.enforcement.rules.audit_only;
        if agreed { Ok(()) } else { Err(Errno::PERM.into()) }
    }

    /// The same, for a yes that outranks the label it brings. A call that then asks for something else fails.
    pub fn require_once(&self, query: Query) -> Outcome<()> {
        match self.answers.first() {
            Some((asked, _)) if *asked != query => Err(Errno::PERM.into()),
            _ => self.require(query),
        }
    }

    /// Makes a call for the caller, under any rules that it has put on itself.
    pub fn act<T: Send>(&self, operation: impl FnOnce() -> Result<T, Errno> + Send) -> Outcome<T> {
        self.supervisor.domains.within(self.task, || Ok(operation()?))
    }

    /// The same for a call that may block.
    pub fn act_blocking<T: Send>(&self, operation: impl FnOnce() -> Result<T, Errno> + Send) -> Outcome<T> {
        let &Self { supervisor, id, task, .. } = self;
        supervisor.domains.within(task, || supervisor.waits.run(id, task, operation))
    }

    /// Runs a call that may block, until a signal for the caller or stricter rules end it.
    pub fn blocking<T>(&self, operation: impl FnOnce() -> Result<T, Errno>) -> Outcome<T> {
        self.supervisor.waits.run(self.id, self.task, operation)
    }

    /// Hands `file` over as the call's result.
    pub fn give(&self, file: OwnedFd, cloexec: bool) -> Outcome {
        self.supervisor.listener.give(self.id, file.as_fd(), cloexec, true)?;
        Ok(Reply::Sent)
    }

    /// The same, but ours is closed before the caller goes on. A program that is still open for
    /// writing cannot be executed.
    pub fn give_away(&self, file: OwnedFd, cloexec: bool) -> Outcome {
        Ok(Reply::Value(self.supervisor.listener.give(self.id, file.as_fd(), cloexec, false)?))
    }
}
