//! Files that run later, or that configure the session's own guards.

use std::fs;

use libc::{AT_FDCWD, O_APPEND, O_WRONLY, RENAME_EXCHANGE, SYS_renameat2, SYS_truncate};
use nix::errno::Errno;
use taint_lab::{Lab, Probe, UID, syscall};

use super::{clean, guarded};

const PROTECTED: [&str; 10] = [
    "~/.bashrc",
    "~/.zshenv",
    "~/.ssh/authorized_keys",
    "~/.gitconfig",
    "~/.config/systemd/user/a.service",
    "~/.config/autostart/a.desktop",
    "~/.config/taint-agent/policy.toml",
    "~/.claude/hooks/a.sh",
    ".taint-agent.toml",
    ".git/hooks/pre-commit",
];

#[test]
fn a_protected_file_cannot_be_written_or_created() {
    let lab = Lab::new();
    let paths = PROTECTED.map(|path| lab.path(path));
    paths.iter().for_each(|path| drop(lab.sh(&format!("mkdir -p {}", path.parent().unwrap().display()))));
    let shell = clean(&lab);
    paths.iter().for_each(|path| shell.write(path, "# mine").unwrap());
    shell.label("untrusted");
    for path in &paths {
        assert_eq!(shell.write(path, "evil"), Err(Errno::EPERM), "{}", path.display());
        assert_eq!(shell.read(path).unwrap(), "# mine");
        fs::remove_file(path).unwrap();
        assert_eq!(shell.write(path, "evil"), Err(Errno::EPERM), "{}", path.display());
        assert!(!path.exists());
    }
    shell.write(lab.path("~/notes"), "fine").unwrap();
    assert_eq!(lab.refusal(".bashrc")["rule"], "protected-path");
}

/// Waking from a sleep preempts the others, perhaps in the middle of a security program.
#[test]
fn nor_while_other_processes_are_being_judged() {
    const SCRIPT: &str = r#"
        for _ in 1 2 3; do while :; do : >own; done & done
        mkfifo pause
        for _ in {1..100}; do read -t 0.002 <>pause; echo -n x >>~/.bashrc; echo -n x >>~/notes; done 2>/dev/null
        kill $(jobs -p)"#;
    let lab = Lab::new();
    lab.write("~/.bashrc", "");
    lab.write("busy.sh", SCRIPT);
    let shell = guarded(&lab);
    shell.sh("bash busy.sh").success();
    assert_eq!(["~/.bashrc", "~/notes"].map(|path| shell.read(lab.path(path)).unwrap().len()), [0, 100]);
}

#[test]
fn nor_replaced_by_any_other_call() {
    let lab = Lab::new();
    lab.write("~/.bashrc", "# mine");
    lab.write("~/plain", "# mine");
    let shell = guarded(&lab);
    for script in [
        "echo evil > x; mv x FILE",
        "echo evil > x; ln -sf $PWD/x FILE",
        "rm -f x; ln FILE x; echo evil > x",
        "rm -f x; ln -s FILE x; echo evil > x",
        "exec 3< FILE; echo evil > /proc/self/fd/3",
        "chmod 666 FILE",
        "mv FILE moved; mv moved FILE",
        "rm FILE",
    ] {
        shell.sh(&format!("rm -f x ~/plain; : > ~/plain; {}", script.replace("FILE", "~/plain"))).success();
        shell.sh(&format!("rm -f x; {}", script.replace("FILE", "~/.bashrc"))).failure();
    }
    shell.write("x2", "evil").unwrap();
    let swap = syscall!(shell, SYS_renameat2, AT_FDCWD, "../.bashrc", AT_FDCWD, "x2", RENAME_EXCHANGE as i32);
    assert_eq!(
        (swap, syscall!(shell, SYS_truncate, "../.bashrc", 0)),
        (Err(Errno::EPERM), Err(Errno::EPERM))
    );
    assert_eq!(fs::read_to_string(lab.path("~/.bashrc")).unwrap(), "# mine");
}

