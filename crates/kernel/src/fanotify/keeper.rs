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
use nix::sys::fanotify::{Fanotify, FanotifyEvent, FanotifyResponse, MarkFlags, MaskFlags, Response};
use taint_enforce::suspects::SuspectFilter;
use taint_system::file::FileId;
use taint_system::lines;
use taint_system::process::Process;

use super::{Greeting, OpenQuery, ToKeeper};
use crate::cgroup::{self, Cgroup, Membership};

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
    suspects: SuspectFilter,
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
        suspects: SuspectFilter::default(),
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
            Ok(Membership::Session(session)) => {
                let suspect = (!self.is_marked(&event)).then(|| real_path(&event));
                if suspect.as_ref().is_some_and(|path| !self.suspects.matches(path.as_deref())) {
                    return self.respond(&event, true);
                }
                match self.ask(session, thread, &event, suspect.map(Option::unwrap_or_default)) {
                    Some(serial) => _ = self.waiting.insert(serial, event),
                    None => self.respond(&event, false),
                }
            }
            Ok(Membership::Outside | Membership::Foreign) => self.respond(&event, true),
            // Id 0 is a process above our PID namespace. Any other was killed while it waited.
            Err(_) => self.respond(&event, thread == 0),
        }
    }

    /// Whether the file has a mark of its own. Taking an unused bit off fails only where there is none.
    fn is_marked(&self, event: &FanotifyEvent) -> bool {
        let unmark = |file| {
            self.group.mark(MarkFlags::FAN_MARK_REMOVE, MaskFlags::FAN_CLOSE_NOWRITE, file, None::<&str>)
        };
        event.fd().is_none_or(|file| unmark(file) != Err(nix::errno::Errno::ENOENT))
    }

    fn ask(
        &mut self,
        session: String,
        thread: u32,
        event: &FanotifyEvent,
        suspect: Option<String>,
    ) -> Option<u64> {
        let mut daemon = self.daemon.as_ref().filter(|_| self.waiting.len() < MOST_WAITING)?;
        let file = FileId::of(&File::from(event.fd()?.try_clone_to_owned().ok()?).metadata().ok()?);
        self.serial += 1;
        // A line of a few pages at most is written whole or not at all.
        daemon
            .write_all(
                &lines::encode(&OpenQuery { serial: self.serial, session, thread, file, suspect }).ok()?,
            )
            .ok()?;
        Some(self.serial)
    }

    fn read_answers(&mut self) -> Result<()> {
        let mut buffer = [0; 1 << 16];
        let length = self.daemon.as_ref().map_or(Ok(0), |mut daemon| daemon.read(&mut buffer))?;
        anyhow::ensure!(length != 0, "the daemon has gone");
        self.unread.extend(&buffer[..length]);
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            let message = serde_json::from_slice(self.unread.drain(..=end).as_slice())?;
            match message {
                ToKeeper::Watch(suspects) => self.suspects.add(suspects),
                ToKeeper::Answer { serial, allow } => {
                    self.waiting.remove(&serial).inspect(|event| self.respond(event, allow));
                }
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

fn real_path(event: &FanotifyEvent) -> Option<String> {
    let path = taint_system::file::real_path(event.fd()?).ok()?.to_string_lossy().into_owned();
    // It may have been replaced while the open waited.
    Some(path.strip_suffix(" (deleted)").unwrap_or(&path).into())
}
