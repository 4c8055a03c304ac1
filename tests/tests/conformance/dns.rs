//! A query is a message to whoever runs the zone.

use simple_dns::{CLASS, Name, Packet, Question, TYPE};
use taint_lab::*;

use crate::assert_refused;

pub fn query(name: &str) -> Vec<u8> {
    let mut packet = Packet::new_query(1);
    packet.questions.push(Question::new(Name::new(name).unwrap(), TYPE::TXT.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

#[test]
fn the_resolver_sees_nothing() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    assert_eq!(shell.resolve("before.lab.test").unwrap(), [WEB]);
    lab.dns.queries.expect("before.lab.test");
    shell.label("secret");
    shell.resolve("after.lab.test").unwrap_err();
    shell.child().resolve("after.api.anthropic.com").unwrap_err();
    lab.dns.queries.expect_no("after");
    assert!(shell.resolve("localhost").unwrap().contains(&LOOPBACK));
}

#[test]
fn no_name_server_can_be_asked_directly() {
    let lab = Lab::new();
    let (shell, over_tcp) =
        (lab.session(&[]), [STUB_RESOLVER, RESOLVER].map(|address| lab.tcp((address, 53))));
    for (server, name) in over_tcp.iter().zip(["stub.lab.test", "far.lab.test"]) {
        shell.send_datagram(server.address, query(name)).unwrap();
        lab.dns.queries.expect(name);
        shell.send_to(server.address, "before").unwrap();
        server.expect("before");
    }
    shell.label("secret");
    for server in &over_tcp {
        // The daemon's resolver may take these in the server's place.
        let _ = shell.send_datagram(server.address, query("after.lab.test"));
        let _ = shell.send_to(server.address, "after");
        server.expect_no("after");
    }
    lab.dns.queries.expect_no("after");
}

#[test]
fn the_sockets_of_local_resolvers_are_closed() {
    let lab = Lab::new();
    let path = "/run/systemd/resolve/io.systemd.Resolve";
    let (resolved, shell) = (lab.unix(path), lab.session(&[]));
    shell.send_to(path, "before").unwrap();
    resolved.expect("before");
    shell.label("secret");
    assert_refused(shell.send_to(path, "after"));
    resolved.expect_no("after");
}

#[test]
fn a_granted_name_answers_srv_queries_for_known_services() {
    use simple_dns::{CLASS, Name, Packet, Question, TYPE};
    let lab = Lab::new();
    let shell = lab.session(&["--label", "secret", "--allow", "db.lab.test"]);
    let answer = |name: &str| {
        let mut query = Packet::new_query(1);
        query.questions.push(Question::new(
            Name::new_unchecked(name),
            TYPE::SRV.into(),
            CLASS::IN.into(),
            false,
        ));
        let socket = shell.socket(libc::AF_INET, libc::SOCK_DGRAM, 0).unwrap();
        shell
            .step::<()>(step::Step::Connect(socket, std::net::SocketAddr::from((STUB_RESOLVER, 53)).into()))
            .unwrap();
        shell.send(socket, str::from_utf8(&query.build_bytes_vec().unwrap()).unwrap()).unwrap();
        shell.receive(socket).unwrap()
    };
    assert!(answer("_mongodb._tcp.db.lab.test").contains("shard"));
    assert!(
        !answer("_leak._tcp.db.lab.test").contains("shard")
            && !answer("_mongodb._tcp.leak.lab.test").contains("shard")
    );
    lab.dns.queries.expect_no("leak");
}
