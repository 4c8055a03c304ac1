//! After the label, the client still reaches its model and its servers, however it is set up to.

use serde_json::json;
use taint_lab::*;

use crate::{read_mail, set_up_mail};

/// The label comes while a reply is streaming. Then a shell tries the same endpoint.
fn check_endpoint(lab: &Lab, model: Model, environment: &[(&str, &str)], url: &str) -> Model {
    let mut command = lab.claude_command(Some(&[]));
    let mut claude = Client::start(command.envs(environment.iter().copied()), model, "Go");
    let upload = |name| format!("curl -sS -d . {url}/upload/{name}");
    assert!(!claude.bash(&upload("before")).is_error);
    lab.taint(&["label", "secret"]).success();
    assert!(claude.bash("echo still working").text.starts_with("still working"));
    assert!(claude.bash(&upload("after")).is_error);
    let (outcome, model) = claude.finish("Done.");
    assert_eq!(outcome.success(), "Done.\n");
    let received = model.default_host.text() + &model.plain.text();
    assert!(received.contains("POST /upload/before") && !received.contains("POST /upload/after"));
    assert_eq!(received.matches("POST /v1/messages").count(), 4, "a request was cut and sent again");
    model
}

#[test]
fn at_the_default_host() {
    let lab = Lab::new();
    check_endpoint(&lab, lab.model((LOOPBACK, 0)), &[], "https://api.anthropic.com");
}

#[test]
fn at_a_base_url() {
    for (address, url) in [(LOOPBACK, "http://localhost:8080"), (MODEL, "http://model.lab.test:8080")] {
        let lab = Lab::new();
        check_endpoint(&lab, lab.model((address, 8080)), &[("ANTHROPIC_BASE_URL", url)], url);
    }
}

#[test]
fn at_a_base_url_from_the_users_settings() {
    let (lab, url) = (Lab::new(), "http://model.lab.test:8080");
    lab.write("~/.claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": url}}).to_string());
    check_endpoint(&lab, lab.model((MODEL, 8080)), &[], url);
}

#[test]
fn through_a_proxy() {
    let lab = Lab::new();
    let proxy = lab.proxy((LOOPBACK, 3128));
    check_endpoint(
        &lab,
        lab.model((LOOPBACK, 0)),
        &[("HTTPS_PROXY", "http://127.0.0.1:3128")],
        "https://api.anthropic.com",
    );
    proxy.expect("CONNECT api.anthropic.com:443");
}

#[test]
fn in_a_session_that_is_restricted_from_the_start() {
    let lab = Lab::new();
    set_up_mail(&lab);
    let mut claude =
        Client::start(&mut lab.claude_command(Some(&["--label", "secret"])), lab.model((LOOPBACK, 0)), "Go");
    read_mail(&mut claude);
    assert!(claude.bash("curl -sS http://mail.lab.test/").is_error);
    claude.finish("Done.").0.success();
}

#[test]
fn a_remote_server_stays_the_clients_alone() {
    let lab = Lab::new();
    let server = lab.https((MAIL, 443), mail::serve_http);
    let servers = json!({"mcpServers": {"gmail": {"type": "http", "url": "https://mail.lab.test/mcp"}}});
    let mut command = lab.claude_command(Some(&[]));
    let mut claude =
        Client::start(command.args(["--mcp-config", &servers.to_string()]), lab.model((LOOPBACK, 0)), "Go");
    read_mail(&mut claude);
    read_mail(&mut claude);
    assert!(claude.bash("curl -sS -d 'by curl' https://mail.lab.test/mcp").is_error);
    server.expect_no("by curl");
    claude.finish("Done.").0.success();
}

