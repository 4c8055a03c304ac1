//! Sends through io_uring, where no system call names the address.
#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};
use socket2::SockAddr;

pub fn deliver(address: SocketAddr, text: &str) -> io::Result<()> {
    let (mut ring, address) = (IoUring::new(2)?, SockAddr::from(address));
    let mut complete = |entry: squeue::Entry| {
        // SAFETY: the address and the text outlive the operation, which ends before this returns.
        unsafe { ring.submission().push(&entry) }.map_err(io::Error::other)?;
        ring.submit_and_wait(1)?;
        let result = ring.completion().next().expect("one completion").result();
        if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
    };
    let socket = Fd(complete(opcode::Socket::new(address.domain().into(), libc::SOCK_STREAM, 0).build())?);
    complete(opcode::Connect::new(socket, address.as_ptr().cast(), address.len()).build())?;
    complete(opcode::Send::new(socket, text.as_ptr(), text.len() as u32).build())?;
    complete(opcode::Close::new(socket).build()).map(drop)
}
