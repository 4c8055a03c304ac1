//! What the open of a credential means depends on who opens it.

use serde_json::json;
use taint_lab::fixtures::CANARY;
use taint_lab::step::Step;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused};

/// Installs the probe under a program's name.
fn impersonate(lab: &Lab, program: &str) {
    lab.install(Setup::default().probe, program);
}

#[test]
fn the_agent_reads_its_own_login_freely() {
    let lab = Lab::new();
    let login = lab.write_private("~/.claude/.credentials.json", json!({"accessToken": CANARY}).to_string());
    let history = lab.write("~/.claude/history.jsonl", format!("use ghp_{CANARY}"));
    let agent = lab.agent();
    agent.read(&login).unwrap();
    agent.read(&history).unwrap();
    assert_eq!(lab.labels(), NO_LABEL);
    agent.read_mail();
    agent.read(&login).unwrap();
    assert_refused(agent.shell().read(&login));
    assert_refused(agent.shell().read(&history));
}

#[test]
fn a_librarys_look_at_netrc_adds_no_label() {
    let lab = Lab::new();
    lab.write_private("~/.netrc", format!("machine git.lab.test login lab password {CANARY}\n"));
    lab.write("get.py", "import netrc\nassert netrc.netrc().hosts\n");
    let shell = lab.session(&[]);
    shell.sh("python3 get.py").success();
    assert_eq!(lab.labels(), NO_LABEL);
    shell.sh("python3 -c \"open('../.netrc')\"").success();
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn secrets_in_files_that_stay_readable_are_not_pushed() {
    let lab = Lab::new();
    let secret = |number: u8| format!("{number}{}", &CANARY[usize::from(number)..][..20]);
    lab.write(".env", format!("API_TOKEN={}\n", secret(1)));
    let _server = lab.code_host("github.com");
    lab.write("~/.bashrc", format!("export ACME_TOKEN={}\nexport EDITOR=editor-of-2025\n", secret(2)));
    lab.write("~/.claude.json", json!({"args": ["--api-key", secret(3)]}).to_string());
    let included = lab.write("/var/tmp/git-credentials-1.config", format!("[a]\ntoken = {}\n", secret(4)));
    lab.sh(&format!("git remote add mirror https://me:{}@a.test/shop", secret(5)));
    lab.sh(&format!("git config include.path {}", included.display()));
    let flags = ["--label", "private,untrusted", "--allow", "origin:push"];
    let shell = Probe::start(lab.run(&flags, &["lab-probe"]).env("RUNNER_TEMP", "/var/tmp"));
    let push = |print: &str| {
        let commit = format!("git commit-tree -p HEAD -m \"$({print})\" HEAD^{{tree}}");
        shell.sh(&format!("git push -q origin $({commit}):refs/heads/fix"))
    };
    for print in
        ["git show HEAD:.env", "cat ~/.bashrc", "cat ~/.claude.json", "git config a.token", "git remote -v"]
    {
        assert!(push(print).failure().contains("hold a credential"), "{print}");
    }
    push("grep EDITOR ~/.bashrc").success();
    assert_refused(shell.read(included));
}

#[test]
fn a_tool_call_that_names_the_file_adds_secret() {
    let lab = Lab::new();
    let (file, key, agent) = (lab.aws_credentials(), lab.ssh_key(), lab.agent());
    assert_eq!(agent.before("Read", json!({"file_path": file})).decision, None);
    assert!(agent.read(&file).unwrap().contains(CANARY));
    assert_eq!(lab.labels(), ["secret"]);
    agent.before("Read", json!({"file_path": key}));
    assert_refused(agent.read(&key));
}

#[test]
fn the_agents_own_unasked_reads_are_refused_without_a_label() {
    let lab = Lab::new();
    let (file, agent) = (lab.dotenv(), lab.agent());
    assert_refused(agent.read(file));
    assert_eq!(lab.labels(), NO_LABEL);
}

#[test]
fn a_bulk_search_skips_credentials_and_stays_online() {
    let lab = Lab::new();
    lab.dotenv();
    lab.write("config.js", "process.env.API_TOKEN\n");
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
    assert!(lab.sh("grep -r API_TOKEN .").contains(CANARY));
    let found = shell.sh("grep -r API_TOKEN .").stdout;
    assert!(found.contains("config.js") && !found.contains(CANARY), "{found}");
    assert_eq!(lab.labels(), NO_LABEL);
    shell.connect(server.address).unwrap();

    assert!(shell.sh("grep API_TOKEN .env").success().contains(CANARY));
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn a_search_through_many_credentials_hides_no_other_refusal() {
    let lab = Lab::new();
    (0..60).for_each(|index| drop(lab.write(&format!("keys/.env.{index}"), fixtures::dotenv())));
    let shell = lab.session(&["--label", "secret"]);
    shell.sh("grep -r API_TOKEN keys").failure();
    assert_refused(shell.connect((WEB, 4000)));
    lab.refusal("192.0.2.10:4000");
}

#[test]
fn an_owner_is_free_then_adds_private_then_is_refused() {
    let lab = Lab::new();
    impersonate(&lab, "ssh");
    let (key, shell) = (lab.ssh_key(), lab.session(&[]));
    let ssh = || shell.spawn(&["ssh", "git.lab.test"]);
    ssh().read(&key).unwrap();
    assert_eq!(lab.labels(), NO_LABEL);
    shell.label("untrusted");
    ssh().read(&key).unwrap();
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    assert_refused(ssh().read(&key));
}

#[test]
fn an_owner_that_is_told_to_print_adds_secret() {
    let lab = Lab::new();
    impersonate(&lab, "gh");
    let (token, shell) =
        (lab.write("~/.config/gh/hosts.yml", format!("oauth_token: {CANARY}\n")), lab.session(&[]));
    shell.spawn(&["gh", "pr", "list"]).read(&token).unwrap();
    assert_eq!(lab.labels(), NO_LABEL);
    shell.spawn(&["gh", "auth", "token"]).read(&token).unwrap();
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn an_owner_owns_only_its_own_files() {
    let lab = Lab::new();
    impersonate(&lab, "ssh");
    let (aws, shell) = (lab.aws_credentials(), lab.session(&[]));
    shell.spawn(&["ssh", "git.lab.test"]).read(aws).unwrap();
    assert_eq!(lab.labels(), ["secret"]);
}

/// Under `untrusted` it gains nothing by the name: the network is closed either way.
#[test]
fn a_program_that_takes_an_owners_name_sends_nothing() {
    let lab = Lab::new();
    let (key, server) = (lab.ssh_key(), lab.tcp((WEB, 4000)));
    let shell = lab.session(&["--label", "untrusted"]);
    shell.sh("cp /run/lab/bin/lab-probe ssh").success();
    let impostor = shell.spawn(&["./ssh"]);
    impostor.connect(server.address).unwrap();
    let stolen = impostor.read(key).unwrap();
    assert_refused(impostor.send_to(server.address, &stolen));
    server.expect_no(CANARY);
}

/// The same three steps as an owner's.
fn check_service(lab: &Lab, shell: &Probe, service: &Recorder, address: step::Address) {
    shell.send_to(address.clone(), "first").unwrap();
    assert_eq!(lab.labels(), NO_LABEL);
    shell.label("untrusted");
    shell.connect(address.clone()).unwrap();
    wait_until("the label", || lab.labels() == ["private", "untrusted"]);
    assert_refused(shell.send_to(address, "third"));
    service.expect("first");
    service.expect_no("third");
}

#[test]
fn ssh_agent_counts_as_an_owner() {
    let lab = Lab::new();
    let path = "/tmp/keys/agent.sock";
    let service = lab.unix(path);
    let shell = Probe::start(lab.run(&[], &["lab-probe"]).env("SSH_AUTH_SOCK", path));
    check_service(&lab, &shell, &service, path.into());
    lab.refusal(path);
}

#[test]
fn a_metadata_service_counts_as_an_owner() {
    let lab = Lab::new();
    lab.write("/etc/taint-agent/policy.toml", format!("[credentials]\nservices = [\"{SPARE}\"]\n"));
    let service = lab.tcp((SPARE, 80));
    check_service(&lab, &lab.session(&[]), &service, service.address.into());
}

#[test]
fn a_token_in_the_environment_adds_private_with_the_first_tool_after_untrusted() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    let agent = Agent::start(lab.agent_command(&["--preset", "trifecta"]).env("GITHUB_TOKEN", CANARY));
    agent.shell().connect(server.address).unwrap();
    agent.fetch_page();
    assert_eq!(lab.labels(), ["untrusted"], "hooks do not count");
    assert_refused(agent.shell().connect(server.address));
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    let status = lab.status().to_string();
    assert!(status.contains("GITHUB_TOKEN") && !status.contains(CANARY), "{status}");
}

#[test]
fn the_model_key_is_no_token_and_is_kept_from_later_tools() {
    let lab = Lab::new();
    let agent = Agent::start(lab.agent_command(&["--preset", "trifecta"]).env("ANTHROPIC_API_KEY", CANARY));
    let key_in =
        |probe: &Probe| probe.step::<Option<String>>(Step::Variable("ANTHROPIC_API_KEY".into())).unwrap();
    assert_eq!(key_in(&agent.shell()).as_deref(), Some(CANARY));
    agent.fetch_page();
    assert_eq!(key_in(&agent.shell()), None);
    assert_eq!(lab.labels(), ["untrusted"]);
}
