//! A name is granted by name: nothing goes out for another, even on the same address.

use taint_lab::fixtures::client_hello;
use taint_lab::step::Step;
use taint_lab::*;

use crate::dns::query;
use crate::{assert_cut, assert_refused, assert_turned_away, open};

fn granted(lab: &Lab, destination: &str) -> Probe {
    lab.session(&["--label", "secret", "--allow", destination])
}

#[test]
fn only_granted_names_resolve() {
    let lab = Lab::new();
    let shell = lab.session(&["--label", "secret", "--allow", "git.lab.test", "--allow", "*.cdn.lab.test"]);
    for name in ["git.lab.test", "GIT.lab.test", "eu.cdn.lab.test"] {
        assert!(!shell.resolve(name).unwrap().is_empty());
    }
    for name in ["leak.git.lab.test", "leakgit.lab.test", "git.lab.test.leak.lab.test", "leakcdn.lab.test"] {
        shell.resolve(name).unwrap_err();
    }
    lab.dns.queries.expect("git.lab.test");
    lab.dns.queries.expect_no("leak");
    assert_eq!(lab.refusal("leak.git.lab.test")["target"]["kind"], "host");
}

#[test]
fn a_query_for_a_granted_name_carries_nothing_else_out() {
    let lab = Lab::new();
    lab.write("/etc/resolv.conf", format!("nameserver {RESOLVER}\n"));
    let (wire, shell) = (lab.wiretap(), granted(&lab, "git.lab.test"));
    let _ = shell.send_datagram((RESOLVER, 53), [query("git.lab.test"), b"leak".into()].concat());
    shell.resolve("GiT.lab.test").unwrap();
    wire.expect("\x03git\x03lab");
    wire.expect_no("leak");
    wire.expect_no("GiT");
}

#[test]
fn a_name_whose_address_is_down_is_looked_up_anew() {
    let lab = Lab::new();
    let (_server, shell) = (lab.echo((SPARE, 443)), granted(&lab, "git.lab.test"));
    assert_eq!(shell.resolve("git.lab.test").unwrap()[0], WEB);
    lab.dns.set("git.lab.test", SPARE);
    let socket = open(&shell, "192.0.2.10:443", client_hello("git.lab.test")).unwrap();
    assert!(shell.receive(socket).unwrap().contains("git.lab.test"));
}

#[test]
fn tls_goes_by_the_server_name() {
    let lab = Lab::new();
    let (server, shell) = (lab.echo((WEB, 443)), granted(&lab, "git.lab.test:443"));
    let socket = open(&shell, "git.lab.test:443", client_hello("git.lab.test")).unwrap();
    assert!(shell.receive(socket).unwrap().contains("git.lab.test"));
    for target in ["git.lab.test:443", "192.0.2.10:443"] {
        assert_turned_away(&shell, target, client_hello("other.lab.test"));
    }
    let hello = client_hello("split.lab.test");
    let (first, second) = hello.split_at(3);
    let socket = open(&shell, "git.lab.test:443", first).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(50));
    shell.step(Step::Send(socket, second.into())).and_then(|()| shell.receive(socket)).unwrap_err();
    server.expect_no("other.lab.test");
    server.expect_no("split.lab.test");
    lab.refusal("other.lab.test");
}

#[test]
fn tls_without_a_server_name_is_turned_away() {
    let lab = Lab::new();
    let (server, shell) = (lab.echo((WEB, 443)), granted(&lab, "git.lab.test:443"));
    assert_turned_away(&shell, "git.lab.test:443", [client_hello("192.0.2.10"), b"leak".into()].concat());
    server.expect_no("leak");
}

#[test]
fn http_goes_by_the_host_of_every_request() {
    let lab = Lab::new();
    let (server, shell) = (lab.http((WEB, 80), |_| Reply::empty(200)), granted(&lab, "git.lab.test"));
    let request = |target, host| format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let socket = open(&shell, "git.lab.test:80", request("/granted", "git.lab.test")).unwrap();
    assert!(shell.receive(socket).unwrap().contains(" 200 "));
    let _ = shell.send(socket, &request("/leak", "other.lab.test"));
    let strays = [
        request("/leak", "other.lab.test"),
        request("http://other.lab.test/leak", "git.lab.test"),
        request("/leak", "git.lab.test\r\nHost: other.lab.test"),
        "GET /leak HTTP/1.0\r\n\r\n".into(),
    ];
    for stray in strays {
        assert_turned_away(&shell, "git.lab.test:80", stray);
    }
    server.expect("/granted");
    server.expect_no("/leak");
}

#[test]
fn other_protocols_go_by_the_names_addresses_and_port() {
    let lab = Lab::new();
    for (name, address) in [("git.lab.test", WEB), ("v6.lab.test", WEB_V6)] {
        lab.serve((address, 22), |mut stream, _| {
            drop(std::io::Write::write_all(&mut stream, b"SSH-2.0-lab\r\n"))
        });
        let (other_port, other_host) = (lab.tcp((address, 23)), lab.tcp((SPARE, 0)));
        let shell = granted(&lab, &format!("{name}:22"));
        let found = shell.resolve(name).unwrap()[0];
        // Here the server speaks first.
        assert_eq!(shell.receive(shell.connect((found, 22)).unwrap()).unwrap(), "SSH-2.0-lab\r\n");
        let _ = shell.send_to((found, 23), "leak");
        assert_refused(shell.connect(other_host.address));
        other_port.expect_no("leak");
    }
}

/// HTTP/3 would reach every site on the address, unchecked.
#[test]
fn a_web_hosts_grant_does_not_open_udp() {
    let lab = Lab::new();
    let (server, shell) = (lab.udp((WEB, 443)), granted(&lab, "git.lab.test:443"));
    lab.bystander().send_datagram("git.lab.test:443", "control").unwrap();
    shell.send_datagram("git.lab.test:443", "leak").unwrap_err();
    server.expect("control");
    server.expect_no("leak");
}

#[test]
fn a_name_is_not_followed_to_loopback_unless_that_is_granted() {
    let lab = Lab::new();
    lab.dns.set("rebound.lab.test", LOOPBACK);
    let (server, shell) = (lab.tcp((LOOPBACK, 80)), granted(&lab, "rebound.lab.test"));
    let request = |path| format!("GET /{path} HTTP/1.1\r\nHost: rebound.lab.test\r\n\r\n");
    let _ = shell.send_to("rebound.lab.test:80", &request("leak"));
    assert_refused(shell.connect(server.address));
    server.expect_no("leak");
    lab.taint(&["allow", "127.0.0.1:80"]).success();
    shell.send_to("rebound.lab.test:80", &request("granted")).unwrap();
    server.expect("granted");
}

#[test]
fn a_connection_to_another_site_on_the_granted_address_is_cut_by_the_label() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 443)), lab.session(&["--allow", "git.lab.test:443"]));
    let socket = open(&shell, "other.lab.test:443", client_hello("other.lab.test")).unwrap();
    server.expect("other.lab.test");
    shell.label("secret");
    assert_cut(shell.send(socket, "leak"));
    server.expect_no("leak");
}
