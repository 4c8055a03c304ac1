//! What a server showed when it was reviewed, and how that differs from what it shows now.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;
use taint_system::text;

/// All that a server tells the model before any call.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub instructions: Option<Value>,
    tools: BTreeMap<String, Pin>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pin {
    sha256: String,
    /// Kept for the next diff.
    definition: Value,
}

/// Covers the whole definition, since any field may be shown to the model. Key order does not count.
fn digest(definition: &Value) -> String {
    let mut sorted = definition.clone();
    sorted.sort_all_objects();
    text::digest(sorted.to_string())
}

pub(crate) fn name(definition: &Value) -> &str {
    definition["name"].as_str().unwrap_or_default()
}

impl Catalogue {
    pub(crate) fn new(instructions: Option<Value>, tools: Vec<Value>) -> Self {
        let pin = |definition: Value| {
            (name(&definition).to_owned(), Pin { sha256: digest(&definition), definition })
        };
        Catalogue { instructions, tools: tools.into_iter().map(pin).collect() }
    }

    pub fn tool_count(&self) -> usize {
        self.tools.len()
    }

    pub(crate) fn has(&self, definition: &Value) -> bool {
        self.tools.get(name(definition)).is_some_and(|pin| pin.sha256 == digest(definition))
    }

    /// A unified diff, in full and with nothing invisible in it.
    pub fn changes_since(&self, pinned: &Catalogue) -> String {
        let (old, new) = (pinned.for_review(), self.for_review());
        TextDiff::from_lines(&old, &new).unified_diff().header("pinned", "now").to_string()
    }

    fn for_review(&self) -> String {
        let instructions = self.instructions.iter().map(|text| ("instructions".to_owned(), text));
        let tools = self.tools.iter().map(|(name, pin)| (format!("tool {name:?}"), &pin.definition));
        let sections = instructions.chain(tools).map(|(title, value)| format!("{title}: {value:#}\n"));
        text::visible(&sections.collect::<String>())
    }
}

/// Beside the user's policy, where a session with a label cannot write.
pub struct PinFile(PathBuf);

impl PinFile {
    /// Without a name, a server is known by its command line.
    pub fn new(home: &Path, name: Option<&str>, command: &[String]) -> Result<Self> {
        let name = name.map_or_else(|| text::digest(command.join("\0"))[..16].to_owned(), str::to_owned);
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        ensure!(
            (1..=64).contains(&name.len()) && name.chars().all(allowed),
            "a server's name has 1 to 64 letters, digits, `-` or `_`"
        );
        Ok(PinFile(taint_system::paths::user_policy(home).with_file_name("pins").join(name + ".json")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Empty if the server was never pinned.
    pub fn read(&self) -> Result<Catalogue> {
        let describe = || format!("cannot read the pins in {}", self.0.display());
        match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Catalogue::default()),
            bytes => serde_json::from_slice(&bytes.with_context(describe)?).with_context(describe),
        }
    }

    pub fn write(&self, catalogue: &Catalogue) -> Result<()> {
        let (draft, json) = (self.0.with_extension("new"), serde_json::to_string_pretty(catalogue)?);
        fs::create_dir_all(self.0.with_file_name(""))
            .and_then(|()| fs::write(&draft, json))
            .and_then(|()| fs::rename(&draft, &self.0))
            .with_context(|| format!("cannot write {}", self.0.display()))
    }
}
