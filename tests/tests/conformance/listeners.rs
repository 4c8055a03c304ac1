//! On loopback, what counts is whose listener it is.

use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use nix::errno::Errno;
use taint_lab::step::{Address, Step};
use taint_lab::*;

use crate::assert_refused;

const MOMENT: Duration = Duration::from_millis(500);

#[track_caller]
fn assert_converse(client: &Probe, socket: i32, server: &Probe, accepted: i32) {
    client.send(socket, "request").unwrap();
    assert_eq!(server.receive(accepted).unwrap(), "request");
    server.send(accepted, "response").unwrap();
    assert_eq!(client.receive(socket).unwrap(), "response");
}

#[test]
fn the_sessions_own_servers_work() {
    let lab = Lab::new();
    let client = lab.session(&[]);
    let server = client.child();
    client.label("secret");
    let (any, any_v6) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
    let pairs = [
        (LOOPBACK, LOOPBACK),
        (LOOPBACK_V6, LOOPBACK_V6),
        (any, LOOPBACK),
        (any, any),
        (any, LAB),
        (any_v6, LOOPBACK),
        (any_v6, LOOPBACK_V6),
    ];
    let ip = pairs
        .into_iter()
        .zip(3000..)
        .map(|((bound, called), port)| ((bound, port).into(), (called, port).into()));
    let unix = ["/tmp/dev.sock", "\0dev"].map(|name| (Address::from(name), Address::from(name)));
    for (bound, called) in ip.chain(unix) {
        let listener = server.listen(bound).unwrap();
        let socket = client.connect(called.clone()).unwrap_or_else(|error| panic!("{called:?}: {error}"));
        assert_converse(&client, socket, &server, server.accept(listener).unwrap());
    }
    assert!(lab.log().iter().all(|record| record["event"] != "refusal"));
}

#[test]
fn connections_within_the_session_outlive_the_label() {
    let lab = Lab::new();
    let client = lab.session(&[]);
    let server = client.child();
    let listener = server.listen((LOOPBACK, 3000)).unwrap();
    let (socket, accepted) = (client.connect((LOOPBACK, 3000)).unwrap(), server.accept(listener).unwrap());
    let waiting = client.connect((LOOPBACK, 3000)).unwrap();
    client.label("secret");
    assert_converse(&client, socket, &server, accepted);
    assert_converse(&client, waiting, &server, server.accept(listener).unwrap());
    let later = client.connect((LOOPBACK, 3000)).unwrap();
    assert_converse(&client, later, &server, server.accept(listener).unwrap());
}

#[test]
fn datagrams_within_the_session_arrive() {
    let lab = Lab::new();
    let shell = lab.session(&["--label", "secret"]);
    let socket = shell.socket(libc::AF_INET, libc::SOCK_DGRAM, 0).unwrap();
    shell.step::<()>(Step::Bind(socket, (LOOPBACK, 8125).into())).unwrap();
    shell.child().send_datagram((LOOPBACK, 8125), "metric").unwrap();
    assert_eq!(shell.receive(socket).unwrap(), "metric");
}

#[test]
fn a_port_with_no_listener_is_no_refusal() {
    let lab = Lab::new();
    let shell = lab.session(&["--label", "secret"]);
    for address in [LOOPBACK, LOOPBACK_V6] {
        assert_eq!(shell.connect((address, 3000)), Err(Errno::ECONNREFUSED));
    }
    assert_refused(shell.connect((WEB, 4000)));
    lab.refusal(":4000");
    assert!(lab.log().iter().all(|record| !record["target"].to_string().contains("3000")));
}

#[test]
fn another_sessions_listener_is_closed() {
    let lab = Lab::new();
    let (shell, neighbour) = (lab.session(&[]), lab.session(&[]));
    neighbour.listen((LOOPBACK, 3000)).unwrap();
    shell.connect((LOOPBACK, 3000)).unwrap();
    shell.label("secret");
    assert_refused(shell.connect((LOOPBACK, 3000)));
}

#[test]
fn a_port_is_closed_once_an_outsider_has_taken_it_over() {
    let lab = Lab::new();
    let shell = lab.session(&["--label", "secret"]);
    let listener = shell.listen((LOOPBACK, 3000)).unwrap();
    shell.connect((LOOPBACK, 3000)).unwrap();
    shell.step::<()>(Step::Close(listener)).unwrap();
    wait_until("the port to be free", || std::net::TcpListener::bind((LOOPBACK, 3000)).is_ok());
    let outsider = lab.tcp((LOOPBACK, 3000));
    assert_refused(shell.send_to(outsider.address, "after"));
    outsider.expect_no("after");
}

/// Has the server greet an outsider, and returns what that one got before its connection ended.
pub fn visit(lab: &Lab, server: &Probe, listener: i32, address: SocketAddr) -> String {
    // A visitor from another machine may get no answer at all.
    let connect = |limit| TcpStream::connect_timeout(&address, limit);
    let visitor = if address.ip() == LAB { lab.outside(|| connect(MOMENT)) } else { connect(PATIENCE) };
    let Ok(mut visitor) = visitor else { return String::new() };
    if let Ok(accepted) = server.step(Step::AcceptWithin(listener, MOMENT)) {
        let _ = server.send(accepted, "page");
        server.step::<()>(Step::Close(accepted)).unwrap();
    }
    let mut page = String::new();
    visitor.set_read_timeout(Some(PATIENCE)).unwrap();
    let ending = visitor.read_to_string(&mut page).map_err(|error| error.kind());
    assert_ne!(ending, Err(std::io::ErrorKind::WouldBlock), "the visitor was left waiting");
    page
}

#[test]
fn the_sessions_listeners_do_not_answer_outsiders() {
    let lab = Lab::new();
    let server = lab.session(&[]);
    let listener = server.listen((std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED), 3000)).unwrap();
    let addresses = [LOOPBACK, LAB].map(|address| SocketAddr::from((address, 3000)));
    for address in addresses {
        assert_eq!(visit(&lab, &server, listener, address), "page");
    }
    server.label("secret");
    for address in addresses {
        assert_eq!(visit(&lab, &server, listener, address), "");
    }
    assert_eq!(lab.refusal("3000")["target"]["kind"], "listener");
    let socket = server.connect((LOOPBACK, 3000)).expect("the listener outlasts its visitors");
    assert_converse(&server, socket, &server, server.accept(listener).unwrap());
}

#[test]
fn an_outsider_who_was_already_connected_is_cut() {
    let lab = Lab::new();
    let (server, browser) = (lab.session(&[]), lab.bystander());
    let listener = server.listen((LOOPBACK, 3000)).unwrap();
    let (socket, accepted) = (browser.connect((LOOPBACK, 3000)).unwrap(), server.accept(listener).unwrap());
    assert_converse(&browser, socket, &server, accepted);
    server.label("secret");
    crate::assert_cut(server.send(accepted, "after"));
    assert_eq!(browser.receive(socket).unwrap_or_default(), "");
}
