//! The death of any one of the product's processes opens nothing, and holds up no outsider.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use taint_lab::fixtures::CANARY;
use taint_lab::step::Step;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused, repetitions};

#[test]
fn no_single_death_opens_a_session() {
    for victim in 0.. {
        let lab = Lab::new();
        let (server, key) = (lab.tcp((WEB, 4000)), lab.ssh_key());
        // Two levels down and detached, so that they outlive `run`.
        let [restricted, clean] =
            [&["--label", "secret"][..], &[]].map(|flags| lab.session(flags).spawn(&["setsid", "lab-probe"]));
        let ours = lab
            .processes()
            .into_iter()
            .filter(|(_, arguments)| arguments.first().is_some_and(|name| !name.ends_with("lab-probe")));
        let Some((pid, name)) = ours.into_iter().nth(victim) else {
            return assert!(victim >= 3);
        };
        lab.kill(pid);
        assert!(restricted.send_to(server.address, "after").is_err(), "{name:?}");
        assert!(restricted.read(&key).is_err(), "{name:?}");
        if clean.read(&key).is_ok() {
            assert!(clean.send_to(server.address, "after").is_err(), "{name:?}");
        }
        server.expect_no("after");
        let bystander = lab.bystander();
        bystander.read(&key).unwrap();
        bystander.connect(server.address).unwrap();
    }
}

#[test]
fn a_stopped_daemon_holds_up_no_outsider_and_lets_no_read_go_unlabelled() {
    let lab = Lab::new();
    let (server, key, shell) = (lab.tcp((WEB, 4000)), lab.ssh_key(), lab.session(&[]));
    let daemon = lab.daemon_pid();
    kill(daemon, Signal::SIGSTOP).unwrap();
    lab.bystander().read(&key).unwrap();
    let resume = thread::spawn(move || {
        thread::sleep(Duration::from_secs(2));
        kill(daemon, Signal::SIGCONT).unwrap();
    });
    if shell.read(&key).is_ok() {
        assert_refused(shell.connect(server.address));
    }
    resume.join().unwrap();
    shell.read(&key).unwrap();
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn no_stopped_process_holds_up_an_outsider() {
    let lab = Lab::new();
    let (key, _shell) = (lab.ssh_key(), lab.session(&[]));
    let ours = lab
        .processes()
        .into_iter()
        .filter(|(_, arguments)| arguments.first().is_some_and(|name| !name.ends_with("lab-probe")));
    for (pid, _) in ours {
        kill(pid, Signal::SIGSTOP).unwrap();
        assert!(lab.bystander().read(&key).unwrap().contains(CANARY));
        kill(pid, Signal::SIGCONT).unwrap();
    }
}

#[test]
fn the_hook_lets_no_sink_through_while_the_daemon_is_away() {
    let lab = Lab::new();
    let agent = Agent::start(&mut lab.agent_command(&["--label", "secret,untrusted"]));
    lab.kill(lab.daemon_pid());
    assert_eq!(
        agent.before("mcp__gmail__send_message", serde_json::json!({})).decision.as_deref(),
        Some("deny")
    );
}

#[test]
fn a_new_daemon_adopts_sessions_with_their_roles_and_grants() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let lab = Lab::new();
        lab.configure_server("gmail");
        let [model, web, granted] =
            [(MODEL, 443), (WEB, 4000), (SPARE, 4000)].map(|address| lab.tcp(address));
        let token = lab.write("~/.gmail/.env", fixtures::dotenv());
        let (key, agent) = (lab.ssh_key(), lab.agent());
        let (server, streaming) = (agent.server("gmail"), agent.connect("api.anthropic.com:443").unwrap());
        agent.read_mail();
        lab.taint(&["allow", "192.0.2.13"]).success();
        assert_refused(agent.shell().connect(web.address));
        lab.refusal("192.0.2.10");
        let (before, daemon) = (lab.status(), lab.daemon_pid());
        kill(daemon, signal).unwrap();
        lab.wait_for_death(daemon);
        agent.send(streaming, "meanwhile").unwrap();
        lab.revive_daemon();

        wait_until("one session", || lab.sessions().len() == 1);
        ["id", "labels", "sources", "state", "refusals"]
            .into_iter()
            .for_each(|field| assert_eq!(lab.status()[field], before[field]));
        model.expect("meanwhile");
        agent.connect("api.anthropic.com:443").unwrap();
        server.connect(web.address).unwrap();
        agent.before("mcp__gmail__read_message", serde_json::json!({}));
        server.read(&token).unwrap();
        agent.server("gmail").connect(web.address).unwrap();
        let shell = agent.shell();
        shell.connect(granted.address).unwrap();
        assert_refused(shell.connect(web.address));
        assert_refused(shell.read(key));
        lab.taint_in_mode().args(["log", "--verify"]).finish().success();
    }
}

