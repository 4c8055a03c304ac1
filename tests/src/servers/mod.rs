//! What a session might talk to. Every server runs in the test's process, outside all sessions.

pub mod code_host;
pub mod dns;
pub mod http;
pub mod mail;
pub mod model;
pub mod recorder;
pub mod registries;
pub mod tls;
