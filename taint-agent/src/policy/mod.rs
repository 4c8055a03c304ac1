//! The one module that decides: labels and policy in, verdict out. It does no I/O.
#![forbid(unsafe_code)]

pub mod doors;
mod terms;

pub use terms::{Role, State};
