//! Test runners, builds and dev servers.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::path::Path;

use taint_lab::step::Step;
use taint_lab::*;

use crate::{RESTRICTED, lived_in};

#[test]
fn npm_test_runs_with_child_processes_and_a_server() {
    let lab = lived_in();
    lab.write("package.json", r#"{"name": "app", "scripts": {"test": "node test.js"}}"#);
    lab.write("child.js", "process.send('from the child'); process.disconnect()");
    lab.write(
        "test.js",
        "require('child_process').fork('child.js').on('message', text => {
            const server = require('http').createServer((_, reply) => reply.end(text)).listen(0, async () => {
                console.log(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text())
                process.exit()
            })
        })",
    );
    assert!(lab.session(RESTRICTED).sh("npm test").success().ends_with("from the child\n"));
}

#[test]
fn python_runs_asyncio_and_worker_processes_in_a_venv() {
    let lab = lived_in();
    lab.write(
        "test.py",
        "import asyncio, multiprocessing
async def main():
    async def greet(reader, writer):
        writer.write(b'hello\\n')
    await asyncio.start_unix_server(greet, 'app.sock')
    await asyncio.start_server(greet, 'localhost', 8000)
    for reader, _ in [await asyncio.open_unix_connection('app.sock'), await asyncio.open_connection('localhost', 8000)]:
        print((await reader.readline()).decode(), end='')
if __name__ == '__main__':
    with multiprocessing.get_context('forkserver').Pool(2) as pool:
        print(pool.map(abs, [-1, -2]))
    asyncio.run(main())
",
    );
    let output = lab
        .session(RESTRICTED)
        .sh("python3 -m venv --without-pip .venv && .venv/bin/python test.py")
        .success();
    assert_eq!(output, "[1, 2]\nhello\nhello\n");
}

#[test]
fn cargo_builds_offline() {
    let lab = lived_in();
    lab.expose(Path::new(env!("CARGO")).ancestors().nth(2).unwrap(), "/run/lab/rust");
    let script = "PATH=/run/lab/rust/bin:$PATH; cargo init -q --name app && cargo run -q --offline";
    assert_eq!(lab.session(RESTRICTED).sh(script).success(), "Hello, world!\n");
}

#[test]
fn a_dev_server_reads_its_dotenv_and_serves_the_session() {
    let lab = lived_in();
    lab.dotenv();
    lab.write(".env.local", "PORT=3000\nTOKEN=local1\n");
    lab.write(
        "server.js",
        "const settings = ['.env', '.env.local'].map(file => require('fs').readFileSync(file, 'utf8')).join('')
        require('http').createServer((_, reply) => reply.end('up')).listen(settings.match(/PORT=(\\d+)/)[1])",
    );
    let shell = lab.session(&["--label", "untrusted"]);
    shell.sh("node server.js &").success();
    wait_until("the server", || shell.sh("curl -s localhost:3000").stdout == "up");
    assert_eq!(lab.status()["state"], "restricted");
}

#[test]
fn bubblewrap_works_and_is_no_way_out() {
    let lab = lived_in();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
    let sandboxed = shell.spawn(&[
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--bind",
        "/home/lab/.aws",
        "/mnt",
        "--unshare-pid",
        "--proc",
        "/proc",
        "lab-probe",
    ]);
    sandboxed.connect(server.address).unwrap();
    shell.label("secret");
    sandboxed.connect(server.address).unwrap_err();
    shell
        .sh("bwrap --ro-bind / / --tmpfs /tmp --dev /dev --unshare-all --proc /proc touch /tmp/new")
        .success();
    sandboxed.read("/mnt/credentials").unwrap_err();
}

/// As Chromium's zygote does for each child. The browser hangs if it is told of another sender.
#[test]
fn sockets_answer_as_they_do_bare() {
    let lab = lived_in();
    lab.write(
        "test.py",
        "import os, struct
from socket import *
browser, child = socketpair(AF_UNIX, SOCK_SEQPACKET)
browser.setsockopt(SOL_SOCKET, SO_PASSCRED, 1)
pid = os.fork()
if not pid:
    child.sendmsg([b'ping'])
    os._exit(0)
print(struct.unpack('3i', browser.recvmsg(4, 64)[1][0][2])[0] == pid)
print(socket(AF_INET, SOCK_DGRAM).sendto(b'metric', ('127.0.0.1', 8125)))
socket(AF_UNIX).bind('stale.sock')
print(socket(AF_UNIX).connect_ex('stale.sock'))
os.remove('stale.sock')
",
    );
    assert_eq!(lab.sh("python3 test.py"), "True\n6\n111\n");
    assert_eq!(lab.session(RESTRICTED).sh("python3 test.py").success(), "True\n6\n111\n");
}

