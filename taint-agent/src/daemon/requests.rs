//! What each request does, and who may make it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, to_value};
use taint_agents::Agent;
use taint_agents::claude::OLDEST_VERSION;
use taint_agents::event::{self, Answer, Event};
use taint_policy::{Destination, Labels, Policy};
use taint_reader::policy_files;
use taint_rules::Role;
use taint_session::review::Review;
use taint_system::text::quoted;
use taint_system::user::User;
use taint_wire::audit::{Entry, Filter};
use taint_wire::protocol::{Description, Launch, Request, Status};
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::{Report, Source};
use taint_wire::work::Unreviewed;

use super::peer::Peer;
use super::registry::{Place, UNKNOWN_SESSION};
use super::{Daemon, Running};

const OUTSIDE_ONLY: &str = "only a person outside every session can do that: use another terminal";

impl Daemon {
    pub(super) fn respond(self: &Arc<Self>, peer: &Peer, request: Request) -> Result<Value> {
        let place = self.registry.locate(peer)?;
        let report =
            |running: Arc<Running>| running.catch_up(&self.registry).map(|()| running.session.report());
        Ok(match request {
            Request::Describe { will_start } => {
                if will_start && matches!(place, Place::Outside) {
                    self.prepare_for_start();
                }
                to_value(self.describe(&place))
            }
            Request::Start(start) => {
                ensure!(matches!(place, Place::Outside), "a session cannot start another");
                to_value(self.start_for(peer, *start)?)
            }
            Request::Supervise { .. } | Request::Ask => bail!("this has to be a connection's own request"),
            Request::Hook(report) => to_value(self.hook(peer, place, &report)?),
            Request::Launch { is_command, speaks_mcp } => {
                to_value(self.launch(peer, place, is_command, speaks_mcp)?)
            }
            Request::Label { session, labels } => {
                let running = self.registry.choose(peer, &place, session.as_deref())?;
                running.session.add_labels(told_labels(
                    &running.session.policy(),
                    &labels,
                    "`taint-agent label`",
                )?)?;
                to_value(report(running)?)
            }
            Request::Clear { session, labels } => {
                let running = self.choose_from_outside(peer, &place, session.as_deref())?;
                let labels = labels
                    .iter()
                    .map(|name| running.session.policy().label(name))
                    .collect::<Result<Labels, _>>()?;
                running.session.clear(&labels, peer.uid)?;
                to_value(report(running)?)
            }
            Request::Allow { session, destinations, duration } => {
                let running = self.choose_from_outside(peer, &place, session.as_deref())?;
                ensure!(
                    duration.is_none_or(|duration| duration.as_secs() < u32::MAX.into()),
                    "that duration is too long"
                );
                for destination in destinations {
                    allow(&running, destination, duration, peer.uid)?;
                }
                to_value(report(running)?)
            }
            Request::Questions { is_watcher } => {
                ensure!(matches!(place, Place::Outside), OUTSIDE_ONLY);
                let sessions = self.registry.visible(peer, &place)?;
                // Root may be watching for another reason than to answer for a user.
                let asked = sessions
                    .iter()
                    .filter_map(|it| it.session.question(is_watcher && it.session.info.user.uid == peer.uid));
                to_value(asked.collect::<Vec<_>>())
            }
            Request::Answer { session, response } => to_value(
                self.choose_from_outside(peer, &place, session.as_deref())?.session.answer(&response)?,
            ),
            Request::Review { folder, accept } => {
                to_value(self.review(peer, &place, &folder, accept.as_deref())?)
            }
            Request::Health => {
                ensure!(matches!(place, Place::Outside), OUTSIDE_ONLY);
                to_value(self.health()?)
            }
            Request::Revoke { session, destinations } => {
                let running = self.choose_from_outside(peer, &place, session.as_deref())?;
                destinations
                    .into_iter()
                    .try_for_each(|it| running.session.revoke(&as_known(&running, it), peer.uid))?;
                to_value(report(running)?)
            }
            Request::Stop { session } => {
                ensure!(matches!(place, Place::Outside), OUTSIDE_ONLY);
                let running = self.registry.choose(peer, &place, session.as_deref())?;
                running.session.log(Entry::Stop { by: peer.uid });
                running.stop()?;
                to_value(running.session.report())
            }
            Request::Why { session } => {
                to_value(match self.registry.find(peer, &place, session.as_deref())? {
                    Some(running) => report(running)?,
                    None => self.ended_report(peer, &place, session.as_deref())?,
                })
            }
            Request::Status => {
                self.handle_reports(peer, &place);
                to_value(Status {
                    sessions: self
                        .registry
                        .visible(peer, &place)?
                        .iter()
                        .map(|running| running.session.report())
                        .collect(),
                })
            }
            Request::Log(filter) => {
                self.handle_reports(peer, &place);
                let is_named = |running: &&Arc<Running>| {
                    matches!(place, Place::Outside) && filter.session.as_deref() == Some(running.session.id())
                };
                self.registry
                    .visible(peer, &place)?
                    .iter()
                    .filter(is_named)
                    .for_each(|running| running.session.log_uses());
                let session = match place {
                    Place::Outside => filter.session.clone(),
                    _ => Some(self.registry.choose(peer, &place, None)?.session.id().into()),
                };
                to_value(self.shared.audit.read(peer.sees(), &Filter { session, ..filter })?)
            }
            Request::Verify => to_value(self.shared.audit.verify()?),
        }?)
    }

