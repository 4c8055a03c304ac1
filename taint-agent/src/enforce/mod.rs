//! The mechanisms that carry out the policy's verdicts.

pub mod cgroup;
mod cut;
pub mod doors;
pub mod ebpf;
pub mod fanotify;
pub mod kernel;
pub mod landlock;
pub mod orders;
mod placed;
pub mod probe;
pub mod refusal;
pub mod rules;
pub mod seccomp;

use std::fmt;

use serde::{Deserialize, Serialize};

use rules::Rules;
use seccomp::messages::Scope;

/// Holds one session to its rules.
pub trait Enforcer: Send + Sync {
    /// Returns once the rules hold. `narrowed` says that something which was open no longer is.
    fn apply(&self, rules: &Rules, narrowed: bool) -> anyhow::Result<()>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    #[default]
    None,
    Cgroup,
    Ebpf,
    Fanotify,
    SecurityPrograms,
    Seccomp,
}

impl fmt::Display for Mechanism {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What enforces each plane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mechanisms {
    pub membership: Mechanism,
    pub network: Mechanism,
    pub credentials: Mechanism,
    pub doors: Mechanism,
}

impl Mechanisms {
    /// With the planes that a seccomp supervisor holds.
    pub fn with(self, supervised: Option<Scope>) -> Self {
        use Mechanism::Seccomp;
        match supervised {
            None => self,
            Some(Scope::Doors) => Self { doors: Seccomp, ..self },
            Some(Scope::Everything) => {
                Self { membership: Seccomp, network: Seccomp, credentials: Seccomp, doors: Seccomp }
            }
        }
    }
}
