//! Audit mode stops nothing, so the kernel reports bare addresses. This words them as enforcement would have.

use std::net::IpAddr;

use taint_policy::{Act, Destination};
use taint_rules::Role;
use taint_system::process::{Process, program_name};
use taint_wire::refusal::{Refusal, Target};
use taint_wire::session::Tally;

use crate::{Live, Session};

impl Session {
    /// The machine's name server has given the session these addresses.
    pub fn saw_lookup(&self, lookup: Refusal, addresses: &[IpAddr]) {
        let (live, Target::Host { name, .. }) = (&mut *self.live.lock(), &lookup.target) else { return };
        live.reach.saw_lookup(name, addresses);
        let permissions = self.permissions(live);
        if !permissions.opens_name(Role::Agent, name, None)
            && permissions.fronts().all(|front| front.host != *name)
        {
            self.count(live, lookup, Tally::LOOK_UP, None, true);
        }
    }

    /// None if enforcement would have let it through.
    pub(crate) fn as_enforced(&self, live: &Live, refusal: &Refusal) -> Option<Target> {
        let target = match &refusal.target {
            Target::Address { address } if let Some(name) = live.reach.last_name_at(address.ip()) => {
                Target::Host { name: name.clone(), port: Some(address.port()).filter(|&port| port != 0) }
            }
            other => other.clone(),
        };
        if let Target::Host { name, port } = &target {
            let (permissions, is_agent) = (self.permissions(live), self.is_agent(live, refusal.pid));
            if permissions.opens_name(if is_agent { Role::Agent } else { Role::Tool }, name, *port) {
                return None;
            }
            // The broker would reach origin's ssh port too.
            if !is_agent
                && permissions.fronts().any(|front| {
                    front.host == *name && port.is_none_or(|port| [front.port, 22].contains(&port))
                })
            {
                let is_granted = |act: &Act| {
                    permissions
                        .grants
                        .iter()
                        .any(|grant| grant.destination == Destination::Service(act.clone()))
                };
                return match Process(refusal.pid)
                    .ancestors()
                    .take(4)
                    .find_map(|process| purpose_of(&process.arguments()))
                {
                    Some(Purpose::Read) => None,
                    Some(Purpose::Write(act)) => (!is_granted(&act)).then(|| Target::Service {
                        what: format!("write to origin ({act})"),
                        grant: Some(act),
                    }),
                    None => Some(Target::Service {
                        what: format!("use {name} for what may be no download or read"),
                        grant: None,
                    }),
                };
            }
        }
        // So that no policy is suggested for it.
        Some(if self.is_never_offered(live, &target) {
            Target::Service { what: target.to_string(), grant: None }
        } else {
            target
        })
    }
}

enum Purpose {
    Read,
    Write(Act),
}

/// Nothing is decrypted, so it is told from the command line.
fn purpose_of(arguments: &[String]) -> Option<Purpose> {
    const READS: &str = "add build checks ci clone diff download fetch get i install list ls-remote mod pull status sync test update view";
    let words: Vec<_> = arguments.iter().flat_map(|word| word.split(' ')).collect();
    match (program_name(words.first()?), &words[1..]) {
        ("git", words) if words.contains(&"push") => Some(Purpose::Write(Act::Push)),
        ("gh" | "glab", ["pr" | "mr", "create" | "edit" | "update" | "ready", ..]) => {
            Some(Purpose::Write(Act::Pr))
        }
        ("gh" | "glab", [_, "comment" | "review" | "note" | "edit", ..]) => {
            Some(Purpose::Write(Act::Comment))
        }
        ("sh" | "bash" | "zsh", _) => None,
        (_, words) => words
            .iter()
            .take(3)
            .any(|word| READS.split(' ').any(|read| read == *word))
            .then_some(Purpose::Read),
    }
}
