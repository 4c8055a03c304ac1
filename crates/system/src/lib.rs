//! Linux as the other crates need it: files, processes, users, mounts and sockets, and the text and
//! times that are written about them. Nothing here knows of labels or policies.

pub mod delegate;
pub mod descriptors;
pub mod file;
pub mod hosts_file;
pub mod landlock;
pub mod launch;
pub mod lines;
pub mod links;
pub mod memory;
pub mod mounts;
pub mod paths;
pub mod process;
pub mod rights;
pub mod sock_diag;
pub mod syscall;
pub mod text;
pub mod time;
pub mod user;
