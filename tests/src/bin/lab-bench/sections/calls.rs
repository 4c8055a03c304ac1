//! Single system calls, inside a session and beside one.

use std::thread::sleep;

use super::{COOLING, head};
use crate::contender::Arena;
use crate::contender::Contender::{self, Bare, Floor};
use crate::table::{heading, row};

/// Each title, with the worker's job.
pub const CALLS: [(&str, &str); 6] = [
    ("open and close", "open"),
    ("create and remove", "create"),
    ("write and read", "read-write"),
    ("connect and accept", "connect"),
    ("64 KiB over loopback", "stream"),
    ("spawn", "spawn"),
];

pub fn calls(arena: &Arena) {
    let contenders = [&Contender::WITH_PEERS[..], &[Floor]].concat();
    head("Inside a restricted session", &contenders);
    let measure = |title, job| row(title, &contenders, 5, |contender| arena.work(contender, &[], &[job]));
    arena.fill("~/keys", 10, |index| format!(".env.{index}"));
    let [(_, open), others @ ..] = CALLS;
    measure("open and close, 10 credentials", open);
    others.into_iter().for_each(|(title, job)| measure(title, job));
    arena.fill("~/keys", 10_000, |index| format!(".env.{index}"));
    measure("open and close, 10,000 credentials", open);
}

pub fn outsiders(arena: &Arena) {
    heading("Outside every session", ["no session", "beside a restricted one"]);
    for (title, job) in [
        ("open and close", "open"),
        ("write and read", "read-write"),
        ("connect and accept", "connect"),
        ("spawn", "spawn"),
    ] {
        row(title, &[false, true], 5, |has_session| {
            let session = has_session.then(|| arena.lab.session(&["--label", "secret"]));
            sleep(COOLING);
            let sample = arena.work(Bare, &[], &[job]);
            session.map(taint_lab::Probe::end);
            sample
        });
    }
}
