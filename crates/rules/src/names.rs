//! Tells quickly whether a file's name could be a credential's.
//!
//! A credential that no scan has seen yet has no known inode, so its first open is caught by name.
//! The answer only decides whether the daemon is asked: a false match costs time and nothing else.

use bytemuck::{Pod, Zeroable};

/// How many bytes of a name's start or end are looked at.
const LENGTHS: [usize; 3] = [3, 5, 8];

/// A Bloom filter of how credentials' names start and end.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NameFilter(pub [u64; 4096]);

impl NameFilter {
    /// Adds a pattern in which `*` stands for any text. It goes by the fixed start, unless the end
    /// says more: many files end in `.json`.
    pub fn add(&mut self, pattern: &str) {
        let start = pattern.split('*').next().unwrap_or_default().as_bytes();
        let end = pattern.rsplit('*').next().unwrap_or_default().as_bytes();
        let is_end = start.len() < end.len().min(LENGTHS[1]);
        let (text, known) =
            if is_end { (word(end.iter().rev()), end.len()) } else { (word(start.iter()), start.len()) };
        if let Some(length) = LENGTHS.into_iter().rfind(|&length| length <= known) {
            let (index, bit) = place(text, length, is_end);
            self.0[index] |= bit;
        }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.matches_ends(word(name.iter()), word(name.iter().rev()))
    }

    /// The same, from the name's first eight bytes and its last eight backwards.
    #[inline(always)]
    pub fn matches_ends(&self, start: u64, end: u64) -> bool {
        let has = |text, length, is_end| {
            let (index, bit) = place(text, length, is_end);
            self.0[index % self.0.len()] & bit
        };
        let both = |length| has(start, length, false) | has(end, length, true);
        both(LENGTHS[0]) | both(LENGTHS[1]) | both(LENGTHS[2]) != 0
    }
}

fn word<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
    bytes.take(8).zip(0..).map(|(&byte, index)| u64::from(byte) << (8 * index)).sum()
}

/// The word and the bit for the lowest `length` bytes of `text`.
#[inline(always)]
const fn place(text: u64, length: usize, is_end: bool) -> (usize, u64) {
    let part = text & (u64::MAX >> (64 - 8 * length));
    let hash = (part ^ (is_end as u64) << 63).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 46;
    (hash as usize >> 6, 1 << (hash & 63))
}
