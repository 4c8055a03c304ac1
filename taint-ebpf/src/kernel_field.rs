//! The members of kernel structures that the programs read.
//!
//! Rust has no CO-RE, so the daemon looks each offset up in the running kernel's BTF and patches
//! it into the `OFFSETS` global, in the order given here.

macro_rules! kernel_fields {
    ($($variant:ident = $path:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Field { $($variant,)* }

        /// `structure.member`, where the member may be nested.
        pub const FIELD_PATHS: &[&str] = &[$($path,)*];
    };
}

kernel_fields! {
    TaskPid = "task_struct.pid",
    TaskTgid = "task_struct.tgid",
    TaskMemory = "task_struct.mm",
    ArgumentsStart = "mm_struct.arg_start",
    ArgumentsEnd = "mm_struct.arg_end",
}

pub type Offsets = [u32; FIELD_PATHS.len()];
