//! Calls that add, remove and rename a folder's entries.

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, FileType, RenameFlags};
use rustix::io::Errno;
use taint_policy::doors::Change;
use taint_wire::supervisor::Step;

use super::resolve::Lookup;
use super::{Node, Passage, check, check_unless, git_settings, masked, restore};
use crate::call::{Call, Outcome, Reply};

const DONE: Outcome = Ok(Reply::Value(0));

/// The folder and name that the arguments at `index` and the next refer to.
fn entry(call: &Call, index: usize) -> Outcome<(Node, Vec<u8>)> {
    Lookup::new(call, call.int(index)).entry(&call.path(index + 1)?)
}

/// The same, for a name that must be free. Programs make folders that exist, and expect to be told so.
fn new_entry(call: &Call, index: usize, change: Change) -> Outcome<(Node, Vec<u8>)> {
    let (folder, name) = entry(call, index)?;
    if folder.child(&name).is_ok() {
        return Err(Errno::EXIST.into());
    }
    check_unless(call, &folder, Some(&name), change, |path| {
        Ok(change == Change::MakeFolder && restore::allows(call, path, Step::MakeFolder)?)
    })?;
    Ok((folder, name))
}

/// `(folder, path, mode)`
pub fn mkdirat(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let (folder, name) = new_entry(call, 0, Change::MakeFolder)?;
    let mode = masked(call, &folder, call.args[2])?;
    call.act(|| rustix::fs::mkdirat(&folder, name, mode))?;
    DONE
}

/// `(folder, path, mode, device)`. A FIFO is made here even in a clean session, to know it later.
pub fn mknodat(call: &Call) -> Outcome {
    let kind = match FileType::from_raw_mode(call.int(2) as u32) {
        FileType::Unknown => FileType::RegularFile,
        kind => kind,
    };
    if call.is_clean() && kind != FileType::Fifo {
        return Ok(Reply::Continue);
    }
    let (folder, name) = new_entry(call, 0, Change::Write)?;
    let _rights = call.borrow_rights_if_clean()?;
    let mut fifos = call.supervisor.files.fifos.lock();
    let _alone = NAMES.lock();
    let mode = masked(call, &folder, call.args[2])?;
    let device = call.int(3) as u32;
    call.act(|| rustix::fs::mknodat(&folder, &name, kind, mode, device.into()))?;
    if kind == FileType::Fifo {
        fifos.insert(folder.child(&name)?.id());
    }
    DONE
}

/// Held from a look at an entry to its use, so that it is still the one that was seen.
static NAMES: Mutex<()> = Mutex::new(());

/// `(folder, path, flags)`
pub fn unlinkat(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let (folder, name) = entry(call, 0)?;
    let _alone = NAMES.lock();
    let (node, flags) = (folder.child(&name)?, AtFlags::from_bits_retain(call.int(2) as u32));
    let has_entries =
        || std::fs::read_dir(node.proc_path()).is_ok_and(|mut entries| entries.next().is_some());
    check_unless(call, &folder, Some(&name), Change::Remove, |path| {
        // Programs try calls that they expect to fail, and go by the error.
        match (node.kind() == FileType::Directory, flags.contains(AtFlags::REMOVEDIR)) {
            (true, false) => Err(Errno::ISDIR.into()),
            (false, true) => Err(Errno::NOTDIR.into()),
            (true, true) if has_entries() => Err(Errno::NOTEMPTY.into()),
            (true, true) => restore::allows(call, path, Step::RemoveFolder),
            (false, false) => restore::allows(call, path, Step::Remove),
        }
    })?;
    call.act(|| rustix::fs::unlinkat(&folder, name, flags))?;
    DONE
}

/// `(target, folder, path)`
pub fn symlinkat(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let (folder, name) = new_entry(call, 1, Change::Plant)?;
    let target = call.path(0)?;
    call.act(|| rustix::fs::symlinkat(target, &folder, name))?;
    DONE
}

/// `(old folder, old path, new folder, new path, flags)`
pub fn linkat(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let (flags, path) = (call.int(4), call.path(1)?);
    if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
        return Err(Errno::INVAL.into());
    }
    let mut lookup = Lookup::new(call, call.int(0));
    lookup.follow = flags & libc::AT_SYMLINK_FOLLOW != 0;
    let by_descriptor = path.is_empty() && flags & libc::AT_EMPTY_PATH != 0;
    let old = if by_descriptor { lookup.start()? } else { lookup.existing(&path)? };
    check(call, &old, None, Change::Move)?;
    // Git links a new object into place, so a plain file may go where a link may not.
    let change = if old.kind() == FileType::RegularFile { Change::Write } else { Change::Plant };
    let (folder, name) = new_entry(call, 2, change)?;
    call.act(|| rustix::fs::linkat(CWD, old.proc_path(), &folder, name, AtFlags::SYMLINK_FOLLOW))?;
    DONE
}

/// `(old folder, old path, new folder, new path, flags)`
pub fn renameat2(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let flags = RenameFlags::from_bits_retain(call.int(4) as u32);
    let ((old_folder, old_name), (new_folder, new_name)) = (entry(call, 0)?, entry(call, 2)?);
    let _alone = NAMES.lock();
    let moved = old_folder.child(&old_name)?;
    check(call, &old_folder, Some(&old_name), Change::Move)?;
    if flags.contains(RenameFlags::EXCHANGE) {
        check(call, &new_folder, Some(&new_name), Change::Move)?;
        check(call, &old_folder, Some(&old_name), Change::Plant)?;
    }
    let is_file = moved.kind() == FileType::RegularFile && !flags.contains(RenameFlags::EXCHANGE);
    let change = if is_file { Change::Replace } else { Change::Plant };
    match check(call, &new_folder, Some(&new_name), change)? {
        Passage::Settings(path) => {
            git_settings::replace(call, &moved, &new_folder, path, flags)?;
            call.act(|| rustix::fs::unlinkat(&old_folder, old_name, AtFlags::empty()))?;
        }
        Passage::Open | Passage::Excused => {
            call.act(|| rustix::fs::renameat_with(&old_folder, old_name, &new_folder, new_name, flags))?
        }
    }
    DONE
}
