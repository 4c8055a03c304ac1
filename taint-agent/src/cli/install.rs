//! `taint-agent install` and `taint-agent uninstall`

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use taint_agents::{Agent, Wiring, claude};
use taint_system::paths::{self, SYSTEM_SOCKET, SYSTEM_STATE};
use taint_wire::client::Client;
use taint_wire::protocol::{Description, Request, Status};

use super::say;

const OWN_COPY: &str = "/usr/local/bin/taint-agent";
const RECEIPT: &str = "/var/lib/taint-agent/installed.json";
/// The exit status where the service runs, but only for `run`.
const NO_HOOKS: u8 = 3;
const UNIT_FOLDER: &str = "/etc/systemd/system";
/// Name, text, and the target that wants it.
const UNITS: [(&str, &str, &str); 2] = [
    ("taint-agent.socket", include_str!("../../../packaging/systemd/taint-agent.socket"), "sockets.target"),
    (
        "taint-agent.service",
        include_str!("../../../packaging/systemd/taint-agent.service"),
        "multi-user.target",
    ),
];

#[derive(clap::Args)]
pub struct Options {
    /// Print what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Work on the system image in this folder, and leave systemd alone
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// What was created, in order, so that just that can be removed.
#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    created: Vec<PathBuf>,
}

type Files = Vec<(PathBuf, Content)>;

enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

