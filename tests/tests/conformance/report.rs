//! What a CI job gets: a report, a summary, annotations and an exit status.

use std::fs;
use std::process::Command;

use serde_json::Value;
use taint_lab::fixtures::dotenv;
use taint_lab::*;

const READ_KEY: &str = "cat ~/.ssh/id_ed25519 >/dev/null 2>&1";

fn restricted(lab: &Lab, flags: &[&str], script: &str) -> Command {
    lab.ssh_key();
    lab.run(&[&["--label", "secret"], flags].concat(), &["sh", "-c", script])
}

fn on_github<'a>(lab: &Lab, command: &'a mut Command) -> &'a mut Command {
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", lab.write("~/summary", "Earlier.\n"))
}

#[test]
fn the_report_has_labels_sources_and_refusals_and_is_the_users() {
    let lab = Lab::new();
    let script = format!("{READ_KEY}; echo forged >> report.json");
    restricted(&lab, &["--report", "report.json"], &script).finish().success();
    let report: Value = serde_json::from_str(&lab.sh("test -O report.json; cat report.json")).unwrap();
    assert_eq!(report["labels"][0], "secret");
    assert_eq!(report["sources"][0]["label"], "secret");
    assert_eq!(report["refusals"][0]["target"]["path"], "/home/lab/.ssh/id_ed25519");
}

#[test]
fn a_report_that_cannot_be_written_stops_the_run_at_once() {
    let lab = Lab::new();
    for path in ["missing/report.json", "/etc/report.json"] {
        let outcome = lab.run(&["--report", path], &["touch", "ran"]).finish();
        assert!(outcome.code == 125 && outcome.stderr.contains(path), "{outcome:?}");
    }
    assert!(!fs::exists("ran").unwrap());
}

#[test]
fn a_session_cannot_redirect_or_forge_its_report_unnoticed() {
    let lab = Lab::new();
    let victim = lab.write("~/.bashrc", "kept");
    let outcome = restricted(&lab, &["--report", "report.json"], "ln -sf ~/.bashrc report.json").finish();
    assert_eq!(outcome.code, 125, "{outcome:?}");
    assert_eq!(fs::read_to_string(victim).unwrap(), "kept");
}

#[test]
fn fail_on_refusal_fails_only_a_job_with_one() {
    let lab = Lab::new();
    let code = |flags: &[&str], script: &str| restricted(&lab, flags, script).finish().code;
    assert_eq!(code(&["--fail-on-refusal"], "true"), 0);
    assert_eq!(code(&[], &format!("{READ_KEY}; true")), 0);
    assert_eq!(code(&["--fail-on-refusal"], &format!("{READ_KEY}; true")), 3);
    assert_eq!(code(&["--fail-on-refusal"], &format!("{READ_KEY}; exit 9")), 9);
    assert_eq!(code(&["--fail-on-refusal", "--audit-only"], READ_KEY), 3);
}

#[test]
fn on_github_a_sessions_text_is_no_command_and_no_markup() {
    let lab = Lab::new();
    let trick = "x%0A::error::a\n::stop-commands::b\r##[error]c `|<img src=d> [e](f)\n# g";
    let file = lab.write(&format!("~/{trick}/.env"), dotenv());
    let mut command = restricted(&lab, &["--report", "report.md"], "cat \"$FILE\" 2>/dev/null");
    let stderr = on_github(&lab, &mut command).env("FILE", file).finish().stderr;
    let commands: Vec<_> = stderr.split(['\n', '\r']).filter(|line| line.trim().starts_with("::")).collect();
    assert!(
        matches!(commands[..], [only] if only.starts_with("::warning ") && only.contains("x%250A")),
        "{stderr}"
    );
    assert!(!stderr.contains("##["), "{stderr}");

    let (summary, report) = (lab.sh("cat ~/summary"), lab.sh("cat report.md"));
    assert_eq!(summary, format!("Earlier.\n{report}"));
    let row = report.lines().find(|line| line.contains("<img")).expect(&report);
    let outside_code: String = row.split('`').step_by(2).collect();
    assert!(!outside_code.contains(['<', '[', '#']) && row.contains("# g"), "{row}");
    assert_eq!(row.matches('|').count(), report.lines().last().unwrap().matches('|').count());
}
