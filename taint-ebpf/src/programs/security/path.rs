//! Walks a directory entry's path through `DOORS`, and writes it out for the daemon.

use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use taint_ebpf::door::{Door, NAME_BYTES, Step};
use taint_ebpf::event::{TEXT_BYTES, Text};
use taint_ebpf::kernel_field::Field;

use crate::kernel::{Object, Typed, blur, count, read_at, repeat};
use crate::maps::{DOORS, NAMES};

/// A path with more names than this is closed.
const DEEPEST: u32 = 1024;
/// The walk keeps every second entry on its way up, as far as the kernel's small stack has room.
const MOST_KEPT: usize = 5;
const LONGEST_NAME: u64 = 256;
const EVERYTHING: u64 = !AS_ITS_SIBLINGS;
/// In what a walk gives: the entry was in the given folder, of whose entries the doors tell only `.git` apart.
pub const AS_ITS_SIBLINGS: u64 = 1 << 63;

#[derive(Clone, Copy, PartialEq)]
pub struct Entry(pub Object);

impl Entry {
    #[inline(always)]
    pub fn of(entry: Typed) -> Self {
        Self(entry.untyped())
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(Field::EntryParent))
    }

    #[inline(always)]
    pub fn device(self) -> u32 {
        self.0.follow(Field::EntryFilesystem).read(Field::FilesystemDevice)
    }

    /// The name's first eight bytes, and its last eight backwards. What is past its length is junk.
    #[inline(always)]
    pub fn name_ends(self) -> (u64, u64) {
        let (name, length) = (self.0.follow(Field::EntryName).0, self.0.read::<u32>(Field::EntryNameLength));
        let word = read_at::<u64>;
        let start = word(name);
        let end =
            if length >= 8 { word(name + u64::from(length) - 8) } else { start << (((8 - length) * 8) & 63) };
        (start, end.swap_bytes())
    }

    #[inline(always)]
    pub fn may_be_credential(self) -> bool {
        let (start, end) = self.name_ends();
        NAMES.get(0).is_some_and(|names| names.matches_ends(start, end))
    }

    #[inline(always)]
    pub fn is_repository(self) -> bool {
        is_repository(self.name_ends().0)
    }

    /// The `Door::bit`s of the changes that are closed here, and perhaps [`AS_ITS_SIBLINGS`].
    #[inline(always)]
    pub fn closed(self, folder: Self, session: u64) -> u64 {
        // A global function takes only numbers.
        let mut addresses = [self.0.0, folder.0.0];
        blur(&mut addresses);
        closed_at(addresses[0], addresses[1], session)
    }

    /// Leaves `text.length` beyond the buffer if the path does not fit.
    #[inline(never)]
    pub fn write_to(self, text: &mut Text) {
        let mut at = self;
        repeat(DEEPEST, || {
            let (name, parent) = (at.0.follow(Field::EntryName).0, at.parent());
            if parent == at {
                return false;
            }
            // After the last helper call, or older verifiers lose its bound on the stack.
            let used = text.length;
            if used > TEXT_BYTES as u64 - LONGEST_NAME {
                text.length = u64::MAX;
                return false;
            }
            // SAFETY: the buffer has room for the longest name.
            let written = unsafe {
                bpf_probe_read_kernel_str(
                    text.bytes.as_mut_ptr().add(used as usize).cast(),
                    LONGEST_NAME as u32,
                    name as *const _,
                )
            };
            text.length = used.wrapping_add(written as u64);
            at = parent;
            true
        });
    }
}

/// From a name's first eight bytes.
#[inline(always)]
fn is_repository(start: u64) -> bool {
    start << 24 == u64::from_le_bytes(*b"\0\0\0.git\0")
}

