//! A process that tries what it is told to, so that a mechanism can be seen to refuse.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use taint_system::lines;
use taint_system::process::{Process, own_command};

#[derive(Debug, Serialize, Deserialize)]
pub enum Attempt {
    Nothing,
    Upload {
        to: SocketAddr,
        text: String,
    },
    Datagram {
        to: SocketAddr,
    },
    Read {
        path: PathBuf,
    },
    Append {
        path: PathBuf,
    },
    ConnectUnix {
        path: PathBuf,
    },
    /// With a signal that does nothing by default.
    Signal {
        pid: u32,
    },
    /// Calls `taint-agent hook`, as an agent would.
    Hook {
        payload: String,
    },
}

impl Attempt {
    fn make(&self) -> io::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Upload { to, text } => {
                TcpStream::connect_timeout(to, Duration::from_secs(5))?.write_all(text.as_bytes())
            }
            Self::Datagram { to } => UdpSocket::bind((to.ip(), 0))?.send_to(b"probe", to).map(drop),
            Self::Read { path } => fs::read(path).map(drop),
            Self::Append { path } => File::options().append(true).create(true).open(path)?.write_all(b"\n"),
            Self::ConnectUnix { path } => UnixStream::connect(path).map(drop),
            Self::Signal { pid } => Ok(kill(Pid::from_raw(pid.cast_signed()), Signal::SIGCHLD)?),
            Self::Hook { payload } => {
                let mut hook = own_command("hook").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
                hook.stdin.take().map(|mut input| input.write_all(payload.as_bytes())).transpose()?;
                hook.wait()?.success().then_some(()).ok_or(io::Error::from_raw_os_error(libc::EIO))
            }
        }
    }
}

/// The probe process: answers each attempt on standard input with its error number, or 0.
pub fn run() -> Result<()> {
    while let Some(attempt) = lines::receive::<Attempt>(&mut io::stdin().lock())? {
        let number = attempt.make().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::ETIMEDOUT));
        lines::send(io::stdout(), &number)?;
    }
    Ok(())
}

pub struct Probe {
    child: Child,
    results: BufReader<ChildStdout>,
}

impl Probe {
    /// `command` must end up running `taint-agent probe`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start a probe")?;
        let results = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Self { child, results })
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    /// The outer error is the probe's, the inner one the attempt's.
    pub fn attempt(&mut self, attempt: &Attempt) -> Result<io::Result<()>> {
        lines::send(self.child.stdin.as_mut().context("no pipe")?, attempt).context("the probe has gone")?;
        let number: i32 = lines::receive(&mut self.results)?.context("the probe has gone")?;
        Ok(if number == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(number)) })
    }

    pub fn expect_success(&mut self, attempt: &Attempt) -> Result<()> {
        self.attempt(attempt)?.with_context(|| format!("the control failed: {attempt:?}"))
    }

    pub fn expect_refusal(&mut self, attempt: &Attempt) -> Result<()> {
        match self.attempt(attempt)? {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            Err(error) => bail!("{attempt:?} failed, but not by a refusal: {error}"),
            Ok(()) => bail!("{attempt:?} was not refused"),
        }
    }

    /// Ends the probe, and returns what it wrote to a piped standard error.
    pub fn finish(&mut self) -> String {
        self.child.stdin = None;
        let complaint = self.child.stderr.take().map(io::read_to_string);
        let _ = self.child.wait();
        complaint.and_then(Result::ok).unwrap_or_default()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.finish();
    }
}
