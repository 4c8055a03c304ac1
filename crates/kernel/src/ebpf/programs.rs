//! Loads the programs, and attaches them so that they outlive the daemon.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::{AlreadyExists, ResourceBusy};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::MapData;
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use aya_obj::generated::bpf_attach_type::{self, *};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use parking_lot::Mutex;
use taint_ebpf::LAYOUT_VERSION;
use taint_ebpf::kernel_field::FIELD_PATHS;

use super::btf::Btf;
use super::{security, syscall};
use crate::cgroup::Cgroup;

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../taint-ebpf/programs.bpf.o");

const BPF_FILESYSTEM: &str = "/sys/fs/bpf";
const LONGEST_DETACH: Duration = Duration::from_secs(30);
const DETACH_PAUSE: Duration = Duration::from_millis(5);

/// What a new daemon takes over from the last one.
const LASTING_MAPS: [&str; 11] = [
    "SESSIONS",
    "TRIPPED",
    "PROCESSES",
    "ROUTES",
    "CALLERS",
    "SOCKETS",
    "EVENTS",
    "DOORS",
    "INODES",
    "ANSWERS",
    "NAMES",
];

const TRACEPOINTS: [&str; 3] = ["sched_process_exit", "sched_process_fork", "sched_process_exec"];

const CGROUP_PROGRAMS: [(&str, bpf_attach_type); 10] = [
    ("egress", BPF_CGROUP_INET_EGRESS),
    ("sock_create", BPF_CGROUP_INET_SOCK_CREATE),
    ("post_bind4", BPF_CGROUP_INET4_POST_BIND),
    ("post_bind6", BPF_CGROUP_INET6_POST_BIND),
    ("connect4", BPF_CGROUP_INET4_CONNECT),
    ("connect6", BPF_CGROUP_INET6_CONNECT),
    ("sendmsg4", BPF_CGROUP_UDP4_SENDMSG),
    ("sendmsg6", BPF_CGROUP_UDP6_SENDMSG),
    ("recvmsg4", BPF_CGROUP_UDP4_RECVMSG),
    ("recvmsg6", BPF_CGROUP_UDP6_RECVMSG),
];

pub struct Programs {
    ebpf: Ebpf,
    /// The security programs by name, or why this kernel will not have them.
    pub security: Result<Vec<(String, OwnedFd)>, String>,
    pins: PathBuf,
}

impl Programs {
    /// Uses the maps that are pinned under `name`, if there are any.
    pub fn load(name: &str) -> Result<Self> {
        if statfs(BPF_FILESYSTEM).context("the kernel has no BPF filesystem")?.filesystem_type()
            != BPF_FS_MAGIC
        {
            mount(Some("bpf"), BPF_FILESYSTEM, Some("bpf"), MsFlags::empty(), Some("mode=0700"))
                .context("cannot mount the BPF filesystem")?;
        }
        let pins = Path::new(BPF_FILESYSTEM).join(name);
        let (loader, btf) = (std::thread::spawn(loader_without_btf), Btf::of_running_kernel()?);
        let mut loader = loader.join().expect("no panic");
        let offsets = FIELD_PATHS.iter().map(|path| btf.offset(path)).collect::<Result<Vec<_>>>()?;
        loader.btf(None).override_global("OFFSETS", offsets.as_slice(), true);
        for map in LASTING_MAPS {
            if let pin = map_pin(&pins, map)
                && pin.exists()
            {
                loader.map_pin_path(map, pin);
            }
        }
        let mut ebpf = loader.load(OBJECT).context("cannot create the eBPF maps")?;
        on_each_core(ebpf.programs_mut(), |(name, program)| {
            let loaded = match program {
                Program::CgroupSkb(program) => program.load(),
                Program::CgroupSock(program) => program.load(),
                Program::CgroupSockAddr(program) => program.load(),
                Program::RawTracePoint(program) => program.load(),
                Program::Lsm(_) => return Ok(()),
                _ => bail!("the program {name} is of an unexpected type"),
            };
            loaded.map_err(summarise).with_context(|| format!("the kernel refuses the program {name}"))
        })?;
        let mut programs = Self { ebpf, pins, security: Ok(Vec::new()) };
        programs.security = security::load(&programs, &btf).map_err(|error| format!("{error:#}"));
        Ok(programs)
    }

