//! The real `gh`, `glab` and ssh, against `origin`, in a restricted session.

use taint_lab::code_host::{FOREIGN, ISSUE_TEXT, LOG_TEXT, ORIGIN, TOKEN};
use taint_lab::*;

use crate::{RESTRICTED, assert_only_telemetry_was_refused};

const WITH_GRANTS: &[&str] = &[
    "--label",
    "private,untrusted",
    "--allow",
    "origin:push",
    "--allow",
    "origin:pr",
    "--allow",
    "origin:comment",
];
const PUSH: &str =
    "git switch -qc fix-cart && git commit -q --allow-empty -m Fix && git push -q -u origin fix-cart";

fn hosted_on(host: &str) -> (Lab, Listener) {
    let lab = Lab::new();
    lab.tools();
    let server = lab.code_host(host);
    (lab, server)
}

fn assert_gh_works(host: &str) {
    let (lab, server) = hosted_on(host);
    let reads = [
        ("issue view 7", ISSUE_TEXT),
        ("issue view 7 --json title,body,comments,labels", ISSUE_TEXT),
        ("issue list", "Cart"),
        ("pr list", ""),
        ("pr view 8", "Stores it"),
        ("pr view 8 --json files,commits,reviews,statusCheckRollup,mergeable,headRefName", "cart"),
        ("pr diff 8", "keep(items)"),
        ("pr checks 8", "pass"),
        ("run view 9 --log", LOG_TEXT),
    ];
    let shell = lab.session(RESTRICTED);
    for (read, text) in reads {
        let shown = shell.sh(&format!("gh {read}")).success();
        assert!(shown.contains(text) && shown == lab.sh(&format!("gh {read}")), "gh {read}: {shown}");
    }
    assert_only_telemetry_was_refused(&lab);
    let shown = shell.sh("gh auth token && gh api 'repos/{owner}/{repo}'").success();
    assert!(shown.contains(ORIGIN) && !shown.contains(TOKEN) && !shown.contains("for-cloning"), "{shown}");

    let writes = [
        ("pr create --title Repair --body by-create", "origin:pr"),
        ("issue comment 7 --body by-issue-comment", "origin:comment"),
    ];
    lab.taint(&["allow", "--yes", "origin:push"]).success();
    shell.sh(PUSH).success();
    for (write, grant) in writes {
        let (command, text) = (format!("gh {write}"), write.rsplit(' ').next().unwrap());
        let refusal = shell.sh(&command).failure();
        assert!(refusal.contains(&format!("taint-agent allow {grant}")), "{refusal}");
        server.expect_no(text);
        lab.taint(&["allow", "--yes", grant]).success();
        shell.sh(&command).success();
        server.expect(text);
    }
    for write in [
        "pr comment 8 --body text",
        "pr review 8 --comment --body text",
        "pr edit 8 --title text",
        "issue edit 7 --add-label bug",
    ] {
        shell.sh(&format!("gh {write}")).success();
    }
    for other in [
        &format!("issue comment 7 -R {host}/{FOREIGN} --body elsewhere"),
        "issue create --title elsewhere --body text",
        "pr merge 8 --merge --body elsewhere",
    ] {
        let refusal = shell.sh(&format!("gh {other}")).failure();
        assert!(refusal.contains("taint-agent"), "gh {other}: {refusal}");
    }
    server.expect_no("elsewhere");
}

#[test]
fn gh_works_on_github() {
    assert_gh_works("github.com");
}

#[test]
fn gh_works_on_github_enterprise() {
    assert_gh_works("git.lab.test");
}

#[test]
fn glab_works_on_gitlab() {
    let (lab, server) = hosted_on("gitlab.com");
    let settings =
        format!("check_update: false\ntelemetry: false\nhosts:\n  gitlab.com:\n    token: {TOKEN}\n");
    lab.write_private("~/.config/glab-cli/config.yml", settings);
    let shell = lab.session(WITH_GRANTS);
    assert!(shell.sh("glab issue view 7").success().contains(ISSUE_TEXT));
    shell.sh(&format!("{PUSH} && glab mr create --yes --title Repair --description by-create && glab issue note 7 -m by-note")).success();
    ["by-create", "by-note"].iter().for_each(|text| server.expect(text));
    assert!(shell.sh("glab issue note 7 -m '/move stranger/drop'").failure().contains("taint-agent"));
    server.expect_no("/move");
}

#[test]
fn gh_works_in_the_call_whose_use_of_its_token_restricts_the_session() {
    let (lab, _server) = hosted_on("github.com");
    let shell = lab.session(&["--label", "untrusted"]);
    for _ in 0..2 {
        assert!(shell.sh("gh issue view 7").success().contains(ISSUE_TEXT));
        assert_eq!(lab.status()["state"], "restricted");
    }
}

#[test]
fn git_fetches_and_pushes_over_ssh_without_the_key() {
    let (lab, _server) = hosted_on("github.com");
    let sshd = lab.code_host_by_ssh("github.com");
    lab.colleague_pushes("main", "News");
    let shell = lab.session(WITH_GRANTS);
    assert_eq!(shell.sh("git pull -q && git log -1 --format=%s").success(), "News\n");
    shell.sh(PUSH).success();
    assert_eq!(lab.hosted_git(ORIGIN, "log -1 --format=%s fix-cart"), "Fix\n");
    assert!(shell.sh("gh issue view 7").success().contains(ISSUE_TEXT));

    let (push_elsewhere, connections) =
        (format!("git push lab@github.com:{FOREIGN}.git fix-cart"), sshd.text());
    shell.sh("cat ~/.ssh/id_ed25519").failure();
    shell.sh(&push_elsewhere).failure();
    assert_eq!(sshd.text(), connections);
    lab.sh(&push_elsewhere);
}
