//! git's smart HTTP protocol towards the session, and HTTP or ssh towards `origin`.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Method, StatusCode};
use taint_policy::Act;
use taint_services::Denial;
use taint_services::origin::Ssh;
use taint_services::origin::fetch::{self, References, Step};
use taint_services::origin::packets::Lines;
use taint_services::origin::push::{self, Push};
use taint_system::text::{plain, quoted, shell_word};
use taint_wire::broker::Query;
use tokio::io::AsyncWriteExt;

use tokio_util::io::ReaderStream;

use crate::messages::{Answer, Request, Response, typed};
use crate::upstream::CodeHost;
use crate::{Broker, upstream};

const FETCH: &str = "git-upload-pack";
const PUSH: &str = "git-receive-pack";
const LARGEST_FETCH_REQUEST: usize = 16 << 20;
const LARGEST_PUSH: usize = 256 << 20;
const LARGEST_LIST: usize = 128 << 20;
const CHUNK_BYTES: usize = 64 << 10;

fn reply(service: &str, kind: &str, body: impl Into<Bytes>) -> Response {
    typed(200, &format!("application/x-{service}-{kind}"), body)
}

impl Broker {
    pub(crate) async fn serve_git(
        &self,
        host: &CodeHost,
        path: &str,
        request: &mut Request,
    ) -> Result<Response> {
        let service = request.url.query().and_then(|query| query.strip_prefix("service="));
        match (request.method.as_str(), path, service) {
            ("GET", "info/refs", Some(FETCH)) => {
                ensure!(
                    request.header("git-protocol").contains("version=2"),
                    Denial::new("fetch from origin except by version 2 of git's protocol")
                );
                Ok(reply(FETCH, "advertisement", fetch::advertisement()))
            }
            ("GET", "info/refs", Some(PUSH)) => {
                Ok(reply(PUSH, "advertisement", push::advertisement(&self.references(host).await?)))
            }
            ("POST", FETCH, _) => self.serve_fetch(host, request).await,
            ("POST", PUSH, _) => self.serve_push(host, request).await,
            (method, ..) => bail!(Denial::new(format!("send {method} {} to origin", quoted(path)))),
        }
    }

    async fn serve_fetch(&self, host: &CodeHost, request: &mut Request) -> Result<Response> {
        let body = request.body(LARGEST_FETCH_REQUEST).await?;
        let step = fetch::judge(&body, &host.known.lock());
        let is_strangers = fetch::names_pull_requests(&body);
        let step = if is_strangers { self.check_reading().and(step) } else { step };
        if is_strangers && step.is_ok() {
            self.daemon.ask::<()>(&Query::ReadsOrigin)?;
        }
        let served = match step {
            Ok(Step::Answer(answer)) => Ok(reply(FETCH, "result", answer)),
            Ok(Step::List(command)) => {
                self.list(host, command).await.map(|(list, _)| reply(FETCH, "result", list))
            }
            Ok(Step::Download(command)) => self.download_pack(host, command).await,
            Err(denial) => {
                self.daemon.refused(&request.caller, &denial);
                return Ok(reply(FETCH, "result", fetch::error(&denial)));
            }
        };
        // git shows the body of no failed POST.
        Ok(served
            .unwrap_or_else(|error| reply(FETCH, "result", fetch::error(&format!("taint-agent: {error:#}")))))
    }

    async fn download_pack(&self, host: &CodeHost, command: String) -> Result<Response> {
        let mut answer = self.exchange(host, FETCH, vec![command.into()]).await?;
        answer
            .read_until(|start| {
                fetch::learn_boundary(start, &mut host.known.lock()) || start.len() > LARGEST_LIST
            })
            .await?;
        Ok(answer.into_response())
    }

    async fn list(&self, host: &CodeHost, command: String) -> Result<(Vec<u8>, References)> {
        let mut answer = self.exchange(host, FETCH, vec![command.into()]).await?;
        ensure!(answer.read_up_to(LARGEST_LIST).await?, "origin has too many references");
        let references = References::learn(&answer.start, &mut host.known.lock());
        self.daemon
            .ask::<()>(&Query::OnOrigin(references.tips.get("HEAD").cloned().into_iter().collect()))?;
        Ok((answer.start, references))
    }

    pub(crate) async fn references(&self, host: &CodeHost) -> Result<References> {
        Ok(self.list(host, fetch::list(false)).await?.1)
    }

    pub(crate) async fn tell_tip(self: Arc<Self>, mut daemon: impl Write) -> Result<()> {
        let references = self.references(self.code_host.as_ref().context("there is no origin")?).await?;
        Ok(daemon.write_all(references.tips.get("HEAD").context("origin is empty")?.as_bytes())?)
    }

