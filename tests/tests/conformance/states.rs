//! Which labels restrict a session, and whom that binds.

use taint_lab::*;

use crate::{NO_LABEL, assert_refused};

#[test]
fn trifecta_restricts_once_private_and_untrusted_meet() {
    for [first, second] in [["private", "untrusted"], ["untrusted", "private"]] {
        let lab = Lab::new();
        let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
        assert_eq!(lab.status()["state"], "clean");
        assert_eq!(lab.labels(), NO_LABEL);
        let socket = shell.connect(server.address).unwrap();
        shell.label(first);
        assert_eq!(lab.status()["state"], "guarded");
        shell.send(socket, "still open").unwrap();
        shell.send_to("www.lab.test:4000", "still online").unwrap();
        shell.label(second);
        assert_eq!(lab.status()["state"], "restricted");
        assert_refused(shell.send_to(server.address, "after"));
        server.expect("still open");
        server.expect("still online");
        server.expect_no("after");
    }
}

#[test]
fn strict_restricts_on_any_label() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    for label in ["private", "untrusted", "secret"] {
        let shell = lab.session(&["--preset", "strict"]);
        shell.connect(server.address).unwrap();
        shell.label(label);
        assert_refused(shell.connect(server.address));
    }
}

#[test]
fn a_label_given_at_the_start_binds_the_first_instruction() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    assert_refused(lab.session(&["--label", "private,untrusted"]).connect(server.address));
    lab.session(&["--label", "private"]).connect(server.address).unwrap();
}

#[test]
fn others_are_not_affected() {
    let lab = Lab::new();
    let (server, key) = (lab.tcp((WEB, 4000)), lab.ssh_key());
    let (shell, neighbour, bystander) = (lab.session(&[]), lab.session(&[]), lab.bystander());
    let open = [&neighbour, &bystander].map(|probe| (probe, probe.connect(server.address).unwrap()));
    shell.label("secret");
    assert_refused(shell.read(&key));
    for (probe, socket) in open {
        let text = format!("from {}", probe.pid());
        probe.send(socket, &text).unwrap();
        server.expect(&text);
        probe.connect("www.lab.test:4000").unwrap();
        probe.read(&key).unwrap();
    }
}

#[test]
fn a_detached_process_stays_in_the_session() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
    let orphan = shell.spawn(&["sh", "-c", "exec 3<&0; setsid env -i /run/lab/bin/lab-probe <&3 &"]);
    orphan.connect(server.address).unwrap();
    shell.label("secret");
    assert_refused(orphan.connect(server.address));
}

#[test]
fn a_session_lasts_until_its_last_process_exits() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    let steps = serde_json::to_string(&step::Step::Deliver(server.address.into(), "after".into())).unwrap();
    lab.write("steps", steps);
    let script =
        "setsid sh -c 'until [ -e go ]; do sleep 0.05; done; lab-probe <steps >result' >/dev/null 2>&1 &";
    lab.run(&["--label", "secret"], &["sh", "-c", script]).finish().success();
    assert_eq!(lab.labels(), ["secret"]);
    lab.write("go", "");
    let result = wait_for("the result", || {
        std::fs::read_to_string(lab.path("result")).ok().filter(|text| text.ends_with('\n'))
    });
    assert_eq!(serde_json::from_str::<step::Done>(&result).unwrap(), Err(libc::EPERM));
    server.expect_no("after");
    wait_until("the session's end in the log", || lab.log().iter().any(|record| record["event"] == "end"));
}

#[test]
fn audit_only_records_what_it_lets_through() {
    let lab = Lab::new();
    let (server, key) = (lab.tcp((WEB, 4000)), lab.ssh_key());
    let shell = lab.session(&["--audit-only", "--label", "secret"]);
    shell.send_to(server.address, "let through").unwrap();
    shell.read(key).unwrap();
    server.expect("let through");
    lab.refusal("192.0.2.10:4000");
    lab.refusal("id_ed25519");
}