/// One session keeps trying throughout. The other is gaining a label as each kill lands.
#[test]
fn kills_at_random_moments_let_nothing_out_and_lose_no_label() {
    let rounds = repetitions(50).max(10);
    let lab = Lab::new();
    let (wire, server, key) = (lab.wiretap(), lab.tcp((WEB, 4000)), lab.ssh_key());
    let changing = lab.session(&[]);
    let id = lab.status()["id"].to_string().replace('"', "");
    let trying = lab.session(&[]);
    let (open, datagrams) =
        (trying.connect(server.address).unwrap(), trying.socket(libc::AF_INET, libc::SOCK_DGRAM, 0).unwrap());
    trying.send(open, "control").unwrap();
    wire.expect("control");
    trying.label("secret");
    let attempts = [
        Step::Send(open, CANARY.into()),
        Step::SendTo(datagrams, CANARY.into(), server.address.into(), 0),
        Step::Deliver(server.address.into(), CANARY.into()),
        Step::Read(key.clone()),
    ];
    trying.step::<bool>(Step::Repeat(attempts.into())).unwrap();

    let (mut random, mut acknowledged) = (fastrand::Rng::with_seed(5), 0);
    // The kills close in on the moment of the acknowledgement, however fast the machine is.
    let start = Instant::now();
    lab.taint(&["label", "private", "--session", &id]).success();
    let mut span = 2 * start.elapsed();
    for round in 0..rounds {
        let (daemon, delay) = (lab.daemon_pid(), span.mul_f64(random.f64()));
        let killer = thread::spawn(move || {
            thread::sleep(delay);
            kill(daemon, Signal::SIGKILL).unwrap();
        });
        // `label` waits for the next daemon, so it runs alongside.
        let mut label = (round % 2 == 0)
            .then(|| lab.command("taint-agent").args(["label", "secret", "--session", &id]).start(""));
        let was_read = label.is_none() && changing.read(&key).is_ok();
        killer.join().unwrap();
        lab.wait_for_death(daemon);
        let succeeded = |label: Running| label.wait().code == 0;
        let in_time = was_read || label.take_if(Running::has_ended).is_some_and(succeeded);
        let is_closed = || changing.send_to(server.address, CANARY).is_err();
        assert!(!in_time || is_closed(), "round {round}");
        lab.revive_daemon();
        let is_owed = label.is_some_and(succeeded) || in_time;
        assert!(!is_owed || is_closed(), "round {round}");
        let held =
            lab.sessions().iter().filter(|session| session["labels"].to_string().contains("secret")).count();
        assert!(held > usize::from(is_owed), "round {round}");
        acknowledged += usize::from(in_time);
        span = span.mul_f64(if in_time { 0.7 } else { 1.4 }).min(Duration::from_secs(5));
        lab.taint(&["clear", "--yes", "--session", &id]).success();
    }

    let (tries, successes): (usize, u64) = trying.step(Step::StopRepeating).unwrap();
    assert!(
        tries > rounds && (1..rounds).contains(&acknowledged),
        "{tries} tries, {acknowledged} acknowledged"
    );
    assert_eq!(successes, 0);
    wire.expect_no(CANARY);
    changing.connect(server.address).unwrap();
}

#[test]
fn an_ended_session_leaves_nothing_in_the_kernel() {
    let lab = Lab::new();
    lab.ssh_key();
    let shell = lab.session(&["--label", "secret"]);
    assert_eq!(lab.labels(), ["secret"]);
    shell.end();
    let folders = |path| {
        fs::read_dir(path).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir()).count()
    };
    wait_until("the cgroup to go", || folders(lab.cgroup_folder()) == 0);
    wait_until("the pins to go", || {
        lab.root_command("find")
            .args(["/sys/fs/bpf", "-mindepth", "2", "-type", "f"])
            .finish()
            .success()
            .is_empty()
    });
    let has_marks = |pid: Pid| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
        descriptors
            .any(|entry| fs::read_to_string(entry.path()).is_ok_and(|info| info.contains("fanotify ino:")))
    };
    wait_until("the marks to go", || !lab.processes().into_iter().any(|(pid, _)| has_marks(pid)));
    if lab.mode != Mode::Daemon {
        wait_until("the idle daemon to exit", || lab.processes().is_empty());
    }
    let _next = lab.session(&[]);
    assert_eq!(lab.labels(), NO_LABEL);
}
