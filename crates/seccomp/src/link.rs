//! The supervisor's end of its connection to the daemon.
//!
//! While the daemon is away the last rules hold, and every query is answered no.

use std::collections::HashMap;
use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use parking_lot::{Condvar, Mutex};
use taint_agents::wrappers::is_relayed;
use taint_system::lines;
use taint_system::process::Process;
use taint_wire::client::Client;
use taint_wire::protocol::Request;

use taint_wire::supervisor::{FromDaemon, FromSupervisor, Query};

use crate::supervisor::Supervisor;

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LONGEST_RETRY: Duration = Duration::from_millis(200);
/// How long a question waits for a daemon that is being restarted.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// A daemon that takes longer than this counts as away. A label may wait for a scan of the home.
const PATIENCE: Duration = Duration::from_secs(120);
const WRITE_PATIENCE: Duration = Duration::from_secs(2);

pub struct DaemonLink {
    socket: PathBuf,
    connection: Mutex<Connection>,
    connected: Condvar,
}

#[derive(Default)]
struct Connection {
    stream: Option<UnixStream>,
    serial: u64,
    waiting: HashMap<u64, Sender<bool>>,
}

impl Connection {
    fn send(&mut self, message: &FromSupervisor) -> bool {
        let Some(stream) = &self.stream else { return false };
        // After half a line, only a new connection makes sense.
        lines::send(stream, message).inspect_err(|_| drop(stream.shutdown(std::net::Shutdown::Both))).is_ok()
    }
}

impl DaemonLink {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, connection: Mutex::default(), connected: Condvar::new() }
    }

    fn dial(&self, supervisor: &Supervisor) -> Result<BufReader<UnixStream>> {
        let mut client = Client::connect(Some(&self.socket))?;
        // While the daemon is away, a process of the session might listen in its place.
        let daemon = Process(getsockopt(&client, sockopt::PeerCredentials)?.pid().cast_unsigned());
        ensure!(daemon.is_alive() && supervisor.tree.member(daemon).is_none(), "that is not the daemon");
        let state = supervisor.view.read().enforcement.rules.state;
        client.call::<()>(&Request::Supervise { state })?;
        let connection = client.into_connection();
        connection.get_ref().set_write_timeout(Some(WRITE_PATIENCE))?;
        self.connection.lock().stream = Some(connection.get_ref().try_clone()?);
        self.connected.notify_all();
        Ok(connection)
    }

    /// Carries out what the daemon sends, and what each daemon after it does.
    pub fn obey(&self, supervisor: &Arc<Supervisor>) -> ! {
        // By its exec, the command has been enrolled.
        supervisor.tree.command.wait();
        let mut pause = FIRST_RETRY;
        loop {
            if let Ok(mut connection) = self.dial(supervisor) {
                while let Ok(Some(message)) = lines::receive(&mut connection) {
                    self.carry_out(supervisor, message);
                }
                let mut lost = self.connection.lock();
                (lost.stream, lost.waiting, pause) = (None, HashMap::new(), FIRST_RETRY);
            }
            std::thread::sleep(pause);
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }

    fn carry_out(&self, supervisor: &Arc<Supervisor>, message: FromDaemon) {
        let (serial, result) = match message {
            FromDaemon::Answer { serial, yes } => {
                let _ = self.connection.lock().waiting.remove(&serial).map(|asker| asker.send(yes));
                return;
            }
            FromDaemon::Enforce { serial, enforcement } => (serial, supervisor.enforce(*enforcement)),
            FromDaemon::Vouch { serial, pid } => {
                let is_relayed = is_relayed(Process(pid), |process| supervisor.tree.late_execs(process));
                (serial, is_relayed.then_some(()).context("another program has led to it"))
            }
            FromDaemon::Protect { serial, files, suspects } => {
                supervisor.credentials.write().extend(files);
                supervisor.suspects.write().add(suspects);
                (serial, Ok(()))
            }
        };
        self.connection
            .lock()
            .send(&FromSupervisor::Done { serial, failure: result.err().map(|error| error.to_string()) });
    }
    /// No, when the daemon is away.
    pub fn ask(&self, query: &Query) -> bool {
        let (asker, answer) = channel();
        let mut connection = self.connection.lock();
        self.connected.wait_while_for(&mut connection, |it| it.stream.is_none(), RECONNECT_PATIENCE);
        connection.serial += 1;
        let serial = connection.serial;
        if !connection.send(&FromSupervisor::Ask { serial, query: query.clone() }) {
            return false;
        }
        connection.waiting.insert(serial, asker);
        drop(connection);
        answer.recv_timeout(PATIENCE).unwrap_or(false)
    }

    pub fn report(&self, report: &FromSupervisor) {
        self.connection.lock().send(report);
    }
}
