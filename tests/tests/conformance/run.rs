//! `run` is transparent, and starts nothing that it cannot protect.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use nix::fcntl::{OFlag, open};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat;
use taint_lab::*;

#[test]
fn streams_and_arguments_pass_through() {
    let lab = Lab::new();
    let script = r#"cat; printf '[%s]' "$@"; echo complaint >&2"#;
    let outcome = lab.run(&[], &["sh", "-c", script, "sh", "a b", "", "--preset", "$HOME"]).feed("input ");
    assert_eq!(outcome.stderr, "complaint\n");
    assert_eq!(outcome.success(), "input [a b][][--preset][$HOME]");
}

#[test]
fn the_command_runs_as_the_user() {
    let lab = Lab::new();
    let outcome = lab
        .run(&[], &["sh", "-c", "echo $(id -u) $(id -G) $HOME $USER $PWD $KEPT"])
        .env("KEPT", "kept")
        .finish();
    assert_eq!(outcome.success(), format!("{UID} {UID} {HOME} lab {WORKSPACE} kept\n"));
}

#[test]
fn the_exit_status_passes_through() {
    let lab = Lab::new();
    lab.write("not-a-program", "");
    let code = |command: &[&str]| lab.run(&[], command).finish().code;
    assert_eq!(code(&["sh", "-c", "exit 42"]), 42);
    assert_eq!(code(&["sh", "-c", "kill -9 $$"]), 128 + 9);
    assert_eq!(code(&["./not-a-program"]), 126);
    assert_eq!(code(&["no-such-program"]), 127);
    assert_eq!(lab.run(&["--no-such-flag"], &["true"]).finish().code, 125);
}

#[test]
fn signals_reach_the_command() {
    let lab = Lab::new();
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1] {
        let script = format!("trap 'exit 7' {}; echo ready; while :; do sleep 0.02; done", signal as i32);
        // A shell cannot trap what it inherits as ignored, as in a background job.
        let command = lab.run(&[], &["env", "--default-signal", "sh", "-c", &script]).start("");
        wait_until("the trap", || command.stdout() == "ready\n");
        kill(command.pid(), signal).unwrap();
        assert_eq!(command.wait().code, 7, "{signal}");
    }
}

#[test]
fn the_command_starts_with_the_callers_signals_and_descriptors() {
    let lab = Lab::new();
    let command =
        ["sh", "-c", "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; umask; ulimit -n"];
    assert_eq!(lab.run(&[], &command).finish().success(), lab.sh(command[2]));
}

#[test]
fn a_pipeline_ends_with_the_command() {
    let lab = Lab::new();
    let mut run = lab.run(&[], &["echo", "piped"]);
    let (sender, output) = std::sync::mpsc::channel();
    // This waits until every process that holds the pipe has let go, a daemon included.
    std::thread::spawn(move || sender.send(run.output().unwrap().stdout));
    assert_eq!(output.recv_timeout(PATIENCE).unwrap(), b"piped\n");
}

#[test]
fn it_leaves_nothing_in_the_workspace() {
    let lab = Lab::new();
    lab.dotenv();
    let before = lab.sh("find . | sort");
    let agent = lab.agent();
    agent.read_mail();
    agent.shell().connect((WEB, 4000)).unwrap_err();
    assert_eq!(lab.sh("find . | sort"), before);
    agent.end();
    assert_eq!(lab.sh("find . | sort"), before);
}

#[test]
fn sessions_can_start_at_the_same_moment() {
    let lab = Lab::new();
    let script = "taint-agent label private && echo labelled";
    let commands: Vec<_> = (0..6).map(|_| lab.run(&[], &["sh", "-c", script]).start("")).collect();
    commands.into_iter().for_each(|command| assert_eq!(command.wait().success(), "labelled\n"));
}

/// A project's policy can only tighten, and must not be able to keep the guard from starting.
#[test]
fn a_broken_policy_gives_file_line_and_cause_and_a_trusted_one_stops_the_run() {
    let files = [
        ("/etc/taint-agent/policy.toml", 125),
        ("~/.config/taint-agent/policy.toml", 125),
        (".taint-agent.toml", 0),
    ];
    for (file, code) in files {
        let lab = Lab::new();
        let running = lab.session(&["--label", "secret"]);
        let path = lab.write(file, "# A slip of the hand.\n\nrestrikt = []\n");
        let outcome = lab.run(&[], &["touch", "ran"]).finish();
        assert_eq!((outcome.code, fs::exists("ran").unwrap()), (code, code == 0), "{file}");
        let place = format!("{}:3", path.file_name().unwrap().display());
        assert!(outcome.stderr.contains(&place) && outcome.stderr.contains("restrikt"), "{}", outcome.stderr);
        crate::assert_refused(running.connect((WEB, 4000)));
    }
}

#[test]
fn a_policy_file_is_read_with_the_users_rights() {
    for file in ["~/.config/taint-agent/policy.toml", ".taint-agent.toml"] {
        let lab = Lab::new();
        lab.symlink(lab.write_private("/etc/notes", "for root's eyes only\n"), file);
        let error = lab.run(&[], &["true"]).finish().stderr;
        assert!(error.contains("Permission denied") && !error.contains("eyes"), "{error}");
    }
}

#[test]
fn a_flag_that_would_turn_the_hooks_off_is_refused() {
    let lab = Lab::new();
    let run =
        |arguments: &[&str]| lab.run(&["--agent", "claude"], &[&["lab-probe"], arguments].concat()).finish();
    run(&["-p", "what does --bare do?"]).success();
    let flags: [(&[&str], &str); 4] = [
        (&["--bare"], "--bare"),
        (&["-p", "--safe-mode"], "--safe-mode"),
        (&["--managed-settings", r#"{"allowManagedHooksOnly":true}"#], "--managed-settings"),
        (&["--settings", r#"{"disableAllHooks":true}"#], "disableAllHooks"),
    ];
    for (arguments, cause) in flags {
        let outcome = run(arguments);
        assert_eq!(outcome.code, 125, "{arguments:?}");
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn doctor_and_demo_succeed() {
    let lab = Lab::new();
    for subcommand in ["doctor", "demo"] {
        let output = lab.taint_in_mode().arg(subcommand).finish().success();
        assert!(output.to_lowercase().contains("refused"), "{output}");
    }
}

#[test]
fn a_session_starts_while_an_idle_service_is_detaching_its_programs() {
    let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
    let pins = || {
        let folders = fs::read_dir("/sys/fs/bpf").unwrap().flatten();
        folders.flat_map(|folder| fs::read_dir(folder.path())).flatten().flatten().map(|pin| pin.path())
    };
    let first = lab.session(&[]);
    // While these are open, the kernel cannot finish detaching.
    let handles: Vec<_> = pins()
        .map(|pin| open(&pin, OFlag::O_PATH | OFlag::O_CLOEXEC, stat::Mode::empty()).unwrap())
        .collect();
    first.end();
    wait_until("the programs to be unpinned", || pins().next().is_none());

    let second = lab.run(&[], &["echo", "started"]).start("");
    wait_until("the attaching to begin", || pins().next().is_some());
    sleep(Duration::from_millis(500));
    drop(handles);
    assert_eq!(second.wait().success(), "started\n");
}
