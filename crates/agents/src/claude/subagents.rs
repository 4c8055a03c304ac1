//! Finds the MCP servers that subagents' definitions bring along.

use std::path::{Path, PathBuf};

use serde_json::Value;
use taint_system::file;

use crate::configuration::{LARGEST_FILE, members};

const DEEPEST: usize = 4;

/// Tables of servers, from the Markdown files in `folders` and from the values of `--agents`.
pub fn servers(folders: &[PathBuf], given: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut definitions: Vec<Value> =
        folders.iter().flat_map(|folder| definitions_in(folder, DEEPEST)).collect();
    given.for_each(|agents| definitions.extend(members(&agents).map(|(_, definition)| definition.clone())));
    let tables = |mut definition: Value| match definition.get_mut("mcpServers").map(Value::take) {
        Some(Value::Array(tables)) => tables,
        table => table.into_iter().collect(),
    };
    definitions.into_iter().flat_map(tables).collect()
}

fn definitions_in(folder: &Path, depth: usize) -> Vec<Value> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let definitions = |path: PathBuf| match path.extension() {
        Some(ending) if ending == "md" => front_matter(&path).into_iter().collect(),
        _ if depth > 0 => definitions_in(&path, depth - 1),
        _ => Vec::new(),
    };
    paths.flat_map(definitions).collect()
}

/// Only the servers' key is parsed, since people's descriptions are often no valid YAML.
fn front_matter(path: &Path) -> Option<Value> {
    let text = String::from_utf8(file::read_regular(path, LARGEST_FILE).ok()?).ok()?;
    let (matter, _) = text.trim_start_matches('\u{feff}').strip_prefix("---")?.split_once("\n---")?;
    let mut lines = matter.lines().skip_while(|line| !line.starts_with("mcpServers:"));
    let key = lines.next()?;
    let value: Vec<_> = lines.take_while(|line| !line.starts_with(char::is_alphabetic)).collect();
    serde_yaml_ng::from_str(&format!("{key}\n{}", value.join("\n"))).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn servers_come_from_front_matter_and_from_the_flag() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("team")).unwrap();
        let text = "---\r\ndescription: Use it: often\r\nmcpServers:\r\n- github\r\n- mail:\r\n    command: mail-mcp\r\nmodel: x\r\n---\r\nText";
        std::fs::write(folder.path().join("team/mail.md"), text).unwrap();
        let given = json!({"a": {"mcpServers": [{"web": {"url": "https://web.test"}}]}});
        assert_eq!(
            servers(&[folder.path().into()], [given].into_iter()),
            [
                json!("github"),
                json!({"mail": {"command": "mail-mcp"}}),
                json!({"web": {"url": "https://web.test"}})
            ]
        );
    }
}
