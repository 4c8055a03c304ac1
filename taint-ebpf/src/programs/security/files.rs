//! Protected paths, credentials that no scan has seen, and pipes to the outside.
//!
//! These hooks take directory entries, not paths, so they also see what an overlay does to its layers.

use bytemuck::Zeroable;
use taint_ebpf::door::{Door, Subject, change, class};
use taint_ebpf::event::{action, kind};
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::Session;
use taint_rules::channels::{Channel, ChannelVerdict, judge_outside_channel};

use super::inode::{BLOCK_DEVICE, FIFO, Inode, REGULAR};
use super::path::Entry;
use super::{ALLOW, Member, ReturnCode, ask, current_task, is_on_behalf, programs};
use crate::kernel::{Object, Typed};
use crate::maps::{self, INODES, WRITABLE};

const OPEN_TO_READ: u32 = 0x1;
const OPEN_TO_WRITE: u32 = 0x2;
const OPEN_TO_EXECUTE: u32 = 0x20;
const JUST_CREATED: u32 = 0x10_0000;
const WRITE_ACCESS: u32 = 2;
const NO_STEP: u32 = 0;
const CGROUP2_MAGIC: u64 = 0x6367_7270;
const PIPE_MAGIC: u64 = 0x5049_5045;
const PROC_MAGIC: u64 = 0x9fa0;

impl Member {
    /// Whether `change` is among those that are `closed`.
    #[inline(always)]
    fn is_kept_from(&self, change: u32, closed: u64) -> bool {
        // Most places are open to every role, and finding the role takes time.
        closed != 0 && closed & Door::bit(change, self.role(), self.is_restricted()) != 0
    }

    #[inline(never)]
    fn refuse_change(&self, entry: Entry) -> ReturnCode {
        self.tell(&Subject { device: entry.device(), kind: kind::WRITE, ..Subject::zeroed() }, |text| {
            entry.write_to(text)
        });
        self.refusal()
    }

    /// None when it is open.
    #[inline(always)]
    fn judge(&self, entry: Typed, change: u32) -> Option<ReturnCode> {
        self.is_kept_from(change, self.closed_at(entry)).then(|| self.refuse_change(Entry::of(entry)))
    }

    /// The same for a change that can be a `step` in restoring a protected file.
    #[inline(always)]
    fn judge_step(&self, entry: Typed, change: u32, step: u32) -> Option<ReturnCode> {
        self.is_kept_from(change, self.closed_at(entry)).then(|| self.refuse_step(Entry::of(entry), step))
    }

    #[inline(always)]
    fn refuse_step(&self, entry: Entry, step: u32) -> ReturnCode {
        (step != NO_STEP)
            .then(|| self.restore(entry, step))
            .flatten()
            .unwrap_or_else(|| self.refuse_change(entry))
    }

    /// The same for a change to the inode itself, which any of its names would show.
    #[inline(always)]
    fn judge_content(
        &self,
        entry: Entry,
        closed: u64,
        inode: Inode,
        change: u32,
        step: u32,
    ) -> Option<ReturnCode> {
        let is_linked = inode.0.read::<u32>(Field::InodeLinks) > 1 && inode.is(self.id, class::HARD_LINK);
        (is_linked || self.is_kept_from(change, closed)).then(|| self.refuse_step(entry, step))
    }

    #[inline(always)]
    fn judge_attribute(&self, entry: Typed, change: u32, step: u32) -> Option<ReturnCode> {
        let closed = self.closed_at(entry);
        self.judge_content(Entry::of(entry), closed, Inode::at(entry)?, change, step)
    }

    #[inline(always)]
    fn judge_writing(&self, entry: Typed, inode: Inode, step: u32) -> Option<ReturnCode> {
        // What the daemon was shown must stay as it was.
        if ask::answer(&inode.version(self.id, kind::SETTINGS)).is_some() {
            return Some(self.refuse_change(Entry::of(entry)));
        }
        // Older kernels open an overlay's layer under the overlay's own entry.
        let (entry, closed) = if entry.follow(Field::EntryInode) == inode.0 {
            (Entry::of(entry), self.closed_at(entry))
        } else {
            let alias = Entry(inode.0.untyped().follow(Field::InodeAliases).container(Field::EntryAlias));
            (alias, alias.closed(Entry(Object::at(0)), self.id))
        };
        self.judge_content(entry, closed, inode, change::WRITE, step)
    }

