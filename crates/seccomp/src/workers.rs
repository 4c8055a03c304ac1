//! The threads that take trapped calls. One is always free, so a blocked call stalls nobody else.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;
use taint_system::process::Process;
use taint_system::rights::BorrowedRights;
use taint_wire::supervisor::Query;

use crate::call::{Call, Outcome, Reply, Stop};
use crate::supervisor::Supervisor;
use crate::sys::listener::Notification;
use crate::traps::Traps;

const MOST_IDLE: usize = 8;

pub struct Workers {
    supervisor: Arc<Supervisor>,
    traps: Traps,
    idle: AtomicUsize,
}

impl Workers {
    /// Becomes the first worker.
    pub fn serve(supervisor: Arc<Supervisor>, traps: Traps) {
        Arc::new(Self { supervisor, traps, idle: 1.into() }).work();
    }

    fn work(self: Arc<Self>) {
        loop {
            let Ok(notification) = self.supervisor.listener.receive() else { continue };
            if self.idle.fetch_sub(1, SeqCst) == 1 {
                self.idle.fetch_add(1, SeqCst);
                let pool = self.clone();
                // Out of threads, calls queue up for the workers that there are.
                if std::thread::Builder::new().spawn(|| pool.work()).is_err() {
                    self.idle.fetch_sub(1, SeqCst);
                }
            }
            self.settle(&notification);
            if self.idle.fetch_update(SeqCst, SeqCst, |idle| (idle < MOST_IDLE).then_some(idle + 1)).is_err()
            {
                return;
            }
        }
    }

    fn settle(&self, notification: &Notification) {
        let (supervisor, id) = (&*self.supervisor, notification.id);
        // The thread that starts the command is under the filter too.
        if notification.pid == supervisor.tree.supervisor {
            return supervisor.listener.resume(id);
        }
        let mut answers = Vec::new();
        loop {
            let gate = supervisor.gate.read();
            match self.judge(notification, &answers) {
                Ok(Reply::Sent) => return,
                Ok(Reply::Continue) => return supervisor.listener.resume(id),
                Ok(Reply::Value(value)) => return supervisor.listener.answer(id, Ok(value)),
                Err(Stop::Fail(errno)) => return supervisor.listener.answer(id, Err(errno)),
                Err(Stop::Retry) if supervisor.listener.is_waiting(id) => {}
                Err(Stop::Retry) => return,
                Err(Stop::Ask(query)) => {
                    drop(gate);
                    let answer = supervisor.daemon.ask(&query);
                    answers.push((query, answer));
                }
            }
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
