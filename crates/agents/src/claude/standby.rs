//! A second set of hooks, for when the user's own `--settings` are merged with ours.
//!
//! Claude Code drops the whole of `--settings` for one value of the wrong type, and carries on. A
//! plugin's hooks survive that. They answer only when the settings have not loaded.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::settings;
use crate::{Wiring, publish};

/// Is `1` when our settings have loaded.
pub const LOADED_VARIABLE: &str = "TAINT_AGENT_SETTINGS";

pub fn is_needed() -> bool {
    std::env::var_os(LOADED_VARIABLE).is_none_or(|value| value != "1")
}

pub fn plugin_folder(wiring: &Wiring) -> PathBuf {
    wiring.shell.with_file_name("claude-plugin")
}

/// A plugin with only the server that asks the person, for an agent whose command line is not ours to change.
pub fn asker_folder(wiring: &Wiring) -> PathBuf {
    wiring.shell.with_file_name("claude-asker")
}

pub fn write_plugins(wiring: &Wiring) -> Result<()> {
    let (standby, asker) = (plugin_folder(wiring), asker_folder(wiring));
    let files = [
        (&standby, ".claude-plugin", "plugin.json", json!({"name": "taint-agent"})),
        (&standby, "hooks", "hooks.json", json!({"hooks": settings::events(wiring, &["--standby"])})),
        (
            &asker,
            ".claude-plugin",
            "plugin.json",
            json!({"name": "guard", "mcpServers": settings::asker(wiring)}),
        ),
    ];
    for (root, folder, name, content) in files {
        let folder = root.join(folder);
        fs::create_dir_all(&folder)?;
        // Whatever the daemon's umask.
        for path in [root, &folder] {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        publish(&folder.join(name), content)?;
    }
    Ok(())
}
