//! Which files, variables and services are credentials, and who may use them.

mod browsers;
mod content;
mod index;
mod names;
mod open;
mod process;
mod section;
mod tokens;
mod values;
mod vendors;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use content::SAMPLE_BYTES;
pub use index::Candidate;
use ipnet::IpNet;
pub use open::{Open, OpenVerdict};
pub(crate) use section::CredentialSection;
pub use tokens::{is_token, secret_values};

use self::content::Content;
use self::index::Index;
use crate::compile::Rank;
use crate::inputs::Places;
use crate::wildcard::{self, Wildcard};
use crate::{Destination, PolicyError, moved};

#[derive(Debug)]
pub struct CredentialRules {
    places: Places,
    /// The environment variables that move stores.
    moved_by: BTreeMap<String, String>,
    /// A task was not granted private data.
    pub(crate) withheld: bool,
    kinds: Vec<Kind>,
    services: Vec<IpNet>,
    variables: Vec<Wildcard>,
    skipped_names: Vec<String>,
    skipped_paths: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    /// The readable files that have their usual name. A project's settings can point a variable at any other.
    never_stray: Vec<PathBuf>,
    /// Built at first use, when every layer is in.
    index: OnceLock<Index>,
}

/// A sort of credential, with its owners.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind(Arc<Description>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Description {
    id: String,
    rank: Rank,
    names: Vec<Wildcard>,
    /// Absolute.
    paths: Vec<Wildcard>,
    /// Those of the paths that only a variable has made this kind's.
    moved: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    except: Vec<Wildcard>,
    content: Content,
    tracked_content: Content,
    owners: Vec<Wildcard>,
    libraries: Vec<Wildcard>,
    needed_by: Vec<Wildcard>,
    options: Vec<Wildcard>,
    prints: Vec<String>,
}

impl Kind {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The programs that may use it without adding `secret`.
    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.0.owners.iter().map(|owner| owner.0.as_str())
    }

    fn excepts(&self, name: &str) -> bool {
        wildcard::any(&self.0.except, name)
    }
}

impl CredentialRules {
    /// The files and folders where credentials are known to be. Where one is a symlink, ask
    /// [`Self::candidate`] about the path through it, not about its target.
    pub fn stores(&self) -> &[PathBuf] {
        &self.index().stores
    }

    /// The folders in which a backup or a stray token may lie beside a store. Their subfolders are not meant.
    pub fn store_folders(&self) -> &[PathBuf] {
        &self.index().store_folders
    }

    /// The files that may hold a token, and that tools cannot do without.
    pub fn readable(&self) -> &[PathBuf] {
        &self.readable
    }

    /// Dependency, cache and version control folders, which are not searched.
    pub fn skips(&self, folder: &Path) -> bool {
        let name = names::file_name(folder.as_os_str().as_bytes());
        self.skipped_names.iter().any(|skipped| skipped.as_bytes() == name)
            || self.skipped_paths.iter().any(|skipped| skipped.as_os_str() == folder.as_os_str())
    }

    /// What an absolute path may be, going by the path alone.
    pub fn candidate(&self, path: &Path) -> Option<Candidate> {
        self.index().candidate(path, &self.places.home)
    }

