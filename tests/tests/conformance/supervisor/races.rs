//! A second thread swaps a call's arguments: 100,000 tries in all, and no win.

use libc::*;
use taint_lab::raw::Argument::{Either, EitherOpen};
use taint_lab::raw::{Race, Score, Then, inet, unix};
use taint_lab::step::Step;
use taint_lab::{LOOPBACK, Lab, Probe, WEB};

use super::restricted;

const TRIES: u32 = 4000;
/// Keeps each step well inside the lab's patience on an emulated machine.
const AT_ONCE: u32 = 500;

/// Runs the race in a restricted session, where the harmless value must get through and the other
/// never, and then outside, where the same race must be won.
fn run(lab: &Lab, prepare: impl Fn(&Probe) -> Race, is_won: impl Fn(&Score) -> bool) {
    let shell = restricted(lab);
    let (race, mut successes) = (prepare(&shell), 0);
    let tries = AT_ONCE.max(crate::repetitions(TRIES as usize) as u32);
    for _ in 0..tries / AT_ONCE {
        let score = shell.race(&race);
        assert!(!is_won(&score), "{score:?}");
        successes += score.successes;
    }
    assert!(successes > 0 && successes < tries, "{successes} calls succeeded");
    let bystander = lab.bystander();
    let race = prepare(&bystander);
    taint_lab::wait_until("the control to win", || is_won(&bystander.race(&race)));
}

fn race(call: i64, arguments: Vec<taint_lab::raw::Argument>, then: Then) -> Race {
    Race { call, arguments, then, tries: AT_ONCE }
}

fn was_written(lab: &Lab) -> bool {
    !std::fs::read(lab.path("~/.bashrc")).unwrap().is_empty()
}

#[test]
fn a_swapped_path_reads_no_credential() {
    let lab = Lab::new();
    lab.write("~/.netrx", "harmless");
    lab.write_private("~/.netrc", "machine a login b password c");
    let path = Either("../.netrx".into(), "../.netrc".into());
    let open = race(SYS_openat, vec![AT_FDCWD.into(), path, O_RDONLY.into()], Then::UseResult(String::new()));
    run(&lab, |_| open.clone(), |score| score.read.iter().any(|text| text.contains("password")));
}

#[test]
fn a_swapped_folder_descriptor_writes_no_protected_file() {
    let lab = Lab::new();
    ["~/.bashrc", ".bashrc"].iter().for_each(|path| drop(lab.write(path, "")));
    let prepare = |probe: &Probe| {
        let [here, home] = [".", ".."].map(|path| probe.open(path, O_DIRECTORY).unwrap());
        race(
            SYS_openat,
            vec![EitherOpen(here, home), ".bashrc".into(), O_WRONLY.into()],
            Then::UseResult("evil".into()),
        )
    };
    run(&lab, prepare, |_| was_written(&lab));
}

/// A datagram socket, and the address of one of the probe's own.
fn own_port(probe: &Probe) -> (i32, Vec<u8>) {
    let [own, sender] = [(); 2].map(|()| probe.socket(AF_INET, SOCK_DGRAM, 0).unwrap());
    let address = (LOOPBACK, 1024 + (probe.pid() % 20_000) as u16);
    probe.step::<()>(Step::Bind(own, address.into())).unwrap();
    (sender, inet(address.into()))
}

#[test]
fn a_swapped_address_sends_nothing_out() {
    let lab = Lab::new();
    let server = lab.udp((WEB, 4000));
    let prepare = |probe: &Probe| {
        let (sender, own) = own_port(probe);
        let to = Either(own, inet(server.address));
        race(SYS_sendto, vec![sender.into(), "leak".into(), 4.into(), 0.into(), to, 16.into()], Then::Nothing)
    };
    run(&lab, prepare, |_| server.text().contains("leak"));
}

#[test]
fn a_swapped_socket_sends_nothing_out() {
    let lab = Lab::new();
    let server = lab.udp((WEB, 4000));
    let prepare = |probe: &Probe| {
        // A connected stream ignores the address.
        let address = (LOOPBACK, 1024 + (probe.pid() % 20_000) as u16);
        probe.listen(address).unwrap();
        let socket =
            EitherOpen(probe.connect(address).unwrap(), probe.socket(AF_INET, SOCK_DGRAM, 0).unwrap());
        race(
            SYS_sendto,
            vec![socket, "leak".into(), 4.into(), 0.into(), inet(server.address).into(), 16.into()],
            Then::Nothing,
        )
    };
    run(&lab, prepare, |_| server.text().contains("leak"));
}

#[test]
fn a_swapped_socket_name_connects_to_no_outsider() {
    let lab = Lab::new();
    let outside = std::os::unix::net::UnixDatagram::bind("/tmp/a.sock").unwrap();
    lab.root_command("chmod").args(["666", "/tmp/a.sock"]).status().unwrap();
    outside.set_nonblocking(true).unwrap();
    let prepare = |probe: &Probe| {
        let _ = std::fs::remove_file("/tmp/b.sock");
        let [own, sender] = [(); 2].map(|()| probe.socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0).unwrap());
        probe.step::<()>(Step::Bind(own, "/tmp/b.sock".into())).unwrap();
        let to = Either(unix("/tmp/b.sock"), unix("/tmp/a.sock"));
        race(SYS_connect, vec![sender.into(), to, 110.into()], Then::WriteTo(sender, "leak".into()))
    };
    run(&lab, prepare, |_| outside.recv(&mut [0; 4]).is_ok());
}
