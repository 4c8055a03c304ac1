//! Which changes to which paths the doors close.
use super::Change::*;
use super::DoorVerdict::*;
use super::*;

fn doors(uid: u32) -> Doors {
    let (extra, site) = (["/opt/ta/bin".into()], ["/home/u/app/public".into()]);
    Doors::new("/home/u".as_ref(), "/home/u/app".as_ref(), uid, &extra, &site)
}

fn guarded(path: &str, change: Change) -> DoorVerdict {
    doors(1000).judge(State::Guarded, Role::Tool, path.as_ref(), change)
}

#[test]
fn a_protected_path_and_its_parents_cannot_be_swapped() {
    for change in [Write, MakeFolder, Remove, Move, Replace, Plant] {
        for path in ["/home/u/.bashrc", "/home/u/.config/systemd/user/a.service", "/opt/ta/bin"] {
            assert_eq!(guarded(path, change), Closed, "{path} {change:?}");
            assert_eq!(doors(1000).judge(State::Clean, Role::Tool, path.as_ref(), change), Open);
        }
        assert_eq!(guarded("/home/u/app/.envrc.txt", change), Open);
        assert_eq!(guarded("/home/u/app/src/main.rs", change), Open);
    }
    assert_eq!(guarded("/home/u/.config", Move), Closed);
    assert_eq!(guarded("/home/u/.config", Plant), Closed);
    assert_eq!(guarded("/home/u/.config", MakeFolder), Open);
}

#[test]
fn a_mount_point_may_come_and_go_but_only_as_an_empty_folder() {
    let doors = Doors { mount_points: vec!["/home/u/app/.codex".into()], ..doors(1000) };
    let judge = |path: &str, change| doors.judge(State::Guarded, Role::Tool, path.as_ref(), change);
    for change in [Write, MakeFolder, Remove, Move, Replace, Plant] {
        assert_eq!(judge("/home/u/app/.codex", change) == Open, matches!(change, MakeFolder | Remove));
        assert_eq!(judge("/home/u/app/.codex/config.toml", change), Closed);
    }
}

#[test]
fn state_and_role_decide_the_rest() {
    let judge = |state, role, path: &str| doors(1000).judge(state, role, path.as_ref(), Write);
    assert_eq!(judge(State::Guarded, Role::Tool, "/home/u/app/public/a"), Open);
    assert_eq!(judge(State::Restricted, Role::Agent, "/home/u/app/public/a"), Closed);
    assert_eq!(judge(State::Restricted, Role::Agent, "/home/u/.claude.json"), Open);
    assert_eq!(judge(State::Guarded, Role::Tool, "/home/u/.claude.json"), Closed);
    assert_eq!(judge(State::Guarded, Role::Agent, "/home/u/.claude/settings.json"), Closed);
}

#[test]
fn root_keeps_its_workspace_but_not_the_system() {
    let judge = |workspace: &str, path: &str| {
        let doors = Doors::new("/root".as_ref(), workspace.as_ref(), 0, &[], &[]);
        doors.judge(State::Guarded, Role::Tool, path.as_ref(), Write)
    };
    assert_eq!(judge("/usr/src/app", "/usr/src/app/a"), Open);
    assert_eq!(judge("/usr/src/app", "/var/tmp/a"), Open);
    assert_eq!(judge("/usr/src/app", "/usr/bin/ls"), Closed);
    assert_eq!(judge("/", "/etc/passwd"), Closed);
}

