//! Addresses in their IPv6-mapped form.

pub type Address = [u32; 4];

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
