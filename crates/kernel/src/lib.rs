//! The mechanisms that need root: cgroups, eBPF programs and fanotify.
//!
//! They make up the `ebpf` backend, and all of the `hybrid` backend but its doors. [`kernel::Kernel`]
//! loads and attaches them, and a [`kernel::KernelSession`] holds one session to its rules.

pub mod cgroup;
pub mod ebpf;
pub mod fanotify;
pub mod kernel;
pub mod security_enforcer;
mod sweep;
