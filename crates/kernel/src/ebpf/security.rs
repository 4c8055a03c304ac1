//! Loads the security programs as `fmod_ret`, which aya has no type for.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use aya_obj::{Object, ProgramSection};

use super::btf::Btf;
use super::programs::{OBJECT, Programs, on_each_core, verifier_error};
use super::{preemption, syscall};

/// Each hook, and how many arguments its `security_` function had when the program was written.
/// A kernel that has changed one may have moved the others. The smallest program is first, since
/// some kernels refuse them all.
const HOOKS: [(&str, &[usize]); 28] = [
    ("task_alloc", &[2]),
    ("bpf", &[3, 4]),
    ("capable", &[4]),
    ("file_ioctl", &[3]),
    ("file_ioctl_compat", &[3]),
    ("file_open", &[1]),
    ("file_permission", &[2]),
    ("inode_create", &[3]),
    ("inode_link", &[3]),
    ("inode_mkdir", &[3]),
    ("inode_mknod", &[4]),
    ("inode_remove_acl", &[3]),
    ("inode_removexattr", &[3]),
    ("inode_rename", &[5]),
    ("inode_rmdir", &[2]),
    ("inode_set_acl", &[4]),
    ("inode_setattr", &[3]),
    ("inode_setxattr", &[6]),
    ("inode_symlink", &[3]),
    ("inode_unlink", &[2]),
    ("ptrace_access_check", &[2]),
    ("socket_connect", &[3]),
    ("socket_create", &[4]),
    ("socket_sendmsg", &[3]),
    ("task_kill", &[4]),
    ("unix_may_send", &[2]),
    ("unix_stream_connect", &[3]),
    ("uring_override_creds", &[1]),
];
/// A kernel without one of these has no such way round, either.
const OPTIONAL: [&str; 4] =
    ["file_ioctl_compat", "inode_remove_acl", "inode_set_acl", "uring_override_creds"];
const LOG_BYTES: usize = 16 << 20;

/// They use the maps that aya has made for `programs`.
pub fn load(programs: &Programs, kernel: &Btf) -> Result<Vec<(String, OwnedFd)>> {
    ensure!(
        !preemption::is_possible(),
        "this kernel may preempt a security program, and then skips it for other processes"
    );
    let mut object = Object::parse(OBJECT)?;
    let features = aya::features().btf().context("the kernel takes no BTF")?;
    let btf = syscall::load_btf(
        &object.fixup_and_sanitize_btf(features)?.context("the object has no BTF")?.to_bytes(),
    )?;
    let (maps, sections) =
        (std::mem::take(&mut object.maps), object.functions.keys().map(|(section, _)| *section).collect());
    let made = maps.iter().filter_map(|(name, map)| {
        Some((name.as_str(), programs.map_data(name).ok()?.fd().as_fd().as_raw_fd(), map))
    });
    object.relocate_maps(made, &sections)?;
    object.relocate_calls(&sections)?;
    let written =
        object.programs.values().filter(|program| matches!(program.section, ProgramSection::Lsm { .. }));
    ensure!(written.count() == HOOKS.len(), "the object and the list of hooks differ");

    let load_one = |&(hook, known_counts): &(&str, &[usize])| {
        let function = format!("security_{hook}");
        let Some((target, count)) = kernel.function(&function) else {
            ensure!(OPTIONAL.contains(&hook), "this kernel has no {function}");
            return Ok(None);
        };
        ensure!(known_counts.contains(&count), "this kernel has changed {function}");
        let program =
            object.programs.get(hook).with_context(|| format!("the object has no program {hook}"))?;
        let attempt = |log: &mut [u8]| {
            syscall::load_modify_return(
                &object.functions[&program.function_key()],
                &program.license,
                btf.as_fd(),
                target,
                log,
            )
        };
        let descriptor = attempt(&mut []).map_err(|error| {
            let mut log = vec![0; LOG_BYTES];
            let _ = attempt(&mut log);
            verifier_error(
                error,
                &std::ffi::CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy(),
            )
        });
        let descriptor = descriptor.with_context(|| format!("the kernel refuses a program on {function}"))?;
        Ok(Some((hook.to_owned(), descriptor)))
    };
    let [smallest, others @ ..] = &HOOKS;
    Ok(load_one(smallest)?.into_iter().chain(on_each_core(others, load_one)?.into_iter().flatten()).collect())
}
