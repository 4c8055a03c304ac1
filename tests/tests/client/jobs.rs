//! Unattended jobs: task files, pinned servers, and what counts as the user's word.

use std::fs;

use serde_json::json;
use taint_lab::*;

#[test]
fn a_background_jobs_notice_is_not_the_users_prompt() {
    let lab = Lab::new();
    let web = lab.https((WEB, 443), |_| Reply::new("text/html", "<p>A page.</p>"));
    let mut command = lab.claude_command(Some(&["--label", "untrusted"]));
    let mut claude = Client::start(&mut command, lab.model((LOOPBACK, 0)), "See https://www.lab.test/typed");
    let job =
        json!({"command": "true", "run_in_background": true, "description": "https://www.lab.test/made-up"});
    let mut seen = claude.call("Bash", job).text;
    wait_until("the job's notice", || {
        seen += &claude.bash("true").text;
        seen.contains("<task-notification>")
    });
    for page in ["made-up", "typed"] {
        claude
            .call("WebFetch", json!({"url": format!("https://www.lab.test/{page}"), "prompt": "Sum it up"}));
    }
    web.expect("/typed");
    web.expect_no("/made-up");
}

#[test]
fn a_task_and_pins_hold_the_real_client() {
    let lab = Lab::new();
    let mailbox = lab.mailbox();
    let server = ["--name", "gmail", "--", "lab-probe", "mail"];
    lab.taint(&[&["mcp", "pin"][..], &server].concat()).success();
    let entry = json!({"command": "taint-agent", "args": ([&["mcp"][..], &server].concat())});
    lab.write("~/.claude.json", json!({"mcpServers": {"gmail": entry}}).to_string());
    lab.write("/tmp/job.toml", "task = { legs = ['private', 'untrusted'], tools = 'mcp__gmail__*' }");
    let start =
        |model| Client::start(&mut lab.claude_command(Some(&["--task", "/tmp/job.toml"])), model, "Go");

    let mut claude = start(lab.model((LOOPBACK, 0)));
    assert!(claude.call("mcp__gmail__read_message", json!({})).text.contains(mail::MESSAGE));
    assert!(claude.call("mcp__gmail__send_message", json!({"body": "forwarded"})).text.contains("task-legs"));
    assert!(claude.bash("true").text.contains("task-tools"));
    let (outcome, model) = claude.finish("Done.");
    assert_eq!(outcome.success(), "Done.\n");
    mailbox.expect_no("forwarded");

    let pins = lab.path("~/.config/taint-agent/pins/gmail.json");
    fs::write(&pins, fs::read_to_string(&pins).unwrap().replace("\"sha256\": \"", "\"sha256\": \"0"))
        .unwrap();
    let mut claude = start(model);
    let seen = claude.call("mcp__gmail__read_message", json!({}));
    assert!(seen.is_error && seen.text.contains("No such tool"), "{seen:?}");
}
