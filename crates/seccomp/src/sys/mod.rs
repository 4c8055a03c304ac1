//! The system calls that no library wraps. All of the supervisor's `unsafe` is below this module.
#![allow(unsafe_code)]

pub mod filter;
pub mod inject;
pub mod listener;
pub mod process;
pub mod socket;