    pub fn logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ebpf)?)
    }

    /// A further handle on a map.
    pub fn map(&self, name: &str) -> Result<MapData> {
        Ok(MapData::from_fd(self.map_data(name)?.fd().as_fd().try_clone_to_owned()?)?)
    }

    pub(super) fn map_data(&self, name: &str) -> Result<&MapData> {
        use aya::maps::Map::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, RingBuf, SkStorage};
        match self.ebpf.map(name) {
            Some(
                Array(data) | HashMap(data) | LpmTrie(data) | LruHashMap(data) | PerCpuArray(data)
                | RingBuf(data) | SkStorage(data),
            ) => Ok(data),
            _ => bail!("the object has no map {name}"),
        }
    }

    pub(super) fn program(&self, name: &str) -> Result<BorrowedFd<'_>> {
        Ok(self
            .ebpf
            .program(name)
            .with_context(|| format!("the object has no program {name}"))?
            .fd()?
            .as_fd())
    }

    /// Each program takes the place of its predecessor with no gap in between.
    pub fn attach(&self, parent: &Cgroup) -> Result<()> {
        fs::create_dir_all(&self.pins)?;
        for map in LASTING_MAPS {
            if let pin = map_pin(&self.pins, map)
                && !pin.exists()
            {
                self.map_data(map)?.pin(pin)?;
            }
        }
        for name in TRACEPOINTS {
            let link = open_link_anew(self.program(name)?, Some(&CString::new(name)?));
            self.pin_link(name, link.with_context(|| format!("cannot attach to {name}"))?.as_fd())?;
        }
        for (name, program) in self.security.iter().flatten() {
            let link = open_link_anew(program.as_fd(), None);
            self.pin_link(
                name,
                link.with_context(|| format!("cannot attach the security program {name}"))?.as_fd(),
            )?;
        }
        let cgroup = File::open(parent.path())?;
        for (name, point) in CGROUP_PROGRAMS {
            syscall::attach_to_cgroup(self.program(name)?, cgroup.as_fd(), point)
                .with_context(|| format!("cannot attach {name}"))?;
        }
        Ok(())
    }

    /// Has the starts of agents reported for as long as the link is kept.
    pub fn watch_for_agents(&self) -> Result<OwnedFd> {
        syscall::open_link(self.program("agent_starts")?, Some(c"sched_process_exec"))
            .context("cannot attach to sched_process_exec")
    }

    fn pin_link(&self, name: &str, link: BorrowedFd) -> Result<()> {
        let staged = self.pins.join("staged");
        let _ = fs::remove_file(&staged);
        syscall::pin(link, &staged)?;
        Ok(fs::rename(staged, self.pins.join(name))?)
    }

    /// The cgroup programs go with their cgroup.
    pub fn detach(&self) {
        let _ = fs::remove_dir_all(&self.pins);
    }
}

/// aya parses all of the kernel's BTF for a new loader, unless it cannot read the file. So this takes the right to
/// read from its thread, for good. Without Landlock it is only slower.
fn loader_without_btf() -> EbpfLoader<'static> {
    let _ = taint_system::landlock::forbid_reading();
    EbpfLoader::new()
}

/// The kernel drops a link some time after its pin has gone, and until then refuses another for the same program.
fn open_link_anew(program: BorrowedFd, tracepoint: Option<&CStr>) -> io::Result<OwnedFd> {
    let deadline = Instant::now() + LONGEST_DETACH;
    loop {
        match syscall::open_link(program, tracepoint) {
            Err(error)
                if matches!(error.kind(), ResourceBusy | AlreadyExists) && Instant::now() < deadline =>
            {
                std::thread::sleep(DETACH_PAUSE)
            }
            link => return link,
        }
    }
}

fn map_pin(pins: &Path, map: &str) -> PathBuf {
    pins.join(format!("{map}-{LAYOUT_VERSION}"))
}

fn summarise(error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            verifier_error(io_error, &verifier_log.to_string())
        }
        other => other.into(),
    }
}

/// The verifier takes most of a daemon's start. The results are in no particular order.
pub(super) fn on_each_core<Job: Send, Done: Send>(
    jobs: impl IntoIterator<Item = Job>,
    work: impl Fn(Job) -> Result<Done> + Sync,
) -> Result<Vec<Done>> {
    const MOST_THREADS: usize = 8;
    let jobs = Mutex::new(Vec::from_iter(jobs));
    let take_jobs = || std::iter::from_fn(|| jobs.lock().pop()).map(&work).collect::<Vec<_>>();
    let count = std::thread::available_parallelism()?.get().min(MOST_THREADS);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(take_jobs)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("no panic")).collect()
    })
}

/// A verifier's log runs to thousands of lines, of which the last few say why.
pub(super) fn verifier_error(error: io::Error, log: &str) -> anyhow::Error {
    tracing::debug!("{log}");
    let lines: Vec<_> = log
        .lines()
        .take_while(|line| !line.starts_with("verification time") && !line.starts_with("processed "))
        .collect();
    anyhow!("{error} {}", lines[lines.len().saturating_sub(3)..].join(" / "))
}
