//! An open that is made for a process means what its own would. The control is the same open outside.

use libc::*;
use nix::errno::Errno;
use taint_lab::{Lab, Probe, syscall};

use super::restricted;

/// `attempt` must give the same in a restricted session as outside, each in a fresh folder.
#[track_caller]
fn same<T: PartialEq + std::fmt::Debug>(lab: &Lab, attempt: impl Fn(&Probe) -> Vec<T>) -> Vec<T> {
    let [inside, outside] = [restricted(lab), lab.bystander()].map(|probe| {
        lab.sh("rm -rf ./*; mkdir -p a/b; echo one > a/file; ln -s a/b link; ln -s /nowhere/x dangling; ln -s new fresh; ln -s loop loop");
        attempt(&probe)
    });
    let different: Vec<_> =
        inside.iter().zip(&outside).filter(|(inside, outside)| inside != outside).collect();
    assert!(different.is_empty(), "{different:?}");
    inside
}

#[test]
fn paths_lead_where_they_would_and_fail_as_they_would() {
    let paths = [
        "a/file",
        "a/file/",
        "a/file/x",
        "link/../file",
        "a//./b/../file",
        "../../../../etc/hosts",
        "a",
        "a/",
        "link",
        "link/",
        "",
        "missing",
        "missing/",
        "missing/x",
        "dangling",
        "fresh",
        "loop",
        "/proc/self/cwd/a/file",
        "/proc/thread-self/root/etc/hosts",
        "/proc/self/fd/99",
        "/proc/self/status",
        "/proc/mounts",
        "/dev/null",
        "/dev/tty",
        "/root/x",
    ];
    let flags = [
        O_RDONLY,
        O_RDONLY | O_NOFOLLOW,
        O_WRONLY,
        O_RDWR | O_DIRECTORY,
        O_WRONLY | O_CREAT | O_EXCL,
        O_RDWR | O_CREAT,
    ];
    same(&Lab::new(), |probe| {
        let tries = flags.iter().flat_map(|&flags| paths.map(|path| (path, flags)));
        let open = |path: &str, flags: i32| syscall!(probe, SYS_openat, AT_FDCWD, path, flags, 0o600).err();
        tries.map(|(path, flags)| (path, flags, open(path, flags))).collect::<Vec<_>>()
    });
}

#[test]
fn the_shell_sees_its_own_streams_folder_and_umask() {
    let script = "umask 027; echo a > made; mkdir folder; mkfifo fifo; stat -c %a made folder fifo; \
        echo piped | cat /dev/stdin; echo out > /dev/stdout; cd link; cat ../file; cat /proc/self/comm; \
        exec 3< ../file; rm ../file; cat /dev/fd/3; echo b >> log; echo c >> log; mv log log2; ln log2 log3; cat log3; rmdir ../b || echo full";
    let output = same(&Lab::new(), |probe| vec![probe.sh(&format!("({script}) | cat")).success()]).remove(0);
    assert_eq!(output, "640\n750\n640\npiped\nout\none\ncat\none\nb\nc\nfull\n");
}

#[test]
fn a_new_file_gets_the_umask_of_that_moment_whichever_thread_has_set_it() {
    let script = r#"
import os, threading
for round in range(200):
    mask = [0o077, 0o002][round % 2]
    setter = threading.Thread(target=os.umask, args=[mask])
    (setter.start(), setter.join()) if round % 4 < 2 else os.umask(mask)
    for name in "ab":
        file = os.open(f"{name}{round}", os.O_CREAT | os.O_WRONLY, 0o666)
        print(f"{os.fstat(file).st_mode & 0o777:o}")
        os.close(file)
"#;
    let output = same(&Lab::new(), |probe| vec![probe.run(&["python3", "-c", script]).success()]).remove(0);
    assert_eq!(output, "600\n600\n664\n664\n".repeat(100));
}

#[test]
fn a_folder_descriptor_and_the_flags_of_openat2_count() {
    let results = same(&Lab::new(), |probe| {
        let folder = probe.open("a", O_DIRECTORY).unwrap();
        let limits = [
            0,
            RESOLVE_BENEATH,
            RESOLVE_IN_ROOT,
            RESOLVE_NO_SYMLINKS,
            RESOLVE_NO_MAGICLINKS,
            RESOLVE_NO_XDEV,
            1 << 40,
        ];
        let paths = [
            "file",
            "/file",
            "../a/file",
            "../link/../file",
            "b/../../file",
            "/proc/self/cwd/a/file",
            "/etc/hosts",
        ];
        let open = |limit: u64, path: &str| {
            let how = [O_RDONLY as u64, 0, limit].map(u64::to_ne_bytes).concat();
            // A rename or a mount anywhere on the machine can make the kernel ask for another try.
            let attempt = || syscall!(probe, SYS_openat2, folder, path, how.clone(), 24).err();
            taint_lab::wait_for("an open to be settled", || {
                Some(attempt()).filter(|it| *it != Some(Errno::EAGAIN))
            })
        };
        limits.map(|limit| paths.map(|path| open(limit, path))).into()
    });
    assert_eq!(results[1][..3], [None, Some(Errno::EXDEV), Some(Errno::EXDEV)]);
}

