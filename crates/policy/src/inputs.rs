//! Everything that a policy is compiled from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Destination;

/// The built-in rules, from the looser to the tighter.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    /// Restrict once private data and untrusted text meet, or a secret is read.
    Trifecta,
    /// Restrict at the first label.
    Strict,
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Preset::Trifecta => "trifecta",
            Preset::Strict => "strict",
        })
    }
}

/// Whose file a layer is, in the order in which layers apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayerKind {
    Administrator,
    User,
    /// `--policy FILE`
    Flag,
    /// `--task FILE`
    Task,
    Project,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layer {
    pub kind: LayerKind,
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inputs {
    /// `--preset`
    pub preset: Option<Preset>,
    /// Nobody is there to answer a prompt.
    pub headless: bool,
    /// `--audit-only`
    pub audit_only: bool,
    /// `--allow`
    pub allow: Vec<Destination>,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub layers: Vec<Layer>,
    /// The environment variables that move credential stores, such as `KUBECONFIG`.
    #[serde(default)]
    pub moved_by: BTreeMap<String, String>,
}

/// The two folders against which paths in policies and tool calls are read.
#[derive(Clone, Debug)]
pub(crate) struct Places {
    pub home: PathBuf,
    pub workspace: PathBuf,
}

impl Places {
    /// Makes a path absolute by its text alone: `~` is the home, and the rest starts at the workspace.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home).ok());
        let joined = match in_home {
            Some(rest) => self.home.join(rest),
            None => self.workspace.join(path),
        };
        tidy(&joined)
    }
}

/// Takes `.` and `..` out of a path by its text alone.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::ParentDir => _ = tidy.pop(),
            other => tidy.push(other),
        }
    }
    tidy
}
