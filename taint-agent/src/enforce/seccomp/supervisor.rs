//! The state that the workers share, and how new orders take effect.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::domains::Domains;
use super::family::Family;
use super::files::Files;
use super::kernel::listener::Listener;
use super::messages::{Authority, Scope};
use super::sockets::Sockets;
use super::sweep::{self, Ledger, Repairs};
use super::task::Task;
use super::waits::Waits;
use crate::enforce::orders::Orders;
use crate::enforce::placed::PlacedDoors;
use crate::enforce::refusal::{Refusal, Target};
use crate::policy::State;
use crate::system::file::FileId;

/// A process that retries in a loop is reported once in this time.
const REPEAT: Duration = Duration::from_millis(200);

/// Orders, with their paths looked up on disk.
#[derive(Default)]
pub struct View {
    pub orders: Orders,
    pub doors: Arc<PlacedDoors>,
}

pub struct Supervisor {
    pub scope: Scope,
    pub listener: Listener,
    pub authority: Arc<dyn Authority>,
    /// The `run` process that waits for the command.
    pub launcher: u32,
    pub privileged: bool,
    /// Plain reads are not trapped, so Landlock has to keep tools out of other processes' entries in `/proc`.
    pub confines_tools: bool,
    pub repairs: Repairs,
    pub family: Family,
    pub domains: Domains,
    pub files: Files,
    pub sockets: Sockets,
    pub ledger: Ledger,
    /// Opening one of these is the daemon's decision.
    pub credentials: RwLock<HashSet<FileId>>,
    pub waits: Waits,
    pub view: RwLock<Arc<View>>,
    /// Held shared from a call's verdict to its end, so that none spans a tightening.
    pub gate: RwLock<()>,
    pub last_refusal: Mutex<Option<(Task, Target, Instant)>>,
}

impl Supervisor {
    /// Returns once `orders` hold for every process and every open descriptor.
    pub fn enforce(self: &Arc<Self>, orders: Orders) {
        let old = self.view.read().clone();
        let (rules, before) = (&orders.rules, &old.orders.rules);
        let same_doors = (rules.state, &rules.open_sockets, &orders.doors, &orders.control_socket)
            == (before.state, &before.open_sockets, &old.orders.doors, &old.orders.control_socket);
        if same_doors && !rules.narrows(before) {
            *self.view.write() = Arc::new(View { orders, doors: old.doors.clone() });
            return;
        }
        let gate = loop {
            self.waits.interrupt_all();
            if let Some(gate) = self.gate.try_write_for(Duration::from_millis(2)) {
                break gate;
            }
        };
        // No path changes while the gate is shut, so no link can be slipped past the search.
        let doors = match same_doors {
            true => old.doors.clone(),
            false => Arc::new(PlacedDoors::new(&orders)),
        };
        let view = Arc::new(View { orders, doors });
        *self.view.write() = view.clone();
        drop(gate);
        if view.orders.rules.state != State::Clean {
            sweep::run(self, &view, old.orders.rules.state == State::Clean);
        }
    }

    pub fn report(&self, task: Task, target: Target) {
        let mut last = self.last_refusal.lock();
        if last
            .as_ref()
            .is_some_and(|(who, what, when)| (who, what) == (&task, &target) && when.elapsed() < REPEAT)
        {
            return;
        }
        *last = Some((task, target.clone(), Instant::now()));
        drop(last);
        let pid = task.pid().unwrap_or(task.0);
        // A process chooses these names, and JSON carries only text.
        let text = |path: PathBuf| path.to_string_lossy().into_owned().into();
        let target = match target {
            Target::Write { path } => Target::Write { path: text(path) },
            Target::Socket { path } => Target::Socket { path: text(path) },
            other => other,
        };
        self.authority.report(Refusal { pid, program: Task(pid).program(), target });
    }
}