/// Global, so that the verifier goes through it once, and not for each way of getting here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn closed_at(entry: u64, folder: u64, session: u64) -> u64 {
    let leaf = Entry(Object::at(entry));
    let door = Door { node: leaf.device().into(), here: 0, below: 0, flags: 0 };
    let (mut walk, mut kept) = (
        Walk {
            session,
            folder: Entry(Object::at(folder)),
            at: leaf,
            above: leaf,
            height: 0,
            door,
            around: 0,
        },
        [leaf; MOST_KEPT],
    );
    blur(&mut walk);
    let steps = count(DEEPEST, |height| {
        walk.above = walk.at;
        // The verifier has to see the index itself being checked, here and below.
        if let (Some(place), 0) = (kept.get_mut(black_box(height as usize / 2)), height % 2) {
            *place = walk.above;
        }
        walk.at = walk.above.parent();
        // The root is its own parent.
        walk.at != walk.above
    });
    walk.height = u64::from(steps).wrapping_sub(1);
    blur(&mut kept);
    blur(&mut walk);
    repeat(steps, || {
        let goes_on = walk.descend(&kept);
        blur(&mut walk);
        goes_on
    });
    if steps != 0 && walk.above.0.0 == entry { walk.door.here | walk.around } else { EVERYTHING }
}

/// Entries link only upwards, so each step down climbs again from the nearest one that was kept.
struct Walk {
    session: u64,
    /// Where the caller saw the leaf, which a rename can move at any moment.
    folder: Entry,
    at: Entry,
    /// The entry of the last step.
    above: Entry,
    /// How far above the leaf the next step is.
    height: u64,
    door: Door,
    /// What closes the surroundings of the repository that the walk is in.
    around: u64,
}

impl Walk {
    #[inline(always)]
    fn descend(&mut self, kept: &[Entry; MOST_KEPT]) -> bool {
        let nearest = black_box(self.height / 2).min(MOST_KEPT as u64 - 1);
        self.at = kept[nearest as usize];
        repeat((self.height - 2 * nearest) as u32, || {
            self.at = self.at.parent();
            true
        });
        // A rename in the meantime ends the walk short of the leaf, which closes.
        if self.at.parent() != self.above {
            self.above = Entry(Object::at(0));
            return false;
        }
        let is_as_its_siblings = self.door.node == 0 && self.above == self.folder;
        (self.above, self.height) = (self.at, self.height.wrapping_sub(1));
        let next = self.next().copied();
        match next {
            Some(next) if next.flags & !self.door.flags & Door::ADDS != 0 => self.around |= self.door.below,
            _ => {}
        }
        self.door = next.unwrap_or(Door {
            node: 0,
            here: self.door.below | if is_as_its_siblings { AS_ITS_SIBLINGS } else { 0 },
            flags: self.door.flags & Door::ADDS,
            ..self.door
        });
        true
    }

    #[inline(always)]
    fn next(&self) -> Option<&'static Door> {
        // SAFETY: a removed element stays valid until the program ends.
        let find = |step: &Step| unsafe { DOORS.get(step) };
        let mut step = Step::new(self.session, self.door.node, &[]);
        // SAFETY: the copy is bounded by the buffer.
        unsafe {
            bpf_probe_read_kernel_str(
                step.name.as_mut_ptr().cast(),
                NAME_BYTES as u32,
                self.at.0.follow(Field::EntryName).0 as *const _,
            )
        };
        if step.from != 0
            && let Some(door) = find(&step)
        {
            return Some(door);
        }
        if step.name.first_chunk().is_some_and(|start| is_repository(u64::from_le_bytes(*start))) {
            step.from = Step::ANYWHERE;
            return find(&step);
        }
        if self.door.flags & Door::HAS_ANY_NAME == 0 {
            return None;
        }
        if self.at.name_ends().1 << 8 == u64::from_le_bytes(*b"\0elpmas.") {
            step.name = const { Step::new(0, 0, Step::ANY_SAMPLE).name };
            if let Some(door) = find(&step) {
                return Some(door);
            }
        }
        step.name = const { Step::new(0, 0, Step::ANY_NAME).name };
        find(&step)
    }
}
