//! What a Claude Code transcript shows that the model has taken in.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use taint_system::file::Handle;

use super::flag_values;
use crate::event::{Call, Extent, Past, strings};
use crate::notice::labels_in;

const LARGEST_TRANSCRIPT: u64 = 1 << 30;

pub fn read(
    transcript: &Path,
    arguments: &[String],
    known: &Extent,
    each: &mut dyn FnMut(Past),
) -> Result<()> {
    // A fork's own file is not written until its first turn, so its parent's has to do.
    let parent = ["--resume", "-r"].into_iter().find_map(|flag| flag_values(arguments, flag).next());
    let parent = parent.map(|id| transcript.with_file_name(id).with_extension("jsonl"));
    let main = Some(transcript.to_owned())
        .filter(|own| own.exists())
        .or(parent)
        .context("there is no transcript")?;
    each(Past::Conversation(main.file_stem().unwrap_or_default().to_string_lossy().into()));
    let read_part =
        |path: &PathBuf| read_file(path, known.sizes.get(&name_of(path)).copied().unwrap_or(0), each);
    parts(&main).iter().try_for_each(read_part)
}

/// The length of each of its files.
pub fn extent(transcript: &Path) -> Extent {
    let mut extent = Extent::default();
    for path in parts(transcript) {
        if let Some(file) = path.metadata().ok().filter(|file| file.len() > 0) {
            extent.sizes.insert(name_of(&path), file.len());
            extent.last_turn = extent.last_turn.max(file.modified().ok().map(Into::into));
        }
    }
    extent
}

/// The subagents' files, and then the conversation's own.
fn parts(main: &Path) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(main.with_extension("").join("subagents")).into_iter().flatten().flatten();
    let subagents = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "jsonl"));
    subagents.chain([main.to_owned()]).collect()
}

fn name_of(part: &Path) -> String {
    part.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Reads from `start`, unless the file has since been written anew and no line begins there.
fn read_file(path: &Path, start: u64, each: &mut dyn FnMut(Past)) -> Result<()> {
    let handle = Handle::new(path)?;
    ensure!(
        (1..=LARGEST_TRANSCRIPT).contains(&handle.metadata.len()),
        "the transcript is empty or too large"
    );
    let mut file = handle.open()?;
    let mut before = [0];
    let is_line_start = file.read_exact_at(&mut before, start.saturating_sub(1)).is_ok() && before == *b"\n";
    file.seek(SeekFrom::Start(if is_line_start { start } else { 0 }))?;
    for line in BufReader::new(file.take(LARGEST_TRANSCRIPT)).lines() {
        let entry = crate::parse_json(line?.as_bytes())?;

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
