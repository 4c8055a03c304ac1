//! The parts of a git repository that run commands later: its hooks and some of its settings.

use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Change, DoorVerdict, TABLE, within};

/// Where an enforcer puts checked settings before they take their name. It is closed like a hook.
pub const GIT_SETTINGS_COPY: &str = "config.taint-agent";

/// A reason to write a protected file anew, with a content that the session did not choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    /// git brings the workspace in line with a commit.
    Checkout,
    /// `cp` copies the workspace's hooks and settings along with the rest.
    Copy,
    /// husky writes its scripts again at each `npm install`.
    Husky,
}

impl Errand {
    /// A program can take any name. This only spares all others a refusal that comes half-way.
    pub fn of(program: &str, path: &Path) -> Option<Self> {
        match program {
            "git" => Some(Self::Checkout),
            "cp" => matches!(part(path), Part::Hook | Part::Settings).then_some(Self::Copy),
            "node" | "bun" | "MainThread" | "node-MainThread" => {
                path.parent()?.ends_with(".husky/_").then_some(Self::Husky)
            }
            _ => None,
        }
    }
}

enum Part {
    /// `.git` itself, or a submodule's or worktree's folder in it.
    Root,
    HookFolder,
    Hook,
    Settings,
    Other,
}

fn part(path: &Path) -> Part {
    let path = path.as_os_str().as_bytes().to_ascii_lowercase();
    let names: Vec<&[u8]> = path.split(|&byte| byte == b'/').collect();
    let Some(root) = names.iter().rposition(|name| *name == b".git") else {
        return Part::Other;
    };
    let inside = &names[root + 1..];
    let nested = matches!(inside, [b"modules" | b"worktrees", ..]);
    match inside {
        [] => Part::Root,
        [.., name] if *name == GIT_SETTINGS_COPY.as_bytes() => Part::Hook,
        // It would send git to another folder for both hooks and settings.
        [b"commondir"] | [b"modules", _, b"commondir"] => Part::Hook,
        _ if inside.len() > 2 && !nested && inside[0] != b"hooks" => Part::Other,
        // A submodule's branches may have any name.
        [b"modules", _, b"refs" | b"logs", b"heads" | b"remotes" | b"tags" | b"refs", ..] => Part::Other,
        [.., b"hooks", name] if name.ends_with(b".sample") => Part::Other,
        [b"hooks"] | [b"modules", _, .., b"hooks"] => Part::HookFolder,
        [b"hooks", ..] | [b"modules", _, .., b"hooks", _] => Part::Hook,
        [b"config" | b"config.worktree"] => Part::Settings,
        [_, _, .., b"config" | b"config.worktree"] => Part::Settings,
        _ if nested => Part::Root,
        _ => Part::Other,
    }
}

pub(super) fn judge(repository: &Path, path: &Path, change: Change) -> DoorVerdict {
    let own = within(path, repository);
    let closed = match (part(path), change) {
        (Part::Settings, Change::Replace) => return DoorVerdict::GitSettings,
        // `git init` tries it, to learn whether the filesystem keeps modes.
        (Part::Settings | Part::Root | Part::HookFolder, Change::SetMode) => false,
        (_, Change::Move | Change::Plant) if within(repository, path) => true,
        // As a file, `.git` names the real folder.
        (Part::Root, _) if within(repository, path) => change != Change::MakeFolder,
        (Part::Root, _) => change == Change::Plant,
        (Part::HookFolder, Change::MakeFolder | Change::Write) | (Part::Other, _) => false,
        (_, Change::Remove) => own,
        _ => true,
    };
    if closed { DoorVerdict::Closed } else { DoorVerdict::Open }
}

/// Whether `new` has a setting that runs a command and that `old` lacks. What does not parse counts as one.
pub fn adds_git_command(old: &[u8], new: &[u8]) -> bool {
    let known = settings(old).unwrap_or_default();
    settings(new).is_none_or(|new| new.iter().any(|it| it.runs_command() && !known.contains(it)))
}

/// The folders that these settings take hooks from.
pub fn git_hook_folders(text: &[u8]) -> Vec<PathBuf> {
    let is_hooks =
        |it: &Setting| it.header.eq_ignore_ascii_case("core") && it.key.eq_ignore_ascii_case("hookspath");
    let path = |it: Setting| {
        String::from_utf8_lossy(&it.value).trim_start_matches(['=', ' ', '\t']).trim_matches('"').into()
    };
    settings(text).unwrap_or_default().into_iter().filter(is_hooks).map(path).collect()
}

#[derive(PartialEq)]
struct Setting {
    /// All that is between the brackets.
    header: String,
    key: String,
    value: Vec<u8>,
}

impl Setting {
    fn runs_command(&self) -> bool {
        let section = self.header.split([' ', '\t', '\r', '.']).next().unwrap_or_default();
        TABLE.git_commands.iter().filter_map(|entry| entry.split_once('.')).any(|(wanted, key)| {
            (wanted == "*" || wanted.eq_ignore_ascii_case(section))
                && (key == "*" || key.eq_ignore_ascii_case(&self.key))
        })
    }
}

/// Splits a file as git-config(1) describes. Values stay as written, quotes and all.
fn settings(text: &[u8]) -> Option<Vec<Setting>> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let is_crlf = |at: usize| text[at..].starts_with(b"\r\n");
    let mut bytes = (0..text.len()).filter(|&at| !is_crlf(at)).map(|at| text[at]).peekable();
    let (mut header, mut found) = (String::new(), Vec::new());
    while let Some(byte) = bytes.next() {
        match byte {
            b' ' | b'\t' | b'\n' => {}
            b'#' | b';' => while bytes.next_if(|&byte| byte != b'\n').is_some() {},
            b'[' => {
                header = String::from_utf8(until(&mut bytes, b"]")?).ok()?;
                // Git would read an escape before the subsection differently.
                let section = header.split('"').next()?;
                let plain = |c: char| c.is_ascii_alphanumeric() || "-. \t".contains(c);
                (section.chars().all(plain) && bytes.next() == Some(b']')).then_some(())?;
            }
            _ if byte.is_ascii_alphabetic() => {
                let mut key = String::from(char::from(byte));
                while let Some(byte) = bytes.next_if(|&b| b.is_ascii_alphanumeric() || b == b'-') {
                    key.push(char::from(byte));
                }
                let value = until(&mut bytes, b"\n#;")?.trim_ascii().to_vec();
                found.push(Setting { header: header.clone(), key, value });
            }
            _ => return None,
        }
    }
    Some(found)
}

/// The bytes before the first of `ends` that is neither quoted nor escaped.
fn until(bytes: &mut Peekable<impl Iterator<Item = u8>>, ends: &[u8]) -> Option<Vec<u8>> {
    let (mut taken, mut quoted) = (Vec::new(), false);
    while let Some(byte) = bytes.next_if(|byte| quoted || !ends.contains(byte)) {
        taken.push(byte);
        match byte {
            b'\n' => return None,
            b'"' => quoted = !quoted,
            b'\\' => taken.push(bytes.next()?),
            _ => {}
        }
    }
    (!quoted).then_some(taken)
}
