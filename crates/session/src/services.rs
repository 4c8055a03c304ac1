//! A session's services: starts its broker at the first label, answers it, and hands it connections.

use std::io::{BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use serde_json::{Value, json};
use taint_policy::Destination;
use taint_services::settings::Settings;
use taint_system::delegate::{Delegate, Spare};
use taint_system::lines;
use taint_system::process::{Environment, Process};
use taint_wire::audit::Use;
use taint_wire::broker::{Briefing, Front, Handover, ORIGIN_TIP_HOST, Query, Ready, StandIn};
use taint_wire::session::Source;

use crate::wishes::is_local;
use crate::{Live, Session, Standing};

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_LOSSES: usize = 8;
const LARGEST_MESSAGE: u64 = 64 << 20;

/// With the broker's link, and the socket for handovers.
pub static SPARE_BROKER: Spare<(UnixStream, OwnedFd)> = Spare::new(|| {
    let (handovers, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&handovers, Timeout::Send, Some(PATIENCE))?;
    let (process, link) = Delegate::start("broker", Some(theirs))?;
    Ok((process, (link, handovers)))
});

#[derive(Default)]
pub struct Services {
    /// As the session was started with it. Unknown after an adoption.
    pub environment: Option<Environment>,
    /// No broker is to be started: it has failed, or the workspace was not read before the first label.
    pub is_off: bool,
    pub ready: Ready,
    pub local_proxy_ports: Vec<u16>,
    broker: Option<Arc<Broker>>,
    losses: usize,
}

struct Broker {
    _process: Delegate,
    handovers: OwnedFd,
}

impl Services {
    pub fn restart(&mut self) {
        (self.broker, self.ready) = Default::default();
    }

    pub fn stop(&mut self) {
        *self = Self {
            environment: self.environment.take(),
            local_proxy_ports: std::mem::take(&mut self.local_proxy_ports),
            ..Self::default()
        };
    }
}

impl Session {
    pub fn set_environment(&self, environment: Environment) {
        let settings = Settings {
            home: self.info.user.home.clone(),
            workspace: self.info.inputs.workspace.clone(),
            environment,
        };
        let services = &mut self.live.lock().services;
        let fronts = settings.proxies().into_iter().map(|proxy| proxy.front);
        services.local_proxy_ports =
            fronts.filter(|front| is_local(&front.host)).map(|front| front.port).collect();
        services.environment = Some(settings.environment);
    }

    pub fn environment(&self) -> Option<Environment> {
        self.live.lock().services.environment.clone()
    }

    /// Has a broker running if the session is labelled. Without one, it only lacks the services.
    /// Returns whether one was due.
    pub(crate) fn start_services(&self, live: &mut Live) -> bool {
        if live.history.sources.is_empty() || live.services.is_off || live.services.broker.is_some() {
            return false;
        }
        if let Err(error) = self.start_broker(live) {
            live.services.is_off = true;
            live.warnings.push(format!("registries and origin are closed to this session: {error:#}"));
            tracing::error!("session {}: no services: {error:#}", self.id());
        }
        true
    }

    fn start_broker(&self, live: &mut Live) -> Result<()> {
        let (info, store) = (&self.info, &self.shared.store);
        let Some(stand_ins) = &info.stand_ins else { return Ok(()) };
        let starter = info.launcher.filter(|launcher| launcher.is_alive()).unwrap_or(info.leader);
        let saved =
            |digest: &String| store.project(digest)?.context("what its project named is no longer stored");
        let briefing = Briefing {
            home: info.user.home.clone(),
            workspace: info.inputs.workspace.clone(),
            environment: live
                .services
                .environment
                .clone()
                .unwrap_or_else(|| Process(starter.pid).environment().unwrap_or_default()),
            rights: self.policy().service_rights(),
            folder: stand_ins.folder.clone(),
            has_java: stand_ins.links.values().any(|link| link.stand_in == StandIn::JavaAuthorities),
            signer: self.shared.signer.clone(),
            project: live.history.project.as_ref().map(saved).transpose()?,
        };
        let (process, (link, handovers)) = SPARE_BROKER.take()?;
        link.set_read_timeout(Some(PATIENCE))?;
        link.set_write_timeout(Some(PATIENCE))?;
        lines::send(&link, &info.user).and_then(|()| lines::send(&link, &briefing))?;
        let mut link = BufReader::new(link);
        let ready = lines::receive(&mut (&mut link).take(LARGEST_MESSAGE))
            .context("the project could not be read in time")?;
        let mut ready: Ready = ready.context("its broker has ended")?;
        link.get_ref().set_read_timeout(None)?;

        let project = std::mem::take(&mut ready.project);
        if live.history.project.is_none() {
            live.history.project = Some(store.save_project(&project)?);
        }
        crate::stand_ins::write(stand_ins, &info.user, &mut ready.stand_ins)?;
        live.memory.pin_origin(ready.origin.as_ref());
        live.services.ready = ready;
        let broker = live.services.broker.insert(Arc::new(Broker { _process: process, handovers }));
        let (session, broker) = (self.this.clone(), Arc::downgrade(broker));
        std::thread::Builder::new().name("broker".into()).spawn(move || {
            answer_all(&session, link);
            session
                .upgrade()
                .zip(broker.upgrade())
                .into_iter()
                .for_each(|(session, broker)| session.lose_broker(&broker));
        })?;
        Ok(())
    }

    /// Gives a connection to the broker, with the bytes that have been read from it.
    pub fn pass_to_broker(&self, handover: &Handover, start: &[u8], socket: BorrowedFd) -> Result<()> {
        let broker = {
            let live = &mut *self.live.lock();
            self.start_services(live);
            live.services.broker.clone().context("the session has no services")?
        };
        self.used(Use {
            program: handover.program.clone(),
            destination: handover.front.to_string(),
            count: 1,
            ..Use::default()
        });
        handover.send(&broker.handovers, start, socket)
    }

    /// The commit at the tip of origin's default branch, as origin itself tells it now.
    pub fn origin_tip(&self) -> Option<String> {
        let broker = self.live.lock().services.broker.clone()?;
        let (ours, theirs) = UnixStream::pair().ok()?;
        let front = Front { host: ORIGIN_TIP_HOST.into(), port: 0 };
        let handover = Handover { front, is_tls: false, pid: 0, program: String::new() };
        handover.send(&broker.handovers, &[], theirs.as_fd()).ok()?;
        drop(theirs);
        ours.set_read_timeout(Some(PATIENCE / 2)).ok()?;
        std::io::read_to_string(ours.take(64)).ok()
    }

    /// The broker has ended by itself. Another takes its place when one is needed.
    fn lose_broker(&self, lost: &Arc<Broker>) {
        let services = &mut self.live.lock().services;
        services.losses += services.broker.take_if(|broker| Arc::ptr_eq(broker, lost)).iter().count();
        services.is_off |= services.losses >= MOST_LOSSES;
    }

    fn answer_broker(&self, query: Query) -> Result<Value> {
        Ok(match query {
            Query::Grants => {
                let granted =
                    self.grants(&self.live.lock()).into_iter().filter_map(|grant| match grant.destination {
                        Destination::Service(act) => Some(act),
                        _ => None,
                    });
                json!(granted.collect::<Vec<_>>())
            }
            Query::Secrets => json!(self.known_secrets(&mut self.live.lock())),
            Query::ReadsOrigin => {
                let (mut sources, held) = (
                    Source::of_rules(self.policy().fired_by_origin_read(), "origin"),
                    self.live.lock().history.labels(),
                );
                sources.retain(|source| !held.contains(&source.label));
                json!(self.add_labels(sources)?)
            }
            Query::Ask { refusal, is_bounded } => json!(match self.consult(&refusal, is_bounded) {
                Standing::Waiting => None,
                standing => Some(standing == Standing::Granted),
            }),
            Query::OnOrigin(commits) => json!(self.saw_on_origin(&commits)?),
            Query::Used(used) => json!(self.used(used)),
            Query::Refused(refusal) => json!(self.refused(refusal)),
        })
    }
}

fn answer_all(session: &Weak<Session>, mut link: BufReader<UnixStream>) {
    while let Ok(Some(query)) = lines::receive(&mut (&mut link).take(LARGEST_MESSAGE))
        && let Some(session) = session.upgrade()
        && lines::send(link.get_ref(), &session.answer_broker(query).map_err(|error| format!("{error:#}")))
            .is_ok()
    {}
}
