//! The daemon's health, and the same in Prometheus's text format.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;
use taint_agents::{Wiring, claude};
use taint_rules::State;
use taint_system::paths::{own_binary, shell_prefix};
use taint_wire::protocol::Health;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::reload::administrators_policy;
use super::{Daemon, blocking};

const MOST_SCRAPES_AT_ONCE: usize = 8;
const LONGEST_SCRAPE: Duration = Duration::from_secs(5);

/// Each sample is its labels and its value.
fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String =
        samples.into_iter().map(|(labels, value)| format!("taint_agent_{name}{labels} {value}\n")).collect();
    format!("# HELP taint_agent_{name} {help}\n# TYPE taint_agent_{name} {kind}\n{samples}")
}

pub fn flag(name: &str, help: &str, is_set: bool) -> String {
    family(name, help, [(String::new(), is_set.into())])
}

pub const UP_HELP: &str = "Whether the daemon answers.";

impl Daemon {
    pub(super) fn health(&self) -> Result<Health> {
        let socket = &self.paths.socket;
        let is_hook_installed = claude::settings::is_managed(&Wiring {
            binary: &own_binary()?,
            socket,
            shell: &shell_prefix(socket),
        });
        let (policy, totals) = (administrators_policy(), self.shared.audit.totals());
        let is_audit_only = policy.as_ref().is_ok_and(|policy| policy.audit_only());
        let states: Vec<_> =
            self.registry.all_running().iter().map(|running| running.session.last_state()).collect();
        let sessions = [State::Clean, State::Guarded, State::Restricted].map(|state| {
            (format!("{{state=\"{state}\"}}"), states.iter().filter(|other| **other == state).count() as u64)
        });
        let by = |label: &str, values: [&str; 2]| {
            values.map(|value| format!("{{{label}=\"{value}\"}}")).into_iter()
        };
        let about = format!(
            "{{version=\"{}\",backend=\"{}\"}}",
            env!("CARGO_PKG_VERSION"),
            self.mechanisms().backend()
        );
        let metrics = [
            flag("up", UP_HELP, true),
            family("info", "The version, and the backend that new sessions get.", [(about, 1)]),
            flag(
                "enforcement_proven",
                "Whether the kernel refused the daemon's probes when it started.",
                self.kernel.is_ok(),
            ),
            flag(
                "hook_installed",
                "Whether Claude Code's managed settings hold the hooks.",
                is_hook_installed,
            ),
            flag("policy_valid", "Whether the administrator's policy files compile.", policy.is_ok()),
            flag("audit_only", "Whether the administrator's policy only records.", is_audit_only),
            family("sessions", "Running sessions.", sessions),
            family(
                "refusals_total",
                "Refusals, other than routine ones.",
                by("enforced", ["false", "true"]).zip(totals.refusals),
            ),
            family(
                "questions_total",
                "Questions that were put to a person.",
                by("answer", ["no", "yes"]).zip(totals.answers),
            ),
        ];
        Ok(Health {
            is_hook_installed,
            is_audit_only,
            policy_problem: policy.err().map(|error| format!("{error:#}")),
            metrics: metrics.concat(),
        })
    }
}

pub async fn serve(daemon: Arc<Daemon>, listener: TcpListener) {
    let room = Arc::new(Semaphore::new(MOST_SCRAPES_AT_ONCE));
    while let Ok(turn) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(LONGEST_SCRAPE).await;
            continue;
        };
        let daemon = daemon.clone();
        let service = service_fn(move |_| {
            let daemon = daemon.clone();
            async move {
                let response = Response::builder().header(header::CONTENT_TYPE, "text/plain; version=0.0.4");
                anyhow::Ok(response.body(blocking(move || daemon.health()).await??.metrics)?)
            }
        });
        tokio::spawn(async move {
            let connection =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            drop((tokio::time::timeout(LONGEST_SCRAPE, connection).await, turn));
        });
    }
}