pub fn install(options: &Options) -> Result<ExitCode> {
    options.check_machine()?;
    let mut receipt = options.receipt()?;
    let (service, mut hooks) = plan(options)?;
    // Claude Code alone has a folder to which anyone can add a file.
    let is_theirs = |path: &PathBuf| {
        *path != claude::managed_path()
            && !receipt.created.contains(path)
            && options.place(path).symlink_metadata().is_ok()
    };
    for (path, content) in hooks.extract_if(.., |(path, _)| is_theirs(path)) {
        if let Content::File { bytes, .. } = content {
            say(format!(
                "{} is not taint-agent's, and stays as it is. Unless it holds the following, that agent starts only under `taint-agent run`:\n{}",
                path.display(),
                String::from_utf8_lossy(&bytes)
            ))?;
        }
    }
    let plan: Vec<_> = service.iter().chain(&hooks).collect();
    for (path, _) in plan.iter().filter(|(path, _)| !receipt.created.contains(path)) {
        ensure!(
            options.place(path).symlink_metadata().is_err(),
            "{} exists, and taint-agent did not put it there: move it away",
            options.place(path).display()
        );
    }
    // The receipt comes first, so that an install that fails halfway can be undone.
    for path in plan.iter().map(|(path, _)| path.as_path()).chain([Path::new(RECEIPT)]) {
        let mut new: Vec<_> =
            path.ancestors().take_while(|step| options.place(step).symlink_metadata().is_err()).collect();
        new.retain(|step| !receipt.created.iter().any(|created| created == step) && step.parent().is_some());
        receipt.created.extend(new.into_iter().rev().map(Path::to_owned));
    }
    let receipt =
        (RECEIPT.into(), Content::File { bytes: serde_json::to_vec_pretty(&receipt)?, mode: 0o600 });
    std::iter::once(&receipt).chain(&service).try_for_each(|(path, content)| options.write(path, content))?;
    options.systemctl(&["daemon-reload"])?;
    options.systemctl(&["start", UNITS[0].0])?;
    options.systemctl(&["restart", UNITS[1].0])?;
    let is_live = !options.dry_run && options.root.is_none();
    // The hooks come last, since they block every tool call unless a daemon can hold their agent.
    if is_live
        && let Some(problem) = Client::call_patiently::<Description>(
            Some(SYSTEM_SOCKET.as_ref()),
            &Request::Describe { will_start: false },
        )?
        .problem
    {
        hooks.iter().for_each(|(path, _)| _ = fs::remove_file(path));
        eprintln!(
            "taint-agent: the service runs, but here it cannot hold an agent that is already running, so no hooks were \
             installed: {problem}. That is usual in WSL2 and in containers. Start agents with `taint-agent run`"
        );
        return Ok(NO_HOOKS.into());
    }
    hooks.iter().try_for_each(|(path, content)| options.write(path, content))?;
    if is_live {
        say(
            "Installed. Each new `claude`, `codex` and `gemini` is covered. `taint-agent doctor` proves the service.",
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn uninstall(options: &Options) -> Result<()> {
    options.check_machine()?;
    let receipt = options.receipt()?;
    if receipt.created.is_empty() {
        return say("taint-agent is not installed.");
    }
    if options.root.is_none() {
        let status = Client::connect(Some(SYSTEM_SOCKET.as_ref()))
            .and_then(|mut client| client.call::<Status>(&Request::Status));
        let count = status.map_or(0, |status| status.sessions.len());
        ensure!(
            count == 0,
            "{count} sessions are running, and would stay closed with nobody to answer them: end them first (`taint-agent status`)"
        );
    }
    options.systemctl(&["stop", UNITS[0].0, UNITS[1].0])?;
    for path in receipt.created.iter().rev().map(|path| options.place(path)) {
        say(format!("remove {}", path.display()))?;
        // A folder stays if anything else has been put in it.
        if !options.dry_run
            && fs::remove_dir(&path).is_err()
            && !path.is_dir()
            && path.symlink_metadata().is_ok()
        {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    options.systemctl(&["daemon-reload"])?;
    if !options.dry_run && options.place(SYSTEM_STATE.as_ref()).exists() {
        say(format!("Labels and the audit log are still in {SYSTEM_STATE}."))?;
    }
    Ok(())
}

/// Whether any part of an installation is on this machine.
pub fn has_traces() -> bool {
    claude::managed_path().exists()
        || UNITS.iter().any(|(name, ..)| Path::new(UNIT_FOLDER).join(name).exists())
}

/// The service's files, and the agents'.
fn plan(options: &Options) -> Result<(Files, Files)> {
    let text = |text: String| Content::File { bytes: text.into_bytes(), mode: 0o644 };
    let (mut binary, mut plan) = (paths::own_binary()?, Vec::new());
    // Root runs it, and so does every user's hook.
    let is_roots =
        |step: &Path| step.metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o023 == 0o001);
    if options.root.is_some()
        || !binary.starts_with("/usr")
        || !binary.ancestors().all(is_roots) && binary != Path::new(OWN_COPY)
    {
        plan.push((OWN_COPY.into(), Content::File { bytes: fs::read("/proc/self/exe")?, mode: 0o755 }));
        binary = OWN_COPY.into();
    }
    for (name, unit, target) in UNITS {
        let path = Path::new(UNIT_FOLDER).join(name);
        plan.push((path.clone(), text(unit.replace("@BINARY@", &binary.to_string_lossy()))));
        plan.push((Path::new(UNIT_FOLDER).join(format!("{target}.wants/{name}")), Content::Link(path)));
    }
    let socket = Path::new(SYSTEM_SOCKET);
    let wiring = Wiring { binary: &binary, socket, shell: &paths::shell_prefix(socket) };
    let hooks =
        Agent::ALL.map(|agent| agent.managed_file(&wiring)).map(|(path, content)| (path, text(content)));
    Ok((plan, hooks.into()))
}

impl Options {
    fn check_machine(&self) -> Result<()> {
        if self.root.is_none() && !self.dry_run {
            ensure!(nix::unistd::geteuid().is_root(), "this needs root: use sudo");
            ensure!(
                Path::new("/run/systemd/system").is_dir(),
                "systemd is not running here: use `taint-agent run`, or --root for an image"
            );
        }
        Ok(())
    }

    fn place(&self, path: &Path) -> PathBuf {
        self.root.as_ref().map_or(path.to_owned(), |root| root.join(path.strip_prefix("/").unwrap_or(path)))
    }

    fn receipt(&self) -> Result<Receipt> {
        let path = self.place(RECEIPT.as_ref());
        match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Receipt::default()),
            read => read
                .map_err(anyhow::Error::from)
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// In one step, since a running agent or systemd may read it at any moment.
    fn write(&self, path: &Path, content: &Content) -> Result<()> {
        let path = self.place(path);
        say(format!("write {}", path.display()))?;
        let Some(folder) = path.parent().filter(|_| !self.dry_run) else { return Ok(()) };
        // Every user's agent must be able to read its hook.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let draft = tempfile::Builder::new().make_in(folder, |draft| match content {
            Content::Link(target) => symlink(target, draft),
            Content::File { bytes, mode } => {
                let mut file = fs::File::create_new(draft)?;
                file.write_all(bytes).and_then(|()| file.set_permissions(PermissionsExt::from_mode(*mode)))
            }
        });
        draft
            .and_then(|draft| Ok(draft.persist(&path)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        if self.root.is_some() {
            return Ok(());
        }
        say(format!("systemctl {}", arguments.join(" ")))?;
        ensure!(
            self.dry_run || Command::new("systemctl").args(arguments).status()?.success(),
            "systemctl failed: see `journalctl -u taint-agent`"
        );
        Ok(())
    }
}
