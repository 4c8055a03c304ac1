//! Socket calls that take addresses and control data as the bytes a process gave.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Result;
use taint_system::syscall::check;

pub const ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();

pub fn create(domain: i32, kind: i32, protocol: i32) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::socket(domain, kind, protocol))? as i32)) }
}

pub fn create_pair(domain: i32, kind: i32, protocol: i32) -> Result<[OwnedFd; 2]> {
    let mut pair = [0; 2];
    // SAFETY: the call fills `pair` with two new descriptors.
    unsafe {
        check(libc::socketpair(domain, kind, protocol, pair.as_mut_ptr()))?;
        Ok(pair.map(|end| OwnedFd::from_raw_fd(end)))
    }
}

pub fn connect(socket: BorrowedFd, address: &[u8]) -> Result<i64> {
    // SAFETY: the kernel reads no more than the slice's length.
    check(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
}

/// The new socket and its peer's address.
pub fn accept(listener: BorrowedFd, flags: i32) -> Result<(OwnedFd, Vec<u8>)> {
    let (mut peer, mut length) = ([0u8; ADDRESS_BYTES], ADDRESS_BYTES as u32);
    // SAFETY: the kernel writes no more than `length` bytes, and returns a new descriptor.
    let socket = unsafe {
        let new = libc::accept4(listener.as_raw_fd(), peer.as_mut_ptr().cast(), &mut length, flags);
        OwnedFd::from_raw_fd(check(new)? as i32)
    };
    Ok((socket, peer[..ADDRESS_BYTES.min(length as usize)].to_vec()))
}

pub fn send(socket: BorrowedFd, to: &[u8], data: &[u8], control: &[u8], flags: i32) -> Result<i64> {
    let mut part = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    // SAFETY: all zeros is an empty header, and the kernel only reads the slices put into it.
    unsafe {
        let mut header: libc::msghdr = std::mem::zeroed();
        if !to.is_empty() {
            (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len() as u32);
        }
        (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
        header.msg_control = control.as_ptr().cast_mut().cast();
        header.msg_controllen = control.len() as _;
        check(libc::sendmsg(socket.as_raw_fd(), &header, flags))
    }
}

/// A `SOL_SOCKET` option of `N` bytes.
pub fn option<const N: usize>(socket: BorrowedFd, name: i32) -> Result<[u8; N]> {
    let (mut value, mut length) = ([0u8; N], N as u32);
    let socket = socket.as_raw_fd();
    // SAFETY: the kernel writes no more than `length` bytes.
    check(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut length)
    })?;
    Ok(value)
}
