//! Where a restricted session may still connect: the agent's own endpoints, and grants.
//!
//! The kernel knows only addresses, so this also keeps what each permitted name has resolved to.
//! Only names that a person, a policy or the agent's set-up gave are looked up unasked. Looking up
//! one that came in a hook message would let a shell send data in it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ipnet::{IpNet, Ipv4Net};
use taint_agents::setup::{Endpoint, Setup};
use taint_policy::{Destination, Labels, OpenVerdict, Policy};
use taint_rules::{Role, State};
use taint_system::hosts_file;
use taint_wire::broker::{FRONT_ADDRESS, Front, Proxy, Ready};
use taint_wire::rules::{Route, Rules, ServiceUse, Via, everywhere};
use taint_wire::session::Grant;

const MOST_NAMES: usize = 1024;
const MOST_ADDRESSES_A_NAME: usize = 256;
/// Addresses that stand for names which have not been looked up. Like the fronts', nothing routes them.
const ALIASES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 4, 0), 22);
const MOST_FETCHES: usize = 64;
/// A fetch whose end is never reported, as when the user declines it, is forgotten after this.
const LONGEST_FETCH: Duration = Duration::from_secs(600);
const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Default)]
pub struct Reach {
    /// Oldest address first.
    addresses: BTreeMap<String, Vec<IpAddr>>,
    /// Fetches that the hook let through, by call id.
    fetches: BTreeMap<String, (Endpoint, Instant)>,
    /// The names that have been given an address in [`ALIASES`], in its order.
    aliases: Vec<String>,
    /// In audit mode, the name that each address was last given for.
    names: BTreeMap<IpAddr, String>,
}

impl Reach {
    pub fn open_fetch(&mut self, call: &str, endpoint: Endpoint) {
        if self.fetches.len() >= MOST_FETCHES {
            self.fetches.pop_first();
        }
        self.fetches.insert(call.into(), (endpoint, Instant::now() + LONGEST_FETCH));
    }

    pub fn alias_for(&mut self, name: &str) -> Option<Ipv4Addr> {
        let place = self.aliases.iter().position(|known| known == name).unwrap_or(self.aliases.len());
        let alias = ALIASES.hosts().nth(place)?;
        self.aliases.extend((place == self.aliases.len()).then(|| name.into()));
        Some(alias)
    }

    pub fn name_behind(&self, alias: IpAddr) -> Option<&String> {
        self.aliases.iter().zip(ALIASES.hosts()).find(|(_, address)| *address == alias).map(|(name, _)| name)
    }

    pub fn saw_lookup(&mut self, name: &str, addresses: &[IpAddr]) {
        if self.names.len() >= MOST_NAMES * 16 {
            self.names.clear();
        }
        self.names.extend(addresses.iter().map(|&address| (address, name.into())));
    }

    pub fn last_name_at(&self, address: IpAddr) -> Option<&String> {
        let learnt = || {
            self.addresses.iter().find(|(_, addresses)| addresses.contains(&address)).map(|(name, _)| name)
        };
        self.names.get(&address).or_else(learnt)
    }

    pub fn close_fetch(&mut self, call: &str) {
        self.fetches.remove(call);
    }

    pub fn has_fetches(&self) -> bool {
        !self.fetches.is_empty()
    }

    /// Returns whether there were any.
    pub fn forget_old_fetches(&mut self) -> bool {
        self.fetches.extract_if(.., |_, (_, until)| *until <= Instant::now()).count() > 0
    }

    pub fn learn(&mut self, host: &str, found: &[IpAddr]) -> Result<()> {
        let has_room = self.addresses.len() < MOST_NAMES || self.addresses.contains_key(host);
        ensure!(has_room, "more than {MOST_NAMES} names were looked up");
        let known = self.addresses.entry(host.into()).or_default();
        known.extend(found.iter().filter(|address| !known.contains(address)).collect::<Vec<_>>());
        known.drain(..known.len().saturating_sub(MOST_ADDRESSES_A_NAME));
        Ok(())
    }

    fn addresses_of(&self, name: &str) -> Vec<IpAddr> {
        match name.parse() {
            Ok(literal) => vec![literal],
            Err(_) if name == "localhost" => LOCALHOST.into(),
            Err(_) => self.addresses.get(name).cloned().unwrap_or_default(),
        }
    }
}

/// Everything that decides where a session may connect at this moment.
pub struct Permissions<'a> {
    pub policy: Arc<Policy>,
    pub labels: Labels,
    pub grants: Vec<Grant>,
    pub setup: &'a Setup,
    pub reach: &'a Reach,
    pub services: &'a Ready,
}

