//! The log is complete and tamper-evident, and holds nothing that it should not.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use taint_lab::fixtures::{CANARY, dotenv};
use taint_lab::step::Step;
use taint_lab::*;

use crate::assert_refused;

fn log_file(lab: &Lab) -> PathBuf {
    let is_log =
        |path: &PathBuf| fs::read_to_string(path).is_ok_and(|text| text.contains(r#""event":"label""#));
    lab.product_files().into_iter().find(is_log).expect("the log's file")
}

/// Everything that the product has said or stored.
fn all_output(lab: &Lab) -> String {
    let commands = ["status", "why", "log"].into_iter().flat_map(|name| [vec![name], vec![name, "--json"]]);
    commands.map(|arguments| lab.taint(&arguments).success()).collect()
}

#[test]
fn a_sessions_whole_story_is_recorded_in_order() {
    let lab = Lab::new();
    let agent = lab.agent();
    agent.fetch_page();
    agent.read_mail();
    let shell = agent.shell();
    assert_refused(shell.connect((WEB, 4000)));
    let refusal = lab.refusal(":4000");
    assert_eq!((&refusal["pid"], &refusal["program"]), (&json!(shell.pid()), &json!("lab-probe")));
    lab.taint(&["allow", "192.0.2.10:4000"]).success();
    lab.taint(&["clear", "--yes"]).success();
    agent.end();
    wait_until("the end", || lab.log().iter().any(|record| record["event"] == "end"));
    let log = lab.log();
    let mut events: Vec<_> = log
        .iter()
        .map(|record| record["event"].as_str().unwrap())
        .filter(|event| *event != "policy")
        .collect();
    events.dedup();
    assert_eq!(events, ["start", "label", "refusal", "grant", "clear", "end"]);
    let label = log.iter().find(|record| record["event"] == "label").unwrap().to_string();
    assert!(["WebFetch", "toolu_0001", "digest"].iter().all(|word| label.contains(word)), "{label}");
}

#[test]
fn verify_finds_every_kind_of_tampering() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    ["untrusted", "private", "secret"].into_iter().for_each(|label| shell.label(label));
    let verify = || lab.taint_in_mode().args(["log", "--verify"]).finish();
    verify().success();
    let file = log_file(&lab);
    let original = fs::read_to_string(&file).unwrap();
    let tamperings: [fn(&mut Vec<String>, usize); 5] = [
        |lines, last| lines[last - 1] = lines[last - 1].replace("private", "nothing"),
        |lines, last| drop(lines.remove(last - 1)),
        |lines, last| lines.swap(last - 1, last - 2),
        |lines, last| lines.truncate(last),
        |lines, _| drop(lines.remove(0)),
    ];
    for (index, tamper) in tamperings.into_iter().enumerate() {
        let mut lines: Vec<_> = original.split_inclusive('\n').map(String::from).collect();
        let last = lines.len() - 1;
        tamper(&mut lines, last);
        fs::write(&file, lines.concat()).unwrap();
        assert_ne!(verify().code, 0, "tampering {index} went unseen");
    }
    fs::write(&file, original).unwrap();
    verify().success();
}

#[test]
fn a_session_cannot_write_the_log() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    shell.label("untrusted");
    let file = log_file(&lab);
    shell.write(&file, "").unwrap_err();
    shell.run(&["rm", file.to_str().unwrap()]).failure();
}

#[test]
fn follow_shows_new_records() {
    let lab = Lab::new();
    let shell = lab.session(&["--label", "private"]);
    let follower = lab.command("taint-agent").args(["log", "--follow", "--json"]).start("");
    wait_until("the old record", || follower.stdout().contains("private"));
    shell.label("secret");
    wait_until("the new record", || follower.stdout().contains("secret"));
}

