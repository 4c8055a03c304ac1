//! Finds and reads the policy files. The caller decides with whose rights.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use taint_policy::{Layer, LayerKind};
use taint_system::file;
use taint_system::paths::user_policy;

const ADMINISTRATOR_POLICY: &str = "/etc/taint-agent/policy.toml";
const ADMINISTRATOR_FOLDER: &str = "/etc/taint-agent/policy.d";
pub const PROJECT_POLICY: &str = ".taint-agent.toml";

const LARGEST_POLICY: u64 = 4 << 20;

/// The top of the repository around `folder`, or else the folder. A home that is itself a
/// repository is not every folder's workspace.
pub fn workspace(folder: &Path, home: &Path) -> PathBuf {
    let below_home = folder.ancestors().take_while(|ancestor| !home.starts_with(ancestor));
    below_home.into_iter().find(|ancestor| ancestor.join(".git").exists()).unwrap_or(folder).to_owned()
}

/// The layers that exist. A project's file that cannot be read is left out with a warning, since
/// it could only have tightened, and a repository must not be able to keep the guard from starting.
pub fn layers(home: &Path, workspace: &Path) -> Result<Vec<Layer>> {
    Ok(layers_and_warnings(home, workspace)?.0)
}

pub fn layers_and_warnings(home: &Path, workspace: &Path) -> Result<(Vec<Layer>, Vec<String>)> {
    let (mut layers, mut warnings) = (administrators_layers()?, Vec::new());
    for (kind, top, path) in [
        (LayerKind::User, home, user_policy(home)),
        (LayerKind::Project, workspace, workspace.join(PROJECT_POLICY)),
    ] {
        // Someone who may not look into the home has no policy there.
        let is_shut =
            top.join(".").metadata().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        match if is_shut { Ok(None) } else { standing_layer(kind, &path) } {
            Ok(layer) => layers.extend(layer),
            Err(error) if kind == LayerKind::Project => {
                warnings.push(format!("ignoring the project's policy: {error:#}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok((layers, warnings))
}

/// `policy.toml`, and then the files of `policy.d` by name.
pub fn administrators_layers() -> Result<Vec<Layer>> {
    let folder = Path::new(ADMINISTRATOR_FOLDER);
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => Vec::new(),
        listed => listed.with_context(|| format!("cannot read {ADMINISTRATOR_FOLDER}"))?,
    };
    ensure!(
        paths.is_empty() || folder.metadata()?.mode() & 0o002 == 0,
        "anyone can add to {ADMINISTRATOR_FOLDER}: run `chmod o-w` on it"
    );
    // An editor's lock and backup files are no policy.
    let is_hidden =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "toml") && !is_hidden(path));
    paths.sort();
    paths.insert(0, ADMINISTRATOR_POLICY.into());
    paths.iter().filter_map(|path| standing_layer(LayerKind::Administrator, path).transpose()).collect()
}

/// `None` only if nothing is there. A link that leads nowhere was meant to lead to a policy.
fn standing_layer(kind: LayerKind, path: &Path) -> Result<Option<Layer>> {
    let metadata = match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return match path.ancestors().find(|name| name.is_symlink() && !name.exists()) {
                Some(link) => {
                    bail!("cannot read {}: the link {} leads nowhere", path.display(), link.display())
                }
                None => Ok(None),
            };
        }
        metadata => metadata.with_context(|| format!("cannot read {}", path.display()))?,
    };
    ensure!(
        kind == LayerKind::Project || metadata.mode() & 0o002 == 0,
        "{0} can be changed by anyone: run `chmod o-w {0}`",
        path.display()
    );
    decode(kind, path, file::read_regular(path, LARGEST_POLICY)?).map(Some)
}

/// A file that was named on the command line, which may be a pipe.
pub fn layer(kind: LayerKind, path: impl AsRef<Path>) -> Result<Layer> {
    let path = path.as_ref();
    let bytes = std::fs::File::open(path)
        .map_err(Into::into)
        .and_then(|opened| file::read_bounded(opened, LARGEST_POLICY));
    decode(
        kind,
        &std::path::absolute(path)?,
        bytes.with_context(|| format!("cannot read {}", path.display()))?,
    )
}

fn decode(kind: LayerKind, path: &Path, bytes: Vec<u8>) -> Result<Layer> {
    let text = String::from_utf8(bytes)
        .with_context(|| format!("{} is not UTF-8, which TOML requires", path.display()))?;
    Ok(Layer { kind, path: path.to_owned(), text })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_leads_to_no_policy_is_an_error() {
        let folder = std::env::temp_dir().join(format!("taint-agent-config-{}", file::random_name()));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("real"), "").unwrap();
        for (link, target) in [("good", "real"), ("dangling", "gone"), ("loop", "loop")] {
            symlink(target, folder.join(link)).unwrap();
        }
        let found =
            |name| standing_layer(LayerKind::User, &folder.join(name)).ok().map(|layer| layer.is_some());
        let usable = ["good", "gone", "gone/policy.toml"].map(found);
        let broken = ["dangling", "dangling/policy.toml", "loop", "loop/policy.toml"].map(found);
        fs::remove_dir_all(&folder).unwrap();
        assert_eq!(usable, [Some(true), Some(false), Some(false)]);
        assert_eq!(broken, [None; 4]);
    }
}