    /// The file may have been opened before the door closed.
    #[inline(always)]
    fn judge_open_file(&self, file: Typed, inode: Inode) -> Option<ReturnCode> {
        let stamp = u64::from(inode.0.read::<u32>(Field::InodeGeneration));
        let subject = Subject { stamp, ..inode.subject(self.id, self.role() as u32) };
        // SAFETY: a removed element stays valid until the program ends.
        if unsafe { WRITABLE.get(subject) } == Some(&self.session.generation) {
            return None;
        }
        let verdict = (!inode.is(self.id, class::STAYS_OPEN))
            .then(|| self.judge_writing(file.follow(Field::FileEntry), inode, kind::CONTENT))?;
        if verdict.is_none_or(|verdict| verdict == ALLOW && self.session.has(Session::AUDIT_ONLY)) {
            let _ = WRITABLE.insert(subject, self.session.generation, 0);
        }
        verdict
    }

    /// Whether this file may become the repository's settings. Not inlined, to leave the stack to the walk.
    #[inline(never)]
    fn ask_about_settings(&self, entry: Entry, inode: Inode) -> ReturnCode {
        self.ask(&inode.version(self.id, kind::SETTINGS), |text| {
            // The question is on record by now, so no writer can join those counted here.
            if inode.0.read::<i32>(Field::InodeWriters) <= 0 {
                entry.write_to(text);
            }
        })
    }

    #[inline(always)]
    fn judge_executing(&self, inode: Inode) -> Option<ReturnCode> {
        let (mode, own) =
            (inode.0.read::<u16>(Field::InodeMode), current_task().follow(Field::TaskCredentials));
        let becomes =
            |bit: u16, owner, current| mode & bit != 0 && inode.0.read::<u32>(owner) != own.read(current);
        let gains = becomes(0o4000, Field::InodeUser, Field::EffectiveUser)
            || becomes(0o2000, Field::InodeGroup, Field::EffectiveGroup);
        gains.then(|| self.refuse(action::PRIVILEGE))
    }

    #[inline(always)]
    fn judge_pipe(&self, inode: Inode) -> Option<ReturnCode> {
        // SAFETY: a removed element stays valid until the program ends.
        let holder = || unsafe { INODES.get(inode.subject(0, class::FIFO)) }.copied();
        let is_outside = match inode.filesystem_magic() {
            PIPE_MAGIC => inode.is(self.id, class::INHERITED_PIPE),
            _ => holder() != Some(self.id),
        };
        is_outside.then_some(())?;
        let channel = if inode.is(self.id, class::STAYS_OPEN) { Channel::Permitted } else { Channel::Other };
        (judge_outside_channel(self.state(), self.role(), channel) != ChannelVerdict::Allow)
            .then(|| self.refuse(action::OUTSIDE_DESCRIPTOR))
    }
}

/// Older kernels tell fanotify nothing of what an overlay opens in its layers.
#[inline(always)]
fn is_for_nested_overlay() -> bool {
    let mounter = || current_task().follow(Field::TaskCredentials).follow(Field::UserNamespace);
    is_on_behalf() && mounter().read::<u32>(Field::NamespaceLevel) != 0
}

/// A FIFO is a session's own for as long as nobody else has joined it.
#[inline(always)]
fn note_fifo_opener(inode: Inode) {
    let (subject, opener) = (inode.subject(0, class::FIFO), maps::current_session_id());
    // SAFETY: a removed element stays valid until the program ends.
    let is_anothers = || unsafe { INODES.get(subject) }.is_some_and(|&holder| holder != opener);
    if inode.0.follow(Field::InodePipe).is_null() && maps::session(opener).is_some() {
        let _ = INODES.insert(subject, opener, 0);
    } else if is_anothers() {
        let _ = INODES.remove(subject);
    }
}

