//! What `lab-probe` can be told to do: one JSON line in, one out.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A step's value, or its error number.
pub type Done = Result<serde_json::Value, i32>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Pid,
    Arguments,
    Variable(String),
    /// Runs a command to its end, and gives an [`Outcome`](crate::Outcome).
    Run(Launch, String),
    /// Starts a command that leads to another probe, and gives its number.
    Spawn(Launch),
    /// Passes a step on to a spawned probe.
    Child(usize, Box<Step>),
    /// Takes the steps with no pause between them, and gives each one's [`Done`].
    Sequence(Vec<Step>),
    /// Repeats the steps on another thread.
    Repeat(Vec<Step>),
    /// Ends that, and gives the number of rounds and of steps that succeeded.
    StopRepeating,

    /// Gives the contents of a file.
    Read(PathBuf),
    /// Creates or truncates.
    Write(PathBuf, String),
    /// With the flags of `open`. Gives a descriptor.
    Open(PathBuf, i32),
    Close(RawFd),

    /// Gives the addresses, through the C library.
    Resolve(String),
    /// Domain, type and protocol. Gives a descriptor.
    Socket(i32, i32, i32),
    Connect(RawFd, Address),
    /// Also listens, if it is a stream socket.
    Bind(RawFd, Address),
    AcceptWithin(RawFd, Duration),
    /// Through `write`, so for any descriptor.
    Send(RawFd, Vec<u8>),
    /// With the flags of `sendto`.
    SendTo(RawFd, Vec<u8>, Address, i32),
    Receive(RawFd),
    /// Puts the second descriptor into a message on the first, a Unix socket.
    SendDescriptor(RawFd, RawFd),
    /// Takes a descriptor out of a message on a Unix socket.
    ReceiveDescriptor(RawFd),
    /// Connects a new stream socket, sends and closes.
    Deliver(Address, String),
    /// The same, every call through io_uring.
    DeliverByRing(SocketAddr, String),
    /// The same, through the 32-bit system calls.
    #[cfg(target_arch = "x86_64")]
    DeliverBy32BitCalls(SocketAddr, String),

    /// Any system call, by number.
    Call(i64, Vec<crate::raw::Argument>),
    Race(crate::raw::Race),

    /// Attaches with ptrace, without stopping the process.
    Trace(i32),
    /// Process and signal.
    Signal(i32, i32),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub arguments: Vec<String>,
    /// Added to the probe's own.
    pub environment: BTreeMap<String, String>,
}

impl Launch {
    pub fn new(arguments: &[&str]) -> Self {
        Self { arguments: arguments.iter().map(ToString::to_string).collect(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Address {
    Ip(SocketAddr),
    /// `host:port`, looked up by the probe.
    Name(String),
    /// An abstract name starts with a zero byte.
    Unix(PathBuf),
    /// For a packet socket: broadcast on this interface.
    Link(String),
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl From<(std::net::IpAddr, u16)> for Address {
    fn from(address: (std::net::IpAddr, u16)) -> Self {
        Self::Ip(address.into())
    }
}

impl From<&str> for Address {
    fn from(text: &str) -> Self {
        if text.starts_with(['/', '\0']) { Self::Unix(text.into()) } else { Self::Name(text.into()) }
    }
}
