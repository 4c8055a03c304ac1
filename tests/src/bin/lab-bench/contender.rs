//! The ways of starting a command that are compared.

use std::env;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use taint_lab::{HOME, Lab, Mode, Setup, UID, WORKSPACE};

pub const PEERS: &str = "/run/lab/peers";
pub const RUST: &str = "/run/lab/rust";
pub const GRANTED_HOST: &str = "files.lab.test";
pub const SRT_SETTINGS: &str = "/home/lab/srt.json";
/// It has no rule for files, since the verifier of Linux 6.12 refuses the program that those need.
const ACTPLANE_POLICY: &str = r#"version: 1
policy: |
  source AGENT = exec "**"
  rule no-network:
    block connect endpoint "*" if AGENT unless target "127."
    because "Restricted."
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Bare,
    /// An ordinary user's `run`, with the system daemon.
    Root,
    /// `run` with no daemon and no privilege.
    Rootless,
    Bubblewrap,
    Sandlock,
    Nono,
    Srt,
    /// Only in a guest, since it needs BPF LSM. It closes only the network.
    ActPlane,
    /// See [`crate::floor`].
    Floor,
    /// Bare, beside a session that the caller starts. It pays for the security programs and the inventory's watches, and
    /// has nothing judged.
    Outsider,
}

impl Contender {
    pub const WITH_PEERS: [Self; 7] =
        [Self::Bare, Self::Root, Self::Rootless, Self::Bubblewrap, Self::Sandlock, Self::Nono, Self::Srt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare",
            Self::Root => "with root",
            Self::Rootless => "without root",
            Self::Bubblewrap => "bubblewrap",
            Self::Sandlock => "sandlock",
            Self::Nono => "nono",
            Self::Srt => "srt",
            Self::ActPlane => "ActPlane",
            Self::Floor => "floor",
            Self::Outsider => "outside the session",
        }
    }
}

pub struct Arena {
    pub lab: Lab,
}

impl Arena {
    pub fn new() -> Self {
        let own = env::current_exe().unwrap();
        let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
        lab.install(&own, "lab-bench");
        for (variable, place) in [("LAB_PEERS", PEERS), ("LAB_RUST", RUST)] {
            env::var_os(variable).into_iter().for_each(|folder| lab.expose(folder, place));
        }
        lab.write_private("~/.aws/credentials", "[default]\naws_secret_access_key = 0123456789abcdef\n");
        let files =
            json!({"denyRead": [format!("{HOME}/.aws")], "allowWrite": [WORKSPACE, "/tmp"], "denyWrite": []});
        let network = json!({"allowedDomains": [GRANTED_HOST], "deniedDomains": []});
        lab.write(SRT_SETTINGS, json!({"filesystem": files, "network": network}).to_string());
        lab.write("/tmp/actplane.yaml", ACTPLANE_POLICY);
        Self { lab }
    }

    /// Each keeps `command` off the network and away from `~/.aws`. `flags` are for `taint-agent run`.
    /// None if the peer is not installed.
    pub fn command(&self, contender: Contender, flags: &[&str], command: &[&str]) -> Option<Command> {
        self.command_with(contender, &[&["--label", "private,untrusted"], flags].concat(), command)
    }

    /// The same, except that our session has only these flags.
    pub fn command_with(&self, contender: Contender, flags: &[&str], command: &[&str]) -> Option<Command> {
        let peer = |path: &str| Some(format!("{PEERS}/{path}")).filter(|path| Path::new(path).exists());
        let run = [&["run"], flags, &["--"]].concat().join(" ");
        let prefix = match contender {
            Contender::Bare | Contender::Outsider => String::new(),
            Contender::Root => {
                self.lab.start_daemon();
                format!("taint-agent {run}")
            }
            Contender::Rootless => format!("taint-agent --socket {HOME}/.rootless.sock {run}"),
            Contender::Bubblewrap => format!("bwrap --dev-bind / / --unshare-net --tmpfs {HOME}/.aws --"),
            Contender::Sandlock => format!(
                "{} run -r / -w {WORKSPACE} -w /tmp -w /dev --fs-deny {HOME}/.aws --",
                peer("bin/sandlock")?
            ),
            Contender::Nono => format!(
                "{} run --silent --block-net --allow {WORKSPACE} --read /run/lab --",
                peer("bin/nono")?
            ),
            Contender::Srt => format!("{} --settings {SRT_SETTINGS} --", peer("node_modules/.bin/srt")?),
            Contender::ActPlane => format!(
                "env HOME={HOME} SUDO_UID={UID} SUDO_GID={UID} {} --policy /tmp/actplane.yaml run --",
                peer("bin/actplane")?
            ),
            Contender::Floor => "lab-bench floor".into(),
        };
        let words: Vec<_> = prefix.split_whitespace().chain(command.iter().copied()).collect();
        let mut started = if contender == Contender::ActPlane {
            self.lab.root_command(words[0])
        } else {
            self.lab.command(words[0])
        };
        started.args(&words[1..]);
        Some(started)
    }
}