#[test]
fn the_descriptor_has_the_flags_that_were_asked_for() {
    same(&Lab::new(), |probe| {
        [O_RDONLY, O_WRONLY | O_APPEND | O_CLOEXEC, O_RDWR | O_NONBLOCK]
            .map(|flags| {
                let file = syscall!(probe, SYS_openat, AT_FDCWD, "a/file", flags).unwrap();
                [F_GETFL, F_GETFD].map(|command| syscall!(probe, SYS_fcntl, file, command).unwrap())
            })
            .into()
    });
}

#[test]
fn dev_tty_is_the_processs_own_terminal() {
    let lab = Lab::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = lab.run(&["--label", "secret"], &["lab-probe"]);
    let tty = taint_lab::bequeath(&mut command, terminal.slave);
    let probe = Probe::start(&mut command).child();
    syscall!(probe, SYS_setsid).unwrap();
    syscall!(probe, SYS_ioctl, tty, TIOCSCTTY as i32, 0).unwrap();
    probe.write("/dev/tty", "hello").unwrap();
    let mut shown = [0; 5];
    nix::unistd::read(&terminal.master, &mut shown).unwrap();
    assert_eq!(&shown, b"hello");
}

#[test]
fn a_mount_namespace_and_a_new_root_are_honoured() {
    let seen = same(&Lab::new(), |probe| {
        let inside = probe.child();
        syscall!(inside, SYS_unshare, CLONE_NEWUSER | CLONE_NEWNS).unwrap();
        for (map, text) in [("setgroups", "deny"), ("uid_map", "0 4242 1"), ("gid_map", "0 4242 1")] {
            inside.write(format!("/proc/self/{map}"), text).unwrap();
        }
        syscall!(inside, SYS_mount, "none", "a/b", "tmpfs", 0, 0).unwrap();
        inside.write("a/b/own", "two").unwrap();
        syscall!(inside, SYS_chroot, "a").unwrap();
        syscall!(inside, SYS_chdir, "/b").unwrap();
        vec![
            inside.read("/file"),
            inside.read("../../../file"),
            inside.read("/../b/own"),
            probe.read("a/b/own"),
        ]
    });
    assert_eq!(seen, [Ok("one\n".into()), Ok("one\n".into()), Ok("two".into()), Err(Errno::ENOENT)]);
}

#[test]
fn an_overlay_does_not_disguise_a_credential() {
    let lab = Lab::new();
    lab.write_private("~/.aws/credentials", "[default]\naws_secret_access_key = abc\n");
    lab.sh("mkdir view empty");
    let through = |probe: Probe| {
        syscall!(probe, SYS_unshare, CLONE_NEWUSER | CLONE_NEWNS).unwrap();
        syscall!(probe, SYS_mount, "none", "view", "overlay", 0, "lowerdir=../.aws:empty")
            .and_then(|_| probe.read("view/credentials"))
    };
    through(lab.bystander()).unwrap();
    through(restricted(&lab)).unwrap_err();
}

#[test]
fn a_processs_own_landlock_rules_still_hold() {
    const WRITE_AND_CREATE: u64 = 1 << 1 | 1 << 8;
    let results = same(&Lab::new(), |probe| {
        let (inside, sibling) = (probe.child(), probe.child());
        let ruleset =
            syscall!(inside, SYS_landlock_create_ruleset, WRITE_AND_CREATE.to_ne_bytes().to_vec(), 8, 0)
                .unwrap();
        let folder = inside.open("a/b", O_PATH).unwrap();
        let rule = [&WRITE_AND_CREATE.to_ne_bytes()[..], &folder.to_ne_bytes()].concat();
        syscall!(inside, SYS_landlock_add_rule, ruleset, 1, rule, 0).unwrap();
        syscall!(inside, SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0).unwrap();
        syscall!(inside, SYS_landlock_restrict_self, ruleset, 0).unwrap();
        vec![
            inside.write("a/b/new", ""),
            inside.write("a/file", ""),
            inside.child().write("made", ""),
            sibling.write("made", ""),
        ]
    });
    assert_eq!(results, [Ok(()), Err(Errno::EACCES), Err(Errno::EACCES), Ok(())]);
}