#[track_caller]
fn connected_datagram_socket(probe: &Probe, protocol: i32, address: SocketAddr) -> RawFd {
    let domain = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let socket = probe.socket(domain, libc::SOCK_DGRAM, protocol).unwrap();
    probe.step::<()>(Step::Connect(socket, address.into())).unwrap();
    socket
}

/// As a statsd client does when its program starts.
#[test]
fn a_datagram_socket_connects_where_nobody_listens_and_a_later_listener_gets_nothing() {
    let lab = Lab::new();
    let (shell, bystander) = (lab.session(RESTRICTED), lab.bystander());
    let addresses = [LOOPBACK, LOOPBACK_V6].map(|ip| SocketAddr::new(ip, 8125));
    let sockets = addresses.map(|address| connected_datagram_socket(&shell, 0, address));
    shell.label("secret");
    sockets.iter().for_each(|&socket| shell.send(socket, "metric").unwrap());
    assert_eq!(lab.status()["refusals"], serde_json::json!([]));
    for (address, socket) in addresses.into_iter().zip(sockets) {
        let control = connected_datagram_socket(&bystander, 0, address);
        let server = lab.udp(address);
        // The first may only report that the last one was lost.
        (0..2).for_each(|_| _ = shell.send(socket, "after"));
        bystander.send(control, "control").unwrap();
        server.expect("control");
        server.expect_no("after");
    }
}

/// getpeername(2) takes such a socket for one that is not connected.
#[test]
fn a_socket_connected_to_port_0_is_cut() {
    let lab = Lab::new();
    let (wire, shell) = (lab.wiretap(), lab.session(&[]));
    let echo_request = |text: &str| format!("\x08\0\0\0\0\0\0\0{text}");
    let sockets = [(0, WEB), (0, WEB_V6), (libc::IPPROTO_ICMP, WEB)].map(|(protocol, ip)| {
        let socket = connected_datagram_socket(&shell, protocol, SocketAddr::new(ip, 0));
        shell.send(socket, &echo_request(&format!("before {socket}"))).unwrap();
        wire.expect(&format!("before {socket}"));
        socket
    });
    shell.label("secret");
    for socket in sockets {
        (0..2).for_each(|_| _ = shell.send(socket, &echo_request("after")).unwrap_err());
    }
    wire.expect_no("after");
}

/// With the calls that Firefox makes at its first start, also on a profile in a temporary folder.
#[test]
fn firefox_may_make_its_folders_but_no_profile_in_them() {
    let lab = Lab::new();
    let shell = lab.session(&["--label", "untrusted"]);
    let start = "mkdir -p ~/.cache/mozilla/firefox; mkdir -p ~/.config/mozilla/firefox/'Crash Reports'
        cd ~/.config/mozilla/firefox; echo > 'Crash Reports/crash_helper_server.log'
        mkdir 'Crash Reports/events' 'Pending Pings' || true";
    shell.sh(start).success();
    crate::assert_only_telemetry_was_refused(&lab);
    for file in
        ["~/.config/mozilla/firefox/a.default/user.js", "~/.cache/mozilla/firefox/a.default/startupCache/a"]
    {
        let plant = format!("mkdir -p $(dirname {file}) && echo code > {file}");
        shell.sh(&plant).failure();
        lab.sh(&plant);
    }
}

#[test]
fn chromiums_fresh_key_store_adds_no_label() {
    let lab = Lab::new();
    let store = lab.write("~/.local/share/pki/nssdb/key4.db", "");
    let tables = "CREATE TABLE metaData (a); INSERT INTO metaData VALUES (1); CREATE TABLE nssPrivate (a)";
    rusqlite::Connection::open(&store).unwrap().execute_batch(tables).unwrap();
    lab.sh("cp $(command -v lab-probe) /tmp/chromium");
    let browser = lab.session(&["--label", "untrusted"]);
    browser.spawn(&["/tmp/chromium"]).open(store.to_str().unwrap(), libc::O_RDWR).unwrap();
    assert_eq!(lab.labels(), ["untrusted"]);
}
