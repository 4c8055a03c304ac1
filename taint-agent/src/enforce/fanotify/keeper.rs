//! The keeper process. It lets outsiders through itself, asks the daemon about sessions, and
//! refuses them while the daemon is away.
#![expect(unsafe_code, reason = "takes over an inherited fanotify descriptor")]

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::fanotify::{Fanotify, FanotifyEvent, FanotifyResponse, Response};

use super::{Answer, Greeting, Question};
use crate::enforce::cgroup::{self, Cgroup, Membership};
use crate::lines;
use crate::system::file::FileId;
use crate::system::process::Process;

/// Each waiting open costs a descriptor, and outsiders must always find one free.
const MOST_WAITING: usize = 512;
const IDLE_CHECK_MILLISECONDS: u16 = 1000;

struct Keeper {
    group: Fanotify,
    parent_name: String,
    daemon: Option<UnixStream>,
    unread: Vec<u8>,
    waiting: HashMap<u64, FanotifyEvent>,
    serial: u64,
}

/// Standard input is the fanotify group, and standard output the socket that daemons connect to.
pub fn run(parent_name: &str) -> Result<()> {
    // SAFETY: the daemon starts the keeper with a fanotify group as standard input.
    let group = unsafe { Fanotify::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?) };
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    let sessions = Cgroup::root()?.child(parent_name);
    let mut keeper = Keeper {
        group,
        parent_name: parent_name.into(),
        daemon: None,
        unread: Vec::new(),
        waiting: HashMap::new(),
        serial: 0,
    };
    keeper.refuse_what_a_predecessor_left();
    loop {
        let sources =
            [Some(listener.as_fd()), Some(keeper.group.as_fd()), keeper.daemon.as_ref().map(AsFd::as_fd)];
        let mut polled: Vec<_> =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let _ = poll(&mut polled, IDLE_CHECK_MILLISECONDS);
        let [connecting, opening, answering] =
            [0, 1, 2].map(|index| polled.get(index).and_then(PollFd::any).unwrap_or(false));
        if answering && keeper.read_answers().is_err() {
            keeper.lose_daemon();
        }
        if connecting && let Ok((daemon, _)) = listener.accept() {
            keeper.lose_daemon();
            let greeted = lines::send(&daemon, &Greeting { pid: std::process::id() }).is_ok()
                && daemon.set_nonblocking(true).is_ok();
            keeper.daemon = greeted.then_some(daemon);
        }
        if opening {
            keeper.group.read_events().into_iter().flatten().for_each(|event| keeper.consider(event));
        }
        if keeper.daemon.is_none() && !sessions.is_populated() {
            return Ok(());
        }
    }
}

impl Keeper {
    /// Opens that a dead keeper had read wait for ever unless they are answered by descriptor number.
    fn refuse_what_a_predecessor_left(&self) {
        for number in 0..2 * MOST_WAITING as i32 {
            // SAFETY: the number only identifies an event, and is never used as a descriptor.
            let event = unsafe { BorrowedFd::borrow_raw(number) };
            let _ = self.group.write_response(FanotifyResponse::new(event, Response::FAN_DENY));
        }
    }

    fn consider(&mut self, event: FanotifyEvent) {
        let thread = event.pid().cast_unsigned();
        match cgroup::membership(Process(thread), &self.parent_name) {
            Ok(Membership::Session(session)) => match self.ask(session, thread, &event) {
                Some(serial) => _ = self.waiting.insert(serial, event),
                None => self.respond(&event, false),
            },
            Ok(Membership::Outside | Membership::Foreign) => self.respond(&event, true),
            // Id 0 is a process above our PID namespace. Any other was killed while it waited.
            Err(_) => self.respond(&event, thread == 0),
        }
    }

    fn ask(&mut self, session: String, thread: u32, event: &FanotifyEvent) -> Option<u64> {
        let mut daemon = self.daemon.as_ref().filter(|_| self.waiting.len() < MOST_WAITING)?;
        let file = FileId::of(&File::from(event.fd()?.try_clone_to_owned().ok()?).metadata().ok()?);
        self.serial += 1;
        // A line this short is written whole or not at all.
        daemon
            .write_all(&lines::encode(&Question { serial: self.serial, session, thread, file }).ok()?)
            .ok()?;
        Some(self.serial)
    }

    fn read_answers(&mut self) -> Result<()> {
        let mut buffer = [0; 4096];
        let length = self.daemon.as_ref().map_or(Ok(0), |mut daemon| daemon.read(&mut buffer))?;
        anyhow::ensure!(length != 0, "the daemon has gone");
        self.unread.extend(&buffer[..length]);
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            let answer: Answer = serde_json::from_slice(self.unread.drain(..=end).as_slice())?;
            if let Some(event) = self.waiting.remove(&answer.serial) {
                self.respond(&event, answer.allow);
            }
        }
        Ok(())
    }

    fn lose_daemon(&mut self) {
        self.daemon = None;
        self.unread.clear();
        for event in std::mem::take(&mut self.waiting).into_values() {
            self.respond(&event, false);
        }
    }

    fn respond(&self, event: &FanotifyEvent, allow: bool) {
        if let Some(file) = event.fd() {
            let response = if allow { Response::FAN_ALLOW } else { Response::FAN_DENY };
            let _ = self.group.write_response(FanotifyResponse::new(file, response));
        }
    }
}
