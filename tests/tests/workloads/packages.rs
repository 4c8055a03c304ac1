//! Real package managers in a restricted session.

use std::path::Path;

use taint_lab::registries::{MIRROR, MIRROR_TOKEN};
use taint_lab::*;

use crate::{RESTRICTED, assert_only_telemetry_was_refused};

const PACKAGE_JSON: &str =
    r#"{"name": "app", "version": "1.0.0", "dependencies": {"app-lib": "^1.0.0", "@acme/scoped": "1"}}"#;
const CARGO: &str = "/run/lab/rust/bin/cargo";

fn with_packages() -> (Lab, Listener) {
    let lab = Lab::new();
    let registries = lab.registries();
    lab.publish_packages(0);
    lab.tools();
    (lab, registries)
}

/// `install` brings `leaf`, which only a registry's answer names. `add` asks for a package that nothing names.
#[track_caller]
fn assert_installs(lab: &Lab, registries: &Listener, install: &str, add: &str, name: &str) {
    let shell = lab.session(RESTRICTED);
    shell.sh(install).success();
    registries.expect("leaf");
    assert_only_telemetry_was_refused(lab);
    let refused = shell.sh(add);
    let shown =
        format!("{}{}", refused.stdout, refused.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    // bun shows no more than the status.
    let reason = if add.starts_with("bun") { "403" } else { "taint-agent: this session is restricted" };
    assert!(refused.code != 0 && shown.contains(reason), "{refused:?}");
    registries.expect_no("other");
    lab.taint(&["allow", "--yes", &format!("package:{name}")]).success();
    shell.sh(add).success();
    registries.expect("other");
}

fn assert_node_client_installs(install: &str, add: &str) {
    let (lab, registries) = with_packages();
    lab.write("package.json", PACKAGE_JSON);
    assert_installs(&lab, &registries, install, add, "other");
}

#[test]
fn npm() {
    assert_node_client_installs("npm install", "npm install other");
}

#[test]
fn pnpm() {
    assert_node_client_installs("pnpm install", "pnpm add other");
}

#[test]
fn yarn() {
    assert_node_client_installs("yarn install", "yarn add other");
}

#[test]
fn bun() {
    assert_node_client_installs("bun install", "bun add other");
}

/// bun loads `.env` whatever it is asked to do.
#[test]
fn bun_stays_clean_beside_a_dotenv_with_no_secret() {
    let (lab, _registries) = with_packages();
    lab.write("package.json", PACKAGE_JSON);
    lab.write(".env", "SECRET_KEY=changethis\nPOSTGRES_PASSWORD=changethis\n");
    lab.sh("git add . && git commit -qm Start");
    lab.write(".env.local", "PORT=3000\n");
    let shell = lab.session(&[]);
    shell.sh("bun install").success();
    assert_eq!(lab.labels(), [""; 0]);
    lab.write(".env.local", fixtures::dotenv());
    wait_until("the secret to be noticed", || {
        shell.sh("bun install").success();
        lab.labels() == ["secret"]
    });
}

#[test]
fn a_lockfile_is_enough_for_each_node_client() {
    let (lab, _registries) = with_packages();
    lab.write("package.json", PACKAGE_JSON);
    let clients = [
        ("npm install", "npm ci"),
        ("pnpm install", "pnpm install --frozen-lockfile"),
        ("yarn install", "yarn install --frozen-lockfile"),
        ("bun install", "bun install --frozen-lockfile"),
    ];
    for (lock, install) in clients {
        lab.sh(&format!(
            "rm -f *lock*; {lock}; rm -rf node_modules ~/.npm ~/.cache ~/.local/share/pnpm ~/.bun"
        ));
        lab.run(
            RESTRICTED,
            &["sh", "-c", &format!("{install} && node -e 'require(\"@acme/scoped\")' && rm -r node_modules")],
        )
        .finish()
        .success();
    }
}

#[test]
fn npm_uses_the_users_mirror_without_holding_its_token() {
    let (lab, registries) = with_packages();
    lab.write("package.json", PACKAGE_JSON);
    lab.write_private(
        "~/.npmrc",
        format!("cafile=/run/lab/authority.pem\r\nregistry=https://{MIRROR}/npm/\r\n//{MIRROR}/npm/:_authToken={MIRROR_TOKEN}\r\n"),
    );
    let install = "npm install && ! cat ~/.npmrc 2>/dev/null; ! grep -r mirror-Z $NPM_CONFIG_USERCONFIG node_modules ~/.npm";
    lab.run(RESTRICTED, &["sh", "-ec", install]).env_remove("NPM_CONFIG_CAFILE").finish().success();
    registries.expect("/npm/leaf/-/leaf-1.0.0.tgz");
    registries.expect_no("registry.npmjs.org");
}

#[test]
fn pip() {
    let (lab, registries) = with_packages();
    lab.write("requirements.txt", "\u{feff}App_Lib==1.0.0  # pinned\r\n");
    lab.sh("python3 -m venv .venv");
    assert_installs(
        &lab,
        &registries,
        ".venv/bin/pip install -r requirements.txt",
        ".venv/bin/pip install other",
        "other",
    );
}

const PYPROJECT: &str =
    "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['app-lib>=1']\n";

#[test]
fn uv() {
    let (lab, registries) = with_packages();
    lab.write("pyproject.toml", PYPROJECT);
    assert_installs(&lab, &registries, "uv sync", "uv add other", "other");
}

#[test]
fn uv_learns_dependencies_from_a_mirrors_wheels() {
    let (lab, registries) = with_packages();
    lab.write("pyproject.toml", PYPROJECT);
    lab.write(
        "~/.config/uv/uv.toml",
        format!("[[index]]\nurl = \"https://{MIRROR}/pypi/simple\"\ndefault = true\n"),
    );
    lab.write_private("~/.netrc", format!("machine {MIRROR}\n  login lab\n  password {MIRROR_TOKEN}\n"));
    lab.run(RESTRICTED, &["uv", "sync"]).finish().success();
    registries.expect("/pypi/files/leaf-1.0.0");
}

fn with_crate() -> (Lab, Listener) {
    let (lab, registries) = with_packages();
    lab.expose(Path::new(env!("CARGO")).ancestors().nth(2).unwrap(), "/run/lab/rust");
    lab.symlink("/run/lab/rust/bin/rustc", &format!("{BIN}/rustc"));
    lab.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\napp-lib = '1'\n");
    lab.write("src/lib.rs", "");
    (lab, registries)
}

#[test]
fn cargo() {
    let (lab, registries) = with_crate();
    assert_installs(
        &lab,
        &registries,
        &format!("{CARGO} fetch"),
        &format!("{CARGO} add other && {CARGO} fetch"),
        "other",
    );
}

#[test]
fn cargo_uses_a_mirror_that_needs_a_login() {
    let (lab, registries) = with_crate();
    let index = format!("sparse+https://{MIRROR}/cargo/");
    lab.write(
        "~/.cargo/config.toml",
        format!("[registries.acme]\nindex = '{index}'\n[source.crates-io]\nreplace-with = 'acme'\n"),
    );
    lab.write_private("~/.cargo/credentials.toml", format!("[registries.acme]\ntoken = '{MIRROR_TOKEN}'\n"));
    lab.run(RESTRICTED, &[CARGO, "fetch"]).finish().success();
    registries.expect("/cargo/files/leaf/1.0.0/download");
}

#[test]
fn go() {
    let (lab, registries) = with_packages();
    lab.write("go.mod", "module app\n\ngo 1.19\n\nrequire example.com/Acme/app-lib v1.0.0\n");
    lab.write("main.go", "package main\nimport _ \"example.com/Acme/app-lib\"\nfunc main() {}\n");
    // The lab cannot sign as the checksum database.
    lab.sh("go telemetry off; go env -w GOSUMDB=off");
    assert_installs(
        &lab,
        &registries,
        "go mod tidy",
        "go get example.com/Acme/other",
        "example.com/Acme/other",
    );
}

#[test]
fn maven() {
    let (lab, registries) = with_packages();
    let pom = |name: &str| {
        format!(
            "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><packaging>pom</packaging>\
             <parent><groupId>com.acme</groupId><artifactId>{name}</artifactId><version>1.0.0</version><relativePath/></parent></project>"
        )
    };
    lab.write("pom.xml", pom("app-lib"));
    lab.write("/tmp/more.xml", pom("other"));
    assert_installs(
        &lab,
        &registries,
        "mvn -B -q validate",
        "mvn -B -q -U -f /tmp/more.xml validate",
        "com.acme:other",
    );
}