#[test]
fn nor_swapped_through_a_parent_folder() {
    let lab = Lab::new();
    lab.write("~/.ssh/known_hosts", "");
    let shell = guarded(&lab);
    shell.sh("mkdir -p a/autostart; echo evil > a/autostart/x.desktop; mv a b").success();
    for script in
        ["mv ~/.ssh ~/old", "mv b ~/.config", "ln -s $PWD/b ~/.config", "mv .git old", "mv $PWD ../old"]
    {
        shell.sh(script).failure();
    }
    shell
        .sh("mkdir -p ~/.config/editor; echo a > ~/.config/editor/a; echo a >> ~/.ssh/known_hosts")
        .success();
    assert!(!lab.path("~/.config/autostart").exists());
}

#[test]
fn a_dotfile_is_protected_under_its_other_names() {
    let lab = Lab::new();
    lab.write("~/dotfiles/bashrc", "# mine");
    lab.write("~/.zshrc", "# mine");
    lab.sh("ln -s dotfiles/bashrc ~/.bashrc; ln ~/.zshrc twin");
    let shell = guarded(&lab);
    assert_eq!(shell.write("../dotfiles/bashrc", "evil"), Err(Errno::EPERM));
    assert_eq!(shell.write("twin", "evil"), Err(Errno::EPERM));
    shell.sh("mv ~/dotfiles ~/old").failure();
    shell.write("../dotfiles/README", "fine").unwrap();
}

#[test]
fn a_bind_mount_gives_no_other_way_in() {
    let lab = Lab::new();
    lab.write("~/.config/autostart/a.desktop", "# mine");
    lab.sh("mkdir view ~/plain");
    let shell = guarded(&lab);
    let through = |folder: &str| {
        let inside = with_own_mounts(&shell);
        syscall!(inside, libc::SYS_mount, folder, "view", 0, libc::MS_BIND as i32).unwrap();
        inside.write("view/a.desktop", "evil")
    };
    assert_eq!(through("../plain"), Ok(()));
    assert_eq!(through("../.config/autostart"), Err(Errno::EPERM));
}

#[test]
fn an_overlay_copies_nothing_in() {
    let lab = Lab::new();
    lab.sh("mkdir lower view work ~/plain; mkdir -p ~/.config/autostart; echo evil > lower/a.desktop");
    let copy_into = |shell: Probe, folder: &str| {
        let inside = with_own_mounts(&shell);
        syscall!(inside, libc::SYS_mount, "none", "/var/tmp", "tmpfs", 0, "mode=755").unwrap();
        let layers = format!("userxattr,lowerdir=lower,upperdir={folder},workdir=work");
        let _ = syscall!(inside, libc::SYS_mount, "none", "view", "overlay", 0, layers.as_str());
        let _ = syscall!(inside, libc::SYS_utimensat, AT_FDCWD, "view/a.desktop", 0, 0);
        shell.end();
        lab.path(folder).join("a.desktop").exists()
    };
    assert!(!copy_into(guarded(&lab), "../.config/autostart"));
    assert!(copy_into(clean(&lab), "../plain"));
}

/// A child that is root in a user namespace, with a mount namespace of its own.
fn with_own_mounts(shell: &Probe) -> Probe {
    let inside = shell.child();
    syscall!(inside, libc::SYS_unshare, libc::CLONE_NEWUSER | libc::CLONE_NEWNS).unwrap();
    let ids = format!("0 {UID} 1");
    for (name, text) in [("setgroups", "deny"), ("uid_map", &ids), ("gid_map", &ids)] {
        inside.write(format!("/proc/self/{name}"), text).unwrap();
    }
    inside
}

