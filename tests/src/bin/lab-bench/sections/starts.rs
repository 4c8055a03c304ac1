//! What it costs to start a session, and a hook.

use std::fs;
use std::thread::sleep;

use serde_json::json;
use taint_lab::{Finish, wait_until};

use super::{COOLING, head};
use crate::contender::Contender::{self, Bare, Floor, Root, Rootless, Srt};
use crate::contender::{Arena, RUST};
use crate::table::{heading, reported, row, wall_time};

pub fn launch(arena: &Arena) {
    head("Launch", &Contender::WITH_PEERS);
    let once = |contender| wall_time(arena.command_with(contender, &[], &["true"])?);
    row("`true`, after an idle while", &Contender::WITH_PEERS, 5, |contender| {
        let command = arena.command_with(contender, &[], &["true"])?;
        sleep(COOLING);
        wall_time(command)
    });
    // So that the daemons stay ready between turns.
    let _kept = [Root, Rootless].map(|it| arena.command_with(it, &[], &["sleep", "600"]).unwrap().start(""));
    row("`true`, beside another session", &Contender::WITH_PEERS, 21, once);
    row("the same, restricted from the start", &Contender::WITH_PEERS, 21, |contender| {
        wall_time(arena.command(contender, &[], &["true"])?)
    });
    arena.fill("src", 100_000, |index| format!("{index}.rs"));
    row("the same, clean, with 100,000 files", &Contender::WITH_PEERS, 9, once);
}

pub fn cold_launch(arena: &Arena) {
    heading(
        "Launch with no daemon running",
        ["srt", "under sudo", Rootless.name(), "loading the kernel programs"],
    );
    let lab = &arena.lab;
    let once = |contender| {
        sleep(COOLING);
        wait_until("the last daemon to exit", || {
            lab.root_command("sh")
                .args(["-c", "ls /run/taint-agent/control.sock /tmp/taint-agent-*/control.sock"])
                .finish()
                .stdout
                .is_empty()
        });
        let mut run = match contender {
            Srt => return wall_time(arena.command(Srt, &[], &["true"])?),
            Floor => {
                let mut load = lab.root_command("lab-bench");
                load.args(["worker", "load-programs"]);
                return reported(load);
            }
            Rootless => lab.command("taint-agent"),
            _ => lab.root_command("taint-agent"),
        };
        run.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, taint_lab::UID.to_string())))
            .args(["run", "--", "true"]);
        wall_time(run)
    };
    let columns = [Srt, Root, Rootless, Floor];
    row("`true`", &columns, 9, once);
    arena.fill("~/archive", 1_000_000, |index| format!("{index}.txt"));
    row("`true`, 1,000,000 files in the home", &columns, 3, once);
}

pub fn hook(arena: &Arena) {
    heading(
        "One hook call, whole process",
        [
            "`cat`",
            Root.name(),
            Rootless.name(),
            "floor with root",
            "floor without root",
            "`taint-agent --version`",
        ],
    );
    // Under that name, the supervisor takes it for the hook.
    arena.lab.write("least/main.rs", include_str!("../../../../examples/least_hook.rs"));
    arena
        .lab
        .sh(&format!("{RUST}/bin/rustc -O -Ctarget-feature=+crt-static least/main.rs -o least/taint-agent"));
    let event = |name: &str, response: String| json!({"session_id": "bench", "hook_event_name": name, "tool_name": "Bash", "tool_use_id": "call", "tool_input": {"command": "npm test"}, "tool_response": {"stdout": response}});
    let output = |bytes: usize| "test passed: \"one\"\n".repeat(bytes / 19);
    let payloads = [
        ("before a tool", event("PreToolUse", String::new())),
        ("after a tool, 10 kB", event("PostToolUse", output(10_000))),
        ("after a tool, 50 MB", event("PostToolUse", output(50_000_000))),
    ];
    for (title, payload) in payloads {
        arena.lab.write("payload.json", payload.to_string());
        let columns = [
            (Bare, "cat"),
            (Root, "taint-agent hook"),
            (Rootless, "taint-agent hook"),
            (Root, "least/taint-agent hook"),
            (Rootless, "least/taint-agent hook"),
            (Bare, "taint-agent --version"),
        ];
        row(title, &columns[..if title.starts_with("before") { 6 } else { 3 }], 7, |(contender, program)| {
            // The worker stands for the agent, which is given `--settings` first.
            let script = format!("#!/bin/sh\nexec lab-bench worker feed payload.json {program}\n");
            fs::set_permissions(
                arena.lab.write("agent", script),
                std::os::unix::fs::PermissionsExt::from_mode(0o755),
            )
            .unwrap();
            reported(arena.command(contender, &["--agent", "claude"], &["./agent"])?)
        });
    }
}
