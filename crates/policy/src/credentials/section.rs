//! The `[credentials]` section of a policy file.

use std::mem::take;

use schemars::JsonSchema;
use serde::Deserialize;

use super::content::Content;
use crate::Destination;
use crate::language::{At, List};
use crate::wildcard::Wildcard;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CredentialSection {
    /// Kinds of credential file.
    pub file: List<FileRule>,
    /// Further owners for a kind that is declared elsewhere.
    pub owner: List<OwnerRule>,
    /// Addresses of services that hand out credentials.
    pub services: At<List<Destination>>,
    /// Names of environment variables that hold a credential, whatever their value looks like.
    pub variables: List<Wildcard>,
    /// Folders that are not searched for credentials: a name, or a path.
    pub skip: List<String>,
    /// Files that tools cannot do without. They stay readable, and their secrets are kept out of pushes and logs.
    pub readable: List<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileRule {
    pub id: At<String>,
    /// File names, wherever they are. `*` stands for any text.
    #[serde(default)]
    pub names: List<Wildcard>,
    /// Files at a fixed place, or all below a folder with `/*`.
    #[serde(default)]
    pub paths: List<String>,
    /// Folders in which a file of any name is this kind if it holds a token or a private key.
    #[serde(default)]
    pub folders: List<String>,
    /// File names that are not this kind after all.
    #[serde(default)]
    pub except: List<Wildcard>,
    /// What the file must hold.
    #[serde(default)]
    pub content: Content,
    /// What it must hold instead if the workspace's repository tracks it.
    pub tracked_content: Option<Content>,
    /// Programs that use the file without showing it.
    #[serde(default)]
    pub owners: List<Wildcard>,
    /// Interpreters whose libraries look at the file unasked. That counts as an owner's use.
    #[serde(default)]
    pub libraries: List<Wildcard>,
    /// Programs that cannot run without the file, and so open it in every state and with no label.
    #[serde(default)]
    pub needed_by: List<Wildcard>,
    /// Options by which an owner is pointed at the file. Naming it otherwise counts as printing it.
    #[serde(default)]
    pub options: List<Wildcard>,
    /// Commands by which an owner prints the credential: "gh auth token".
    #[serde(default)]
    pub prints: List<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnerRule {
    /// The id of a kind of credential file.
    pub of: At<String>,
    pub programs: List<Wildcard>,
}

impl CredentialSection {
    pub fn is_empty(&self) -> bool {
        self.file.is_empty() && self.services.is_empty() && self.variables.is_empty()
    }

    /// Returns whether there were any.
    pub fn drop_owners(&mut self) -> bool {
        let lists =
            self.file.0.iter_mut().flat_map(|it| [&mut it.owners, &mut it.libraries, &mut it.needed_by]);
        let inline: usize = lists.map(|programs| take(programs).len()).sum();
        inline + take(&mut self.owner).len() > 0
    }

    /// Returns whether there were any.
    pub fn drop_exclusions(&mut self) -> bool {
        !take(&mut self.skip).is_empty()
    }
}
