//! Where a restricted session may still connect: the agent's own endpoints, and grants.
//!
//! The kernel knows only addresses, so this also keeps what each permitted name has resolved to.
//! Only names that a person, a policy or the agent's set-up gave are looked up unasked. Looking up
//! one that came in a hook message would let a shell send data in it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use tokio::sync::watch;

use super::record::Grant;
use super::{Progress, Session};
use crate::audit::record::Entry;
use crate::enforce::rules::{Route, Rules, Via};
use crate::hook::setup::Endpoint;
use crate::policy::{Destination, Label, OpenVerdict, Role, State};
use crate::store::Durability;
use crate::time::Time;

const MOST_NAMES: usize = 1024;
const MOST_ADDRESSES_A_NAME: usize = 256;
const MOST_FETCHES: usize = 64;
/// A fetch whose end is never reported, as when the user declines it, is forgotten after this.
const LONGEST_FETCH: Duration = Duration::from_secs(600);
const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Default)]
pub struct Reach {
    /// Oldest address first.
    addresses: BTreeMap<String, Vec<IpAddr>>,
    /// Fetches that the hook let through, by call id.
    fetches: BTreeMap<String, (Endpoint, Time)>,
}

impl Reach {
    pub fn open_fetch(&mut self, call: &str, endpoint: Endpoint) {
        if self.fetches.len() >= MOST_FETCHES {
            self.fetches.pop_first();
        }
        self.fetches.insert(call.into(), (endpoint, Time::after(LONGEST_FETCH)));
    }

    pub fn close_fetch(&mut self, call: &str) {
        self.fetches.remove(call);
    }

    fn addresses_of(&self, name: &str) -> Vec<IpAddr> {
        match name.parse() {
            Ok(literal) => vec![literal],
            Err(_) if name == "localhost" => LOCALHOST.into(),
            Err(_) => self.addresses.get(name).cloned().unwrap_or_default(),
        }
    }
}

impl Session {
    /// The policy's and the user's together.
    pub(super) fn grants(&self, progress: &Progress) -> Vec<Grant> {
        let standing = self
            .policy
            .grants(&progress.ledger.labels())
            .into_iter()
            .map(|destination| Grant { destination, until: None });
        standing.chain(progress.ledger.grants.iter().cloned()).collect()
    }

    fn endpoints<'a>(&'a self, progress: &'a Progress) -> impl Iterator<Item = &'a Endpoint> {
        self.origin
            .setup
            .endpoints
            .iter()
            .chain(progress.reach.fetches.values().map(|(endpoint, _)| endpoint))
    }

    /// Whoever runs a granted name's DNS must not be able to point it at this machine's own services.
    fn is_followable(&self, address: IpAddr) -> bool {
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let is_service =
            self.policy.credentials().services().iter().any(|service| service.contains(&address));
        !(address.is_loopback() || address.is_unspecified() || is_link_local || is_service)
    }

