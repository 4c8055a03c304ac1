//! Routes: the addresses and ports that a restricted session may still reach.
//!
//! A session's routes are kept in several lists. An address is on a list if any entry covers it, and
//! each address family has lists of its own, so `::/0` never covers an IPv4 address.

use crate::Role;
use crate::address::{Address, Endpoint, is_ipv4};

pub const DNS_PORT: u32 = 53;
/// The port of an entry that covers every port but [`DNS_PORT`].
pub const ANY_PORT: u16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// What this role may connect to.
    Direct(Role),
    /// What this role may reach through the gateway, which checks the host's name.
    Gateway(Role),
    /// The ports on which the session's TCP listeners answer outsiders.
    Listeners,
    /// Services that hand out credentials, such as a cloud's metadata service.
    CredentialServices,
    /// The proxies on this machine that the session's environment names.
    LocalProxies,
}

impl List {
    /// The list's number for one address family.
    #[inline(always)]
    pub const fn number(self, is_ipv4: bool) -> u16 {
        let family = if is_ipv4 { 0 } else { 0x100 };
        family
            | match self {
                Self::Listeners => 0x06,
                Self::CredentialServices => 0x07,
                Self::LocalProxies => 0x08,
                Self::Direct(role) => 0x10 | role as u16,
                Self::Gateway(role) => 0x20 | role as u16,
            }
    }
}

/// One session's routes: a map in the kernel, and a plain list elsewhere.
pub trait RouteTable {
    /// Whether the list with this number has an entry for exactly `port` that covers `address`.
    fn has_entry(&self, list: u16, port: u16, address: &Address) -> bool;

    #[inline(always)]
    fn covers(&self, list: List, to: &Endpoint) -> bool {
        let list = list.number(is_ipv4(&to.address));
        // A granted network often holds a name server, which would forward any query.
        self.has_entry(list, to.port as u16, &to.address)
            || to.port != DNS_PORT && self.has_entry(list, ANY_PORT, &to.address)
    }
}
