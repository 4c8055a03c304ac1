//! Every backend gives the same verdict on the same case.
//!
//! Each test generates its cases from a seed and plays them twice: on the backend that the daemon has with
//! root, which is `ebpf` in the guests and `hybrid` elsewhere, and on the `seccomp` backend.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;
use libc::*;
use nix::errno::Errno;
use taint_lab::step::Step;
use taint_lab::*;

/// Whether each case, by its description, got through.
type Verdicts = BTreeMap<String, bool>;

const LABELS: [&str; 2] = ["untrusted", "secret"];

/// Gives the verdicts that the backends agree on, of which there must be both kinds.
#[track_caller]
fn agreed(play: impl Fn(&Lab, &str) -> Verdicts) -> Verdicts {
    let [with_root, seccomp] = ["ebpf", "seccomp"].map(|backend| {
        let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
        play(&lab, backend)
    });
    let differing: Vec<_> = with_root.iter().filter(|(case, verdict)| seccomp[*case] != **verdict).collect();
    assert!(differing.is_empty(), "with root, unlike under seccomp: {differing:#?}");
    assert!([true, false].iter().all(|kind| seccomp.values().any(|verdict| verdict == kind)));
    seccomp
}

/// A labelled session, and one process of each role in it: a tool, the agent and a server.
fn cast(lab: &Lab, backend: &str, label: &str, flags: &[&str]) -> (Agent, [Probe; 2]) {
    lab.configure_server("notes");
    let flags = [&["--preset", "trifecta", "--backend", backend], flags].concat();
    let agent = Agent::start(&mut lab.agent_command(&flags));
    let others = [agent.shell(), agent.server("notes")];
    others[0].label(label);
    (agent, others)
}

fn by_role<'a>(agent: &'a Agent, [tool, server]: &'a [Probe; 2]) -> [(&'static str, &'a Probe); 3] {
    [("tool", tool), ("agent", agent), ("server", server)]
}

fn is_refusal<T>(result: Result<T, Errno>) -> bool {
    matches!(result, Err(Errno::EPERM | Errno::EACCES))
}

