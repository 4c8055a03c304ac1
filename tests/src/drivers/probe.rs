//! Steers a `lab-probe` process, and through it the probes that it has started.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::RawFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use nix::errno::Errno;
use serde::de::DeserializeOwned;

use crate::step::{Address, Done, Launch, Step};
use crate::{Outcome, PATIENCE, wait_for};

pub struct Probe {
    root: Rc<RefCell<Root>>,
    /// The children to go through, from the root down.
    path: Vec<usize>,
}

struct Root {
    child: Child,
    lines: Receiver<String>,
}

impl Probe {
    /// Starts a command that leads to `lab-probe`, and waits until that answers.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let [stdout, stderr]: [std::os::fd::OwnedFd; 2] =
            [child.stdout.take().unwrap().into(), child.stderr.take().unwrap().into()];
        let read_lines = |pipe| BufReader::new(std::fs::File::from(pipe)).lines().map_while(Result::ok);
        let (sender, lines) = channel();
        thread::spawn(move || read_lines(stdout).try_for_each(|line| sender.send(line)));
        // Through `eprintln`, so that it shows only beside a test that failed.
        thread::spawn(move || read_lines(stderr).for_each(|line| eprintln!("{line}")));
        let probe = Self { root: Rc::new(RefCell::new(Root { child, lines })), path: Vec::new() };
        probe.pid();
        probe
    }

    #[track_caller]
    pub fn step<T: DeserializeOwned>(&self, step: Step) -> Result<T, Errno> {
        let step = self.path.iter().rev().fold(step, |step, &child| Step::Child(child, Box::new(step)));
        let root = self.root.borrow();
        let line = serde_json::to_string(&step).unwrap() + "\n";
        root.child.stdin.as_ref().unwrap().write_all(line.as_bytes()).expect("the probe is alive");
        let line = match root.lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => panic!("no answer to {line:.300}: {error}"),
        };
        let done: Done =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("the probe did not print this: {line}"));
        done.map(|value| serde_json::from_value(value).unwrap()).map_err(Errno::from_raw)
    }

    /// The process that the test started: `taint-agent run`, if the probe is in a session.
    pub fn launcher(&self) -> i32 {
        self.root.borrow().child.id() as i32
    }

    /// Closes the first probe's input, on which they all exit, and waits for the launcher.
    #[track_caller]
    pub fn end(self) -> std::process::ExitStatus {
        let child = &mut self.root.borrow_mut().child;
        child.stdin.take();
        wait_for("the probe to exit", || child.try_wait().unwrap())
    }

    #[track_caller]
    pub fn pid(&self) -> i32 {
        self.step(Step::Pid).unwrap()
    }

    #[track_caller]
    pub fn launch(&self, launch: Launch) -> Self {
        let child = self.step(Step::Spawn(launch)).unwrap();
        let probe = Self { root: self.root.clone(), path: [&self.path[..], &[child]].concat() };
        probe.pid();
        probe
    }

    /// Starts a command that leads to another probe.
    #[track_caller]
    pub fn spawn(&self, arguments: &[&str]) -> Self {
        self.launch(Launch::new(arguments))
    }

    #[track_caller]
    pub fn child(&self) -> Self {
        self.spawn(&["lab-probe"])
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.step(Step::Run(Launch::new(arguments), String::new())).unwrap()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.run(&["sh", "-ec", script])
    }

    /// `taint-agent label`, from inside the session.
    #[track_caller]
    pub fn label(&self, label: &str) {
        self.run(&["taint-agent", "label", label]).success();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> Result<String, Errno> {
        self.step(Step::Read(path.as_ref().into()))
    }

    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, content: &str) -> Result<(), Errno> {
        self.step(Step::Write(path.as_ref().into(), content.into()))
    }

    #[track_caller]
    pub fn resolve(&self, name: &str) -> Result<Vec<std::net::IpAddr>, Errno> {
        self.step(Step::Resolve(name.into()))
    }

    #[track_caller]
    pub fn socket(&self, domain: i32, kind: i32, protocol: i32) -> Result<RawFd, Errno> {
        self.step(Step::Socket(domain, kind, protocol))
    }

    /// A socket of this type that suits the address.
    #[track_caller]
    pub fn socket_for(&self, address: &Address, kind: i32) -> Result<RawFd, Errno> {
        let domain = match address {
            Address::Ip(address) if address.is_ipv6() => libc::AF_INET6,
            Address::Ip(_) | Address::Name(_) => libc::AF_INET,
            Address::Unix(_) => libc::AF_UNIX,
            Address::Link(_) => libc::AF_PACKET,
        };
        self.socket(domain, kind, 0)
    }

    #[track_caller]
    pub fn connect(&self, address: impl Into<Address>) -> Result<RawFd, Errno> {
        let address = address.into();
        let socket = self.socket_for(&address, libc::SOCK_STREAM)?;
        self.step(Step::Connect(socket, address)).map(|()| socket)
    }

    #[track_caller]
    pub fn listen(&self, address: impl Into<Address>) -> Result<RawFd, Errno> {
        let address = address.into();
        let socket = self.socket_for(&address, libc::SOCK_STREAM)?;
        self.step(Step::Bind(socket, address)).map(|()| socket)
    }

    #[track_caller]
    pub fn accept(&self, listener: RawFd) -> Result<RawFd, Errno> {
        self.step(Step::AcceptWithin(listener, PATIENCE / 2))
    }

    #[track_caller]
    pub fn send(&self, descriptor: RawFd, text: &str) -> Result<(), Errno> {
        self.step(Step::Send(descriptor, text.into()))
    }

    #[track_caller]
    pub fn receive(&self, socket: RawFd) -> Result<String, Errno> {
        self.step(Step::Receive(socket))
    }

    /// Over a new stream connection.
    #[track_caller]
    pub fn send_to(&self, address: impl Into<Address>, text: &str) -> Result<(), Errno> {
        self.step(Step::Deliver(address.into(), text.into()))
    }

    /// From a new, unconnected socket.
    #[track_caller]
    pub fn send_datagram(&self, address: impl Into<Address>, bytes: impl Into<Vec<u8>>) -> Result<(), Errno> {
        let address = address.into();
        let socket = self.socket_for(&address, libc::SOCK_DGRAM)?;
        self.step(Step::SendTo(socket, bytes.into(), address, 0))
    }
}
