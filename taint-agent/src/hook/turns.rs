//! When a model last spoke, for agents that write to a transcript merely by resuming it.

use std::path::PathBuf;

use serde_json::Value;

use super::parse_json;
use crate::system::file;
use crate::time::Time;

const LARGEST_TRANSCRIPT: u64 = 256 << 20;

/// `is_models` picks the model's entries out of JSON lines. None if any doubt is left.
pub fn last(files: &[PathBuf], is_models: fn(&Value) -> bool) -> Option<Time> {
    let mut last = None;
    for path in files {
        let bytes = file::read_regular(path, LARGEST_TRANSCRIPT).ok()?;
        for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let entry = parse_json(line).ok()?;
            if is_models(&entry) {
                last = last.max(Some(serde_json::from_value(entry["timestamp"].clone()).ok()?));
            }
        }
    }
    last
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
            last(&[file.path().into()], |entry| entry["by"] == "model")
        };
        let time = |day| json!(format!("2026-01-0{day}T00:00:00.000Z"));
        let entries = [("model", 2), ("model", 1), ("agent", 3)];
        let text = entries.map(|(by, day)| json!({"by": by, "timestamp": time(day)}).to_string()).join("\n");
        assert_eq!(read(&text), Some(serde_json::from_value(time(2)).unwrap()));
        assert_eq!(read(&format!("{text}\n{{")), None);
    }
}
