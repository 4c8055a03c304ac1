//! The daemon's end of a session's link to its seccomp supervisor.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use taint_credentials::Inventory;
use taint_enforce::Enforcer;
use taint_rules::State;
use taint_system::file::FileId;
use taint_system::process::{Identity, Process};
use taint_wire::rules::{Enforcement, Rules};
use taint_wire::supervisor::{FromDaemon, Suspects};
use tokio::sync::mpsc::UnboundedSender;

/// For a sweep through every process of the session.
const ENFORCE_PATIENCE: Duration = Duration::from_secs(30);
/// For a supervisor to find a new daemon.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE_MILLISECONDS: u8 = 2;

/// Why the supervisor could not do as it was told.
type Failure = Option<String>;

pub struct SupervisorLink {
    /// Readable once the supervisor has exited.
    pub handle: OwnedFd,
    state: Mutex<Connection>,
}

struct Connection {
    /// The newest, which a new connection gets first.
    enforcement: Enforcement,
    /// The command may be running, so rules count only once the supervisor has them.
    is_live: bool,
    outbox: Option<UnboundedSender<FromDaemon>>,
    serial: u64,
    waiting: HashMap<u64, mpsc::Sender<Failure>>,
}

impl Connection {
    fn send(&mut self, message: impl FnOnce(u64) -> FromDaemon) -> mpsc::Receiver<Failure> {
        let (done, receipt) = mpsc::channel();
        self.serial += 1;
        if self.outbox.as_ref().is_some_and(|outbox| outbox.send(message(self.serial)).is_ok()) {
            self.waiting.insert(self.serial, done);
        }
        receipt
    }

    fn send_enforcement(&mut self) -> mpsc::Receiver<Failure> {
        let enforcement = Box::new(self.enforcement.clone());
        self.send(|serial| FromDaemon::Enforce { serial, enforcement })
    }
}

impl SupervisorLink {
    pub fn new(supervisor: Identity, enforcement: Enforcement) -> Result<Self> {
        let handle = Process(supervisor.pid).handle().ok().filter(|_| supervisor.is_alive());
        Ok(Self {
            handle: handle.context(GONE)?,
            state: Mutex::new(Connection {
                enforcement,
                is_live: false,
                outbox: None,
                serial: 0,
                waiting: HashMap::new(),
            }),
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.exits_within(PollTimeout::ZERO)
    }

    fn exits_within(&self, time: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], time) == Ok(1)
    }

    /// Needs no session lock, whose holder may be waiting for the supervisor to connect.
    pub fn enforced_state(&self) -> State {
        self.state.lock().enforcement.rules.state
    }

    /// The supervisor hears of it with the next rules.
    pub fn change(&self, change: impl FnOnce(&mut Enforcement)) {
        change(&mut self.state.lock().enforcement);
    }

    /// Whether the command may be running on older rules.
    pub fn set_live(&self, is_live: bool) {
        self.state.lock().is_live = is_live;
    }

    /// Takes a new connection. What is sent on it from now on comes after the files and the rules.
    pub fn connect(&self, outbox: UnboundedSender<FromDaemon>, inventory: &Inventory) -> Result<()> {
        let mut link = self.state.lock();
        ensure!(link.outbox.is_none(), "the supervisor is connected already");
        (link.outbox, link.is_live) = (Some(outbox), true);
        // Listed under the lock: a file that is found meanwhile is sent after these.
        link.send(|serial| FromDaemon::Protect {
            serial,
            files: inventory.files(),
            suspects: inventory.suspects(),
        });
        link.send_enforcement();
        Ok(())
    }

    pub fn disconnect(&self) {
        let mut link = self.state.lock();
        (link.outbox, link.waiting) = Default::default();
    }

    pub fn done(&self, serial: u64, failure: Failure) {
        self.state.lock().waiting.remove(&serial).map(|waiter| waiter.send(failure));
    }

    /// Does not wait, since credentials are shared by a user's sessions. Later messages come after it.
    pub fn protect(&self, file: FileId, place: Option<&Path>) {
        let paths = place.map(|place| place.to_string_lossy().into()).into_iter().collect();
        let suspects = Suspects { paths, ..Suspects::default() };
        self.state.lock().send(|serial| FromDaemon::Protect { serial, files: vec![file], suspects });
    }

    /// Sends once the supervisor is connected, and waits until it has acted.
    fn exchange(&self, send: impl Fn(&mut Connection) -> mpsc::Receiver<Failure>) -> Result<()> {
        let deadline = Instant::now() + RECONNECT_PATIENCE;
        loop {
            let mut link = self.state.lock();
            if !link.is_live {
                return Ok(());
            }
            let receipt = send(&mut link);
            drop(link);
            match receipt.recv_timeout(ENFORCE_PATIENCE) {
                Ok(failure) => return failure.map_or(Ok(()), |failure| bail!(failure)),
                // Without a connection, it is either on its way back or exiting.
                Err(RecvTimeoutError::Disconnected) if Instant::now() < deadline => {
                    ensure!(!self.exits_within(RECONNECT_PAUSE_MILLISECONDS.into()), GONE)
                }
                Err(_) => bail!(SILENT),
            }
        }
    }

    /// Whether only wrappers have led to this process since the first label.
    pub fn vouches_for(&self, process: Process) -> bool {
        let receipt = self.state.lock().send(|serial| FromDaemon::Vouch { serial, pid: process.0 });
        receipt.recv_timeout(ENFORCE_PATIENCE) == Ok(None)
    }

    /// Returns once the supervisor has acted on every message, and all that it has refused so far has arrived.
    pub fn catch_up(&self) -> Result<()> {
        let nothing =
            |serial| FromDaemon::Protect { serial, files: Vec::new(), suspects: Suspects::default() };
        // One that has exited has nothing more to report, and its filter refuses everything.
        self.exchange(|link| link.send(nothing))
            .or_else(|error| if self.is_alive() { Err(error) } else { Ok(()) })
    }
}

const GONE: &str = "the session's supervisor has exited; start a new session";
const SILENT: &str = "the session's supervisor does not answer";

impl Enforcer for SupervisorLink {
    fn apply(&self, rules: &Rules, _narrowed: bool) -> Result<()> {
        self.state.lock().enforcement.rules = rules.clone();
        self.exchange(Connection::send_enforcement)
    }

    fn flush(&self) -> Result<()> {
        if self.state.lock().waiting.is_empty() { Ok(()) } else { self.catch_up() }
    }
}
