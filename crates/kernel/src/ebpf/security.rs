//! Loads the security programs as `fmod_ret`, which aya has no type for. Where the kernel could skip those, they
//! are loaded as LSM programs.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use aya_obj::{Object, ProgramSection};

use super::btf::Btf;
use super::preemption;
use super::programs::{OBJECT, Programs, on_each_core, verifier_error};
use super::syscall::{self, Attachment};

/// Each hook, and how many arguments its `security_` function had when the program was written.
/// A kernel that has changed one may have moved the others. The smallest program is first, since
/// some kernels refuse them all.
const HOOKS: [(&str, &[usize]); 29] = [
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
    ("task_setrlimit", &[3]),
    ("unix_may_send", &[2]),
    ("unix_stream_connect", &[3]),
    ("uring_override_creds", &[1]),
];
/// A kernel without one of these has no such way round, either.
const OPTIONAL: [&str; 4] =
    ["file_ioctl_compat", "inode_remove_acl", "inode_set_acl", "uring_override_creds"];
const LOG_BYTES: usize = 16 << 20;

/// Two more programs for `file_permission`, which can return a count of bytes.
const TRANSFER: &str = "transfer";
const RESTORED_WRITE: &str = "restored_write";

/// One program, and where it goes.
struct Placement {
    program: &'static str,
    hook: &'static str,
    known_counts: &'static [usize],
    attachment: Attachment,
}

fn placements(attachment: Attachment) -> Vec<Placement> {
    let place = |(hook, known_counts)| {
        let usual = Placement { program: hook, hook, known_counts, attachment };
        match (hook, attachment) {
            ("file_permission", Attachment::Function) => vec![Placement { program: TRANSFER, ..usual }],
            ("file_permission", Attachment::Hook) => {
                vec![Placement { program: RESTORED_WRITE, attachment: Attachment::Function, ..usual }, usual]
            }
            ("inode_rename", Attachment::Hook) => vec![Placement { known_counts: &[4], ..usual }],
            _ => vec![usual],
        }
    };
    HOOKS.into_iter().flat_map(place).collect()
}

/// Where it is not active, its programs attach and never run.
fn has_bpf_lsm() -> bool {
    let modules = std::fs::read_to_string("/sys/kernel/security/lsm").unwrap_or_default();
    modules.trim_end().split(',').any(|name| name == "bpf")
}

/// They use the maps that aya has made for `programs`. Each comes with the name to pin it under.
pub fn load(programs: &Programs, kernel: &Btf) -> Result<Vec<(String, OwnedFd)>> {
    let attachment = if preemption::is_possible() { Attachment::Hook } else { Attachment::Function };
    ensure!(
        attachment == Attachment::Function || has_bpf_lsm(),
        "this kernel is preemptible, so security programs need Linux 6.9 or later with bpf in /sys/kernel/security/lsm"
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
    ensure!(
        written.count() == HOOKS.len() + [TRANSFER, RESTORED_WRITE].len(),
        "the object and the list of hooks differ"
    );

    let load_one = |&Placement { program: name, hook, known_counts, attachment }: &Placement| {
        let function = match attachment {
            Attachment::Function => format!("security_{hook}"),
            Attachment::Hook => format!("bpf_lsm_{hook}"),
        };
        let Some((target, count)) = kernel.function(&function) else {
            ensure!(OPTIONAL.contains(&hook), "this kernel has no {function}");
            return Ok(None);
        };
        ensure!(known_counts.contains(&count), "this kernel has changed {function}");
        let program =
            object.programs.get(name).with_context(|| format!("the object has no program {name}"))?;
        let attempt = |log: &mut [u8]| {
            syscall::load_security_program(
                attachment,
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
        Ok(Some((if name == RESTORED_WRITE { name } else { hook }.to_owned(), descriptor)))
    };
    let placements = placements(attachment);
    let (smallest, others) = placements.split_first().context("there are no hooks")?;
    Ok(load_one(smallest)?.into_iter().chain(on_each_core(others, load_one)?.into_iter().flatten()).collect())
}
