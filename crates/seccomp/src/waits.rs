//! Keeps calls that block on a process's behalf as interruptible as its own would be.
//!
//! While the supervisor has a call, only a fatal signal wakes the caller. So the callers of
//! blocked workers are watched for pending signals, and the worker is interrupted in their place.

use std::collections::HashMap;
use std::time::Duration;

use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;
use taint_system::process::Process;

use crate::call::{Outcome, Stop};
use crate::sys::listener::Listener;
use crate::sys::process::INTERRUPT;

const PATROL: Duration = Duration::from_millis(20);

/// The kernel turns this into a restart or `EINTR`, as the signal's handler asks.
const RESTART_OR_INTERRUPT: i32 = 512;

struct Waiter {
    worker: Pthread,
    caller: Process,
    interrupted: bool,
}

impl Waiter {
    fn interrupt(&mut self) {
        self.interrupted = pthread_kill(self.worker, INTERRUPT).is_ok();
    }
}

#[derive(Default)]
pub struct Waits {
    waiters: Mutex<HashMap<u64, Waiter>>,
    wake: Condvar,
}

impl Waits {
    pub fn run<T>(&self, id: u64, caller: Process, call: impl FnOnce() -> Result<T, Errno>) -> Outcome<T> {
        self.waiters.lock().insert(id, Waiter { worker: pthread_self(), caller, interrupted: false });
        self.wake.notify_one();
        let result = call();
        if self.waiters.lock().remove(&id).is_some_and(|waiter| waiter.interrupted) {
            // Takes delivery now of a signal that came too late, or it would hit the next call.
            std::thread::yield_now();
        }
        result.map_err(|errno| match errno {
            Errno::INTR => interruption(caller).map_or(Stop::Retry, Stop::Fail),
            errno => Stop::Fail(errno),
        })
    }

    pub fn interrupt_all(&self) {
        self.waiters.lock().values_mut().for_each(Waiter::interrupt);
    }

    pub fn patrol(&self, listener: &Listener) -> ! {
        loop {
            self.wake.wait_while(&mut self.waiters.lock(), |waiters| waiters.is_empty());
            std::thread::sleep(PATROL);
            let waiting: Vec<_> = self.waiters.lock().iter().map(|(&id, it)| (id, it.caller)).collect();
            for (id, caller) in waiting {
                if (!listener.is_waiting(id) || interruption(caller).is_some())
                    && let Some(waiter) = self.waiters.lock().get_mut(&id)
                {
                    waiter.interrupt();
                }
            }
        }
    }
}

/// What the caller's own blocking call would fail with by now.
fn interruption(caller: Process) -> Option<Errno> {
    let status = caller.status().ok()?;
    let set = |name| status.number(name, 16).unwrap_or(0);
    let first = Process(status.number("Tgid", 10).ok()? as u32);
    let restart = Errno::from_raw_os_error(RESTART_OR_INTERRUPT);
    let shared = set("ShdPnd") & !set("SigBlk");
    let stopping = || first.threads().iter().any(|it| it.stat().is_ok_and(|it| it.state == 'T'));
    if set("SigPnd") & !set("SigBlk") != 0 || (shared != 0 && first == caller) || stopping() {
        return Some(restart);
    }
    // The kernel offers a process's signal to its first thread, and to another only if that one
    // blocks it. Which other cannot be seen, and only the chosen one may be told to restart.
    let passed_on = shared != 0 && shared & first.status().ok()?.number("SigBlk", 16).ok()? != 0;
    passed_on.then_some(Errno::INTR)
}
