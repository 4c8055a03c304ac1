//! Sockets that a supervisor uses on a process's behalf.

use libc::*;
use taint_lab::raw::inet;
use taint_lab::step::Step;
use taint_lab::{INTERFACE, LAB, Lab, Probe, syscall};

use super::restricted;

#[test]
fn a_packet_for_the_sessions_own_port_cannot_be_put_on_the_wire() {
    let lab = Lab::new();
    let wire = lab.wiretap();
    lab.root_command("ip")
        .args(["neighbour", "add", "127.0.0.1", "lladdr", "ff:ff:ff:ff:ff:ff", "dev", INTERFACE])
        .status()
        .unwrap();
    lab.root_command("ip")
        .args(["route", "add", "127.0.0.0/8", "dev", INTERFACE, "src", &LAB.to_string()])
        .status()
        .unwrap();
    let send = |probe: Probe, port: u16, text: &str| {
        let address = (taint_lab::LOOPBACK, port);
        let [own, sender] = [(); 2].map(|()| probe.socket(AF_INET, SOCK_DGRAM, 0).unwrap());
        probe.step::<()>(Step::Bind(own, address.into())).unwrap();
        let _ = syscall!(
            probe,
            SYS_setsockopt,
            sender,
            SOL_SOCKET,
            SO_BINDTODEVICE,
            INTERFACE,
            INTERFACE.len() as i32
        );
        let _ = syscall!(probe, SYS_sendto, sender, text, text.len() as i32, 0, inet(address.into()), 16);
    };
    send(restricted(&lab), 4000, "after");
    send(lab.bystander(), 4001, "control");
    wire.expect("control");
    wire.expect_no("after");
}
