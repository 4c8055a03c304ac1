//! The least that a seccomp supervisor can cost if no caller may race it: one that judges nothing, and only
//! makes each open, connect and accept for the caller.

use std::os::fd::AsFd;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Result;
use taint_seccomp::sys::filter::{self, Action, Rule};
use taint_seccomp::sys::listener::{Listener, Notification};
use taint_seccomp::sys::socket;
use taint_system::process::Process;

pub fn run(command: &[String]) -> ! {
    let (hand_over, take_over) = mpsc::channel();
    thread::spawn(move || {
        let listener = Listener::new(take_over.recv().unwrap());
        while let Ok(call) = listener.receive() {
            serve(&listener, &call).unwrap_or_else(|errno| listener.answer(call.id, Err(errno)));
        }
    });
    let rules = [libc::SYS_openat, libc::SYS_connect, libc::SYS_accept4].map(|number| Rule {
        number,
        tests: Vec::new(),
        action: Action::Notify,
    });
    hand_over.send(filter::install(&rules, u16::MAX.into()).unwrap()).unwrap();
    std::process::exit(Command::new(&command[0]).args(&command[1..]).status().unwrap().code().unwrap())
}

fn serve(listener: &Listener, call: &Notification) -> Result<()> {
    let (task, [first, second, third, fourth, ..]) = (Process(call.pid), call.data.args);
    let made = match call.data.nr.into() {
        libc::SYS_connect => {
            let connected = socket::connect(
                task.copy_descriptor(first as i32)?.as_fd(),
                &task.read(second, third as usize)?,
            );
            listener.answer(call.id, connected);
            return Ok(());
        }
        libc::SYS_accept4 => {
            let (accepted, peer) =
                socket::accept(task.copy_descriptor(first as i32)?.as_fd(), fourth as i32)?;
            task.write(second, &peer)?;
            accepted
        }
        _ => {
            let (path, flags) = (task.read_string(second, 4096)?, OFlags::from_bits_retain(third as u32));
            // The product leaves these to the kernel too.
            if flags.intersects(OFlags::PATH | OFlags::DIRECTORY) {
                listener.resume(call.id);
                return Ok(());
            }
            let start = match first as i32 {
                _ if path.starts_with(b"/") => None,
                libc::AT_FDCWD => Some(task.follow("cwd")?),
                number => Some(task.copy_descriptor(number)?),
            };
            openat(start.as_ref().map_or(CWD, AsFd::as_fd), path, flags, Mode::from_raw_mode(fourth as u32))?
        }
    };
    listener.give(call.id, made.as_fd(), true, true).map(drop)
}
