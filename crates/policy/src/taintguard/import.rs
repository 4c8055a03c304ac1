//! Converts a TaintGuard policy (JSON, version 1) to this language.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::format::{File, Matcher, Mode, Predicate, Rule};
use crate::error::one_line;
use crate::language::names::check_tool;
use crate::{Inputs, Layer, LayerKind, Policy, PolicyError};

pub struct Imported {
    pub toml: String,
    /// What could not be carried over, or means something else now.
    pub notes: Vec<String>,
}

pub fn import(json: &str) -> Result<Imported, PolicyError> {
    let file: File = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| PolicyError::new(format!("not a TaintGuard policy: {error}")))?;
    if file.version != 1 {
        return Err(PolicyError::new(format!("version {} is not known; only 1 is", file.version)));
    }
    let settings =
        file.other.keys().filter(|key| !["$schema", "description", "subagents"].contains(&key.as_str()));
    let mut notes: Vec<String> = settings.map(|key| format!("`{key}` has no counterpart")).collect();
    let mut labels: BTreeMap<String, &str> = BTreeMap::new();
    let (mut sources, mut sinks) = (Vec::new(), Vec::new());
    for rule in file.sources.iter().chain(&file.sinks) {
        // Another of its layers may have declared them.
        let used = rule.taints.iter().chain(&rule.when.all_of).chain(&rule.when.any_of);
        labels.extend(used.map(|name| (name.to_lowercase(), "")));
        let mut note = |what: &str| notes.push(format!("rule `{}`: {what}", rule.id));
        let list = if rule.r#match.is_some() { &mut sources } else { &mut sinks };
        list.extend(rule.convert(file.mode, &mut note));
    }
    for (name, label) in &file.labels {
        labels.insert(name.to_lowercase(), label["description"].as_str().unwrap_or_default());
    }
    let audit_only = (file.mode == Some(Mode::Audit)).then_some(true);
    let document = json!({ "audit_only": audit_only, "labels": labels, "source": sources, "sink": sinks });
    let toml = toml::to_string(&given(document)).map_err(|error| PolicyError::new(error.to_string()))?;
    let layer = Layer { kind: LayerKind::User, path: "the converted policy".into(), text: toml.clone() };
    Policy::compile(&Inputs { layers: vec![layer], ..Inputs::default() })?;
    Ok(Imported { toml, notes: notes.iter().map(|note| one_line(note)).collect() })
}

impl Rule {
    fn convert(&self, mode: Option<Mode>, note: &mut dyn FnMut(&str)) -> Option<Value> {
        if self.enabled == Some(false) {
            note(match self.id.contains(':') {
                true => "not switched off, since rules have other ids here: see `disable`",
                false => "left out, since it is switched off",
            });
            return None;
        }
        let mut convert = |what: &str, matcher: &Matcher| {
            matcher.convert().inspect_err(|why| note(&format!("{what} is left out: {why}"))).ok()
        };
        let calls: Vec<Value> =
            self.r#match.iter().chain(&self.block).filter_map(|m| convert("a matcher", m)).collect();
        let except: Vec<Value> = self.except.iter().filter_map(|m| convert("an exception", m)).collect();
        if calls.is_empty() {
            note("left out, since no matcher remains");
            return None;
        }
        if self.r#match.is_some() {
            return Some(given(
                json!({ "id": self.id, "match": calls, "on": self.on, "labels": self.taints }),
            ));
        }
        if self.block.iter().any(|matcher| {
            matcher.tool.exact.iter().chain(matcher.tool.any_of.iter().flatten()).any(|name| name == "Bash")
        }) {
            note("still acts on Bash, which the kernel already holds in a restricted session");
        }
        let action = match self.action.as_deref().unwrap_or("deny") {
            "deny" if mode == Some(Mode::Ask) => "ask",
            action => action,
        };
        Some(given(json!({
            "id": self.id,
            "when": given(json!({ "all_of": self.when.all_of, "any_of": self.when.any_of })),
            "match": calls,
            "except": except,
            "action": action,
            "reason": self.reason.as_ref().or(self.description.as_ref()),
        })))
    }
}

impl Matcher {
    fn convert(&self) -> Result<Value, String> {
        let tool = &self.tool;
        let mut names: Vec<String> = tool.exact.iter().chain(tool.any_of.iter().flatten()).cloned().collect();
        names.extend(tool.prefix.iter().map(|prefix| format!("{prefix}*")));
        names.iter().try_for_each(|name| check_tool(name)).map_err(|error| error.to_string())?;
        let regex = pattern(&tool.regex, &tool.flags)?;
        if names.is_empty() && regex.is_none() {
            return Err("it selects no tool".into());
        }
        let arguments: Vec<Value> =
            self.arguments.iter().map(Predicate::convert).collect::<Result<_, _>>()?;
        Ok(given(json!({ "tool": names, "regex": regex, "arguments": arguments })))
    }
}

impl Predicate {
    fn convert(&self) -> Result<Value, String> {
        let mut test = given(json!({
            "name": self.pointer,
            "matches": pattern(&self.matches, &self.flags)?,
            "not_matches": pattern(&self.not_matches, &self.flags)?,
            "exists": self.exists,
        }));
        match &self.equals {
            Some(value) if toml::Value::try_from(value).is_ok() => test["equals"] = value.clone(),
            None if test.as_object().is_some_and(|keys| keys.len() > 1) => {}
            _ => return Err("TOML cannot express a comparison with null".into()),
        }
        Ok(test)
    }
}

fn pattern(source: &Option<String>, flags: &Option<String>) -> Result<Option<String>, String> {
    let Some(source) = source else {
        return Ok(None);
    };
    let pattern = format!("{}{source}", if flags.is_some() { "(?i)" } else { "" });
    match regex::Regex::new(&pattern) {
        Ok(_) => Ok(Some(pattern)),
        Err(error) => {
            let error = error.to_string();
            let cause = error.rsplit("error: ").next().unwrap_or_default();
            Err(format!("in its regex, {cause}; `server`, `operation` and `not` may do instead"))
        }
    }
}

/// A table without the keys that say nothing.
fn given(mut table: Value) -> Value {
    if let Some(table) = table.as_object_mut() {
        table.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    table
}
