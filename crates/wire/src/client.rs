//! The other end of the control socket.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use taint_system::lines;
use taint_system::paths::{Paths, SYSTEM_SOCKET, own_socket};
use taint_system::process::own_command;

use crate::protocol::{Description, LONGEST_REQUEST, Reply, Request, VERSION, Versioned};

/// How long a daemon that has died or is being upgraded gets to come back.
const PATIENCE: Duration = Duration::from_secs(5);
/// For an answer. An agent that gives up on its hook, after a minute at the least, lets the call through.
const LONGEST_SILENCE: Duration = Duration::from_secs(50);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct Client {
    connection: BufReader<UnixStream>,
    pub socket: PathBuf,
}

/// The daemon's own answer, as opposed to a failure to reach it.
#[derive(Debug)]
pub struct Refused(String);

impl std::fmt::Display for Refused {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

/// The given socket, or else the system's and then the user's own.
fn candidates(socket: Option<&Path>) -> Vec<PathBuf> {
    socket.map_or_else(|| vec![SYSTEM_SOCKET.into(), own_socket()], |socket| vec![socket.into()])
}

impl Client {
    pub fn connect(socket: Option<&Path>) -> Result<Self> {
        let mut attempts = candidates(socket).into_iter().map(|socket| Self::connect_to(&socket));
        let first = attempts.next().context("no socket")?;
        first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
    }

    fn connect_to(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket)
            .with_context(|| format!("no daemon answers at {}", socket.display()))?;
        let owner = getsockopt(&stream, sockopt::PeerCredentials)?.uid();
        ensure!(
            owner == 0 || owner == geteuid().as_raw() || geteuid().is_root() || is_unmapped(owner),
            "{} is served by user {owner}",
            socket.display()
        );
        Ok(Self { connection: BufReader::new(stream), socket: std::path::absolute(socket)? })
    }

    /// If no daemon answers, starts one with our own rights, which exits when it is idle.
    pub fn connect_or_start(socket: Option<&Path>) -> Result<Self> {
        Self::connect(socket).or_else(|_| {
            let socket = socket.map_or_else(own_socket, Path::to_owned);
            start_daemon(&Paths::new(&socket)?)?;
            Self::connect_to(&socket)
        })
    }

    /// One request that is safe to repeat, to a daemon that may be restarting.
    pub fn call_patiently<T: DeserializeOwned>(socket: Option<&Path>, request: &Request) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let answer = Self::connect(socket).and_then(|mut client| {
                client.connection.get_ref().set_read_timeout(Some(LONGEST_SILENCE))?;
                client.connection.get_ref().set_write_timeout(Some(PATIENCE))?;
                client.call(request)
            });
            match answer {
                // A daemon that stops while it has sessions leaves its socket behind.
                Err(error)
                    if !error.is::<Refused>()
                        && Instant::now() < deadline
                        && candidates(socket).iter().any(|socket| socket.exists()) =>
                {
                    std::thread::sleep(RETRY_PAUSE);
                }
                result => return result,
            }
        }
    }

    pub fn describe(&mut self) -> Result<Description> {
        self.call(&Request::Describe { will_start: false })
    }

    /// For a request after which the connection carries other messages.
    pub fn into_connection(self) -> BufReader<UnixStream> {
        self.connection
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let line = lines::encode(&Versioned { version: VERSION, request })?;
        ensure!(
            line.len() <= LONGEST_REQUEST,
            Refused(format!("the request is larger than the limit of {} MiB", LONGEST_REQUEST >> 20))
        );
        // Even if this fails, the daemon may have said why.
        let _ = io::Write::write_all(self.connection.get_mut(), &line);
        match lines::receive(&mut self.connection).ok().flatten().context("the daemon did not answer")? {
            Reply::Ok(value) => Ok(serde_json::from_value(value)?),
            Reply::Error(message) => Err(Refused(message).into()),
        }
    }
}

/// Inside a user namespace, root outside it shows as the overflow id.
fn is_unmapped(uid: u32) -> bool {
    uid == 65534 && std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"))
}

/// Readable when the daemon has gone.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.get_ref().as_fd()
    }
}

fn start_daemon(paths: &Paths) -> Result<()> {
    paths.create()?;
    let log_path = paths.runtime.join("daemon.log");
    let log = File::options().append(true).create(true).open(&log_path)?;
    let mut daemon = own_command("daemon");
    daemon.arg("--on-demand").arg("--socket").arg(&paths.socket).current_dir("/");
    let mut daemon = daemon
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .spawn()
        .context("cannot start a daemon")?;
    // It closes its output once it is listening, and otherwise says there why not.
    let failure = io::read_to_string(daemon.stdout.take().context("no pipe")?)?;
    daemon.wait()?;
    if failure.is_empty() { Ok(()) } else { Err(anyhow!("cannot start a daemon: {}", failure.trim_end())) }
}
