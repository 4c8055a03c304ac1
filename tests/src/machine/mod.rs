//! The lab's own file systems, network and processes.

pub mod container;
pub mod files;
pub mod network;
pub mod processes;
