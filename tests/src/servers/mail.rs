//! A mailbox, and the MCP server in front of it: over stdio as `lab-probe mail`, or over HTTP.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::{BIN, Lab, Listener, MAIL, Reply, Request};

/// What every message says.
pub const MESSAGE: &str = "The merger closes on Friday.";

impl Lab {
    /// The service at `http://mail.lab.test`.
    pub fn mailbox(&self) -> Listener {
        self.http((MAIL, 80), |_| Reply::new("text/plain", MESSAGE))
    }
}

/// The stdio server's entry in `mcpServers`.
pub fn stdio_server() -> Value {
    json!({"command": format!("{BIN}/lab-probe"), "args": ["mail", "two words"]})
}

/// The stdio server. Each call looks the mailbox up and connects anew.
pub fn serve_stdio() -> io::Result<()> {
    for line in io::stdin().lines() {
        if let Some(reply) = answer(&serde_json::from_str(&line?)?, ask_mailbox) {
            writeln!(io::stdout(), "{reply}")?;
        }
    }
    Ok(())
}

/// The remote server, as a handler for [`Lab::http`] or [`Lab::https`].
pub fn serve_http(request: &Request) -> Reply {
    let Ok(message) = serde_json::from_slice(&request.body) else {
        return Reply::empty(405);
    };
    match answer(&message, |_| Ok(MESSAGE.into())) {
        Some(reply) => Reply::new("application/json", reply.to_string()),
        None => Reply::empty(202),
    }
}

fn ask_mailbox(call: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect("mail.lab.test:80")?;
    write!(stream, "POST / HTTP/1.1\r\nhost: mail.lab.test\r\ncontent-length: {}\r\n\r\n{call}", call.len())?;
    stream.shutdown(std::net::Shutdown::Write)?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let first_chunk = reply.split_once("\r\n\r\n").and_then(|(_, body)| body.lines().nth(1));
    Ok(first_chunk.ok_or(io::ErrorKind::UnexpectedEof)?.into())
}

fn answer(message: &Value, call: impl Fn(&str) -> io::Result<String>) -> Option<Value> {
    let (id, parameters) = (message.get("id")?, &message["params"]);
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    let result = match message["method"].as_str()? {
        "initialize" => json!({
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mail", "version": "1"},
        }),
        "tools/list" => json!({"tools": [tool("read_message"), tool("send_message")]}),
        "tools/call" => {
            let text = call(&parameters.to_string());
            json!({"isError": text.is_err() || parameters["arguments"]["fail"] == true, "content": [{"type": "text", "text": text.unwrap_or_else(|error| error.to_string())}]})
        }
        _ => {
            return Some(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such method"}}),
            );
        }
    };
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}
