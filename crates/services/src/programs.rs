//! Runs git, ssh and their kind for the broker. They run outside the session, so nothing that the session
//! can write may decide what they do.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{Access, access};
use taint_policy::is_token;

use crate::settings::Settings;

/// The starts of the names of the variables that are passed on, beside tokens. Others can name code to load.
const PASSED: [&str; 17] = [
    "USER",
    "LOGNAME",
    "LANG",
    "DISPLAY",
    "XDG_",
    "DBUS_",
    "SSH_AUTH_SOCK",
    "GNUPGHOME",
    "GIT_CONFIG",
    "GH_",
    "GCM_",
    "CI_",
    "SSL_CERT_",
    "HTTPS_PROXY",
    "NO_PROXY",
    "https_proxy",
    "no_proxy",
];

impl Settings {
    /// Whether only root outside a session can change what is at `path`.
    fn is_fixed(&self, path: &Path) -> bool {
        let is_roots = |step: &Path| {
            let is_closed = rustix::process::geteuid().is_root() || access(step, Access::WRITE_OK).is_err();
            is_closed && step.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o002 == 0)
        };
        let is_outside = [&self.home, &self.workspace]
            .iter()
            .all(|open| *open == Path::new("/") || !path.starts_with(open));
        is_outside
            && path.is_absolute()
            && path.canonicalize().is_ok_and(|real| real.ancestors().chain(path.ancestors()).all(is_roots))
    }

    /// Whether a command line in the user's settings names only such files.
    pub(crate) fn is_fixed_line(&self, line: &str) -> bool {
        let mut words = line.split(|letter: char| letter.is_whitespace() || "!;|&()<>=\"'".contains(letter));
        words.all(|word| !word.contains('/') || self.is_fixed(Path::new(word)))
    }

    pub fn command(&self, program: &str) -> Command {
        let folders = self.variable("PATH").unwrap_or_default().split(':').chain(["/usr/bin", "/bin"]);
        let folders = folders
            .filter_map(|folder| Path::new(folder).canonicalize().ok().filter(|_| folder.starts_with('/')));
        let path = std::env::join_paths(folders.filter(|folder| self.is_fixed(folder))).unwrap_or_default();
        let passed = self.environment.iter().filter(|(name, value)| {
            PASSED.iter().any(|start| name.starts_with(start)) || is_token(name, value)
        });
        let mut command = Command::new(program);
        command.env_clear().envs(passed).env("PATH", path).env("HOME", &self.home);
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GCM_INTERACTIVE", "never"), ("PYTHONNOUSERSITE", "1")]);
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Only for commands that run nothing of the repository's.
    pub(crate) fn git(&self, arguments: &[&str]) -> Option<String> {
        output_of(self.command("git").current_dir(&self.workspace).args(arguments))
    }
}

/// What a program prints, if it succeeds and that is anything.
pub(crate) fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|text| !text.is_empty())
}
