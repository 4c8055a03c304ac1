//! A throw-away machine in which to run taint-agent, with servers that record what reaches them.
//!
//! ```no_run
//! use taint_lab::{Lab, WEB};
//!
//! let lab = Lab::new();
//! let server = lab.tcp((WEB, 4000));
//! let shell = lab.session(&[]);
//! shell.send_to(server.address, "before").unwrap();
//! shell.label("secret");
//! shell.send_to(server.address, "after").unwrap_err();
//! server.expect("before");
//! server.expect_no("after");
//! ```
//!
//! The lab needs root, and panics when anything goes wrong.

mod drivers;
pub mod fixtures;
mod lab;
mod machine;
pub mod raw;
mod servers;
pub mod step;
mod wait;

pub use drivers::agent::{Agent, Answer};
pub use drivers::client::{CLAUDE_KEY, CODEX_KEY, Client};
pub use drivers::command::{Finish, Outcome, Running, bequeath};
pub use drivers::probe::Probe;
pub use drivers::product::Mode;
pub use drivers::runner::Runner;
pub use drivers::terminal::Terminal;
pub use lab::{Lab, Setup};
pub use machine::container;
pub use machine::files::{BIN, HOME, OTHER_UID, UID, WORKSPACE};
pub use machine::network::*;
pub use servers::dns::Dns;
pub use servers::http::{Reply, Request};
pub use servers::mail;
pub use servers::model::{Model, Seen};
pub use servers::recorder::{Listener, Recorder};
pub use servers::{code_host, registries};
pub use wait::{PATIENCE, wait_for, wait_until};
