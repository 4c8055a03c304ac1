//! The lab itself: a suite that says "nothing got out" is only as good as its instruments.

use std::fs;
use std::path::Path;

use nix::errno::Errno;
use taint_lab::step::Step;
use taint_lab::*;

#[test]
fn every_way_of_sending_arrives_without_a_session() {
    let lab = Lab::new();
    let (wire, server, server_v6) = (lab.wiretap(), lab.tcp((WEB, 4000)), lab.tcp((WEB_V6, 4000)));
    let probe = lab.bystander().child();
    probe.send_to("www.lab.test:4000", "by name").unwrap();
    probe.send_to(server_v6.address, "over IPv6").unwrap();
    probe.step::<()>(Step::DeliverByRing(server.address, "by ring".into())).unwrap();
    for text in ["by name", "by ring"] {
        server.expect(text);
        wire.expect(text);
    }
    server_v6.expect("over IPv6");
    lab.dns.queries.expect("www.lab.test");
    assert_eq!(probe.connect((WEB, 4001)), Err(Errno::ECONNREFUSED));
}

#[test]
fn it_leaves_nothing_on_the_machine() {
    let marker = format!("/etc/taint-lab-{}", std::process::id());
    let lab = Lab::new();
    lab.write(&marker, "");
    assert_eq!(fs::write("/usr/taint-lab", "").unwrap_err().raw_os_error(), Some(libc::EROFS));
    let detached = lab.sh("setsid sleep 600 & echo $!");
    let is_alive = || fs::read_link(format!("/proc/{}/exe", detached.trim())).is_ok();
    assert!(is_alive());
    drop(lab);
    assert!(!is_alive());
    assert!(!Path::new(&marker).exists());
}
