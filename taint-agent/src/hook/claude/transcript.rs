//! What a Claude Code transcript shows that the model has taken in.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::flag_values;
use crate::hook::event::{Call, Past, strings};
use crate::session::notice::labels_in;
use crate::system::file::Handle;

const LARGEST_TRANSCRIPT: u64 = 1 << 30;

pub fn read(transcript: &Path, arguments: &[String], each: &mut dyn FnMut(Past)) -> Result<()> {
    // A fork's own file is not written until its first turn, so its parent's has to do.
    let parent = ["--resume", "-r"].into_iter().find_map(|flag| flag_values(arguments, flag).next());
    let parent = parent.map(|id| transcript.with_file_name(id).with_extension("jsonl"));
    let main = Some(transcript.to_owned())
        .filter(|own| own.exists())
        .or(parent)
        .context("there is no transcript")?;
    each(Past::Conversation(main.file_stem().unwrap_or_default().to_string_lossy().into()));
    let subagents = std::fs::read_dir(main.with_extension("").join("subagents"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let files: Vec<PathBuf> = subagents
        .filter(|path| path.extension().is_some_and(|ending| ending == "jsonl"))
        .chain([main])
        .collect();
    files.iter().try_for_each(|path| read_file(path, each))
}

fn read_file(path: &Path, each: &mut dyn FnMut(Past)) -> Result<()> {
    let handle = Handle::new(path)?;
    ensure!(
        (1..=LARGEST_TRANSCRIPT).contains(&handle.metadata.len()),
        "the transcript is empty or too large"
    );
    for line in BufReader::new(handle.open()?.take(LARGEST_TRANSCRIPT)).lines() {
        let entry = crate::hook::parse_json(line?.as_bytes())?;
        serde_json::from_value(entry["timestamp"].clone())
            .into_iter()
            .for_each(|time| each(Past::Time(time)));
        strings(&entry).flat_map(labels_in).for_each(|label| each(Past::Label(label)));
        let content = &entry["message"]["content"];
        if let Some(prompt) = content.as_str().filter(|_| entry["type"] == "user") {
            each(Past::Prompt(prompt.into()));
        }
        for block in content.as_array().into_iter().flatten().filter(|block| block["type"] == "tool_use") {
            let text = |name: &str| block.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
            each(Past::Call(Call { id: text("id"), name: text("name"), input: block["input"].clone() }));
        }
    }
    Ok(())
}