#[test]
fn a_grant_opens_a_door_at_or_above_it_and_none_below() {
    let granted =
        ["/home/u/lib", "/home/u/app/.envrc", "/home/u/.config", "/opt/ta/bin"].map(Into::into).into();
    let doors = Doors { granted, ..doors(1000) };
    let judge = |path: &str, change| doors.judge(State::Restricted, Role::Tool, path.as_ref(), change);
    for path in ["/home/u/lib/a", "/home/u/app/.envrc", "/home/u/.config/mine"] {
        assert_eq!([guarded(path, Write), judge(path, Write)], [Closed, Open], "{path}");
    }
    for path in [
        "/home/u/library",
        "/home/u/lib/.git/hooks/pre-push",
        "/home/u/.config/systemd/a",
        "/home/u/.config/taint-agent/policy.toml",
        "/opt/ta/bin",
    ] {
        assert_eq!(judge(path, Write), Closed, "{path}");
    }
    assert_eq!(judge("/home/u/lib", Plant), Closed);
}

#[test]
fn git_works_but_gets_no_hooks() {
    for (path, change, expected) in [
        ("/home/u/app/.git", MakeFolder, Open),
        ("/home/u/app/.git", Write, Closed),
        ("/home/u/app/.git", Move, Closed),
        ("/home/u/app/.git/hooks", MakeFolder, Open),
        ("/home/u/app/.git/hooks/pre-push.sample", Write, Open),
        ("/home/u/app/.git/hooks/pre-push", Write, Closed),
        ("/home/u/app/.git/config", Remove, Closed),
        ("/home/u/app/.git/config.lock", Move, Open),
        ("/home/u/app/.git/commondir", Write, Closed),
        ("/home/u/app/.git/refs/heads/hooks/config", Replace, Open),
        ("/home/u/app/.git/worktrees/a/commondir", Write, Open),
        ("/home/u/app/.git/modules/a/b/hooks/pre-push", Replace, Closed),
        ("/home/u/app/.git/modules/a/config", Replace, GitSettings),
        ("/home/u/app/.git/modules/a/HEAD", Replace, Open),
        ("/home/u/app/.GIT/Hooks/pre-push", Write, Closed),
        ("/home/u/app/.git/config", SetMode, Open),
        ("/tmp/clone/.git", Plant, Closed),
        ("/tmp/clone/.git/hooks", Plant, Closed),
        ("/tmp/clone/.git/config", Write, Closed),
        ("/tmp/clone/.git/config", Move, Closed),
        ("/tmp/clone/.git/config", Replace, GitSettings),
        ("/tmp/clone/.git/config", Remove, Open),
    ] {
        assert_eq!(guarded(path, change), expected, "{path} {change:?}");
    }
}

#[test]
fn only_new_commands_in_git_settings_count() {
    let old = "[core]\n\thooksPath = .husky/_\n";
    let adds = |more: &str| adds_git_command(old.as_bytes(), format!("{old}{more}").as_bytes());
    assert!(!adds("[branch \"a]b\"]\r\n\tremote = origin # pager = x\n[user]\nname = \"A; B\"\n"));
    for more in [
        "\tFSMonitor = x\n",
        "hooksPath = /tmp\n",
        "[user] name = a\n[CORE] pager = x",
        "[user]\nname = a # \\\n[core]\npager = x\n",
        "[user]\nname = a\\\\\n[alias]\nst = !x\n",
        "[diff.a]\ntextconv = x\n",
        "[includeIf \"gitdir:/\"]\npath = /tmp/x\n",
        "[user]\nname = \"open\n",
    ] {
        assert!(adds(more), "{more:?}");
    }
}

#[test]
fn sockets_are_known_by_name_and_keep_it() {
    let doors = doors(1000);
    for socket in ["/run/docker.sock", "/tmp/tmux-1000/default", "@/tmp/dbus-Ab3"] {
        assert!(doors.is_launcher(socket.as_ref()), "{socket}");
    }
    assert!(!doors.is_launcher("/run/postgresql/.s.PGSQL.5432".as_ref()));
    assert!(doors.is_key_agent("/tmp/ssh-XXXX/agent.12".as_ref()));
    assert_eq!(guarded("/tmp/tmux-1000", Move), Closed);
    assert_eq!(guarded("/tmp/tmux-1000/default", Move), Closed);
}
