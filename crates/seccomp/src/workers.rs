//! The threads that take trapped calls. One is always free, so a blocked call stalls nobody else.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLockReadGuard};
use rustix::io::Errno;
use taint_system::process::Process;
use taint_system::rights::BorrowedRights;
use taint_wire::supervisor::Query;

use crate::call::{Call, Outcome, Reply, Stop};
use crate::supervisor::Supervisor;
use crate::sys::listener::Notification;
use crate::traps::Traps;

/// The kernel wakes every thread that waits for a call, so further idle ones rest elsewhere.
const MOST_LISTENING: usize = 2;
const LONGEST_REST: Duration = Duration::from_secs(1);

pub struct Workers {
    supervisor: Arc<Supervisor>,
    traps: Traps,
    listening: Mutex<usize>,
    is_needed: Condvar,
}

impl Workers {
    /// Becomes the first worker.
    pub fn serve(supervisor: Arc<Supervisor>, traps: Traps) {
        Arc::new(Self { supervisor, traps, listening: 1.into(), is_needed: Condvar::new() }).work();
    }

    fn work(self: Arc<Self>) {
        loop {
            let Ok(notification) = self.supervisor.listener.receive() else { continue };
            self.stop_listening();
            let (gate, ending) = self.settle(&notification);
            // Before the caller goes on, or its next call would find this worker still busy and start another.
            let is_listening = start_listening(&mut self.listening.lock());
            self.end(notification.id, ending);
            drop(gate);
            if !is_listening && !self.rest() {
                return;
            }
        }
    }

    /// Returns whether this worker is to listen again.
    fn rest(&self) -> bool {
        let mut listening = self.listening.lock();
        start_listening(&mut listening) || !self.is_needed.wait_for(&mut listening, LONGEST_REST).timed_out()
    }

    /// The last one to listen has another take its place. Out of threads, calls queue up for those that there are.
    fn stop_listening(self: &Arc<Self>) {
        let mut listening = self.listening.lock();
        let start_another = || {
            let pool = self.clone();
            std::thread::Builder::new().spawn(|| pool.work()).is_ok()
        };
        let is_relieved = *listening == 1 && (self.is_needed.notify_one() || start_another());
        *listening -= usize::from(!is_relieved);
    }

    /// The gate has to be held until the call has ended.
    fn settle(&self, notification: &Notification) -> (Option<RwLockReadGuard<'_, ()>>, Result<Reply, Errno>) {
        let supervisor = &*self.supervisor;
        // The thread that starts the command is under the filter too.
        if notification.pid == supervisor.tree.supervisor {
            return (None, Ok(Reply::Continue));
        }
        let mut answers = Vec::new();
        loop {
            let gate = supervisor.gate.read();
            match self.judge(notification, &answers) {
                Ok(reply) => return (Some(gate), Ok(reply)),
                Err(Stop::Fail(errno)) => return (Some(gate), Err(errno)),
                Err(Stop::Retry) if supervisor.listener.is_waiting(notification.id) => {}
                Err(Stop::Retry) => return (None, Err(Errno::SRCH)),
                Err(Stop::Ask(query)) => {
                    drop(gate);
                    let answer = supervisor.daemon.ask(&query);
                    answers.push((query, answer));
                }
            }
        }
    }

    fn end(&self, id: u64, ending: Result<Reply, Errno>) {
        let listener = &self.supervisor.listener;
        match ending {
            Ok(Reply::Sent) => {}
            Ok(Reply::Continue) => listener.resume(id),
            Ok(Reply::Value(value)) => listener.answer(id, Ok(value)),
            Err(errno) => listener.answer(id, Err(errno)),
        }
    }

    fn judge(&self, notification: &Notification, answers: &[(Query, bool)]) -> Outcome {
        let supervisor = &*self.supervisor;
        let view = supervisor.view.read().clone();
        let (id, task, args) = (notification.id, Process(notification.pid), notification.data.args);
        let mut call = Call { supervisor, view: &view, id, task, args, answers, member: OnceCell::new() };
        let _rights = match supervisor.privileged && !call.is_clean() {
            true => Some(BorrowedRights::of_caller(task).map_err(|_| Errno::PERM)?),
            false => None,
        };
        self.traps.dispatch(&mut call, notification.data.arch, notification.data.nr as u32)
    }
}

/// Counts one more listener, unless there are enough.
fn start_listening(listening: &mut usize) -> bool {
    let has_room = *listening < MOST_LISTENING;
    *listening += usize::from(has_room);
    has_room
}
