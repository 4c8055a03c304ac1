//! IP addresses as the rules take them. IPv4 is held in its IPv6-mapped form, so one type serves both.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable, cast};

/// In network byte order.
pub type Address = [u32; 4];

/// An address and a port.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Endpoint {
    pub address: Address,
    /// In host byte order.
    pub port: u32,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { address: from_ip(address.ip()), port: address.port().into() }
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(Ipv6Addr::from_octets(cast(endpoint.address)).to_canonical(), endpoint.port as u16)
    }
}

pub fn from_ip(address: IpAddr) -> Address {
    cast(match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    })
}

const MAPPED: u32 = 0xffff_u32.to_be();

pub const LOOPBACK: Address = from_ipv4(0x7f00_0001_u32.to_be());
const LOOPBACK_V6: Address = [0, 0, 0, 1_u32.to_be()];

#[inline(always)]
pub const fn from_ipv4(address: u32) -> Address {
    [0, 0, MAPPED, address]
}

#[inline(always)]
pub fn is_ipv4(address: &Address) -> bool {
    address[0] | address[1] == 0 && address[2] == MAPPED
}

/// The loopback address that this one leads to, if any. The unspecified addresses do too.
#[inline(always)]
pub fn as_loopback(address: &Address) -> Option<Address> {
    let last = u32::from_be(address[3]);
    if is_ipv4(address) {
        match last {
            0 => Some(LOOPBACK),
            _ => (last >> 24 == 127).then_some(*address),
        }
    } else {
        (address[0] | address[1] | address[2] == 0 && last <= 1).then_some(LOOPBACK_V6)
    }
}

/// Multicast, or what may be a broadcast: it reaches every socket on the port, not just one.
#[inline(always)]
pub fn is_group(address: &Address) -> bool {
    let last = u32::from_be(address[3]);
    match is_ipv4(address) {
        true => last >> 24 >= 224 || last & 0xff == 0xff,
        false => u32::from_be(address[0]) >> 24 == 0xff,
    }
}
