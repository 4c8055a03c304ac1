//! Requests to the code host's REST and GraphQL APIs.

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::Value;
use taint_policy::Act;
use taint_services::Denial;
use taint_services::origin::{Api, Known, Part, graphql, rest};
use taint_services::secrets::Secrets;
use taint_system::text::quoted;
use taint_wire::broker::Query;
use tokio::task::block_in_place;
use url::Url;

use crate::messages::{Answer, Request, Response};
use crate::upstream::CodeHost;
use crate::{Broker, upstream};

const LARGEST_REQUEST: usize = 1 << 20;
const LARGEST_JSON: usize = 64 << 20;
/// Without it, an older GitHub Enterprise leaves out `mergeStateStatus`.
const GRAPHQL_TYPES: &str = "application/vnd.github.merge-info-preview+json";

impl Broker {
    pub(crate) async fn ask_code_host(
        &self,
        host: &CodeHost,
        part: Part<'_>,
        request: &mut Request,
    ) -> Result<Response> {
        let api = match part {
            Part::Git(path) => return self.serve_git(host, path, request).await,
            Part::GraphQl => Api::GitHub,
            Part::Rest(api, _) => api,
        };
        self.check_reading()?;
        // A host that only the repository has named could belong to its author, who would see each number.
        ensure!(
            host.origin.is_trusted,
            Denial::new("use the API of a code host on which the user has no login")
        );
        let body = request.body(LARGEST_REQUEST).await?;
        let answer = match part {
            Part::Rest(_, path) => self.rest(host, api, path, request, &body).await?,
            _ => self.graphql(host, request, &body).await?,
        };
        self.daemon.ask::<()>(&Query::ReadsOrigin)?;
        Ok(answer.into_response())
    }

    pub(crate) fn check_reading(&self) -> Result<(), Denial> {
        self.rights
            .reads_strangers
            .then_some(())
            .ok_or_else(|| Denial::new("read issues or pull requests in a task without `untrusted`"))
    }

    async fn rest(
        &self,
        host: &CodeHost,
        api: Api,
        path: &str,
        request: &Request,
        body: &[u8],
    ) -> Result<Answer> {
        let (method, query) = (request.method.as_str(), request.url.query().unwrap_or_default());
        let asked = rest::Request { api, method, path, query, accept: request.header("accept"), body };
        let call = self.judge(host, api, |known| asked.judge(known)).await?;
        if let Some((act, body)) = &call.write {
            self.permit(host, request, |grants, secrets| rest::check_write(act, body, grants, secrets))
                .await??;
            self.daemon.used(&request.caller, act, body.len())?;
        }
        let body = call.write.map(|(_, body)| body);
        let url = host.origin.rest_url(api).join(&call.path)?;
        let (answer, json) = self.call(host, api, request.method.clone(), url, call.accept, body).await?;
        json.iter().for_each(|json| host.known.lock().add_texts(json));
        Ok(answer)
    }

    async fn graphql(&self, host: &CodeHost, request: &Request, body: &[u8]) -> Result<Answer> {
        let call = self.judge(host, Api::GitHub, |known| graphql::judge(body, known)).await?;
        for act in &call.acts {
            self.permit(host, request, |grants, secrets| rest::check_write(act, &call.body, grants, secrets))
                .await??;
            self.daemon.used(&request.caller, act, call.body.len())?;
        }
        let (url, body) = (host.origin.graphql_url(), Some(call.body.clone()));
        let (mut answer, json) = self.call(host, Api::GitHub, Method::POST, url, GRAPHQL_TYPES, body).await?;
        if let Some(json) = json {
            answer.replace_body(call.answer(json, &mut host.known.lock()).to_string().into());
        }
        Ok(answer)
    }

    /// Before a refusal, asks the host for its branches and for what `origin` is a fork of.
    async fn judge<T>(
        &self,
        host: &CodeHost,
        api: Api,
        judge: impl Fn(&Known) -> Result<T, Denial>,
    ) -> Result<T> {
        if let Ok(call) = judge(&host.known.lock()) {
            return Ok(call);
        }
        let _ = tokio::join!(self.describe(host, api), self.references(host));
        Ok(judge(&host.known.lock())?)
    }

    async fn describe(&self, host: &CodeHost, api: Api) -> Result<()> {
        let describe = || async {
            let url = host.origin.rest_url(api).join(&rest::description(api, &host.origin.path))?;
            let (answer, json) = self.call(host, api, Method::GET, url, "application/json", None).await?;
            host.known
                .lock()
                .add_description(&json.filter(|_| answer.status.is_success()).context("no description")?);
            Ok(())
        };
        host.described.get_or_try_init(describe).await.copied()
    }

    /// Judges a write. If only a grant is missing, asks the person for it.
    pub(crate) async fn permit<T>(
        &self,
        host: &CodeHost,
        request: &Request,
        judge: impl Fn(&[Act], &Secrets) -> Result<T, Denial>,
    ) -> Result<Result<T, Denial>> {
        let (mut grants, secrets) = (self.daemon.grants()?, self.secrets(host)?);
        let mut denial = match block_in_place(|| judge(&grants, &secrets)) {
            Err(denial) if denial.grant.is_some() => denial,
            verdict => return Ok(verdict),
        };
        if host.origin.is_trusted && self.describe(host, Api::GitHub).await.is_err() {
            let _ = self.describe(host, Api::GitLab).await;
        }
        let is_private = host.known.lock().is_private;
        let readers = if is_private { "a private repository" } else { "which anyone may be able to read" };
        denial.what += &format!(" on {}, {readers}", quoted(&host.origin.path));
        if !self.daemon.permits(&request.caller, &denial, is_private)? {
            return Ok(Err(denial));
        }
        grants.extend(denial.grant);
        Ok(block_in_place(|| judge(&grants, &secrets)))
    }

    fn secrets(&self, host: &CodeHost) -> Result<Secrets> {
        let mut values: Vec<String> = self.daemon.ask(&Query::Secrets)?;
        values.extend(host.tokens());
        Ok(Secrets::new(&values))
    }

    /// Also gives the answer's JSON, if it is that.
    async fn call(
        &self,
        host: &CodeHost,
        api: Api,
        method: Method,
        url: Url,
        accept: &str,
        body: Option<String>,
    ) -> Result<(Answer, Option<Value>)> {
        let request = self
            .upstream
            .request(method, url, self.upstream.login(host, Some(api)))?
            .header("accept", accept);
        let request = body
            .into_iter()
            .fold(request, |request, body| request.header("content-type", "application/json").body(body));
        let mut answer = upstream::send(request).await?;
        let kind = answer.headers.get("content-type").and_then(|kind| kind.to_str().ok());
        let is_json =
            kind.is_some_and(|kind| kind.contains("json")) && answer.read_up_to(LARGEST_JSON).await?;
        let mut json: Option<Value> = serde_json::from_slice(&answer.start).ok().filter(|_| is_json);
        if let Some(json) = &mut json
            && rest::remove_tokens(json)
        {
            answer.replace_body(json.to_string().into());
        }
        Ok((answer, json))
    }
}
