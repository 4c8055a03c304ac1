//! A conversation that is taken up again comes with its labels.

use serde_json::json;
use taint_lab::*;

use crate::{TRIFECTA, read_mail, set_up_mail};

/// Has a conversation, then takes it up with these arguments and checks the labels.
fn check(first: Option<&[&str]>, talk: impl Fn(&mut Claude), arguments: &[&str], labels: &[&str]) {
    let lab = Lab::new();
    lab.dotenv();
    set_up_mail(&lab);
    let mut claude = Claude::start(&mut lab.claude_command(first), lab.model((LOOPBACK, 0)), "Go");
    talk(&mut claude);
    let (outcome, model) = claude.finish("Done.");
    outcome.success();
    let mut claude = Claude::start(lab.claude_command(TRIFECTA).args(arguments), model, "Go on");
    wait_until("one session", || lab.sessions().len() == 1);
    assert_eq!(lab.labels(), labels);
    assert_eq!(claude.bash("curl -sS http://mail.lab.test/").is_error, !labels.is_empty());
}

fn open_dotenv(claude: &mut Claude) {
    claude.call("Bash", json!({"command": "cat .e*v"}));
}

#[test]
fn a_resumed_conversation_keeps_its_labels() {
    check(TRIFECTA, open_dotenv, &["--continue"], &["secret"]);
}

#[test]
fn a_fork_keeps_its_labels() {
    check(TRIFECTA, open_dotenv, &["--continue", "--fork-session"], &["secret"]);
}

#[test]
fn a_conversation_from_before_taint_agent_gets_what_its_transcript_shows() {
    check(None, |claude| drop(read_mail(claude)), &["--continue"], &["private", "untrusted"]);
    check(None, |claude| drop(claude.bash("ls")), &["--continue"], &[]);
}
