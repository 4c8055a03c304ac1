//! Gives and ends a session's grants, and answers the gateway's questions about names.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use taint_policy::{Act, Destination, Inputs, Label, Labels, Layer, Policy, Service};
use taint_rules::Role;
use taint_store::labels::Durability;
use taint_system::text::quoted;
use taint_system::time::{Time, uptime};
use taint_wire::audit::Entry;
use taint_wire::broker::{Front, Proxy};
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::{Grant, History, Tally};
use tokio::sync::watch;

use crate::questions::Once;
use crate::reach::Permissions;
use crate::{Live, Session};

/// Each with the addresses at which a tool finds it.
#[derive(Default)]
pub struct Ways {
    pub fronts: Vec<(Front, Vec<IpAddr>)>,
    pub proxies: Vec<(Proxy, Vec<IpAddr>)>,
}

impl Session {
    /// The policy's and the user's together.
    pub(crate) fn grants(&self, live: &Live) -> Vec<Grant> {
        let labels = live.history.labels_of_content();
        let given = live.history.grants.iter().chain(live.questions.once.iter().map(|(grant, _)| grant));
        let given =
            given.filter(|grant| grant.only_labels.as_ref().is_none_or(|covered| labels.is_subset(covered)));
        let standing =
            self.policy().grants(&labels).into_iter().filter(|grant| !live.history.revoked.contains(grant));
        standing.map(Grant::from).chain(given.cloned()).collect()
    }

    pub(crate) fn permissions<'a>(&'a self, live: &'a Live) -> Permissions<'a> {
        let (labels, grants) = (live.history.labels(), self.grants(live));
        Permissions {
            policy: self.policy(),
            labels,
            grants,
            setup: &self.info.setup,
            reach: &live.reach,
            services: &live.services.ready,
        }
    }

    /// Whether `role` may reach this name, on `port` or else on some port.
    pub fn may_reach(&self, role: Role, host: &str, port: Option<u16>) -> bool {
        let live = &*self.live.lock();
        live.ended.is_none() && self.permissions(live).opens_name(role, host, port)
    }

    /// An address at which a tool can wait for the person's answer about a name. None if nobody would be asked.
    pub fn alias_for(&self, refusal: Refusal) -> Option<Ipv4Addr> {
        let live = &mut *self.live.lock();
        let Target::Host { name, .. } = &refusal.target else { return None };
        let is_asked = live.questions.takes_more()
            && !self.is_background(live, &refusal)
            && self.wish_for(live, &refusal, Once::Call).is_some();
        let alias = is_asked.then(|| live.reach.alias_for(name))??;
        self.enforce(live).ok()?;
        self.count(live, refusal, Tally::LOOK_UP, None, true);
        Some(alias)
    }

    pub fn name_behind(&self, alias: IpAddr) -> Option<String> {
        self.live.lock().reach.name_behind(alias).cloned()
    }

    /// What the gateway stands in for, for `role`.
    pub fn ways(&self, role: Role) -> Ways {
        let live = &*self.live.lock();
        if role != Role::Tool {
            return Ways::default();
        }
        let permissions = self.permissions(live);
        Ways {
            fronts: permissions
                .fronts()
                .map(|front| (front.clone(), permissions.addresses_of(front)))
                .collect(),
            proxies: permissions
                .proxies()
                .map(|proxy| (proxy.clone(), permissions.addresses_of(&proxy.front)))
                .collect(),
        }
    }

    /// The permitted names that have resolved to this address.
    pub fn names_at(&self, role: Role, address: SocketAddr) -> Vec<String> {
        let live = &*self.live.lock();
        if live.ended.is_none() { self.permissions(live).names_at(role, address) } else { Vec::new() }
    }

    /// Records what a permitted name resolved to, and returns the addresses that `role` can now reach.
    pub fn learn_addresses(&self, role: Role, host: &str, mut found: Vec<IpAddr>) -> Result<Vec<IpAddr>> {
        let live = &mut *self.live.lock();
        live.reach.learn(host, &found)?;
        self.enforce(live)?;
        let permissions = self.permissions(live);
        found.retain(|&address| permissions.follows(role, host, address));
        Ok(found)
    }

