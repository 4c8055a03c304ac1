//! Who may see and change a session.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use taint_lab::*;

use crate::{NO_LABEL, assert_refused};

#[test]
fn a_person_outside_can_clear() {
    let lab = Lab::new();
    let (server, key) = (lab.tcp((WEB, 4000)), lab.ssh_key());
    let shell = lab.session(&["--label", "private,untrusted"]);
    assert_refused(shell.connect(server.address));
    lab.taint(&["clear", "untrusted", "--yes"]).success();
    assert_eq!(lab.labels(), ["private"]);
    shell.connect("www.lab.test:4000").unwrap();
    lab.taint(&["clear", "--yes"]).success();
    assert_eq!(lab.labels(), NO_LABEL);
    shell.read(key).unwrap();
    assert_refused(shell.connect(server.address));
    assert_eq!(lab.log().iter().filter(|record| record["event"] == "clear").count(), 2);
}

#[test]
fn nothing_inside_any_session_can_clear() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&["--label", "secret"]));
    let id = lab.status()["id"].to_string().replace('"', "");
    let clear = ["taint-agent", "clear", "--yes", "--session", &id];
    for probe in [&shell, &lab.session(&[])] {
        assert!(probe.run(&clear).failure().contains("session"));
    }
    shell.run(&[&["taint-agent", "run", "--"][..], &clear].concat()).failure();
    assert_refused(shell.connect(server.address));
    lab.taint(&clear[1..]).success();
    shell.connect(server.address).unwrap();
}

#[test]
fn a_nested_run_is_no_way_out() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
    lab.write(
        "steps",
        serde_json::to_string(&step::Step::Deliver(server.address.into(), "after".into())).unwrap(),
    );
    shell.label("secret");
    for flags in ["", "--audit-only", "--agent claude", "--allow 192.0.2.10", "--backend seccomp"] {
        shell.sh(&format!("taint-agent run {flags} -- lab-probe <steps"));
    }
    server.expect_no("after");
    lab.sh("lab-probe <steps");
    server.expect("after");
}

#[test]
fn another_user_sees_and_changes_nothing() {
    let lab = Lab::new();
    let _shell = lab.session(&["--label", "private"]);
    let id = lab.status()["id"].to_string().replace('"', "");
    let as_other = |arguments: &[&str]| {
        lab.command("taint-agent")
            .uid(OTHER_UID)
            .gid(OTHER_UID)
            .env("HOME", "/home/other")
            .args(arguments)
            .finish()
    };
    for arguments in [["status", "--json"], ["log", "--json"]] {
        assert!(lab.taint(&arguments).success().contains("private"));
        assert!(!as_other(&arguments).stdout.contains("private"));
    }
    as_other(&["clear", "--yes", "--session", &id]).failure();
    as_other(&["label", "untrusted", "--session", &id]).failure();
    assert_eq!(lab.labels(), ["private"]);
    lab.taint(&["label", "untrusted", "--session", &id]).success();
    assert_eq!(lab.labels(), ["private", "untrusted"]);
}

#[test]
fn a_misspelt_label_is_an_error() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    assert!(shell.run(&["taint-agent", "label", "secrte"]).failure().contains("secrte"));
    assert_eq!(lab.labels(), NO_LABEL);
}

#[test]
fn the_daemon_outlasts_garbage_and_silent_clients() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    let connect = || UnixStream::connect(lab.socket()).unwrap();
    let _silent: Vec<_> = (0..20).map(|_| connect()).collect();
    for garbage in [&b"\xff\xfe\n"[..], b"{}\n", b"{\"version\":999}\n", &vec![b'x'; 8 << 20]] {
        let _ = connect().write_all(garbage);
    }
    shell.label("secret");
    assert_refused(shell.connect((WEB, 4000)));
}
