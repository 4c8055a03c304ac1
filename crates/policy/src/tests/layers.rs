//! What each layer has the right to change.

use serde_json::json;

use super::LayerKind::{Administrator, Project, User};
use super::*;

#[test]
fn the_preset_is_the_users_choice_above_the_floors() {
    let (strict, trifecta) = ("preset = 'strict'", "preset = 'trifecta'");
    for (headless, flag, layers, expected) in [
        (false, None, &[][..], Preset::Trifecta),
        (true, None, &[], Preset::Strict),
        (true, None, &[(User, trifecta)], Preset::Trifecta),
        (true, None, &[(Administrator, trifecta)], Preset::Strict),
        (true, None, &[(Project, trifecta)], Preset::Strict),
        (false, Some(Preset::Trifecta), &[(User, strict)], Preset::Trifecta),
        (false, Some(Preset::Trifecta), &[(Administrator, strict)], Preset::Strict),
        (false, None, &[(Project, strict)], Preset::Strict),
    ] {
        let policy = Policy::compile(&Inputs { headless, preset: flag, ..inputs(layers) }).unwrap();
        assert_eq!(policy.preset(), expected, "{headless} {flag:?} {layers:?}");
    }
}

const LOOSENING: &str =
    "audit_only = true\ndisable = ['web', 'publish', 'dotenv']\nallow = { to = 'a.test' }";

fn loosened(policy: &Policy) -> [bool; 5] {
    [
        policy.audit_only(),
        added(policy, Timing::Success, "WebFetch", &json!({})).is_empty(),
        policy.publish().is_empty(),
        policy.credentials().candidate("/home/me/app/.env.local".as_ref()).is_none(),
        !policy.grants(&labels("")).is_empty(),
    ]
}

#[test]
fn a_user_can_loosen_the_preset() {
    let policy = user(LOOSENING);
    assert_eq!(loosened(&policy), [true; 5]);
    assert!(policy.warnings().is_empty());
}

#[test]
fn a_user_cannot_loosen_what_the_administrator_set() {
    let layers = [(User, LOOSENING), (Administrator, "preset = 'trifecta'\nuser_grants = false")];
    let allow = vec!["b.test".parse().unwrap()];
    let policy = Policy::compile(&Inputs { allow, ..inputs(&layers) }).unwrap();
    assert_eq!(loosened(&policy), [false; 5]);
    assert!(!policy.permits_grants());
    assert_eq!(policy.warnings().len(), 6, "{:?}", policy.warnings());
    assert_eq!(compiled(&[(Administrator, example!("administrator"))]).grants(&labels("")).len(), 1);
}

#[test]
fn a_project_keeps_only_what_tightens() {
    let policy = compiled(&[(Project, &format!("{LOOSENING}\nprotected = 'deploy'"))]);
    assert_eq!(loosened(&policy), [false; 5]);
    assert_eq!(policy.protected(), [std::path::Path::new("/home/me/app/deploy")]);
    assert_eq!(policy.warnings().len(), 3);
}

#[test]
fn a_broken_project_is_left_out_whole() {
    for broken in ["preset = 'strict'\n[[", "preset = 'strict'\nrestrict = { any_of = 'nope' }"] {
        let policy = compiled(&[(Project, broken)]);
        assert_eq!(policy.preset(), Preset::Trifecta);
        assert!(policy.warnings()[0].starts_with("the project's policy is ignored: project.toml:2:"));
        assert!(Policy::compile(&inputs(&[(User, broken)])).is_err());
    }
}

#[test]
fn strict_never_lifts_what_a_file_demands() {
    let search =
        |layers: &[(LayerKind, &str)]| action(&compiled(layers), "untrusted", "WebSearch", &json!({}));
    let strict = "preset = 'strict'";
    assert_eq!(search(&[(Project, strict)]), Action::Allow);
    for demand in ["restrict = { any_of = 'untrusted' }", "sink = { id = 'outbound', match = 'WebSearch' }"] {
        assert_eq!(search(&[(User, demand), (Project, strict)]), Action::Deny, "{demand}");
        let floor = format!("preset = 'trifecta'\n{demand}");
        assert_eq!(search(&[(Administrator, &floor), (User, strict)]), Action::Deny, "{demand}");
    }
}

#[test]
fn one_file_serves_both_presets() {
    for (preset, expected) in [(Preset::Trifecta, Action::Allow), (Preset::Strict, Action::Deny)] {
        let layers = [(User, "disable = ['follow-links', 'keep-searching']")];
        let policy = Policy::compile(&Inputs { preset: Some(preset), ..inputs(&layers) }).unwrap();
        assert_eq!(action(&policy, "untrusted", "WebSearch", &json!({})), expected);
    }
}