    /// The names whose addresses must be known before a label arrives, so that connections to them survive it.
    pub fn standing_names(&self) -> BTreeSet<String> {
        let granted =
            self.live.lock().history.grants.iter().map(|grant| grant.destination.clone()).collect::<Vec<_>>();
        let each_label = self.policy().labels().into_iter().map(|label: Label| [label].into());
        let by_policy =
            each_label.chain([self.policy().labels()]).flat_map(|labels| self.policy().grants(&labels));
        let names = by_policy.chain(granted).filter_map(|destination| match destination {
            Destination::Host { name, .. } => name.exact().map(str::to_owned),
            _ => None,
        });
        let own = self
            .info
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

    /// Fails for a grant that could open nothing.
    pub fn check_useful(&self, destination: &Destination) -> Result<()> {
        let services = || self.policy().service_rights().services;
        match destination {
            Destination::Service(Act::Push | Act::Pr | Act::Comment) => ensure!(
                services().contains(&Service::Origin),
                "{destination} would open nothing: this session has no use of origin"
            ),
            Destination::Service(_) => ensure!(
                !services().is_empty(),
                "{destination} would open nothing: this session has no use of registries"
            ),
            Destination::Write(path) => ensure!(
                !self.info.doors.is_sealed(path),
                "{} would open nothing: no grant opens the guard's own files, or a policy's `protected` ones",
                quoted(destination)
            ),
            Destination::File(path) => {
                let is_file = self.info.user.with_rights(|| path.is_file());
                ensure!(is_file, "{} would open nothing: it is no file", quoted(destination));
            }
            _ => {}
        }
        Ok(())
    }

    /// With no `duration`, it lasts as long as the session.
    pub fn grant(&self, destination: Destination, duration: Option<Duration>, by: u32) -> Result<()> {
        ensure!(
            by == 0 || self.policy().permits_grants(),
            "the administrator's policy does not let users grant destinations"
        );
        let live = &mut *self.live.lock();
        let grant = Grant { until: duration.map(Time::after), ..destination.into() };
        live.history
            .deadlines
            .extend(duration.map(|duration| (grant.destination.to_string(), uptime() + duration)));
        self.withdraw_if_granted(live, &grant.destination);
        self.add_grant(live, grant, by)
    }

    pub(crate) fn add_grant(&self, live: &mut Live, grant: Grant, by: u32) -> Result<()> {
        live.history.grants.retain(|earlier| earlier.destination != grant.destination);
        live.history.grants.push(grant.clone());
        live.news.granted.push(grant.destination.clone());
        self.log(Entry::Grant { by, grant });
        self.record_work(live)?;
        self.enforce(live)?;
        self.store(live, Durability::Crash)
    }

    /// Takes back every grant that `destination` includes, the policy's too, and cuts their connections.
    pub fn revoke(&self, destination: &Destination, by: u32) -> Result<()> {
        let live = &mut *self.live.lock();
        let count = self.revoke_where(live, by, |grant| destination.includes(grant))?;
        if let Some(wider) = self.grants(live).iter().find(|grant| grant.destination.includes(destination)) {
            bail!("{} is still open, by the grant {}", quoted(destination), quoted(&wider.destination));
        }
        ensure!(count > 0, "session {} has no grant {}", self.id(), quoted(destination));
        Ok(())
    }

    pub fn revoke_all(&self) -> Result<()> {
        self.revoke_where(&mut self.live.lock(), 0, |_| true).map(drop)
    }

    fn revoke_where(
        &self,
        live: &mut Live,
        by: u32,
        is_meant: impl Fn(&Destination) -> bool,
    ) -> Result<usize> {
        let standing = self
            .policy()
            .grants(&Labels::new())
            .into_iter()
            .filter(|grant| !live.history.revoked.contains(grant));
        let given =
            self.grants(live).into_iter().chain(live.history.grants.clone()).map(|grant| grant.destination);
        let revoked: HashSet<_> = given.chain(standing).filter(is_meant).collect();
        live.history.grants.retain(|grant| !revoked.contains(&grant.destination));
        live.questions.once.retain(|(grant, _)| !revoked.contains(&grant.destination));
        live.history.revoked.extend(revoked.iter().cloned());
        revoked
            .iter()
            .for_each(|destination| self.log(Entry::Revoke { by, destination: destination.clone() }));
        self.narrowed.send_modify(|times| *times += 1);
        self.enforce(live).and(self.store(live, Durability::PowerLoss)).map(|()| revoked.len())
    }

    /// What its present policy was made from.
    pub fn inputs(&self) -> Inputs {
        let layers =
            self.live.lock().history.layers.clone().unwrap_or_else(|| self.info.inputs.layers.clone());
        Inputs { layers, ..self.info.inputs.clone() }
    }

    /// Puts the session under the policy that `layers` now make. Its labels stay.
    pub fn change_policy(&self, policy: Arc<Policy>, layers: Vec<Layer>) -> Result<()> {
        let live = &mut *self.live.lock();
        if *live.history.layers.as_ref().unwrap_or(&self.info.inputs.layers) == layers {
            return Ok(());
        }
        let before = std::mem::replace(&mut *self.policy.write(), policy.clone());
        if before.permits_grants() && !policy.permits_grants() {
            live.history.grants.clear();
            live.questions.once.clear();
        }
        if before.service_rights() != policy.service_rights() {
            live.services.restart();
            self.start_services(live);
        }
        self.log(Entry::of_policy(&policy, &layers));
        live.history.layers = Some(layers);
        live.news.labels_grew |= !live.history.sources.is_empty();
        self.narrowed.send_modify(|times| *times += 1);
        self.enforce(live).and(self.store(live, Durability::PowerLoss))
    }

    pub(crate) fn expire(&self, live: &mut Live) -> Result<()> {
        let History { grants, deadlines, .. } = &mut live.history;
        let is_overdue =
            |grant: &Grant| deadlines.get(&grant.destination.to_string()).is_some_and(|&end| end <= uptime());
        let ended = grants
            .extract_if(.., |grant| grant.until.is_some_and(|until| until.is_past() || is_overdue(grant)))
            .count();
        if !live.reach.forget_old_fetches() && ended == 0 {
            return Ok(());
        }
        self.narrowed.send_modify(|times| *times += 1);
        self.enforce(live)
    }
}
