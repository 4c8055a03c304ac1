//! A command in tmux, read and typed at as a person would.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::{CLAUDE_KEY, Finish, Lab, Mode, Outcome, PATIENCE, WORKSPACE};

/// Claude Code takes keys that come together for a paste.
const KEY_PAUSE: Duration = Duration::from_millis(250);

pub struct Terminal<'a> {
    lab: &'a Lab,
    socket: String,
}

impl Lab {
    /// An interactive `claude` that has been through its first-run dialogs: under `run` with these flags, or bare.
    pub fn interactive_claude(&self, flags: Option<&[&str]>) -> Command {
        let state = std::fs::read(self.path("~/.claude.json"))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut state = state.unwrap_or(json!({}));
        state["hasCompletedOnboarding"] = true.into();
        state["customApiKeyResponses"] =
            json!({"approved": [&CLAUDE_KEY[CLAUDE_KEY.len().saturating_sub(20)..]]});
        state["projects"][WORKSPACE]["hasTrustDialogAccepted"] = true.into();
        self.write("~/.claude.json", state.to_string());
        self.write("~/.claude/settings.json", json!({"skipDangerousModePermissionPrompt": true}).to_string());
        self.claude_without_prompt(flags)
    }

    /// `is_run` says that `command` is the lab's `taint-agent run`, which in one mode starts as root.
    pub fn terminal(&self, command: &Command, is_run: bool) -> Terminal<'_> {
        thread_local!(static COUNT: Cell<u32> = const { Cell::new(0) });
        let socket = format!("/run/lab/terminals/{}", COUNT.replace(COUNT.get() + 1));
        self.root_command("mkdir").args(["-p", "-m", "777", "/run/lab/terminals"]).finish().success();
        let mut tmux =
            if is_run && self.mode == Mode::Sudo { self.root_command("tmux") } else { self.command("tmux") };
        tmux.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("LANG", "C.UTF-8");
        tmux.args(["-S", &socket, "new-session", "-d", "-x", "80", "-y", "40", "env", "--"]);
        tmux.arg(command.get_program()).args(command.get_args()).finish().success();
        Terminal { lab: self, socket }
    }
}

impl Terminal<'_> {
    fn tmux(&self, arguments: &[&str]) -> Outcome {
        self.lab.root_command("tmux").args(["-S", &self.socket]).args(arguments).finish()
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"]).stdout
    }

    /// Gives the screen once `is_ready` holds for it.
    #[track_caller]
    pub fn wait(&self, mut is_ready: impl FnMut(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.screen();
            if is_ready(&screen) {
                return screen;
            }
            assert!(start.elapsed() < PATIENCE, "the screen stayed as it is:\n{}", screen.trim_end());
            std::thread::sleep(KEY_PAUSE / 2);
        }
    }

    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        self.wait(|screen| screen.contains(text))
    }

    /// Each is a key by tmux's name for it, or else text.
    pub fn press(&self, keys: &[&str]) {
        for key in keys {
            std::thread::sleep(KEY_PAUSE);
            self.tmux(&["send-keys", key]).success();
        }
    }
}
