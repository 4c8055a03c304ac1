//! Remembers the folders in which nothing is closed, so that work on many files does not walk the doors for each.

use taint_ebpf::door::Subject;
use taint_ebpf::kernel_field::Field;

use super::Member;
use super::inode::Inode;
use super::path::{AS_ITS_SIBLINGS, Entry};
use crate::kernel::Typed;
use crate::maps::WRITABLE;

/// A folder with more names in its path is not remembered.
const DEEPEST: usize = 32;
/// The `kind` of a folder in `WRITABLE`, where that of a file is a role.
const FOLDER: u32 = u32::MAX;
/// For an entry that always takes the walk.
const NO_STAMP: u64 = 0;

impl Member {
    /// The `Door::bit`s of the changes that are closed at `entry`.
    #[inline(always)]
    pub(super) fn closed_at(&self, entry: Typed) -> u64 {
        // Read only once, so that what is learnt of one folder is never noted for another.
        let folder = entry.follow(Field::EntryParent);
        let stamp = stamp(entry, folder);
        if stamp != NO_STAMP && self.is_open_folder(folder, stamp) {
            return 0;
        }
        let closed = Entry::of(entry).closed(Entry::of(folder), self.id);
        if stamp != NO_STAMP && closed == AS_ITS_SIBLINGS {
            self.note_open_folder(folder, stamp);
        }
        closed & !AS_ITS_SIBLINGS
    }

    /// Not inlined, like the next, so that its part of the kernel's small stack is free for the walk.
    #[inline(never)]
    fn is_open_folder(&self, folder: Typed, stamp: u64) -> bool {
        // SAFETY: a removed element stays valid until the program ends.
        unsafe { WRITABLE.get(self.key(folder, stamp)) == Some(&self.session.generation) }
    }

    #[inline(never)]
    fn note_open_folder(&self, folder: Typed, stamp: u64) {
        let _ = WRITABLE.insert(self.key(folder, stamp), self.session.generation, 0);
    }

    #[inline(always)]
    fn key(&self, folder: Typed, stamp: u64) -> Subject {
        Subject { stamp, ..Inode(folder.follow(Field::EntryInode)).subject(self.id, FOLDER) }
    }
}

/// Sums up the names that lead to `entry`'s folder, so that after a move of any of them it counts as another.
#[inline(never)]
fn stamp(entry: Typed, folder: Typed) -> u64 {
    let generation = folder.follow(Field::EntryInode).read::<u32>(Field::InodeGeneration);
    // Without a generation, a later folder with the same inode number could pass for this one.
    if generation == 0 || entry.read::<u32>(Field::EntryNameLength) == 4 && Entry::of(entry).is_repository() {
        return NO_STAMP;
    }
    let (mut at, mut stamp) = (folder, u64::from(generation));
    for _ in 0..DEEPEST {
        let parent = at.follow(Field::EntryParent);
        // The root is its own parent.
        if parent == at {
            return stamp;
        }
        stamp = stamp.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ u64::from(at.read::<u32>(Field::EntryNameHash));
        at = parent;
    }
    NO_STAMP
}