#[inline(always)]
fn judge_extended_attribute(entry: Typed) -> Option<ReturnCode> {
    // An overlay keeps its own records in its layers' attributes.
    let member = Member::guarded().filter(|_| !is_on_behalf())?;
    member.judge_attribute(entry, change::SET_MODE, kind::SET_MODE)
}

/// `flags` are added to the session's.
#[inline(always)]
fn judge_transfer(file: Typed, access: u32, flags: u32) -> Option<ReturnCode> {
    let inode = Inode(file.follow(Field::FileInode));
    if inode.filesystem_magic() == PROC_MAGIC
        && let Some(verdict) =
            Member::guarded()?.judge_window(Entry::of(file.follow(Field::FileEntry)), inode)
    {
        return Some(verdict);
    }
    match (access & WRITE_ACCESS != 0).then(|| inode.kind())? {
        FIFO => Member::restricted()?.judge_pipe(inode),
        REGULAR => Member::guarded()?.with(flags).judge_open_file(file, inode),
        _ => None,
    }
}

// These can end a write that the daemon has made with its count of bytes, so they are never LSM programs.
programs! {
    through core::convert::identity;

    /// In place of `file_permission`.
    fn transfer(file: Typed, access: u32) {
        judge_transfer(file, access, Session::TAKES_COUNTS)
    }

    /// Ahead of `file_permission`, which judges all that this lets by.
    fn restored_write(file: Typed, access: u32) {
        let inode = Inode(file.follow(Field::FileInode));
        (access & WRITE_ACCESS != 0 && inode.kind() == REGULAR).then(Member::guarded)??.with(Session::TAKES_COUNTS).judge_open_file(file, inode)
    }
}

