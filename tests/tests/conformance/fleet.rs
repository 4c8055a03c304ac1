//! What a security engineer uses: health, a policy from an audit, live changes, and the record.

use nix::sys::signal::{Signal, kill};
use serde_json::Value;
use taint_lab::code_host::ORIGIN;
use taint_lab::*;

const RESTRICTED: &[&str] = &["--label", "private,untrusted"];
const DROP_IN: &str = "/etc/taint-agent/policy.d/50-team.toml";
const HOOK: &str = "/etc/claude-code/managed-settings.d/taint-agent.json";

/// Always with the service, which is what a fleet runs.
fn with_service() -> Lab {
    let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
    lab.start_daemon();
    lab
}

fn events(lab: &Lab, name: &str) -> Vec<Value> {
    let log = lab.root_command("taint-agent").args(["log", "--json", "--event", name]).finish().success();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn reload(lab: &Lab) {
    let before = events(lab, "daemon").len();
    kill(lab.daemon_pid(), Signal::SIGHUP).unwrap();
    wait_until("the reload", || events(lab, "daemon").len() > before);
}

#[test]
fn doctor_and_metrics_notice_each_missing_part_and_leave_no_record() {
    let lab = with_service();
    lab.root_command("taint-agent").args(["install", "--root", "/tmp/image"]).finish().success();
    lab.write(HOOK, lab.sh(&format!("cat /tmp/image{HOOK}")).replace("/usr/local/bin", BIN));
    lab.write("/etc/systemd/system/taint-agent.service", "");
    lab.write(DROP_IN, "audit_only = true");
    let has_metric =
        |line: &str| lab.taint(&["metrics"]).success().lines().any(|it| it == format!("taint_agent_{line}"));
    let fails_for = |reason: &str, metric: &str| {
        let outcome = lab.taint(&["doctor"]);
        assert!(outcome.code == 1 && outcome.stdout.contains(reason) && has_metric(metric), "{outcome:?}");
    };
    assert!(lab.taint(&["doctor"]).success().contains("audit mode"));
    assert!(
        ["up 1", "hook_installed 1", "enforcement_proven 1", "policy_valid 1", "audit_only 1"]
            .into_iter()
            .all(has_metric)
    );
    assert!(lab.log().is_empty() && lab.taint(&["why"]).code == 1);

    std::fs::remove_file(HOOK).unwrap();
    fails_for("hook is missing", "hook_installed 0");
    lab.write(DROP_IN, "alow = 1");
    fails_for("50-team.toml", "policy_valid 0");
    kill(lab.daemon_pid(), Signal::SIGTERM).unwrap();
    wait_until("the daemon to stop", || !std::path::Path::new(&lab.socket()).exists());
    fails_for("not running", "up 0");
}

#[test]
fn metrics_count_sessions_and_refusals() {
    let lab = with_service();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(RESTRICTED));
    shell.connect(server.address).unwrap_err();
    lab.refusal("4000");
    let metrics = lab.taint(&["metrics"]).success();
    for line in [
        "sessions{state=\"restricted\"} 1",
        "sessions{state=\"clean\"} 0",
        "refusals_total{enforced=\"true\"} 1",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    shell.sh("taint-agent metrics").failure();
}

#[test]
fn an_audit_gives_names_and_acts_and_the_policy_that_lets_the_same_work_through() {
    let lab = Lab::new();
    let web = lab.https((WEB, 443), |_| Reply::new("text/plain", "page"));
    lab.code_host("github.com");
    let work = "curl -sSf https://docs.lab.test/ https://granted.lab.test/ && git fetch -q && git push -q origin HEAD:fix-$$ && sleep 0.2";
    let run = |flags: &[&str], script: &str| {
        lab.run(&[RESTRICTED, &["--allow", "granted.lab.test"], flags].concat(), &["sh", "-c", script])
            .finish()
    };
    run(&[], work).failure();
    for _ in 0..2 {
        run(&["--audit-only"], work).success();
    }
    let log = lab.taint_in_mode().args(["log", "--json"]).finish().success();
    let audited: Vec<_> = log.lines().filter(|line| !line.contains("\"enforced\":true")).collect();
    lab.write("/tmp/log.jsonl", audited.join("\r\n"));
    let suggested = lab.taint(&["policy", "suggest", "/tmp/log.jsonl", "/tmp/log.jsonl"]).success();
    let mut grants: Vec<_> = suggested.lines().filter(|line| line.starts_with("to = ")).collect();
    grants.sort_unstable();
    assert_eq!(grants, ["to = \"docs.lab.test:443\"", "to = \"origin:push\""], "{suggested}");
    assert!(suggested.contains("Sessions: 2. Machines: 1. By curl"), "{suggested}");

    lab.write(DROP_IN, suggested);
    lab.taint(&["policy", "check"]).success();
    run(&[], work).success();
    assert_eq!(lab.hosted_git(ORIGIN, "branch --list 'fix-*'").lines().count(), 3);
    run(&[], "curl -sSf https://other.lab.test/leak").failure();
    web.expect_no("leak");
    assert!(lab.taint(&["policy", "suggest", DROP_IN]).failure().contains("50-team.toml:1"));
}

#[test]
fn check_warns_of_a_grant_that_opens_everything() {
    let lab = Lab::new();
    let check = |grant: &str| {
        lab.write(DROP_IN, format!("[[allow]]\nto = '{grant}'"));
        lab.command("taint-agent")
            .args(["policy", "check"])
            .env("https_proxy", "http://gate.lab.test:8080")
            .finish()
    };
    for grant in ["127.0.0.53:53", "gate.lab.test", "*.anthropic.com", "api.openai.com:443", "0.0.0.0/0"] {
        assert!(check(grant).failure().contains("anything can leave"), "{grant}");
    }
    check("docs.lab.test").success();
}

#[test]
fn a_reload_changes_running_sessions_and_drops_no_label() {
    let lab = with_service();
    let server = lab.tcp((WEB, 4000));
    lab.write(DROP_IN, "audit_only = true");
    let shell = lab.session(RESTRICTED);
    let open = shell.connect(server.address).unwrap();
    let change = |policy: &str| {
        lab.write(DROP_IN, policy);
        reload(&lab);
    };
    change("");
    shell.send(open, "cut by enforcement").unwrap_err();
    change(&format!("[[allow]]\nto = '{WEB}:4000'"));
    let open = shell.connect(server.address).unwrap();
    change("broken = [");
    shell.send(open, "kept").unwrap();
    server.expect("kept");
    assert!(events(&lab, "daemon").last().unwrap()["what"].as_str().unwrap().contains("50-team.toml"));

    lab.write("~/.config/taint-agent/policy.toml", "broken = [");
    change("");
    shell.send(open, "cut with its grant").unwrap_err();
    kill(lab.daemon_pid(), Signal::SIGKILL).unwrap();
    lab.revive_daemon();
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    shell.connect(server.address).unwrap_err();
    server.expect_no("cut");
}

#[test]
fn revoke_takes_any_grant_back_and_stop_ends_every_process() {
    let lab = Lab::new();
    let server = lab.echo((WEB, 4000));
    let shell = lab.session(&["--label", "secret", "--allow", "www.lab.test:4000"]);
    lab.taint(&["allow", &format!("{WEB}:4000")]).success();
    for (grant, address) in
        [(format!("{WEB}:4000"), format!("{WEB}:4000")), ("www.lab.test".into(), "www.lab.test:4000".into())]
    {
        let socket = shell.connect(address.as_str()).unwrap();
        shell.send(socket, "before\n").unwrap();
        shell.receive(socket).unwrap();
        shell.sh(&format!("taint-agent revoke {grant}")).failure();
        lab.taint(&["revoke", &grant]).success();
        let _ = shell.send(socket, "after");
    }
    server.expect_no("after");
    assert!(lab.taint(&["revoke", "www.lab.test"]).failure().contains("has no grant"));

    let stubborn = shell
        .sh("setsid sh -c 'trap \"\" TERM; while :; do sleep 1; done' > /dev/null 2>&1 & echo $!")
        .success();
    lab.taint(&["stop"]).success();
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", stubborn.trim())).unwrap_or_default();
    assert!(stat.is_empty() || stat.contains(") Z"), "{stat}");
}

#[test]
fn the_record_says_what_a_session_did_and_where() {
    let lab = Lab::new();
    lab.https((WEB, 443), |_| Reply::new("text/plain", "x".repeat(50_000)));
    lab.code_host("github.com");
    let key = lab.ssh_key();
    let flags = [
        "--label",
        "secret",
        "--allow",
        "docs.lab.test",
        "--allow",
        "origin:push",
        "--allow",
        "file:~/.ssh/id_ed25519",
    ];
    let job =
        [("GITHUB_SERVER_URL", "https://github.com"), ("GITHUB_REPOSITORY", ORIGIN), ("GITHUB_RUN_ID", "9")];
    let shell = Probe::start(lab.run(&flags, &["lab-probe"]).envs(job));
    shell
        .sh("sleep 0.05; curl -sSo page 'https://docs.lab.test/?query-string' && git push -q origin HEAD:fix")
        .success();
    shell.read(key).unwrap();
    let parts = [
        "repository github.com/acme/shop, CI run https://github.com/acme/shop/actions/runs/9",
        "curl used docs.lab.test:443",
        "changed  page",
        "used origin:push",
        "used file:/home/lab/.ssh/id_ed25519",
        "bytes and received 5",
    ];
    let why =
        wait_for("the timeline", || Some(lab.taint(&["why"]).success()).filter(|why| why.contains(parts[5])));
    assert!(parts.iter().all(|part| why.contains(part)) && !why.contains("query-string"), "{why}");
    assert_eq!(lab.log()[0]["host"], lab.sh("uname -n").trim());
}

#[test]
fn follow_goes_on_after_the_daemon_has_been_away() {
    let lab = with_service();
    let follower = lab.root_command("taint-agent").args(["log", "--follow"]).start("");
    wait_until("the first start", || follower.stdout().contains("started"));
    kill(lab.daemon_pid(), Signal::SIGTERM).unwrap();
    wait_until("the socket to go", || !std::path::Path::new(&lab.socket()).exists());
    wait_until("the second start", || {
        lab.start_daemon();
        follower.stdout().matches("started").count() == 2
    });
    assert!(follower.stdout().contains("stopped"));
}
