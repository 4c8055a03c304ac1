//! Returns the heap's free pages to the kernel.
#![expect(unsafe_code, reason = "calls the C library's allocator")]

/// glibc keeps what has been freed, such as the room that reading the kernel's BTF took.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::malloc_trim(0)
    };
}
