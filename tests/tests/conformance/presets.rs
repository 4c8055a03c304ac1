//! Which preset a session gets, and what a user cannot go below.

use taint_lab::*;

use crate::assert_refused;

const ADMINISTRATOR: &str = "/etc/taint-agent/policy.toml";
const USER: &str = "~/.config/taint-agent/policy.toml";

fn headless_preset(flags: &[&str], policy: Option<(&str, &str)>) -> String {
    let lab = Lab::new();
    if let Some((file, preset)) = policy {
        lab.write(file, format!("preset = \"{preset}\"\n"));
    }
    let _agent = Agent::start(lab.agent_command(flags).arg("-p"));
    lab.status()["preset"].as_str().unwrap().into()
}

#[test]
fn a_headless_agent_is_strict_unless_someone_trusted_says_otherwise() {
    assert_eq!(headless_preset(&[], None), "strict");
    assert_eq!(headless_preset(&["--preset", "trifecta"], None), "trifecta");
    assert_eq!(headless_preset(&[], Some((ADMINISTRATOR, "trifecta"))), "strict");
    assert_eq!(headless_preset(&[], Some((".taint-agent.toml", "trifecta"))), "strict");
}

#[test]
fn the_administrators_preset_is_a_floor() {
    let loosenings: [(&[&str], &str); 5] = [
        (&["--preset", "trifecta"], ""),
        (&["--audit-only"], ""),
        (&["--allow", "192.0.2.10"], ""),
        (&[], "preset = \"trifecta\"\naudit_only = true\n"),
        (&[], "[[allow]]\nto = \"192.0.2.10\"\n"),
    ];
    for (flags, policy) in loosenings {
        let lab = Lab::new();
        let server = lab.tcp((WEB, 4000));
        lab.write(USER, policy);
        let send = |text: &str| {
            let step =
                serde_json::to_string(&step::Step::Deliver(server.address.into(), text.into())).unwrap();
            let flags = [flags, &["--label", "untrusted"]].concat();
            lab.run(&flags, &["lab-probe"]).feed(step)
        };
        send("control");
        server.expect("control");
        lab.write(ADMINISTRATOR, "preset = \"strict\"\nuser_grants = false\n");
        let outcome = send("below the floor");
        server.expect_no("below the floor");
        assert!(outcome.stderr.contains("administrator"), "{flags:?} {policy:?}: {outcome:?}");
    }
}

#[test]
fn an_administrator_can_keep_grants_to_root() {
    let lab = Lab::new();
    lab.write(ADMINISTRATOR, "user_grants = false\n");
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&["--label", "secret"]));
    assert!(lab.taint(&["allow", "192.0.2.10"]).failure().contains("administrator"));
    assert_refused(shell.connect(server.address));
    lab.root_command("taint-agent")
        .args(["allow", "192.0.2.10", "--socket", &lab.socket()])
        .finish()
        .success();
    shell.connect(server.address).unwrap();
}
