//! Reads kernel structures at the offsets that the daemon found in BTF.

use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::helpers::generated::{bpf_loop, bpf_probe_read_kernel};
use bytemuck::Pod;
use taint_ebpf::kernel_field::{FIELD_PATHS, Field, Offsets};

#[unsafe(no_mangle)]
static OFFSETS: Offsets = [0; FIELD_PATHS.len()];

#[inline(always)]
fn offset(field: Field) -> u64 {
    // SAFETY: the index is in bounds. Volatile, because the loader rewrites the table.
    unsafe { ptr::read_volatile(&raw const OFFSETS[field as usize]) }.into()
}

/// Calls `step` up to `times` times, until it returns false. The verifier looks at it only once.
#[inline(always)]
pub fn repeat(times: u32, mut step: impl FnMut() -> bool) {
    count(times, |_| step());
}

/// The same, where `step` is told how many calls came before. Gives the number of calls.
#[inline(always)]
pub fn count<Step: FnMut(u32) -> bool>(times: u32, mut step: Step) -> u32 {
    extern "C" fn call<Step: FnMut(u32) -> bool>(index: u32, step: &mut Step) -> u64 {
        (!step(index)).into()
    }
    // SAFETY: the callback has the helper's signature, and `step` outlives the loop.
    unsafe { bpf_loop(times, call::<Step> as *mut _, (&raw mut step).cast(), 0) as u32 }
}

/// Copies a value onto itself, after which the verifier knows nothing about it. That makes each
/// round of a loop look like the last, so it does not have to follow them all.
#[inline(always)]
pub fn blur<T>(value: &mut T) {
    let place = ptr::from_mut(value).cast();
    // SAFETY: the bytes stay as they are.
    unsafe { bpf_probe_read_kernel(place, size_of::<T>() as u32, place) };
}

/// `black_box` that takes no room on the stack.
#[inline(always)]
pub fn opaque(value: i32) -> i32 {
    let mut register = i64::from(value);
    // SAFETY: there is no instruction.
    unsafe { core::arch::asm!("/* {} */", inout(reg) register, options(nomem, nostack)) };
    register as i32
}

/// Zero where the address is bad. The helper sees to that: with a branch on its result, Linux 6.1's
/// verifier can take the value for a constant zero, and remove the code for any other.
#[inline(always)]
pub fn read_at<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper survives any address and fills the whole buffer, and any bytes are a `Pod`.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.assume_init()
    }
}

#[inline(always)]
pub fn current_task() -> Object {
    // SAFETY: the helper takes no pointer.
    Object(unsafe { aya_ebpf::helpers::generated::bpf_get_current_task() })
}

/// When a task's process started, as `/proc/PID/stat` has it.
#[inline(never)]
pub fn start_tick(task: Object) -> u32 {
    const TICK_NANOSECONDS: u64 = 10_000_000;
    (task.follow(Field::TaskLeader).read::<u64>(Field::TaskStart) / TICK_NANOSECONDS) as u32
}

/// The address of a kernel structure. With `TYPED`, see [`Typed`].
#[derive(Clone, Copy, PartialEq)]
pub struct Object<const TYPED: bool = false>(pub u64);

/// One whose type the verifier knows: a program's argument, or what one leads to. It is read without a helper
/// call, at a tenth of the cost.
pub type Typed = Object<true>;

impl Object {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address)
    }
}

impl<const TYPED: bool> Object<TYPED> {
    #[inline(always)]
    pub fn untyped(self) -> Object {
        Object(self.0)
    }

    /// A structure that is embedded in this one.
    #[inline(always)]
    pub fn member(self, field: Field) -> Self {
        Self(self.0.wrapping_add(offset(field)))
    }

    /// The structure in which this one is embedded as `field`.
    #[inline(always)]
    pub fn container(self, field: Field) -> Object {
        Object(self.0.wrapping_sub(offset(field)))
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Zero where the address is bad.
    #[inline(always)]
    pub fn read<T: Pod>(self, field: Field) -> T {
        let address = self.member(field).0;
        // SAFETY: the verifier checks the access against BTF, and a fault reads as zero.
        if TYPED { unsafe { ptr::read_volatile(address as *const T) } } else { read_at(address) }
    }

    /// The structure that a member points to.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }
}
