//! Serves the control socket, so that no client can starve another.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use taint_system::lines;
use taint_wire::protocol::{LONGEST_REQUEST, MOST_VALUES, Reply, Request, VERSION};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::asker_link::AskerLink;
use super::peer::Peer;
use super::{Daemon, blocking, supervisors};

/// Each `run` keeps one.
const MOST_CONNECTIONS: usize = 4096;
const MOST_REQUESTS_AT_ONCE: usize = 8;
/// For sending one request, or taking one reply.
const LONGEST_TRANSFER: Duration = Duration::from_secs(10);

/// What one user may have going, from one cgroup. So a session cannot use up its own user's share either.
struct Share {
    small_requests: Semaphore,
    large_requests: Semaphore,
}

/// Each connection keeps a clone of `open`.
pub async fn serve(daemon: Arc<Daemon>, listener: &UnixListener, open: &Arc<()>) {
    let mut shares: HashMap<_, Weak<Share>> = HashMap::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let Ok(peer) = daemon.registry.peer(&stream) else { continue };
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| share.strong_count() > 0);
        }
        let session = taint_kernel::cgroup::membership(peer.process, &daemon.registry.parent_name).ok();
        let slot = shares.entry((peer.uid, session, peer.supervisor)).or_default();
        let share = slot.upgrade().unwrap_or_else(|| {
            Arc::new(Share {
                small_requests: Semaphore::new(MOST_REQUESTS_AT_ONCE),
                large_requests: Semaphore::new(MOST_REQUESTS_AT_ONCE),
            })
        });
        *slot = Arc::downgrade(&share);
        let (daemon, open) = (daemon.clone(), open.clone());
        tokio::spawn(async move {
            let mut stream = BufReader::new(stream);
            if let Err(error) = converse(&daemon, &mut stream, Arc::new(peer), &share).await {
                let _ = send(&mut stream, Err(error)).await;
            }
            drop(open);
        });
    }
}

async fn converse(
    daemon: &Arc<Daemon>,
    stream: &mut BufReader<UnixStream>,
    peer: Arc<Peer>,
    share: &Arc<Share>,
) -> Result<()> {
    ensure!(
        Arc::strong_count(share) <= MOST_CONNECTIONS,
        "you have more than {MOST_CONNECTIONS} connections open"
    );
    while !stream.fill_buf().await?.is_empty() {
        // A request that has come whole, as nearly all do, does not wait behind one that stalls.
        let queue =
            if stream.buffer().contains(&b'\n') { &share.small_requests } else { &share.large_requests };
        let turn = queue.acquire().await?;
        let mut line = Vec::new();
        let mut bounded = (&mut *stream).take(LONGEST_REQUEST as u64);
        timeout(LONGEST_TRANSFER, bounded.read_until(b'\n', &mut line))
            .await
            .context("the request did not arrive in time")??;
        ensure!(
            line.len() < LONGEST_REQUEST,
            "the request is larger than the limit of {} MiB",
            LONGEST_REQUEST >> 20
        );
        let (peer, daemon) = (peer.clone(), daemon.clone());
        let request =
            if line.len() < 1 << 16 { parse(&line) } else { blocking(move || parse(&line)).await? };
        if let Ok(Request::Supervise { state }) = request {
            let (registry, redirects) = (daemon.registry.clone(), daemon.redirects.clone());
            let (running, link) =
                blocking(move || supervisors::admit(&daemon.registry, &peer, state)).await??;
            drop(turn);
            send(stream, Ok(serde_json::Value::Null)).await?;
            return supervisors::Connection { registry, redirects, running, link }.serve(stream).await;
        }
        if let Ok(Request::Ask) = request {
            let link = blocking(move || AskerLink::admit(&daemon, &peer)).await??;
            drop(turn);
            return link.serve(stream).await;
        }
        let reply = blocking(move || daemon.respond(&peer, request?)).await?;
        drop(turn);
        send(stream, reply).await?;
    }
    Ok(())
}

/// Refuses JSON with too many values, before any room is made for them.
pub fn check_size(line: &[u8]) -> Result<()> {
    let (mut values, mut is_in_string, mut is_escaped) = (0, false, false);
    for &byte in line {
        values += usize::from(!is_in_string && matches!(byte, b',' | b'[' | b'{'));
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    ensure!(values <= MOST_VALUES, "the request holds more than the limit of {MOST_VALUES} values");
    Ok(())
}

fn parse(line: &[u8]) -> Result<Request> {
    check_size(line)?;
    let message: serde_json::Value = serde_json::from_slice(line).context("the request is not JSON")?;
    ensure!(
        message["v"] == VERSION,
        "this daemon speaks protocol version {VERSION}, so a request needs \"v\": {VERSION}"
    );
    serde_json::from_value(message).context("the request is malformed")
}

async fn send(stream: &mut BufReader<UnixStream>, result: Result<serde_json::Value>) -> Result<()> {
    let reply = Reply::from(result);
    Ok(timeout(LONGEST_TRANSFER, stream.write_all(&lines::encode(&reply)?)).await??)
}
