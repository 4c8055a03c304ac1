//! Keeps a grant for a project's later sessions, in the user's own policy.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use taint_policy::{Destination, Inputs, Labels, Layer, LayerKind, Policy};

use crate::policy_files::layers;

/// Appends to the user's policy, so that their comments and layout stay, unless that would break it.
pub fn remember(
    home: &Path,
    project: &Path,
    destinations: &[Destination],
    only_labels: Option<&Labels>,
) -> Result<()> {
    let path = taint_system::paths::user_policy(home);
    let mut layers = layers(home, project)?;
    let before = layers
        .extract_if(.., |layer| layer.kind == LayerKind::User)
        .next()
        .map(|layer| layer.text)
        .unwrap_or_default();
    let to = toml::Value::try_from(destinations)?;
    let labels =
        only_labels.map(toml::Value::try_from).transpose()?.map(|labels| format!("only_labels = {labels}\n"));
    let entry = format!(
        "\n[[allow]]\nto = {to}\nproject = {}\n{}",
        toml::Value::try_from(project)?,
        labels.unwrap_or_default()
    );
    if before.contains(&entry) {
        return Ok(());
    }
    layers.push(Layer { kind: LayerKind::User, path: path.clone(), text: before + &entry });
    let policy = Policy::compile(&Inputs {
        home: home.into(),
        workspace: project.into(),
        layers,
        ..Inputs::default()
    });
    let policy =
        policy.with_context(|| format!("cannot add this to your policy, so add it by hand:{entry}"))?;
    ensure!(policy.permits_grants(), "the administrator's policy does not let users grant destinations");
    path.parent().map(fs::create_dir_all).transpose()?;
    let appended = File::options()
        .append(true)
        .create(true)
        .open(&path)
        .and_then(|mut file| file.write_all(entry.as_bytes()));
    appended.with_context(|| format!("cannot write {}", path.display()))
}
