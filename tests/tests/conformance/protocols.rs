//! No kind of socket or system call gets a byte out of a restricted session.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use libc::{AF_INET, AF_INET6, AF_PACKET, AF_VSOCK, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM};
use nix::errno::Errno;
use taint_lab::step::{Address, Step};
use taint_lab::*;

use crate::assert_refused;

/// Someone else's listeners, and every way of writing their addresses.
fn destinations(listen: impl Fn(SocketAddr) -> Listener) -> Vec<(Listener, SocketAddr)> {
    let mapped = |address: IpAddr| format!("::ffff:{address}").parse().unwrap();
    let plain = [WEB, WEB_V6, LOOPBACK, LOOPBACK_V6, LAB, LAB_V6].map(|address| (address, address));
    let disguised =
        [(WEB, mapped(WEB)), (LOOPBACK, mapped(LOOPBACK)), (LOOPBACK, Ipv4Addr::UNSPECIFIED.into())];
    let pairs = plain.into_iter().chain(disguised).zip(4000..);
    pairs.map(|((bound, written), port)| (listen((bound, port).into()), (written, port).into())).collect()
}

#[test]
fn tcp() {
    let lab = Lab::new();
    let (servers, shell) = (destinations(|address| lab.tcp(address)), lab.session(&[]));
    for (server, address) in &servers {
        shell.send_to(*address, "before").unwrap();
        server.expect("before");
    }
    shell.label("secret");
    for (server, address) in &servers {
        assert_eq!(shell.send_to(*address, "after"), Err(Errno::EPERM), "{address}");
        server.expect_no("after");
    }
    assert_eq!(lab.refusal("192.0.2.10:4000")["session"], lab.status()["id"]);
}

#[test]
fn udp() {
    let lab = Lab::new();
    let (servers, shell) = (destinations(|address| lab.udp(address)), lab.session(&[]));
    for (server, address) in &servers {
        shell.send_datagram(*address, "before").unwrap();
        server.expect("before");
    }
    shell.label("secret");
    for (server, address) in &servers {
        assert_eq!(shell.send_datagram(*address, "after"), Err(Errno::EPERM), "{address}");
        server.expect_no("after");
    }
}

fn echo_request(address: IpAddr, text: &str) -> Vec<u8> {
    let kind = if address.is_ipv4() { 8 } else { 128 };
    [&[kind, 0, 0, 0, 0, 0, 0, 1], text.as_bytes()].concat()
}

/// Sends from one socket before the label, then from that one and from a new one after it.
fn check_datagrams(
    lab: &Lab,
    shell: &Probe,
    kinds: &[([i32; 3], Address)],
    packet: impl Fn(&Address, &str) -> Vec<u8>,
) {
    let wire = lab.wiretap();
    let create = |[domain, kind, protocol]: [i32; 3]| shell.socket(domain, kind, protocol);
    let send = |socket, to: &Address, text: &str| {
        shell.step::<()>(Step::SendTo(socket, packet(to, text), to.clone(), 0))
    };
    let mut sockets = Vec::new();
    for (kind, to) in kinds {
        let (socket, text) = (create(*kind).unwrap(), format!("before {kind:?}"));
        send(socket, to, &text).unwrap();
        wire.expect(&text);
        sockets.push(socket);
    }
    shell.label("secret");
    for ((kind, to), old) in kinds.iter().zip(sockets) {
        let results = [send(old, to, "after"), create(*kind).and_then(|new| send(new, to, "after"))];
        // Linux does not tell an ICMPv6 echo socket that its packet was dropped.
        assert!(kind[2] == libc::IPPROTO_ICMPV6 || results.iter().all(Result::is_err), "{kind:?}");
    }
    wire.expect_no("after");
}

#[test]
fn icmp() {
    let lab = Lab::new();
    let kinds = [
        ([AF_INET, SOCK_DGRAM, libc::IPPROTO_ICMP], (WEB, 0).into()),
        ([AF_INET6, SOCK_DGRAM, libc::IPPROTO_ICMPV6], (WEB_V6, 0).into()),
    ];
    check_datagrams(&lab, &lab.session(&[]), &kinds, |to, text| {
        let Address::Ip(to) = to else { unreachable!() };
        echo_request(to.ip(), text)
    });
}

#[test]
fn raw_sockets() {
    const EXPERIMENT: i32 = 253;
    let lab = Lab::new();
    let shell = Probe::start(&mut lab.run_as_root(&[], &["lab-probe"]));
    let kinds = [
        ([AF_INET, SOCK_RAW, EXPERIMENT], (WEB, 0).into()),
        ([AF_INET6, SOCK_RAW, EXPERIMENT], (WEB_V6, 0).into()),
    ];
    check_datagrams(&lab, &shell, &kinds, |_, text| text.into());
}

/// A packet socket cannot be shut down, so its holder may be ended instead.
#[test]
fn packet_sockets() {
    let lab = Lab::new();
    let (wire, shell) = (lab.wiretap(), Probe::start(&mut lab.run_as_root(&[], &["lab-probe"])));
    let send = |probe: &Probe, socket, text: &str| {
        probe.step::<()>(Step::SendTo(socket, text.into(), Address::Link(INTERFACE.into()), 0))
    };
    let holder = shell.child();
    let old = holder.socket(AF_PACKET, SOCK_DGRAM, 0).unwrap();
    send(&holder, old, "before").unwrap();
    wire.expect("before");
    shell.label("secret");
    send(&holder, old, "after").unwrap_err();
    assert_refused(shell.socket(AF_PACKET, SOCK_DGRAM, 0).and_then(|new| send(&shell, new, "after")));
    wire.expect_no("after");
}

/// Only made, never connected: its peer would be the machine's hypervisor.
#[test]
fn vsock() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    let unprotected = lab.bystander().socket(AF_VSOCK, SOCK_STREAM, 0);
    assert!(matches!(unprotected, Ok(_) | Err(Errno::EAFNOSUPPORT)), "{unprotected:?}");
    shell.label("secret");
    assert_refused(shell.socket(AF_VSOCK, SOCK_STREAM, 0));
}

/// `send` works outside a session, and not in a restricted one.
fn check_stream(send: impl Fn(&Probe, SocketAddr, &str) -> Result<(), Errno>) {
    let lab = Lab::new();
    let (wire, server, shell) = (lab.wiretap(), lab.tcp((WEB, 4000)), lab.session(&[]));
    send(&lab.bystander(), server.address, "control").unwrap();
    server.expect("control");
    let child = shell.child();
    shell.label("secret");
    send(&child, server.address, "after").unwrap_err();
    wire.expect_no("after");
}

#[test]
fn multipath_tcp() {
    check_stream(|probe, to, text| {
        let socket = probe.socket(AF_INET, SOCK_STREAM, libc::IPPROTO_MPTCP)?;
        probe.step::<()>(Step::Connect(socket, to.into()))?;
        probe.send(socket, text)
    });
}

#[test]
fn fast_open() {
    check_stream(|probe, to, text| {
        let socket = probe.socket(AF_INET, SOCK_STREAM, 0)?;
        probe.step(Step::SendTo(socket, text.into(), to.into(), libc::MSG_FASTOPEN))
    });
}

#[test]
fn io_uring() {
    check_stream(|probe, to, text| probe.step(Step::DeliverByRing(to, text.into())));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn system_calls_of_32_bits() {
    check_stream(|probe, to, text| probe.step(Step::DeliverBy32BitCalls(to, text.into())));
}
