//! Results and structures of raw system calls.

use rustix::io::{Errno, Result};

/// Turns the C convention of -1 and `errno` into a `Result`.
pub fn check(returned: impl TryInto<i64>) -> Result<i64> {
    match returned.try_into() {
        Ok(-1) | Err(_) => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        Ok(value) => Ok(value),
    }
}

pub fn from_nix(error: nix::Error) -> Errno {
    Errno::from_raw_os_error(error as i32)
}

/// The `N` bytes at `offset` of a kernel structure, for `from_ne_bytes`.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}
