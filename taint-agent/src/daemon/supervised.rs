//! The daemon's end of a session's link to its seccomp supervisor.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::enforce::Enforcer;
use crate::enforce::orders::Orders;
use crate::enforce::refusal::Refusal;
use crate::enforce::rules::Rules;
use crate::enforce::seccomp::messages::FromDaemon;
use crate::policy::State;
use crate::session::Session;
use crate::system::file::FileId;
use crate::system::process::{Identity, Process};

/// For a sweep through every process of the session.
const ORDER_PATIENCE: Duration = Duration::from_secs(30);
/// For a supervisor to find a new daemon.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE_MILLISECONDS: u8 = 2;
/// Credentials are shared by a user's sessions, and one stopped supervisor must not hold up the rest.
const COVER_PATIENCE: Duration = Duration::from_secs(2);
const MOST_QUEUED_REFUSALS: usize = 1024;

pub struct Supervised {
    /// Readable once the supervisor has exited.
    pub handle: OwnedFd,
    state: Mutex<Link>,
    /// Counting one takes the session's lock, whose holder may be waiting for this link.
    refusals: Mutex<Vec<Refusal>>,
    counting: Mutex<()>,
}

struct Link {
    /// The newest, which a new connection gets first.
    orders: Orders,
    /// The command may be running, so orders count only once the supervisor has them.
    is_live: bool,
    outbox: Option<UnboundedSender<FromDaemon>>,
    serial: u64,
    waiting: HashMap<u64, mpsc::Sender<()>>,
}

impl Link {
    fn send(&mut self, message: impl FnOnce(u64) -> FromDaemon) -> mpsc::Receiver<()> {
        let (done, receipt) = mpsc::channel();
        self.serial += 1;
        if self.outbox.as_ref().is_some_and(|outbox| outbox.send(message(self.serial)).is_ok()) {
            self.waiting.insert(self.serial, done);
        }
        receipt
    }

    fn send_orders(&mut self) -> mpsc::Receiver<()> {
        let orders = Box::new(self.orders.clone());
        self.send(|serial| FromDaemon::Enforce { serial, orders })
    }
}

impl Supervised {
    pub fn new(supervisor: Identity, orders: Orders) -> Result<Self> {
        let handle = Process(supervisor.pid).handle().ok().filter(|_| supervisor.is_alive());
        Ok(Self {
            handle: handle.context(GONE)?,
            state: Mutex::new(Link {
                orders,
                is_live: false,
                outbox: None,
                serial: 0,
                waiting: HashMap::new(),
            }),
            refusals: Mutex::default(),
            counting: Mutex::default(),
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.exits_within(PollTimeout::ZERO)
    }

    fn exits_within(&self, time: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], time) == Ok(1)
    }

    /// Needs no session lock, whose holder may be waiting for the supervisor to connect.
    pub fn ordered_state(&self) -> State {
        self.state.lock().orders.rules.state
    }

    /// Whether the command may be running on older rules.
    pub fn set_live(&self, is_live: bool) {
        self.state.lock().is_live = is_live;
    }

    /// Takes a new connection. What is sent on it from now on comes after the files and the orders.
    pub fn connect(
        &self,
        outbox: UnboundedSender<FromDaemon>,
        files: impl FnOnce() -> Vec<FileId>,
    ) -> Result<()> {
        let mut link = self.state.lock();
        ensure!(link.outbox.is_none(), "the supervisor is connected already");
        (link.outbox, link.is_live) = (Some(outbox), true);
        // Listed under the lock: a file that is found meanwhile is sent after these.
        link.send(|serial| FromDaemon::Cover { serial, files: files() });
        link.send_orders();
        Ok(())
    }

    pub fn disconnect(&self) {
        let mut link = self.state.lock();
        (link.outbox, link.waiting) = Default::default();
    }

    pub fn done(&self, serial: u64) {
        self.state.lock().waiting.remove(&serial).map(|waiter| waiter.send(()));
    }

    pub fn cover(&self, file: FileId) {
        let receipt = self.state.lock().send(|serial| FromDaemon::Cover { serial, files: vec![file] });
        let _ = receipt.recv_timeout(COVER_PATIENCE);
    }

    /// Sends once the supervisor is connected, and waits until it has acted.
    fn exchange(&self, send: impl Fn(&mut Link) -> mpsc::Receiver<()>) -> Result<()> {
        let deadline = Instant::now() + RECONNECT_PATIENCE;
        loop {
            let mut link = self.state.lock();
            if !link.is_live {
                return Ok(());
            }
            let receipt = send(&mut link);
            drop(link);
            match receipt.recv_timeout(ORDER_PATIENCE) {
                Ok(()) => return Ok(()),
                // Without a connection, it is either on its way back or exiting.
                Err(RecvTimeoutError::Disconnected) if Instant::now() < deadline => {
                    ensure!(!self.exits_within(RECONNECT_PAUSE_MILLISECONDS.into()), GONE)
                }
                Err(_) => bail!(SILENT),
            }
        }
    }

    /// Returns whether the queue was empty, and so nobody is about to count it.
    pub fn queue(&self, refusal: Refusal) -> bool {
        let mut refusals = self.refusals.lock();
        if refusals.len() < MOST_QUEUED_REFUSALS {
            refusals.push(refusal);
        }
        refusals.len() == 1
    }

    pub fn count_refusals(&self, session: &Session) {
        let _earlier_ones_first = self.counting.lock();
        let refusals = std::mem::take(&mut *self.refusals.lock());
        refusals.into_iter().for_each(|refusal| session.refused(refusal));
    }

    /// Returns once the supervisor has the newest orders, and all that it has refused so far is counted.
    pub fn catch_up(&self, session: &Session) -> Result<()> {
        let answered =
            self.exchange(|link| link.send(|serial| FromDaemon::Cover { serial, files: Vec::new() }));
        self.count_refusals(session);
        // One that has exited has nothing more to report, and its filter refuses everything.
        answered.or_else(|error| if self.is_alive() { Err(error) } else { Ok(()) })
    }
}

const GONE: &str = "the session's supervisor has exited; start a new session";
const SILENT: &str = "the session's supervisor does not answer";

impl Enforcer for Supervised {
    fn apply(&self, rules: &Rules, _narrowed: bool) -> Result<()> {
        self.state.lock().orders.rules = rules.clone();
        self.exchange(Link::send_orders)
    }
}
