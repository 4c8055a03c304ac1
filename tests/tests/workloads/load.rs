//! Nothing opens up, and nothing grows without bound, under load.
//!
//! These run at a hundredth of their size. `cargo xtask test --load` runs them whole, and prints
//! time and memory after a tenth of the work and after all of it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use taint_lab::step::{Done, Step};
use taint_lab::*;

fn size(whole: usize) -> usize {
    if std::env::var_os("LAB_LOAD").is_some() { whole } else { whole / 100 }
}

fn daemon_kilobytes(lab: &Lab) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", lab.daemon_pid())).unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Does the work in ten parts. Returns how much the daemon's heap grew after the first, in kilobytes.
fn in_tenths(lab: &Lab, what: &str, whole: usize, mut work: impl FnMut(usize)) -> u64 {
    let (start, part, mut first) = (Instant::now(), size(whole) / 10, 0);
    for done in 1..=10 {
        work(part);
        if done == 1 || done == 10 {
            let (kilobytes, time) = (daemon_kilobytes(lab), start.elapsed());
            println!("{:>9} {what}: {time:.1?}, daemon's heap {kilobytes} kB", part * done);
            first = if done == 1 { kilobytes } else { first };
        }
    }
    daemon_kilobytes(lab).saturating_sub(first)
}

/// What the daemon may grow by when it should keep nothing: its allocator and threads come and go.
const SLACK_KILOBYTES: u64 = 16 << 10;

#[test]
fn many_live_sessions_each_keep_their_own_state() {
    let most = getrlimit(Resource::RLIMIT_NOFILE).unwrap().1;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let lab = Lab::new();
    let (server, mut shells) = (lab.tcp((WEB, 4000)), Vec::new());
    let growth =
        in_tenths(&lab, "live sessions", 1000, |count| shells.extend((0..count).map(|_| lab.session(&[]))));
    assert!(growth < SLACK_KILOBYTES + 100 * shells.len() as u64, "{growth} kB");
    shells.iter().step_by(10).for_each(|shell| shell.label("secret"));
    for (index, shell) in shells.iter().enumerate() {
        assert_eq!(shell.send_to(server.address, ".").is_ok(), index % 10 != 0, "session {index}");
    }
    assert_eq!(lab.sessions().len(), shells.len());
    shells.into_iter().for_each(|shell| assert!(shell.end().success()));
    wait_until("the sessions to end", || lab.sessions().is_empty());
}

/// The whole size goes round the usual 32,768 process ids, so tools get ids that servers have had.
#[test]
fn short_processes_and_reused_ids_never_take_the_wrong_role() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (mailbox, agent) = (lab.udp((MAIL, 4000)), lab.agent());
    let (server, shell) = (agent.server("gmail"), agent.shell());
    agent.read_mail();
    let successes = |probe: &Probe, count: usize, text: &str| {
        let script = format!(
            "for i in $(seq {count}); do (echo {text} >/dev/udp/{MAIL}/4000) 2>&- && echo; done; true"
        );
        probe.run(&["bash", "-c", &script]).success().len()
    };
    let growth = in_tenths(&lab, "short processes", 100_000, |count| {
        for _ in 0..10 {
            assert_eq!(successes(&server, count / 20, "server"), count / 20);
            assert_eq!(successes(&shell, count / 20, "tool"), 0);
        }
    });
    assert!(growth < SLACK_KILOBYTES, "{growth} kB");
    mailbox.expect("server");
    mailbox.expect_no("tool");
}

#[test]
fn refusals_without_end_take_bounded_memory_and_disk() {
    let lab = Lab::new();
    let (shell, mut random) = (lab.session(&["--label", "secret"]), fastrand::Rng::with_seed(9));
    let growth = in_tenths(&lab, "refusals", 1_000_000, |count| {
        for _ in 0..count / 1000 {
            let steps = (0..1000).map(|_| Step::Deliver((WEB, random.u16(1024..)).into(), String::new()));
            let done: Vec<Done> = shell.step(Step::Sequence(steps.collect())).unwrap();
            assert!(done.iter().all(|done| *done == Err(libc::EPERM)));
        }
    });
    assert!(growth < SLACK_KILOBYTES, "{growth} kB");
    shell.label("private");
    let log = lab.log();
    assert!(log.len() < 5000, "{} records", log.len());
    assert_eq!(log.iter().filter(|record| record["event"] == "label").count(), 2);
}

