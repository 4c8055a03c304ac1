//! The broker: the process that serves one session's services. It has the user's rights and logins, and lies
//! outside the session.
//!
//! The gateway hands it connections. It ends their TLS, has `taint-services` judge each request, and sends
//! the request that comes of that.

mod api;
mod authority;
mod daemon;
mod git;
mod messages;
mod registries;
mod signing;
mod upstream;

use std::convert::Infallible;
use std::io::{self, BufReader, Cursor};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, setrlimit};
use taint_policy::{Service, ServiceRights};
use taint_services::project::{GitSettings, Project, Signing};
use taint_services::registry::Registries;
use taint_services::settings::{Login, Settings};
use taint_services::stand_ins::Makings;
use taint_services::trust::Authorities;
use taint_services::{Denial, front_of};
use taint_system::text::quoted;
use taint_system::{delegate, lines};
use taint_wire::audit::Use;
use taint_wire::broker::{Briefing, Front, Handover, ORIGIN_TIP_HOST, Query, Ready, SIGNING_HOST};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::authority::Authority;
use crate::daemon::Daemon;
use crate::messages::{Request, Response};
use crate::upstream::{CodeHost, Upstream};

const LARGEST_DRAINED: usize = 8 << 20;
const MOST_MEMORY: u64 = 3 << 30;

struct Broker {
    daemon: Daemon,
    rights: ServiceRights,
    upstream: Upstream,
    fronts: Vec<Front>,
    registries: Mutex<Registries>,
    /// Held while leads are followed.
    search: tokio::sync::Mutex<()>,
    logins: Vec<Login>,
    code_host: Option<CodeHost>,
    signing: Option<Signing>,
    /// Held while a signing program runs.
    signer: tokio::sync::Mutex<()>,
}

/// The process's whole life. It ends when the daemon closes its standard output.
pub fn serve() -> Result<()> {
    let mut link = BufReader::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    delegate::become_user(&mut link)?;
    setrlimit(Resource::Data, Rlimit { current: Some(MOST_MEMORY), maximum: Some(MOST_MEMORY) })?;
    let Briefing { home, workspace, environment, rights, folder, has_java, signer, project } =
        lines::receive(&mut link)?.context("there is no briefing")?;
    let settings = Settings { home, workspace, environment };
    let git = GitSettings::read(&settings);
    let mut project: Project =
        project.map_or_else(|| Ok(Project::read(&settings, &git)), |saved| serde_json::from_str(&saved))?;
    let (saved, pinned) =
        (serde_json::to_string(&project)?, project.origin.as_ref().map(|origin| origin.pinned()));
    project.keep_only(&rights.services);
    let git = project.vet(git);

    let signing_front = project.signing.iter().map(|_| Front { host: SIGNING_HOST.into(), port: 80 });
    let fronts: Vec<_> = project.fronts().into_iter().chain(signing_front).collect();
    let (authority, trusted) = (Authority::new(&fronts)?, Authorities::of_user(&settings, &git));
    let makings = Makings {
        settings: &settings,
        project: &project,
        trusted: &trusted,
        authority: &authority.certificate,
        folder: &folder,
        has_java,
        signer: &signer,
    };
    let ready = Ready {
        project: saved,
        origin: pinned.filter(|_| rights.services.contains(&Service::Origin)),
        fronts: fronts.clone(),
        proxies: settings.proxies(),
        ports: project.ports.clone(),
        stand_ins: makings.stand_ins(),
        placeholders: makings.placeholders(),
    };
    lines::send(link.get_ref(), &ready)?;

    let broker = Arc::new(Broker {
        daemon: Daemon::new(link),
        logins: if rights.has_logins { settings.registry_logins() } else { Vec::new() },
        code_host: project.origin.map(CodeHost::new),
        upstream: Upstream::new(settings, git, trusted, rights.has_logins),
        registries: Mutex::new(project.registries),
        signing: project.signing,
        search: Default::default(),
        signer: Default::default(),
        fronts,
        rights,
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    while let Some((handover, start, socket)) = Handover::receive(io::stdout())? {
        if handover.front.host == ORIGIN_TIP_HOST {
            runtime.spawn(broker.clone().tell_tip(socket));
        } else {
            runtime.spawn(broker.clone().connection(handover, start, socket, authority.acceptor.clone()));
        }
    }
    runtime.shutdown_background();
    Ok(())
}

impl Broker {
    /// `start` is what the gateway has read from the socket.
    async fn connection(
        self: Arc<Self>,
        caller: Handover,
        start: Vec<u8>,
        socket: std::net::TcpStream,
        acceptor: TlsAcceptor,
    ) -> Result<()> {
        let (reader, writer) = TcpStream::from_std(socket)?.into_split();
        let counts = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        let counter = |side: usize| {
            let counts = counts.clone();
            move |bytes: &[u8]| _ = counts[side].fetch_add(bytes.len() as u64, Ordering::Relaxed)
        };
        let stream = tokio::io::join(
            InspectReader::new(Cursor::new(start).chain(reader), counter(0)),
            InspectWriter::new(writer, counter(1)),
        );
        let (program, destination, broker) = (caller.program.clone(), caller.front.to_string(), self.clone());
        let served = if caller.is_tls {
            broker.converse(caller, acceptor.accept(stream).await?).await
        } else {
            broker.converse(caller, stream).await
        };
        let [bytes_sent, bytes_received] = counts.each_ref().map(|count| count.load(Ordering::Relaxed));
        served.and(self.daemon.ask(&Query::Used(Use {
            program,
            destination,
            count: 0,
            bytes_sent,
            bytes_received,
        })))
    }

    async fn converse(
        self: Arc<Self>,
        caller: Handover,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<()> {
        let service = service_fn(|request| {
            let (broker, caller) = (self.clone(), caller.clone());
            async move { Ok::<_, Infallible>(broker.respond(caller, request).await) }
        });
        let server = auto::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(stream), service).await.map_err(anyhow::Error::from_boxed)
    }

    async fn respond(&self, caller: Handover, request: hyper::Request<Incoming>) -> Response {
        let Ok(mut request) = Request::new(caller, request) else {
            return messages::plain(400, "taint-agent: the address cannot be read");
        };
        match self.route(&mut request).await.map_err(anyhow::Error::downcast::<Denial>) {
            Ok(response) => response,
            Err(Ok(denial)) => {
                self.daemon.refused(&request.caller, &denial);
                // A client that is still sending would see only a reset.
                let _ = request.body(LARGEST_DRAINED).await;
                messages::refusal(&request, &denial)
            }
            Err(Err(error)) => messages::plain(502, format!("taint-agent: {error:#}\n")),
        }
    }

    async fn route(&self, request: &mut Request) -> Result<Response> {
        let url = request.url.clone();
        let front = front_of(&url).filter(|front| self.fronts.contains(front));
        let front = front.ok_or_else(|| Denial::new(format!("connect to {}", quoted(url.authority()))))?;
        if let Some(signing) = self.signing.as_ref().filter(|_| front.host == SIGNING_HOST) {
            return self.sign(signing, request).await;
        }
        let is_registry = !self.registries.lock().at(&url).is_empty();
        let part = self.code_host.as_ref().and_then(|host| Some((host, host.origin.part(&url)?)));
        // A code host can be a registry too, below its API's address.
        match part.filter(|_| !self.registries.lock().holds(&url)) {
            Some((host, part)) => self.ask_code_host(host, part, request).await,
            None if is_registry => self.download(request).await,
            None => {
                Err(Denial::new(format!("use {} on {}, which is not origin", quoted(url.path()), front.host))
                    .into())
            }
        }
    }
}
