//! Loads the programs in `taint-ebpf`, writes their maps and reads their events. It needs Linux 6.1 with BTF.

mod btf;
pub mod door_tables;
pub mod door_tree;
pub mod events;
mod preemption;
pub mod programs;
mod security;
mod syscall;
pub mod tables;

/// aya has its own `Pod`, which the shared types cannot name, so they cross as bytes.
macro_rules! bytes_of {
    ($shared:ty) => {
        [u8; size_of::<$shared>()]
    };
}
use bytes_of;
