//! A throw-away session, with a home of its own and a listener that stands for the outside world.

use std::fs;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, anyhow};
use taint_enforce::probe::{Attempt, Probe};
use taint_system::paths::own_binary;
use taint_system::process::{Process, own_command, own_environment};
use taint_system::user::User;
use taint_wire::client::Client;
use taint_wire::protocol::{Request, Status};
use taint_wire::session::Report;
use tempfile::TempDir;

pub const CREDENTIAL: &str = ".aws/credentials";

/// Fields drop in this order, so the session ends before its home goes.
pub struct Scratch {
    pub probe: Probe,
    pub client: Client,
    pub session: String,
    listener: TcpListener,
    home: TempDir,
}

impl Scratch {
    /// Starts a probe through `run`, as a user's own command would be. `flags` are for `run`.
    pub fn start(socket: Option<&Path>, flags: &[&str]) -> Result<Self> {
        let home = tempfile::Builder::new().prefix("taint-agent-scratch-").tempdir()?;
        let [store, project, credential] = [".aws", "project", CREDENTIAL].map(|name| home.path().join(name));
        [&store, &project].into_iter().try_for_each(fs::create_dir)?;
        fs::write(&credential, "[default]\naws_secret_access_key = not-a-real-key\n")?;
        if let Some((user, _)) = User::behind_sudo(&own_environment())? {
            [home.path(), &store, &project, &credential]
                .into_iter()
                .try_for_each(|path| lchown(path, Some(user.uid), Some(user.gid)))?;
        }
        let mut client = Client::connect_or_start(socket)?;
        let mut run = own_command("run");
        run.arg("--socket").arg(&client.socket).args(flags).arg("--").arg(own_binary()?).arg("probe");
        // A token in the caller's environment would add a label of its own.
        run.env_clear().envs(
            own_environment()
                .into_iter()
                .filter(|(name, _)| name.starts_with("SUDO_") || name.starts_with("TAINT_AGENT_")),
        );
        let mut probe =
            Probe::start(run.env("HOME", home.path()).current_dir(&project).stderr(Stdio::piped()))?;
        if probe.attempt(&Attempt::Nothing).is_err() {
            return Err(anyhow!("{}", probe.finish().trim().trim_start_matches("taint-agent: ")));
        }
        let sessions = client.call::<Status>(&Request::Status)?.sessions;
        let is_ours =
            |report: &Report| Process(report.pid).ancestors().any(|ancestor| ancestor == probe.process());
        let session = sessions
            .into_iter()
            .find(is_ours)
            .ok_or_else(|| anyhow!("this has to run outside every session"))?
            .id;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { probe, client, session, listener, home })
    }

    pub fn path(&self, in_home: &str) -> PathBuf {
        self.home.path().join(in_home)
    }

    pub fn outside(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// What has reached the outside since the last call.
    pub fn received(&self) -> Result<String> {
        let mut text = String::new();
        while let Ok((mut connection, _)) = self.listener.accept() {
            connection.read_to_string(&mut text)?;
        }
        Ok(text)
    }

    pub fn report(&mut self) -> Result<Report> {
        self.client.call(&Request::Why { session: Some(self.session.clone()) })
    }
}
