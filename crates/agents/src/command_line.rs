//! Tells an agent by the command line of its process.

use std::path::Path;

use taint_system::process::{Process, program_name};

use crate::{Agent, flags};

const INTERPRETERS: [&str; 2] = ["bun", "node"];
/// Parts of the path of a program that is not named for its agent.
const PLACES: [(&str, Agent); 4] = [
    ("/claude/versions/", Agent::Claude),
    ("/@anthropic-ai/claude-code/cli.js", Agent::Claude),
    ("/@anthropic-ai/claude-agent-sdk/cli.js", Agent::Claude),
    ("/@google/gemini-cli/dist/index.js", Agent::Gemini),
];
const FLAGS_THAT_ONLY_PRINT: [&str; 5] = ["--help", "--version", "-V", "-h", "-v"];

pub struct CommandLine {
    pub agent: Agent,
    /// From the agent's own program on, so without an interpreter and its options.
    pub arguments: Vec<String>,
    /// An interpreter runs it, and it may only be the launcher of the real process.
    pub is_script: bool,
}

impl CommandLine {
    pub fn parse(words: &[String]) -> Option<Self> {
        let is_script = INTERPRETERS.contains(&program_name(words.first()?));
        let place = (usize::from(is_script)..words.len()).find(|&place| !words[place].starts_with('-'))?;
        let agent = agent_at(&words[place]).filter(|_| is_script || place == 0)?;
        Some(Self { agent, arguments: words[place..].into(), is_script })
    }

    pub fn of(process: Process) -> Option<Self> {
        Self::parse(&process.arguments())
    }

    /// Whether it may lead to tool calls, unlike `--version` or `mcp list`.
    pub fn converses(&self) -> bool {
        !self.arguments.get(1).is_some_and(|word| self.agent.profile().errands.contains(word))
            && !flags(&self.arguments).any(|flag| FLAGS_THAT_ONLY_PRINT.contains(&flag.as_str()))
    }
}

/// Whether a script with an agent's name is that agent's, by its package. Other programs are called `gemini` too.
pub fn is_vendors(script: &Path) -> bool {
    crate::version_of(&[script.display().to_string()], &Default::default()).is_some()
}

/// Such a process runs whatever script it likes, under any title.
pub fn is_interpreter(program: &Path) -> bool {
    INTERPRETERS.iter().any(|name| program_name(&program.to_string_lossy()).starts_with(name))
}

fn agent_at(program: &str) -> Option<Agent> {
    let placed = || PLACES.iter().find(|(place, _)| program.contains(place)).map(|(_, agent)| *agent);
    Agent::started_by(program).or_else(placed)
}

/// Whether `process` runs `agent`, whatever title it has given itself.
pub fn runs(process: Process, agent: Agent) -> bool {
    let by_file = |file: &Path| agent_at(&file.to_string_lossy());
    CommandLine::of(process).map(|line| line.agent).or_else(|| by_file(&process.executable())) == Some(agent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conversing(line: &str) -> Option<Agent> {
        CommandLine::parse(&shlex::split(line).unwrap()).filter(CommandLine::converses).map(|line| line.agent)
    }

    #[test]
    fn an_agent_is_known_however_it_is_installed_but_not_on_an_errand() {
        for (line, agent) in [
            ("claude -p 'mcp --help'", Agent::Claude),
            ("/home/u/.local/share/claude/versions/2.1.358", Agent::Claude),
            ("node /lib/node_modules/@anthropic-ai/claude-code/cli.js -- -h", Agent::Claude),
            ("/usr/bin/node --max-old-space-size=1 /usr/bin/gemini", Agent::Gemini),
            ("/vendor/bin/codex exec", Agent::Codex),
        ] {
            assert_eq!(conversing(line), Some(agent), "{line}");
        }
        for line in
            ["", "node", "node app.js claude", "-bash claude", "rg claude", "claude mcp list", "codex -V"]
        {
            assert_eq!(conversing(line), None, "{line}");
        }
    }
}
