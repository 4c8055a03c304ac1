//! Tells which grants open far more than they name.

use std::net::IpAddr;
use std::path::Path;

use taint_agents::Agent;
use taint_agents::setup::Invocation;
use taint_policy::Destination;
use taint_services::settings::Settings;
use taint_system::process::own_environment;

/// The destinations that lead on to anywhere on this machine, each with what it is.
pub struct WideGrants(Vec<(Destination, &'static str)>);

impl WideGrants {
    pub fn here(home: &Path, folder: &Path) -> Self {
        let environment = own_environment();
        let invocation = Invocation { arguments: &[], environment: &environment, folder, home };
        let endpoints = [Agent::Claude, Agent::Codex, Agent::Gemini]
            .into_iter()
            .flat_map(|agent| agent.setup(&invocation).endpoints);
        let models: Vec<_> =
            endpoints.filter(|it| it.streams).map(|it| (it.host, it.port, "a model's host")).collect();
        let proxies = Settings { home: home.into(), workspace: folder.into(), environment }.proxies();
        let proxies = proxies.into_iter().map(|proxy| (proxy.front.host, proxy.front.port, "a proxy"));
        let written = |host: String| {
            if host.parse::<IpAddr>().is_ok_and(|it| it.is_ipv6()) { format!("[{host}]") } else { host }
        };
        Self(
            proxies
                .chain(models)
                .filter_map(|(host, port, what)| {
                    Some((format!("{}:{port}", written(host)).parse().ok()?, what))
                })
                .collect(),
        )
    }

    pub fn opened_by(&self, grant: &Destination) -> Option<&'static str> {
        grant.relay().or_else(|| self.0.iter().find(|(wide, _)| grant.includes(wide)).map(|(_, what)| *what))
    }
}