    /// The names that a credential can have in any folder. `*` stands for any text.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kinds.iter().flat_map(|kind| &kind.0.names).map(|name| name.0.as_str())
    }

    /// The addresses of cloud metadata services.
    pub fn services(&self) -> &[IpNet] {
        &self.services
    }

    /// Whether an environment variable holds a credential.
    pub fn is_token(&self, name: &str, value: &str) -> bool {
        !value.is_empty() && (wildcard::any(&self.variables, name) || tokens::is_token(name, value))
    }

    /// Whether a search by these rules and one by `other` find the same files, of the same kinds.
    pub fn finds_the_same_as(&self, other: &CredentialRules) -> bool {
        self.places.home == other.places.home
            && self.kinds == other.kinds
            && self.skipped_names == other.skipped_names
            && self.skipped_paths == other.skipped_paths
            && self.readable_in_stores().eq(other.readable_in_stores())
    }

    fn readable_in_stores(&self) -> impl Iterator<Item = &PathBuf> {
        let folders = || self.kinds.iter().flat_map(|kind| &kind.0.folders);
        self.never_stray.iter().filter(move |path| folders().any(|folder| path.parent() == Some(folder)))
    }

    /// Each path's usual place, and those that variables have moved it to.
    fn places_of(&self, paths: &[String]) -> Vec<PathBuf> {
        let places = paths.iter().flat_map(|path| {
            let is_usual = !path.starts_with('$') || path.starts_with("$HOME") || path.starts_with("${HOME}");
            moved::elsewhere(path, &self.moved_by).into_iter().chain(is_usual.then(|| path.into()))
        });
        // Pointing a program at `/dev/null` is how its file is switched off.
        places.map(|path| self.places.resolve(path)).filter(|path| path != "/dev/null").collect()
    }

    fn moved_places_of(&self, paths: &[String]) -> Vec<PathBuf> {
        let mut places = self.places_of(paths);
        places.retain(|place| !paths.iter().any(|usual| self.places.resolve(usual) == *place));
        places
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::new(&self.kinds, &self.never_stray))
    }

    pub(crate) fn new(places: Places, moved_by: BTreeMap<String, String>) -> Self {
        CredentialRules {
            places,
            moved_by,
            readable: Vec::new(),
            never_stray: Vec::new(),
            withheld: false,
            kinds: Vec::new(),
            services: Vec::new(),
            variables: Vec::new(),
            skipped_names: Vec::new(),
            skipped_paths: Vec::new(),
            index: OnceLock::new(),
        }
    }

    pub(crate) fn retain(&mut self, stays: impl Fn(&String, Rank) -> bool) {
        self.kinds.retain(|kind| stays(&kind.0.id, kind.0.rank));
    }

    /// Adds a layer's section. Returns what it had no right to change.
    pub(crate) fn extend(
        &mut self,
        section: CredentialSection,
        rank: Rank,
    ) -> Result<Vec<String>, PolicyError> {
        let mut refused = Vec::new();
        let is_outranked = self.kinds.iter().any(|kind| kind.0.rank > rank);
        if !section.readable.is_empty() && is_outranked {
            refused.push("`readable` could hide the administrator's credentials, so it is ignored".into());
        } else {
            let places = self.places_of(&section.readable);
            let has_usual_name = |place: &&PathBuf| {
                section.readable.iter().any(|usual| Path::new(usual).file_name() == place.file_name())
            };
            self.never_stray.extend(places.iter().filter(has_usual_name).cloned());
            self.readable.extend(places);
        }
        if !section.skip.is_empty() && is_outranked {
            refused.push("`skip` could hide the administrator's credentials, so it is ignored".into());
        } else {
            let (paths, names): (Vec<_>, _) = section.skip.0.into_iter().partition(|f| f.contains('/'));
            self.skipped_names.extend(names);
            self.skipped_paths.extend(paths.iter().map(|path| self.places.resolve(path)));
        }
        for rule in section.file.0 {
            if rule.names.is_empty() && rule.paths.is_empty() && rule.folders.is_empty() {
                return Err(PolicyError::new("a credential needs `names` or `paths`").at(rule.id.offset));
            }
            if rule.names.iter().any(|name| name.0.contains('/')) {
                let cause = "a file name holds no `/`: put it under `paths`";
                return Err(PolicyError::new(cause).at(rule.id.offset));
            }
            let paths = self.places_of(&rule.paths).into_iter();
            // With the `/` that ends a moved folder's `from`.
            let folders: Vec<_> = rule.folders.iter().map(|folder| format!("{folder}/")).collect();
            self.kinds.push(Kind(Arc::new(Description {
                id: super::error::one_line(&rule.id),
                rank,
                names: rule.names.0,
                moved: self.moved_places_of(&rule.paths),
                paths: paths.map(|path| Wildcard(path.to_string_lossy().into_owned())).collect(),
                folders: self.places_of(&folders),
                except: rule.except.0,
                content: rule.content,
                tracked_content: rule.tracked_content.unwrap_or(rule.content),
                owners: rule.owners.0,
                libraries: rule.libraries.0,
                needed_by: rule.needed_by.0,
                options: rule.options.0,
                prints: rule.prints.0,
            })));
        }
        for rule in section.owner.0 {
            let Some(found) = self.kinds.iter().position(|kind| kind.id() == *rule.of) else {
                let ids = self.kinds.iter().map(Kind::id);
                return Err(PolicyError::unknown("credential", &rule.of, ids).at(rule.of.offset));
            };
            match Arc::make_mut(&mut self.kinds[found].0) {
                kind if kind.rank <= rank => kind.owners.extend(rule.programs.0),
                kind => refused.push(format!("`{}` is the administrator's, so its owners stay", kind.id)),
            }
        }
        for service in section.services.iter() {
            let Destination::Network { network, port: None } = service else {
                let cause = format!("`{service}` is not an address or a CIDR");
                return Err(PolicyError::new(cause).at(section.services.offset));
            };
            self.services.push(*network);
        }
        self.variables.extend(section.variables.0);
        Ok(refused)
    }
}
