//! Test runners, builds and dev servers.

use std::path::Path;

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
