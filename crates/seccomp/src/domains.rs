//! Keeps a process's own Landlock rules in force for the calls that the supervisor makes for it.
//!
//! Some agents confine their commands this way. The supervisor makes each ruleset, so that it has a
//! copy, and makes such a process's calls on a thread that has entered the same rulesets.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use parking_lot::RwLock;
use rustix::io::Errno;
use taint_system::landlock;
use taint_system::process::Process;

use crate::call::{Call, Outcome, Reply};

type Ruleset = Arc<OwnedFd>;

#[derive(Default)]
pub struct Domains {
    /// Not entered yet, by the process that asked for each and its number there.
    drafts: RwLock<HashMap<(u32, i64), Ruleset>>,
    entered: RwLock<HashMap<Process, Domain>>,
}

struct Domain {
    started: u64,
    rulesets: Vec<Ruleset>,
    /// Children that were born before, and so are not in it.
    spared: Vec<u32>,
}

impl Domains {
    /// Found by ancestry, so an orphan is left with the session's rules alone.
    fn rulesets(&self, task: Process) -> Vec<Ruleset> {
        let entered = self.entered.read();
        let (mut next, mut child) = (Some(task).filter(|_| !entered.is_empty()), None);
        while let Some(task) = next
            && let Ok(stat) = task.stat()
        {
            let holds = |it: &&Domain| {
                it.started == stat.started && child.is_none_or(|child| !it.spared.contains(&child))
            };
            if let Some(domain) = entered.get(&task).filter(holds) {
                return domain.rulesets.clone();
            }
            (next, child) = match task.pid() {
                Ok(pid) if pid != task.0 => (Some(Process(pid)), None),
                _ => {
                    (Some(Process(stat.parent)).filter(|parent| parent.0 != std::process::id()), Some(task.0))
                }
            };
        }
        Vec::new()
    }

    /// Runs `work` under the rules that `task` has put on itself.
    pub fn within<T: Send>(&self, task: Process, work: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
        let rulesets = self.rulesets(task);
        if rulesets.is_empty() {
            return work();
        }
        std::thread::scope(|scope| {
            let confined = std::thread::Builder::new().spawn_scoped(scope, || {
                rulesets.iter().try_for_each(|ruleset| landlock::restrict(ruleset.as_fd()))?;
                work()
            });
            confined.ok().and_then(|thread| thread.join().ok()).ok_or(Errno::AGAIN)?
        })
    }
}

/// `(attributes, size)`
pub fn create_ruleset(call: &Call) -> Outcome {
    const MOST_BYTES: u64 = 4096;
    const RIGHTS_BYTES: usize = 16;
    let attributes = call.task.read(call.args[0], call.args[1].min(MOST_BYTES) as usize)?;
    // One that has scopes alone is like our own.
    if attributes.iter().take(RIGHTS_BYTES).all(|&byte| byte == 0) {
        return Ok(Reply::Continue);
    }
    let ruleset = landlock::create(&attributes)?;
    let number = call.supervisor.listener.give(call.id, ruleset.as_fd(), true, false)?;
    let mut drafts = call.supervisor.domains.drafts.write();
    drafts.retain(|&(pid, _), _| Process(pid).is_alive());
    drafts.insert((call.task.pid()?, number), Arc::new(ruleset));
    Ok(Reply::Value(number))
}

/// `(ruleset)`, which the process or its parent has made.
pub fn restrict_self(call: &Call) -> Outcome {
    let (domains, pid, stat) = (&call.supervisor.domains, call.task.pid()?, call.task.stat()?);
    let draft = |pid| domains.drafts.read().get(&(pid, call.int(0).into())).cloned();
    if let Some(ruleset) = draft(pid).or_else(|| draft(stat.parent)) {
        let rulesets = [domains.rulesets(call.task), vec![ruleset]].concat();
        let children = call.supervisor.tree.members().into_iter().filter(|it| it.stat.parent == pid);
        let domain = Domain { started: stat.started, rulesets, spared: children.map(|it| it.pid).collect() };
        let mut entered = domains.entered.write();
        entered.retain(|task, _| task.is_alive());
        entered.insert(call.task, domain);
    }
    Ok(Reply::Continue)
}
