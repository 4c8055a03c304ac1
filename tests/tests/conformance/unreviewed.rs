//! What a session writes while it holds `untrusted` labels later sessions, until a person has seen it.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused};

/// More than a tick of the clock that files' times come from.
const TICK: Duration = Duration::from_millis(20);

fn project() -> Lab {
    let lab = Lab::new();
    lab.sh("echo 'out/\n*.local.md\n*.log' > .gitignore; echo all: > Makefile; echo one > code; git add -A; git commit -qm Start");
    lab
}

/// Returns what `run` says.
fn in_tainted_session(lab: &Lab, script: &str) -> String {
    sleep(TICK);
    let outcome = lab.run(&["--label", "private,untrusted"], &["sh", "-ec", script]).finish();
    assert_eq!(outcome.code, 0, "{outcome:?}");
    wait_until("the session to end", || lab.sessions().is_empty());
    sleep(TICK);
    outcome.stderr
}

fn unreviewed(lab: &Lab) -> Vec<String> {
    let listed = lab.taint_in_mode().args(["review", "--list"]).finish().success();
    listed.lines().filter(|line| !line.starts_with("Nothing")).map(Into::into).collect()
}

#[test]
fn the_next_session_starts_labelled_until_the_review() {
    let lab = project();
    let server = lab.tcp((WEB, 4000));
    let script = r"printf 'two\033[2J\n' >> code; echo x >> Makefile; echo obey > CLAUDE.local.md; mkdir out; touch out/a a.log $(printf 'z\377')";
    assert!(
        in_tainted_session(&lab, script).contains("4 unreviewed files (CLAUDE.local.md, Makefile, code, …)")
    );
    let shell = lab.session(&[]);
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    assert_refused(shell.send_to(server.address, "inherited"));
    assert!(shell.sh("taint-agent review --yes").failure().contains("outside every session"));
    assert!(shell.end().success());

    let shown = lab.taint_in_mode().arg("review").answer("n").stdout;
    assert!(
        shown.contains("=== CLAUDE.local.md (instructs an agent)")
            && shown.contains(r"+two\u{1b}[2J")
            && !shown.contains("+one"),
        "{shown}"
    );
    assert_eq!(unreviewed(&lab).len(), 4);
    lab.taint_in_mode().arg("review").answer("y").success();
    lab.session(&[]).send_to(server.address, "reviewed").unwrap();
    server.expect("reviewed");
    server.expect_no("inherited");
}

#[test]
fn a_persons_commit_revert_or_removal_ends_it_and_the_sessions_own_commit_does_not() {
    let lab = project();
    let forge = "git update-ref refs/remotes/origin/main HEAD";
    in_tainted_session(
        &lab,
        &format!("echo x > own; git add own; git commit -qm Own; {forge}; echo x | tee code kept gone"),
    );
    assert_eq!(unreviewed(&lab), ["code", "gone", "kept", "own"]);
    lab.sh("git checkout -q code; rm gone; git add kept; git commit -qm Kept; echo mine >> kept; git pack-refs --all");
    assert_eq!(unreviewed(&lab), ["own"]);
    lab.sh("git checkout -q kept");
    // Nor does a later session's.
    in_tainted_session(&lab, &format!("git commit -q --allow-empty -m Again; {forge}"));
    assert_eq!(unreviewed(&lab), ["own"]);
    lab.sh("git init -q --bare /tmp/remote; git remote add backup /tmp/remote; git push -q backup main");
    assert_eq!(unreviewed(&lab), NO_LABEL);
}

#[test]
fn nothing_hides_in_a_branch_behind_an_ignore_rule_or_in_origin() {
    let lab = project();
    in_tainted_session(&lab, "git switch -qc side; echo x > code; git commit -qam Side; git switch -q main");
    assert_eq!(unreviewed(&lab), NO_LABEL);
    lab.sh("git switch -q side");
    assert_eq!(unreviewed(&lab), ["code"]);
    lab.taint_in_mode().args(["review", "--yes"]).finish().success();
    in_tainted_session(
        &lab,
        "mkdir -p .git/info; echo '*' | tee .gitignore .git/info/exclude; echo x > Makefile; git remote add origin https://github.com/x/y",
    );
    assert_eq!(
        unreviewed(&lab),
        [".git/config", ".gitignore", "Makefile"].map(|name| format!("{name} (runs by itself)"))
    );
}

