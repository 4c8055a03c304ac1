//! What every mechanism is told about a session: the policy, worked out for the labels now held.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use taint_policy::doors::Doors;
use taint_rules::address::{Address, Endpoint};
use taint_rules::routes::{ANY_PORT, List, RouteTable};
use taint_rules::{Role, State};
use taint_system::process::Identity;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub state: State,
    /// Report what would be refused, and let it through.
    pub audit_only: bool,
    /// Where a restricted session may still connect.
    pub routes: Vec<Route>,
    /// Ports on which a restricted session's TCP listeners answer outsiders.
    pub open_ports: Vec<u16>,
    /// Granted Unix sockets.
    pub open_sockets: Vec<PathBuf>,
    /// Granted files and folders, and the agent's folders for its conversations.
    #[serde(default)]
    pub open_paths: Vec<PathBuf>,
    /// Report each tool that reaches the outside.
    #[serde(default)]
    pub reports_fetches: bool,
    /// The loopback ports that lead outside all the same.
    #[serde(default)]
    pub proxy_ports: Vec<u16>,
    /// What comes of using ssh-agent or one of `credential_services`, until the session is restricted.
    #[serde(default)]
    pub service_use: ServiceUse,
    /// The addresses of services that hand out credentials. Empty while their use is free.
    #[serde(rename = "tripwires")]
    pub credential_services: Vec<IpNet>,
    /// Takes the place of every name server once the session is restricted.
    pub relay: Option<Relay>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceUse {
    #[default]
    Free,
    /// It goes through, and brings a label that restricts the session.
    Restricts,
    Refused,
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
    /// Every entry of the route table: its list's number, its port and its network.
    pub fn route_entries(&self) -> impl Iterator<Item = (u16, u16, IpNet)> {
        let routes = self.routes.iter().map(|route| {
            let list = if route.via == Via::Direct { List::Direct } else { List::Gateway };
            (list(route.role), route.port.unwrap_or(ANY_PORT), route.network)
        });
        let on_port = |list| move |&port| everywhere().map(|all| (list, port, all));
        let listeners = self.open_ports.iter().flat_map(on_port(List::Listeners));
        let proxies = self.proxy_ports.iter().flat_map(on_port(List::LocalProxies));
        let services =
            self.credential_services.iter().map(|&network| (List::CredentialServices, ANY_PORT, network));
        let entries = routes.chain(listeners).chain(proxies).chain(services);
        entries.map(|(list, port, network)| (list.number(network.addr().is_ipv4()), port, network))
    }

    /// Whether something that `before` left open is now closed.
    pub fn narrows(&self, before: &Self) -> bool {
        self.state > before.state
            || before.audit_only && !self.audit_only
            || self.service_use != before.service_use && self.service_use != ServiceUse::Free
            || before.routes.iter().any(|route| !self.routes.contains(route))
            || before.open_ports.iter().any(|port| !self.open_ports.contains(port))
            || before.open_sockets.iter().any(|socket| !self.open_sockets.contains(socket))
            || before.open_paths.iter().any(|path| !self.open_paths.contains(path))
    }

    /// The part that the doors depend on.
    pub fn for_doors(&self) -> Self {
        Self {
            state: self.state,
            open_sockets: self.open_sockets.clone(),
            open_paths: self.open_paths.clone(),
            ..Self::default()
        }
    }
}

impl RouteTable for Rules {
    fn has_entry(&self, list: u16, port: u16, address: &Address) -> bool {
        let address = SocketAddr::from(Endpoint { address: *address, port: 0 }).ip();
        self.route_entries().any(|entry| (entry.0, entry.1) == (list, port) && entry.2.contains(&address))
    }
}

/// All addresses of both families.
pub fn everywhere() -> [IpNet; 2] {
    [IpNet::V4(Default::default()), IpNet::V6(Default::default())]
}

/// All that a backend needs to hold one session: its rules, and what stays the same all through it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Enforcement {
    pub rules: Rules,
    pub doors: Arc<Doors>,
    /// The daemon's process id.
    pub daemon: u32,
    /// Always reachable, so that hooks can report.
    pub control_socket: PathBuf,
    /// The agents that the session's command has started. The first may have ended.
    #[serde(default)]
    pub wrapped_agents: Vec<Identity>,
    /// The servers that the agent started before it was known as one.
    #[serde(default)]
    pub early_servers: Vec<Identity>,
}
