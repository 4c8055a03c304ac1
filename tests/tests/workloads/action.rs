//! The script behind action.yml, as GitHub's runner calls it.

use std::fs;

use taint_lab::*;

const INPUTS: [&str; 5] = ["PRESET", "POLICY", "LABEL", "ALLOW", "REPORT"];

fn run_action(lab: &Lab, inputs: &[(&str, &str)]) -> Outcome {
    if !fs::exists("/run/lab/action.sh").unwrap() {
        lab.expose(concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/ci/action.sh"), "/run/lab/action.sh");
    }
    if lab.mode == Mode::Daemon {
        lab.start_daemon();
    }
    let defaults = INPUTS
        .map(|name| (name, ""))
        .into_iter()
        .chain([("FAIL_ON_REFUSAL", "false"), ("AUDIT_ONLY", "false")]);
    let inputs = defaults.chain(inputs.iter().copied()).map(|(name, value)| (format!("INPUT_{name}"), value));
    lab.command("/run/lab/action.sh").envs(inputs).env("PROMPT", "a $(touch pwned); `touch pwned` *").finish()
}

#[test]
fn inputs_become_flags() {
    let lab = Lab::new();
    let web = lab.http((WEB, 80), |_| Reply::empty(200));
    let command = "sh -c 'curl -s one.lab.test/1 two.lab.test/2; curl -s other.test/3; true'";
    let outcome = run_action(
        &lab,
        &[
            ("COMMAND", command),
            ("PRESET", "strict"),
            ("LABEL", "untrusted"),
            ("ALLOW", "one.lab.test\n*.lab.test:80 "),
            ("REPORT", "the report.md"),
            ("FAIL_ON_REFUSAL", "true"),
        ],
    );
    assert_eq!(outcome.code, 3, "{outcome:?}");
    ["GET /1", "GET /2"].into_iter().for_each(|request| web.expect(request));
    assert!(fs::read_to_string("the report.md").unwrap().contains("other.test"));
}

#[test]
fn text_from_the_environment_stays_one_word() {
    let lab = Lab::new();
    let output = run_action(&lab, &[("COMMAND", "printf '[%s]' \"$PROMPT\" \\\n  second\n")]).success();
    assert_eq!(output, "[a $(touch pwned); `touch pwned` *][second]");
    assert!(!fs::exists("pwned").unwrap());
}

#[test]
fn no_second_command_runs_outside_the_session() {
    let lab = Lab::new();
    for command in [
        "true; touch outside",
        "true | touch outside",
        "true && touch outside",
        "true); touch outside; (true",
    ] {
        run_action(&lab, &[("COMMAND", command)]).failure();
        assert!(!fs::exists("outside").unwrap(), "{command}");
    }
}
