//! What a grant can open.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::call::SHELLS;
use crate::inputs::Places;
use crate::{Act, PolicyError, ToolCall};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Destination {
    Host {
        name: HostPattern,
        port: Option<u16>,
    },
    Network {
        network: IpNet,
        port: Option<u16>,
    },
    Unix(PathBuf),
    File(PathBuf),
    /// A file, or a folder with all below it.
    Write(PathBuf),
    Listen(u16),
    Service(Act),
    /// The calls of one tool that a preset asks about: `NAME`, or `NAME/HOST` for those with an address.
    Tool(String),
    /// A `.env` whose secrets are all among these digests is no credential.
    Development {
        path: PathBuf,
        secrets: BTreeSet<String>,
    },
}

/// `example.com`, or `*.example.com` for every name below it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern(String);

impl HostPattern {
    pub fn matches(&self, host: &str) -> bool {
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        match self.0.strip_prefix('*') {
            Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
            None => host == self.0,
        }
    }

    /// The one name that this stands for, unless it has a wildcard.
    pub fn exact(&self) -> Option<&str> {
        (!self.0.starts_with('*')).then_some(&self.0)
    }
}

impl FromStr for HostPattern {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let (wildcard, name) = text.split_at(if text.starts_with("*.") { 2 } else { 0 });
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let valid = |part: &str| (1..=63).contains(&part.len()) && part.chars().all(allowed);
        match Host::parse(name.strip_suffix('.').unwrap_or(name)) {
            Ok(Host::Domain(name)) if name.len() <= 253 && name.split('.').all(valid) => {
                Ok(HostPattern(format!("{wildcard}{name}")))
            }
            _ => Err(PolicyError::new(format!(
                "`{text:.80}` is not a destination: use HOST[:PORT], *.DOMAIN, an address or \
                 CIDR, unix:PATH, file:PATH, write:PATH, listen:PORT, package:NAME, origin:ACT or tool:NAME"
            ))),
        }
    }
}

impl Destination {
    /// Whether a request for `url` goes to this destination.
    pub fn covers(&self, url: &Url) -> bool {
        let on = |port: &Option<u16>| port.is_none() || *port == url.port_or_known_default();
        match (self, url.host()) {
            (Self::Host { name, port }, Some(Host::Domain(host))) => name.matches(host) && on(port),
            (Self::Network { network, port }, Some(Host::Ipv4(address))) => {
                network.contains(&IpAddr::V4(address)) && on(port)
            }
            (Self::Network { network, port }, Some(Host::Ipv6(address))) => {
                network.contains(&address.to_canonical()) && on(port)
            }
            _ => false,
        }
    }

    /// What this is, if its port or its width shows that it leads on to anywhere.
    pub fn relay(&self) -> Option<&'static str> {
        match self {
            Self::Network { network, .. } if network.prefix_len() < 7 => Some("much of the internet"),
            Self::Host { port: Some(port), .. } | Self::Network { port: Some(port), .. } => match port {
                53 | 853 | 5353 => Some("a name server"),
                1080 | 3128 | 8118 | 9050 => Some("a proxy"),
                2375 | 2376 => Some("Docker"),
                _ => None,
            },
            _ => None,
        }
    }

    /// The grant that lets `call` through where a preset would ask. None for a shell, whose calls can be anything.
    pub fn for_call(call: &ToolCall) -> Option<Self> {
        let host = call
            .input
            .get("url")
            .map(|url| Some(format!("/{}", Url::parse(url.as_str()?).ok()?.host_str()?)));
        let grant = format!("tool:{}{}", call.name, host.unwrap_or(Some(String::new()))?);
        grant.parse().ok().filter(|grant| matches!(grant, Self::Tool(_)) && !SHELLS.contains(&call.name))
    }

    /// Whether a grant of this opens all of `other`.
    pub fn includes(&self, other: &Destination) -> bool {
        match (self, other) {
            (Self::Host { name, port }, Self::Host { name: inner, port: wanted }) => {
                name.matches(&inner.0) && (port.is_none() || port == wanted)
            }
            (Self::Network { network, port }, Self::Network { network: inner, port: wanted }) => {
                network.contains(inner) && (port.is_none() || port == wanted)
            }
            (Self::Development { path, secrets }, Self::Development { path: file, secrets: held }) => {
                path == file && held.is_subset(secrets)
            }
            (Self::File(folder), Self::File(path)) | (Self::Write(folder), Self::Write(path)) => {
                path.starts_with(folder)
            }
            (Self::Service(Act::AnyPackage), Self::Service(Act::Package(_))) => true,
            _ => self == other,
        }
    }

    pub(crate) fn resolved(&self, places: &Places) -> Destination {
        match self {
            // An abstract socket's name is no path.
            Self::Unix(path) if !path.to_string_lossy().starts_with('@') => Self::Unix(places.resolve(path)),
            Self::File(path) => Self::File(places.resolve(path)),
            Self::Write(path) => Self::Write(places.resolve(path)),
            other => other.clone(),
        }
    }
}

