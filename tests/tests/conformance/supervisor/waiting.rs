//! A call that blocks stalls nobody else, and signals and labels still reach it.

use taint_lab::step::Step;
use taint_lab::{LOOPBACK, Lab, Probe, wait_until};

use super::{restricted, supervised};

#[test]
fn blocked_opens_stall_nobody_and_a_signal_ends_them() {
    let lab = Lab::new();
    let shell = restricted(&lab);
    let script = "mkfifo fifo; for i in $(seq 20); do cat fifo & done; \
        sh -c 'trap \"echo caught; exit\" USR1; : > ready; read line < fifo' & \
        until [ -e ready ]; do sleep 0.01; done; sleep 0.1; echo free > file; cat file; \
        kill -USR1 $!; wait $! || :; exec 3> fifo 3>&-; wait";
    assert_eq!(shell.sh(script).success(), "free\ncaught\n");
}

#[test]
fn an_accept_that_waits_across_the_label_takes_no_outsider() {
    let lab = Lab::new();
    let (shell, bystander) = (Probe::start(&mut supervised(&lab, &[])), lab.bystander());
    let (address, server) = ((LOOPBACK, 4000), shell.child());
    let listener = server.listen(address).unwrap();
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    let before = descriptors();
    server.step::<bool>(Step::Repeat(vec![Step::Call(libc::SYS_accept, vec![listener.into()])])).unwrap();
    bystander.connect(address).unwrap();
    wait_until("the first accept", || descriptors() == before + 1);
    shell.label("secret");
    let _ = bystander.connect(address);
    shell.connect(address).unwrap();
    wait_until("the second accept", || descriptors() > before + 1);
    lab.refusal("4000");
    assert_eq!(descriptors(), before + 2);
}

#[test]
fn a_tool_that_was_tracing_an_outsider_is_stopped_by_the_label() {
    let lab = Lab::new();
    let (bystander, shell) = (lab.bystander(), Probe::start(&mut supervised(&lab, &[])));
    let is_traced = || !bystander.read("/proc/self/status").unwrap().contains("TracerPid:\t0");
    shell.child().step::<()>(Step::Trace(bystander.pid())).unwrap();
    assert!(is_traced());
    shell.label("untrusted");
    wait_until("the tracer to let go", || !is_traced());
}