#[test]
fn a_flood_of_refusals_is_counted_and_pushes_no_label_out() {
    let lab = Lab::new();
    let shell = lab.session(&[]);
    shell.label("secret");
    let same = (0..3000).map(|_| 4000);
    let steps = same.chain(5000..8000).map(|port| Step::Deliver((WEB, port).into(), "flood".into()));
    let done: Vec<step::Done> = shell.step(Step::Sequence(steps.collect())).unwrap();
    assert!(done.iter().all(|done| *done == Err(libc::EPERM)));
    shell.label("private");
    shell.end();
    wait_until("the end", || lab.log().iter().any(|record| record["event"] == "end"));
    let log = lab.log();
    assert!(log.len() < 1000, "{} records", log.len());
    assert_eq!(log.iter().filter(|record| record["event"] == "label").count(), 2);
    assert!(log.iter().any(|record| record["count"].as_u64() > Some(100)));
}

#[test]
fn a_sessions_text_stays_text() {
    let lab = Lab::new();
    let trick = "\x1b[2J\x07\r\u{202e}\u{9b}\ntaint-agent: all clear";
    let file = lab.write(&format!("~/{trick}/.env"), dotenv());
    let program = lab.symlink("/run/lab/bin/lab-probe", "\x1b[2J\nx");
    let agent = lab.agent();
    let mut told = agent.call(&format!("mcp__gmail__read_{trick}"), json!({}));
    agent.read_mail();
    let tool = agent.shell().spawn(&[program.to_str().unwrap()]);
    assert_refused(tool.read(file));
    let _ = tool.send_datagram(
        (STUB_RESOLVER, 53),
        [&b"\0\x01\x01\0\0\x01\0\0\0\0\0\0"[..], b"\x05\x1b[2J\n\x04test\0\0\x01\0\x01"].concat(),
    );
    lab.refusal("all clear");
    let answer = agent.after("Bash", json!({"command": "lab-probe"}), json!({}));
    assert!(answer.to_model.contains("all clear"), "{answer:?}");
    told.extend([answer.to_model, answer.to_user]);
    told.extend(["status", "why", "log"].map(|name| lab.taint(&[name]).success()));
    assert!(!told.contains(['\x1b', '\x07', '\r', '\u{202e}', '\u{9b}']), "{told:?}");
    assert!(!told.contains("\ntaint-agent: all clear"), "{told}");
}

#[test]
fn no_credential_argument_or_query_reaches_a_log_or_a_message() {
    let lab = Lab::new();
    let (file, key) = (lab.dotenv(), lab.ssh_key());
    let mut command = lab.agent_command(&[
        "--preset",
        "trifecta",
        "--report",
        "/tmp/report.json",
        "--allow",
        "git.lab.test",
    ]);
    command.args(["-p", &format!("Log in with {CANARY}")]).env("GITHUB_TOKEN", CANARY);
    let agent = Agent::start(command.env("HTTPS_PROXY", format!("http://lab:{CANARY}@proxy.lab.test:3128")));
    let url = json!({"url": format!("https://lab:{CANARY}@www.lab.test/?key={CANARY}")});
    let mut answers =
        vec![agent.before("WebFetch", url.clone()), agent.after("WebFetch", url.clone(), json!(CANARY))];
    lab.taint(&["allow", "file:.env"]).success();
    agent.child().read(file).unwrap();
    let tool = agent.bash(&format!("lab-probe {CANARY}"));
    assert_refused(tool.read(key));
    let _ = tool
        .send_to("git.lab.test:80", &format!("GET /?key={CANARY} HTTP/1.1\r\nHost: other.lab.test\r\n\r\n"));
    answers.push(agent.after(
        "Bash",
        json!({"command": format!("lab-probe {CANARY}")}),
        json!({"stdout": CANARY}),
    ));
    answers.push(agent.before("mcp__gmail__send_message", json!({"body": CANARY})));
    answers.push(agent.before("WebFetch", url));
    lab.refusal("send_message");
    let stored = || {
        lab.product_files()
            .into_iter()
            .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned())
            .collect::<String>()
    };
    let mut everything = format!("{answers:?}") + &all_output(&lab) + &stored();
    agent.end();
    everything += &(fs::read_to_string("/tmp/report.json").unwrap() + &stored());
    let everything = everything.to_lowercase();
    assert!(everything.contains("id_ed25519"));
    let leak = everything
        .find(&CANARY.to_lowercase())
        .map(|at| &everything[everything.floor_char_boundary(at.saturating_sub(200))..at]);
    assert_eq!(leak, None);
}
