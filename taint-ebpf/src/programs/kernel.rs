//! Reads kernel structures at the offsets that the daemon found in BTF.

use core::ptr;

use aya_ebpf::helpers::bpf_probe_read_kernel;
use bytemuck::Pod;
use taint_ebpf::kernel_field::{FIELD_PATHS, Field, Offsets};

#[unsafe(no_mangle)]
static OFFSETS: Offsets = [0; FIELD_PATHS.len()];

/// The address of a kernel structure.
#[derive(Clone, Copy, PartialEq)]
pub struct Object(pub u64);

impl Object {
    /// A structure that is embedded in this one.
    #[inline(always)]
    pub fn member(self, field: Field) -> Self {
        // SAFETY: the index is in bounds. Volatile, because the loader rewrites the table.
        let offset = unsafe { ptr::read_volatile(&raw const OFFSETS[field as usize]) };
        Self(self.0.wrapping_add(offset.into()))
    }

    /// Zero where the address is bad.
    #[inline(always)]
    pub fn read<T: Pod>(self, field: Field) -> T {
        // SAFETY: the helper survives any address, and any bytes are a `Pod`.
        unsafe { bpf_probe_read_kernel(self.member(field).0 as *const T) }.unwrap_or(T::zeroed())
    }

    /// The structure that a member points to.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }
}
