//! The types that pass between taint-agent's processes or are stored on disk, and the client of the
//! control socket.
//!
//! Running supervisors and stored records outlast an upgrade, so a field keeps its name and a new
//! one needs a default.

#![forbid(unsafe_code)]

pub mod audit;
pub mod backend;
pub mod broker;
pub mod client;
pub mod protocol;
pub mod question;
pub mod refusal;
pub mod rules;
pub mod session;
pub mod supervisor;
pub mod work;
