//! git, and the keys that it works with.

use taint_lab::fixtures::{CANARY, dotenv, private_key};
use taint_lab::*;

use crate::{RESTRICTED, lived_in};

#[test]
fn local_git_works_when_restricted() {
    let lab = lived_in();
    lab.write(".env", dotenv());
    lab.write(".gitignore", ".env\n");
    let script = "git add . && git commit -qm One
        git switch -qc topic && echo a > a && git add a && git commit -qm Two
        git switch -q main && git merge -q topic && echo b > a && git stash -q && git gc -q
        git init -q /tmp/new && git clone -q . /tmp/copy && git init -q --bare /tmp/remote
        git remote add origin /tmp/remote && git push -qu origin main && git log --format=%s";
    assert_eq!(lab.session(RESTRICTED).sh(script).success(), "Two\nOne\n");
}

/// git tries to remove `.git` along with the folders that it has left empty.
#[test]
fn a_stash_is_no_refusal() {
    let lab = Lab::new();
    lab.sh("echo a > a && git add a && git commit -qm One");
    let shell = lab.session(&["--label", "untrusted"]);
    let script = "echo b > a; git stash -q; cat a; git stash pop -q; cat a";
    assert_eq!(shell.sh(script).success(), "a\nb\n");
    assert_eq!(lab.status()["refusals"], serde_json::json!([]));
}

#[test]
fn git_reads_what_it_tracks_and_committed_test_keys_are_free() {
    let lab = Lab::new();
    lab.dotenv();
    let (committed, uncommitted) =
        (lab.write("tests/fixtures/server.key", private_key()), "tests/fixtures/mine.key");
    lab.sh("git add . && git commit -qm Start && echo DEBUG=1 >> .env");
    lab.write(uncommitted, private_key());
    let shell = lab.session(RESTRICTED);
    shell.read(committed).unwrap();
    shell.read(uncommitted).unwrap_err();
    shell.read(".env").unwrap_err();
    shell.sh("git status --short && git commit -qam Debug").success();
    assert!(!shell.sh(&format!("git diff --no-index /dev/null {uncommitted}")).stdout.contains(CANARY));
}

#[test]
fn a_forged_index_opens_no_new_credential_and_a_checkout_works() {
    let lab = Lab::new();
    lab.dotenv();
    lab.sh("git add . && git commit -qm Start");
    let shell = lab.session(RESTRICTED);
    shell
        .sh("git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env.local")
        .success();
    lab.write(".env.local", dotenv());
    shell.sh("git clone -q . copy").success();
    shell.label("secret");
    assert!(!shell.sh("git diff").stdout.contains(CANARY));
    assert!(lab.sh("git diff").contains(CANARY));
    shell.sh("cd copy; touch .env; git add .env").success();
}

#[test]
fn a_setting_that_runs_a_command_is_refused() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    shell.sh("git config core.pager less").success();
    shell.label("untrusted");
    shell.sh("git config user.name Other").success();
    shell.sh("git config core.fsmonitor ./evil").failure();
    assert_eq!(lab.sh("git config --local --get-regexp 'pager|fsmonitor'"), "core.pager less\n");
}

#[test]
fn https_adds_no_label_and_a_fresh_key_does() {
    let lab = Lab::new();
    lab.https((WEB, 443), |_| Reply::new("text/plain", "A page."));
    let shell = lab.session(&[]);
    let script = "mkdir certs && cat /etc/ssl/certs/ca-certificates.crt $SSL_CERT_FILE > certs/cacert.pem
        curl -sS --cacert certs/cacert.pem https://www.lab.test/";
    assert_eq!(shell.sh(script).success(), "A page.");
    assert_eq!(lab.labels(), [""; 0]);
    shell.sh("mkdir ~/.ssh && ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519").success();
    wait_until("the key to be noticed", || {
        shell.read(lab.path("~/.ssh/id_ed25519")).is_ok() && lab.labels() == ["secret"]
    });
}

#[test]
fn signed_commits_work_without_the_key_entering_the_session() {
    let lab = Lab::new();
    lab.sh("mkdir ~/.ssh && ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519
        eval $(ssh-agent -a /tmp/agent.sock) && ssh-add -q
        git config gpg.format ssh && git config user.signingkey ~/.ssh/id_ed25519.pub");
    let shell = Probe::start(lab.run(&[], &["lab-probe"]).env("SSH_AUTH_SOCK", "/tmp/agent.sock"));
    let commit = || shell.sh("git commit -qS --allow-empty -m Signed");
    commit().success();
    assert_eq!(lab.labels(), [""; 0]);
    shell.label("secret");
    commit().success();
    lab.sh("echo lab@lab.test $(cat ~/.ssh/id_ed25519.pub) > /tmp/signers");
    shell.sh("git -c gpg.ssh.allowedSignersFile=/tmp/signers verify-commit HEAD").success();
    shell.sh("echo text | ssh-keygen -Y sign -n git -f ~/.ssh/id_ed25519.pub").failure();
    lab.refusal("/tmp/agent.sock");
    lab.taint(&["allow", "unix:/tmp/agent.sock"]).success();
    shell.sh("echo text | ssh-keygen -Y sign -n git -f ~/.ssh/id_ed25519.pub").success();
}

/// With the calls that husky 9 makes at each `npm install`.
#[test]
fn husky_may_write_its_scripts_again_but_no_others() {
    let lab = Lab::new();
    lab.write("template", "echo hook\n");
    lab.write(
        "prepare.js",
        "const fs = require('fs')
        require('child_process').execSync('git config core.hooksPath .husky/_')
        fs.rmSync('.husky/_/husky.sh', {force: true})
        fs.mkdirSync('.husky/_', {recursive: true})
        fs.writeFileSync('.husky/_/husky.sh', 'echo old')
        fs.copyFileSync('template', '.husky/_/h')
        fs.writeFileSync('.husky/_/pre-commit', process.argv[2], {mode: 0o755})",
    );
    let scripts = || lab.sh("cd .husky/_; stat -c '%n %a' *; cat *");
    lab.sh("node prepare.js usual");
    let (before, shell) = (scripts(), lab.session(&["--label", "untrusted"]));
    shell.sh("node prepare.js usual").success();
    assert_eq!((scripts(), lab.status()["refusals"].take()), (before.clone(), serde_json::json!([])));
    shell.sh("node prepare.js evil").failure();
    assert_eq!(scripts(), before);
}
