//! A client's request, and the responses that go back to it.

use std::io::{self, Read};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use serde_json::json;
use taint_services::Denial;
use taint_wire::broker::Handover;
use url::Url;

/// The only headers of an answer that reach the client. Others can hold cookies or tokens.
const PASSED: [&str; 8] = [
    "content-type",
    "content-length",
    "cache-control",
    "last-modified",
    "link",
    "retry-after",
    "x-next-page",
    "x-total-pages",
];

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;
pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

pub struct Request {
    pub caller: Handover,
    pub method: Method,
    pub url: Url,
    headers: HeaderMap,
    body: Incoming,
}

impl Request {
    pub fn new(caller: Handover, request: hyper::Request<Incoming>) -> Result<Self> {
        let (head, body) = request.into_parts();
        let host = if caller.front.host.contains(':') {
            format!("[{}]", caller.front.host)
        } else {
            caller.front.host.clone()
        };
        // A client that takes us for its proxy names a host in each request.
        let authority =
            head.uri.authority().map_or_else(|| format!("{host}:{}", caller.front.port), ToString::to_string);
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let url = format!("{}://{authority}{path}", if caller.is_tls { "https" } else { "http" }).parse()?;
        Ok(Self { caller, method: head.method, url, headers: head.headers, body })
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub async fn body(&mut self, limit: usize) -> Result<Bytes> {
        let too_large = || Denial::new(format!("send more than {} MiB in one request", limit >> 20));
        let body = Limited::new(&mut self.body, limit).collect().await.map_err(|_| too_large())?.to_bytes();
        if self.header("content-encoding") != "gzip" {
            return Ok(body);
        }
        let mut unpacked = Vec::new();
        flate2::read::GzDecoder::new(&body[..]).take(limit as u64 + 1).read_to_end(&mut unpacked)?;
        if unpacked.len() > limit { Err(too_large().into()) } else { Ok(unpacked.into()) }
    }
}

pub fn typed(status: u16, kind: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().extend(HeaderValue::from_str(kind).ok().map(|kind| (header::CONTENT_TYPE, kind)));
    response
}

pub fn plain(status: u16, text: impl Into<Bytes>) -> Response {
    typed(status, "text/plain", text)
}

/// In the form that has each client stop at once and show the reason.
pub fn refusal(request: &Request, denial: &Denial) -> Response {
    let reason = denial.to_string().replace(|letter: char| !letter.is_ascii(), "?");
    let (client, is_index) = (request.header("user-agent").to_lowercase(), request.url.path().ends_with('/'));
    let mut response = match client.split(['/', ' ']).next().unwrap_or_default() {
        // pip takes any error for a package that does not exist, but warns of a type that it cannot read.
        "pip" if is_index => typed(200, &reason, ""),
        // After a 403, uv advises checking the login.
        "uv" => typed(400, "application/problem+json", json!({ "title": reason }).to_string()),
        "git" | "cargo" | "go-http-client" | "curl" | "" => plain(403, format!("{reason}\n")),
        _ => typed(403, "application/json", json!({ "error": reason, "message": reason }).to_string()),
    };
    // Maven, pip and yarn show only this.
    ReasonPhrase::try_from(reason)
        .into_iter()
        .for_each(|phrase| _ = response.extensions_mut().insert(phrase));
    response
}

/// A server's answer, whose body is still arriving.
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub chunks: Chunks,
    /// What has been taken from `chunks`.
    pub start: Vec<u8>,
}

impl From<reqwest::Response> for Answer {
    fn from(response: reqwest::Response) -> Self {
        let passed = PASSED
            .iter()
            .filter_map(|&name| Some((HeaderName::from_static(name), response.headers().get(name)?.clone())));
        let (status, headers) = (response.status(), passed.collect());
        let chunks = response.bytes_stream().map_err(|error| io::Error::other(error.without_url())).boxed();
        Self { status, headers, chunks, start: Vec::new() }
    }
}

impl Answer {
    /// Reads until the start `is_enough`. Returns whether the body ended first.
    pub async fn read_until(&mut self, mut is_enough: impl FnMut(&[u8]) -> bool) -> Result<bool> {
        while !is_enough(&self.start) {
            let Some(chunk) = self.chunks.try_next().await? else {
                self.chunks = stream::empty().boxed();
                return Ok(true);
            };
            self.start.extend(chunk);
        }
        Ok(false)
    }

    /// Returns whether the whole body is in `start`.
    pub async fn read_up_to(&mut self, limit: usize) -> Result<bool> {
        self.read_until(|start| start.len() > limit).await
    }

    pub fn replace_body(&mut self, body: Vec<u8>) {
        self.headers.insert(header::CONTENT_LENGTH, body.len().into());
        self.start = body;
    }

    pub fn into_response(self) -> Response {
        let start = stream::iter((!self.start.is_empty()).then(|| Ok(self.start.into())));
        let mut response =
            Response::new(StreamBody::new(start.chain(self.chunks).map_ok(Frame::data)).boxed_unsync());
        // After a 401 the client would ask for a login, which it is not to have.
        *response.status_mut() =
            if self.status == StatusCode::UNAUTHORIZED { StatusCode::FORBIDDEN } else { self.status };
        *response.headers_mut() = self.headers;
        response
    }
}
