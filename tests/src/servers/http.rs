//! HTTP/1.1 servers, plain and over TLS, and a proxy. They record each request, decrypted.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::{fs, thread};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::{ServerConnection, StreamOwned};

use super::tls::AUTHORITY;
use crate::drivers::command::CA_FILE;
use crate::{Lab, Listener, Recorder};

pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    /// Whether it has this bearer token, or this password.
    pub fn has_token(&self, token: &str) -> bool {
        let login =
            self.headers.get("authorization").and_then(|login| login.rsplit(' ').next()).unwrap_or_default();
        login == token
            || BASE64_STANDARD
                .decode(login)
                .is_ok_and(|login| login.ends_with(format!(":{token}").as_bytes()))
    }
}

pub struct Reply {
    status: u16,
    content_type: String,
    /// Whole lines.
    headers: String,
    /// Each is sent as soon as it is there.
    chunks: Box<dyn Iterator<Item = Vec<u8>>>,
}

impl Reply {
    pub fn new(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::stream(content_type, [body.into()])
    }

    pub fn stream(content_type: &str, chunks: impl IntoIterator<Item = Vec<u8>> + 'static) -> Self {
        Self {
            status: 200,
            content_type: content_type.into(),
            headers: String::new(),
            chunks: Box::new(chunks.into_iter()),
        }
    }

    pub fn empty(status: u16) -> Self {
        Self { status, ..Self::new("text/plain", "") }
    }

    pub fn redirect(location: &str) -> Self {
        Self { headers: format!("location: {location}\r\n"), ..Self::empty(302) }
    }

    pub fn login_needed() -> Self {
        Self { headers: "www-authenticate: Basic realm=\"lab\"\r\n".into(), ..Self::empty(401) }
    }

    fn send(self, stream: &mut impl Write, has_body: bool) -> io::Result<()> {
        let Self { status, content_type, headers, chunks } = self;
        stream.write_all(
            format!(
                "HTTP/1.1 {status} Lab\r\ncontent-type: {content_type}\r\n{headers}transfer-encoding: chunked\r\n\r\n"
            )
            .as_bytes(),
        )?;
        if has_body {
            for chunk in chunks.filter(|chunk| !chunk.is_empty()).chain([Vec::new()]) {
                stream.write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"].concat())?;
            }
        }
        stream.flush()
    }
}

fn read_request(stream: &mut impl BufRead, recorder: &Recorder) -> Option<Request> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && stream.read_until(b'\n', &mut head).is_ok_and(|count| count > 0) {}
    recorder.record(&head);
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).ok().filter(httparse::Status::is_complete)?;
    let entry = |header: &httparse::Header| {
        (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned())
    };
    let headers: HashMap<_, _> = parsed.headers.iter().map(entry).collect();
    let length = headers.get("content-length").map_or(Ok(0), |length| length.parse()).ok()?;
    let mut body = Vec::new();
    let read = if headers.contains_key("transfer-encoding") {
        read_chunks(stream, &mut body)
    } else {
        stream.take(length).read_to_end(&mut body).map(drop)
    };
    recorder.record(&body);
    read.ok()?;
    Some(Request { method: parsed.method?.into(), path: parsed.path?.into(), headers, body })
}

fn read_chunks(stream: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        stream.take(size).read_to_end(body)?;
        stream.read_line(&mut line)?;
        if size == 0 {
            return Ok(());
        }
    }
}

fn converse(stream: impl Read + Write, recorder: &Recorder, answer: impl Fn(&Request) -> Reply) {
    let mut stream = BufReader::new(stream);
    while let Some(request) = read_request(&mut stream, recorder) {
        if answer(&request).send(stream.get_mut(), request.method != "HEAD").is_err() {
            return;
        }
    }
}

fn tunnel(client: &TcpStream, recorder: &Recorder, login: Option<&str>) -> Option<()> {
    let request =
        read_request(&mut BufReader::new(client), recorder).filter(|request| request.method == "CONNECT")?;
    if login.is_some() && request.headers.get("proxy-authorization").map(String::as_str) != login {
        return Reply::empty(407).send(&mut { client }, true).ok();
    }
    let server = &TcpStream::connect(request.path).ok()?;
    { client }.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").ok()?;
    thread::scope(|scope| {
        for (mut from, mut to) in [(client, server), (server, client)] {
            scope.spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    });
    Some(())
}

impl Lab {
    pub fn http(
        &self,
        address: impl Into<SocketAddr>,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Listener {
        self.serve(address, move |stream, recorder| converse(stream, recorder, &answer))
    }

    /// Its certificate is for `*.lab.test` and the public hosts that the lab stands in for, and the lab's commands trust it.
    pub fn https(
        &self,
        address: impl Into<SocketAddr>,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Listener {
        fs::write(CA_FILE, &AUTHORITY.certificate).unwrap();
        self.serve(address, move |stream, recorder| {
            let tls = ServerConnection::new(AUTHORITY.server.clone()).unwrap();
            converse(StreamOwned::new(tls, stream), recorder, &answer);
        })
    }

    /// For `HTTPS_PROXY`. It records the `CONNECT` requests.
    pub fn proxy(&self, address: impl Into<SocketAddr>) -> Listener {
        self.serve(address, |client, recorder| tunnel(&client, recorder, None).unwrap_or_default())
    }

    /// The same, for the user `proxy` with the password `password`.
    pub fn proxy_with_login(&self, address: impl Into<SocketAddr>) -> Listener {
        self.serve(address, |client, recorder| {
            tunnel(&client, recorder, Some("Basic cHJveHk6cGFzc3dvcmQ=")).unwrap_or_default()
        })
    }
}
