//! What passes between the daemon and a session's broker, the process that serves its services.
//!
//! The daemon sends a [`Briefing`] and gets [`Ready`]. From then on it hands over connections, each with a
//! [`Handover`], and answers each [`Query`].

use std::collections::{BTreeMap, BTreeSet};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use anyhow::Result;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use taint_policy::{PinnedOrigin, ServiceRights};
use taint_system::lines;
use taint_system::process::Environment;

use crate::audit::Use;
use crate::refusal::Refusal;

/// A handover, with the bytes that the gateway has read already, is one message of at most this size.
const LARGEST_HANDOVER: usize = 200 << 10;

/// What the resolver answers for a front. It lies in the range kept for benchmarks, which nothing routes.
pub const FRONT_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The front that signs commits, on port 80.
pub const SIGNING_HOST: &str = "signing.taint-agent.invalid";

#[derive(Serialize, Deserialize)]
pub struct Briefing {
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// As the session was started with it.
    pub environment: Environment,
    pub rights: ServiceRights,
    /// Where the session's stand-ins are.
    pub folder: PathBuf,
    /// One of its links leads to [`StandIn::JavaAuthorities`], which is large.
    pub has_java: bool,
    /// What git is to run for a signature.
    pub signer: PathBuf,
    /// What an earlier broker gave as [`Ready::project`]. Without it, the workspace is read now.
    pub project: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ready {
    /// What the workspace and the user's settings named before the first label. Only brokers read it.
    pub project: String,
    pub origin: Option<PinnedOrigin>,
    /// Where the services are.
    pub fronts: Vec<Front>,
    pub proxies: Vec<Proxy>,
    /// The local ports that the project's files name.
    pub ports: BTreeSet<u16>,
    pub stand_ins: BTreeMap<StandIn, Held>,
    /// Variables whose tokens the broker adds, by name.
    pub placeholders: BTreeMap<String, Placeholder>,
}

/// A host and port at which the gateway answers in the real server's place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Front {
    pub host: String,
    pub port: u16,
}

/// An HTTP proxy that the user's environment names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proxy {
    pub front: Front,
    /// The value of `Proxy-Authorization`.
    pub login: Option<String>,
}

/// A file that tools read in place of one of the user's while the session is restricted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StandIn {
    /// The authorities for programs that take one list.
    Authorities,
    /// Those for Node, which adds them to its own.
    ExtraAuthorities,
    JavaAuthorities,
    Git,
    /// Has git reach `origin` over HTTPS.
    GitOrigin,
    Npm,

    /// These two are folders. The content is the file that lists the hosts.
    Gh,
    Glab,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    /// In base64.
    pub content: String,
    /// A grant of any of these hosts makes it an opaque tunnel, for which tools need the user's own file.
    pub hosts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Placeholder {
    pub value: String,
    /// As for [`Held::hosts`].
    pub hosts: Vec<String>,
}

/// A handover for this host comes from the daemon itself. The broker writes the commit at the tip of origin's
/// default branch to its socket.
pub const ORIGIN_TIP_HOST: &str = "origin-tip.taint-agent.invalid";

#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    pub front: Front,
    pub is_tls: bool,
    pub pid: u32,
    pub program: String,
}

#[derive(Serialize, Deserialize)]
pub enum Query {
    /// Answered with the [`taint_policy::Act`]s that are granted now.
    Grants,
    /// Answered with the credential values that the daemon knows.
    Secrets,
    /// Answered once the labels of a read of `origin` hold.
    ReadsOrigin,
    Refused(Refusal),
    Used(Use),
    /// These commits are being pushed by a grant or an answer, or are on the default branch.
    OnOrigin(Vec<String>),
    /// Answered with whether the person lets it through, or null while they have not said. A bounded act can reach no stranger.
    Ask {
        refusal: Refusal,
        is_bounded: bool,
    },
}

/// What is fixed about a session's stand-ins when it starts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StandIns {
    pub folder: PathBuf,
    /// The symbolic links in it, by name.
    pub links: BTreeMap<String, Link>,
    /// The variables that lead tools to them, with the text to put after any value that is there.
    pub appended: Environment,
    /// The same, with the value to put in its place.
    pub replaced: Environment,
}

/// It leads to the stand-in while the session is restricted, and else to the user's own file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub stand_in: StandIn,
    pub original: PathBuf,
}

impl Handover {
    /// Sends the socket, and the bytes that have been read from it.
    pub fn send(&self, broker: impl AsFd, start: &[u8], socket: BorrowedFd) -> Result<()> {
        let (mut space, sockets) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        sendmsg(
            broker,
            &[IoSlice::new(&lines::encode(self)?), IoSlice::new(start)],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }

    /// None once the daemon has gone.
    pub fn receive(daemon: impl AsFd) -> Result<Option<(Self, Vec<u8>, TcpStream)>> {
        let (mut space, mut message) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], vec![0; LARGEST_HANDOVER]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = retry_on_intr(|| {
            recvmsg(&daemon, &mut [IoSliceMut::new(&mut message)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?
        .bytes;
        let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next() else {
            return Ok(None);
        };
        let mut start = &message[..length];
        Ok(lines::receive(&mut start)?
            .zip(sockets.next())
            .map(|(handover, socket)| (handover, start.into(), socket.into())))
    }
}

impl StandIns {
    /// The variables to set for a command that would otherwise have `environment`.
    pub fn variables(&self, environment: &Environment) -> Environment {
        let appended = self.appended.iter().map(|(name, more)| match environment.get(name) {
            Some(value) if value.contains(more) => (name.clone(), value.clone()),
            Some(value) if !value.is_empty() => (name.clone(), format!("{value} {more}")),
            _ => (name.clone(), more.clone()),
        });
        appended.chain(self.replaced.clone()).collect()
    }
}

impl StandIn {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Authorities => "authorities.pem",
            Self::ExtraAuthorities => "extra-authorities.pem",
            Self::JavaAuthorities => "authorities.jks",
            Self::Git => "gitconfig",
            Self::GitOrigin => "origin.gitconfig",
            Self::Npm => "npmrc",

            Self::Gh => "gh",
            Self::Glab => "glab",
        }
    }
}

impl std::fmt::Display for Front {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}