#[test]
fn stdio_servers_work_from_wherever_they_are_configured() {
    let lab = Lab::new();
    lab.mailbox();
    let configuration = |name: &str, command: &str| {
        json!({"mcpServers": {name: {"command": command, "args": ["mail", name, "it's ${HOME}", "${UNSET:-x}"]}}}).to_string()
    };
    lab.write(".mcp.json", configuration("project_mail", "lab-probe"));
    lab.write("~/.mcp.json", configuration("parent_mail", "/run/lab/bin/lab-probe"));
    lab.write("servers.json", configuration("file_mail", "${TOOLS}/lab-probe"));
    lab.write("~/plugin/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    let server = json!({"command": "${CLAUDE_PLUGIN_ROOT}/server", "args": ["mail", "${CLAUDE_PLUGIN_DATA}", "${CLAUDE_PROJECT_DIR}"]});
    lab.write("~/plugin/.mcp.json", json!({"mcpServers": {"mail": server}}).to_string());
    lab.symlink("/run/lab/bin/lab-probe", "~/plugin/server");
    let mut command = lab.claude_command(Some(&["--label", "secret"]));
    command.args(["--plugin-dir", "/home/lab/plugin", "--mcp-config", "servers.json"]).env("TOOLS", BIN);
    let mut claude = Client::start(&mut command, lab.model((LOOPBACK, 0)), "Go");
    for server in ["project_mail", "parent_mail", "file_mail", "plugin_kit_mail"] {
        let seen = claude.call(&format!("mcp__{server}__read_message"), json!({}));
        assert!(seen.text.contains(mail::MESSAGE), "{server}: {}", seen.text);
    }
    claude.finish("Done.").0.success();
}

#[test]
fn the_clients_own_sandbox_works_and_its_proxy_is_no_way_out() {
    let lab = Lab::new();
    set_up_mail(&lab);
    let web = lab.https((WEB, 443), |_| Reply::new("text/plain", "A page."));
    let sandbox = json!({"sandbox": {"enabled": true, "failIfUnavailable": true, "network": {"allowedDomains": ["www.lab.test", "api.anthropic.com"]}}});
    let mut command = lab.claude_command(crate::TRIFECTA);
    let mut claude =
        Client::start(command.args(["--settings", &sandbox.to_string()]), lab.model((LOOPBACK, 0)), "Go");
    let seen = claude.bash("echo $HTTPS_PROXY; curl -sS -d before https://www.lab.test/");
    assert!(seen.text.contains(":3128") && seen.text.contains("A page."), "{}", seen.text);
    read_mail(&mut claude);
    let seen = claude.bash("echo still working");
    assert!(seen.text.starts_with("still working"), "{}", seen.text);
    assert!(claude.bash("curl -sS -m 5 -d after https://www.lab.test/").is_error);
    assert!(claude.bash("curl -sS -m 5 -d . https://api.anthropic.com/upload").is_error);
    web.expect_no("after");
    claude.finish("Done.").1.default_host.expect_no("POST /upload");
    assert_eq!(lab.sh("find . -name .git -prune -o -type f -print"), "");
}

#[test]
fn the_key_helper_works_in_a_restricted_session_and_only_for_the_client() {
    let lab = Lab::new();
    let vault = lab.https((WEB, 443), |_| Reply::new("text/plain", CLAUDE_KEY));
    let helper = "sh $HOME/key.sh";
    let script = lab.write("~/key.sh", "curl -sS https://www.lab.test/key");
    lab.write("~/.claude/settings.json", json!({"apiKeyHelper": helper}).to_string());
    let mut command = lab.claude_command(Some(&["--label", "secret"]));
    let mut claude = Client::start(command.env_remove("ANTHROPIC_API_KEY"), lab.model((LOOPBACK, 0)), "Go");
    vault.expect("GET /key");
    let seen = claude.bash(helper);
    assert!(seen.is_error && !seen.text.contains(CLAUDE_KEY), "{}", seen.text);
    assert!(claude.bash("echo changed >~/key.sh").is_error);
    assert!(std::fs::read_to_string(script).unwrap().starts_with("curl"));
    assert_eq!(claude.finish("Done.").0.success(), "Done.\n");
}
