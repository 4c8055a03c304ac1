//! action.yml, as GitHub's runner calls it, and the tarball that it installs.

use std::fs;

use taint_lab::*;

fn run_action(lab: &Lab, inputs: &[(&str, &str)]) -> Outcome {
    if lab.mode == Mode::Daemon {
        lab.start_daemon();
    }
    let runner = Runner::new(lab, "issues", inputs);
    let outcome = runner
        .action("main", lab.command("node"))
        .env("PROMPT", "a $(touch pwned); `touch pwned` *")
        .finish();
    assert_eq!(runner.end().success(), "");
    outcome
}

#[test]
fn inputs_become_flags() {
    let lab = Lab::new();
    let web = lab.http((WEB, 80), |_| Reply::empty(200));
    let command = "sh -c 'curl -s one.lab.test/1 two.lab.test/2; curl -s other.test/3; true'";
    let outcome = run_action(
        &lab,
        &[
            ("command", command),
            ("preset", "strict"),
            ("label", "untrusted"),
            ("allow", "one.lab.test\n*.lab.test:80 "),
            ("report", "the report.md"),
            ("fail-on-refusal", "true"),
        ],
    );
    assert_eq!(outcome.code, 3, "{outcome:?}");
    ["GET /1", "GET /2"].into_iter().for_each(|request| web.expect(request));
    assert!(fs::read_to_string("the report.md").unwrap().contains("other.test"));
}

#[test]
fn text_from_the_environment_stays_one_word() {
    let lab = Lab::new();
    let output = run_action(&lab, &[("command", "printf '[%s]' \"$PROMPT\" \\\n  second\n")]).success();
    assert_eq!(output, "[a $(touch pwned); `touch pwned` *][second]");
    assert!(!fs::exists("pwned").unwrap());
}

#[test]
fn no_second_command_runs_outside_the_session() {
    let lab = Lab::new();
    for command in [
        "true; touch outside",
        "true | touch outside",
        "true && touch outside",
        "true); touch outside; (true",
    ] {
        run_action(&lab, &[("command", command)]).failure();
        assert!(!fs::exists("outside").unwrap(), "{command}");
    }
}

/// Publishes the tarball as a release of the action's repository, and takes the lab's binary off the `PATH`.
fn publish(lab: &Lab) -> Listener {
    lab.expose(
        std::env::var_os("LAB_TARBALL").expect("LAB_TARBALL is not set: run `cargo xtask test`"),
        "/run/lab/tarball",
    );
    let name = format!("taint-agent-{}-{}-linux.tar.gz", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let (tarball, sums) =
        (fs::read("/run/lab/tarball").unwrap(), lab.sh("sha256sum </run/lab/tarball").replace('-', &name));
    let release = concat!("/acme/taint-agent/releases/download/v", env!("CARGO_PKG_VERSION"), "/");
    lab.root_command("sh")
        .args(["-ec", "umount \"$0\"; rm \"$0\"", &format!("{BIN}/taint-agent")])
        .finish()
        .success();
    lab.dns.set("github.com", SPARE);
    lab.https((SPARE, 443), move |request| match request.path.strip_prefix(release) {
        Some("SHA256SUMS") => Reply::new("text/plain", sums.clone()),
        Some(file) if file == name => Reply::new("application/gzip", tarball.clone()),
        _ => Reply::empty(404),
    })
}

/// A static binary that loads the C library's `systemd` module crashes.
#[test]
fn the_release_is_checked_and_installed_and_does_the_main_job_under_sudo() {
    let lab = Lab::new();
    lab.write("/etc/nsswitch.conf", "passwd: files systemd\ngroup: files systemd\nhosts: files dns\n");
    let _release = publish(&lab);
    let forged = Runner::new(&lab, "push", &[("sha256", &"0".repeat(64))]);
    assert!(forged.action("main", lab.root_command("node")).finish().stdout.contains("expected digest"));
    assert!(!fs::exists("/etc/taint-agent").unwrap());

    let runner = Runner::new(&lab, "push", &[("fail-on-refusal", "true")]);
    runner.begin();
    assert!(runner.end().stderr.contains("no agent has run"));
    let web = lab.http((WEB, 80), |_| Reply::empty(200));
    let job = "curl -s www.lab.test/before; taint-agent label secret; curl -s www.lab.test/after; id -un";
    let mut sudo = lab.root_command("taint-agent");
    sudo.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, UID.to_string())));
    assert!(sudo.args(["run", "--", "sh", "-c", job]).finish().success().ends_with("lab\n"));
    web.expect("/before");
    web.expect_no("/after");
    assert_eq!(runner.end().code, 3);
    assert!(runner.read("GITHUB_OUTPUT").contains("sessions=1\nstate=restricted\nlabels=secret\n"));
    assert!(runner.read("GITHUB_STEP_SUMMARY").contains("www.lab.test"));
}

#[test]
fn without_sudo_it_covers_no_later_step_and_says_so() {
    let lab = Lab::new();
    let outcome = Runner::new(&lab, "issues", &[]).action("main", lab.command("node")).finish();
    assert!(outcome.code == 1 && outcome.stdout.contains("needs sudo and systemd"), "{outcome:?}");
}
