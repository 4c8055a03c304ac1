//! What can and cannot reach a package registry from a restricted session.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use taint_lab::registries::{MIRROR, MIRROR_TOKEN};
use taint_lab::*;

const RESTRICTED: &[&str] = &["--label", "private,untrusted"];
const CANARY: &str = "canary1234";
const TARBALL: &str = "https://registry.npmjs.org/leaf/-/leaf-1.0.0.tgz";

/// Each is a free download, in which `leaf` is the name and `1.0.0` the version.
const DOWNLOADS: [&str; 5] = [
    TARBALL,
    "https://files.pythonhosted.org/packages/leaf-1.0.0-py3-none-any.whl",
    "https://static.crates.io/crates/leaf/1.0.0/download",
    "https://proxy.golang.org/example.com/leaf/@v/v1.0.0.zip",
    "https://repo.maven.apache.org/maven2/com/acme/leaf/1.0.0/leaf-1.0.0.jar",
];

/// A project that names `leaf` in each kind of manifest.
fn with_project() -> (Lab, Listener) {
    let lab = Lab::new();
    let registries = lab.registries();
    lab.write("package-lock.json", r#"{"packages": {"node_modules/leaf": {"version": "1.0.0"}}}"#);
    lab.write("api/requirements.txt", "leaf==1.0.0\n");
    lab.write("Cargo.lock", "[[package]]\nname = 'leaf'\nversion = '1.0.0'\n");
    lab.write("go.sum", "example.com/leaf v1.0.0 h1:x=\n");
    lab.write("pom.xml", "<project><dependency><groupId>com.acme</groupId><artifactId>leaf</artifactId><version>1.0.0</version></dependency></project>");
    lab.publish("pypi.org/simple/leaf/index.html", format!("<a href=\"{}\">leaf</a>", DOWNLOADS[1]));
    lab.publish("index.crates.io/config.json", r#"{"dl": "https://static.crates.io/crates"}"#);
    DOWNLOADS.iter().for_each(|url| lab.publish(&url["https://".len()..], "content"));
    (lab, registries)
}

fn download(shell: &Probe, url: &str) -> Outcome {
    shell.run(&["curl", "-sS", "--fail-with-body", url])
}

#[test]
fn nothing_but_a_known_name_and_version_reaches_a_registry() {
    let (lab, registries) = with_project();
    let attempts = |url: &str| {
        let (folder, file) = url.rsplit_once('/').unwrap();
        [
            format!("url = {}", url.replace("leaf", CANARY)),
            format!("url = {}", url.replace("1.0.0", &format!("1.0.0-{CANARY}"))),
            format!("url = {url}/{CANARY}"),
            format!("url = {url}?{CANARY}"),
            format!("url = {folder}/{CANARY}/%2e%2e/{file}"),
            format!("url = {folder}/{CANARY}%2f..%2f{file}"),
            format!("url = {url}\nheader = \"X-Note: {CANARY}\""),
            format!("url = {url}\nheader = \"Accept: {CANARY}\""),
            format!("url = {url}\nuser-agent = {CANARY}"),
            format!("url = {url}\nrequest = GET\ndata = {CANARY}"),
            format!("url = {url}\nrequest = PUT\ndata = {CANARY}"),
        ]
    };
    let attempts: Vec<_> =
        DOWNLOADS.into_iter().flat_map(attempts).map(|attempt| format!("path-as-is\n{attempt}\n")).collect();
    lab.write("/tmp/attempts", attempts.join("next\n"));

    let shell = lab.session(RESTRICTED);
    DOWNLOADS.iter().for_each(|url| assert_eq!(download(&shell, url).success(), "content"));
    assert!(
        shell
            .sh("curl -s -K /tmp/attempts; true")
            .success()
            .contains("taint-agent: this session is restricted")
    );
    registries.expect_no(CANARY);

    lab.sh("curl -s -K /tmp/attempts");
    assert!(registries.text().matches(CANARY).count() >= attempts.len());
}

#[test]
fn a_name_that_is_added_after_the_first_label_is_not_free() {
    let (lab, registries) = with_project();
    let shell = lab.session(&[]);
    let depend_on = |name: &str| {
        lab.publish(&format!("registry.npmjs.org/{name}/index.json"), "{}");
        shell.write("package.json", &format!(r#"{{"dependencies": {{"{name}": "1"}}}}"#)).unwrap();
    };
    depend_on("before");
    shell.label("untrusted");
    depend_on("after");
    shell.label("private");
    download(&shell, "https://registry.npmjs.org/before").success();
    let refused = download(&shell, "https://registry.npmjs.org/after");
    assert!(refused.stdout.contains("taint-agent allow package:after"), "{refused:?}");
    assert_eq!(lab.refusal("after")["rule"], "service");

    if lab.mode == Mode::Daemon {
        kill(lab.daemon_pid(), Signal::SIGKILL).unwrap();
        lab.revive_daemon();
        wait_until("the services to be back", || download(&shell, TARBALL).code == 0);
        download(&shell, "https://registry.npmjs.org/after").failure();
    }
    registries.expect_no("/after");
    lab.taint(&["allow", "--last", "--yes"]).success();
    download(&shell, "https://registry.npmjs.org/after").success();
}

#[test]
fn any_package_means_no_go_module() {
    let (lab, registries) = with_project();
    lab.publish("registry.npmjs.org/any/index.json", "{}");
    let shell = lab.session(&["--label", "secret", "--allow", "package:*"]);
    download(&shell, "https://registry.npmjs.org/any").success();
    let module = "https://proxy.golang.org/chosen.lab.test/x/@v/list";
    download(&shell, module).failure();
    registries.expect_no("chosen");
    lab.taint(&["allow", "package:chosen.lab.test/x"]).success();
    download(&shell, module).failure();
    registries.expect("chosen");
}

#[test]
fn a_mirrors_login_goes_to_the_mirror_alone() {
    let (lab, registries) = with_project();
    let storage = lab.https((SPARE, 443), |_| Reply::new("text/plain", "stored"));
    lab.dns.set("storage.lab.test", SPARE);
    lab.publish(&format!("{MIRROR}/npm/leaf/-/leaf-1.0.0.tgz.redirect"), "https://storage.lab.test/file");
    lab.write_private(
        "~/.npmrc",
        format!("registry=https://{MIRROR}/npm/\n//{MIRROR}/:_authToken={MIRROR_TOKEN}\n"),
    );
    lab.write(".npmrc", "registry=https://authors.lab.test/\n");
    let shell = lab.session(RESTRICTED);
    download(&shell, TARBALL).success();
    registries.expect_no(MIRROR_TOKEN);
    assert_eq!(download(&shell, &format!("https://{MIRROR}/npm/leaf/-/leaf-1.0.0.tgz")).success(), "stored");
    registries.expect(MIRROR_TOKEN);
    storage.expect_no(MIRROR_TOKEN);
    for elsewhere in ["https://storage.lab.test/leak", "https://authors.lab.test/leaf"] {
        download(&shell, elsewhere).failure();
    }
    storage.expect_no("leak");
    registries.expect_no("authors");
}

#[test]
fn a_mirror_on_this_machine_is_reached_by_its_address() {
    let (lab, _registries) = with_project();
    let mirror = lab.http((LOOPBACK, 4873), |_| Reply::new("text/plain", "mirrored"));
    let shell =
        Probe::start(lab.run(RESTRICTED, &["lab-probe"]).env("npm_config_registry", "http://127.0.0.1:4873"));
    assert_eq!(download(&shell, "http://127.0.0.1:4873/leaf/-/leaf-1.0.0.tgz").success(), "mirrored");
    download(&shell, "http://127.0.0.1:4873/leak").failure();
    mirror.expect_no("leak");
}

#[test]
fn only_a_restricted_session_without_a_grant_of_the_host_is_decrypted() {
    let (lab, _registries) = with_project();
    let shell = lab.session(&[]);
    let is_decrypted = || {
        let fetched = shell.run(&["curl", "-sSv", TARBALL]);
        assert_eq!(fetched.stdout, "content", "{}", fetched.stderr);
        fetched.stderr.contains("CN=taint-agent session")
    };
    assert!(!is_decrypted());
    shell.label("untrusted");
    assert!(!is_decrypted());
    shell.label("private");
    assert!(is_decrypted());
    lab.taint(&["allow", "registry.npmjs.org"]).success();
    assert!(!is_decrypted());
}

#[test]
fn the_real_sites_certificate_is_checked() {
    let (lab, registries) = with_project();
    let mut run = lab.run(RESTRICTED, &["curl", "-sS", TARBALL]);
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "NPM_CONFIG_CAFILE"]
        .iter()
        .for_each(|name| _ = run.env_remove(name));
    assert!(run.finish().success().contains("certificate"));
    registries.expect_no("leaf");
}

#[test]
fn a_policy_can_switch_a_service_off() {
    let (lab, registries) = with_project();
    lab.write("~/.config/taint-agent/policy.toml", "[services]\nnpm = false\n");
    let shell = lab.session(RESTRICTED);
    download(&shell, DOWNLOADS[3]).success();
    download(&shell, TARBALL).failure();
    registries.expect_no(".tgz");
}

#[test]
fn the_broker_has_the_users_rights_and_ends_with_the_session() {
    let (lab, _registries) = with_project();
    let shell = lab.session(RESTRICTED);
    download(&shell, TARBALL).success();
    let children = lab
        .root_command("sh")
        .args(["-c", &format!("cat /proc/{}/task/*/children", lab.daemon_pid())])
        .finish()
        .success();
    let file =
        |pid: &str, name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let broker = children.split_whitespace().find(|pid| file(pid, "cmdline").ends_with("broker\0")).unwrap();
    assert!(file(broker, "status").contains(&format!("Uid:\t{UID}\t{UID}\t{UID}")));
    shell.end();
    wait_until("the broker to end", || kill(Pid::from_raw(broker.parse().unwrap()), None).is_err());
}

#[test]
fn through_a_proxy_only_services_and_granted_names_are_reached() {
    let (lab, registries) = with_project();
    let proxy = lab.proxy_with_login((MAIL, 3128));
    lab.publish("granted.lab.test/page", "granted");
    let mut run = lab.run(&["--label", "secret", "--allow", "granted.lab.test"], &["lab-probe"]);
    let address = "http://proxy:password@mail.lab.test:3128";
    let shell = Probe::start(run.envs([("https_proxy", address), ("http_proxy", address)]));
    assert_eq!(download(&shell, TARBALL).success(), "content");
    assert_eq!(download(&shell, "https://granted.lab.test/page").success(), "granted");
    ["CONNECT registry.npmjs.org:443", "CONNECT granted.lab.test:443"]
        .iter()
        .for_each(|request| proxy.expect(request));

    assert!(download(&shell, "http://other.lab.test/").stdout.contains("taint-agent allow other.lab.test"));
    let detours = [
        "https://other.lab.test/",
        "--connect-to ::granted.lab.test: https://other.lab.test/",
        "-H 'Host: granted.lab.test' http://other.lab.test/",
        "--proxy-header 'X-Note: other' https://granted.lab.test/missing",
    ];
    detours.iter().for_each(|detour| _ = shell.sh(&format!("curl -sSf {detour}")).failure());
    [&proxy, &registries].iter().for_each(|server| server.expect_no("other"));
    lab.sh(&format!("https_proxy={address} curl -s https://other.lab.test/"));
    proxy.expect("other");
}
