//! Damaged input for the property tests of our own parsers.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { cases: 1024, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A sample in which a few short stretches are replaced by random bytes or by one of `tokens`.
pub fn mutated(
    samples: impl Strategy<Value = Vec<u8>>,
    tokens: &'static [&'static [u8]],
) -> impl Strategy<Value = Vec<u8>> {
    let filling = prop_oneof![vec(any::<u8>(), 0..3), select(tokens).prop_map(<[u8]>::to_vec)];
    (samples, vec((any::<Index>(), 0..3usize, filling), 0..4)).prop_map(|(mut bytes, edits)| {
        for (place, length, filling) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + length), filling);
        }
        bytes
    })
}
