//! Each command in the documents' `sh` blocks is run as it is written, with the real agents.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use taint_lab::*;

/// These build, test or measure the project, or need a real systemd.
const FOR_OTHER_MACHINES: [&str; 4] = ["cargo ", ".ci/", "apt install", "journalctl "];
/// The session in the examples.
const SESSION: &str = "5f0c";

fn blocks() -> Vec<String> {
    let top = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let pages = fs::read_dir(format!("{top}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    let text: String = pages
        .chain([format!("{top}/README.md").into()])
        .map(|page| fs::read_to_string(page).unwrap())
        .collect();
    let mut blocks: Vec<String> =
        text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).map(Into::into).collect();
    // tests/vm/service.sh runs the steps of the roll-out.
    blocks.retain(|block| !block.contains("systemctl "));
    blocks.sort();
    blocks.dedup();
    blocks
}

/// The files and programs that the examples speak of.
fn furnish(lab: &Lab) {
    let npx =
        lab.write(&format!("{BIN}/npx"), "#!/bin/sh\n[ \"$1\" = -y ] && exec lab-probe mail; exec \"$@\"\n");
    fs::set_permissions(npx, fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(&lab.sdk_program(true)[1], "/tmp/triage.py").unwrap();
    lab.symlink("/tmp/triage.py", "triage.py");
    lab.write("notes.md", "");
    lab.write("triage.toml", include_str!("../../../policies/examples/inbox-triage.task.toml"));
    lab.write(
        "~/.claude/taint-guard.json",
        r#"{"version": 1, "mode": "ask", "labels": {}, "sources": [], "sinks": []}"#,
    );
    lab.write(
        "~/.gemini/settings.json",
        json!({"security": {"auth": {"selectedType": "gemini-api-key"}}}).to_string(),
    );
}

/// Beside a restricted session that has had a grant and a refusal.
fn run_block(block: &str) -> usize {
    let lines = block.lines().filter(|line| !FOR_OTHER_MACHINES.iter().any(|start| line.contains(start)));
    let lines: Vec<_> = lines.collect();
    if lines.is_empty() {
        return 0;
    }
    let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
    furnish(&lab);
    let (mut model, agents) = (lab.model((LOOPBACK, 0)), [lab.codex_command(None), lab.gemini_command(None)]);
    let session = lab.session(&["--label", "secret", "--allow", "api.example"]);
    session.connect((WEB, 4000)).unwrap_err();
    let id = lab.status()["id"].as_str().unwrap().to_owned();
    if block.contains("taint-agent install") || block.contains(")\" install") {
        lab.imitate_systemd();
    }
    for line in &lines {
        let script = line.split(" #").next().unwrap().trim_end().replace(SESSION, &id);
        let mut shell = if script.starts_with("sudo ") { lab.root_command("sh") } else { lab.command("sh") };
        let script = match script.trim_start_matches("sudo ") {
            script if script.contains("--follow") => format!("timeout 0.3 {script} || [ $? = 124 ]"),
            script => script.into(),
        };
        let of_agents = agents.iter().flat_map(|agent| agent.get_envs());
        shell.envs(
            of_agents.filter_map(|(name, value)| Some((name, value?))).filter(|(name, _)| *name != "HOME"),
        );
        shell.envs([("ANTHROPIC_API_KEY", CLAUDE_KEY), ("PROMPT", "Go")]).args(["-ec", &script]);
        let outcome = if script.contains("allow --last") {
            shell.answer("y")
        } else {
            let mut running = shell.start("Go");
            wait_until(line, || {
                if model.is_asked() {
                    model.say("Done.");
                }
                running.has_ended()
            });
            running.wait()
        };
        let has_conversed = !script.contains("taint-agent run") || outcome.stdout.contains("Done.");
        assert!(outcome.code == 0 && has_conversed, "{line}: {outcome:?}");
    }
    lines.len()
}

#[test]
fn each_example_works() {
    let count: usize = blocks().iter().map(|block| run_block(block)).sum();
    assert!(count > 30, "only {count} were found");
}
