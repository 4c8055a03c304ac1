//! Codex CLI.

mod arguments;
mod configuration;
mod launcher;
mod payload;
mod settings;
mod trust;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use arguments::Arguments;
use serde_json::Value;
use taint_system::process::Environment;

use crate::event::{Answer, Extent, HookReport};
use crate::profile::Profile;
use crate::setup::{Invocation, Setup};
use crate::{Adapter, Wiring, turns};

static PROFILE: LazyLock<Profile> =
    LazyLock::new(|| Profile::parse(include_str!("../../../../policies/agents/codex.toml")));

pub struct Codex;

impl Adapter for Codex {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn is_program(&self, name: &str) -> bool {
        matches!(name, "codex" | "codex.js")
    }

    fn wire(
        &self,
        arguments: &mut Vec<OsString>,
        environment: &mut Environment,
        wiring: &Wiring,
    ) -> Result<()> {
        settings::wire(arguments, environment, wiring)
    }

    fn managed_file(&self, wiring: &Wiring) -> (PathBuf, String) {
        (settings::REQUIREMENTS.into(), settings::requirements(wiring))
    }

    fn check_hooks(&self, invocation: &Invocation, wiring: &Wiring) -> Result<()> {
        settings::check_hooks(invocation, wiring)
    }

    fn setup(&self, invocation: &Invocation) -> Setup {
        configuration::read(invocation)
    }

    fn is_headless(&self, arguments: &[String], output_is_terminal: bool) -> bool {
        matches!(Arguments::parse(arguments).subcommand, Some("exec" | "e" | "review")) || !output_is_terminal
    }

    fn parse(&self, payload: Value) -> Result<HookReport> {
        payload::parse(payload)
    }

    fn render(&self, event: &str, answer: &Answer) -> Value {
        payload::render(event, answer)
    }

    fn extent(&self, transcript: &Path) -> Result<Extent> {
        turns::extent(&[transcript.into()], |entry| {
            entry["type"] == "response_item"
                && !matches!(entry["payload"]["role"].as_str(), Some("user" | "developer"))
        })
    }
}
