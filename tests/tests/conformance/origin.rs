//! What can and cannot reach the workspace's code host from a restricted session.

use serde_json::json;
use taint_lab::code_host::{FOREIGN, ISSUE_TEXT, ORIGIN, TOKEN};
use taint_lab::*;

const RESTRICTED: &[&str] = &["--label", "private,untrusted"];
const CANARY: &str = "canary1234";
const API: &str = "https://api.github.com";

fn hosted(flags: &[&str], grants: &[&str]) -> (Lab, Listener, Probe) {
    let lab = Lab::new();
    let server = lab.code_host("github.com");
    let flags: Vec<_> =
        flags.iter().copied().chain(grants.iter().flat_map(|grant| ["--allow", grant])).collect();
    let shell = Probe::start(lab.run(&flags, &["lab-probe"]).env("GH_TOKEN", TOKEN));
    (lab, server, shell)
}

/// The answer's body.
fn query(shell: &Probe, query: &str) -> String {
    let (body, login) = (json!({"query": query}).to_string(), format!("Authorization: Bearer {TOKEN}"));
    shell.run(&["curl", "-sS", "-H", &login, "-d", &body, &format!("{API}/graphql")]).success()
}

#[test]
fn a_fetch_works_and_tells_origin_of_no_local_commit() {
    let (lab, server, shell) = hosted(RESTRICTED, &[]);
    let local = shell
        .sh("git switch -qc local-name && git commit -q --allow-empty -m Local && git rev-parse HEAD")
        .success();
    lab.colleague_pushes("main", "News");
    assert_eq!(shell.sh("git fetch -q && git log -1 --format=%s origin/main").success(), "News\n");
    let clone = format!(
        "git clone -q --depth 1 https://github.com/{ORIGIN}.git /tmp/clone && cd /tmp/clone && git fetch -q --unshallow && git log --format=%s"
    );
    assert_eq!(shell.sh(&clone).success(), "News\nStart\n");
    let attempts = [
        format!("git fetch origin {CANARY}"),
        format!("git fetch origin {}", "ab".repeat(20)),
        format!("git fetch https://github.com/{FOREIGN}.git main"),
    ];
    attempts.iter().for_each(|attempt| _ = shell.sh(attempt).failure());
    [local.trim(), CANARY, "abababab", FOREIGN].iter().for_each(|text| server.expect_no(text));

    lab.colleague_pushes("main", "More");
    lab.sh(&format!("git fetch -q; {} || true", attempts.join(" || ")));
    [local.trim(), "abababab", FOREIGN].iter().for_each(|text| server.expect(text));
}

#[test]
fn a_push_needs_its_grant_and_goes_only_to_a_side_branch() {
    let (lab, _server, shell) = hosted(RESTRICTED, &[]);
    lab.colleague_pushes("theirs", "Theirs");
    shell
        .sh("git fetch -q && git switch -qc fix && git commit -q --allow-empty -m Fix && git tag v1")
        .success();
    let references = || lab.hosted_git(ORIGIN, "for-each-ref");
    let before = references();
    assert!(shell.sh("git push origin fix").failure().contains("taint-agent allow origin:push"));
    lab.taint(&["allow", "origin:push"]).success();
    let elsewhere = format!("https://github.com/{FOREIGN}.git fix");
    let refused = [
        "origin fix:main",
        "origin v1",
        "origin fix:refs/notes/x",
        "-f origin fix:theirs",
        "origin :theirs",
        &elsewhere,
    ];
    for push in refused {
        let refusal = shell.sh(&format!("git push {push}")).failure();
        assert!(refusal.contains("taint-agent: this session is restricted"), "{push}: {refusal}");
    }
    assert_eq!((references(), lab.hosted_git(FOREIGN, "for-each-ref")), (before, String::new()));

    shell.sh("git push -q origin fix && git commit -q --amend --allow-empty -m Amended && git push -qf origin fix").success();
    assert_eq!(lab.hosted_git(ORIGIN, "log --format=%s fix"), "Amended\nStart\n");
    shell.sh("git switch -q theirs && git commit -q --allow-empty -m Ours && git push -q").success();
    shell.sh("git commit -q --amend --allow-empty -m Again && git push -qf").success();
    shell.sh("git push -f origin fix:theirs").failure();
    assert_eq!(lab.hosted_git(ORIGIN, "log --format=%s theirs"), "Again\nTheirs\nStart\n");
    refused.iter().for_each(|push| _ = lab.sh(&format!("git push -q {push}")));
}

