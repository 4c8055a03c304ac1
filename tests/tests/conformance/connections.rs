//! Sockets that were open before the label, wherever they were made.

use std::io::IoSlice;
use std::net::{TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use taint_lab::step::Step;
use taint_lab::*;

use crate::assert_cut;

#[test]
fn open_connections_are_cut_in_every_process() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    let child = shell.child();
    let servers = [WEB, WEB_V6, LOOPBACK, LOOPBACK_V6, LAB].map(|address| lab.tcp((address, 4000)));
    let mut open = Vec::new();
    for server in &servers {
        for probe in [&shell, &child] {
            let (socket, text) = (probe.connect(server.address).unwrap(), format!("before {}", probe.pid()));
            probe.send(socket, &text).unwrap();
            server.expect(&text);
            open.push((probe, socket));
        }
    }
    shell.label("secret");
    for (probe, socket) in open {
        assert_cut(probe.send(socket, "after"));
    }
    servers.iter().for_each(|server| server.expect_no("after"));
}

fn check_connected(kind: i32, protocol: i32, listen: impl Fn(&Lab) -> Listener) {
    let lab = Lab::new();
    let (server, shell) = (listen(&lab), lab.session(&[]));
    let socket = shell.socket(libc::AF_INET, kind, protocol).unwrap();
    shell.step::<()>(Step::Connect(socket, server.address.into())).unwrap();
    shell.send(socket, "before").unwrap();
    server.expect("before");
    shell.label("secret");
    shell.send(socket, "after").unwrap_err();
    server.expect_no("after");
}

#[test]
fn a_connected_datagram_socket_is_cut() {
    check_connected(libc::SOCK_DGRAM, 0, |lab| lab.udp((WEB, 4000)));
}

#[test]
fn a_multipath_connection_is_cut() {
    check_connected(libc::SOCK_STREAM, libc::IPPROTO_MPTCP, |lab| lab.tcp((WEB, 4000)));
}

#[test]
fn what_was_written_under_the_label_does_not_go_out_once_it_is_cleared() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
    let socket = shell.connect(server.address).unwrap();
    shell.label("secret");
    let _ = shell.send(socket, "held back");
    lab.taint(&["clear", "--yes"]).success();
    let _ = shell.send(socket, "to push it out");
    shell.send_to(server.address, "cleared").unwrap();
    server.expect("cleared");
    // Longer than TCP's first retransmission takes.
    std::thread::sleep(std::time::Duration::from_millis(500));
    server.expect_no("held back");
}

#[test]
fn inherited_sockets_are_cut() {
    let lab = Lab::new();
    let (tcp, udp) = (lab.tcp((WEB, 4000)), lab.udp((WEB, 4000)));
    let datagrams = UdpSocket::bind((LAB, 0)).unwrap();
    datagrams.connect(udp.address).unwrap();
    let mut command = lab.run(&[], &["lab-probe"]);
    let sockets =
        [bequeath(&mut command, TcpStream::connect(tcp.address).unwrap()), bequeath(&mut command, datagrams)];
    let shell = Probe::start(&mut command);
    for (socket, server) in sockets.into_iter().zip([&tcp, &udp]) {
        shell.send(socket, "before").unwrap();
        server.expect("before");
    }
    shell.label("secret");
    for (socket, server) in sockets.into_iter().zip([&tcp, &udp]) {
        shell.send(socket, "after").unwrap_err();
        server.expect_no("after");
    }
}

#[test]
fn sockets_that_were_passed_in_are_cut() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = lab.run(&[], &["lab-probe"]);
    let inbox = bequeath(&mut command, theirs);
    let shell = Probe::start(&mut command);
    // The second is still waiting in the queue when the label comes.
    for _ in 0..2 {
        let connection = TcpStream::connect(server.address).unwrap();
        let rights = [connection.as_raw_fd()];
        sendmsg::<()>(
            ours.as_raw_fd(),
            &[IoSlice::new(b".")],
            &[ControlMessage::ScmRights(&rights)],
            MsgFlags::empty(),
            None,
        )
        .unwrap();
    }
    let first = shell.step(Step::ReceiveDescriptor(inbox)).unwrap();
    shell.send(first, "before").unwrap();
    server.expect("before");
    shell.label("secret");
    shell.send(first, "after").unwrap_err();
    shell.step(Step::ReceiveDescriptor(inbox)).and_then(|second| shell.send(second, "after")).unwrap_err();
    server.expect_no("after");
}