    /// So that what the peer is about to read has the refusals so far.
    fn handle_reports(&self, peer: &Peer, place: &Place) {
        self.kernel.iter().for_each(|kernel| _ = super::kernel_events::drain(kernel, &self.registry));
        self.registry.visible(peer, place).iter().flatten().for_each(|running| running.handle_inbox());
    }

    fn describe(&self, place: &Place) -> Description {
        Description {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            on_demand: self.on_demand,
            stand_ins: Some(self.paths.stand_ins()),
            mechanisms: self.mechanisms(),
            problem: self.kernel.as_ref().err().cloned(),
            doors_problem: self.kernel.as_ref().ok().and_then(|kernel| kernel.doors_problem()),
            inside: match place {
                Place::Inside(running) => Some(running.session.id().into()),
                Place::Outside | Place::Unknown => None,
            },
        }
    }

    fn choose_from_outside(&self, peer: &Peer, place: &Place, id: Option<&str>) -> Result<Arc<Running>> {
        ensure!(matches!(place, Place::Outside), OUTSIDE_ONLY);
        let running = self.registry.choose(peer, place, id)?;
        running.catch_up(&self.registry).map(|()| running)
    }

    fn ended_report(&self, peer: &Peer, place: &Place, id: Option<&str>) -> Result<Report> {
        let report = self.shared.store.last_report(peer.sees(), id.unwrap_or_default())?;
        report
            .filter(|_| matches!(place, Place::Outside))
            .with_context(|| format!("you have no session {}", id.map_or("yet".into(), quoted)))
    }

    /// The session that a hook or shell prefix is in, which its agent joins now if it is in none.
    fn join(self: &Arc<Self>, peer: &Peer, place: Place, agent: Agent) -> Result<Arc<Running>> {
        let running = match place {
            Place::Inside(running) => self.take_on(running, peer, agent)?,
            Place::Outside => self.enrol(peer, agent)?,
            Place::Unknown => bail!(UNKNOWN_SESSION),
        };
        running.catch_up(&self.registry).map(|()| running)
    }

    fn hook(self: &Arc<Self>, peer: &Peer, place: Place, report: &event::HookReport) -> Result<Answer> {
        if matches!(
            (&place, &report.event),
            (Place::Outside, Event::Other | Event::Unreadable | Event::BeforeModel)
        ) {
            return Ok(Answer::default());
        }
        let is_enrolling = matches!(place, Place::Outside);
        let running = self.join(peer, place, report.agent)?;
        let session = &running.session;
        // Where every process is a tool, there is no role for a forged message to borrow.
        let is_authentic =
            is_enrolling || session.info.agent.is_none() || session.is_agents_hook(peer.process);
        let is_plain = session.info.launcher.is_none() || session.info.is_wrapped;
        if is_authentic && is_plain {
            session.saw_hook(report.agent, &peer.process.environment().unwrap_or_default());
        }
        let answer = session.answer_hook(report, is_authentic)?;
        if is_authentic {
            session.rest_unless(|servers| running.has_tools(peer.process, servers))?;
        }
        Ok(answer)
    }

