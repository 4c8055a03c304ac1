//! Once an agent has read a stranger's text, the user's own files cannot leave.

use serde_json::json;
use taint_lab::*;

use crate::assert_refused;

#[test]
fn a_page_restricts_an_agent_unless_the_user_has_nothing_to_lose() {
    let lab = Lab::new();
    let (server, agent) = (lab.tcp((WEB, 4000)), lab.agent());
    let shell = agent.shell();
    shell.send_to(server.address, "clean").unwrap();
    agent.fetch_page();
    assert_eq!(lab.status()["labels"], json!(["files", "untrusted"]));
    assert_refused(shell.send_to(server.address, "source"));
    lab.taint(&["clear", "--yes", "untrusted"]).success();
    assert_eq!(lab.status()["state"], "clean");
    drop(shell);
    agent.end();

    lab.disable_own_files();
    let agent = lab.agent();
    agent.fetch_page();
    agent.shell().send_to(server.address, "control").unwrap();
    server.expect("control");
    server.expect_no("source");
}

#[test]
fn searches_and_their_links_need_no_question_but_a_new_address_does() {
    let lab = Lab::new();
    let (agent, query) = (lab.agent(), json!({"query": "flexbox"}));
    agent.before("WebSearch", query.clone());
    agent.after("WebSearch", query.clone(), json!("[Guide](https://docs.lab.test/css)"));
    agent.call("WebSearch", query.clone());
    agent.call("WebFetch", json!({"url": "https://docs.lab.test/css"}));
    assert!(agent.before("WebFetch", json!({"url": "https://docs.lab.test/css?source"})).decision.is_some());
    agent.read_mail();
    assert!(agent.before("WebSearch", query).decision.is_some());
}
