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
            self.has_remote_servers |= !urls.is_empty();
            let logins = [&server["oauth"]["authServerMetadataUrl"], &server["oauth"]["tokenUrl"]];
            self.endpoints.extend(logins.iter().filter_map(|url| Endpoint::parse(url.as_str()?, false)));
            if let Some(command) = field("command").pop() {
                let folder = folder.join(field("cwd").concat());
                self.servers.push(Server::new(name, command, &field("args"), &field("env"), &folder));
            }
        }
    }

    /// Adds the hosts at which the remote servers' logins are renewed. `store` is the agent's JSON file of those logins.
    pub(crate) fn add_login_hosts(&mut self, store: &Path) {
        if self.has_remote_servers {
            let bytes = file::read_regular(store, LARGEST_FILE).unwrap_or_default();
            self.add_hosts_of_logins(&serde_json::from_slice(&bytes).unwrap_or_default());
        }
    }

    /// A login is an object that names one of the servers. Each agent has its own keys for the rest.
    fn add_hosts_of_logins(&mut self, stored: &Value) {
        let is_server = |url: &Value| {
            url.as_str()
                .and_then(|url| Endpoint::parse(url, true))
                .is_some_and(|it| self.endpoints.contains(&it))
        };
        if ["serverUrl", "server_url", "mcpServerUrl"].iter().any(|key| is_server(&stored[key])) {
            self.endpoints.extend(
                texts_in(stored)
                    .into_iter()
                    .filter(|text| text.starts_with("https://"))
                    .filter_map(|url| Endpoint::parse(url, false)),
            );
        } else {
            parts(stored).for_each(|part| self.add_hosts_of_logins(part));
        }
    }
}

fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    members(value).map(|(_, member)| member).chain(value.as_array().into_iter().flatten())
}

fn texts_in(value: &Value) -> Vec<&str> {
    value.as_str().into_iter().chain(parts(value).flat_map(texts_in)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_configured_servers_login_opens_its_hosts() {
        let login = |name: &str| json!({"serverUrl": format!("https://{name}.test/mcp"), "discoveryState": {"authorizationServerUrl": format!("https://auth.{name}.test")}});
        let store = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&store, json!({"mcpOAuth": {"a": login("used"), "b": login("old")}}).to_string())
            .unwrap();
        let mut setup = Setup::default();
        setup.add_servers(&json!({"used": {"url": "https://used.test/mcp"}}), "/".as_ref(), str::to_owned);
        setup.add_login_hosts(store.path());
        let hosts: Vec<_> = setup.endpoints.iter().map(|endpoint| endpoint.host.as_str()).collect();
        assert!(
            hosts.contains(&"auth.used.test") && !hosts.iter().any(|host| host.contains("old")),
            "{hosts:?}"
        );
    }
}
