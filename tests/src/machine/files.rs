//! The lab's files: the machine's, read-only, under scratch copies of every place that gets written.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::thread;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::{Finish, Lab, STUB_RESOLVER};

/// The user `lab`, who owns the home and runs the commands.
pub const UID: u32 = 4242;
/// The user `other`.
pub const OTHER_UID: u32 = 4243;
pub const HOME: &str = "/home/lab";
/// An empty git repository, and the folder in which commands start.
pub const WORKSPACE: &str = "/home/lab/project";
/// First on `PATH`.
pub const BIN: &str = "/run/lab/bin";

const SCRATCH: [(&str, u32); 9] = [
    ("/run", 0o755),
    ("/home", 0o755),
    ("/root", 0o700),
    ("/tmp", 0o1777),
    ("/dev/shm", 0o1777),
    ("/var/lib", 0o755),
    ("/var/log", 0o755),
    ("/var/spool", 0o755),
    ("/var/tmp", 0o1777),
];

pub fn enter() {
    unshare(CloneFlags::CLONE_NEWNS).expect("a mount namespace");
    change_mount("/".as_ref(), MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    for (folder, mode) in SCRATCH {
        mount_new("tmpfs", folder, &format!("mode={mode:o}"));
    }
    mount_new("bpf", "/sys/fs/bpf", "mode=700");
    for folder in [BIN, "/run/lab/etc", "/run/lab/work"] {
        fs::create_dir_all(folder).unwrap();
    }
    mount_new("overlay", "/etc", "lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/work");
    make_read_only("/".as_ref());
    fill_etc();
    fill_home();
    std::env::set_current_dir(WORKSPACE).unwrap();
}

fn mount_new(kind: &str, folder: &str, options: &str) {
    mount(Some(kind), folder, Some(kind), MsFlags::empty(), Some(options))
        .unwrap_or_else(|error| panic!("cannot mount {kind} on {folder}: {error}"));
}

fn change_mount(path: &Path, flags: MsFlags) {
    mount(None::<&str>, path, None::<&str>, flags, None::<&str>).unwrap();
}

fn make_read_only(path: &Path) {
    change_mount(path, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY);
}

fn fill_etc() {
    let users = [("root", 0, "/root"), ("lab", UID, HOME), ("other", OTHER_UID, "/home/other")];
    let files = [
        ("passwd", users.map(|(name, id, home)| format!("{name}:x:{id}:{id}::{home}:/bin/sh\n")).concat()),
        ("group", users.map(|(name, id, _)| format!("{name}:x:{id}:\n")).concat()),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ("hosts", "127.0.0.1 localhost\n::1 localhost\n".into()),
        ("resolv.conf", format!("nameserver {STUB_RESOLVER}\nsearch .\n")),
        ("gitconfig", "[user]\nname = Lab\nemail = lab@lab.test\n".into()),
    ];
    for (name, content) in files {
        // It may be a link to somewhere else.
        let path = Path::new("/etc").join(name);
        let _ = fs::remove_file(&path);
        fs::write(path, content).unwrap();
    }
    // What the machine has installed must not change a test's result.
    for folder in ["/etc/taint-agent", "/etc/claude-code", "/etc/codex", "/etc/gemini-cli"] {
        let _ = fs::remove_dir_all(folder);
    }
}

/// Writes the repository by hand, since a guest has no git.
fn fill_home() {
    let git = Path::new(WORKSPACE).join(".git");
    for folder in ["objects", "refs", "hooks"] {
        create_folder(&git.join(folder));
    }
    write(&git.join("HEAD"), b"ref: refs/heads/main\n");
    write(&git.join("config"), b"[core]\n\trepositoryformatversion = 0\n");
    fs::create_dir("/home/other").unwrap();
    chown("/home/other", Some(OTHER_UID), Some(OTHER_UID)).unwrap();
}

fn create_folder(path: &Path) {
    if !path.exists() {
        create_folder(path.parent().unwrap());
        fs::create_dir(path).unwrap();
        give_to_user(path);
    }
}

fn write(path: &Path, content: &[u8]) {
    create_folder(path.parent().unwrap());
    fs::write(path, content).unwrap();
    give_to_user(path);
}

fn give_to_user(path: &Path) {
    if path.starts_with(HOME) {
        lchown(path, Some(UID), Some(UID)).unwrap();
    }
}

impl Lab {
    /// Makes `~/x` and a path relative to the workspace absolute.
    pub fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/") {
            Some(rest) => Path::new(HOME).join(rest),
            None => Path::new(WORKSPACE).join(path),
        }
    }

    /// Creates the folders too. Under the home, all of it is the user's.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        write(&path, content.as_ref());
        path
    }

    /// The same, for its owner's eyes only.
    pub fn write_private(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write(path, content);
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        path
    }

    pub fn symlink(&self, target: impl AsRef<Path>, link: &str) -> PathBuf {
        let link = self.path(link);
        create_folder(link.parent().unwrap());
        symlink(target, &link).unwrap();
        give_to_user(&link);
        link
    }

    /// Lets `taint-agent install` work as on a real machine, with a `systemctl` that only starts the daemon.
    pub fn imitate_systemd(&self) {
        const SYSTEMCTL: &str = r#"#!/bin/sh
[ "$1" = restart ] || exit 0
setsid /usr/local/bin/taint-agent daemon </dev/null >/var/log/taint-agent 2>&1 &
until [ -S /run/taint-agent/control.sock ]; do sleep 0.02; done
"#;
        for folder in ["/run/systemd/system", "/run/lab/local", "/run/lab/local-work"] {
            fs::create_dir_all(folder).unwrap();
        }
        mount_new(
            "overlay",
            "/usr/local/bin",
            "lowerdir=/usr/local/bin,upperdir=/run/lab/local,workdir=/run/lab/local-work",
        );
        // Written by a child, since a thread that forks meanwhile would keep it open.
        let script = r#"rm -f /usr/local/bin/taint-agent; printf %s "$0" | install /dev/stdin /usr/local/bin/systemctl"#;
        self.root_command("sh").args(["-ec", script, SYSTEMCTL]).finish().success();
    }

    /// Shows one of the machine's files or folders at `place`, read-only, even if the lab hides it.
    pub fn expose(&self, source: impl AsRef<Path>, place: impl AsRef<Path>) {
        let (source, place, host) = (source.as_ref(), place.as_ref(), &self.host);
        let (tree, is_folder) = thread::scope(|scope| {
            let fetch = scope.spawn(|| {
                host.enter();
                (copy_mount(source), source.is_dir())
            });
            fetch.join().unwrap()
        });
        let tree =
            tree.unwrap_or_else(|error| panic!("cannot bring {} into the lab: {error}", source.display()));
        if is_folder {
            create_folder(place)
        } else {
            write(place, b"")
        }
        attach_mount(&tree, place).unwrap();
        make_read_only(place);
    }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

fn copy_mount(path: &Path) -> nix::Result<OwnedFd> {
    let (path, flags) = (c_path(path), libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC);
    // SAFETY: the path outlives the call, and the descriptor that it returns is new.
    unsafe {
        let tree = Errno::result(libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags))?;
        Ok(OwnedFd::from_raw_fd(tree as i32))
    }
}

fn attach_mount(tree: &OwnedFd, place: &Path) -> nix::Result<()> {
    let (tree, place, flags) = (tree.as_raw_fd(), c_path(place), libc::MOVE_MOUNT_F_EMPTY_PATH);
    // SAFETY: both strings outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_move_mount, tree, c"".as_ptr(), libc::AT_FDCWD, place.as_ptr(), flags)
    };
    Errno::result(result).map(drop)
}
