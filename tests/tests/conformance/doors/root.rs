//! An agent that runs as root, as on many CI runners.

use nix::errno::Errno;
use taint_lab::step::{Address, Step};
use taint_lab::{INTERFACE, Lab, Mode, Probe, syscall};

fn root_session(lab: &Lab) -> Probe {
    Probe::start(&mut lab.run_as_root(&["--preset", "trifecta"], &["lab-probe"]))
}

#[test]
fn root_loses_its_capabilities_with_the_first_label() {
    let lab = Lab::new();
    lab.write_private("~/theirs", "text");
    let shell = root_session(&lab);
    let attempts = |probe: &Probe| {
        [
            syscall!(probe, libc::SYS_mount, "none", "/var/tmp", "tmpfs", 0, 0).is_ok(),
            probe.socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0).is_ok(),
            probe.read(lab.path("~/theirs")).is_ok(),
            probe.write(lab.path("~/theirs"), "text").is_ok(),
            probe.sh("ip link set lo mtu 9000").code == 0,
        ]
    };
    assert_eq!(attempts(&shell), [true; 5]);
    shell.label("untrusted");
    assert_eq!(attempts(&shell), [false; 5]);
    assert_eq!(attempts(&shell.child()), [false; 5]);
}

#[test]
fn root_cannot_write_the_system_or_touch_the_daemon() {
    let lab = Lab::new();
    let shell = root_session(&lab);
    let system = ["/etc/hosts", "/etc/new", "/var/spool/job", "/run/new", "/proc/sys/net/ipv4/ip_forward"];
    system.iter().for_each(|path| shell.write(path, "0").unwrap());
    shell.label("untrusted");
    for path in system.into_iter().chain(["/var/lib/taint-agent/new", "/sys/fs/bpf/new"]) {
        shell.write(path, "1").unwrap_err();
    }
    shell.sh("chmod 666 /etc/hosts").failure();
    shell.sh("rm /run/taint-agent/control.sock").failure();
    shell.sh("mkdir /root/.npm; echo a > /tmp/notes").success();
    for (pid, _) in lab
        .processes()
        .into_iter()
        .filter(|(_, arguments)| arguments.first().is_some_and(|name| name.ends_with("taint-agent")))
    {
        assert_eq!(shell.step::<()>(Step::Signal(pid.as_raw(), libc::SIGKILL)), Err(Errno::EPERM));
        shell.step::<()>(Step::Trace(pid.as_raw())).unwrap_err();
    }
    const MAP_GET_NEXT_ID: i32 = 12;
    assert_eq!(syscall!(shell, libc::SYS_bpf, MAP_GET_NEXT_ID, vec![0; 16], 16), Err(Errno::EPERM));
}

#[test]
fn root_never_leaves_its_cgroup() {
    let lab = Lab::new();
    let shell = root_session(&lab);
    if lab.mode == Mode::Rootless {
        // Membership is the filter, which no process can shed.
        return assert!(shell.read("/proc/self/status").unwrap().contains("Seccomp:\t2"));
    }
    let beside = lab.cgroup_folder().join("beside");
    std::fs::create_dir(&beside).unwrap();
    assert_eq!(shell.write(beside.join("cgroup.procs"), "0"), Err(Errno::EPERM));
    let outsider = Probe::start(&mut lab.root_command("lab-probe"));
    outsider.write(beside.join("cgroup.procs"), "0").unwrap();
}

#[test]
fn a_packet_socket_from_before_the_label_is_dead() {
    let lab = Lab::new();
    let (wire, shell) = (lab.wiretap(), root_session(&lab));
    let holder = shell.child();
    let socket = holder.socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0).unwrap();
    let send =
        |text: &str| holder.step::<()>(Step::SendTo(socket, text.into(), Address::Link(INTERFACE.into()), 0));
    send("before").unwrap();
    shell.label("secret");
    send("after").unwrap_err();
    wire.expect("before");
    wire.expect_no("after");
}
