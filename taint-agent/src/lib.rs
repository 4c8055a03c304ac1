//! Taint labels from an agent's hook layer, enforced by the kernel on its whole process tree.

pub mod enforce;
pub mod policy;
