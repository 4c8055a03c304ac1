//! One connection through the gateway: learn which host the client wants, then connect and relay.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use taint_session::Ways;
use taint_wire::audit::Use;
use taint_wire::broker::{Front, Handover};
use taint_wire::refusal::Target;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use crate::http::Form;
use crate::valve::Valve;
use crate::{Caller, Identify, http, proxy, resolve, tls};

/// On these ports one address serves many sites, so a connection has to say which it wants.
const WEB_PORTS: [u16; 2] = [80, 443];
/// After this, a silent client is taken to be waiting for the server's greeting.
const GREETING_PAUSE: Duration = Duration::from_millis(100);
/// For a client to say what it wants, and for a server to answer. A wait for the person does not count.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 128 << 10;
const MOST_CONNECTIONS_A_SESSION: usize = 1024;

type Client<'a> = BufReader<ReadHalf<'a>>;

/// How the client began.
enum Opening {
    Tls {
        hello: Vec<u8>,
        host: Option<String>,
    },
    Http(http::Head),
    /// Another protocol, which goes by address.
    Other,
}

/// A connection whose server has been reached.
struct Begun {
    /// With the port that it wants on `host`.
    caller: Caller,
    /// None if the server speaks first.
    opening: Option<Opening>,
    host: String,
    server: TcpStream,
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
    let begun = begin(caller, &mut from_client, &mut to_client).await?;
    let Some(Begun { caller, opening, host, mut server }) = begun else { return Ok(()) };
    let caller = &caller;
    server.set_nodelay(true)?;
    let (reader, to_server) = server.split();
    let mut to_server = Valve::new(to_server, caller, &host, times_narrowed);
    let (destination, mut bytes_received) = (format!("{host}:{}", caller.wanted.port()), 0);
    caller.record(Use { destination: destination.clone(), count: 1, ..Use::default() }).await?;
    let reader = InspectReader::new(reader, |bytes| bytes_received += bytes.len() as u64);
    let upload = async {
        let opening = match opening {
            Some(opening) => opening,
            None => {
                let opening = read_opening(caller, &mut from_client, false).await?;
                check_opening(caller, &opening).await?;
                opening
            }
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
    let relayed = tokio::select! {
        biased;
        ended = revoked => ended,
        relayed = async { tokio::try_join!(upload, download) } => relayed.map(drop),
    };
    relayed.and(
        caller
            .record(Use { destination, bytes_sent: to_server.sent, bytes_received, ..Use::default() })
            .await,
    )
}

/// None if nothing is left to do: the broker has the connection, or the client has been told why not.
async fn begin(
    caller: &Caller,
    client: &mut Client<'_>,
    to_client: &mut WriteHalf<'_>,
) -> Result<Option<Begun>> {
    let Ways { fronts, proxies } = caller.blocking(|caller| caller.session.ways(caller.role)).await?;
    let (mut caller, wanted) = (caller.clone(), caller.wanted);
    let is_wanted =
        |front: &Front, addresses: &[IpAddr]| front.port == wanted.port() && addresses.contains(&wanted.ip());
    let Some((proxy, _)) = proxies.iter().find(|(proxy, addresses)| is_wanted(&proxy.front, addresses))
    else {
        let fronts: Vec<_> = fronts
            .iter()
            .filter(|(front, addresses)| is_wanted(front, addresses))
            .map(|(front, _)| front)
            .collect();
        let aliased = caller.blocking(move |caller| caller.session.name_behind(wanted.ip())).await?;
        if let Some(name) = &aliased {
            caller.await_answer(name, wanted.port()).await?;
            check_host(&caller, name).await?;
        }
        let opening = await_opening(&caller, client, !fronts.is_empty()).await?;
        let host = opening.as_ref().and_then(Opening::host).map(str::to_owned);
        let named = host.clone().unwrap_or_else(|| wanted.ip().to_string());
        if let Some((front, opening)) = fronts
            .into_iter()
            .find(|front| front.host == named.trim_matches(['[', ']']))
            .zip(opening.as_ref())
        {
            return hand_over(&caller, front, opening, client).await.map(|()| None);
        }
        if let Some(opening) = &opening {
            check_opening(&caller, opening).await?;
        }
        let (host, server) = connect(&caller, host.or(aliased)).await?;
        return Ok(Some(Begun { caller, opening, host, server }));
    };

    let Some(head) = timeout(LONGEST_SILENCE, http::read_any_head(client))
        .await?
        .ok()
        .flatten()
        .filter(|head| head.form != Form::Direct)
    else {
        return refuse_nameless(&caller).await;
    };
    let asked = Front { host: head.host.clone(), port: proxy::port_of(&head) };
    caller.wanted.set_port(asked.port);
    let is_front = fronts.iter().any(|(front, _)| *front == asked);
    if !is_front && !proxy::check(&caller, &head, to_client).await? {
        return Ok(None);
    }
    let is_tunnel = head.form == Form::Tunnel;
    let opening = if is_tunnel {
        to_client.write_all(proxy::TUNNEL_IS_OPEN).await?;
        await_opening(&caller, client, is_front).await?
    } else {
        Some(Opening::Http(head))
    };
    match &opening {
        Some(opening) if is_front => return hand_over(&caller, &asked, opening, client).await.map(|()| None),
        Some(opening) => check_opening(&caller, opening).await?,
        None => {}
    }
    let server = if is_tunnel {
        timeout(LONGEST_SILENCE, proxy::open_tunnel(proxy, &asked.host, asked.port)).await??
    } else {
        timeout(LONGEST_SILENCE, proxy::connect(proxy)).await??
    };
    Ok(Some(Begun { caller, opening, host: asked.host, server }))
}

async fn hand_over(caller: &Caller, front: &Front, opening: &Opening, client: &Client<'_>) -> Result<()> {
    let (is_tls, read) = match opening {
        Opening::Tls { hello, .. } => (true, &hello[..]),
        Opening::Http(head) => (false, &head.bytes[..]),
        Opening::Other => (false, &[][..]),
    };
    let handover =
        Handover { front: front.clone(), is_tls, pid: caller.pid, program: caller.program.clone() };
    let (start, socket) =
        ([read, client.buffer()].concat(), client.get_ref().as_ref().as_fd().try_clone_to_owned()?);
    caller.blocking(move |caller| caller.session.pass_to_broker(&handover, &start, socket.as_fd())).await?
}

/// None for a client that waits for the server's greeting.
async fn await_opening(caller: &Caller, client: &mut Client<'_>, is_front: bool) -> Result<Option<Opening>> {
    let speaks_first = is_front || WEB_PORTS.contains(&caller.wanted.port());
    if !speaks_first && timeout(GREETING_PAUSE, client.fill_buf()).await.is_err() {
        return Ok(None);
    }
    timeout(LONGEST_SILENCE, read_opening(caller, client, is_front)).await?.map(Some)
}

async fn check_opening(caller: &Caller, opening: &Opening) -> Result<()> {
    match (opening, opening.host()) {
        (_, Some(host)) => check_host(caller, host).await,
        (Opening::Other, None) => Ok(()),
        _ => refuse_nameless(caller).await,
    }
}

impl Opening {
    fn host(&self) -> Option<&str> {
        match self {
            Self::Tls { host, .. } => host.as_deref(),
            Self::Http(head) => Some(&head.host),
            Self::Other => None,
        }
    }
}

/// Reads as far as the host's name.
async fn read_opening(caller: &Caller, client: &mut Client<'_>, is_front: bool) -> Result<Opening> {
    let first = client.fill_buf().await?;
    let is_web = is_front || WEB_PORTS.contains(&caller.wanted.port());
    ensure!(!(is_web && first.is_empty()), "the client sent nothing");
    let opening = if first.first() == Some(&tls::HANDSHAKE_RECORD) {
        tls::read_hello(client).await.ok().map(|(hello, host)| Opening::Tls { hello, host })
    } else if is_web || http::looks_like_request(first) {
        http::read_head(client).await.ok().flatten().map(Opening::Http)
    } else {
        Some(Opening::Other)
    };
    match opening {
        Some(opening) => Ok(opening),
        None => refuse_nameless(caller).await,
    }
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
            let Some(next) = http::read_any_head(client).await? else { return Ok(()) };
            ensure!(
                next.form == head.form && (next.form == Form::Direct || next.port == head.port),
                "a request for another server"
            );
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
