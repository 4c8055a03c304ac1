//! The supervisors of single commands. Where the kernel cannot close the doors on an agent that is already
//! running, its shell prefix starts one for each command that begins under a label.

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use taint_enforce::Enforcer;
use taint_system::process::Identity;
use taint_wire::rules::{Enforcement, Rules};

use super::supervisor_link::SupervisorLink;

const MOST_COMMANDS: usize = 256;

pub struct CommandSupervisors(Mutex<Supervisors>);

struct Supervisors {
    enforcement: Enforcement,
    links: Vec<Arc<SupervisorLink>>,
}

impl CommandSupervisors {
    pub fn new(enforcement: Enforcement) -> Self {
        Self(Mutex::new(Supervisors { enforcement, links: Vec::new() }))
    }

    /// Any tool can pose as one. It learns the rules by that, and can stall its own session.
    pub fn add(&self, supervisor: Identity) -> Result<Arc<SupervisorLink>> {
        let Supervisors { enforcement, links } = &mut *self.0.lock();
        links.retain(|link| link.is_alive());
        ensure!(links.len() < MOST_COMMANDS, "more than {MOST_COMMANDS} commands are running");
        Ok(links.push_mut(Arc::new(SupervisorLink::new(supervisor, enforcement.clone())?)).clone())
    }

    pub fn links(&self) -> Vec<Arc<SupervisorLink>> {
        self.0.lock().links.iter().filter(|link| link.is_alive()).cloned().collect()
    }
}

impl Enforcer for CommandSupervisors {
    fn apply(&self, rules: &Rules, narrowed: bool) -> Result<()> {
        self.0.lock().enforcement.rules = rules.clone();
        // One that has exited leaves a filter that refuses everything.
        let results: Vec<_> = self
            .links()
            .into_iter()
            .map(|link| {
                link.apply(rules, narrowed).or_else(|error| if link.is_alive() { Err(error) } else { Ok(()) })
            })
            .collect();
        results.into_iter().collect()
    }
}
