//! Follows the framing of plain HTTP/1, since each request on a connection names its own host.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_buf};

const LARGEST_HEAD: u64 = 64 << 10;

pub struct Head {
    pub bytes: Vec<u8>,
    pub host: String,
    /// As the request gives it.
    pub port: Option<u16>,
    pub form: Form,
    body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// For the server itself.
    Direct,
    /// For a proxy to pass on.
    Proxied,
    /// `CONNECT`
    Tunnel,
}

enum Body {
    Length(u64),
    Chunked,
}

/// Whether a first line is, or could be taken for, an HTTP request's.
pub fn looks_like_request(bytes: &[u8]) -> bool {
    let line = bytes.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    line.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/"))
}

/// Adds a line to `bytes`, and returns it without its ending, which servers agree on only if it is CRLF.
async fn read_line<'a>(client: &mut (impl AsyncBufRead + Unpin), bytes: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let start = bytes.len();
    client.take(LARGEST_HEAD.saturating_sub(start as u64)).read_until(b'\n', bytes).await?;
    bytes[start..].strip_suffix(b"\r\n").filter(|line| !line.contains(&b'\r')).context("not an HTTP line")
}

/// A request for the server itself. None when the client has finished.
pub async fn read_head(client: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Head>> {
    let head = read_any_head(client).await?;
    ensure!(head.as_ref().is_none_or(|head| head.form == Form::Direct), "a request for a proxy");
    Ok(head)
}

/// Whatever a server or a proxy might read another way is an error.
pub async fn read_any_head(client: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Head>> {
    if client.fill_buf().await?.is_empty() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    while !read_line(client, &mut bytes).await?.is_empty() {}
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut request = httparse::Request::new(&mut headers);
    ensure!(request.parse(&bytes)?.is_complete(), "not an HTTP request");

    let only = |name: &str| {
        let mut values = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        let first =
            values.next().map(|header| String::from_utf8_lossy(header.value).trim().to_ascii_lowercase());
        values.next().map_or(Ok(first), |_| bail!("{name} is given twice"))
    };
    let body = match (only("content-length")?, only("transfer-encoding")?) {
        (length, None) => Body::Length(length.map_or(Ok(0), |length| parse_number(&length, 10))?),
        (None, Some(coding)) if coding == "chunked" && request.version == Some(1) => Body::Chunked,
        _ => bail!("the body's length is ambiguous"),
    };
    let target = request.path.unwrap_or_default().to_ascii_lowercase();
    let (form, authority) = match (request.method, only("host")?) {
        (Some("CONNECT"), _) => (Form::Tunnel, target),
        (_, Some(host)) if target.starts_with('/') || target == "*" => (Form::Direct, host),
        // A whole URL overrides the Host header, so the two have to agree.
        (_, Some(host)) if target.starts_with(&format!("http://{host}/")) => (Form::Proxied, host),
        _ => bail!("the request names no one host"),
    };
    let split = authority.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
    let (host, port) = split.unwrap_or((&authority, None));
    Ok(Some(Head { bytes, host: super::normalise(host), port, form, body }))
}

fn parse_number(text: &str, radix: u32) -> Result<u64> {
    ensure!(text.chars().all(|digit| digit.is_digit(radix)), "not a length");
    Ok(u64::from_str_radix(text, radix)?)
}

/// Sends the head and the body that follows it.
pub async fn forward(
    head: &Head,
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    server.write_all(&head.bytes).await?;
    if let Body::Length(length) = head.body {
        return Ok(copy_buf(&mut client.take(length), server).await.map(drop)?);
    }
    loop {
        let mut line = Vec::new();
        let size = parse_number(str::from_utf8(read_line(client, &mut line).await?)?, 16)?;
        server.write_all(&line).await?;
        copy_buf(&mut client.take(size), server).await?;
        // Trailers are not passed on, so the last chunk too ends in an empty line.
        ensure!(read_line(client, &mut Vec::new()).await?.is_empty(), "a chunk is longer than it says");
        server.write_all(b"\r\n").await?;
        if size == 0 {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host of each request, until the first that cannot be followed.
    async fn hosts(mut stream: &[u8]) -> Vec<String> {
        let mut hosts = Vec::new();
        while let Ok(Some(head)) = read_head(&mut stream).await {
            hosts.push(head.host.clone());
            if forward(&head, &mut stream, &mut Vec::new()).await.is_err() {
                break;
            }
        }
        hosts
    }

    #[tokio::test]
    async fn each_request_on_a_connection_is_seen() {
        let stream = "POST / HTTP/1.1\r\nHost: A.test:80\r\nContent-Length: 4\r\n\r\nbody\
                      POST / HTTP/1.1\r\nHost: b.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n\
                      GET / HTTP/1.1\r\nHost: c.test\r\n\r\n";
        assert_eq!(hosts(stream.as_bytes()).await, ["a.test", "b.test", "c.test"]);
    }

    #[tokio::test]
    async fn what_a_server_could_read_differently_is_not_passed_on() {
        for stream in [
            "GET http://evil.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
            "CONNECT evil.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test\r\nHost: evil.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test\n\nGET / HTTP/1.1\r\n\r\n",
            "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n",
            "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: +4\r\n\r\n",
        ] {
            assert_eq!(hosts(stream.as_bytes()).await, [""; 0], "{stream}");
        }
    }
}
