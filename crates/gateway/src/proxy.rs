//! Stands in for the user's HTTP proxy, so that only services and granted names are reached through it.

use anyhow::{Context, Result, bail, ensure};
use taint_system::text::{quoted, shell_word};
use taint_wire::broker::Proxy;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Caller;
use crate::http::Head;

pub const TUNNEL_IS_OPEN: &[u8] = b"HTTP/1.1 200 Connected\r\n\r\n";
const LARGEST_ANSWER: usize = 16 << 10;

pub fn port_of(head: &Head) -> u16 {
    head.port.unwrap_or(80)
}

/// Unless the request's host is granted, tells the client why not.
pub async fn check(caller: &Caller, head: &Head, client: &mut (impl AsyncWrite + Unpin)) -> Result<bool> {
    let (host, port) = (head.host.clone(), port_of(head));
    caller.await_answer(&host, port).await?;
    if caller.blocking(move |caller| caller.admits(&host, Some(port))).await? {
        return Ok(true);
    }
    let (host, word) = (quoted(&head.host), shell_word(&head.host));
    let remedy = format!("The user can allow it: taint-agent allow {word}");
    let reason = format!("taint-agent: this session is restricted, and may not connect to {host}. {remedy}");
    let answer = format!(
        "HTTP/1.1 403 {reason}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{reason}\n",
        reason.len() + 1
    );
    client.write_all(answer.as_bytes()).await?;
    Ok(false)
}

pub async fn connect(proxy: &Proxy) -> Result<TcpStream> {
    TcpStream::connect((proxy.front.host.as_str(), proxy.front.port)).await.context("cannot reach the proxy")
}

/// The request is our own, so nothing of the client's but the name reaches the proxy.
pub async fn open_tunnel(proxy: &Proxy, host: &str, port: u16) -> Result<TcpStream> {
    let mut server = connect(proxy).await?;
    let login: String = proxy.login.iter().map(|login| format!("Proxy-Authorization: {login}\r\n")).collect();
    ensure!(!login.trim_end().contains(['\r', '\n']), "the proxy's login is not one line");
    server
        .write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{login}\r\n").as_bytes())
        .await?;
    // A byte at a time, since the server's greeting may follow at once.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < LARGEST_ANSWER {
        answer.push(server.read_u8().await?);
    }
    match answer.split(|&byte| byte == b' ').nth(1) {
        Some(b"200") => Ok(server),
        _ => bail!("the proxy has refused {host}"),
    }
}
