//! What every mechanism is told about a session: the policy, worked out for the labels now held.

use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::policy::{Role, State};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub state: State,
    /// Report what would be refused, and let it through.
    pub audit_only: bool,
    /// Where a restricted session may still connect. The longest prefix wins.
    pub routes: Vec<Route>,
    /// Ports on which a restricted session's listeners answer outsiders.
    pub open_ports: Vec<u16>,
    /// Granted Unix sockets.
    pub open_sockets: Vec<PathBuf>,
    /// Services that hand out credentials. Using one restricts the session.
    pub tripwires: Vec<IpNet>,
    /// Takes the place of every name server once the session is restricted.
    pub relay: Option<Relay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    /// `Agent` or `Tool`. Servers need no route.
    pub role: Role,
    pub network: IpNet,
    /// Any port when absent.
    pub port: Option<u16>,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Direct,
    /// TCP only: connect to the relay, which checks the name and makes the outside connection.
    Gateway,
}

/// The daemon's resolver and gateway, on IPv4 loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    /// DNS over UDP.
    pub resolver: SocketAddr,
    pub gateway: SocketAddr,
}

impl Rules {
    /// Whether `role` may reach `peer` with no gateway in between. The kernel's table says the same.
    pub fn allows_directly(&self, role: Role, peer: SocketAddr) -> bool {
        const DNS: u16 = 53;
        role == Role::Server
            || self.routes.iter().any(|route| {
                let port_matches = route.port.map_or(peer.port() != DNS, |port| port == peer.port());
                route.role == role
                    && route.via == Via::Direct
                    && port_matches
                    && route.network.contains(&peer.ip().to_canonical())
            })
    }

    /// Whether something that `before` left open is now closed.
    pub fn narrows(&self, before: &Self) -> bool {
        self.state > before.state
            || before.routes.iter().any(|route| !self.routes.contains(route))
            || before.open_ports.iter().any(|port| !self.open_ports.contains(port))
            || before.open_sockets.iter().any(|socket| !self.open_sockets.contains(socket))
    }
}
