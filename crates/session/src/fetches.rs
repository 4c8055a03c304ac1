//! Labels a session by the programs that the kernel has seen reach the outside.

use std::path::Path;

use anyhow::Result;
use taint_agents::Agent;
use taint_agents::claude::shell::is_for_hook;
use taint_agents::event::UNREPORTED_END;
use taint_policy::Label;
use taint_store::labels::Durability;
use taint_system::process::{Process, program_name};
use taint_system::text::quoted;
use taint_system::time::Time;
use taint_wire::session::Source;

use crate::roles::AGENTS_HELPERS;
use crate::{Live, Session};

const INTERPRETERS: [&str; 12] =
    ["bash", "bun", "dash", "deno", "java", "node", "perl", "php", "python", "ruby", "sh", "zsh"];
const CODE_ENDINGS: [&str; 6] = [".cjs", ".js", ".mjs", ".py", ".rb", ".ts"];
/// After these comes the program itself. `-` stands for standard input.
const INLINE: [&str; 7] = ["-", "-c", "-e", "-p", "-r", "--eval", "eval"];

impl Session {
    /// With no hook layer there is no model to read what was fetched.
    pub(crate) fn watches_fetches(&self, live: &Live) -> bool {
        (self.info.agent.is_some() || live.is_heard) && !live.history.labels().contains(&Label::UNTRUSTED)
    }

    /// The labels wait for the next hook event, so that the command can finish. No text reaches the model sooner.
    pub fn saw_fetch(&self, process: Process, arguments: &[String]) -> Result<()> {
        // git leaves the connection to a helper.
        let git = || process.ancestors().skip(1).take(3).filter(|it| it.name() == "git").last();
        let is_gits = arguments.first().is_some_and(|it| program_name(it).starts_with("git-remote-"));
        let arguments = is_gits.then(git).flatten().map_or_else(|| arguments.into(), Process::arguments);
        let name = arguments.first().map_or("", |first| program_name(first));
        let own_program = self.own_program(process, &arguments);
        let live = &mut *self.live.lock();
        let fired = self.policy().fired_by_connection(&arguments, own_program, &live.memory);
        let from = format!("{} reaching the outside", quoted(live.redactor.redact_name(name)));
        let mut sources = Source::of_rules(fired, &from);
        let known =
            live.history.sources.iter().chain(live.history.pending.get(UNREPORTED_END).into_iter().flatten());
        sources.retain(|source| known.clone().all(|known| known.label != source.label));
        if sources.is_empty() || self.is_agents_errand(live, process, name) {
            return Ok(());
        }
        live.history.pending.entry(UNREPORTED_END.into()).or_default().extend(sources);
        self.store(live, Durability::Crash)
    }

    /// Whether Claude Code has started it for itself or for one of the user's hooks, such as a notification.
    fn is_agents_errand(&self, live: &Live, process: Process, name: &str) -> bool {
        self.info.agent == Some(Agent::Claude)
            && (process.environment().is_ok_and(|environment| is_for_hook(&environment))
                || process.ancestors().any(|ancestor| live.launches.is_helper(ancestor))
                || !process.is_alive() && AGENTS_HELPERS.contains(&name))
    }

    /// The name of what the process runs, if this session has written that.
    fn own_program<'a>(&self, process: Process, arguments: &'a [String]) -> Option<&'a str> {
        let (first, rest) = arguments.split_first()?;
        // One that has ended leaves only its arguments to go by.
        let (folder, executable) = (process.path("cwd").read_link().ok(), process.executable());
        let is_installed = |path: &Path| {
            path.ancestors().any(|it| {
                self.policy().credentials().skips(it)
                    || self.info.user.with_rights(|| it.join("pyvenv.cfg").exists())
            })
        };
        let is_new = |name: &Path| {
            let path = folder.as_ref().unwrap_or(&self.info.inputs.workspace).join(name);
            let file = self.info.user.with_rights(|| path.metadata()).ok().filter(|file| file.is_file())?;
            Some(Time::of_change(&file) >= self.info.started.on_disk() && !is_installed(&path))
        };
        let family = program_name(first).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        if !INTERPRETERS.contains(&family) {
            let is_own = is_new(&executable).or_else(|| is_new(first.as_ref()));
            return is_own.unwrap_or(first.starts_with('.')).then(|| program_name(first));
        }
        // A test runner or a module loader is installed, and runs what follows it.
        let is_own_code = |word: &&String| {
            CODE_ENDINGS.iter().any(|ending| word.ends_with(ending)) && is_new(word.as_ref()) == Some(true)
        };
        for (at, word) in rest.iter().enumerate() {
            let later = || rest[at + 1..].iter().find(is_own_code).map(|word| program_name(word));
            match is_new(word.as_ref()) {
                _ if INLINE.contains(&word.as_str()) => return Some("program"),
                Some(true) => return Some(program_name(word)),
                None if word == "-m"
                    && is_new(format!("{}.py", rest.get(at + 1)?.replace('.', "/")).as_ref())
                        == Some(true) =>
                {
                    return Some("module");
                }
                None if !["-m", "-cp", "-classpath"].contains(&word.as_str()) => {}
                _ => return later(),
            }
        }
        (folder.is_none() || rest.iter().all(|word| word.starts_with('-'))).then_some("program")
    }
}
