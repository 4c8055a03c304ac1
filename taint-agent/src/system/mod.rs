//! Files, processes and users, as Linux presents them.

pub mod descriptors;
pub mod file;
pub mod launch;
pub mod links;
pub mod memory;
pub mod mounts;
pub mod process;
pub mod user;