#[test]
fn on_routes() {
    const NETWORKS: [&str; 8] = [
        "::/0",
        "0.0.0.0/0",
        "192.0.2.0/24",
        "192.0.2.10",
        "192.0.2.12/31",
        "2001:db8::/64",
        "127.0.0.1",
        "::1",
    ];
    let verdicts = agreed(|lab, backend| {
        let (mut random, mut verdicts) = (Rng::with_seed(1), Verdicts::new());
        let hosts = [WEB, WEB_V6, SPARE, LOOPBACK, LOOPBACK_V6];
        let addresses =
            hosts.into_iter().flat_map(|host| [53, 4000, 4001].map(|port| SocketAddr::from((host, port))));
        let servers: Vec<_> = addresses.map(|address| (lab.tcp(address), lab.udp(address))).collect();
        for round in 0..6 {
            let mut grant = |network: &str| match random.choice([None, None, Some(53), Some(4000)]).unwrap() {
                Some(port) if round > 0 => format!("[{network}]:{port}"),
                _ => network.into(),
            };
            let grants = [grant(NETWORKS[round]), grant(NETWORKS[(round * 3 + 7) % NETWORKS.len()])];
            let shell = lab.session(&[
                "--backend",
                backend,
                "--label",
                "secret",
                "--allow",
                &grants[0],
                "--allow",
                &grants[1],
            ]);
            let case = |protocol, address| format!("<{grants:?} {protocol} {address}>");
            for (server, _) in &servers {
                let _ = shell.send_to(server.address, &case("tcp", server.address));
                let _ = shell.send_datagram(server.address, case("udp", server.address));
            }
            servers[0].0.expect_no("anything else");
            for (tcp, udp) in &servers {
                for (case, server) in [(case("tcp", tcp.address), tcp), (case("udp", udp.address), udp)] {
                    verdicts.insert(case.clone(), server.text().contains(&case));
                }
            }
        }
        verdicts
    });
    assert!(verdicts[r#"<["::/0", "::1"] tcp [2001:db8::10]:4000>"#]);
    assert!(!verdicts[r#"<["::/0", "::1"] tcp 192.0.2.10:4000>"#]);
    assert!(!verdicts[r#"<["::/0", "::1"] tcp [2001:db8::10]:53>"#]);
}

#[test]
fn on_local_peers() {
    let verdicts = agreed(|lab, backend| {
        let (agent, others) = cast(lab, backend, "secret", &["--allow", "listen:3000"]);
        let (outsider, mut random, mut verdicts) = (lab.bystander(), Rng::with_seed(2), Verdicts::new());
        let everyone = [&by_role(&agent, &others)[..], &[("outsider", &outsider)]].concat();
        let pairs = everyone.iter().flat_map(|client| everyone.iter().map(move |server| (client, server)));
        for (((from, client), (to, server)), port) in pairs.zip(4000..) {
            let address: (IpAddr, u16) = (random.choice([LOOPBACK, LOOPBACK_V6, LAB]).unwrap(), port);
            let listener = server.listen(address).unwrap();
            let answered = client.connect(address).and_then(|socket| {
                let accepted =
                    server.step(Step::AcceptWithin(listener, std::time::Duration::from_millis(100)))?;
                server.send(accepted, "answer").and_then(|()| client.receive(socket))
            });
            verdicts.insert(format!("tcp from {from} to {to}"), answered.is_ok_and(|text| text == "answer"));
            let socket = server.socket_for(&address.into(), SOCK_DGRAM).unwrap();
            server.step::<()>(Step::Bind(socket, address.into())).unwrap();
            verdicts
                .insert(format!("udp from {from} to {to}"), client.send_datagram(address, "text").is_ok());
            let path = format!("/tmp/{port}.sock");
            server.listen(path.as_str()).unwrap();
            // An outsider's connection is judged when it is accepted or answered.
            verdicts.insert(format!("unix from {from} to {to}"), client.connect(path.as_str()).is_ok());
        }
        let (tool, receiver) = (&others[0], lab.udp((LOOPBACK, 5000)));
        let granted = tool.socket(AF_INET, SOCK_DGRAM, 0).unwrap();
        tool.step::<()>(Step::Bind(granted, (LOOPBACK, 3000).into())).unwrap();
        let sent = tool.step::<()>(Step::SendTo(granted, "text".into(), receiver.address.into(), 0));
        verdicts.insert("udp from a granted port".into(), sent.is_ok());
        for (name, host) in [("here", LOOPBACK), ("outside", WEB)] {
            let ping = tool.socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP).unwrap();
            let sent = tool.step::<()>(Step::SendTo(ping, vec![8, 0, 0, 0, 0, 0, 0, 0], (host, 0).into(), 0));
            verdicts.insert(format!("ping {name}"), sent.is_ok());
        }
        verdicts
    });
    assert!(
        verdicts["tcp from tool to tool"] && verdicts["tcp from server to outsider"] && verdicts["ping here"]
    );
    for case in
        ["tcp from server to tool", "tcp from tool to agent", "udp from a granted port", "ping outside"]
    {
        assert!(!verdicts[case], "{case}");
    }
}

#[test]
fn on_kinds_of_socket() {
    let verdicts = agreed(|lab, backend| {
        let (mut random, mut verdicts) = (Rng::with_seed(3), Verdicts::new());
        let mut kinds = vec![(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK), (AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)];
        kinds.extend((0..30).map(|_| {
            let family = random.choice([AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_VSOCK, AF_TIPC]).unwrap();
            let kind = random.choice([SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET]).unwrap();
            (
                family,
                kind,
                random.choice([0, 0, NETLINK_KOBJECT_UEVENT, IPPROTO_SCTP, IPPROTO_UDPLITE]).unwrap(),
            )
        }));
        // The kernel refuses most of the others by itself, with errors that depend on who looks first.
        let bystander = lab.bystander();
        kinds.retain(|&(family, kind, protocol)| bystander.socket(family, kind, protocol).is_ok());
        lab.disable_own_files();
        for label in LABELS {
            let (agent, others) = cast(lab, backend, label, &[]);
            for (role, probe) in by_role(&agent, &others) {
                for &(family, kind, protocol) in &kinds {
                    let case = format!("{label} {role} {family} {kind} {protocol}");
                    verdicts.insert(case, !is_refusal(probe.socket(family, kind, protocol)));
                }
            }
        }
        verdicts
    });
    assert!(
        !verdicts["secret tool 16 3 2"]
            && verdicts["secret tool 16 3 0"]
            && verdicts["untrusted tool 16 3 2"]
    );
}

#[test]
fn on_outside_sockets_and_fifos() {
    let verdicts = agreed(|lab, backend| {
        let sockets = ["/tmp/plain.sock", "/run/docker.sock", "/tmp/granted.sock", "/tmp/ssh-lab/agent.1"];
        sockets.iter().for_each(|path| _ = lab.unix(path));
        lab.sh("mkfifo /tmp/fifo");
        let (reader, mut verdicts) = (lab.bystander(), Verdicts::new());
        reader.open("/tmp/fifo", O_RDONLY | O_NONBLOCK).unwrap();
        for (label, index) in LABELS.into_iter().flat_map(|label| [0, 1, 2].map(|index| (label, index))) {
            let (agent, others) = cast(lab, backend, label, &["--allow", "unix:/tmp/granted.sock"]);
            let (role, probe) = by_role(&agent, &others)[index];
            let written = probe.open("/tmp/fifo", O_WRONLY).and_then(|fifo| probe.send(fifo, "text"));
            verdicts.insert(format!("{label} {role} fifo"), written.is_ok());
            // ssh-agent is last, since using it restricts the session.
            for path in sockets.into_iter().chain([sockets[0]]).enumerate() {
                verdicts.insert(format!("{label} {role} {path:?}"), probe.connect(path.1).is_ok());
            }
        }
        verdicts
    });
    assert!(!verdicts["secret agent fifo"] && verdicts["secret server fifo"]);
    assert!(!verdicts[r#"untrusted tool (4, "/tmp/plain.sock")"#]);
}

#[test]
fn on_tracing_and_signals() {
    let verdicts = agreed(|lab, backend| {
        let mut verdicts = Verdicts::new();
        let (agent, others) = cast(lab, backend, "untrusted", &[]);
        let (outsider, second_tool) = (lab.bystander(), others[0].child());
        let members = by_role(&agent, &others).map(|(role, probe)| (role, probe.pid()));
        let rest = [("child", second_tool.pid()), ("outsider", outsider.pid()), ("run", agent.launcher())];
        for (role, probe) in by_role(&agent, &others) {
            for (target, pid) in members.into_iter().chain(rest) {
                let read = probe.open(format!("/proc/{pid}/mem"), O_RDWR);
                verdicts.insert(format!("{role} enters {target}"), read.is_ok());
                for signal in [0, SIGCHLD, SIGURG, SIGWINCH] {
                    let sent = probe.step::<()>(Step::Signal(pid, signal));
                    verdicts.insert(format!("{role} sends {signal} to {target}"), sent.is_ok());
                }
            }
        }
        let root = Probe::start(
            &mut lab.run_as_root(&["--backend", backend, "--label", "untrusted"], &["lab-probe"]),
        );
        let service = Probe::start(&mut lab.root_command("lab-probe"));
        for (target, pid) in [("its child", root.child().pid()), ("a service", service.pid())] {
            verdicts.insert(
                format!("root signals {target}"),
                root.step::<()>(Step::Signal(pid, SIGCHLD)).is_ok(),
            );
        }
        verdicts
    });
    assert!(
        verdicts["tool enters child"] && !verdicts["server enters tool"] && !verdicts["tool enters agent"]
    );
    assert!(verdicts["root signals its child"] && !verdicts["root signals a service"]);
}

#[test]
fn on_a_protected_files_attributes() {
    // An access list that lets user 4243 write.
    let entries: [(u16, u16, u32); 5] =
        [(1, 6, !0), (2, 6, OTHER_UID), (4, 4, !0), (0x10, 6, !0), (0x20, 4, !0)];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_ne_bytes()[..], &rights.to_ne_bytes(), &id.to_ne_bytes()].concat()
    };
    let list = [2u32.to_ne_bytes().to_vec(), entries.map(entry).concat()].concat();
    let verdicts = agreed(|lab, backend| {
        let files = [lab.write("~/.bashrc", ""), lab.write("notes", "")];
        let (shell, mut verdicts) =
            (lab.session(&["--backend", backend, "--label", "untrusted"]), Verdicts::new());
        for path in files.iter().map(|file| file.to_str().unwrap()) {
            let name = "system.posix_acl_access";
            let calls = [
                ("set", syscall!(shell, SYS_setxattr, path, name, list.clone(), list.len() as i32, 0)),
                ("remove", syscall!(shell, SYS_removexattr, path, name)),
                ("chown", syscall!(shell, SYS_fchownat, AT_FDCWD, path, -1, UID as i32, 0)),
            ];
            verdicts.extend(calls.map(|(call, result)| (format!("{call} {path}"), result.is_ok())));
        }
        verdicts
    });
    assert!(
        verdicts.iter().all(|(case, &got_through)| got_through == case.ends_with("notes")),
        "{verdicts:?}"
    );
}
