//! Passes on to the daemon the steps by which git and its like replace a protected file.
//!
//! No write to such a file is ever let through. The daemon makes it, if it knows the content, and the hook
//! then returns the number of bytes: `write` takes anything but zero for an error, and passes it on as it is.
//! Other calls would go ahead after a positive result, so an answer is only for the call that asked.

use aya_ebpf::helpers::generated::{
    bpf_get_current_comm, bpf_get_current_pid_tgid, bpf_get_current_task_btf, bpf_probe_read_kernel,
    bpf_task_pt_regs,
};
use taint_ebpf::door::Subject;
use taint_ebpf::event::{REGISTERS_AT, TEXT_BYTES, kind};
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::Session;
use taint_rules::Role;

use super::path::Entry;
use super::{Member, REFUSE, ReturnCode, is_on_behalf};
use crate::kernel::{Object, blur};

#[inline(always)]
fn program() -> u32 {
    let mut name = 0u64;
    // SAFETY: the size is the buffer's.
    unsafe { bpf_get_current_comm((&raw mut name).cast(), size_of::<u64>() as u32) };
    name as u32
}

const GIT: u32 = u32::from_le_bytes(*b"git\0");
const CP: u32 = u32::from_le_bytes(*b"cp\0\0");

impl Entry {
    /// Whether the daemon could say yes. `Errand::of` and `Doors::is_fresh` decide, and this only saves questions.
    #[inline(always)]
    fn may_be_errand(self) -> bool {
        matches!(program(), GIT | CP)
            || self.parent().name_ends().0 as u16 == u16::from_le_bytes(*b"_\0")
            || matches!(&(self.name_ends().0 as u32).to_le_bytes(), b"snap" | b"_tmp")
    }

    #[inline(always)]
    pub fn is_gits_lock(self) -> bool {
        program() == GIT
            && self.0.read::<u32>(Field::EntryNameLength) == 10
            && self.name_ends() == (u64::from_le_bytes(*b"index.lo"), u64::from_be_bytes(*b"dex.lock"))
    }
}

impl Member {
    /// What the daemon has the hook return for this step. None if it says no, or is away.
    #[inline(always)]
    pub(super) fn restore(&self, entry: Entry, step: u32) -> Option<ReturnCode> {
        // Anyone may try to remove a folder that is not empty, which only the daemon can tell.
        let is_worth_asking = step == kind::REMOVE_FOLDER
            || entry.may_be_errand()
            || step == kind::CREATE && self.role() == Role::Agent;
        (is_worth_asking && !self.session.has(Session::AUDIT_ONLY) && !is_on_behalf()).then_some(())?;
        Some(self.ask_about(entry, step)).filter(|&result| result != REFUSE)
    }

    #[inline(never)]
    fn ask_about(&self, entry: Entry, step: u32) -> ReturnCode {
        // SAFETY: the verifier checks the task, and the other helpers take no pointer.
        let (mut registers, thread) = unsafe {
            (Object::at(bpf_task_pt_regs(bpf_get_current_task_btf()) as u64), bpf_get_current_pid_tgid())
        };
        blur(&mut registers);
        let call = registers.read::<u32>(Field::SyscallNumber);
        // An entry that is yet to be made has no inode, so it goes by its folder and its name's hash and length.
        let subject = Subject {
            session: self.id,
            inode: entry.parent().0.follow(Field::EntryInode).read::<u64>(Field::InodeNumber)
                ^ u64::from(call) << 32,
            stamp: entry.0.read::<u64>(Field::EntryNameHash) ^ thread << 40,
            device: entry.device(),
            kind: step,
        };
        self.ask(&subject, |text| {
            entry.write_to(text);
            text.header.detail = call;
            // SAFETY: the copy is bounded by the buffer.
            unsafe {
                bpf_probe_read_kernel(
                    text.bytes.as_mut_ptr().add(REGISTERS_AT).cast(),
                    (TEXT_BYTES - REGISTERS_AT) as u32,
                    registers.0 as *const _,
                )
            };
        })
    }
}
