//! The parts of configuration that all agents write alike.

use std::path::Path;

use serde_json::Value;
use taint_system::file;
use taint_system::process::Environment;

use crate::event::strings;
use crate::setup::{Endpoint, Server, Setup};

pub const LARGEST_FILE: u64 = 16 << 20;

pub fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The variables in a `.env` file that fit on one line.
pub fn dotenv(path: &Path) -> Environment {
    let bytes = file::read_regular(path, LARGEST_FILE).unwrap_or_default();
    let variable = |line: &str| {
        let words = shlex::split(line)?;
        let (name, value) = words.iter().find(|word| *word != "export")?.split_once('=')?;
        Some((name.into(), value.into()))
    };
    String::from_utf8_lossy(&bytes).lines().filter_map(variable).collect()
}

impl Setup {
    /// Adds a table of MCP servers. `expand` fills in variables as the agent does.
    pub(crate) fn add_servers(&mut self, servers: &Value, folder: &Path, expand: impl Fn(&str) -> String) {
        for (name, server) in members(servers) {
            let field = |name: &str| strings(&server[name]).map(&expand).collect::<Vec<_>>();
            let urls = [field("url"), field("httpUrl")].concat();
            self.endpoints.extend(urls.iter().filter_map(|url| Endpoint::parse(url, true)));
            if let Some(command) = field("command").pop() {
                let folder = folder.join(field("cwd").concat());
                self.servers.push(Server::new(name, command, &field("args"), &field("env"), &folder));
            }
        }
    }
}
