//! Lets git rewrite a repository's settings, as long as they gain no command.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use taint_policy::doors::{GIT_SETTINGS_COPY, adds_git_command};
use taint_wire::refusal::Target;

use super::Node;
use crate::call::{Call, Outcome};

const LARGEST: u64 = 16 << 20;

/// The caller may still hold `draft` open, so what takes the name is a copy of what was judged.
pub fn replace(call: &Call, draft: &Node, folder: &Node, path: PathBuf, flags: RenameFlags) -> Outcome<()> {
    let name = path.file_name().unwrap_or_default().as_bytes().to_vec();
    let old = folder.child(&name).and_then(|old| read(call, &old)).unwrap_or_default();
    let new = read(call, draft)?;
    // A copy of a credential would be an ordinary file.
    if adds_git_command(&old, &new) || draft.file_id().is_in(&call.supervisor.credentials.read()) {
        call.refuse(Target::Write { path })?;
    }
    // No process of the session can write, link or move this name either.
    let copy = GIT_SETTINGS_COPY;
    let mode = Mode::from_raw_mode(u32::from(draft.stat.stx_mode) & 0o666);
    let flags_of_copy = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(call.act(|| rustix::fs::openat(folder, copy, flags_of_copy, mode))?);
    let placed = file
        .write_all(&new)
        .map_err(from_io)
        .and_then(|()| rustix::fs::renameat_with(folder, copy, folder, name, flags));
    if placed.is_err() {
        rustix::fs::unlinkat(folder, copy, AtFlags::empty())?;
    }
    Ok(placed?)
}

fn read(call: &Call, node: &Node) -> Result<Vec<u8>, Errno> {
    if node.kind() != FileType::RegularFile {
        return Err(Errno::INVAL);
    }
    let (file, mut bytes) = (node.open(&call.supervisor.files, OFlags::RDONLY)?, Vec::new());
    let length = File::from(file).take(LARGEST).read_to_end(&mut bytes).map_err(from_io)?;
    if length as u64 == LARGEST { Err(Errno::FBIG) } else { Ok(bytes) }
}

fn from_io(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
