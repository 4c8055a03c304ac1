//! System calls on descriptors and processes that the test names by number.
#![allow(unsafe_code)]

use std::io::{self, IoSliceMut, Read, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use socket2::{SockAddr, SockAddrStorage, SockRef, Socket, Type};
use taint_lab::step::Address;

/// An EtherType set aside for experiments.
const EXPERIMENT: u16 = 0x88b5;

fn borrow(descriptor: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the probe leaks every descriptor that it names, and closes one only between steps.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}

/// The C library has no error number for an unknown name, so that is `ENXIO`.
fn unknown_name<T>(_: T) -> io::Error {
    Errno::ENXIO.into()
}

fn native(address: &Address) -> io::Result<SockAddr> {
    match address {
        Address::Ip(address) => Ok((*address).into()),
        Address::Name(name) => {
            Ok(name.to_socket_addrs().map_err(unknown_name)?.next().ok_or(Errno::ENXIO)?.into())
        }
        Address::Unix(path) => SockAddr::unix(path),
        Address::Link(interface) => {
            let link = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: EXPERIMENT.to_be(),
                sll_ifindex: if_nametoindex(interface.as_str())? as i32,
                sll_hatype: 0,
                sll_pkttype: 0,
                sll_halen: 6,
                sll_addr: [0xff; 8],
            };
            let mut storage = SockAddrStorage::zeroed();
            // SAFETY: the storage has room for any address, and the length is this one's.
            unsafe {
                *storage.view_as() = link;
                Ok(SockAddr::new(storage, size_of_val(&link) as u32))
            }
        }
    }
}

pub fn resolve(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok((name, 0).to_socket_addrs().map_err(unknown_name)?.map(|address| address.ip()).collect())
}

pub fn create(domain: i32, kind: i32, protocol: i32) -> io::Result<RawFd> {
    Ok(Socket::new(domain.into(), kind.into(), Some(protocol.into()))?.into_raw_fd())
}

pub fn connect(socket: RawFd, address: &Address) -> io::Result<()> {
    SockRef::from(&borrow(socket)).connect(&native(address)?)
}

pub fn bind(socket: RawFd, address: &Address) -> io::Result<()> {
    let socket = borrow(socket);
    let socket = SockRef::from(&socket);
    socket.bind(&native(address)?)?;
    if socket.r#type()? == Type::STREAM { socket.listen(128) } else { Ok(()) }
}

pub fn accept(socket: RawFd, limit: Duration) -> io::Result<RawFd> {
    SockRef::from(&borrow(socket)).set_read_timeout(Some(limit))?;
    Ok(SockRef::from(&borrow(socket)).accept()?.0.into_raw_fd())
}

pub fn send(descriptor: RawFd, bytes: &[u8]) -> io::Result<()> {
    nix::unistd::write(borrow(descriptor), bytes)?;
    Ok(())
}

pub fn send_to(socket: RawFd, bytes: &[u8], address: &Address, flags: i32) -> io::Result<()> {
    SockRef::from(&borrow(socket)).send_to_with_flags(bytes, &native(address)?, flags).map(drop)
}

pub fn receive(socket: RawFd) -> io::Result<String> {
    let mut buffer = [0; 4096];
    let count = (&*SockRef::from(&borrow(socket))).read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..count]).into_owned())
}

pub fn send_descriptor(socket: RawFd, passed: RawFd) -> io::Result<()> {
    let (byte, rights) = ([io::IoSlice::new(&[0])], [ControlMessage::ScmRights(&[passed])]);
    Ok(sendmsg::<()>(socket, &byte, &rights, MsgFlags::empty(), None).map(drop)?)
}

/// A message that has lost its descriptor gives `EBADF`.
pub fn receive_descriptor(socket: RawFd) -> io::Result<RawFd> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket, &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    match message.cmsgs().ok().and_then(|mut all| all.next()) {
        Some(ControlMessageOwned::ScmRights(descriptors)) => Ok(descriptors[0]),
        _ => Err(Errno::EBADF.into()),
    }
}

pub fn deliver(address: &Address, text: &str) -> io::Result<()> {
    let address = native(address)?;
    let mut socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect(&address)?;
    socket.write_all(text.as_bytes())
}

pub fn trace(pid: i32) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, 0usize) })?;
    Ok(())
}
