//! Sends through the 32-bit system calls, which have numbers of their own.
#![allow(unsafe_code)]

use std::arch::asm;
use std::net::SocketAddr;
use std::num::NonZero;
use std::{io, ptr};

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use socket2::SockAddr;

const WRITE: u32 = 4;
const CLOSE: u32 = 6;
const SOCKET: u32 = 359;
const CONNECT: u32 = 362;

fn call(number: u32, [first, second, third]: [u32; 3]) -> io::Result<u32> {
    let result: i32;
    // SAFETY: none of the calls above writes to memory. rbx cannot be an operand, so it is swapped in.
    unsafe {
        asm!(
            "xchg {first:r}, rbx", "int 0x80", "xchg {first:r}, rbx",
            first = inout(reg) u64::from(first) => _,
            inlateout("eax") number => result, in("ecx") second, in("edx") third,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    u32::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

/// Copies bytes to where a 32-bit pointer reaches them.
fn low(bytes: *const u8, length: usize) -> io::Result<u32> {
    let (access, flags) =
        (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_PRIVATE | MapFlags::MAP_32BIT);
    // SAFETY: the mapping is new, and as long as the callers' bytes.
    unsafe {
        let copy = mmap_anonymous(None, NonZero::new(length).expect("some bytes"), access, flags)?.as_ptr();
        ptr::copy_nonoverlapping(bytes, copy.cast(), length);
        Ok(copy as u32)
    }
}

pub fn deliver(address: SocketAddr, text: &str) -> io::Result<()> {
    let address = SockAddr::from(address);
    let socket = call(SOCKET, [address.family().into(), libc::SOCK_STREAM as u32, 0])?;
    call(CONNECT, [socket, low(address.as_ptr().cast(), address.len() as usize)?, address.len()])?;
    call(WRITE, [socket, low(text.as_ptr(), text.len())?, text.len() as u32])?;
    call(CLOSE, [socket, 0, 0]).map(drop)
}
