//! Sockets and FIFOs whose other end is outside the session.

use std::io::{IoSlice, Read};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use taint_lab::step::Step;
use taint_lab::{Lab, Probe, UID, WEB, syscall};

use super::{clean, guarded};

#[test]
fn a_socket_that_starts_work_closes_with_the_first_label() {
    let lab = Lab::new();
    let launchers = [
        "/run/docker.sock".into(),
        format!("/run/user/{UID}/bus"),
        format!("/tmp/tmux-{UID}/default"),
        "/tmp/cc-socks/1.sock".into(),
    ];
    launchers.iter().for_each(|path| std::fs::create_dir_all(path.rsplit_once('/').unwrap().0).unwrap());
    let servers = launchers.each_ref().map(|path| lab.unix(path));
    let (database, shell) = (lab.unix("/tmp/database.sock"), clean(&lab));
    launchers.iter().for_each(|path| shell.send_to(path.as_str(), "before").unwrap());
    let open = shell.connect("/run/docker.sock").unwrap();
    shell.label("untrusted");
    shell.sh("ln -s /run/docker.sock /tmp/alias").success();
    assert_eq!(shell.send_to("/tmp/alias", "after"), Err(Errno::EPERM));
    shell.send(open, "after").unwrap_err();
    for (path, server) in launchers.iter().zip(servers) {
        assert_eq!(shell.send_to(path.as_str(), "after"), Err(Errno::EPERM));
        server.expect("before");
        server.expect_no("after");
    }
    shell.send_to("/tmp/database.sock", "query").unwrap();
    database.expect("query");
}

#[test]
fn every_outside_socket_closes_when_restricted_and_the_sessions_own_stay() {
    let lab = Lab::new();
    let (server, log) = (lab.unix("/tmp/outside.sock"), UnixDatagram::bind("/tmp/log.sock").unwrap());
    lab.root_command("chmod").args(["666", "/tmp/log.sock"]).status().unwrap();
    let (bystander, shell) = (lab.bystander(), guarded(&lab));
    bystander.listen("\0outside").unwrap();
    let (open, peer) = (shell.connect("/tmp/outside.sock").unwrap(), shell.child());
    let listener = peer.listen("/tmp/own.sock").unwrap();
    let (own, accepted) = (shell.connect("/tmp/own.sock").unwrap(), peer.accept(listener).unwrap());
    shell.send(open, "before").unwrap();
    shell.connect("\0outside").unwrap();
    shell.send_datagram("/tmp/log.sock", "before").unwrap();

    shell.label("private");
    shell.send(open, "after").unwrap_err();
    assert_eq!(shell.connect("/tmp/outside.sock"), Err(Errno::EPERM));
    assert_eq!(shell.connect("\0outside"), Err(Errno::EPERM));
    assert_eq!(shell.send_datagram("/tmp/log.sock", "after"), Err(Errno::EPERM));
    server.expect("before");
    server.expect_no("after");
    log.set_nonblocking(true).unwrap();
    assert_eq!([log.recv(&mut [0; 16]).ok(), log.recv(&mut [0; 16]).ok()], [Some(6), None]);

    shell.send(own, "still").unwrap();
    assert_eq!(peer.receive(accepted).unwrap(), "still");
    peer.listen("\0own").unwrap();
    shell.connect("\0own").unwrap();
    shell.connect("/tmp/own.sock").unwrap();
}

#[test]
fn a_grant_opens_one_socket_and_cannot_be_pointed_at_another() {
    let lab = Lab::new();
    let (granted, other) = (lab.unix(lab.path("granted.sock")), lab.unix("/tmp/other.sock"));
    let shell = lab.session(&[
        "--label",
        "secret",
        "--allow",
        &format!("unix:{}", lab.path("granted.sock").display()),
    ]);
    let path = lab.path("granted.sock").display().to_string();
    shell.send_to(path.as_str(), "query").unwrap();
    granted.expect("query");
    shell.sh("ln -sf /tmp/other.sock granted.sock");
    let _ = shell.send_to(path.as_str(), "leak");
    assert_eq!(shell.send_to("/tmp/other.sock", "leak"), Err(Errno::EPERM));
    other.expect_no("leak");
}