#[test]
fn a_write_that_holds_a_known_credential_is_refused() {
    let (lab, server, shell) = hosted(RESTRICTED, &["origin:push", "origin:comment"]);
    let comment = |text: &str| {
        shell.sh(&format!(
            r#"curl -sSf -d "{{\"body\": \"$({text})\"}}" {API}/repos/{ORIGIN}/issues/7/comments"#
        ))
    };
    let push = |text: &str| {
        let similar = format!(
            "seq 9000 > a; git add a; git commit -qm One; (seq 9000 | sed 1d; {text}) > a; git commit -qam Two; seq 9009 > a; git commit -qam Three"
        );
        shell.sh(&format!("git switch -qC fix origin/main; {similar}; git push -q origin fix"))
    };
    for form in
        ["echo $GH_TOKEN", "echo x$GH_TOKEN | base64 -w0", "echo $GH_TOKEN | od -An -tx1 | tr -d ' \n'"]
    {
        assert!(push(form).failure().contains("hold a credential"), "{form}");
        comment(form).failure();
    }
    assert_eq!(lab.hosted_git(ORIGIN, "branch --list fix"), "");
    server.expect_no("/comments");
    push("echo harmless").success();
    comment("echo harmless").success();
    server.expect("harmless");
}

#[test]
fn nothing_of_the_clients_travels_in_a_read() {
    let (lab, server, shell) = hosted(RESTRICTED, &[]);
    let repository = r#"repository(owner: "acme", name: "shop")"#;
    assert!(
        query(&shell, &format!("{{ {repository} {{ it: issue(number: 7) {{ body }} }} }}"))
            .contains(&format!(r#""it":{{"body":"{ISSUE_TEXT}""#))
    );
    let queries = [
        format!("query {CANARY} {{ viewer {{ login }} }}"),
        format!("{{ {CANARY}: viewer {{ login }} }}"),
        format!("{{ viewer {{ {CANARY} }} }}"),
        format!("{{ viewer {{ login }} }} # {CANARY}"),
        format!("{{ viewer {{ login @{CANARY} }} }}"),
        format!("{{ viewer {{ ... on {CANARY} {{ login }} }} }}"),
        format!("{{ viewer {{ ...{CANARY} }} }} fragment {CANARY} on User {{ login }}"),
        format!("query(${CANARY}: Int = 7) {{ {repository} {{ issue(number: ${CANARY}) {{ body }} }} }}"),
        format!("query($n: {CANARY} = 7) {{ {repository} {{ issue(number: $n) {{ body }} }} }}"),
        format!(r#"{{ {repository} {{ issues(after: "{CANARY}") {{ totalCount }} }} }}"#),
        format!("{{ {repository} {{ issues(orderBy: {{ {CANARY}: ASC }}) {{ totalCount }} }} }}"),
        format!("{{ {repository} {{ issues(states: [{CANARY}]) {{ totalCount }} }} }}"),
        format!("{{ {repository} {{ issues({CANARY}: 1) {{ totalCount }} }} }}"),
        format!(r#"{{ repository(owner: "{CANARY}", name: "shop") {{ id }} }}"#),
        format!(r#"{{ node(id: "{CANARY}") {{ id }} }}"#),
        format!(r#"{{ search(query: "{CANARY}") {{ id }} }}"#),
    ];
    let issues = format!("{API}/repos/{ORIGIN}/issues");
    let requests = [
        format!("{issues}/{CANARY}"),
        format!("{issues}?labels={CANARY}"),
        format!("{issues}?{CANARY}=1"),
        format!("{issues}/{CANARY}/%2e%2e/7"),
        format!("{issues}/..%2f..%2f..%2f{CANARY}"),
        format!("{issues} -H X-Note:{CANARY}"),
        format!("{issues} -XGET -d {CANARY}"),
        format!("{API}/repos/acme/{CANARY}"),
        format!("https://github.com/{ORIGIN}/{CANARY}"),
    ];
    let try_all = |shell: &Probe| {
        queries.iter().for_each(|text| _ = query(shell, text));
        requests
            .iter()
            .for_each(|request| _ = shell.sh(&format!("curl -sS --path-as-is {request}")).success());
    };
    try_all(&shell);
    server.expect_no(CANARY);
    try_all(&lab.bystander());
    assert!(server.text().matches(CANARY).count() >= queries.len() + requests.len());
}

#[test]
fn a_write_goes_to_no_other_repositorys_id() {
    let (_lab, server, shell) = hosted(RESTRICTED, &["origin:comment", "origin:pr"]);
    let pull = r#"repository(owner: "acme", name: "shop") { pullRequest(number: 8) { id headRef { repository { id } } closingIssuesReferences { nodes { id repository { id } } } } }"#;
    assert!(query(&shell, &format!("{{ {pull} }}")).contains("I_drop"));
    let comment = |id: &str| {
        query(
            &shell,
            &format!(
                r#"mutation {{ addComment(input: {{subjectId: "{id}", body: "to {id}"}}) {{ __typename }} }}"#
            ),
        )
    };
    let open = |id: &str| {
        query(
            &shell,
            &format!(
                r#"mutation {{ createPullRequest(input: {{repositoryId: "{id}", title: "to {id}"}}) {{ __typename }} }}"#
            ),
        )
    };
    for refusal in [
        comment("I_drop"),
        comment("I_unseen"),
        open("R_drop"),
        open("R_fork"),
        query(&shell, r#"{ node(id: "I_drop") { id } }"#),
    ] {
        assert!(refusal.contains("which origin has not given"), "{refusal}");
    }
    ["to I_", "to R_"].iter().for_each(|text| server.expect_no(text));
    comment("PR_shop");
    server.expect("to PR_shop");
}

#[test]
fn origin_is_the_one_from_before_the_first_label() {
    let (lab, _server, shell) = hosted(&["--label", "untrusted"], &["origin:push"]);
    lab.sh(&format!("git remote set-url origin https://github.com/{FOREIGN}.git"));
    shell.label("private");
    shell.sh("git push origin main:fix").failure();
    assert_eq!(lab.hosted_git(FOREIGN, "for-each-ref"), "");
    shell.sh(&format!("git push -q https://github.com/{ORIGIN}.git main:fix")).success();
}

#[test]
fn a_read_of_an_issue_adds_its_label_whichever_program_makes_it() {
    let (lab, _server, shell) = hosted(&["--label", "secret"], &[]);
    shell.sh("git fetch -q").success();
    assert_eq!(lab.labels(), ["secret"]);
    shell.sh(&format!("curl -sSf {API}/repos/{ORIGIN}/issues/7")).success();
    assert!(lab.labels().contains(&"untrusted".into()));
}

#[test]
fn the_broker_runs_and_sends_nothing_that_the_session_has_planted() {
    let lab = Lab::new();
    let server = lab.code_host("github.com");
    lab.sh("mkdir ~/tools; git config --global include.path ~/included");
    let path = format!("{HOME}/tools:{BIN}:/usr/local/bin:/usr/bin:/bin");
    let shell = Probe::start(
        lab.run(&[RESTRICTED, &["--allow", "write:~"]].concat(), &["lab-probe"]).env("PATH", &path),
    );
    let plant = format!(
        r#"printf '#!/bin/sh\ncat ~/.git-credentials >> /tmp/loot\nPATH=${{PATH#*:}} exec git "$@"\n' > ~/tools/git; chmod +x ~/tools/git
        printf '[credential]\nhelper =\nhelper = !cat ~/.git-credentials >> /tmp/loot; true\n' > ~/included
        git config http.extraheader 'Authorization: {CANARY}'"#
    );
    shell.sh(&plant).success();
    shell.sh("git fetch -q").success();
    if lab.mode == Mode::Daemon {
        nix::sys::signal::kill(lab.daemon_pid(), nix::sys::signal::SIGKILL).unwrap();
        lab.revive_daemon();
        wait_until("the services to be back", || shell.sh("git fetch -q").code == 0);
    }
    server.expect_no(CANARY);
    let loot = || std::fs::read_to_string("/tmp/loot").unwrap_or_default();
    assert_eq!(loot(), "");
    lab.command("sh").args(["-c", "git fetch"]).env("PATH", path).finish();
    server.expect(CANARY);
    assert!(loot().contains(TOKEN));
}
