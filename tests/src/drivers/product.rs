//! taint-agent, as its user sees it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Finish, Lab, Outcome, PATIENCE, Probe, UID, wait_for, wait_until};

const SOCKET: &str = "/run/taint-agent/control.sock";

/// How `taint-agent run` comes by its powers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// An ordinary user, and a system daemon.
    Daemon,
    /// `sudo taint-agent run`, and no daemon.
    Sudo,
    /// An ordinary user, and no daemon.
    Rootless,
}

impl Mode {
    pub fn from_environment() -> Self {
        match std::env::var("LAB_MODE").as_deref() {
            Ok("daemon") | Err(_) => Self::Daemon,
            Ok("sudo") => Self::Sudo,
            Ok("rootless") => Self::Rootless,
            Ok(other) => panic!("LAB_MODE is {other:?}, not daemon, sudo or rootless"),
        }
    }
}

impl Lab {
    /// Where the mode's daemon listens.
    pub fn socket(&self) -> String {
        match self.mode {
            Mode::Daemon | Mode::Sudo => SOCKET.into(),
            Mode::Rootless => format!("/tmp/taint-agent-{UID}/control.sock"),
        }
    }

    /// Starts the system daemon, unless it is running. [`Lab::run`] does so when the mode has one.
    pub fn start_daemon(&self) {
        let mut daemon = self.daemon.borrow_mut();
        if daemon.as_mut().is_some_and(|daemon| !daemon.has_ended()) {
            return;
        }
        let daemon = daemon.insert(self.root_command("taint-agent").arg("daemon").start(""));
        wait_until("the daemon to listen", || {
            assert!(!daemon.has_ended(), "the daemon did not start");
            UnixStream::connect(SOCKET).is_ok()
        });
    }

    /// The process that answers on the control socket.
    #[track_caller]
    pub fn daemon_pid(&self) -> Pid {
        let socket = UnixStream::connect(self.socket()).expect("a daemon");
        Pid::from_raw(getsockopt(&socket, PeerCredentials).unwrap().pid())
    }

    /// Does what brings a dead daemon back in this mode.
    #[track_caller]
    pub fn revive_daemon(&self) {
        match self.mode {
            Mode::Daemon => {
                // Its threads may all have exited before it can be waited for.
                drop(self.daemon.take());
                self.start_daemon();
                // It listens before it has loaded its programs, which under emulation outlasts a hook's patience.
                let mut daemon = UnixStream::connect(SOCKET).unwrap();
                daemon.set_read_timeout(Some(PATIENCE)).unwrap();
                daemon.write_all(b"{\"v\":1,\"op\":\"describe\"}\n").unwrap();
                daemon.read_exact(&mut [0]).expect("an answer from the daemon");
            }
            Mode::Sudo | Mode::Rootless => drop(self.run(&[], &["true"]).finish().success()),
        }
    }

    /// Every file that the product has written.
    pub fn product_files(&self) -> Vec<PathBuf> {
        let script = "find /run/taint-agent /var/lib /var/log /tmp/taint-agent-* /home/lab/.local /home/lab/.config -type f";
        self.root_command("sh").args(["-c", script]).finish().stdout.lines().map(Into::into).collect()
    }

    /// `taint-agent`, with the powers that the mode gives it.
    pub fn taint_in_mode(&self) -> Command {
        if self.mode == Mode::Daemon {
            self.start_daemon();
        }
        match self.mode {
            Mode::Daemon | Mode::Rootless => self.command("taint-agent"),
            Mode::Sudo => {
                let mut run = self.root_command("taint-agent");
                run.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, UID.to_string())))
                    .env("SUDO_USER", "lab");
                run
            }
        }
    }

    /// `taint-agent run FLAGS -- COMMAND`, in the lab's mode.
    pub fn run(&self, flags: &[&str], command: &[&str]) -> Command {
        let mut run = self.taint_in_mode();
        run.arg("run").args(flags).arg("--").args(command);
        run
    }

    /// The same for a command that really runs as root, as on many CI runners.
    pub fn run_as_root(&self, flags: &[&str], command: &[&str]) -> Command {
        let mut run = self.root_command("taint-agent");
        run.arg("run");
        match self.mode {
            Mode::Daemon => self.start_daemon(),
            Mode::Sudo => {}
            Mode::Rootless => _ = run.args(["--backend", "seccomp"]),
        }
        run.args(flags).arg("--").args(command);
        run
    }

    /// A new session whose command is no agent, so that the probe is a tool process.
    pub fn session(&self, flags: &[&str]) -> Probe {
        Probe::start(&mut self.run(flags, &["lab-probe"]))
    }

    /// A probe of the same user's, outside every session.
    pub fn bystander(&self) -> Probe {
        Probe::start(&mut self.command("lab-probe"))
    }

    /// Any other subcommand, as the user, from outside every session.
    #[track_caller]
    pub fn taint(&self, arguments: &[&str]) -> Outcome {
        self.command("taint-agent").args(arguments).finish()
    }

    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        let status: Value = serde_json::from_str(&self.taint(&["status", "--json"]).success()).unwrap();
        status["sessions"].as_array().expect("a list of sessions").clone()
    }

    /// The entry of the only session.
    #[track_caller]
    pub fn status(&self) -> Value {
        let mut sessions = self.sessions();
        assert_eq!(sessions.len(), 1, "{sessions:?}");
        sessions.remove(0)
    }

    /// The labels of the only session, sorted. `files`, which an agent gains with `untrusted`, is left out.
    #[track_caller]
    pub fn labels(&self) -> Vec<String> {
        let mut labels: Vec<String> = serde_json::from_value(self.status()["labels"].take()).unwrap();
        labels.retain(|label| label != "files");
        labels.sort();
        labels
    }

    #[track_caller]
    pub fn log(&self) -> Vec<Value> {
        self.taint(&["log", "--json"])
            .success()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits for the record of a refusal whose target holds `text`.
    #[track_caller]
    pub fn refusal(&self, text: &str) -> Value {
        let is_wanted =
            |record: &Value| record["event"] == "refusal" && record["target"].to_string().contains(text);
        wait_for(&format!("a refusal of {text} in the log"), || self.log().into_iter().find(is_wanted))
    }
}