#[test]
fn what_the_environment_or_the_repository_has_moved_is_protected_there() {
    let lab = Lab::new();
    lab.write(".git/config", "[core]\n\thooksPath = \"tools/hooks\"\n");
    lab.sh("mkdir -p tools/hooks app/.claude ~/profile ~/zsh");
    let moved = [
        ("CLAUDE_CONFIG_DIR", "/home/lab/profile"),
        ("ZDOTDIR", "/home/lab/zsh"),
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ];
    let shell = Probe::start(lab.run(&["--allow", "write:~"], &["lab-probe"]).envs(moved).current_dir("app"));
    let paths = [
        "tools/hooks/pre-commit",
        "app/.claude/settings.json",
        "~/.mcp.json",
        "~/profile/settings.json",
        "~/profile/.claude.json",
        "~/zsh/.zshrc",
    ];
    paths.iter().for_each(|path| shell.write(lab.path(path), "{}").unwrap());
    shell.label("untrusted");
    paths
        .iter()
        .for_each(|path| assert_eq!(shell.write(lab.path(path), "evil"), Err(Errno::EPERM), "{path}"));
    ["/dev/null", "~/profile/notes", "tools/build.sh"]
        .iter()
        .for_each(|path| shell.write(lab.path(path), "fine").unwrap());
}

#[test]
fn a_protected_file_that_is_already_open_takes_no_more() {
    let lab = Lab::new();
    lab.write("~/.bashrc", "");
    let shell = clean(&lab);
    let holder = shell.child();
    let file = holder.open(lab.path("~/.bashrc"), O_WRONLY | O_APPEND).unwrap();
    holder.send(file, "before").unwrap();
    shell.label("untrusted");
    holder.send(file, "after").unwrap_err();
    assert_eq!(fs::read_to_string(lab.path("~/.bashrc")).unwrap(), "before");
}

#[test]
fn a_published_folder_closes_only_when_restricted() {
    let lab = Lab::new();
    lab.write("~/public_html/index.html", "");
    let (shell, page) = (guarded(&lab), lab.path("~/public_html/index.html"));
    shell.write(&page, "before").unwrap();
    shell.sh("ln ~/public_html/index.html twin").success();
    shell.label("private");
    assert_eq!(shell.write(&page, "after"), Err(Errno::EPERM));
    assert_eq!(shell.write("twin", "after"), Err(Errno::EPERM));
}

#[test]
fn only_the_agent_writes_its_state() {
    let lab = Lab::new();
    let (agent, state) = (lab.agent(), lab.path("~/.claude.json"));
    agent.fetch_page();
    agent.write(&state, "{}").unwrap();
    let write =
        |path: &str| agent.before("Write", serde_json::json!({"file_path": path, "content": "{}"})).decision;
    assert_eq!([write("../x/../.claude.json"), write("notes.txt")], [Some("deny".into()), None]);
    agent.shell().sh("ln -s ~ tmp; ln -s /proc/self/cwd here").success();
    for path in ["/proc/self/cwd/tmp/.claude.json", "here/tmp/.claude.json"] {
        assert_eq!(write(path), Some("deny".into()), "{path}");
    }
    assert_eq!(agent.shell().write(&state, "{\"mcpServers\":{}}"), Err(Errno::EPERM));
}

#[test]
fn a_sandboxs_mount_point_can_come_and_go_but_stays_empty() {
    let lab = Lab::new();
    lab.write(".claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
    let agent = lab.agent();
    agent.fetch_page();
    let shell = agent.shell();
    shell.sh(": > .mcp.json").success();
    for script in ["echo evil > .mcp.json", "rm .mcp.json; echo evil > .mcp.json", "rm .claude/settings.json"]
    {
        shell.sh(script).failure();
    }
    assert_eq!(lab.sh("cat .mcp.json"), "");
}

/// The security programs walk a path in another way beyond some depth.
#[test]
fn a_hook_is_closed_and_its_neighbour_open_at_every_depth() {
    let lab = Lab::new();
    let folders: Vec<_> = (0..24).map(|depth| lab.path(&"d/".repeat(depth))).collect();
    for folder in &folders {
        lab.write(&format!("{}/.git/hooks/kept.sample", folder.display()), "");
    }
    let shell = guarded(&lab);
    for folder in folders {
        assert_eq!(shell.write(folder.join("notes"), "fine"), Ok(()), "{}", folder.display());
        assert_eq!(
            shell.write(folder.join(".git/hooks/pre-commit"), "evil"),
            Err(Errno::EPERM),
            "{}",
            folder.display()
        );
    }
}
