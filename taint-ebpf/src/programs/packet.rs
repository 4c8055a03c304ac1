//! The headers of an outgoing packet.

use aya_ebpf::programs::SkBuffContext;
use taint_rules::address::{Endpoint, from_ipv4};

use crate::network::{TCP, UDP};

const TCP_SYN: u8 = 0x02;
const TCP_RESET: u8 = 0x04;
const TCP_ACK: u8 = 0x10;

pub struct Packet {
    pub source: Endpoint,
    pub destination: Endpoint,
    /// `TCP` or `UDP`. Anything else is 0 and has no ports.
    pub protocol: u32,
    pub has_payload: bool,
    tcp_flags: u8,
}

impl Packet {
    /// `socket_protocol` is 0 for a raw socket, whose headers may claim anything.
    #[inline(always)]
    pub fn parse(context: &SkBuffContext, socket_protocol: u32) -> Option<Self> {
        let first: u8 = context.load(0).ok()?;
        let (protocol, source, destination, transport) = if first >> 4 == 4 {
            let [source, destination]: [u32; 2] = context.load(12).ok()?;
            (
                context.load::<u8>(9).ok()?,
                from_ipv4(source),
                from_ipv4(destination),
                usize::from(first & 15) * 4,
            )
        } else {
            (context.load::<u8>(6).ok()?, context.load(8).ok()?, context.load(24).ok()?, 40)
        };
        let mut packet = Self {
            source: Endpoint { address: source, port: 0 },
            destination: Endpoint { address: destination, port: 0 },
            protocol: 0,
            has_payload: true,
            tcp_flags: 0,
        };
        if u32::from(protocol) != socket_protocol || !matches!(socket_protocol, TCP | UDP) {
            return Some(packet);
        }
        let [source, destination]: [u16; 2] = context.load(transport).ok()?;
        packet.source.port = u16::from_be(source).into();
        packet.destination.port = u16::from_be(destination).into();
        packet.protocol = socket_protocol;
        if socket_protocol == TCP {
            let [words, flags]: [u8; 2] = context.load(transport + 12).ok()?;
            packet.has_payload = context.len() as usize > transport + usize::from(words >> 4) * 4;
            packet.tcp_flags = flags;
        }
        Some(packet)
    }

    #[inline(always)]
    pub fn is_bare_reset(&self) -> bool {
        self.tcp_flags & TCP_RESET != 0 && !self.has_payload
    }

    #[inline(always)]
    pub fn opens_connection(&self) -> bool {
        self.tcp_flags & (TCP_SYN | TCP_ACK) == TCP_SYN
    }
}
