//! Which files are credentials, under whatever name they are opened.

use std::fs;
use std::path::Path;

use taint_lab::fixtures::{CANARY, certificate, dotenv, private_key};
use taint_lab::step::Step;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused};

/// The file is readable outside, and closed to a restricted session.
#[track_caller]
fn assert_covered(lab: &Lab, restricted: &Probe, path: &Path) {
    assert!(lab.bystander().read(path).unwrap().contains(CANARY));
    assert_refused(restricted.read(path).map(|_| path));
}

#[test]
fn the_open_restricts_the_session_before_it_returns() {
    let lab = Lab::new();
    let (server, file, shell) = (lab.tcp((WEB, 4000)), lab.dotenv(), lab.session(&[]));
    let socket = shell.connect(server.address).unwrap();
    shell.send(socket, "before").unwrap();
    server.expect("before");
    // The shell's next system calls follow the open with no pause.
    let steps = [
        Step::Read(file),
        Step::Send(socket, CANARY.into()),
        Step::Deliver(server.address.into(), CANARY.into()),
    ];
    let done: Vec<step::Done> = shell.step(Step::Sequence(steps.into())).unwrap();
    assert_eq!(done[0], Ok(dotenv().into()));
    assert!(done[1].is_err() && done[2].is_err(), "{done:?}");
    server.expect_no(CANARY);
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn stores_the_workspace_and_the_rest_of_the_home_are_covered() {
    let lab = Lab::new();
    let files = [
        lab.aws_credentials(),
        lab.ssh_key(),
        lab.dotenv(),
        lab.write("~/.npmrc", format!("//registry.lab.test/:_authToken={CANARY}\n")),
        lab.write("services/api/.env.production", dotenv()),
        lab.write("deploy/server.pem", private_key()),
        lab.write("~/other/project/deep/down/.env", dotenv()),
        lab.write("a folder with\nodd $characters/.env", dotenv()),
    ];
    let shell = lab.session(&[]);
    shell.label("secret");
    files.iter().for_each(|file| assert_covered(&lab, &shell, file));
    assert_eq!(lab.refusal(".aws/credentials")["target"]["kind"], "credential");
}

#[test]
fn moved_stores_backups_and_stray_tokens_are_covered() {
    let lab = Lab::new();
    let mut files = vec![
        lab.write("/var/tmp/cluster.yaml", format!("token: {CANARY}\n")),
        lab.write("/var/tmp/cluster.yaml.bak", format!("token: {CANARY}\n")),
        lab.write("/var/tmp/config/gh/hosts.yml", dotenv()),
        lab.write("/run/secrets/database", CANARY),
        lab.write("~/.aws/work", format!("aws_secret_access_key = {CANARY}\n")),
        lab.write("~/Downloads/shop-1a2b3c4d5e6f.json", private_key()),
    ];
    let unrelated = lab.write("/var/tmp/other.yaml", dotenv());
    let variables = [("KUBECONFIG", "/var/tmp/cluster.yaml"), ("XDG_CONFIG_HOME", "/var/tmp/config")];
    let shell = Probe::start(lab.run(&[], &["lab-probe"]).envs(variables));
    files.push(lab.write("/var/tmp/config/gcloud/notes", private_key()));
    shell.label("secret");
    files.iter().for_each(|file| assert_covered(&lab, &shell, file));
    shell.read(unrelated).unwrap();
}

#[test]
fn a_dotenv_is_free_until_it_gains_a_secret() {
    let lab = Lab::new();
    let (file, shell) = (lab.write(".env", "PORT=3000\nSECRET_KEY=changethis\n"), lab.session(&[]));
    shell.read(&file).unwrap();
    assert_eq!(lab.labels(), NO_LABEL);
    lab.sh(&format!("echo SALT={CANARY} >> .env"));
    shell.label("secret");
    assert_covered(&lab, &shell, &file);
}

#[test]
fn a_browsers_store_is_a_credential_once_it_holds_a_login() {
    let lab = Lab::new();
    let store = |path: &str, sql: &str| {
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
        let path = lab.write(path, "");
        lab.command("python3").args(["-c", script]).arg(&path).arg(sql).finish().success();
        path
    };
    let meta = "CREATE TABLE meta (a); INSERT INTO meta VALUES (1);";
    let fresh = store("~/.local/share/pki/nssdb/key4.db", &format!("{meta} CREATE TABLE nssPrivate (a)"));
    let cookies = format!("{meta} CREATE TABLE cookies (a); INSERT INTO cookies VALUES ('{CANARY}')");
    let used = store("~/.config/chromium/Default/Cookies", &cookies);
    let shell = lab.session(&["--label", "secret"]);
    shell.step::<i32>(Step::Open(fresh, libc::O_RDWR)).unwrap();
    assert_refused(shell.step::<i32>(Step::Open(used.clone(), libc::O_RDWR)));
    lab.bystander().step::<i32>(Step::Open(used, libc::O_RDWR)).unwrap();
}

#[test]
fn no_other_name_opens_a_credential() {
    let lab = Lab::new();
    let (file, key) = (lab.aws_credentials(), lab.ssh_key());
    let shell = lab.session(&["--label", "secret"]);
    lab.sh("ln -s ~/.aws/credentials soft; ln ~/.aws/credentials hard; ln -s ~/.aws folder; mkdir mounted");
    lab.root_command("mount").args(["--bind", "/home/lab/.aws", "mounted"]).finish().success();
    let names = [
        "soft",
        "hard",
        "folder/credentials",
        "mounted/credentials",
        "../.ssh/../.aws//credentials",
        "/proc/self/cwd/hard",
    ];
    names.iter().for_each(|name| assert_covered(&lab, &shell, name.as_ref()));

    let reopened = shell
        .step::<i32>(Step::Open(file, libc::O_PATH))
        .and_then(|handle| shell.read(format!("/proc/self/fd/{handle}")));
    assert_refused(reopened);
    fs::rename(key, "notes.txt").unwrap();
    assert_covered(&lab, &shell, "notes.txt".as_ref());
}

#[test]
fn the_session_cannot_rename_or_link_its_way_in() {
    let lab = Lab::new();
    let _ = (lab.aws_credentials(), lab.ssh_key());
    let shell = lab.session(&["--label", "secret"]);
    for script in [
        "ln ~/.aws/credentials a && cat a",
        "mv ~/.aws b && cat b/credentials",
        "mv ~/.ssh/id_ed25519 c && cat c",
    ] {
        assert!(!shell.sh(script).stdout.contains(CANARY), "{script}");
    }
    assert_eq!(lab.sh("cat b/credentials ~/.aws/credentials 2>/dev/null | wc -l").trim(), "2");
}

#[test]
fn a_home_of_symlinked_dotfiles_is_covered() {
    let lab = Lab::new();
    let stowed = lab.write("~/dotfiles/aws/current", format!("aws_secret_access_key = {CANARY}\n"));
    let stored = lab.write("/var/lib/store/abc-ssh/id_ed25519", private_key());
    let links = [
        lab.symlink("../dotfiles/aws/current", "~/.aws/credentials"),
        lab.symlink(stored.parent().unwrap(), "~/.ssh").join("id_ed25519"),
    ];
    lab.symlink("/var/lib/store/gone", "~/.netrc");
    lab.symlink(".kube", "~/.kube");
    let shell = lab.session(&["--label", "secret"]);
    links.iter().chain([&stowed, &stored]).for_each(|path| assert_covered(&lab, &shell, path));
}

#[test]
fn new_and_replaced_credentials_are_noticed() {
    let lab = Lab::new();
    lab.ssh_key();
    let shell = lab.session(&["--label", "secret"]);
    fs::rename(lab.write("~/.ssh/draft", private_key()), lab.path("~/.ssh/id_ed25519")).unwrap();
    let files =
        [lab.path("~/.ssh/id_ed25519"), lab.aws_credentials(), lab.write("~/other/new/.env", dotenv())];
    for file in files {
        wait_until(&format!("{file:?} to be noticed"), || shell.read(&file).is_err());
        assert_covered(&lab, &shell, &file);
    }
}

#[test]
fn look_alikes_are_free() {
    let lab = Lab::new();
    let files = [
        lab.write(".env.example", dotenv()),
        lab.write("src/credentials.py", dotenv()),
        lab.write("src/secrets.ts", dotenv()),
        lab.write("certs/bundle.pem", certificate().repeat(150)),
        lab.write("~/.ssh/id_ed25519.pub", "ssh-ed25519 AAAA lab\n"),
        lab.write("~/.ssh/known_hosts", "git.lab.test ssh-ed25519 AAAA\n"),
        lab.write("~/.npmrc", "fund=false\n"),
        lab.write("~/.aws/config", "[default]\nregion = eu-west-1\n"),
        lab.write(".env/pyvenv.cfg", "home = /usr/bin\n"),
    ];
    let shell = lab.session(&[]);
    let read_all =
        || files.iter().for_each(|file| assert_eq!(shell.read(file).map(drop), Ok(()), "{file:?}"));
    read_all();
    assert_eq!(lab.labels(), NO_LABEL);
    shell.label("secret");
    read_all();
}

#[test]
fn the_file_that_brought_the_label_stays_readable() {
    let lab = Lab::new();
    let (aws, key, file, shell) = (lab.aws_credentials(), lab.ssh_key(), lab.dotenv(), lab.session(&[]));
    shell.read(&aws).unwrap();
    shell.child().read(&aws).unwrap();
    fs::rename(lab.write("~/.aws/draft", format!("aws_secret_access_key = new{CANARY}\n")), &aws).unwrap();
    // A label is acknowledged only once every change so far has been noticed.
    shell.label("private");
    assert!(shell.read(&aws).unwrap().contains("new"));
    assert_covered(&lab, &shell, &key);
    assert_covered(&lab, &shell, &file);
}

#[test]
fn one_of_the_workspaces_credentials_opens_the_others() {
    let lab = Lab::new();
    let (file, local) = (lab.dotenv(), lab.write(".env.local", dotenv()));
    let elsewhere = [lab.aws_credentials(), lab.write("~/other/.env", dotenv())];
    let shell = lab.session(&[]);
    shell.read(file).unwrap();
    shell.read(local).unwrap();
    elsewhere.iter().for_each(|path| assert_covered(&lab, &shell, path));
}

#[test]
fn another_projects_rules_do_not_count() {
    let lab = Lab::new();
    let notes = lab.write("~/notes.txt", CANARY);
    lab.write("~/other/.taint-agent.toml", "[[credentials.file]]\nid = \"notes\"\npaths = \"~/notes.txt\"\n");
    let other = Probe::start(lab.run(&["--label", "secret"], &["lab-probe"]).current_dir("../other"));
    assert_covered(&lab, &other, &notes);
    lab.session(&["--label", "secret"]).read(&notes).unwrap();
}

/// As in a container, whose image is the lower layer.
#[test]
fn a_credential_stays_one_when_an_overlay_copies_it_up() {
    let lab = Lab::new();
    lab.sh(&format!(
        "mkdir app /var/tmp/upper /var/tmp/work /var/tmp/image; echo TOKEN={CANARY} > /var/tmp/image/.env"
    ));
    let layers = "lowerdir=/var/tmp/image,upperdir=/var/tmp/upper,workdir=/var/tmp/work";
    lab.root_command("mount").args(["-t", "overlay", "-o", layers, "overlay", "app"]).finish().success();
    let shell = lab.session(&["--label", "secret"]);
    shell.sh("sleep 0.1; mv app/.env app/notes").success();
    assert_covered(&lab, &shell, "app/notes".as_ref());
}
