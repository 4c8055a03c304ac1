//! What must hold for any stack of layers.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::LayerKind::{Administrator, Project, User};
use super::*;

/// Alternatives for each top-level key, so that any pick of one from each row is a valid file.
const KEYS: [&[&str]; 11] = [
    &["preset = 'strict'", "preset = 'trifecta'"],
    &["audit_only = true", "audit_only = false"],
    &["user_grants = true", "user_grants = false"],
    &["disable = ['outbound', 'mail']", "disable = ['publish', 'aws', 'outbound-secret']"],
    &["restrict = { any_of = 'private' }", "restrict = { any_of = 'untrusted' }", "restrict = []"],
    &["publish = 'out'", "protected = 'deploy'"],
    &["sets = { outbound = 'Nothing', mail = 'Nothing' }", "sets = { read = '*' }"],
    &[
        "source = { id = 'mail', match = 'Read', labels = 'private' }",
        "source = { id = 'own', match = '*', labels = 'untrusted' }",
    ],
    &[
        "sink = { id = 'outbound', match = '*', action = 'audit' }",
        "sink = { id = 'more', match = 'Bash', action = 'ask' }",
    ],
    &[
        "exception = { id = 'x', rules = ['outbound', 'web'], match = '*' }",
        "allow = { to = 'a.test' }",
        "allow = { to = 'b.test', only_labels = 'untrusted' }",
    ],
    &[
        "credentials.file = { id = 'aws', names = 'credentials', owners = 'cat' }",
        "credentials.owner = { of = 'dotenv', programs = 'cat' }",
        "credentials.skip = '.aws'",
    ],
];
const TOOLS: [&str; 6] =
    ["Bash", "Read", "WebFetch", "WebSearch", "mcp__gmail__read_message", "mcp__gmail__send_message"];

fn file() -> impl Strategy<Value = String> {
    let line = |row: &'static [&'static str]| proptest::option::weighted(0.4, proptest::sample::select(row));
    KEYS.map(line).to_vec().prop_map(|lines| lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

fn held_labels() -> impl Strategy<Value = String> {
    subsequence(vec!["private", "untrusted", "secret"], 0..=3).prop_map(|names| names.join(" "))
}

/// 0 for free, 1 for a label, 2 for a refusal.
fn cost_of_cat(policy: &Policy, path: &str, held_labels: &Labels) -> u8 {
    let (rules, path) = (policy.credentials(), Path::new(path));
    let scanned = !path.ancestors().any(|folder| rules.skips(folder));
    let kind = rules.candidate(path).and_then(|candidate| candidate.by_name());
    let Some(kind) = kind.filter(|_| scanned) else {
        return 0;
    };
    let open = Open { path, ..super::opens::open(&kind, "/bin/cat", &[]) };
    match rules.judge_open(&open, held_labels, policy.state(held_labels)) {
        OpenVerdict::Free => 0,
        OpenVerdict::Adds(_) => 1,
        OpenVerdict::Refused { .. } => 2,
    }
}

fn assert_no_looser(tight: &Policy, loose: &Policy, names: &str, grants_too: bool) {
    let (held_labels, input) = (labels(names), json!({ "url": "https://elsewhere.test/" }));
    assert!(tight.state(&held_labels) >= loose.state(&held_labels));
    assert!(tight.audit_only() <= loose.audit_only() && tight.permits_grants() <= loose.permits_grants());
    assert!(loose.publish().iter().all(|path| tight.publish().contains(path)));
    assert!(loose.protected().iter().all(|path| tight.protected().contains(path)));
    assert!(
        !grants_too || tight.grants(&held_labels).iter().all(|to| loose.grants(&held_labels).contains(to))
    );
    for name in TOOLS {
        assert!(action(tight, names, name, &input) >= action(loose, names, name, &input), "{name}");
        let added = |policy| added(policy, Timing::Success, name, &input);
        assert!(added(tight).is_superset(&added(loose)), "{name}");
    }
    for path in ["/home/me/.aws/credentials", "/home/me/app/.env"] {
        assert!(cost_of_cat(tight, path, &held_labels) >= cost_of_cat(loose, path, &held_labels), "{path}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_project_never_loosens(admin in file(), own in file(), project in file(), held_labels in held_labels()) {
        let layers = [(Administrator, admin.as_str()), (User, &own), (Project, &project)];
        assert_no_looser(&compiled(&layers), &compiled(&layers[..2]), &held_labels, true);
    }

    #[test]
    fn a_user_never_goes_below_the_administrator(admin in file(), own in file(), held_labels in held_labels(), audit_only: bool) {
        let admin = if admin.contains("preset") { admin } else { format!("preset = 'trifecta'\n{admin}") };
        let floor = compiled(&[(Administrator, &admin)]);
        let inputs = Inputs { audit_only, ..inputs(&[(Administrator, &admin), (User, &own)]) };
        assert_no_looser(&Policy::compile(&inputs).unwrap(), &floor, &held_labels, !floor.permits_grants());
    }

    #[test]
    fn more_labels_never_open_anything(own in file(), fewer in held_labels(), extra in held_labels()) {
        let (policy, more) = (user(&own), format!("{fewer} {extra}"));
        prop_assert!(policy.state(&labels(&more)) >= policy.state(&labels(&fewer)));
        prop_assert!(policy.grants(&labels(&more)).iter().all(|to| policy.grants(&labels(&fewer)).contains(to)));
        let input = json!({ "url": "https://b.test/" });
        for name in TOOLS {
            prop_assert!(action(&policy, &more, name, &input) >= action(&policy, &fewer, name, &input));
            let added = |timing| added(&policy, timing, name, &input);
            prop_assert!(added(Timing::Attempt).is_subset(&added(Timing::Failure)));
            prop_assert!(added(Timing::Failure).is_subset(&added(Timing::Success)));
        }
    }

    #[test]
    fn no_arguments_get_a_send_through_or_into_the_reason(text in "(\\PC|[@:/\"'<>()|;&. $`=\n]|https://|<<|<a |grep |sh ){0,60}") {
        let (policy, mut memory) = (preset(Preset::Strict), Memory::default());
        let input = json!({ "to": text, "url": text, "command": text, "path": text });
        memory.saw_prompt(&text);
        policy.fired_by_prompt(&text);
        for name in TOOLS {
            memory.saw_result(&policy, &ToolCall { name, input: &input }, &text);
        }
        action(&policy, "untrusted", "mcp__gmail__create_draft", &json!({ "body": text }));
        let send = ToolCall { name: "mcp__gmail__send_message", input: &input };
        let verdict = policy.judge(&send, &labels("untrusted"), &memory);
        prop_assert_eq!(verdict.action, Action::Deny);
        prop_assert_eq!(verdict.reason, "this tool can send data out of a restricted session");
    }
}
