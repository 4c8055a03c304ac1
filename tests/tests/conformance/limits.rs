//! What a user or a session controls cannot wear the daemon out.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use taint_lab::step::Step;
use taint_lab::*;

use crate::assert_refused;

/// In MiB.
fn peak_memory(lab: &Lab) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", lab.daemon_pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_project_policy_that_needs_too_much_memory_is_left_out() {
    let lab = Lab::new();
    let policy = |count| {
        let rule = |index| {
            format!("[[source]]\nid = 'r{index}'\nlabels = 'private'\nmatch = {{ regex = '\\w{{20}}' }}\n")
        };
        (0..count).map(rule).collect::<String>()
    };
    lab.write(".taint-agent.toml", policy(2));
    assert_eq!(lab.run(&[], &["true"]).finish().stderr, "");
    let _session = lab.session(&[]);
    let before = peak_memory(&lab);
    lab.write(".taint-agent.toml", policy(1500));
    let outcome = lab.run(&[], &["true"]).finish();
    assert!(outcome.code == 0 && outcome.stderr.contains("128 MiB"), "{outcome:?}");
    assert!(peak_memory(&lab) < before + 20);
}

#[test]
fn a_request_with_too_many_values_is_refused_before_it_is_parsed() {
    let lab = Lab::new();
    let _session = lab.session(&[]);
    let (before, mut daemon) =
        (peak_memory(&lab), BufReader::new(UnixStream::connect(lab.socket()).unwrap()));
    let mut ask = |values: usize| {
        let request =
            format!(r#"{{"v":1,"op":"status","text":"\\\"{0}","more":[{0}0]}}"#, "0,".repeat(values));
        let mut reply = String::new();
        writeln!(daemon.get_mut(), "{request}").and_then(|()| daemon.read_line(&mut reply)).unwrap();
        reply
    };
    assert!(ask(90_000).starts_with(r#"{"ok""#));
    assert!(ask(2 << 20).contains("limit of 100000 values"));
    assert!(peak_memory(&lab) < before + 40);
}

#[test]
fn hook_calls_that_repeat_one_id_take_no_more_room() {
    let lab = Lab::new();
    let agent = lab.agent();
    let call =
        |id: &str| json!({"tool_name": "mcp__gmail__read_message", "tool_input": {}, "tool_use_id": id});
    (0..12).for_each(|_| assert_eq!(agent.event("PreToolUse", call("same")).decision, None));
    assert!(agent.event("PreToolUse", call(&"x".repeat(2000))).to_model.contains("limit of 1024 bytes"));
    let history: String = crate::stored::copy_of_store(&lab)
        .query_row("SELECT ledger FROM sessions", [], |row| row.get(0))
        .unwrap();
    let history: serde_json::Value = serde_json::from_str(&history).unwrap();
    assert_eq!(history["pending"]["same"].as_array().unwrap().len(), 2);
}

#[test]
fn the_watches_go_soon_after_the_last_session() {
    let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
    let session = lab.session(&[]);
    let has_watches = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", lab.daemon_pid())).unwrap().flatten();
        descriptors.flat_map(|entry| fs::read_to_string(entry.path())).any(|info| info.contains("inotify wd"))
    };
    assert!(has_watches());
    session.end();
    wait_until("the watches to go", || !has_watches());
}

#[test]
fn a_session_that_is_stuck_holds_up_no_other() {
    let lab = Lab::new();
    let (stuck, server) = (lab.session(&["--backend", "seccomp"]), lab.tcp((WEB, 4000)));
    let id = lab.status()["id"].as_str().unwrap().to_owned();
    let status = fs::read_to_string(format!("/proc/{}/status", stuck.pid())).unwrap();
    let supervisor =
        Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap().parse().unwrap());
    let other = lab.session(&["--label", "secret"]);
    let other_id = lab.sessions().into_iter().find(|session| session["id"] != id).unwrap()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    kill(supervisor, Signal::SIGSTOP).unwrap();
    let mut waiting = lab.command("taint-agent").args(["label", "secret", "--session", &id]).start("");

    lab.taint(&["allow", &server.address.to_string(), "--for", "2s", "--session", &other_id]).success();
    other.send_to(server.address, "granted").unwrap();
    wait_until("the grant to end", || other.connect(server.address).is_err());
    let key = lab.ssh_key();
    other.label("private");
    assert_refused(other.read(key));
    assert!(!waiting.has_ended());
    kill(supervisor, Signal::SIGCONT).unwrap();
    waiting.wait().success();
}

#[test]
fn a_label_is_not_acknowledged_while_a_connection_cannot_be_found() {
    let lab = Lab::new();
    let (server, outsider) = (lab.tcp((WEB, 4000)), lab.bystander());
    outsider.listen("/tmp/outsider.sock").unwrap();
    lab.disable_own_files();
    let agent = Agent::start(&mut lab.agent_command(&[
        "--backend",
        "seccomp",
        "--preset",
        "trifecta",
        "--label",
        "untrusted",
    ]));
    let shell = agent.shell();
    let (connection, carrier) =
        (shell.connect(server.address).unwrap(), shell.connect("/tmp/outsider.sock").unwrap());
    shell.step::<()>(Step::SendDescriptor(carrier, connection)).unwrap();
    shell.step::<()>(Step::Close(connection)).unwrap();
    let complaint = lab.taint(&["label", "secret"]).failure();
    assert!(complaint.contains("a connection from before is still open"), "{complaint}");
}

#[test]
fn a_system_call_that_is_newer_than_the_filter_does_not_exist() {
    const FILE_GETATTR: i64 = 468;
    let lab = Lab::new();
    let shell = lab.session(&["--backend", "seccomp"]);
    let call = |probe: &Probe, number| syscall!(probe, number, -1, 0, 0, 0, 0);
    assert_eq!(call(&shell, FILE_GETATTR), Err(Errno::ENOSYS));
    // Where the kernel has the call, its own answer is another.
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    assert_eq!(call(&lab.bystander(), FILE_GETATTR) == Err(Errno::ENOSYS), version < vec![6, 17]);
    assert_ne!(call(&shell, libc::SYS_close_range), Err(Errno::ENOSYS));
}

#[test]
fn a_daemon_whose_folder_is_removed_makes_it_anew() {
    let lab = Lab::new();
    let (shell, daemon) = (lab.session(&[]), lab.daemon_pid());
    fs::remove_dir_all(std::path::Path::new(&lab.socket()).parent().unwrap()).unwrap();
    lab.run(&[], &["true"]).finish().success();
    wait_until("the socket to be back", || UnixStream::connect(lab.socket()).is_ok());
    shell.connect(lab.tcp((WEB, 4000)).address).unwrap();
    shell.label("secret");
    assert_refused(shell.connect((WEB, 4000)));
    assert_eq!(lab.daemon_pid(), daemon);
}

#[test]
fn a_command_or_prompt_that_would_take_gigabytes_to_judge_is_refused() {
    let lab = Lab::new();
    let agent = lab.agent();
    let command = |count| agent.before("Bash", json!({"command": "a;".repeat(count)})).to_model;
    let prompt = |count| agent.event("UserPromptSubmit", json!({"prompt": "@a ".repeat(count)})).to_model;
    assert_eq!([command(1000), prompt(1000)], ["", ""]);
    assert!(command(200_000).contains("limit of 256 KiB") && prompt(200_000).contains("limit of 10000"));
}
