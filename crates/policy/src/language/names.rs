//! Refuses names that no call can have, since a rule with one would silently never apply.

use crate::PolicyError;
use crate::call::SHELLS;

const COMMON_TOOLS: [&str; 14] = [
    "Agent",
    "Bash",
    "Edit",
    "Glob",
    "Grep",
    "Monitor",
    "NotebookEdit",
    "PowerShell",
    "Read",
    "SendMessage",
    "Skill",
    "WebFetch",
    "WebSearch",
    "Write",
];

pub fn check_tool(name: &str) -> Result<(), PolicyError> {
    let never = |advice: &str| Err(PolicyError::new(format!("no tool is named `{name:.64}`: {advice}")));
    let lower = name.to_ascii_lowercase();
    // Short names are one letter away from too many real ones.
    let is_near = |known: &&str| {
        known.len() >= 8 && name.len() <= 16 && strsim::osa_distance(&lower, &known.to_ascii_lowercase()) == 1
    };
    if name.contains('(') {
        never("test arguments in a table, such as { command = \"curl\" }")
    } else if name.is_empty()
        || name.contains(".*")
        || !name.chars().all(|c| c.is_alphanumeric() || "*_-.:/".contains(c))
    {
        never("give one name, in which `*` stands for any text, or use `regex`")
    } else if name.contains('*') {
        Ok(())
    } else if lower.strip_prefix("mcp__").is_some_and(|rest| !rest.trim_end_matches('_').contains("__")) {
        never(&format!("for all of a server's tools, write `{:.64}__*`", name.trim_end_matches('_')))
    } else {
        COMMON_TOOLS
            .into_iter()
            .find(is_near)
            .map_or(Ok(()), |near| never(&format!("did you mean `{near}`?")))
    }
}

/// A server's or an operation's name.
pub fn check_part(name: &str) -> Result<(), PolicyError> {
    if name.trim().is_empty() || name.starts_with("mcp__") {
        let cause = format!("`{name:.64}` is no server or operation: a tool's full name goes under `tool`");
        return Err(PolicyError::new(cause));
    }
    Ok(())
}

pub fn check_command(pattern: &str) -> Result<(), PolicyError> {
    if pattern.split_whitespace().next().is_none_or(|program| program.ends_with(":*")) {
        let cause = format!("`{pattern:.64}` names no program: write words, such as \"gh issue view\"");
        return Err(PolicyError::new(cause));
    }
    Ok(())
}

pub fn check_origin(name: &str, is_required: bool) -> Result<(), PolicyError> {
    const WORDS: [&str; 2] = ["prompt", "untrusted"];
    let is_among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    let is_word = name.chars().all(|c| c.is_ascii_lowercase()) || is_among(&WORDS);
    if is_required && is_among(&SHELLS) {
        Err(PolicyError::new(format!("`{name}` prints whatever the model asks, so it vouches for nothing")))
    } else if is_word && !WORDS.contains(&name) && !is_among(&COMMON_TOOLS) {
        Err(PolicyError::unknown("origin", name, WORDS))
    } else {
        check_tool(name)
    }
}
