//! One connection through the gateway: learn which host the client wants, then connect and relay.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use taint_wire::refusal::Target;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::tcp::ReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::valve::Valve;
use crate::{Caller, Identify, http, resolve, tls};

/// On these ports one address serves many sites, so a connection has to say which it wants.
const WEB_PORTS: [u16; 2] = [80, 443];
/// After this, a silent client is taken to be waiting for the server's greeting.
const GREETING_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 128 << 10;
const MOST_CONNECTIONS_A_SESSION: usize = 1024;

type Client<'a> = BufReader<ReadHalf<'a>>;

/// How the client began.
enum Opening {
    Tls {
        hello: Vec<u8>,
        host: String,
    },
    Http(http::Head),
    /// Another protocol, which goes by address.
    Other,
}

pub async fn serve(listener: TcpListener, identify: Identify) {
    loop {
        let Ok((mut client, source)) = listener.accept().await else {
            tokio::time::sleep(GREETING_PAUSE).await;
            continue;
        };
        let identify = identify.clone();
        tokio::spawn(async move {
            let caller =
                tokio::task::spawn_blocking(move || identify(source, libc::IPPROTO_TCP)).await.ok().flatten();
            let relayed = async { relay(&caller.context("not from a session")?, &mut client).await };
            if let Err(error) = relayed.await {
                tracing::debug!("gateway: {error:#}");
                // A reset, so that the client does not take it for a finished reply.
                let _ = client.set_zero_linger();
            }
        });
    }
}

async fn relay(caller: &Caller, client: &mut TcpStream) -> Result<()> {
    let mut narrowing = caller.session.narrowing();
    let times_narrowed = *narrowing.borrow_and_update();
    ensure!(caller.session.gateway_connections() <= MOST_CONNECTIONS_A_SESSION, "too many connections");
    client.set_nodelay(true)?;
    let (reader, mut to_client) = client.split();
    let mut from_client = BufReader::with_capacity(BUFFER_BYTES, reader);
    let is_silent = !WEB_PORTS.contains(&caller.wanted.port())
        && timeout(GREETING_PAUSE, from_client.fill_buf()).await.is_err();
    let opening = if is_silent {
        None
    } else {
        Some(timeout(LONGEST_SILENCE, read_opening(caller, &mut from_client)).await??)
    };

    let host = opening.as_ref().and_then(Opening::host).map(str::to_owned);
    let (host, mut server) = connect(caller, host).await?;
    server.set_nodelay(true)?;
    let (reader, to_server) = server.split();
    let mut to_server = Valve::new(to_server, caller, &host, times_narrowed);
    let upload = async {
        let opening = match opening {
            Some(opening) => opening,
            None => read_opening(caller, &mut from_client).await?,
        };
        send(caller, opening, &mut from_client, &mut to_server).await?;
        Ok(to_server.shutdown().await?)
    };
    let download = async {
        copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, reader), &mut to_client).await?;
        anyhow::Ok(to_client.shutdown().await?)
    };
    let revoked = async {
        while narrowing.changed().await.is_ok() {
            let host = host.clone();
            if !caller.blocking(move |caller| caller.still_reaches(&host)).await? {
                break;
            }
        }
        bail!("the grant has ended")
    };
    tokio::select! {
        biased;
        ended = revoked => ended,
        relayed = async { tokio::try_join!(upload, download) } => relayed.map(drop),
    }
}

impl Opening {
    fn host(&self) -> Option<&str> {
        match self {
            Self::Tls { host, .. } | Self::Http(http::Head { host, .. }) => Some(host),
            Self::Other => None,
        }
    }
}

/// Reads as far as the host's name, and checks it.
async fn read_opening(caller: &Caller, client: &mut Client<'_>) -> Result<Opening> {
    let first = client.fill_buf().await?;
    let is_web = WEB_PORTS.contains(&caller.wanted.port());
    ensure!(!(is_web && first.is_empty()), "the client sent nothing");
    let opening = if first.first() == Some(&tls::HANDSHAKE_RECORD) {
        tls::read_hello(client).await.ok().and_then(|(hello, host)| Some(Opening::Tls { hello, host: host? }))
    } else if is_web || http::looks_like_request(first) {
        http::read_head(client).await.ok().flatten().map(Opening::Http)
    } else {
        Some(Opening::Other)
    };
    let Some(opening) = opening else { return refuse_nameless(caller).await };
    if let Some(host) = opening.host() {
        check_host(caller, host).await?;
    }
    Ok(opening)
}

async fn check_host(caller: &Caller, host: &str) -> Result<()> {
    let host = host.to_owned();
    ensure!(
        caller.blocking(move |caller| caller.admits(&host, Some(caller.wanted.port()))).await?,
        "the host is not granted"
    );
    Ok(())
}

async fn refuse_nameless<T>(caller: &Caller) -> Result<T> {
    caller.blocking(|caller| caller.refuse(Target::Address { address: caller.wanted })).await?;
    bail!("the connection does not say which host it is for")
}

/// Gives the name that lets the connection through. It never goes to an address of the client's
/// choosing, unless we have seen the name resolve to it.
async fn connect(caller: &Caller, host: Option<String>) -> Result<(String, TcpStream)> {
    let known = caller.blocking(|caller| caller.session.names_at(caller.role, caller.wanted)).await?;
    let known = known.into_iter().find(|name| host.as_ref().is_none_or(|host| host == name));
    if let Some(name) = &known
        && let Ok(server) = TcpStream::connect(caller.wanted).await
    {
        return Ok((name.clone(), server));
    }
    // The client takes itself to be connected, so it will not try the name's other addresses.
    let Some(host) = known.or(host) else { return refuse_nameless(caller).await };
    let name = host.clone();
    let addresses = caller.blocking(move |caller| resolve(&caller.session, caller.role, &name)).await??;
    let addresses: Vec<_> =
        addresses.into_iter().map(|ip| SocketAddr::new(ip, caller.wanted.port())).collect();
    Ok((host, TcpStream::connect(addresses.as_slice()).await?))
}

async fn send(
    caller: &Caller,
    opening: Opening,
    client: &mut Client<'_>,
    server: &mut Valve<'_>,
) -> Result<()> {
    match opening {
        Opening::Tls { hello, .. } => server.write_all(&hello).await?,
        Opening::Http(mut head) => loop {
            http::forward(&head, client, server).await?;
            let Some(next) = http::read_head(client).await? else { return Ok(()) };
            if next.host != head.host {
                check_host(caller, &next.host).await?;
            }
            head = next;
        },
        Opening::Other => send_first_line(caller, client, server).await?,
    }
    Ok(copy_buf(client, server).await.map(drop)?)
}

/// A request that trickles in must not pass for another protocol. It is cut before its Host header.
async fn send_first_line(caller: &Caller, client: &mut Client<'_>, server: &mut Valve<'_>) -> Result<()> {
    const LONGEST_LINE: usize = 64 << 10;
    let mut seen = Vec::new();
    while seen.len() < LONGEST_LINE && !seen.trim_ascii_start().iter().any(|byte| b"\n\0".contains(byte)) {
        let more = client.fill_buf().await?;
        if more.is_empty() {
            break;
        }
        seen.extend(more);
        if http::looks_like_request(&seen) {
            return refuse_nameless(caller).await;
        }
        server.write_all(more).await?;
        let length = more.len();
        client.consume(length);
    }
    Ok(())
}
