//! `taint-agent ask`: an MCP server with no tools, which has the agent show the daemon's questions as forms.

use std::io::{self, BufRead};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};
use taint_system::lines;
use taint_wire::client::Client;
use taint_wire::protocol::Request;
use taint_wire::question::{Choice, Question, Response};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const METHOD_NOT_FOUND: i32 = -32601;

#[derive(Default)]
struct Desk {
    daemon: Option<UnixStream>,
    /// The id of the request for the form that is open, and its question.
    open: Option<(u64, Question)>,
    requests: u64,
}

fn tell_agent(mut message: Value) -> Result<()> {
    message["jsonrpc"] = "2.0".into();
    lines::send(io::stdout().lock(), &message)
}

pub fn run(socket: Option<&Path>) -> Result<()> {
    let desk = Arc::new(Mutex::new(Desk::default()));
    for line in io::stdin().lock().lines() {
        let message: Value = serde_json::from_str(&line?)?;
        let (id, parameters) = (&message["id"], &message["params"]);
        match message["method"].as_str() {
            Some("initialize") => {
                let about = json!({"name": "taint-agent", "version": env!("CARGO_PKG_VERSION")});
                let result = json!({"protocolVersion": parameters["protocolVersion"], "capabilities": {}, "serverInfo": about});
                tell_agent(json!({"id": id, "result": result}))?;
                if parameters["capabilities"]["elicitation"].is_object() {
                    let (desk, socket) = (desk.clone(), socket.map(Path::to_owned));
                    std::thread::spawn(move || keep_listening(&desk, socket.as_deref()));
                }
            }
            Some("ping") => tell_agent(json!({"id": id, "result": {}}))?,
            Some(_) if id.is_null() => {}
            Some(_) => tell_agent(
                json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "no such method"}}),
            )?,
            None => desk.lock().pass_on(id, &message["result"]),
        }
    }
    Ok(())
}

/// The daemon may restart, or not have heard of the agent yet.
fn keep_listening(desk: &Mutex<Desk>, socket: Option<&Path>) {
    loop {
        let _ = listen(desk, socket);
        let _ = desk.lock().show(None);
        std::thread::sleep(RECONNECT_PAUSE);
    }
}

fn listen(desk: &Mutex<Desk>, socket: Option<&Path>) -> Result<()> {
    let mut client = Client::connect(socket)?;
    client.call::<()>(&Request::Ask)?;
    let mut daemon = client.into_connection();
    desk.lock().daemon = Some(daemon.get_ref().try_clone()?);
    while let Some(question) = lines::receive(&mut daemon)? {
        desk.lock().show(question)?;
    }
    Ok(())
}

impl Desk {
    fn show(&mut self, question: Option<Question>) -> Result<()> {
        if let Some((request, _)) = self.open.take() {
            tell_agent(json!({"method": "notifications/cancelled", "params": {"requestId": request}}))?;
        }
        let Some(question) = question else { return Ok(()) };
        let choices: Vec<_> = question.choices.iter().map(Choice::to_string).collect();
        // Claude Code cuts a form's message off at the terminal's edge, but shows a field's description whole.
        let allow = json!({"type": "string", "title": "Allow", "description": question.text, "enum": choices, "default": choices[0]});
        let mut fields = json!({"allow": allow});
        if let Some(text) = &question.to_type {
            let description = format!("Whatever it has read could leave that way. To allow it, type {text}");
            fields["typed"] = json!({"type": "string", "title": "Confirm", "description": description});
        }
        self.requests += 1;
        self.open = Some((self.requests, question));
        let form = json!({"message": "This session needs your permission.", "requestedSchema": {"type": "object", "properties": fields, "required": ["allow"]}});
        tell_agent(json!({"id": self.requests, "method": "elicitation/create", "params": form}))
    }

    /// Anything but an accepted form is a no.
    fn pass_on(&mut self, id: &Value, result: &Value) {
        let Some((_, question)) = self.open.take_if(|(request, _)| *id == *request) else { return };
        let is_chosen = |choice: &&Choice| {
            result["action"] == "accept" && result["content"]["allow"] == choice.to_string()
        };
        let choice = *question.choices.iter().find(is_chosen).unwrap_or(&Choice::No);
        let response = Response {
            id: question.id,
            choice,
            typed: result["content"]["typed"].as_str().unwrap_or_default().into(),
        };
        // A daemon that has gone has forgotten the question.
        self.daemon.iter().for_each(|daemon| _ = lines::send(daemon, &response));
    }
}
