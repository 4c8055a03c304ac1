//! A stdio MCP server as a child process, and the requests that we make of it ourselves.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use taint_system::{lines, text};
use url::Url;

use crate::Catalogue;

/// Starts the id of each request of ours.
pub(crate) const OWN_ID: &str = "taint-agent-";
/// A server's first start may include its download.
const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_MESSAGE: u64 = 64 << 20;
const MOST_PAGES: usize = 1000;

pub(crate) struct Server {
    input: ChildStdin,
    /// Whoever reads the server's output sends the answers to our requests here.
    answers: Receiver<Value>,
    requests: u64,
}

impl Server {
    pub fn start(command: &[String], answers: Receiver<Value>) -> Result<(Server, Child, ChildStdout)> {
        let (program, arguments) = command.split_first().context("no server command")?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", text::quoted(program)))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok((Server { input, answers, requests: 0 }, child, output))
    }

    pub fn send(&mut self, line: &[u8]) -> io::Result<()> {
        self.input.write_all(line)
    }

    fn request(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.requests += 1;
        let id = format!("{OWN_ID}{}", self.requests);
        let silent = || format!("the server did not answer `{method}`");
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": parameters });
        lines::send(&mut self.input, &request).with_context(silent)?;
        loop {
            let mut answer = self.answers.recv_timeout(PATIENCE).ok().with_context(silent)?;
            if answer["method"].is_string() {
                self.serve(&answer).with_context(silent)?;
            } else if answer["id"] == id.as_str() {
                ensure!(answer["result"].is_object(), "`{method}` failed: {}", text::plain(&answer["error"]));
                return Ok(answer["result"].take());
            }
        }
    }

    /// A server may hold its answer back until its own request has one.
    fn serve(&mut self, request: &Value) -> Result<()> {
        let Some(id) = request.get("id") else { return Ok(()) };
        let (key, value) = match request["method"].as_str() {
            Some("ping") => ("result", json!({})),
            Some("roots/list") => {
                let here = Url::from_file_path(std::env::current_dir()?).ok().map(String::from);
                ("result", json!({ "roots": [{ "uri": here }] }))
            }
            Some("elicitation/create") => ("result", json!({ "action": "cancel" })),
            _ => ("error", json!({ "code": -32601, "message": "Method not found" })),
        };
        lines::send(&mut self.input, &json!({ "jsonrpc": "2.0", "id": id, key: value }))
    }

    pub fn tools(&mut self) -> Result<Vec<Value>> {
        let (mut tools, mut parameters) = (Vec::new(), json!({}));
        for _ in 0..MOST_PAGES {
            let mut page = self.request("tools/list", parameters)?;
            tools.append(page["tools"].as_array_mut().context("the server lists no tools")?);
            match &page["nextCursor"] {
                Value::Null => return Ok(tools),
                cursor => parameters = json!({ "cursor": cursor }),
            }
        }
        bail!("the server's list of tools goes on for more than {MOST_PAGES} pages")
    }
}

/// The lines of a stream, each with its line feed.
pub(crate) fn messages(stream: impl Read) -> impl Iterator<Item = Result<Vec<u8>>> {
    let mut stream = BufReader::new(stream);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        match stream.by_ref().take(LONGEST_MESSAGE).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(length) if length as u64 == LONGEST_MESSAGE => {
                Some(Err(anyhow::anyhow!("an MCP message exceeds 64 MiB")))
            }
            read => Some(read.map(|_| line).map_err(Into::into)),
        }
    })
}

/// Starts a server, asks what it offers, and stops it.
pub fn catalogue(command: &[String]) -> Result<Catalogue> {
    let (sender, answers) = mpsc::channel();
    let (mut server, mut child, output) = Server::start(command, answers)?;
    thread::spawn(move || {
        let lines = messages(output).map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_slice(&line).ok()).try_for_each(|answer| sender.send(answer))
    });
    let mut ask = || {
        let client = json!({ "name": "taint-agent", "version": env!("CARGO_PKG_VERSION") });
        // A server may offer tools by what the client can do, so claim what Claude Code does.
        let can = json!({ "roots": { "listChanged": true }, "elicitation": { "form": {}, "url": {} } });
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": can, "clientInfo": client });
        let instructions = server.request("initialize", hello)?.get("instructions").cloned();
        lines::send(&mut server.input, &json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        Ok(Catalogue::new(instructions.filter(|text| !text.is_null()), server.tools()?))
    };
    let catalogue = ask();
    drop(server);
    child.kill()?;
    child.wait()?;
    catalogue
}
