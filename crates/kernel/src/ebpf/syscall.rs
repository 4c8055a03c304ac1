//! The `bpf(2)` commands that aya does not offer in the form needed here.
#![expect(unsafe_code, reason = "makes the system call")]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::Function;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};

fn blank() -> bpf_attr {
    // SAFETY: the union holds only integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Every address in `attributes` must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<RawFd> {
    // SAFETY: passed on to the caller.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, size_of::<bpf_attr>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

fn number(descriptor: BorrowedFd) -> u32 {
    descriptor.as_raw_fd().cast_unsigned()
}

/// Attaches without a link. The program then replaces its predecessor in one step, needs nobody to
/// hold it, and stays until the cgroup's last socket is gone, with whatever that still has queued.
pub fn attach_to_cgroup(program: BorrowedFd, cgroup: BorrowedFd, point: bpf_attach_type) -> io::Result<()> {
    let mut attributes = blank();
    attributes.__bindgen_anon_5.__bindgen_anon_1.target_fd = number(cgroup);
    attributes.__bindgen_anon_5.attach_bpf_fd = number(program);
    attributes.__bindgen_anon_5.attach_type = point as u32;
    // SAFETY: no addresses are passed.
    unsafe { bpf(bpf_cmd::BPF_PROG_ATTACH, &mut attributes) }.map(drop)
}

/// Attaches to the named tracepoint or, without a name, to the function that the program was loaded for.
pub fn open_link(program: BorrowedFd, tracepoint: Option<&CStr>) -> io::Result<OwnedFd> {
    let mut attributes = blank();
    attributes.raw_tracepoint.name = tracepoint.map_or(0, |name| name.as_ptr() as u64);
    attributes.raw_tracepoint.prog_fd = number(program);
    // SAFETY: the name outlives the call, which returns a new descriptor.
    unsafe { bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes).map(|link| OwnedFd::from_raw_fd(link)) }
}

pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attributes = blank();
    attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.bpf_fd = number(object);
    // SAFETY: the path outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, &mut attributes) }.map(drop)
}

pub fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = blank();
    attributes.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: the bytes outlive the call, which returns a new descriptor.
    unsafe { bpf(bpf_cmd::BPF_BTF_LOAD, &mut attributes).map(|btf| OwnedFd::from_raw_fd(btf)) }
}

/// How a security program is attached.
#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    /// As `fmod_ret`, to a `security_*` function.
    Function,
    /// To a hook of the BPF LSM.
    Hook,
}

/// Loads `code` for the kernel function with the BTF id `target`.
/// The verifier explains itself in `log`, unless that is empty.
pub fn load_security_program(
    attachment: Attachment,
    code: &Function,
    license: &CStr,
    btf: BorrowedFd,
    target: u32,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let (functions, mut attributes) = (code.func_info.func_info_bytes(), blank());
    // SAFETY: every member of the union is valid when zeroed.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    let (kind, point) = match attachment {
        Attachment::Function => (bpf_prog_type::BPF_PROG_TYPE_TRACING, bpf_attach_type::BPF_MODIFY_RETURN),
        Attachment::Hook => (bpf_prog_type::BPF_PROG_TYPE_LSM, bpf_attach_type::BPF_LSM_MAC),
    };
    (load.prog_type, load.expected_attach_type, load.attach_btf_id) = (kind as u32, point as u32, target);
    (load.insns, load.insn_cnt) = (code.instructions.as_ptr() as u64, code.instructions.len() as u32);
    (load.license, load.prog_btf_fd) = (license.as_ptr() as u64, number(btf));
    (load.func_info, load.func_info_cnt) = (functions.as_ptr() as u64, code.func_info.len() as u32);
    load.func_info_rec_size = code.func_info_rec_size as u32;
    load.prog_name.iter_mut().take(15).zip(code.name.bytes()).for_each(|(slot, byte)| *slot = byte as _);
    if !log.is_empty() {
        (load.log_level, load.log_buf, load.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
    }
    // SAFETY: each buffer outlives the call and has the length given with it. It returns a new descriptor.
    unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes).map(|program| OwnedFd::from_raw_fd(program)) }
}