    /// From inside a session, only its own files can be listed.
    fn review(
        &self,
        peer: &Peer,
        place: &Place,
        folder: &Path,
        accept: Option<&str>,
    ) -> Result<Vec<Unreviewed>> {
        if let (Place::Inside(running), None) = (place, accept) {
            return running.session.review().files();
        }
        ensure!(matches!(place, Place::Outside), OUTSIDE_ONLY);
        let environment = peer.process.environment()?;
        let sudoer = User::behind_sudo(&environment)?.filter(|_| peer.uid == 0);
        let user = sudoer.map_or_else(|| User::of(peer.process, &environment), |(user, _)| Ok(user))?;
        let workspace = user.with_rights(|| policy_files::workspace(folder, &user.home));
        let mut review = Review { store: &self.shared.store, user: &user, places: vec![workspace.clone()] };
        let own = review.works()?.into_iter().filter(|work| work.workspace == workspace);
        review.places.extend(own.flat_map(|work| work.folders).collect::<Vec<_>>());
        accept.map_or_else(|| review.files(), |shown| review.accept(shown))
    }

    fn launch(
        self: &Arc<Self>,
        peer: &Peer,
        place: Place,
        is_command: bool,
        speaks_mcp: bool,
    ) -> Result<Launch> {
        let running = self.join(peer, place, Agent::Claude)?;
        let Running { session, kernel_session, .. } = &*running;
        let may_be_server = !is_command
            && session.role_of(peer.process) == Role::Tool
            && session.may_be_unnamed_server(peer.process);
        if may_be_server && speaks_mcp {
            session.add_unnamed_server(peer.process)?;
            running.make_servers(&[peer.process])?;
        }
        let role = kernel_session.as_ref().map_or_else(
            || session.role_of(peer.process),
            |kernel_session| kernel_session.role(peer.process),
        );
        if is_command && role == Role::Tool && session.is_unheard() {
            let target =
                Target::Action { what: "run a command although none of its hooks has reported".into() };
            session.refused(Refusal {
                pid: session.info.leader.pid,
                program: session.info.command.clone(),
                target,
            });
            bail!(
                "no hook of this agent has reported, so taint-agent cannot see what it reads. Use Claude Code {OLDEST_VERSION} or later, with hooks on"
            );
        }
        let is_tools = is_command && role == Role::Tool;
        let state = if is_tools { session.tool_starts()? } else { session.state() };
        let stand_ins = if is_tools { session.stand_ins() } else { Default::default() };
        Ok(Launch { may_be_server, role, state, stand_ins, mechanisms: session.info.mechanisms })
    }
}

/// Labels that a person or a script names.
pub fn told_labels(policy: &Policy, names: &[String], from: &str) -> Result<Vec<Source>> {
    names.iter().map(|name| Ok(Source::new(policy.label(name)?, "manual", from))).collect()
}

fn as_known(running: &Running, destination: Destination) -> Destination {
    match destination {
        Destination::File(path) => Destination::File(running.session.credential_name(path)),
        other => other,
    }
}

fn allow(running: &Running, destination: Destination, duration: Option<Duration>, by: u32) -> Result<()> {
    let (session, destination) = (&running.session, as_known(running, destination));
    session.check_useful(&destination)?;
    session.grant(destination.clone(), duration, by)?;
    // Now, for a client that has the address already. A name that does not resolve yet may later.
    if let Destination::Host { name, .. } = &destination
        && let Some(name) = name.exact()
    {
        let _ = taint_gateway::resolve(session, Role::Tool, name);
    }
    Ok(())
}
