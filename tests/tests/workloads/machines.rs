//! Machines that are not plain: a clock that is set, and a workspace that root cannot enter.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use serde_json::json;
use taint_lab::*;

const OFFSET_FILE: &str = "/tmp/clock";

/// Starts a daemon whose wall clock is off by what [`OFFSET_FILE`] says.
fn lab_with_a_clock() -> (Lab, Running) {
    let lab = Lab::with(&Setup { mode: Mode::Rootless, ..Setup::default() });
    fs::write(OFFSET_FILE, "+0").unwrap();
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(fs::exists(&library).unwrap(), "libfaketime is not installed: run .ci/setup");
    let variables = [
        ("FAKETIME_TIMESTAMP_FILE", OFFSET_FILE),
        ("FAKETIME_NO_CACHE", "1"),
        ("DONT_FAKE_MONOTONIC", "1"),
        ("NO_FAKE_STAT", "1"),
    ];
    let daemon =
        lab.command("taint-agent").arg("daemon").env("LD_PRELOAD", library).envs(variables).start("");
    wait_until("the daemon to listen", || UnixStream::connect(lab.socket()).is_ok());
    (lab, daemon)
}

#[test]
fn a_clock_that_is_set_back_prolongs_no_grant() {
    let (lab, _daemon) = lab_with_a_clock();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&["--label", "secret"]));
    lab.taint(&["allow", &server.address.to_string(), "--for", "1s"]).success();
    shell.connect(server.address).unwrap();
    fs::write(OFFSET_FILE, "-1d").unwrap();
    wait_until("the grant to end", || shell.connect(server.address) == Err(Errno::EPERM));
}

#[test]
fn a_clock_that_was_ahead_hides_no_unwatched_turn() {
    let (lab, _daemon) = lab_with_a_clock();
    fs::write(OFFSET_FILE, "+1y").unwrap();
    let agent = lab.agent();
    let (conversation, transcript) = (agent.conversation.clone(), agent.transcript());
    agent.end();
    wait_until("the session to end", || lab.sessions().is_empty());
    let call = json!({"type": "tool_use", "id": "1", "name": "mcp__gmail__read_message", "input": {}});
    lab.write(&transcript, format!("{}\n", json!({"type": "assistant", "message": {"content": [call]}})));

    let mut agent = Agent::silent(&mut lab.agent_command(&["--preset", "trifecta"]));
    agent.conversation = conversation;
    agent.event("SessionStart", json!({"source": "resume"}));
    assert_eq!(lab.labels(), ["private", "untrusted"]);
}

#[test]
fn a_workspace_on_the_users_own_fuse_mount_is_protected() {
    let lab = Lab::new();
    lab.write("~/backing/.env", fixtures::dotenv());
    lab.write("~/backing/notes", "text");
    lab.sh("mkdir ~/mounted");
    // The machine's own device may be for root alone.
    lab.root_command("mknod").args(["/dev/shm/fuse", "c", "10", "229"]).finish().success();
    fs::set_permissions("/dev/shm/fuse", fs::Permissions::from_mode(0o666)).unwrap();
    lab.root_command("mount").args(["--bind", "/dev/shm/fuse", "/dev/fuse"]).finish().success();
    lab.sh("bindfs --no-allow-other ~/backing ~/mounted");
    assert!(fs::metadata(lab.path("~/mounted/notes")).is_err(), "root can enter it");

    // Root cannot even start there, so under sudo it is the home that is mounted.
    let script = "cd /home/lab/mounted; cat notes; ! cat .env";
    let mut run = lab.run(&["--label", "secret"], &["sh", "-ec", script]);
    match lab.mode {
        Mode::Sudo => run.env("HOME", lab.path("~/mounted")),
        Mode::Daemon | Mode::Rootless => run.current_dir(lab.path("~/mounted")),
    };
    assert_eq!(run.finish().success(), "text");

    // A store that only links into the mount.
    lab.sh("mkdir ~/mounted/aws; echo hidden > ~/mounted/aws/credentials; ln -s mounted/aws ~/.aws");
    let read = |label| {
        lab.run(&["--label", label], &["sh", "-c", "cat ~/.aws/credentials; true"]).finish().success()
    };
    assert_eq!(read("untrusted").trim(), "hidden");
    assert_eq!(read("secret"), "");
}