impl Permissions<'_> {
    fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.setup.endpoints.iter().chain(self.reach.fetches.values().map(|(endpoint, _)| endpoint))
    }

    /// Whether `role` may reach this name, on `port` or else on some port.
    pub fn opens_name(&self, role: Role, host: &str, port: Option<u16>) -> bool {
        let on_port = |allowed: Option<u16>| port.zip(allowed).is_none_or(|(port, allowed)| port == allowed);
        let is_granted = |grant: &Grant| matches!(&grant.destination, Destination::Host { name, port } if name.matches(host) && on_port(*port));
        let is_own = |endpoint: &Endpoint| endpoint.is_named(host) && on_port(Some(endpoint.port));
        self.policy.state(&self.labels) != State::Restricted
            || self.grants.iter().any(is_granted)
            || role == Role::Agent && self.endpoints().any(is_own)
    }

    /// The names open to `role` that have resolved to this address.
    pub fn names_at(&self, role: Role, address: SocketAddr) -> Vec<String> {
        let is_open = role == Role::Agent || self.is_followable(address.ip());
        let known =
            self.reach.addresses.iter().filter(|(_, addresses)| is_open && addresses.contains(&address.ip()));
        known
            .map(|(name, _)| name.clone())
            .filter(|name| self.opens_name(role, name, Some(address.port())))
            .collect()
    }

    /// Whether `role` may go to an address that the open name `host` has resolved to.
    pub fn follows(&self, role: Role, host: &str, address: IpAddr) -> bool {
        let is_granted = |grant: &Grant| matches!(&grant.destination, Destination::Network { network, .. } if network.contains(&address));
        self.is_followable(address)
            || self.grants.iter().any(is_granted)
            || role == Role::Agent && self.endpoints().any(|endpoint| endpoint.is_named(host))
    }

    /// Whoever runs a granted name's DNS must not be able to point it at this machine's own shared.
    fn is_followable(&self, address: IpAddr) -> bool {
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let is_service =
            self.policy.credentials().services().iter().any(|service| service.contains(&address));
        !(address.is_loopback() || address.is_unspecified() || is_link_local || is_service)
    }

    fn is_granted(&self, front: &Front) -> bool {
        let covers = |grant: &Grant| {
            matches!(&grant.destination, Destination::Network { network, port }
   if port.is_none_or(|port| port == front.port) && self.addresses_of(front).iter().any(|address| network.contains(address)))
        };
        self.opens_name(Role::Tool, &front.host, Some(front.port)) || self.grants.iter().any(covers)
    }

    /// A granted host stays an opaque tunnel.
    pub fn fronts(&self) -> impl Iterator<Item = &Front> {
        self.services.fronts.iter().filter(|front| !self.is_granted(front))
    }

    pub fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.services.proxies.iter().filter(|proxy| !self.is_granted(&proxy.front))
    }

    /// Whether tools reach `host` by a grant, and so need their own logins.
    pub fn bypasses_broker(&self, host: &str) -> bool {
        let named = self.services.fronts.iter().filter(|front| front.host == host);
        named
            .chain(self.services.proxies.iter().map(|proxy| &proxy.front))
            .any(|front| self.is_granted(front))
    }

    /// Where a tool finds a front.
    pub fn addresses_of(&self, front: &Front) -> Vec<IpAddr> {
        let mut addresses = self.reach.addresses_of(&front.host);
        if front.host != "localhost" && front.host.parse::<IpAddr>().is_err() {
            addresses.extend(hosts_file::addresses_of(&front.host).into_iter().chain([FRONT_ADDRESS.into()]));
        }
        addresses
    }

    pub fn rules(&self) -> Rules {
        let (state, reach) = (self.policy.state(&self.labels), self.reach);
        let mut rules = Rules { state, audit_only: self.policy.audit_only(), ..Rules::default() };
        let mut routes = Vec::new();
        for Grant { destination, .. } in self.grants.iter().cloned() {
            let mut allow = |network: IpNet, port, via| {
                routes.extend([Role::Tool, Role::Agent].map(|role| Route { role, network, port, via }))
            };
            match destination {
                Destination::Network { network, port } => allow(network, port, Via::Direct),
                Destination::Host { name, port } if name.exact() == Some("localhost") => {
                    LOCALHOST.into_iter().for_each(|address| allow(address.into(), port, Via::Direct));
                }
                Destination::Host { name, port } => {
                    let addresses = reach
                        .addresses
                        .iter()
                        .filter(|(known, _)| name.matches(known))
                        .flat_map(|(_, addresses)| addresses);
                    addresses
                        .filter(|&&address| self.is_followable(address))
                        .for_each(|&address| allow(address.into(), port, Via::Gateway));
                }
                Destination::Listen(port) => rules.open_ports.push(port),
                Destination::Unix(path) => rules.open_sockets.push(path),
                Destination::File(_)
                | Destination::Write(_)
                | Destination::Service(_)
                | Destination::Tool(_)
                | Destination::Development { .. } => {}
            }
        }
        if state != State::Restricted {
            let restricts = |label| {
                self.policy.state(&self.labels.iter().cloned().chain([label]).collect()) == State::Restricted
            };
            rules.service_use = match self.policy.credentials().judge_service_use(&self.labels, state) {
                OpenVerdict::Refused { .. } => ServiceUse::Refused,
                OpenVerdict::Adds(label) if restricts(label.clone()) => ServiceUse::Restricts,
                OpenVerdict::Adds(_) | OpenVerdict::Free => return rules,
            };
            rules.credential_services = self.policy.credentials().services().into();
            return rules;
        }
        if !reach.aliases.is_empty() {
            routes.push(Route { role: Role::Tool, network: ALIASES.into(), port: None, via: Via::Gateway });
        }
        for front in
            self.fronts().chain(self.proxies().map(|proxy| &proxy.front)).filter(|_| !rules.audit_only)
        {
            let route = |address: IpAddr| Route {
                role: Role::Tool,
                network: address.into(),
                port: Some(front.port),
                via: Via::Gateway,
            };
            routes.extend(self.addresses_of(front).into_iter().map(route));
        }
        for Endpoint { host, port, .. } in self.endpoints() {
            let route = |network, via| Route { role: Role::Agent, network, port: Some(*port), via };
            routes.extend(
                reach.addresses_of(host).into_iter().map(|address| route(address.into(), Via::Direct)),
            );
            // The agent may have an address that we have not seen, from a cache or from /etc/hosts.
            if host != "localhost" && host.parse::<IpAddr>().is_err() {
                routes.extend(everywhere().map(|all| route(all, Via::Gateway)));
            }
        }
        Rules { routes, ..rules }
    }
}
