//! What the workspace and the user's settings named before the first label.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use taint_policy::Service;
use taint_system::file::read_regular;
use taint_system::text::digest;
use taint_wire::broker::Front;

use crate::origin::Origin;
use crate::pattern;
use crate::registry::Registries;
use crate::settings::Settings;

const MOST_FOLDERS: usize = 5000;
/// The first label waits for the search.
const SEARCH_TIME: Duration = Duration::from_secs(3);
const LARGEST_FILE: u64 = 64 << 20;
/// These hold what was installed or built, and so no manifest of the project's own.
const SKIPPED: [&str; 7] =
    ["node_modules", "target", "vendor", "venv", "site-packages", "__pycache__", "dist"];

#[derive(Serialize, Deserialize)]
pub struct Project {
    pub registries: Registries,
    pub origin: Option<Origin>,
    pub signing: Option<Signing>,
    /// The local ports that its files name.
    pub ports: BTreeSet<u16>,
    /// The digest of the git settings that logins and authorities come from.
    seal: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Signing {
    /// git's `gpg.format`.
    pub format: String,
    pub key: String,
}

/// What `git config` lists for the workspace, with each section's name in lower case.
pub struct GitSettings(Vec<(String, String)>);

impl GitSettings {
    pub fn read(settings: &Settings) -> Self {
        let listed = settings.git(&["config", "--list", "--null"]).unwrap_or_default();
        Self(
            listed
                .split('\0')
                .filter_map(|entry| entry.split_once('\n'))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    pub(crate) fn section<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a (String, String)> {
        self.0.iter().filter(move |(key, _)| key.starts_with(start))
    }

    fn seal(&self) -> String {
        digest(format!(
            "{:?}",
            ["credential.", "http.", "remote.origin.url", "url."]
                .map(|start| Vec::from_iter(self.section(start)))
        ))
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().rev().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }
}

impl Project {
    pub fn read(settings: &Settings, git: &GitSettings) -> Self {
        let (mut registries, mut ports) = (Registries::new(settings.mirrors()), BTreeSet::new());
        for path in project_files(&settings.workspace) {
            let bytes = read_regular(&path, LARGEST_FILE).unwrap_or_default();
            let (name, text) = (name_of(&path), String::from_utf8_lossy(&bytes));
            registries.read_project_file(&name, &text);
            ports.extend(names_ports(&name).then(|| ports_in(&text)).into_iter().flatten());
        }
        let is_signing = ["commit.gpgsign", "tag.gpgsign"].iter().any(|key| git.get(key) == Some("true"));
        let key = git.get("user.signingkey").or(git.get("user.email").filter(|_| is_signing));
        let signing = key.map(|key| Signing {
            format: git.get("gpg.format").unwrap_or("openpgp").into(),
            key: key.into(),
        });
        Self { registries, origin: Origin::read(settings, git), signing, ports, seal: git.seal() }
    }

    /// Empties git settings that have changed since the first label.
    pub fn vet(&self, git: GitSettings) -> GitSettings {
        if git.seal() == self.seal { git } else { GitSettings(Vec::new()) }
    }

    pub fn keep_only(&mut self, services: &BTreeSet<Service>) {
        self.registries.known.retain(|registry| services.contains(&registry.service));
        self.origin.take_if(|_| !services.contains(&Service::Origin));
        self.signing.take_if(|_| !services.contains(&Service::Signing));
    }

    pub fn fronts(&self) -> BTreeSet<Front> {
        let of_registries = self.registries.known.iter().flat_map(|registry| registry.fronts());
        of_registries.chain(self.origin.iter().flat_map(Origin::fronts)).collect()
    }
}

fn names_ports(file_name: &str) -> bool {
    pattern!(r"^(\.env.*|.*compose.*\.ya?ml|database\.yml|application.*\.(ya?ml|properties)|.*\.config\.[cm]?[jt]s|settings\.py|package\.json)$").is_match(file_name)
}

fn ports_in(text: &str) -> impl Iterator<Item = u16> {
    let naming = pattern!(
        r#"(?i-u)(?:localhost:|127\.0\.0\.1:|port["']?\s*[=: ]\s*["']?)(\d{4,5})\b|\b(\d{4,5}):\d{2,5}\b"#
    );
    let usual = [("postgres", 5432), ("mysql", 3306), ("redis", 6379), ("mongodb", 27017)];
    let implied = usual
        .into_iter()
        .filter(|(scheme, _)| text.contains(&format!("={scheme}")) || text.contains(&format!("=\"{scheme}")))
        .map(|(_, port)| port);
    naming.captures_iter(text).filter_map(|found| found.extract::<1>().1[0].parse().ok()).chain(implied)
}

/// The files in a folder such as `requirements/` count as if they were named after it.
fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_listed =
        name.ends_with(".txt") && path.parent().is_some_and(|folder| folder.ends_with("requirements"));
    if is_listed { format!("requirements-{name}") } else { name.into() }
}

/// The folders nearest the top come first.
fn project_files(workspace: &Path) -> Vec<PathBuf> {
    let (mut folders, mut files) = (VecDeque::from([workspace.to_owned()]), Vec::new());
    let start = Instant::now();
    for _ in (0..MOST_FOLDERS).take_while(|_| start.elapsed() < SEARCH_TIME) {
        let Some(folder) = folders.pop_front() else { break };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let name = name_of(&path);
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.extend((Registries::is_project_file(&name) || names_ports(&name)).then_some(path));
            } else if !SKIPPED.contains(&name.as_str()) && (!name.starts_with('.') || name == ".mvn") {
                folders.push_back(path);
            }
        }
    }
    files
}
