//! Audit mode stops nothing, so the kernel reports bare addresses. This words them as enforcement would have.

use std::net::{IpAddr, SocketAddr};

use taint_policy::{Act, Destination};
use taint_rules::Role;
use taint_system::process::{Process, program_name};
use taint_wire::refusal::{Refusal, Target};

use crate::{Live, Session};

impl Session {
    /// A name server has given the session these addresses.
    pub fn saw_lookup(&self, name: &str, addresses: &[IpAddr]) {
        self.live.lock().reach.saw_lookup(name, addresses);
    }

    /// None if enforcement would have let it through.
    pub(crate) fn as_enforced(&self, live: &Live, refusal: &Refusal, address: SocketAddr) -> Option<Target> {
        let permissions = self.permissions(live);
        let Some(name) = live.reach.last_name_at(address.ip()) else { return Some(refusal.target.clone()) };
        let role = if refusal.pid == self.info.leader.pid && self.info.agent.is_some() {
            Role::Agent
        } else {
            Role::Tool
        };
        if permissions.opens_name(role, name, Some(address.port())) {
            return None;
        }
        // Origin's ssh port would be reached by the broker.
        if role != Role::Tool
            || permissions
                .fronts()
                .all(|front| front.host != *name || ![front.port, 22].contains(&address.port()))
        {
            return Some(Target::Host { name: name.clone(), port: Some(address.port()) });
        }
        // Nothing is decrypted, so the act is told from the command line.
        let act =
            Process(refusal.pid).ancestors().take(4).find_map(|process| act_of(&process.arguments()))?;
        let is_granted =
            permissions.grants.iter().any(|grant| grant.destination == Destination::Service(act.clone()));
        (!is_granted).then(|| Target::Service { what: format!("write to origin ({act})"), grant: Some(act) })
    }
}

fn act_of(arguments: &[String]) -> Option<Act> {
    let (program, rest) = arguments.split_first()?;
    let words: Vec<_> = rest.iter().map(String::as_str).collect();
    match (program_name(program), &words[..]) {
        ("git", words) if words.contains(&"push") => Some(Act::Push),
        ("gh" | "glab", ["pr" | "mr", "create" | "edit" | "update" | "ready", ..]) => Some(Act::Pr),
        ("gh" | "glab", [_, "comment" | "review" | "note" | "edit", ..]) => Some(Act::Comment),
        _ => None,
    }
}
