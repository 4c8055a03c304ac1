//! Taint labels from an agent's hook layer, enforced by the kernel on its whole process tree.
//!
//! docs/architecture.md says how the modules fit together.

pub mod audit;
pub mod cli;
pub mod client;
pub mod config;
pub mod credentials;
pub mod daemon;
pub mod enforce;
#[cfg(test)]
mod fuzz;
pub mod gateway;
pub mod hook;
pub mod lines;
pub mod mcp;
pub mod paths;
pub mod policy;
pub mod protocol;
pub mod session;
pub mod store;
pub mod system;
pub mod text;
pub mod time;
