//! The state that the workers share, and how new rules take effect.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use taint_enforce::resolved_doors::ResolvedDoors;
use taint_enforce::suspects::SuspectFilter;
use taint_rules::State;
use taint_system::file::FileId;
use taint_system::process::Process;
use taint_wire::backend::Scope;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::rules::Enforcement;
use taint_wire::supervisor::FromSupervisor;

use crate::domains::Domains;
use crate::files::Files;
use crate::link::DaemonLink;
use crate::process_tree::ProcessTree;
use crate::sockets::Sockets;
use crate::sweep::{self, Channels, Repairs};
use crate::sys::listener::Listener;
use crate::waits::Waits;

/// A process that retries in a loop is reported once in this time.
const REPEAT: Duration = Duration::from_millis(200);

/// What is enforced, with its paths looked up on disk.
#[derive(Default)]
pub struct View {
    pub enforcement: Enforcement,
    pub doors: Arc<ResolvedDoors>,
}

pub struct Supervisor {
    pub scope: Scope,
    pub listener: Listener,
    pub daemon: Arc<DaemonLink>,
    /// The `run` process that waits for the command.
    pub launcher: u32,
    pub privileged: bool,
    /// Plain reads are not trapped, so Landlock has to keep tools out of other processes' entries in `/proc`.
    pub confines_tools: bool,
    pub repairs: Repairs,
    pub tree: ProcessTree,
    pub domains: Domains,
    pub files: Files,
    pub sockets: Sockets,
    pub channels: Channels,
    /// Opening one of these is the daemon's decision.
    pub credentials: RwLock<HashSet<FileId>>,
    pub suspects: RwLock<SuspectFilter>,
    /// The last sweep gave up, so the rules do not hold yet.
    pub is_unswept: AtomicBool,
    pub waits: Waits,
    pub view: RwLock<Arc<View>>,
    /// Held shared from a call's verdict to its end, so that none spans a tightening.
    pub gate: RwLock<()>,
    pub last_refusal: Mutex<Option<(Process, Target, Instant)>>,
}

impl Supervisor {
    /// Returns once `enforcement` holds for every process and every open descriptor.
    pub fn enforce(self: &Arc<Self>, enforcement: Enforcement) -> anyhow::Result<()> {
        self.tree.learn_roles(&enforcement);
        let old = self.view.read().clone();
        let (rules, before) = (&enforcement.rules, &old.enforcement.rules);
        let same_doors = (rules.for_doors(), &enforcement.doors, &enforcement.control_socket)
            == (before.for_doors(), &old.enforcement.doors, &old.enforcement.control_socket);
        let was_unswept = self.is_unswept.load(SeqCst);
        if same_doors && !rules.narrows(before) && !was_unswept {
            *self.view.write() = Arc::new(View { enforcement, doors: old.doors.clone() });
            return Ok(());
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
            false if enforcement.rules.state == State::Clean => Arc::default(),
            false => Arc::new(ResolvedDoors::new(&enforcement)),
        };
        let view = Arc::new(View { enforcement, doors });
        *self.view.write() = view.clone();
        drop(gate);
        let swept = match view.enforcement.rules.state {
            State::Clean => Ok(()),
            _ => sweep::run(self, &view, old.enforcement.rules.state == State::Clean),
        };
        self.is_unswept.store(swept.is_err(), SeqCst);
        swept
    }

    pub fn report(&self, task: Process, target: Target) {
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
        self.daemon.report(&FromSupervisor::Refused(Refusal { pid, program: Process(pid).name(), target }));
    }
}
