//! Finds out what a process that is waiting in an open means to do with the file.

use taint_system::file::{FileId, descriptor_path};
use taint_system::process::Process;
use taint_system::user::User;

/// A command line longer than this many words is not searched for the file's name.
const MOST_ARGUMENTS: usize = 4096;

/// Whether one of the arguments is a name for this very file: `FILE`, `--option=FILE` or `@FILE`.
pub fn arguments_name(process: Process, user: &User, arguments: &[String], file: FileId) -> bool {
    let (Ok(root), Ok(folder)) = (process.follow("root"), process.follow("cwd")) else { return false };
    let as_seen = |name: &str| match name.strip_prefix('/') {
        Some(_) => descriptor_path(&root).join(name.trim_start_matches('/')),
        None => descriptor_path(&folder).join(name),
    };
    let words = arguments.iter().skip(1).take(MOST_ARGUMENTS);
    let names = words
        .flat_map(|word| [Some(word.as_str()), word.rsplit_once(['=', '@']).map(|(_, rest)| rest)])
        .flatten();
    user.with_rights(|| names.into_iter().any(|name| FileId::at(as_seen(name)) == Some(file)))
}

/// fanotify does not give an open's flags, but the waiting thread's registers do. Any call that
/// keeps them in memory, where they could change, counts as reading.
pub fn is_write_only(thread: Process) -> bool {
    // The thread may not have gone to sleep yet.
    let reads = std::iter::repeat_with(|| thread.text("syscall").unwrap_or_default());
    let line = reads.take(1000).find(|line| !line.starts_with("running")).unwrap_or_default();
    let words: Vec<_> = line.split(' ').collect();
    let flags = match words[0].parse() {
        Ok(libc::SYS_openat) => words.get(3),
        #[cfg(target_arch = "x86_64")]
        Ok(libc::SYS_open) => words.get(2),
        _ => None,
    };
    let flags = flags.and_then(|flags| u64::from_str_radix(flags.strip_prefix("0x")?, 16).ok());
    flags.is_some_and(|flags| flags as i32 & libc::O_ACCMODE == libc::O_WRONLY)
}