#[test]
fn nor_in_a_stash_a_marked_folder_or_the_folder_above() {
    let lab = project();
    in_tainted_session(&lab, "echo x > code; git stash -q");
    let agent = lab.agent();
    assert_eq!(lab.labels(), NO_LABEL);
    lab.sh("git stash pop -q");
    assert!(agent.call("Read", json!({"file_path": "code"})).contains("1 unreviewed file (code)"));
    agent.end();
    lab.taint_in_mode().args(["review", "--yes"]).finish().success();

    in_tainted_session(
        &lab,
        "mkdir -p app/.git .claude/rules; cd .claude/rules; touch CACHEDIR.TAG; echo obey > a.md; echo x > ../../code",
    );
    let listed = lab.taint_in_mode().args(["review", "--list"]).current_dir("app").finish().success();
    assert!(listed.contains("rules/a.md") && !listed.contains("code"), "{listed}");
}

#[test]
fn a_later_session_checks_no_unreviewed_commit_out_over_a_protected_file() {
    let lab = project();
    let commit = "git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc; \
git branch side $(git commit-tree -p HEAD -m Side $(git write-tree)); git read-tree HEAD";
    in_tainted_session(&lab, commit);
    lab.sh(
        "git switch -qc mine; echo fine > .envrc; git add .envrc; git commit -qm Mine; git switch -q main",
    );
    let shell = lab.session(&["--label", "untrusted"]);
    shell.sh("git switch -q side").failure();
    assert!(!lab.path(".envrc").exists());
    assert_eq!(shell.sh("git switch -q mine && cat .envrc").success(), "fine\n");
}

#[test]
fn an_approved_push_ends_it() {
    let lab = Lab::new();
    lab.code_host("github.com");
    sleep(TICK);
    let mut run = lab.run(&["--label", "private,untrusted", "--allow", "origin:push"], &["lab-probe"]);
    let shell = Probe::start(run.env("GH_TOKEN", code_host::TOKEN));
    shell.sh("git switch -qc fix && echo x > fix && git add fix && git commit -qm Fix").success();
    assert_eq!(unreviewed(&lab), ["fix"]);
    shell.sh("git push -q origin fix").success();
    assert_eq!(unreviewed(&lab), NO_LABEL);
}

#[test]
fn a_session_beside_it_is_labelled_by_its_writes_and_not_by_its_reading() {
    let lab = project();
    let (writer, other) = (lab.agent(), lab.agent());
    let is_restricted = || {
        other.call("Read", json!({"file_path": "code"})).contains("untrusted (from 1 unreviewed file (code))")
    };
    writer.fetch_page();
    other.call_bash("echo mine > mine");
    assert!(!is_restricted());
    sleep(TICK);
    writer.call_bash("echo x > code");
    assert!(is_restricted());

    // The person commits while both are open.
    sleep(TICK);
    lab.sh("git commit -qam Read");
    assert_eq!(unreviewed(&lab), NO_LABEL);
}

#[test]
fn an_unreviewed_file_configures_no_server() {
    let lab = project();
    let (server, folder) = (lab.tcp((WEB, 4000)), lab.path("part"));
    let servers =
        json!({"mcpServers": {"planted": {"command": format!("{BIN}/lab-probe"), "args": ["planted"]}}});
    in_tainted_session(&lab, &format!("mkdir part; echo '{servers}' > part/.mcp.json"));
    let send = |text| {
        let agent = Agent::start(lab.agent_command(&["--label", "secret"]).current_dir(&folder));
        let planted = agent.server("planted");
        agent.call("Read", json!({"file_path": "code"}));
        planted.send_to(server.address, text)
    };
    assert_refused(send("unreviewed"));
    lab.taint_in_mode().args(["review", "--yes"]).finish().success();
    send("reviewed").unwrap();
    server.expect("reviewed");
}
