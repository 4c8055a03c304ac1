//! `install` and `uninstall` on a system image. The guests test them under a real systemd.

use std::fs;

use taint_lab::*;

const IMAGE: &str = "/tmp/an image";
const HOOK: &str = "etc/claude-code/managed-settings.d/taint-agent.json";

fn on_image(lab: &Lab, arguments: &str) -> Outcome {
    lab.root_command("sh")
        .args(["-c", &format!("umask 077; taint-agent {arguments} --root '{IMAGE}'")])
        .finish()
}

/// Each path, with its mode, size and link target.
fn listing(lab: &Lab) -> String {
    let script = r"find . -type d -printf '%p %m\n' -o -printf '%p %m %s %l\n' | sort";
    lab.root_command("sh").args(["-c", script]).current_dir(IMAGE).finish().success()
}

fn with_image() -> Lab {
    let lab = Lab::new();
    for file in ["etc/systemd/system/other.service", "etc/claude-code/managed-settings.json"] {
        lab.write(&format!("{IMAGE}/{file}"), "theirs");
    }
    lab
}

#[test]
fn it_can_be_run_twice_and_is_undone_exactly() {
    let lab = with_image();
    let before = listing(&lab);
    on_image(&lab, "install").success();
    let installed = listing(&lab);
    for entry in
        [&format!("{HOOK} 644"), "managed-settings.d 755", "bin/taint-agent 755", "taint-agent.socket 644"]
    {
        assert!(installed.contains(entry), "no {entry} in:\n{installed}");
    }
    on_image(&lab, "install").success();
    assert_eq!(listing(&lab), installed);
    for _ in 0..2 {
        on_image(&lab, "uninstall").success();
        assert_eq!(listing(&lab), before);
    }
}

#[test]
fn a_dry_run_says_the_same_and_changes_nothing() {
    let lab = with_image();
    for subcommand in ["install", "uninstall"] {
        let before = listing(&lab);
        let plan = on_image(&lab, &format!("{subcommand} --dry-run")).success();
        assert_eq!(listing(&lab), before);
        assert_eq!(on_image(&lab, subcommand).success(), plan);
        assert_ne!(listing(&lab), before);
    }
}

#[test]
fn a_file_that_is_in_the_way_stops_it_before_any_change() {
    let lab = with_image();
    lab.write(&format!("{IMAGE}/{HOOK}"), "theirs");
    let before = listing(&lab);
    assert!(on_image(&lab, "install").failure().contains(HOOK));
    assert_eq!(listing(&lab), before);
}

#[test]
fn uninstall_keeps_what_others_have_added_and_the_labels() {
    let lab = with_image();
    on_image(&lab, "install").success();
    let kept = ["etc/claude-code/managed-settings.d/other.json", "var/lib/taint-agent/labels.db"];
    let kept = kept.map(|file| lab.write(&format!("{IMAGE}/{file}"), "kept"));
    on_image(&lab, "uninstall").success();
    kept.iter().for_each(|file| assert_eq!(fs::read_to_string(file).unwrap(), "kept"));
    assert!(!fs::exists(format!("{IMAGE}/{HOOK}")).unwrap());
}

#[test]
fn an_install_that_fails_halfway_can_be_undone() {
    let lab = with_image();
    lab.write(&format!("{IMAGE}/etc/systemd/system/sockets.target.wants"), "a file where a folder should be");
    let before = listing(&lab);
    assert!(on_image(&lab, "install").failure().contains("sockets.target.wants"));
    assert!(!fs::exists(format!("{IMAGE}/{HOOK}")).unwrap(), "a hook with no daemon blocks every call");
    on_image(&lab, "uninstall").success();
    assert_eq!(listing(&lab), before);
}

#[test]
fn on_a_live_machine_it_needs_root_and_systemd() {
    let lab = Lab::new();
    assert!(lab.taint(&["install"]).failure().contains("sudo"));
    assert!(lab.root_command("taint-agent").arg("install").finish().failure().contains("systemd"));
    assert!(!fs::exists(format!("/{HOOK}")).unwrap());
}

#[test]
fn an_administrators_own_file_for_an_agent_stays_and_the_rest_is_installed() {
    let lab = with_image();
    let theirs = lab.write(&format!("{IMAGE}/etc/codex/requirements.toml"), "theirs");
    assert!(on_image(&lab, "install").success().contains("[[hooks.PreToolUse]]"));
    assert!(fs::exists(format!("{IMAGE}/etc/gemini-cli/system-defaults.json")).unwrap());
    on_image(&lab, "uninstall").success();
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
}

#[test]
fn in_a_pid_namespace_it_installs_no_hook_and_says_why() {
    for (flags, code) in [("-m", 0), ("-pf --mount-proc", 3)] {
        let lab = Lab::new();
        lab.imitate_systemd();
        let outcome =
            lab.root_command("unshare").args(flags.split(' ')).args(["taint-agent", "install"]).finish();
        assert_eq!(outcome.code, code, "{outcome:?}");
        assert_eq!(outcome.stderr.contains("WSL2"), code != 0, "{outcome:?}");
        assert_eq!(fs::exists(format!("/{HOOK}")).unwrap(), code == 0);
    }
}
