//! Two network namespaces and the wire between them. Neither has a route to anywhere else.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::gettid;
use socket2::{Domain, Socket, Type};

use crate::{Finish, Lab};

const fn v4(host: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, host))
}

const fn v6(host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host))
}

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const LOOPBACK_V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
/// The name server in `/etc/resolv.conf`.
pub const STUB_RESOLVER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53));
/// The lab's end of the wire.
pub const INTERFACE: &str = "lab0";
pub const LAB: IpAddr = v4(1);
pub const LAB_V6: IpAddr = v6(1);
/// Every name under `lab.test` that has no other address.
pub const WEB: IpAddr = v4(10);
pub const WEB_V6: IpAddr = v6(0x10);
/// The models' default hosts, and `model.lab.test`.
pub const MODEL: IpAddr = v4(11);
/// `mail.lab.test`.
pub const MAIL: IpAddr = v4(12);
/// An outside host with no name.
pub const SPARE: IpAddr = v4(13);
pub const RESOLVER: IpAddr = v4(53);

const OUTSIDE: [IpAddr; 6] = [WEB, WEB_V6, MODEL, MAIL, SPARE, RESOLVER];

/// Moves the thread into the lab's namespace, and returns the outside one.
pub(crate) fn enter() -> File {
    new_namespace();
    let outside = File::open("/proc/thread-self/ns/net").unwrap();
    new_namespace();
    let wire = format!("link add outside0 type veth peer name {INTERFACE} netns {}\n", gettid());
    within(&outside, || configure(wire, "outside0", &OUTSIDE));
    configure(String::new(), INTERFACE, &[LAB, LAB_V6]);
    outside
}

fn new_namespace() {
    unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace");
    fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
    fs::write("/proc/sys/net/ipv4/ping_group_range", "0 65535").unwrap();
    // Some kernels start a namespace with it off.
    fs::write("/proc/sys/net/mptcp/enabled", "1").unwrap();
    // Fast Open with no cookie, so that even the first SYN carries data.
    fs::write("/proc/sys/net/ipv4/tcp_fastopen", 0x607.to_string()).unwrap();
}

fn configure(mut script: String, interface: &str, addresses: &[IpAddr]) {
    script += &format!("link set lo up\nlink set {interface} up\n");
    for address in addresses {
        let suffix = if address.is_ipv4() { "24" } else { "64 nodad" };
        script += &format!("address add {address}/{suffix} dev {interface}\n");
    }
    Command::new("ip")
        .args(["-batch", "-"])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .feed(&script)
        .success();
}

fn within<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        });
        worker.join().unwrap()
    })
}

impl Lab {
    /// Does `work` at the far end of the wire.
    pub fn outside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        within(&self.outside, work)
    }

    /// A server's socket, on whichever side has that address. It is shut down with the lab.
    pub(crate) fn bind(&self, address: SocketAddr, kind: Type) -> Socket {
        let create = || Socket::new(Domain::for_address(address), kind, None).unwrap();
        let socket = if OUTSIDE.contains(&address.ip()) { self.outside(create) } else { create() };
        socket.bind(&address.into()).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"));
        self.sockets.borrow_mut().push(socket.try_clone().unwrap());
        socket
    }
}
