//! The programs that a test starts and steers.

pub mod agent;
pub mod client;
pub mod command;
pub mod probe;
pub mod product;
pub mod runner;
pub mod terminal;
