//! What an agent was configured to talk to and to start, recorded before anything could change it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use taint_system::paths::SHELL_NAME;
use taint_system::process::{Environment, program_name};
use taint_system::text::digest;
use url::{Host, Url};

const LONGEST_HOST: usize = 254;
/// No command line holds this.
const UNNAMED: &str = "\0";
/// How agents hand a shell its command.
const SHELL_FLAGS: [&str; 2] = ["-c", "-lc"];

/// How the agent was, or is about to be, started.
pub struct Invocation<'a> {
    pub arguments: &'a [String],
    pub environment: &'a Environment,
    pub folder: &'a Path,
    pub home: &'a Path,
}

impl Invocation<'_> {
    /// Looks at a command that this process is about to start.
    pub fn here<T>(
        arguments: &[String],
        environment: &Environment,
        look: impl FnOnce(&Invocation) -> Result<T>,
    ) -> Result<T> {
        let home = environment
            .get("HOME")
            .map(PathBuf::from)
            .or_else(std::env::home_dir)
            .context("HOME is not set")?;
        look(&Invocation { arguments, environment, folder: &std::env::current_dir()?, home: &home })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// A hook of the user's or the project's could fill in our forms.
    #[serde(default)]
    pub has_form_hooks: bool,
    pub endpoints: Vec<Endpoint>,
    pub servers: Vec<Server>,
    #[serde(skip)]
    pub(crate) has_remote_servers: bool,
    /// Files and folders that hold the agent's own login.
    pub login: Vec<PathBuf>,
    /// What configures it in this launch, beyond the paths in `doors.toml`.
    pub settings: Vec<PathBuf>,
    /// Where it works besides its workspace: the folders that it was given, and its memory.
    pub folders: Vec<PathBuf>,
    /// Each has a folder for each conversation, by its id.
    pub conversation_folders: Vec<PathBuf>,
    /// What its own sandbox makes for each command if it is missing, and then removes.
    pub mount_points: Vec<PathBuf>,
    /// Variables that its settings add for its commands. They may be tokens, so they are never stored.
    #[serde(skip)]
    pub variables: Environment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// A connection to it may be in mid-reply when a label arrives.
    pub streams: bool,
}

impl Endpoint {
    pub fn parse(url: &str, streams: bool) -> Option<Self> {
        // Proxies are often given without a scheme.
        let url = Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") }).ok()?;
        let host = match url.host()? {
            Host::Domain(name) if name.len() > LONGEST_HOST => return None,
            Host::Domain(name) => name.trim_end_matches('.').to_ascii_lowercase(),
            Host::Ipv4(address) => address.to_string(),
            Host::Ipv6(address) => address.to_string(),
        };
        const SOCKS: u16 = 1080;
        Some(Self { host, port: url.port_or_known_default().unwrap_or(SOCKS), streams })
    }

    /// An agent follows a redirect that only adds or drops `www.` without another tool call.
    pub fn is_named(&self, host: &str) -> bool {
        self.host.strip_prefix("www.").unwrap_or(&self.host) == host.strip_prefix("www.").unwrap_or(host)
    }
}

/// An MCP server that runs as a child of the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    command: String,
    /// Arguments may hold a token, so only their number and digest are kept.
    argument_count: usize,
    argument_digest: String,
    /// The existing files that its configuration names: its code, or its credentials.
    pub files: Vec<PathBuf>,
    /// It gets the agent its login, and is no MCP server.
    #[serde(default)]
    pub is_helper: bool,
}

impl Server {
    pub fn new(
        name: &str,
        command: String,
        arguments: &[String],
        variables: &[String],
        folder: &Path,
    ) -> Self {
        let words = std::iter::once(&command)
            .chain(arguments)
            .chain(variables)
            .map(|word| word.rsplit('=').next().unwrap_or(word));
        let files = words
            .map(|word| folder.join(word))
            .filter(|path| path.is_file())
            .filter_map(|path| std::path::absolute(path).ok())
            .collect();
        Self {
            name: name.into(),
            command,
            argument_count: arguments.len(),
            argument_digest: digest(arguments.join("\0")),
            files,
            is_helper: false,
        }
    }

    /// Stands for the servers whose configuration the agent gets where nobody else can read it.
    pub fn unnamed() -> Self {
        Self::new("", UNNAMED.into(), &[], &[], Path::new("/"))
    }

    pub fn is_unnamed(&self) -> bool {
        self.command == UNNAMED
    }

