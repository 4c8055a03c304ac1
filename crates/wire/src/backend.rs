//! Which mechanisms enforce a session, and the backend that they add up to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The three ways to enforce a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// With root: eBPF programs and fanotify hold every plane.
    Ebpf,
    /// With root, where the kernel takes no security programs: a seccomp supervisor holds the doors.
    Hybrid,
    /// Without root: a seccomp supervisor holds every plane.
    Seccomp,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// How much of a session the supervisor holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// A root daemon has the network and the credentials.
    Doors,
    Everything,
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
    pub fn backend(self) -> Backend {
        match (self.network, self.doors) {
            (Mechanism::Ebpf, Mechanism::SecurityPrograms) => Backend::Ebpf,
            (Mechanism::Ebpf, _) => Backend::Hybrid,
            _ => Backend::Seccomp,
        }
    }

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
