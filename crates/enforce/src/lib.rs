//! What all backends share: the interface by which a session's rules reach them, the doors as they lie
//! on disk, and the probe that proves a mechanism.

#![forbid(unsafe_code)]

pub mod probe;
pub mod resolved_doors;
pub mod suspects;

use taint_wire::rules::Rules;

/// Holds one session to its rules.
pub trait Enforcer: Send + Sync {
    /// Returns once the rules hold. `narrowed` says that something which was open no longer is.
    fn apply(&self, rules: &Rules, narrowed: bool) -> anyhow::Result<()>;

    /// Returns once it knows of every credential that has been found so far.
    fn flush(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