programs! {
    fn file_open(file: Typed) {
        let inode = Inode(file.follow(Field::FileInode));
        let kind = inode.kind();
        if kind == FIFO {
            note_fifo_opener(inode);
        }
        let member = Member::any()?;
        let (mode, entry) = (file.read::<u32>(Field::FileMode), file.follow(Field::FileEntry));
        let writes = mode & OPEN_TO_WRITE != 0;
        if writes && inode.filesystem_magic() == CGROUP2_MAGIC {
            return Some(member.refuse(action::LEAVE_CGROUP));
        }
        let closed = if !member.session.has(Session::GUARDED) {
            None
        } else if kind == BLOCK_DEVICE {
            Some(member.refuse(action::OPEN_DISK))
        } else if kind == REGULAR && is_for_nested_overlay() {
            Some(member.refuse(action::NESTED_OVERLAY))
        } else if writes && kind == FIFO && member.is_restricted() {
            member.judge_pipe(inode)
        } else if writes && mode & (JUST_CREATED | OPEN_TO_READ) == JUST_CREATED {
            // Its creation was judged, and so will each write be. It cannot be mapped.
            None
        } else if writes {
            member.judge_writing(entry, inode, if mode & OPEN_TO_READ == 0 { kind::OPEN } else { NO_STEP })
        } else if file.read::<u32>(Field::FileFlags) & OPEN_TO_EXECUTE != 0 {
            member.judge_executing(inode)
        } else {
            None
        };
        // An empty file may be one that this call has created, which it could not do twice.
        let may_leak = || kind == REGULAR && mode & OPEN_TO_READ != 0 && Entry::of(entry).may_be_credential() && inode.0.read::<u64>(Field::InodeSize) != 0;
        if closed.is_some() || !may_leak() || is_on_behalf() {
            return closed;
        }
        Some(member.ask(&inode.version(member.id, kind::NAME), |text| Entry::of(entry).write_to(text)))
    }

    fn file_permission(file: Typed, access: u32) {
        judge_transfer(file, access, 0)
    }

    fn inode_create(_: u64, entry: Typed) {
        let member = Member::guarded()?;
        // git locks its index before it changes a file, which is the moment to stop one that could not finish.
        if Entry::of(entry).is_gits_lock() && let Some(result) = member.restore(Entry::of(entry), kind::LOCK) && result != ALLOW {
            return Some(result);
        }
        let closed = member.closed_at(entry);
        // Where a folder may come and go, so may an empty file.
        let is_mount_point = || !member.is_kept_from(change::MAKE_FOLDER, closed) && !member.is_kept_from(change::REMOVE, closed);
        (member.is_kept_from(change::WRITE, closed) && !is_mount_point()).then(|| member.refuse_step(Entry::of(entry), kind::CREATE))
    }

    fn inode_mknod(_: u64, entry: Typed) {
        Member::guarded()?.judge(entry, change::WRITE)
    }

    fn inode_mkdir(_: u64, entry: Typed) {
        Member::guarded()?.judge_step(entry, change::MAKE_FOLDER, kind::MAKE_FOLDER)
    }

    fn inode_symlink(_: u64, entry: Typed) {
        Member::guarded()?.judge(entry, change::PLANT)
    }

    fn inode_unlink(_: u64, entry: Typed) {
        Member::guarded()?.judge_step(entry, change::REMOVE, kind::REMOVE)
    }

    fn inode_rmdir(_: u64, entry: Typed) {
        Member::guarded()?.judge_step(entry, change::REMOVE, kind::REMOVE_FOLDER)
    }

    fn inode_link(old: Typed, _: u64, new: Typed) {
        let member = Member::guarded()?;
        let is_regular = Inode::at(old)?.kind() == REGULAR;
        member.judge(old, change::MOVE).or_else(|| member.judge(new, if is_regular { change::WRITE } else { change::PLANT }))
    }

    fn inode_setattr(_: u64, entry: Typed, attributes: Typed) {
        const OWNER_OR_MODE: u32 = 0b111;
        const SIZE: u32 = 0b1000;
        let (member, given) = (Member::guarded()?, attributes.read::<u32>(Field::AttributesGiven));
        let change = (given & (OWNER_OR_MODE | SIZE) != 0).then_some(if given & SIZE != 0 { change::WRITE } else { change::SET_MODE })?;
        let step = if given & SIZE == 0 { kind::SET_MODE } else if attributes.read::<u64>(Field::AttributesSize) == 0 { kind::EMPTY } else { NO_STEP };
        member.judge_attribute(entry, change, step)
    }

    /// An access list is a mode by another name, and other attributes can grant capabilities.
    fn inode_setxattr(_: u64, entry: Typed) {
        judge_extended_attribute(entry)
    }

    fn inode_removexattr(_: u64, entry: Typed) {
        judge_extended_attribute(entry)
    }

    fn inode_set_acl(_: u64, entry: Typed) {
        judge_extended_attribute(entry)
    }

    fn inode_remove_acl(_: u64, entry: Typed) {
        judge_extended_attribute(entry)
    }

    /// The LSM hook has no flags, and 0 in their place. It is called for each half of an exchange.
    fn inode_rename(_: u64, old: Typed, _: u64, new: Typed, flags: u32) {
        const EXCHANGE: u32 = 2;
        let (member, inode) = (Member::guarded()?, Inode::at(old)?);
        let is_plain = inode.kind() == REGULAR && flags & EXCHANGE == 0 && inode.0.read::<u32>(Field::InodeLinks) == 1;
        let (at_old, at_new) = (member.closed_at(old), member.closed_at(new));
        let role = member.role();
        let bit = |change| Door::bit(change, role, member.is_restricted());
        let swapped = bit(change::MOVE) | bit(change::PLANT);
        let (from, to) = match (flags & EXCHANGE != 0, is_plain) {
            (true, _) => (swapped, swapped),
            (false, plain) => (bit(change::MOVE), bit(if plain { change::REPLACE } else { change::PLANT })),
        };
        if at_old & from != 0 || at_new & to != 0 {
            return Some(member.refuse_change(Entry::of(if at_new & to != 0 { new } else { old })));
        }
        (at_new & bit(change::REPLACE_UNSEEN) != 0).then_some(())?;
        if Entry::of(old).parent() != Entry::of(new).parent() {
            return Some(member.refuse_change(Entry::of(new)));
        }
        Some(member.ask_about_settings(Entry::of(old), inode))
    }
}
