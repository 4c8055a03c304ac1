//! Entering and leaving the lab.

use std::cell::RefCell;
use std::env;
use std::fs::File;
use std::marker::PhantomData;
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::Uid;
use socket2::Socket;

use crate::machine::{files, network};
use crate::{Dns, Mode, Running};

pub struct Setup {
    pub mode: Mode,
    pub product: PathBuf,
    pub probe: PathBuf,
}

impl Default for Setup {
    /// The mode in `LAB_MODE`, and the product in `LAB_PRODUCT` or else the one built along with the caller.
    fn default() -> Self {
        let caller = env::current_exe().unwrap();
        let mut folders = caller.ancestors().skip(1);
        let folder =
            folders.find(|folder| !folder.ends_with("deps") && !folder.ends_with("examples")).unwrap();
        Self {
            mode: Mode::from_environment(),
            product: env::var_os("LAB_PRODUCT").map_or_else(|| folder.join("taint-agent"), Into::into),
            probe: folder.join("lab-probe"),
        }
    }
}

/// While it lives, the calling thread and all that it starts see only the lab's network and files.
pub struct Lab {
    pub mode: Mode,
    pub dns: Dns,
    /// The machine has one cgroup tree, so each lab's daemon gets a parent of its own in it.
    pub(crate) cgroup: String,
    pub(crate) host: Namespaces,
    pub(crate) inside: Namespaces,
    pub(crate) outside: File,
    pub(crate) daemon: RefCell<Option<Running>>,
    pub(crate) sockets: RefCell<Vec<Socket>>,
    directory: PathBuf,
    _bound_to_its_thread: PhantomData<*const ()>,
}

impl Lab {
    #[expect(clippy::new_without_default, reason = "entering namespaces is no default value")]
    pub fn new() -> Self {
        Self::with(&Setup::default())
    }

    pub fn with(setup: &Setup) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        assert!(Uid::effective().is_root(), "the lab needs root: run `cargo xtask test`");
        let (host, directory) = (Namespaces::current(), env::current_dir().unwrap());
        files::enter();
        let outside = network::enter();
        let lab = Self {
            mode: setup.mode,
            dns: Dns::new(),
            cgroup: format!(
                "taint-agent-lab-{}-{}",
                std::process::id(),
                COUNT.fetch_add(1, Ordering::Relaxed)
            ),
            host,
            inside: Namespaces::current(),
            outside,
            daemon: RefCell::default(),
            sockets: RefCell::default(),
            directory,
            _bound_to_its_thread: PhantomData,
        };
        lab.install(&setup.product, "taint-agent");
        lab.install(&setup.probe, "lab-probe");
        lab.serve_dns();
        lab
    }

    /// Puts `gh`, `glab`, `go`, `uv`, `pnpm`, `yarn` and `bun` on the lab's `PATH`. Gives the folder that they are in.
    pub fn tools(&self) -> &'static str {
        const FOLDER: &str = "/run/lab/tools";
        if !Path::new(FOLDER).exists() {
            self.expose(
                env::var_os("LAB_TOOLS").expect("LAB_TOOLS is not set: run `cargo xtask test`"),
                FOLDER,
            );
            let programs = [
                "bin/gh",
                "bin/glab",
                "bin/go",
                "bin/uv",
                "node_modules/.bin/pnpm",
                "node_modules/.bin/yarn",
                "bin/bun",
            ];
            for program in programs.map(|program| Path::new(FOLDER).join(program)) {
                self.symlink(&program, &format!("{}/{}", files::BIN, program.file_name().unwrap().display()));
            }
        }
        FOLDER
    }

    /// Puts one of the machine's programs on the lab's `PATH`.
    pub fn install(&self, program: impl AsRef<Path>, name: &str) {
        self.expose(program, Path::new(files::BIN).join(name));
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.kill_everything();
        for socket in self.sockets.take() {
            // Wakes the server's thread, also where it reports that the socket is not connected.
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.host.enter();
        env::set_current_dir(&self.directory).unwrap();
    }
}

pub(crate) struct Namespaces {
    pub mounts: File,
    pub network: File,
}

impl Namespaces {
    fn current() -> Self {
        let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap();
        Self { mounts: open("mnt"), network: open("net") }
    }

    pub fn enter(&self) {
        // A thread that shares its root folder with others cannot change mount namespace.
        unshare(CloneFlags::CLONE_FS).unwrap();
        setns(&self.mounts, CloneFlags::CLONE_NEWNS).unwrap();
        setns(&self.network, CloneFlags::CLONE_NEWNET).unwrap();
    }
}
