//! What the daemon keeps on disk: the label store and the audit log.

#![forbid(unsafe_code)]

pub mod audit;
mod database;
pub mod labels;
mod work;