    pub fn is_same_command(&self, other: &Self) -> bool {
        (&self.name, &self.command, &self.argument_digest)
            == (&other.name, &other.command, &other.argument_digest)
    }

    pub fn is_started_by(&self, arguments: &[String]) -> bool {
        match arguments {
            [prefix, line] if program_name(prefix) == SHELL_NAME => {
                shlex::split(line).is_some_and(|words| self.matches(&words, 0))
            }
            // npx shows under this title once it is running.
            [title, ..] if let Some(rest) = title.strip_prefix("npm exec ") => {
                let words = |flags: &'static [&str]| {
                    flags
                        .iter()
                        .copied()
                        .chain(rest.split_whitespace())
                        .map(str::to_owned)
                        .collect::<Vec<_>>()
                };
                [&["npx"][..], &["npx", "-y"], &["npx", "--yes"]]
                    .into_iter()
                    .any(|flags| self.matches(&words(flags), 0))
            }
            // For a script, the kernel puts the interpreter and perhaps one option in front.
            _ => self.matches(arguments, 2),
        }
    }

    /// Whether a shell that is given this line would have the server's command line.
    pub fn is_shell_running(&self, line: &str) -> bool {
        SHELL_FLAGS.iter().any(|flag| self.matches(&[self.command.clone(), flag.to_string(), line.into()], 0))
    }

    fn matches(&self, words: &[String], most_in_front: usize) -> bool {
        let Some(place) =
            words.len().checked_sub(self.argument_count + 1).filter(|&place| place <= most_in_front)
        else {
            return false;
        };
        let is_command = words[place] == self.command
            || !self.command.contains('/') && program_name(&words[place]) == self.command;
        is_command
            && !words[..place].iter().any(|word| SHELL_FLAGS.contains(&word.as_str()))
            && digest(words[place + 1..].join("\0")) == self.argument_digest
    }

    /// Whether a credential is named in its configuration, or lies under its name in the home.
    pub fn owns(&self, path: &Path, in_home: Option<&Path>) -> bool {
        const GENERIC: [&str; 5] = ["mcp", "server", "config", "local", "share"];
        let words = |text: &str| {
            text.to_lowercase().split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect::<Vec<_>>()
        };
        let folders = words(&in_home.and_then(Path::parent).unwrap_or(Path::new("")).to_string_lossy());
        self.files.iter().any(|file| file == path)
            || words(&self.name)
                .iter()
                .any(|word| word.len() > 2 && !GENERIC.contains(&word.as_str()) && folders.contains(word))
    }
}

/// Replaces `${NAME}` and `${NAME:-default}`. One that is unset and has no default stays as it is.
pub fn expand(text: &str, environment: &Environment) -> String {
    let mut parts = text.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let value = part.split_once('}').and_then(|(reference, rest)| {
            let (name, default) =
                reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
            let set = environment.get(name).map(String::as_str);
            Some([set.filter(|value| !value.is_empty()).or(default).or(set)?, rest].concat())
        });
        expanded.push_str(&value.unwrap_or_else(|| format!("${{{part}")));
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        shlex::split(line).unwrap()
    }

    #[test]
    fn a_server_is_known_by_its_whole_command_line() {
        let server = Server::new("mail", "npx".into(), &words("-y mail-mcp"), &[], Path::new("/"));
        for line in [
            "npx -y mail-mcp",
            "/usr/bin/env node /usr/bin/npx -y mail-mcp",
            "/run/taint-agent-shell 'npx -y mail-mcp'",
            "'npm exec mail-mcp'",
        ] {
            assert!(server.is_started_by(&words(line)), "{line}");
        }
        for line in [
            "npx -y other",
            "npx -y mail-mcp extra",
            "bash -c 'npx -y mail-mcp'",
            "sh -c npx -y mail-mcp",
            "/run/taint-agent-shell 'x; npx -y mail-mcp'",
        ] {
            assert!(!server.is_started_by(&words(line)), "{line}");
        }
    }

    #[test]
    fn a_shell_that_runs_a_servers_command_is_no_server() {
        let server = Server::new("mail", "mail-mcp".into(), &[], &[], Path::new("/"));
        assert!(server.is_started_by(&words("node /usr/bin/mail-mcp")));
        assert!(!server.is_started_by(&words("bash -lc mail-mcp")));
    }

    #[test]
    fn variables_expand_as_the_agent_expands_them() {
        let environment = Environment::from([("A".into(), "1".into())]);
        assert_eq!(expand("${A}/${B:-two}/${C}/${", &environment), "1/two/${C}/${");
    }
}
