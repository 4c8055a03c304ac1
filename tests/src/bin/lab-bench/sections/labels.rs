//! Labels, and many sessions at once.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Instant;

use serde_json::json;
use taint_lab::step::Step;

use super::{COOLING, Control};
use crate::contender::Arena;
use crate::contender::Contender::{Root, Rootless};
use crate::table::{duration, heading, quantile, row};

pub fn label(arena: &Arena) {
    heading("From a label to its acknowledgement", ["median", "99th percentile"]);
    for (contender, socket) in
        [(Root, arena.lab.socket()), (Rootless, format!("{}/.rootless.sock", taint_lab::HOME))]
    {
        let probe = taint_lab::Probe::start(&mut arena.command(contender, &[], &["lab-probe"]).unwrap());
        let mut daemon = Control::to(&socket);
        let mut once = || {
            daemon.call(json!({"op": "clear"}));
            let start = Instant::now();
            daemon.call(json!({"op": "label", "labels": ["secret"]}));
            start.elapsed().as_secs_f64()
        };
        let samples: Vec<_> = (0..300).map(|_| once()).collect();
        println!(
            "| {} | {} | {} |",
            contender.name(),
            duration(quantile(samples.clone(), 0.5)),
            duration(quantile(samples, 0.99))
        );
        probe.end();
    }
}

/// The first label of sessions that are running.
pub fn crowds(arena: &Arena) {
    heading("Each first label", [Root.name(), Rootless.name()]);
    let label = |contender, count: usize| {
        let start =
            |_| taint_lab::Probe::start(&mut arena.command_with(contender, &[], &["lab-probe"]).unwrap());
        let sessions: Vec<_> = (0..count).map(start).collect();
        let socket = sessions[0].step::<String>(Step::Variable("TAINT_AGENT_SOCKET".into())).unwrap();
        let status = arena.lab.taint(&["--socket", &socket, "status", "--json"]).success();
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        let began = Instant::now();
        std::thread::scope(|scope| {
            for session in status["sessions"].as_array().unwrap().iter().filter(|it| it["state"] == "clean") {
                let mut daemon = Control::to(&socket);
                scope.spawn(move || {
                    daemon.call(json!({"op": "label", "labels": ["secret"], "session": session["id"]}))
                });
            }
        });
        let each = began.elapsed().as_secs_f64() / count as f64;
        sessions.into_iter().for_each(|session| _ = session.end());
        Some(each)
    };
    for (title, count, rounds) in [("one session", 1, 15), ("5 at once", 5, 5), ("50 at once", 50, 3)] {
        row(title, &[Root, Rootless], rounds, |contender| label(contender, count));
    }
    let _others: Vec<_> = (0..1500)
        .map(|_| arena.lab.command("sleep").arg("600").stdin(Stdio::null()).spawn().unwrap())
        .collect();
    row("one, beside 1,500 processes", &[Root, Rootless], 15, |contender| label(contender, 1));
}

pub fn memory(arena: &Arena) {
    heading("The daemon's resident memory", ["in all", "its own heap"]);
    let lab = &arena.lab;
    lab.start_daemon();
    let print = |title: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", lab.daemon_pid())).unwrap();
        let [all, heap] = ["VmRSS:", "RssAnon:"].map(|name| {
            let kilobytes = status.split(name).nth(1).unwrap().split_whitespace().next().unwrap();
            kilobytes.parse::<f64>().unwrap() / 1000.0
        });
        println!("| {title} | {all:.1} MB | {heap:.1} MB |");
    };
    sleep(COOLING);
    print("idle");
    let start = |_| {
        arena
            .command(Root, &[], &["sh", "-c", "echo; exec sleep 600"])
            .unwrap()
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut sessions = Vec::new();
    for count in [100, 1000] {
        for mut session in (sessions.len()..count).map(start) {
            BufReader::new(session.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
            sessions.push(session);
        }
        print(&format!("{count} restricted sessions"));
    }
}
