//! What is timed, and what the sections share.

pub mod calls;
pub mod features;
pub mod labels;
pub mod security_programs;
pub mod starts;
pub mod work;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::thread::CapabilitySet;
use serde_json::{Value, json};
use taint_lab::UID;
use taint_system::rights::BorrowedRights;

use crate::contender::Arena;
use crate::contender::Contender::{self, Bare, Root, Rootless};
use crate::table::{Sample, heading, reported};

const OURS: [Contender; 3] = [Bare, Root, Rootless];
/// Longer than a daemon stays attached without a session.
const COOLING: Duration = Duration::from_millis(1800);

fn head(title: &str, contenders: &[Contender]) {
    heading(title, contenders.iter().map(|contender| contender.name()));
}

impl Arena {
    fn work(&self, contender: Contender, flags: &[&str], job: &[&str]) -> Sample {
        reported(self.command(contender, flags, &[&["lab-bench", "worker"], job].concat())?)
    }

    /// Restricted by `secret`, since with `untrusted` each round would leave files to review.
    fn writer(&self, contender: Contender, command: &[&str]) -> Option<Command> {
        self.command_with(contender, &["--label", "secret"], command)
    }

    /// `count` small files, a hundred to a folder.
    fn fill(&self, folder: &str, count: usize, name: impl Fn(usize) -> String) {
        for index in 0..count {
            self.lab.write(
                &format!("{folder}/{}/{}/{}", index / 10_000, index / 100 % 100, name(index)),
                format!("TOKEN=value{index}\n"),
            );
        }
    }
}

/// The lab's user's connection to a daemon's control socket.
struct Control(BufReader<UnixStream>);

impl Control {
    fn to(socket: &str) -> Self {
        let _rights = BorrowedRights::new(UID, UID, &[], CapabilitySet::empty()).unwrap();
        Self(BufReader::new(UnixStream::connect(socket).unwrap()))
    }

    fn call(&mut self, mut request: Value) -> Value {
        let mut line = String::new();
        request["v"] = json!(1);
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        self.0.read_line(&mut line).unwrap();
        let mut reply: Value = serde_json::from_str(&line).unwrap();
        reply.get_mut("ok").expect(&line).take()
    }
}