    async fn serve_push(&self, host: &CodeHost, request: &mut Request) -> Result<Response> {
        let _turn = host.pushing.lock().await;
        let body = request.body(LARGEST_PUSH).await?;
        let push = Push::parse(&body)?;
        if push.is_empty() {
            return Ok(reply(PUSH, "result", ""));
        }
        let references = self.references(host).await?;
        let judge = |grants: &[_], secrets: &_| {
            push.judge(&references, grants, secrets, &mut host.pushed.lock(), &mut host.known.lock())
        };
        match self.permit(host, request, judge).await? {
            Ok(commands) => {
                self.daemon.used(&request.caller, &Act::Push, body.len())?;
                self.daemon.ask::<()>(&Query::OnOrigin(push.tips()))?;
                Ok(self
                    .exchange(host, PUSH, vec![commands.into(), body.slice_ref(push.pack)])
                    .await?
                    .into_response())
            }
            Err(denial) => {
                self.daemon.refused(&request.caller, &denial);
                Ok(reply(PUSH, "result", push.refusal(&denial)))
            }
        }
    }

    /// Sends one of git's requests to `origin`.
    async fn exchange(&self, host: &CodeHost, service: &str, parts: Vec<Bytes>) -> Result<Answer> {
        if let Some(ssh) = &host.origin.ssh {
            ensure!(
                self.rights.has_logins,
                Denial::new("use the user's ssh key in a task without `private`")
            );
            return self.exchange_by_ssh(ssh, service, parts).await;
        }
        let url =
            format!("{}/{service}", host.git_url.get_or_try_init(|| self.locate(host)).await?).parse()?;
        let request = self.upstream.request(Method::POST, url, self.upstream.login(host, None))?;
        let request = request
            .header("content-type", format!("application/x-{service}-request"))
            .header("git-protocol", "version=2");
        let request = request
            .header("accept", format!("application/x-{service}-result"))
            .header("accept-encoding", "identity");
        let length: usize = parts.iter().map(Bytes::len).sum();
        let body = reqwest::Body::wrap_stream(stream::iter(parts).map(anyhow::Ok));
        let answer = upstream::send(request.header("content-length", length).body(body)).await?;
        ensure!(answer.status.is_success(), "origin answered {}", answer.status);
        Ok(answer)
    }

    /// A host redirects this first request for a repository that has been renamed.
    async fn locate(&self, host: &CodeHost) -> Result<String> {
        let (url, first_request) = (host.origin.git_url(), format!("/info/refs?service={FETCH}"));
        let request = self.upstream.request(
            Method::GET,
            format!("{url}{first_request}").parse()?,
            self.upstream.login(host, None),
        )?;
        let response =
            request.header("git-protocol", "version=2").send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "origin answered {}", response.status());
        let found = response
            .url()
            .as_str()
            .strip_suffix(&first_request)
            .filter(|_| response.url().origin() == url.origin());
        found.map(str::to_owned).context("origin has moved to another host")
    }

    async fn exchange_by_ssh(&self, ssh: &Ssh, service: &str, parts: Vec<Bytes>) -> Result<Answer> {
        let mut command = tokio::process::Command::from(self.upstream.settings.command("ssh"));
        command
            .args(["-oBatchMode=yes", "-oSendEnv=GIT_PROTOCOL"])
            .env("GIT_PROTOCOL", "version=2")
            .args(&ssh.arguments);
        // Code hosts expect the quotes that git always sends.
        let path = if ssh.path.contains('\'') { shell_word(&ssh.path) } else { format!("'{}'", ssh.path) };
        let mut process = command
            .arg(format!("{service} {path}"))
            .stdin(Stdio::piped())
            .spawn()
            .context("cannot run ssh")?;
        let (mut input, output) =
            process.stdin.take().zip(process.stdout.take()).context("ssh has no pipes")?;
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, format!("application/x-{service}-result").parse()?)]);
        let chunks = ReaderStream::with_capacity(output, CHUNK_BYTES).boxed();
        let mut answer = Answer { status: StatusCode::OK, headers, chunks, start: Vec::new() };
        // Over ssh the server speaks first, and the client has had that part from us.
        let is_greeted = |start: &[u8]| {
            let mut lines = Lines::new(start);
            start.ends_with(b"0000") && lines.by_ref().count() > 0 && lines.is_flushed
        };
        if answer.read_until(is_greeted).await? {
            bail!(
                "ssh: {}",
                plain(String::from_utf8_lossy(&process.wait_with_output().await?.stderr).trim())
            );
        }
        let greeting = std::mem::take(&mut answer.start);
        ensure!(
            service == PUSH || Lines::new(&greeting).next() == Some("version 2"),
            "origin does not speak version 2 of git's protocol over ssh"
        );
        tokio::spawn(async move {
            for part in parts {
                input.write_all(&part).await?;
            }
            drop(input);
            process.wait_with_output().await
        });
        Ok(answer)
    }
}
