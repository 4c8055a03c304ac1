//! `taint-agent review`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use taint_policy::Effect;
use taint_reader::unreviewed::{content_of, hash};
use taint_reader::{commits, git};
use taint_system::process::own_environment;
use taint_system::text::{quoted, visible};
use taint_system::user::User;
use taint_wire::client::Client;
use taint_wire::protocol::Request;
use taint_wire::work::{Unreviewed, fingerprint, summary};

use super::{confirm, say};

/// After this, a diff is longer than it need be.
const DIFF_PATIENCE: Duration = Duration::from_millis(200);
const FILES_AT_ONCE: usize = 128;

#[derive(clap::Args)]
pub struct Options {
    /// Only name the files, and accept nothing
    #[arg(long, conflicts_with = "yes")]
    list: bool,
    /// Accept them without asking
    #[arg(long, short)]
    yes: bool,
}

pub fn run(&Options { list, yes }: &Options, socket: Option<&Path>) -> Result<()> {
    let (mut client, folder) = (Client::connect_or_start(socket)?, std::env::current_dir()?);
    let files: Vec<Unreviewed> = client.call(&Request::Review { folder: folder.clone(), accept: None })?;
    if files.is_empty() {
        return say("Nothing here is unreviewed.");
    }
    User::behind_sudo(&own_environment())?.map(|(user, _)| user.assume()).transpose()?;
    let mut earlier = files.chunks(FILES_AT_ONCE).flat_map(earlier_contents);
    for file in &files {
        let path = file.name.path();
        let note = match Effect::of(&path) {
            Effect::Instructs => " (instructs an agent)",
            Effect::Configures => " (configures an agent)",
            Effect::Runs => " (runs by itself)",
            Effect::None => "",
        };
        let heading = format!("{}{note}", quoted(path.strip_prefix(&folder).unwrap_or(&path).display()));
        say(if list {
            heading
        } else {
            format!("=== {heading}\n{}", diff(file, earlier.next().unwrap_or_default())?)
        })?;
    }
    if list {
        return Ok(());
    }
    if !yes {
        confirm(&format!("Accept {}?", summary(&files, &folder)))?;
    }
    client.call::<Vec<Unreviewed>>(&Request::Review { folder, accept: Some(fingerprint(&files)) })?;
    say("They are reviewed. A session that is running keeps its labels.")
}

/// What each file held in the commit that it is compared with.
fn earlier_contents(files: &[Unreviewed]) -> Vec<Vec<u8>> {
    let paths: Vec<_> = files.iter().map(|file| file.name.path()).collect();
    let placed: Vec<_> =
        files.iter().zip(&paths).map(|(file, path)| (git::top_of(path), file, path)).collect();
    let of_repository = |files: &[(Option<&Path>, &Unreviewed, &PathBuf)]| {
        let top = files[0].0.unwrap_or("/".as_ref());
        // `~` is no name for a commit, whatever references the session has made.
        let names = files.iter().map(|(_, file, path)| {
            (file.before.as_deref().unwrap_or("~"), path.strip_prefix(top).unwrap_or(path))
        });
        commits::contents(top, &names.collect::<Vec<_>>())
    };
    placed.chunk_by(|first, next| first.0 == next.0).flat_map(of_repository).collect()
}

/// Every line of the file starts with a sign or a space, so none can pass for a heading.
fn diff(file: &Unreviewed, old: Vec<u8>) -> Result<String> {
    let path = file.name.path();
    let new = content_of(&path).unwrap_or_default();
    ensure!(
        hash(&new) == file.content,
        "{} has changed meanwhile, so review it again",
        quoted(path.display())
    );
    // Text is shown whatever else it holds, since a shell or a model would pass over that.
    let odd = String::from_utf8_lossy(&new).chars().filter(|&c| c == char::REPLACEMENT_CHARACTER).count();
    if odd > new.len() / 10 && Effect::of(&path) == Effect::None {
        return Ok(format!("It is binary, with {} bytes.\n", new.len()));
    }
    let [old, new] = [old, new]
        .map(|bytes| visible(&String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\t', "    ")));
    let lines = similar::TextDiff::configure()
        .timeout(DIFF_PATIENCE)
        .diff_lines(&old, &new)
        .unified_diff()
        .to_string();
    Ok(if path.is_symlink() { format!("It is a symbolic link.\n{lines}") } else { lines })
}
