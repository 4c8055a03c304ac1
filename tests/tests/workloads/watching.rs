//! What a person sees of a session from another terminal.

use taint_lab::*;

use crate::RESTRICTED;

#[test]
fn top_shows_a_refusal_and_its_keys_grant_and_clear() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(RESTRICTED));
    shell.connect(server.address).unwrap_err();
    lab.sh("tmux -u new-session -d -x 110 -y 24 taint-agent top");
    let shows = |text: &str| {
        wait_for(text, || Some(lab.sh("tmux capture-pane -p")).filter(|screen| screen.contains(text)))
    };
    let screen = shows("192.0.2.10:4000");
    println!("{screen}");
    assert!(screen.contains("restricted") && screen.contains("untrusted"));
    for (key, question, answer, outcome) in [
        ("a", "Allow", "n", "Nothing was changed"),
        ("a", "Allow", "y", "Done"),
        ("c", "Clear", "y", "clean"),
    ] {
        lab.sh(&format!("tmux send-keys {key}"));
        shows(question);
        lab.sh(&format!("tmux send-keys {answer}"));
        shows(outcome);
        assert_eq!(shell.connect(server.address).is_ok(), answer == "y");
    }
}

#[test]
fn the_status_line_shows_its_own_sessions_labels() {
    let lab = Lab::new();
    let (clean, restricted) = (lab.session(&[]), lab.session(RESTRICTED));
    let [clean, restricted] =
        [clean, restricted].map(|shell| shell.sh("taint-agent status --line").success());
    assert!(restricted.contains("untrusted") && restricted.lines().count() == 1, "{restricted}");
    assert!(clean.contains("clean"), "{clean}");
}

#[test]
fn the_log_can_be_cut_to_recent_records() {
    let lab = Lab::new();
    let _shell = lab.session(RESTRICTED);
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert!(lab.taint(&["log", "--since", "1h"]).success().contains("untrusted"));
    assert_eq!(lab.taint(&["log", "--since", "10ms"]).success(), "");
}
