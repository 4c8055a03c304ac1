//! Which services a session has, and the acts on them that need a grant.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::task::Leg;
use crate::{Fired, Policy, PolicyError, Timing, ToolCall};

const LONGEST_PACKAGE_NAME: usize = 256;

/// Something that a restricted session can use through the gateway, which understands the requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Npm,
    Pypi,
    Crates,
    Go,
    Maven,
    /// The workspace's repository on its code host.
    Origin,
    /// Signatures for commits and tags.
    Signing,
}

/// A use of a service that needs a grant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Package(String),
    AnyPackage,
    Push,
    Pr,
    Comment,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceRights {
    pub services: BTreeSet<Service>,
    /// The user's logins are added to requests.
    pub has_logins: bool,
    /// Issues, pull requests and logs can be read.
    pub reads_strangers: bool,
}

/// The workspace's repository, as it was configured before the first label.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedOrigin {
    pub host: String,
    /// `owner/name`
    pub path: String,
    pub default_branch: Option<String>,
}

impl Policy {
    pub fn service_rights(&self) -> ServiceRights {
        use Service::*;
        let has_any = !self.withholds(Leg::Outside);
        let all = [Npm, Pypi, Crates, Go, Maven, Origin, Signing].into_iter();
        let has_logins = !self.withholds(Leg::Private);
        let is_on = |service: &Service| {
            has_any && !self.services_off.contains(service) && (has_logins || *service != Signing)
        };
        ServiceRights {
            services: all.filter(is_on).collect(),
            has_logins,
            reads_strangers: !self.withholds(Leg::Untrusted),
        }
    }

    /// What a read of `origin`'s issues adds, whichever program makes it.
    pub fn fired_by_origin_read(&self) -> Vec<Fired> {
        let input = serde_json::json!({ "command": "gh issue view 1" });
        self.fired(&ToolCall { name: "Bash", input: &input }, Timing::Success)
    }
}

impl Act {
    /// None for text that names no service. `origin:8080` is a host and a port.
    pub(crate) fn parse(text: &str) -> Option<Result<Self, PolicyError>> {
        let parts = text.split_once(':').filter(|(_, rest)| rest.parse::<u16>().is_err())?;
        Some(match parts {
            ("origin", "push") => Ok(Self::Push),
            ("origin", "pr") => Ok(Self::Pr),
            ("origin", "comment") => Ok(Self::Comment),
            ("origin", _) => Err(PolicyError::new(format!(
                "`{text:.80}` is not a grant: use origin:push, origin:pr or origin:comment"
            ))),
            ("package", "*") => Ok(Self::AnyPackage),
            ("package", name) => Self::package(name).ok_or_else(|| {
                PolicyError::new(format!(
                    "`{name:.80}` is not a package's name: use package:NAME or package:*"
                ))
            }),
            _ => return None,
        })
    }

    /// None unless `name` could be a package's.
    pub fn package(name: &str) -> Option<Self> {
        let is_name = (1..=LONGEST_PACKAGE_NAME).contains(&name.len())
            && name.parse::<u16>().is_err()
            && name.rfind('@').is_none_or(|at| at == 0)
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/@:+".contains(&byte));
        is_name.then(|| Self::Package(name.into()))
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Package(name) => write!(f, "package:{name}"),
            Self::AnyPackage => f.write_str("package:*"),
            Self::Push => f.write_str("origin:push"),
            Self::Pr => f.write_str("origin:pr"),
            Self::Comment => f.write_str("origin:comment"),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
