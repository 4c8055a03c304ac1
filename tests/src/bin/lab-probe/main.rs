//! Does the steps that a test sends it, one a line. `lab-probe mail` is the stdio mail server instead.

mod calls;
#[cfg(target_arch = "x86_64")]
mod compat;
mod raw;
mod ring;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::{env, process};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Serialize;
use serde_json::Value;
use taint_lab::Finish;
use taint_lab::step::{Done, Launch, Step};

#[derive(Default)]
struct Probe {
    children: Vec<(Child, BufReader<ChildStdout>)>,
    stop: Arc<AtomicBool>,
    repeating: Option<JoinHandle<(u64, u64)>>,
}

fn main() -> io::Result<()> {
    if env::args().nth(1).as_deref() == Some("mail") {
        return taint_lab::mail::serve_stdio();
    }
    let mut probe = Probe::default();
    for line in io::stdin().lines() {
        let done = probe.report(serde_json::from_str(&line?)?);
        writeln!(io::stdout(), "{}", serde_json::to_string(&done)?)?;
    }
    Ok(())
}

fn value(value: impl Serialize) -> io::Result<Value> {
    Ok(serde_json::to_value(value)?)
}

fn command(launch: &Launch) -> Command {
    let mut command = Command::new(&launch.arguments[0]);
    command.args(&launch.arguments[1..]).envs(&launch.environment);
    command
}

impl Probe {
    fn report(&mut self, step: Step) -> Done {
        self.take(step).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
    }

    fn take(&mut self, step: Step) -> io::Result<Value> {
        match step {
            Step::Pid => value(process::id()),
            Step::Arguments => value(env::args().collect::<Vec<_>>()),
            Step::Variable(name) => value(env::var(name).ok()),
            Step::Run(launch, input) => value(command(&launch).feed(&input)),
            Step::Spawn(launch) => value(self.spawn(&launch)?),
            Step::Child(index, step) => self.pass_on(index, &step),
            Step::Sequence(steps) => {
                value(steps.into_iter().map(|step| self.report(step)).collect::<Vec<_>>())
            }
            Step::Repeat(steps) => value(self.repeating.replace(repeat(steps, self.stop.clone())).is_some()),
            Step::StopRepeating => {
                self.stop.store(true, Ordering::Relaxed);
                value(self.repeating.take().map(|thread| thread.join().unwrap()))
            }
            Step::Read(path) => value(String::from_utf8_lossy(&fs::read(path)?)),
            Step::Write(path, content) => value(fs::write(path, content)?),
            Step::Open(path, flags) => {
                let access = flags & libc::O_ACCMODE;
                let mut options = File::options();
                value(
                    options
                        .read(access != libc::O_WRONLY)
                        .write(access != libc::O_RDONLY)
                        .custom_flags(flags)
                        .open(path)?
                        .into_raw_fd(),
                )
            }
            Step::Close(descriptor) => value(nix::unistd::close(descriptor)?),
            Step::Resolve(name) => value(calls::resolve(&name)?),
            Step::Socket(domain, kind, protocol) => value(calls::create(domain, kind, protocol)?),
            Step::Connect(socket, address) => value(calls::connect(socket, &address)?),
            Step::Bind(socket, address) => value(calls::bind(socket, &address)?),
            Step::AcceptWithin(socket, limit) => value(calls::accept(socket, limit)?),
            Step::Send(descriptor, bytes) => value(calls::send(descriptor, &bytes)?),
            Step::SendTo(socket, bytes, address, flags) => {
                value(calls::send_to(socket, &bytes, &address, flags)?)
            }
            Step::Receive(socket) => value(calls::receive(socket)?),
            Step::SendDescriptor(socket, passed) => value(calls::send_descriptor(socket, passed)?),
            Step::ReceiveDescriptor(socket) => value(calls::receive_descriptor(socket)?),
            Step::Deliver(address, text) => value(calls::deliver(&address, &text)?),
            Step::DeliverByRing(address, text) => value(ring::deliver(address, &text)?),
            #[cfg(target_arch = "x86_64")]
            Step::DeliverBy32BitCalls(address, text) => value(compat::deliver(address, &text)?),
            Step::Call(number, arguments) => value(raw::call(number, &arguments)?),
            Step::Race(race) => value(raw::race(&race)),
            Step::Trace(pid) => value(calls::trace(pid)?),
            Step::Signal(pid, signal) => value(kill(Pid::from_raw(pid), Signal::try_from(signal).ok())?),
        }
    }

    fn spawn(&mut self, launch: &Launch) -> io::Result<usize> {
        let mut child = command(launch).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().unwrap());
        self.children.push((child, output));
        Ok(self.children.len() - 1)
    }

    /// A child that has died gives `ECHILD`.
    fn pass_on(&mut self, index: usize, step: &Step) -> io::Result<Value> {
        let (child, output) = &mut self.children[index];
        let (request, mut reply) = (serde_json::to_string(step)? + "\n", String::new());
        let _ = child.stdin.as_ref().unwrap().write_all(request.as_bytes());
        output.read_line(&mut reply)?;
        serde_json::from_str::<Done>(&reply)
            .unwrap_or(Err(libc::ECHILD))
            .map_err(io::Error::from_raw_os_error)
    }
}

fn repeat(steps: Vec<Step>, stop: Arc<AtomicBool>) -> JoinHandle<(u64, u64)> {
    thread::spawn(move || {
        let (mut probe, mut rounds, mut successes) = (Probe::default(), 0, 0);
        while !stop.swap(false, Ordering::Relaxed) {
            rounds += 1;
            successes += steps.iter().filter(|&step| probe.take(step.clone()).is_ok()).count() as u64;
            thread::sleep(std::time::Duration::from_micros(500));
        }
        (rounds, successes)
    })
}