/// Another thread is sending as the label goes in. The first sends after its acknowledgement follow at once.
#[test]
fn nothing_written_after_the_acknowledgement_arrives() {
    let lab = Lab::new();
    let (tcp, udp) = (lab.tcp((WEB, 4000)), lab.udp((WEB, 4000)));
    let (shell, person) = (lab.session(&[]), lab.bystander());
    let [inside, outside] = [&shell, &person].map(|probe| probe.connect(lab.socket().as_str()).unwrap());
    let request = |operation| format!("{}\n", json!({"v": 1, "op": operation, "labels": ["secret"]}));
    in_tenths(&lab, "races of a label and a send", 10_000, |count| {
        for _ in 0..count {
            let stream = shell.connect(tcp.address).unwrap();
            let datagrams = shell.socket(libc::AF_INET, libc::SOCK_DGRAM, 0).unwrap();
            let sends = |text: &str| {
                vec![
                    Step::Send(stream, text.into()),
                    Step::SendTo(datagrams, text.into(), udp.address.into(), 0),
                ]
            };
            shell.step::<bool>(Step::Repeat(sends("."))).unwrap();
            let label = vec![Step::Send(inside, request("label").into()), Step::Receive(inside)];
            let new = vec![Step::Deliver(tcp.address.into(), "late".into())];
            let done: Vec<Done> = shell.step(Step::Sequence([label, sends("late"), new].concat())).unwrap();
            assert!(done[1].as_ref().unwrap().to_string().contains("restricted"), "{done:?}");
            assert!(done[2..].iter().all(Result::is_err), "{done:?}");
            shell.step::<(u64, u64)>(Step::StopRepeating).unwrap();
            person.send(outside, &request("clear")).unwrap();
            assert!(person.receive(outside).unwrap().contains("clean"));
            [stream, datagrams].into_iter().for_each(|socket| shell.step(Step::Close(socket)).unwrap());
        }
    });
    for server in [tcp, udp] {
        server.expect(".");
        server.expect_no("late");
    }
}

#[test]
fn clients_that_stall_or_flood_starve_nobody_else() {
    let lab = Lab::new();
    let (shell, socket) = (lab.session(&[]), lab.socket());
    let mut nuisances = vec![lab.session(&[])];
    if lab.mode != Mode::Rootless {
        nuisances.push(Probe::start(lab.command("lab-probe").uid(OTHER_UID).gid(OTHER_UID)));
    }
    for nuisance in &nuisances {
        let requests = "{\"v\":1,\"op\":\"status\"}\n".repeat(100);
        nuisance.step::<bool>(Step::Repeat(vec![Step::Deliver(socket.as_str().into(), requests)])).unwrap();
    }
    let growth = in_tenths(&lab, "stalled clients", 1000, |count| {
        for nuisance in &nuisances {
            for _ in 0..count {
                let stalled =
                    nuisance.connect(socket.as_str()).and_then(|stalled| nuisance.send(stalled, "{\"v\":"));
                assert!(matches!(stalled, Ok(()) | Err(Errno::EPIPE)), "{stalled:?}");
            }
        }
        shell.label("secret");
    });
    assert!(growth < 4 * SLACK_KILOBYTES, "{growth} kB");
    assert_eq!(shell.connect((WEB, 4000)), Err(Errno::EPERM));
}

#[test]
fn a_result_of_fifty_megabytes_brings_its_label() {
    let lab = Lab::new();
    let agent = lab.agent();
    let text = "A line of a page, with https://www.lab.test/link in it.\n";
    let response = text.repeat(size(50 << 20) / text.len());
    let fields = json!({"tool_name": "WebFetch", "tool_input": {"url": "https://www.lab.test/"}, "tool_response": response});
    lab.write("/tmp/payload", agent.payload("PostToolUse", fields));
    let start = Instant::now();
    agent.sh("taint-agent hook </tmp/payload").success();
    println!("{:>9} bytes of result: {:.1?}", size(50 << 20), start.elapsed());
    assert_eq!(lab.labels(), ["untrusted"]);
}

#[test]
fn a_huge_workspace_is_covered_as_it_grows() {
    let lab = Lab::new();
    let (shell, mut folders) = (lab.session(&["--label", "secret"]), 0..);
    let mut credentials = Vec::new();
    in_tenths(&lab, "files in the workspace", 280_000, |count| {
        for folder in folders.by_ref().take(count / 40) {
            let first = lab.write(&format!("packages/{folder}/index.js"), "");
            (1..40).for_each(|name| fs::write(first.with_file_name(format!("{name}.js")), "").unwrap());
        }
        credentials.push(lab.write(&format!("packages/{}/.env", folders.start - 1), fixtures::dotenv()));
        shell.label("secret");
    });
    credentials.iter().for_each(|file| assert!(shell.read(file).is_err(), "{file:?}"));
}
