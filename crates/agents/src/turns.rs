//! Counts a model's turns, for agents that write to a transcript merely by resuming it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use taint_system::file;
use taint_system::time::Time;

use crate::event::Extent;
use crate::parse_json;

const LARGEST_TRANSCRIPT: u64 = 256 << 20;

/// `is_models` picks the model's entries out of JSON lines. A turn that was copied to a new file counts once.
pub fn extent(files: &[PathBuf], is_models: fn(&Value) -> bool) -> Result<Extent> {
    let mut turns = BTreeSet::<Time>::new();
    for path in files.iter().filter(|path| path.exists()) {
        let bytes = file::read_regular(path, LARGEST_TRANSCRIPT)?;
        for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let entry = parse_json(line)?;
            if is_models(&entry) {
                turns.insert(serde_json::from_value(entry["timestamp"].clone())?);
            }
        }
    }
    let sizes = turns.first().map(|_| ("turns".into(), turns.len() as u64)).into_iter().collect();
    Ok(Extent { sizes, last_turn: turns.pop_last() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_models_entries_count_and_a_damaged_line_leaves_doubt() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            extent(&[file.path().into()], |entry| entry["by"] == "model")
                .ok()
                .map(|it| (it.sizes["turns"], it.last_turn))
        };
        let time = |day| json!(format!("2026-01-0{day}T00:00:00.000Z"));
        let entries = [("model", 2), ("model", 1), ("model", 1), ("agent", 3)];
        let text = entries.map(|(by, day)| json!({"by": by, "timestamp": time(day)}).to_string()).join("\n");
        assert_eq!(read(&text), Some((2, serde_json::from_value(time(2)).ok())));
        assert_eq!(read(&format!("{text}\n{{")), None);
    }
}
