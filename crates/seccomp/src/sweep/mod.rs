//! When a session's rules tighten, takes away what its processes already hold.
//!
//! They keep running meanwhile, and may move a descriptor ahead of the search. So the search is
//! repeated until it has seen every channel that [`Channels`] knows to be alive.

mod channels;
mod files;
mod repair;
mod round;
mod sockets;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub use channels::Channels;
pub use repair::{Repair, Repairs};
use round::{Disposition, Round};
use rustix::fs::FileType;
use taint_rules::Role;
use taint_system::file::Inode;
use taint_system::process::{Descriptor, Process};
use taint_wire::refusal::Target;

use crate::process_tree::Member;
use crate::supervisor::{Supervisor, View};
use crate::sys::process::signal_process;

/// A busy process always has some descriptor that is closed just as we look.
const ROUNDS_FOR_MOVED: usize = 2;
/// A descriptor in flight is usually received in a moment.
const ROUNDS_FOR_FLIGHT: usize = 30;
/// A search of every process on the machine is slow, so later rounds make it only this often.
const ROUNDS_FOR_OUTSIDE: usize = 8;
/// After this many, whoever keeps the search from ending is killed.
const PATIENT_ROUNDS: usize = 50;
const PAUSE: Duration = Duration::from_millis(2);

struct Sweep<'a> {
    supervisor: &'a Arc<Supervisor>,
    audit_only: bool,
    /// What may stay, or has been cut.
    seen: HashSet<Inode>,
    reported: HashSet<Inode>,
    /// The tool processes that have been put in a Landlock domain, if any are to be.
    confined: Option<HashSet<u32>>,
}

/// Fails if some channel that was open under the looser rules could be neither found nor ended.
pub fn run(supervisor: &Arc<Supervisor>, view: &View, was_clean: bool) -> anyhow::Result<()> {
    let audit_only = view.enforcement.rules.audit_only;
    let mut sweep = Sweep {
        supervisor,
        audit_only,
        seen: HashSet::new(),
        reported: HashSet::new(),
        confined: (was_clean && supervisor.confines_tools).then(HashSet::new),
    };
    // Whatever is opened from here on has been judged by the new rules.
    let due = supervisor.channels.alive();
    for number in 0..2 * PATIENT_ROUNDS {
        supervisor.sockets.copies.iter().for_each(|copies| copies.collect(&supervisor.tree));
        let members = supervisor.tree.members();
        let round = Round::new(supervisor, view, &members);
        let may_have_intruders = number == 0 && supervisor.tree.has_traced.load(SeqCst);
        for (tracer, traced) in if may_have_intruders { round.intruders() } else { Vec::new() } {
            sweep.kill(&tracer, Target::Action { what: format!("trace process {traced}") });
        }
        let (mut settled, mut revoked) = (true, HashSet::new());
        for (member, task, descriptor) in &round.tables {
            settled &= sweep.table(&round, number, (member, *task, descriptor), &mut revoked);
        }
        let looks_outside =
            number <= ROUNDS_FOR_MOVED || number % ROUNDS_FOR_OUTSIDE == 0 || number == PATIENT_ROUNDS;
        let is_found = |id: &Inode| {
            sweep.seen.contains(id) || revoked.contains(id) || looks_outside && round.is_held_outside(id)
        };
        if audit_only || (settled && supervisor.channels.alive().intersection(&due).all(is_found)) {
            return Ok(());
        }
        if number >= PATIENT_ROUNDS {
            for member in members.iter().filter(|member| member.role == Role::Tool) {
                sweep.kill(member, Target::Action { what: "hide a connection".into() });
            }
        }
        std::thread::sleep(PAUSE * u32::from(number > 0));
    }
    anyhow::bail!("a connection from before is still open, and no process holds it where it could be cut")
}

impl Sweep<'_> {
    /// Deals with one table of descriptors. Returns whether it needs no other look.
    fn table(
        &mut self,
        round: &Round,
        number: usize,
        (member, task, descriptors): (&Member, Process, &[Descriptor]),
        all_revoked: &mut HashSet<Inode>,
    ) -> bool {
        let (mut settled, mut revoked) = (true, HashSet::new());
        for descriptor in descriptors {
            if descriptor.kind == FileType::Socket && self.seen.contains(&descriptor.id) {
                continue;
            }
            let (list, target) = match round.judge(member, task, descriptor) {
                Disposition::Keep => (&mut self.seen, None),
                Disposition::Cut(target) => (&mut self.seen, Some(target)),
                Disposition::Revoke(target) => (&mut revoked, Some(target)),
                Disposition::Discard => (&mut revoked, None),
                Disposition::Wait if number >= ROUNDS_FOR_FLIGHT => {
                    (&mut revoked, Some(Target::Action { what: "keep a descriptor in flight".into() }))
                }
                unsure @ (Disposition::Wait | Disposition::Moved) => {
                    settled &= matches!(unsure, Disposition::Moved) && number >= ROUNDS_FOR_MOVED;
                    continue;
                }
            };
            list.insert(descriptor.id);
            if let Some(target) = target.filter(|_| self.reported.insert(descriptor.id)) {
                self.supervisor.report(task, target);
            }
        }
        if let Some(path) = round.mapped_door(member, task) {
            self.kill(member, Target::Write { path });
        }
        // A process that is born later has its parent's domain.
        let is_new_tool =
            |confined: &mut HashSet<u32>| member.owner() == Role::Tool && confined.insert(member.pid);
        let confine = number <= ROUNDS_FOR_MOVED && self.confined.as_mut().is_some_and(is_new_tool);
        let repair = Repair { revoked, disarm: self.supervisor.privileged, confine };
        let is_repairing = !self.audit_only && self.supervisor.repairs.start(member, &repair);
        all_revoked.extend(repair.revoked);
        settled && !is_repairing
    }

    fn kill(&self, member: &Member, target: Target) {
        self.supervisor.report(member.task(), target);
        if !self.audit_only {
            let _ = signal_process(member.pid, libc::SIGKILL);
        }
    }
}
