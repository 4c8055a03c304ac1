//! Parses what users control: policies, agents' settings, git's files and transcripts.
//!
//! The daemon may be root, and these files can be hostile or huge. So it hands each job to a *reader*:
//! a short-lived process with the user's ids and a memory limit. [`Reader`] is the daemon's end, and
//! [`serve`] the process's.

#![forbid(unsafe_code)]

mod changed_files;
pub mod commits;
pub mod git;
mod jobs;
pub mod lasting_grants;
pub mod policy_files;
mod process;
mod replay;
mod survey;
pub mod unreviewed;

pub use jobs::serve;
pub use process::{Reader, SPARE_READER};
pub use replay::{Replay, Replayed, first_memory};
pub use survey::Survey;
