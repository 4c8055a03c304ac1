//! Commands with a clean environment, which cannot hang a test.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use nix::fcntl::{F_SETFD, F_SETFL, FdFlag, OFlag, fcntl};
use nix::pty::openpty;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::{BIN, HOME, Lab, UID, WORKSPACE, wait_for};

pub const CA_FILE: &str = "/run/lab/authority.pem";

impl Lab {
    /// As the lab's user, in the workspace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.root_command(program);
        command.uid(UID).gid(UID).envs([("HOME", HOME), ("USER", "lab")]);
        command
    }

    pub fn root_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // In a group of its own, so that no signal of a test's reaches the test.
        command.env_clear().current_dir(WORKSPACE).process_group(0);
        command.env("PATH", format!("{BIN}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"));
        command.envs([
            ("HOME", "/root"),
            ("USER", "root"),
            ("SHELL", "/bin/sh"),
            ("TAINT_AGENT_CGROUP", &self.cgroup),
        ]);
        command.env("GIT_CONFIG_SYSTEM", "/etc/gitconfig");
        command.envs(
            ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "GIT_SSL_CAINFO", "NPM_CONFIG_CAFILE"]
                .map(|name| (name, CA_FILE)),
        );
        command
    }

    /// A shell script that must succeed, outside any session. Returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).finish().success()
    }
}

/// Lets the command inherit a descriptor, under the number returned.
#[allow(unsafe_code)]
pub fn bequeath(command: &mut Command, descriptor: impl Into<OwnedFd>) -> RawFd {
    let descriptor = descriptor.into();
    let number = descriptor.as_raw_fd();
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(fcntl(&descriptor, F_SETFD(FdFlag::empty())).map(drop)?)) };
    number
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// 128 + N after signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts failure, and returns the standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_ne!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

pub trait Finish {
    /// Starts the command with this standard input, and collects its output.
    fn start(&mut self, input: impl AsRef<[u8]>) -> Running;

    /// Runs it in a terminal, at which this line is typed. All that it shows is in `stdout`.
    fn answer(&mut self, line: &str) -> Outcome;

    #[track_caller]
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Outcome {
        self.start(input).wait()
    }

    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.feed("")
    }
}

impl Finish for Command {
    fn start(&mut self, input: impl AsRef<[u8]>) -> Running {
        let mut stdin = stream();
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
        let (stdout, stderr) = (stream(), stream());
        self.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Running { child: spawn(self), stdout, stderr }
    }

    fn answer(&mut self, line: &str) -> Outcome {
        let terminal = openpty(None, None).unwrap();
        let (mut screen, side) = (File::from(terminal.master), || terminal.slave.try_clone().unwrap());
        writeln!(screen, "{line}").unwrap();
        let child = spawn(self.stdin(side()).stdout(side()).stderr(side()));
        let mut outcome = Running { child, stdout: stream(), stderr: stream() }.wait();
        fcntl(&screen, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        // Ends with an error, once there is no more.
        let _ = screen.read_to_string(&mut outcome.stdout);
        outcome
    }
}

/// A file, unlike a pipe, never fills up and is not held open by what a command leaves behind.
fn stream() -> File {
    let file = memfd_create("stream", MFdFlags::MFD_CLOEXEC).unwrap();
    fcntl(&file, F_SETFL(OFlag::O_APPEND)).unwrap();
    file.into()
}

fn spawn(command: &mut Command) -> Child {
    command
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {}: {error}", command.get_program().display()))
}

pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let status = wait_for("a command to end", || self.child.try_wait().unwrap());
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Outcome { code, stdout: self.stdout(), stderr: contents(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("process {} had printed:\n{}{}", self.pid(), self.stdout(), contents(&self.stderr));
        }
    }
}

fn contents(mut file: &File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
