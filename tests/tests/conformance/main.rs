//! What taint-agent promises, whichever mechanisms enforce it. `LAB_MODE` says how it is run.
//!
//! The suite needs only `ip`, a POSIX shell with its utilities, and the two binaries.

mod lab;
