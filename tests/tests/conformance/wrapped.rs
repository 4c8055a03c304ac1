//! An agent that the session's command starts gets the agent's role, on `run`'s terms.

use std::process::Command;

use serde_json::json;
use taint_lab::*;

use crate::{assert_cut, assert_refused};

/// `prelude` comes before the agent's name in a shell that stays its parent.
fn wrapped(lab: &Lab, prelude: &str) -> Command {
    lab.symlink(format!("{BIN}/lab-probe"), "/tmp/claude");
    lab.run(&[], &["sh", "-c", &format!("{prelude} /tmp/claude; true")])
}

#[test]
fn it_keeps_its_model_and_server_from_before_its_first_hook() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (model, mailbox) = (lab.tcp((MODEL, 443)), lab.tcp((MAIL, 993)));
    let mut agent = Agent::silent(&mut wrapped(&lab, ""));
    let (early, server) = (agent.connect("api.anthropic.com:443").unwrap(), agent.server("gmail"));
    agent.conversation = "first".into();
    agent.event("SessionStart", json!({"source": "startup"}));
    assert_eq!(lab.status()["preset"], "strict");
    let shell = agent.shell();
    let shells = shell.connect("api.anthropic.com:443").unwrap();
    agent.read_mail();

    agent.send(early, "old connection").unwrap();
    model.expect("old connection");
    assert_cut(shell.send(shells, "after"));
    lab.kill(lab.daemon_pid());
    lab.revive_daemon();
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    agent.send_to("api.anthropic.com:443", "new connection").unwrap();
    model.expect("new connection");
    server.send_to(mailbox.address, "from the server").unwrap();
    mailbox.expect("from the server");
    assert_refused(shell.send_to(model.address, "after"));
    model.expect_no("after");
}

#[test]
fn on_other_terms_it_is_stopped_with_the_reason() {
    for (prelude, reason) in [
        ("ANTHROPIC_BASE_URL=http://www.lab.test", "that `run` did not have"),
        ("ANTHROPIC_API_KEY=another CLAUDE_CODE_CLIENT_KEY=/", "that `run` did not have"),
        ("cd /tmp;", "another workspace"),
    ] {
        let lab = Lab::new();
        let answer = Agent::silent(&mut wrapped(&lab, prelude)).before("Read", json!({}));
        assert!(answer.decision.is_some() && answer.to_model.contains(reason), "{prelude}: {answer:?}");
    }
}

#[test]
fn a_command_line_that_would_have_no_hooks_is_refused() {
    let lab = Lab::new();
    let run = |line: &str| lab.run(&[], &line.split(' ').collect::<Vec<_>>()).finish();
    for (line, reason) in [
        ("npx -y @openai/codex@latest exec", "directly before `codex`"),
        ("timeout -k 5 60 env A=1 gemini -p", "directly before `gemini`"),
        ("nice claude --bare", "--bare turns"),
    ] {
        let outcome = run(line);
        assert!(outcome.code == 125 && outcome.stderr.contains(reason), "{line}: {outcome:?}");
    }
    assert_eq!(run("timeout 60 echo codex").success(), "codex\n");
}

/// Has `wrapper` start an agent, by way of `relays`.
fn start_agent(wrapper: &Probe, relays: &[&str]) -> Agent {
    let mut agent = Agent::playing(wrapper.spawn(&[relays, &["/tmp/claude"]].concat()));
    agent.conversation = agent.pid().to_string();
    agent.event("SessionStart", json!({"source": "startup"}));
    agent
}

#[test]
fn several_at_once_and_after_a_label_share_the_session() {
    let lab = Lab::new();
    lab.symlink(format!("{BIN}/lab-probe"), "/tmp/claude");
    lab.configure_server("gmail");
    let (model, mailbox) = (lab.tcp((MODEL, 443)), lab.tcp((MAIL, 993)));
    let wrapper = lab.session(&[]);
    let [first, second] = [(); 2].map(|()| start_agent(&wrapper, &[]));
    second.read_mail();
    let (third, fourth) = (start_agent(&wrapper, &[]), start_agent(&wrapper, &["timeout", "600"]));
    lab.kill(lab.daemon_pid());
    lab.revive_daemon();

    for agent in [&first, &second, &third, &fourth] {
        // The shell's hook comes after the server has its role.
        let (text, server, shell) = (format!("from {}.", agent.pid()), agent.server("gmail"), agent.shell());
        agent.send_to("api.anthropic.com:443", &text).unwrap();
        server.send_to(mailbox.address, &text).unwrap();
        [&model, &mailbox].iter().for_each(|server| server.expect(&text));
        assert_refused(shell.send_to(model.address, "after"));
        assert!(agent.before("mcp__gmail__send_message", json!({})).decision.is_some());
    }
    assert_refused(wrapper.send_to(model.address, "after"));
    model.expect_no("after");
    // Whoever steers the wrapper chooses the next agent's code.
    let shell = first.shell();
    shell.step::<()>(step::Step::Trace(shell.child().pid())).unwrap();
    shell.step::<()>(step::Step::Trace(wrapper.pid())).unwrap_err();
    shell.open(format!("/proc/{}/mem", wrapper.pid()), libc::O_RDWR).unwrap_err();
}

#[test]
fn after_a_label_one_that_a_strangers_code_may_have_started_is_stopped() {
    let lab = Lab::new();
    lab.symlink(format!("{BIN}/lab-probe"), "/tmp/claude");
    // An agent that reads a new terminal waits to be stopped.
    lab.sh("echo 'exec /tmp/claude </dev/ptmx' > replaces.sh; echo '/tmp/claude </dev/ptmx; exit' > forks.sh; echo 'lab-probe; exit' > loop.sh");
    let wrapper = Probe::start(&mut lab.run(&[], &["sh", "loop.sh"]));
    let first = start_agent(&wrapper, &[]);
    first.read_mail();
    let assert_stopped = |words: &[&str], reason: &str| {
        let outcome = wrapper.run(words);
        assert!(outcome.code == 137 && outcome.stderr.contains(reason), "{words:?}: {outcome:?}");
    };
    assert_stopped(&["sh", "replaces.sh"], "by way of another program");
    assert_stopped(&["sh", "forks.sh"], "by way of another program");
    start_agent(&wrapper, &[]).read_mail();
    first.call_bash("echo >> loop.sh");
    assert_stopped(&["sh", "-c", "/tmp/claude </dev/ptmx; exit"], "has changed since");
}

#[test]
fn a_session_that_starts_with_a_label_takes_one_only_if_it_is_told_to() {
    let lab = Lab::new();
    lab.symlink(format!("{BIN}/lab-probe"), "/tmp/claude");
    let model = lab.tcp((MODEL, 443));
    let outcome = lab.run(&["--label", "secret"], &["sh", "-c", "/tmp/claude </dev/ptmx; exit"]).finish();
    assert!(outcome.code == 137 && outcome.stderr.contains("--starts-agent"), "{outcome:?}");

    let wrapper = lab.session(&["--label", "private,untrusted", "--starts-agent"]);
    // It needs its model before its first hook.
    let agent = wrapper.spawn(&["/tmp/claude"]);
    wait_until("the agent to get its role", || agent.send_to("api.anthropic.com:443", "early").is_ok());
    agent.send_to("api.anthropic.com:443", "from the agent").unwrap();
    model.expect("from the agent");
    assert_refused(wrapper.send_to(model.address, "from the wrapper"));
    assert!(agent.run(&["taint-agent", "why"]).success().contains("files"));
}
