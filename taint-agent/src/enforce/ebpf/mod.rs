//! The daemon's side of the kernel programs in `taint-ebpf`.

mod btf;
pub mod events;
pub mod programs;
mod syscall;
pub mod tables;
