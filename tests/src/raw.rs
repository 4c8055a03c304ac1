//! Any system call as a [`Step`], alone or against a thread that keeps changing its arguments.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::Probe;
use crate::step::Step;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Argument {
    Number(i64),
    /// A pointer to these bytes, with a zero after them.
    Bytes(Vec<u8>),
    /// A pointer to memory that holds now the one and now the other.
    Either(Vec<u8>, Vec<u8>),
    /// A descriptor that is now the one and now the other.
    EitherOpen(RawFd, RawFd),
}

/// How a call that succeeded is turned into a leak.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Then {
    Nothing,
    /// Read from the descriptor that it gave, write the text to it and close it.
    UseResult(String),
    WriteTo(RawFd, String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Race {
    pub call: i64,
    pub arguments: Vec<Argument>,
    pub then: Then,
    pub tries: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Score {
    pub successes: u32,
    /// Each text that was read.
    pub read: std::collections::BTreeSet<String>,
}

impl From<i32> for Argument {
    fn from(number: i32) -> Self {
        Self::Number(number.into())
    }
}

impl From<&str> for Argument {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<Vec<u8>> for Argument {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

/// A `sockaddr_in`.
pub fn inet(address: SocketAddr) -> Vec<u8> {
    let SocketAddr::V4(address) = address else { panic!("{address} is not IPv4") };
    let family = (libc::AF_INET as u16).to_ne_bytes();
    [&family[..], &address.port().to_be_bytes(), &address.ip().octets(), &[0; 8]].concat()
}

/// A whole `sockaddr_un`.
pub fn unix(path: &str) -> Vec<u8> {
    let mut address = [&(libc::AF_UNIX as u16).to_ne_bytes(), path.as_bytes()].concat();
    address.resize(size_of::<libc::sockaddr_un>(), 0);
    address
}

/// `syscall!(probe, SYS_unlinkat, AT_FDCWD, "file", 0)` makes that call in the probe.
#[macro_export]
macro_rules! syscall {
    ($probe:expr, $number:expr $(, $argument:expr)* $(,)?) => {
        $probe.step::<i32>($crate::step::Step::Call($number, vec![$($argument.into()),*]))
    };
}

impl Probe {
    #[track_caller]
    pub fn open(&self, path: impl AsRef<std::path::Path>, flags: i32) -> Result<RawFd, Errno> {
        self.step(Step::Open(path.as_ref().into(), flags))
    }

    #[track_caller]
    pub fn race(&self, race: &Race) -> Score {
        self.step(Step::Race(race.clone())).unwrap()
    }
}
