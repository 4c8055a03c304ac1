//! Under a filter like Docker's default profile, which refuses to lend the supervisor a descriptor.

use nix::errno::Errno;
use taint_lab::container::{confine, confine_further};
use taint_lab::step::Step;
use taint_lab::{Finish, LOOPBACK, Lab, Probe, WEB};

/// A container has no system daemon, and no sudo.
fn run(lab: &Lab) -> std::process::Command {
    let mut run = lab.command("taint-agent");
    run.args(["run", "--", "lab-probe"]);
    run
}

#[test]
fn the_network_closes_and_open_connections_are_cut() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), Probe::start(confine(&mut run(&lab))));
    let open = shell.connect(server.address).unwrap();
    shell.send(open, "before").unwrap();
    server.expect("before");
    shell.label("secret");
    shell.send(open, "after").unwrap_err();
    assert_eq!(shell.send_to(server.address, "after"), Err(Errno::EPERM));
    server.expect_no("after");
}

#[test]
fn the_supervisors_copies_keep_no_socket_open() {
    let lab = Lab::new();
    let shell = Probe::start(confine(&mut run(&lab)));
    shell.label("secret");
    for _ in 0..2 {
        let listener = shell.listen((LOOPBACK, 4000)).unwrap();
        shell.step::<()>(Step::Close(listener)).unwrap();
    }
    let listener = shell.listen((LOOPBACK, 4000)).unwrap();
    shell.send_to((LOOPBACK, 4000), "hello").unwrap();
    let accepted = shell.accept(listener).unwrap();
    assert_eq!([shell.receive(accepted).unwrap(), shell.receive(accepted).unwrap()], ["hello", ""]);
}

#[test]
fn a_container_that_forbids_more_stops_run_with_the_cause_and_the_flag() {
    let lab = Lab::new();
    let outcome = confine_further(&mut run(&lab), &[libc::SYS_process_vm_readv]).finish();
    assert_eq!(outcome.code, 125);
    assert!(
        ["process_vm_readv", "--security-opt"].iter().all(|text| outcome.stderr.contains(text)),
        "{}",
        outcome.stderr
    );
}