impl FromStr for Destination {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let text = text.trim();
        if let Some(network) = network(text) {
            return Ok(Self::Network { network, port: None });
        }
        if let Some(act) = Act::parse(text) {
            return act.map(Self::Service);
        }
        match text.split_once(':') {
            Some(("unix", rest)) => return path(rest).map(Self::Unix),
            Some(("file", rest)) => return path(rest).map(Self::File),
            Some(("write", rest)) => return path(rest).map(Self::Write),
            Some(("tool", name))
                if name.starts_with(char::is_alphabetic)
                    && name.bytes().all(|byte| byte.is_ascii_graphic()) =>
            {
                return Ok(Self::Tool(name.into()));
            }
            Some(("development", rest)) if rest.contains('#') => {
                let (file, secrets) = rest.rsplit_once('#').unwrap_or_default();
                return path(file).map(|path| Self::Development {
                    path,
                    secrets: secrets.split_terminator(',').map(str::to_owned).collect(),
                });
            }
            Some(("listen", rest)) => return port(rest).map(Self::Listen),
            _ => refuse_url(text)?,
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, number)) => (host, Some(port(number)?)),
            None => (text, None),
        };
        Ok(match network(host) {
            Some(network) => Self::Network { network, port },
            None => Self::Host { name: host.parse()?, port },
        })
    }
}

fn network(text: &str) -> Option<IpNet> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let text = bare.unwrap_or(text);
    match text.parse::<IpAddr>() {
        Ok(address) => Some(address.to_canonical().into()),
        Err(_) => text.parse::<IpNet>().ok().map(|network| network.trunc()),
    }
}

fn port(text: &str) -> Result<u16, PolicyError> {
    let number = text.parse().ok().filter(|port| *port != 0);
    number.ok_or_else(|| PolicyError::new(format!("`{text:.80}` is not a port from 1 to 65535")))
}

fn path(text: &str) -> Result<PathBuf, PolicyError> {
    match text.strip_prefix("//").unwrap_or(text) {
        "" => Err(PolicyError::new("a path must follow `unix:`, `file:` or `write:`")),
        path => Ok(path.into()),
    }
}

/// A grant opens a whole host, so taking a URL would promise less than it gives.
fn refuse_url(text: &str) -> Result<(), PolicyError> {
    let Some(url) = Url::parse(text).ok().filter(Url::has_host) else {
        return Ok(());
    };
    let host = url.host_str().unwrap_or_default();
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Err(PolicyError::new(format!("a grant opens a whole host, not a URL: write `{host}{port}`")))
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = match self {
            Self::Unix(path) => return write!(f, "unix:{}", path.display()),
            Self::File(path) => return write!(f, "file:{}", path.display()),
            Self::Write(path) => return write!(f, "write:{}", path.display()),
            Self::Listen(port) => return write!(f, "listen:{port}"),
            Self::Service(act) => return act.fmt(f),
            Self::Tool(name) => return write!(f, "tool:{name}"),
            Self::Development { path, secrets } => {
                return write!(
                    f,
                    "development:{}#{}",
                    path.display(),
                    Vec::from_iter(secrets.iter().cloned()).join(",")
                );
            }
            Self::Host { name, port } => (name.to_string(), port),
            Self::Network { network, port } if network.prefix_len() == network.max_prefix_len() => {
                (network.addr().to_string(), port)
            }
            Self::Network { network, port } => (network.to_string(), port),
        };
        match port {
            Some(port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Some(port) => write!(f, "{host}:{port}"),
            None => f.write_str(&host),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl TryFrom<String> for HostPattern {
    type Error = PolicyError;

    fn try_from(text: String) -> Result<Self, PolicyError> {
        text.parse()
    }
}

impl TryFrom<String> for Destination {
    type Error = PolicyError;

    fn try_from(text: String) -> Result<Self, PolicyError> {
        text.parse()
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> String {
        destination.to_string()
    }
}