    pub(super) fn rules(&self, progress: &Progress) -> Rules {
        let (held, reach) = (progress.ledger.labels(), &progress.reach);
        let state = self.policy.state(&held);
        let mut rules = Rules {
            state,
            audit_only: self.policy.audit_only(),
            relay: Some(self.services.relay),
            ..Rules::default()
        };
        let mut routes = Vec::new();
        for Grant { destination, .. } in self.grants(progress) {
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
                Destination::File(_) => {}
            }
        }
        if state != State::Restricted {
            if let OpenVerdict::Adds(label) = self.policy.credentials().judge_service_use(&held, state)
                && self.policy.state(&held.iter().cloned().chain([label]).collect()) == State::Restricted
            {
                rules.tripwires = self.policy.credentials().services().into();
            }
            return rules;
        }
        for Endpoint { host, port, .. } in self.endpoints(progress) {
            let route = |network, via| Route { role: Role::Agent, network, port: Some(*port), via };
            routes.extend(
                reach.addresses_of(host).into_iter().map(|address| route(address.into(), Via::Direct)),
            );
            // The agent may have an address that we have not seen, from a cache or from /etc/hosts.
            if host != "localhost" && host.parse::<IpAddr>().is_err() {
                routes.push(route(IpNet::V6(Default::default()), Via::Gateway));
            }
        }
        Rules { routes, ..rules }
    }

    /// Whether `role` may reach this name, on `port` or else on some port.
    pub fn may_reach(&self, role: Role, host: &str, port: Option<u16>) -> bool {
        let progress = &*self.progress.lock();
        let on_port = |allowed: Option<u16>| port.zip(allowed).is_none_or(|(port, allowed)| port == allowed);
        let is_granted = |grant: &Grant| matches!(&grant.destination, Destination::Host { name, port } if name.matches(host) && on_port(*port));
        let is_own = |endpoint: &Endpoint| endpoint.is_named(host) && on_port(Some(endpoint.port));
        progress.ended.is_none()
            && (self.state_of(progress) != State::Restricted
                || self.grants(progress).iter().any(is_granted)
                || role == Role::Agent && self.endpoints(progress).any(is_own))
    }

    /// The permitted names that have resolved to this address.
    pub fn names_at(&self, role: Role, address: SocketAddr) -> Vec<String> {
        let known = self.progress.lock().reach.addresses.clone();
        let is_open = role == Role::Agent || self.is_followable(address.ip());
        let names = known
            .into_iter()
            .filter(|(_, addresses)| is_open && addresses.contains(&address.ip()))
            .map(|(name, _)| name);
        names.filter(|name| self.may_reach(role, name, Some(address.port()))).collect()
    }

    /// Records what a permitted name resolved to, and returns the addresses that `role` can now reach.
    pub fn learn_addresses(&self, role: Role, host: &str, mut found: Vec<IpAddr>) -> Result<Vec<IpAddr>> {
        let progress = &mut *self.progress.lock();
        let addresses = &mut progress.reach.addresses;
        ensure!(
            addresses.len() < MOST_NAMES || addresses.contains_key(host),
            "more than {MOST_NAMES} names were looked up"
        );
        let known = addresses.entry(host.into()).or_default();
        known.extend(found.iter().filter(|address| !known.contains(address)).collect::<Vec<_>>());
        known.drain(..known.len().saturating_sub(MOST_ADDRESSES_A_NAME));
        self.enforce(progress)?;
        let grants = self.grants(progress);
        let is_granted = |address: &IpAddr| {
            grants.iter().any(|grant| matches!(&grant.destination, Destination::Network { network, .. } if network.contains(address)))
        };
        let is_own = role == Role::Agent && self.endpoints(progress).any(|endpoint| endpoint.is_named(host));
        found.retain(|address| is_own || self.is_followable(*address) || is_granted(address));
        Ok(found)
    }

    /// The names whose addresses must be known before a label arrives, so that connections to them survive it.
    pub fn standing_names(&self) -> BTreeSet<String> {
        let granted = self
            .progress
            .lock()
            .ledger
            .grants
            .iter()
            .map(|grant| grant.destination.clone())
            .collect::<Vec<_>>();
        let each_label = self.policy.labels().into_iter().map(|label: Label| [label].into());
        let by_policy =
            each_label.chain([self.policy.labels()]).flat_map(|labels| self.policy.grants(&labels));
        let names = by_policy.chain(granted).filter_map(|destination| match destination {
            Destination::Host { name, .. } => name.exact().map(str::to_owned),
            _ => None,
        });
        let own = self
            .origin
            .setup
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.streams)
            .map(|endpoint| endpoint.host.clone());
        names.chain(own).filter(|name| name != "localhost" && name.parse::<IpAddr>().is_err()).collect()
    }

    pub fn names_are_ready(&self) {
        self.names_ready.get_or_init(|| ());
    }

    /// Changes whenever a connection through the gateway may have lost its right to go on.
    pub fn narrowing(&self) -> watch::Receiver<u64> {
        self.narrowed.subscribe()
    }

    pub fn times_narrowed(&self) -> u64 {
        *self.narrowed.borrow()
    }

    pub fn gateway_connections(&self) -> usize {
        self.narrowed.receiver_count()
    }

    pub fn grant(&self, grant: Grant, by: u32) -> Result<()> {
        ensure!(
            by == 0 || self.policy.permits_grants(),
            "the administrator's policy does not let users grant destinations"
        );
        let progress = &mut *self.progress.lock();
        progress.ledger.grants.retain(|earlier| earlier.destination != grant.destination);
        progress.ledger.grants.push(grant.clone());
        progress.news.granted.push(grant.destination.clone());
        self.log(Entry::Grant { by, grant });
        self.enforce(progress)?;
        self.store(progress, Durability::Crash)
    }

    pub(super) fn expire(&self, progress: &mut Progress) -> Result<()> {
        let ended =
            progress.ledger.grants.extract_if(.., |grant| grant.until.is_some_and(Time::is_past)).count()
                + progress.reach.fetches.extract_if(.., |_, (_, until)| until.is_past()).count();
        if ended == 0 {
            return Ok(());
        }
        self.narrowed.send_modify(|times| *times += 1);
        self.enforce(progress)
    }
}
