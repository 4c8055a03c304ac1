//! Downloads from package registries.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use reqwest::Method;
use taint_policy::Service;
use taint_services::Denial;
use taint_services::registry::{self, Download, Registry, Verdict};
use taint_services::secrets::Secrets;
use taint_services::settings::login_for;
use taint_wire::broker::Query;
use tokio::time::{Instant, timeout};

use crate::messages::{self, Answer, Request, Response};
use crate::{Broker, upstream};

/// A larger answer is passed on, but nothing is learnt from it.
const LARGEST_LESSON: usize = 256 << 20;
/// How long an unknown name is looked for among the dependencies of the known ones.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const LEAD_PATIENCE: Duration = Duration::from_secs(10);
const LEADS_AT_ONCE: usize = 16;
/// Asks for the short form of an npm index. Other registries pass over it.
const SHORT_FORM: &str = "application/vnd.npm.install-v1+json";

impl Broker {
    pub(crate) async fn download(&self, request: &Request) -> Result<Response> {
        let (mut grants, deadline) = (None, Instant::now() + SEARCH_TIME);
        loop {
            let verdict = self.registries.lock().judge(
                request.method.as_str(),
                &request.url,
                grants.as_deref().unwrap_or_default(),
            );
            match verdict {
                Verdict::Fetch(download) => {
                    return Ok(self.fetch(&download, request.header("accept")).await?.into_response());
                }
                Verdict::LearnFirst(download) => {
                    let answer = self.fetch(&download, SHORT_FORM).await?;
                    if !answer.status.is_success() {
                        return Ok(answer.into_response());
                    }
                }
                Verdict::Answer(status, body) => return Ok(messages::plain(status, body)),
                Verdict::Unknown(..) if grants.is_none() => grants = Some(self.daemon.grants()?),
                Verdict::Unknown(registry, _)
                    if Instant::now() < deadline && self.follow_leads(&registry).await => {}
                Verdict::Unknown(registry, denial)
                    if self.permits_package(request, &registry, &denial)? =>
                {
                    grants.get_or_insert_default().extend(denial.grant)
                }
                Verdict::Unknown(_, denial) | Verdict::Refuse(denial) => return Err(denial.into()),
            }
        }
    }

    fn permits_package(&self, request: &Request, registry: &Registry, denial: &Denial) -> Result<bool> {
        let secrets = Secrets::new(&self.daemon.ask::<Vec<String>>(&Query::Secrets)?);
        // A Go module's name leads the proxy to any host.
        Ok(!secrets.are_in(denial.what.as_bytes())
            && self.daemon.permits(&request.caller, denial, registry.service != Service::Go)?)
    }

    /// Returns whether anything new may have been learnt.
    async fn follow_leads(&self, registry: &Registry) -> bool {
        // Another request may be reading the very answer that names this one's package.
        let Ok(_turn) = self.search.try_lock() else {
            drop(self.search.lock().await);
            return true;
        };
        let leads = self.registries.lock().leads(registry, LEADS_AT_ONCE);
        !join_all(leads.iter().map(|lead| timeout(LEAD_PATIENCE, self.fetch(lead, SHORT_FORM))))
            .await
            .is_empty()
    }

    async fn fetch(&self, download: &Download, accept: &str) -> Result<Answer> {
        let request = self.upstream.request(
            Method::GET,
            download.url.clone(),
            login_for(&self.logins, &download.url),
        )?;
        let request = request.header("accept", download.registry.accept(accept));
        let mut answer = upstream::send(if download.teaches {
            request
        } else {
            request.header("accept-encoding", "identity")
        })
        .await?;
        if download.teaches && answer.status.is_success() {
            let is_whole = answer.read_up_to(LARGEST_LESSON).await?;
            self.registries.lock().learn(download, if is_whole { &answer.start } else { &[] });
            registry::for_client(download, &answer.start)
                .into_iter()
                .for_each(|body| answer.replace_body(body));
        }
        Ok(answer)
    }
}
