//! Calls that change a file without opening it: its length, mode, owner and extended attributes.

use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use taint_policy::doors::Change;
use taint_wire::supervisor::Step;

use super::resolve::Lookup;
use super::{Node, check_unless, restore, set_id_bits};
use crate::call::{Call, Outcome, Reply};

const LONGEST_NAME: usize = 256;
const LARGEST_VALUE: usize = 64 << 10;

fn change(
    call: &Call,
    kind: Change,
    find: impl FnOnce() -> Outcome<Node>,
    apply: impl FnOnce(&Node) -> Outcome<()>,
) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let node = find()?;
    check_unless(call, &node, None, kind, |path| {
        Ok(kind == Change::SetMode && restore::allows(call, path, Step::SetMode)?)
    })?;
    apply(&node)?;
    Ok(Reply::Value(0))
}

fn by_path(call: &Call, follow: bool) -> Outcome<Node> {
    let mut lookup = Lookup::new(call, libc::AT_FDCWD);
    (lookup.follow, lookup.write) = (follow, true);
    lookup.existing(&call.path(0)?)
}

fn by_descriptor(call: &Call) -> Outcome<Node> {
    match call.int(0) {
        ..0 => Err(Errno::BADF.into()),
        number => Ok(Lookup::new(call, number).start()?),
    }
}

/// `(path, length)`
pub fn truncate(call: &Call) -> Outcome {
    let (files, length) = (&call.supervisor.files, call.args[1]);
    let apply = |node: &Node| match node.kind() {
        FileType::RegularFile => {
            call.act(|| rustix::fs::ftruncate(node.open(files, OFlags::WRONLY)?, length))
        }
        FileType::Directory => Err(Errno::ISDIR.into()),
        _ => Err(Errno::INVAL.into()),
    };
    change(call, Change::Write, || by_path(call, true), apply)
}

fn set_mode(call: &Call, node: &Node, mode: u64) -> Outcome<()> {
    if node.kind() == FileType::Symlink {
        return Err(Errno::OPNOTSUPP.into());
    }
    let mode = mode & 0o7777 & !set_id_bits(call, node.kind() == FileType::Directory);
    Ok(rustix::fs::chmod(node.proc_path(), Mode::from_raw_mode(mode as u32))?)
}

/// `(descriptor, mode)`
pub fn fchmod(call: &Call) -> Outcome {
    change(call, Change::SetMode, || by_descriptor(call), |node| set_mode(call, node, call.args[1]))
}

/// The file that the first two arguments name, with the `AT_` flags in `flags`.
fn by_folder(call: &Call, flags: i32) -> Outcome<Node> {
    let (mut lookup, path) = (Lookup::new(call, call.int(0)), call.path(1)?);
    lookup.follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    let by_descriptor = path.is_empty() && flags & libc::AT_EMPTY_PATH != 0;
    if by_descriptor { Ok(lookup.start()?) } else { lookup.existing(&path) }
}

/// `(folder, path, mode, flags)`
pub fn fchmodat2(call: &Call) -> Outcome {
    change(call, Change::SetMode, || by_folder(call, call.int(3)), |node| set_mode(call, node, call.args[2]))
}

/// The user and the group are the arguments at `index` and the next. -1 leaves one as it is.
fn set_owner(call: &Call, node: &Node, index: usize) -> Outcome<()> {
    let id = |index| Some(call.int(index)).filter(|&id| id != -1).map(i32::cast_unsigned);
    let (user, group) =
        (id(index).map(rustix::fs::Uid::from_raw), id(index + 1).map(rustix::fs::Gid::from_raw));
    Ok(rustix::fs::chownat(node, c"", user, group, rustix::fs::AtFlags::EMPTY_PATH)?)
}

/// Ids from another user namespace mean nothing here, and reach no other user's files.
fn change_owner(call: &Call, find: impl FnOnce() -> Outcome<Node>, index: usize) -> Outcome {
    if !call.task.shares_namespace("user") {
        return Ok(Reply::Continue);
    }
    change(call, Change::SetMode, find, |node| set_owner(call, node, index))
}

/// `(descriptor, user, group)`
pub fn fchown(call: &Call) -> Outcome {
    change_owner(call, || by_descriptor(call), 1)
}

/// `(folder, path, user, group, flags)`
pub fn fchownat(call: &Call) -> Outcome {
    change_owner(call, || by_folder(call, call.int(4)), 2)
}

/// An access list is a mode by another name.
fn set_attribute(call: &Call, node: &Node) -> Outcome<()> {
    let name = call.task.read_string(call.args[1], LONGEST_NAME)?;
    let value = match call.args[3] as usize {
        size @ ..=LARGEST_VALUE => call.task.read(call.args[2], size)?,
        _ => return Err(Errno::TOOBIG.into()),
    };
    Ok(rustix::fs::setxattr(
        node.proc_path(),
        name,
        &value,
        XattrFlags::from_bits_retain(call.int(4) as u32),
    )?)
}

/// `(path, name, value, size, flags)`
pub fn setxattr<const FOLLOW: bool>(call: &Call) -> Outcome {
    change(call, Change::SetMode, || by_path(call, FOLLOW), |node| set_attribute(call, node))
}

/// `(descriptor, name, value, size, flags)`
pub fn fsetxattr(call: &Call) -> Outcome {
    change(call, Change::SetMode, || by_descriptor(call), |node| set_attribute(call, node))
}

fn remove_attribute(call: &Call, node: &Node) -> Outcome<()> {
    Ok(rustix::fs::removexattr(node.proc_path(), call.task.read_string(call.args[1], LONGEST_NAME)?)?)
}

/// `(path, name)`
pub fn removexattr<const FOLLOW: bool>(call: &Call) -> Outcome {
    change(call, Change::SetMode, || by_path(call, FOLLOW), |node| remove_attribute(call, node))
}

/// `(descriptor, name)`
pub fn fremovexattr(call: &Call) -> Outcome {
    change(call, Change::SetMode, || by_descriptor(call), |node| remove_attribute(call, node))
}
