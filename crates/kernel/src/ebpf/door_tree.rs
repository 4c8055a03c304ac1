//! Compiles a session's doors into the tree that the security programs walk.
//!
//! Nothing is decided here. Each node holds what the policy says of that path, and of an unnamed
//! one below it.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use taint_ebpf::door::{Door, Step, change};
use taint_enforce::resolved_doors::ResolvedDoors;
use taint_policy::doors::{Change, DoorVerdict, GIT_SETTINGS_COPY};
use taint_rules::{Role, State};
use taint_system::mounts::Mount;

const CHANGES: [(Change, u32); 7] = [
    (Change::Write, change::WRITE),
    (Change::SetMode, change::SET_MODE),
    (Change::MakeFolder, change::MAKE_FOLDER),
    (Change::Remove, change::REMOVE),
    (Change::Move, change::MOVE),
    (Change::Replace, change::REPLACE),
    (Change::Plant, change::PLANT),
];

/// Stand-ins in a path for the steps that match more than one name. No policy names such a file.
const ANY_NAME: &str = "\u{1}";
const ANY_SAMPLE: &str = "\u{1}.sample";
/// Any number of further names, as a submodule's may have.
const ANY_NAMES: &str = "\u{2}";

pub fn kernel_device((major, minor): (u32, u32)) -> u32 {
    major << 20 | minor
}

pub fn user_device(device: u32) -> (u32, u32) {
    (device >> 20, device & 0xf_ffff)
}

pub fn compile(session: u64, doors: &ResolvedDoors, mounts: &[Mount]) -> Vec<(Step, Door)> {
    let parts = repository_parts();
    let own_parts = parts.iter().map(|part| doors.doors.repository.join(part));
    let closed_mounts = mounts
        .iter()
        .map(|mount| mount.point.clone())
        .filter(|point| closed(&doors.around(point), &point.join(ANY_NAME)) != 0);
    let mut paths: Vec<PathBuf> = doors.landmarks().cloned().chain(own_parts).chain(closed_mounts).collect();
    // Where one file has several names, the shortest is the one that the policy means.
    paths.sort_by_key(|path| path.as_os_str().len());

    // For each place in a filesystem, the path by which the policy knows it.
    let mut places = BTreeMap::<(u64, PathBuf), Option<&Path>>::new();
    let mut seen = HashSet::new();
    for path in paths.iter().flat_map(|path| path.ancestors()).filter(|path| seen.insert(path.as_os_str())) {
        let Some((mount, inside)) =
            Mount::holding(mounts, path).and_then(|mount| Some((mount, mount.in_filesystem(path)?)))
        else {
            continue;
        };
        let device = kernel_device(mount.device).into();
        inside.ancestors().for_each(|above| _ = places.entry((device, above.into())).or_default());
        places.entry((device, inside)).or_default().get_or_insert(path);
    }
    let elsewhere = Path::new("/").join(ANY_NAME).join(".git");
    let other_parts: Vec<_> =
        parts.iter().map(|part| (Path::new(".git").join(part), elsewhere.join(part))).collect();
    for (inside, path) in &other_parts {
        let steps =
            inside.ancestors().zip(path.ancestors()).filter(|(inside, _)| !inside.as_os_str().is_empty());
        places.extend(steps.map(|(inside, path)| ((Step::ANYWHERE, inside.into()), Some(path))));
    }

    // What closes a repository's surroundings is added on the walk.
    let mut of_repositories = ResolvedDoors::default();
    of_repositories.doors.repository.clone_from(&doors.doors.repository);
    // In order, so a parent comes before its children.
    let mut tree = BTreeMap::<(u64, &Path), (Step, Door)>::new();
    for ((root, inside), path) in &places {
        let parent = inside.parent().and_then(|parent| tree.get_mut(&(*root, parent))).map(|(_, door)| door);
        let (from, inherited) = parent.as_ref().map_or((*root, 0), |parent| (parent.node, parent.below));
        let name = inside.file_name().unwrap_or(inside.as_os_str());
        let (name, node) = match name.to_str() {
            Some(ANY_NAMES) => (Step::ANY_NAME, from),
            Some(ANY_NAME) => (Step::ANY_NAME, node_id(*root, inside)),
            Some(ANY_SAMPLE) => (Step::ANY_SAMPLE, node_id(*root, inside)),
            _ => (name.as_bytes(), node_id(*root, inside)),
        };
        let mut flags = if *root == Step::ANYWHERE { Door::ADDS } else { 0 };
        if let Some(parent) = parent.filter(|_| name == Step::ANY_NAME || name == Step::ANY_SAMPLE) {
            parent.flags |= Door::HAS_ANY_NAME;
            flags |= if node == from { Door::HAS_ANY_NAME } else { 0 };
        }
        let (here, below) = path.map_or((inherited, inherited), |path| {
            let doors = &if *root == Step::ANYWHERE { &of_repositories } else { doors }.around(path);
            (closed(doors, path), closed(doors, &path.join(ANY_NAME)))
        });
        tree.insert((*root, inside), (Step::new(session, from, name), Door { node, here, below, flags }));
    }
    tree.into_values().collect()
}

/// The paths within `.git` that the policy tells apart.
fn repository_parts() -> Vec<PathBuf> {
    let nested = ["modules", "worktrees"].map(|kind| Path::new(kind).join(ANY_NAME));
    let sample = format!("hooks/{ANY_SAMPLE}");
    let parts = ["config", "config.worktree", "commondir", GIT_SETTINGS_COPY, &sample];
    let folders = nested.iter().map(PathBuf::as_path).chain([Path::new("")]);
    folders
        .flat_map(|folder| parts.map(|part| folder.join(part)))
        .chain([nested[0].join(ANY_NAMES)])
        .collect()
}

/// The same whenever the tree is compiled, so that it can be rewritten in place.
fn node_id(root: u64, inside: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    (root, inside).hash(&mut hasher);
    // Clear of 0, of device numbers and of `ANYWHERE`.
    hasher.finish() >> 2 | 1 << 62
}

fn closed(doors: &ResolvedDoors, path: &Path) -> u64 {
    let mut bits = 0;
    for (change, number) in CHANGES {
        let judge = |state, role| doors.judge(state, role, path, None, change);
        if judge(State::Restricted, Role::Tool) == DoorVerdict::Open {
            continue;
        }
        for (state, role) in [State::Guarded, State::Restricted]
            .into_iter()
            .flat_map(|state| [Role::Tool, Role::Agent, Role::Server].map(|role| (state, role)))
        {
            let bit = |change| Door::bit(change, role, state == State::Restricted);
            bits |= match judge(state, role) {
                DoorVerdict::Open => 0,
                DoorVerdict::Closed => bit(number),
                DoorVerdict::GitSettings => bit(change::REPLACE_UNSEEN),
            };
        }
    }
    bits
}

#[cfg(test)]
mod tests;
