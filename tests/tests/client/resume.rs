//! A conversation that is taken up again comes with its labels.

use serde_json::json;
use taint_lab::*;

use crate::{TRIFECTA, read_mail, set_up_mail};

const ID: &str = "6f1d1c1e-0000-4000-8000-000000000003";

/// Has a conversation, then takes it up with these arguments and checks the labels.
fn check(first: Option<&[&str]>, talk: impl Fn(&Lab, &mut Client), arguments: &[&str], labels: &[&str]) {
    let lab = Lab::new();
    lab.dotenv();
    set_up_mail(&lab);
    let mut command = lab.claude_command(first);
    let mut claude = Client::start(command.args(["--session-id", ID]), lab.model((LOOPBACK, 0)), "Go");
    talk(&lab, &mut claude);
    let (outcome, model) = claude.finish("Done.");
    outcome.success();
    let mut claude = Client::start(lab.claude_command(TRIFECTA).args(arguments), model, "Go on");
    wait_until("one session", || lab.sessions().len() == 1);
    assert_eq!(lab.labels(), labels);
    assert_eq!(claude.bash("curl -sS http://mail.lab.test/").is_error, !labels.is_empty());
}

fn open_dotenv(_: &Lab, claude: &mut Client) {
    claude.call("Bash", json!({"command": "cat .e*v"}));
}

#[test]
fn a_resumed_conversation_keeps_its_labels() {
    check(TRIFECTA, open_dotenv, &["--continue"], &["secret"]);
}

#[test]
fn a_fork_keeps_its_labels_also_one_that_no_transcript_shows() {
    let label = |lab: &Lab, _: &mut Client| drop(lab.taint(&["label", "secret"]).success());
    check(TRIFECTA, label, &["--resume", ID, "--fork-session"], &["secret"]);
}

#[test]
fn a_fork_whose_parent_is_not_named_gets_every_label() {
    check(TRIFECTA, open_dotenv, &["--continue", "--fork-session"], &["private", "secret", "untrusted"]);
}

#[test]
fn a_conversation_from_before_taint_agent_gets_what_its_transcript_shows() {
    check(None, |_, claude| drop(read_mail(claude)), &["--continue"], &["private", "untrusted"]);
    check(None, |_, claude| drop(claude.bash("ls")), &["--continue"], &[]);
}