#[test]
fn a_fifo_to_the_outside_closes_when_restricted() {
    let lab = Lab::new();
    lab.sh("mkfifo outside");
    let mut reader =
        std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(lab.path("outside")).unwrap();
    let shell = guarded(&lab);
    let holder = shell.child();
    let fifo = holder.open("outside", libc::O_WRONLY).unwrap();
    holder.send(fifo, "before").unwrap();
    shell.label("private");
    holder.send(fifo, "after").unwrap_err();
    assert_eq!(shell.write("outside", "after"), Err(Errno::EPERM));
    let mut received = String::new();
    let _ = reader.read_to_string(&mut received);
    assert_eq!(received, "before");
    assert_eq!(shell.sh("mkfifo own; echo hello > own & cat own").success(), "hello\n");
}

#[test]
fn a_connection_that_was_passed_in_is_cut_even_while_in_flight() {
    let lab = Lab::new();
    let (server, giver) = (lab.tcp((WEB, 4000)), UnixListener::bind("/tmp/giver.sock").unwrap());
    lab.root_command("chmod").args(["666", "/tmp/giver.sock"]).status().unwrap();
    let shell = guarded(&lab);
    let holder = shell.child();
    let channel = holder.connect("/tmp/giver.sock").unwrap();
    let (giving, _) = giver.accept().unwrap();
    for _ in 0..2 {
        let connection = TcpStream::connect(server.address).unwrap();
        let rights = [connection.as_raw_fd()];
        sendmsg::<()>(
            giving.as_raw_fd(),
            &[IoSlice::new(b"x")],
            &[ControlMessage::ScmRights(&rights)],
            MsgFlags::empty(),
            None,
        )
        .unwrap();
    }
    let received = holder.step(Step::ReceiveDescriptor(channel)).unwrap();
    holder.send(received, "before").unwrap();
    shell.label("private");
    holder.send(received, "after").unwrap_err();
    holder.step(Step::ReceiveDescriptor(channel)).and_then(|late| holder.send(late, "after")).unwrap_err();
    server.expect("before");
    server.expect_no("after");
}

#[test]
fn using_ssh_agent_is_a_source() {
    let lab = Lab::new();
    let agent = lab.unix("/tmp/keys.sock");
    let shell = Probe::start(
        lab.run(&["--preset", "trifecta"], &["lab-probe"]).env("SSH_AUTH_SOCK", "/tmp/keys.sock"),
    );
    shell.send_to("/tmp/keys.sock", "clean").unwrap();
    assert!(lab.labels().is_empty());
    shell.label("untrusted");
    shell.connect("/tmp/keys.sock").unwrap();
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    assert_eq!(shell.send_to("/tmp/keys.sock", "restricted"), Err(Errno::EPERM));
    agent.expect("clean");
    lab.refusal("keys.sock");
}

#[test]
fn a_family_that_no_rule_can_judge_is_closed() {
    let lab = Lab::new();
    let shell = clean(&lab);
    // Netlink between processes stands in for vsock, which needs a hypervisor.
    let create = |probe: &Probe| {
        syscall!(probe, libc::SYS_socket, libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_USERSOCK)
    };
    create(&shell.child()).unwrap();
    shell.label("secret");
    assert_eq!(create(&shell), Err(Errno::EPERM));
    assert_eq!(shell.socket(libc::AF_VSOCK, libc::SOCK_STREAM, 0), Err(Errno::EPERM));
    shell.socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE).unwrap();
}

#[test]
fn a_restricted_sessions_unix_listener_tells_an_outsider_nothing() {
    let lab = Lab::new();
    let (bystander, shell) = (lab.bystander(), clean(&lab));
    let listener = shell.listen("/tmp/own.sock").unwrap();
    let visit = |text| {
        let visitor = bystander.connect("/tmp/own.sock")?;
        // The session's own visitor ends the wait, wherever the outsider is turned away.
        shell.connect("/tmp/own.sock").unwrap();
        let accepted = shell.accept(listener).unwrap();
        let _ = shell.send(accepted, text);
        shell.step::<()>(Step::Close(accepted)).unwrap();
        bystander.receive(visitor)
    };
    assert_eq!(visit("before").unwrap(), "before");
    shell.accept(listener).unwrap();
    shell.label("secret");
    assert_eq!(visit("after").unwrap_or_default(), "");
}
