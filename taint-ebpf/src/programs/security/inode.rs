//! Inodes, and what `INODES` says about them.

use taint_ebpf::door::Subject;
use taint_ebpf::kernel_field::Field;

use crate::kernel::{Object, Typed};
use crate::maps::INODES;

pub const FIFO: u16 = 0o010000;
pub const BLOCK_DEVICE: u16 = 0o060000;
pub const REGULAR: u16 = 0o100000;

#[derive(Clone, Copy)]
pub struct Inode<const TYPED: bool = true>(pub Object<TYPED>);

impl Inode {
    /// The hooks that need one always have one, but the verifier of an LSM program wants to see that checked.
    #[inline(always)]
    pub fn at(entry: Typed) -> Option<Self> {
        Some(Self(entry.follow(Field::EntryInode))).filter(|inode| !inode.0.is_null())
    }
}

impl<const TYPED: bool> Inode<TYPED> {
    #[inline(always)]
    pub fn kind(self) -> u16 {
        self.0.read::<u16>(Field::InodeMode) & 0o170000
    }

    #[inline(always)]
    pub fn filesystem_magic(self) -> u64 {
        self.0.follow(Field::InodeFilesystem).read(Field::FilesystemMagic)
    }

    #[inline(always)]
    pub fn subject(self, session: u64, kind: u32) -> Subject {
        let device = self.0.follow(Field::InodeFilesystem).read(Field::FilesystemDevice);
        Subject { session, inode: self.0.read(Field::InodeNumber), stamp: 0, device, kind }
    }

    /// As [`Self::subject`], for this content of it.
    #[inline(always)]
    pub fn version(self, session: u64, kind: u32) -> Subject {
        let generation = u64::from(self.0.read::<u32>(Field::InodeGeneration));
        Subject {
            stamp: generation << 32 ^ self.0.read::<u64>(Field::InodeSize),
            ..self.subject(session, kind)
        }
    }

    #[inline(never)]
    pub fn is(self, session: u64, class: u32) -> bool {
        INODES.get_ptr(self.subject(session, class)).is_some()
    }
}
