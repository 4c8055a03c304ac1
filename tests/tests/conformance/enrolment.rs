//! An agent that was started without `run`, and whose hook reports to the system daemon.

use serde_json::json;
use taint_lab::*;

use crate::{assert_cut, assert_refused};

fn unwrapped(lab: &Lab) -> Agent {
    lab.start_daemon();
    let mut agent = Agent::silent(&mut lab.command("lab-probe"));
    agent.conversation = "6f1d1c1e-0000-4000-8000-000000000001".into();
    agent
}

#[test]
fn the_first_hook_enrols_the_agent_and_its_children() {
    let lab = Lab::new();
    let (model, web, key) = (lab.tcp((MODEL, 443)), lab.tcp((WEB, 4000)), lab.ssh_key());
    let agent = unwrapped(&lab);
    let grandchild = agent.child().child();
    let (streaming, open) = (agent.connect(model.address).unwrap(), grandchild.connect(web.address).unwrap());
    assert!(lab.sessions().is_empty());
    agent.event("SessionStart", json!({"source": "startup"}));
    assert_eq!(lab.status()["pid"], agent.pid());
    grandchild.send(open, "before").unwrap();
    web.expect("before");

    agent.read_mail();
    assert_cut(grandchild.send(open, "after"));
    for tool in [grandchild, agent.child()] {
        assert_refused(tool.send_to(web.address, "after"));
        assert_refused(tool.connect(model.address));
        assert_refused(tool.read(&key));
    }
    web.expect_no("after");
    agent.send(streaming, "still talking").unwrap();
    model.expect("still talking");
    lab.bystander().connect(web.address).unwrap();
}

#[test]
fn a_server_that_is_already_running_keeps_its_role() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (mailbox, agent) = (lab.tcp((MAIL, 993)), unwrapped(&lab));
    let server = agent.server("gmail");
    let open = server.connect(mailbox.address).unwrap();
    agent.read_mail();
    server.send(open, "old connection").unwrap();
    server.send_to("mail.lab.test:993", "new connection").unwrap();
    mailbox.expect("old connection");
    mailbox.expect("new connection");
    assert_refused(agent.child().connect(mailbox.address));
}

/// Not every kernel can close the doors on a process that is already running.
#[test]
fn its_shell_is_refused_unless_the_doors_are_closed() {
    let lab = Lab::new();
    let agent = unwrapped(&lab);
    let greeting = agent.event("SessionStart", json!({"source": "startup"}));
    agent.read_mail();
    let is_open = agent.child().write(lab.path("~/.bashrc"), "").is_ok();
    let decision = agent.before("Bash", json!({"command": "ls"})).decision;
    assert_eq!(decision.as_deref(), is_open.then_some("deny"));
    assert_eq!(greeting.to_user.contains("taint-agent run"), is_open, "{greeting:?}");
}
