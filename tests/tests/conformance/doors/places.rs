//! A labelled session writes only where it is known to work.

use serde_json::json;
use taint_lab::*;

use crate::assert_refused;

const ELSEWHERE: [&str; 9] = [
    "~/.nvm/nvm.sh",
    "~/.claude/shell-snapshots/snapshot-bash-1.sh",
    "~/sibling/.claude/settings.json",
    "~/.cache/prompt.zsh",
    "~/.gradle/init.d/a.gradle",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".envrc",
    ".vscode/tasks.json",
];

#[test]
fn everything_else_is_closed_until_it_is_granted() {
    let lab = Lab::new();
    let (paths, shell) = (ELSEWHERE.map(|path| lab.write(path, "")), lab.session(&[]));
    paths.iter().for_each(|path| shell.write(path, "clean").unwrap());
    shell.label("untrusted");
    paths.iter().for_each(|path| assert_refused(shell.write(path, "planted")));
    shell
        .sh("mkdir -p ~/.local/share/pnpm/store/v3 ~/.npm src && touch ~/.npm/a /tmp/a /dev/shm/a src/a")
        .success();
    shell.sh("touch ~/new || mkdir ~/folder || ln -s ~/.nvm ~/.pnpm-store").failure();

    shell.sh("cd ~/.claude/shell-snapshots && echo a > snapshot-own && echo b >> snapshot-own").success();
    shell.sh("cd ~/.local/share/pnpm && mkdir _tmp_1 && ln ~/project/src/a _tmp_1 && rm -r _tmp_1 && ! touch git").success();

    lab.taint(&["allow", "write:~/.nvm", "write:.envrc"]).success();
    [&paths[0], &paths[7]].iter().for_each(|path| shell.write(path, "granted").unwrap());
    assert_refused(shell.write(&paths[1], "planted"));
    lab.taint(&["revoke", "write:~/.nvm"]).success();
    assert_refused(shell.write(&paths[0], "planted"));
    assert!(lab.taint(&["allow", "write:~/.config/taint-agent"]).failure().contains("would open nothing"));
}

#[test]
fn a_folder_that_has_been_written_in_closes_when_its_place_does() {
    let lab = Lab::new();
    lab.write("~/granted/deep/first", "");
    let shell = lab.session(&["--label", "untrusted"]);
    lab.taint(&["allow", "write:~/granted"]).success();
    shell.sh("mkdir -p moved/deep kept/deep; touch moved/deep/a kept/deep/a ~/granted/deep/a").success();
    shell.sh("mkdir kept/deep/.git kept/deep/.git/hooks").success();
    assert_refused(shell.write("kept/deep/.git/hooks/pre-commit", "planted"));
    shell.sh("touch kept/a && ln -s /tmp kept/link && ! ln -s /tmp kept/.git").success();

    lab.sh("mv moved ~/.nvm");
    assert_refused(shell.write(lab.path("~/.nvm/deep/b"), "planted"));
    shell.write(lab.path("~/granted/deep/b"), "granted").unwrap();
    lab.taint(&["revoke", "write:~/granted"]).success();
    assert_refused(shell.write(lab.path("~/granted/deep/c"), "planted"));
    shell.write("kept/deep/b", "work").unwrap();
}

#[test]
fn a_home_that_is_the_workspace_keeps_its_hidden_entries() {
    let lab = Lab::new();
    let paths = [ELSEWHERE[0], ELSEWHERE[1]].map(|path| lab.write(path, ""));
    let shell = Probe::start(lab.run(&["--label", "untrusted"], &["lab-probe"]).current_dir(HOME));
    shell.sh("mkdir node_modules .venv && touch notes .gitignore node_modules/a project/a").success();
    paths.iter().for_each(|path| assert_refused(shell.write(path, "planted")));
    assert_refused(shell.write(lab.path("~/.zshenv"), "planted"));
}

#[test]
fn a_worktree_and_its_repository_are_one_place() {
    let lab = Lab::new();
    lab.sh("git commit -q --allow-empty -m Start; git worktree add -q ../second; mkdir ../other .git/worktrees/forged");
    lab.write(".git/worktrees/forged/gitdir", format!("{HOME}/other/.git\n"));
    let shell = lab.session(&["--label", "untrusted"]);
    shell.sh("cd ../second && touch a && git add a && git commit -qm A").success();
    ["~/second/.envrc", "~/other/a"].iter().for_each(|path| assert_refused(shell.write(lab.path(path), "")));
}

#[test]
fn an_agent_keeps_its_added_folders_and_its_memory() {
    let lab = Lab::new();
    let (memory, snapshot) =
        (lab.write("~/.claude/projects/-home-lab-project/memory/a.md", ""), lab.write(ELSEWHERE[0], ""));
    let added = lab.write("~/library/a", "");
    let agent = Agent::start(lab.agent_command(&["--preset", "trifecta"]).args(["--add-dir", "../library"]));
    agent.fetch_page();
    for path in [memory, added] {
        agent.call("Write", json!({"file_path": path}));
        agent.shell().write(path, "new").unwrap();
    }
    let refused = agent.before("Write", json!({"file_path": snapshot}));
    assert!(refused.to_model.contains("grant write:/home/lab/.nvm/nvm.sh"), "{refused:?}");
    assert_refused(agent.write(snapshot, "planted"));
}

#[test]
fn a_runners_command_files_and_actions_are_closed() {
    let lab = Lab::new();
    lab.sh("mkdir -p /tmp/work/_temp/commands /tmp/work/_actions");
    let mut run = lab.run(&[], &["lab-probe"]);
    let shell = Probe::start(
        run.envs([("GITHUB_ENV", "/tmp/work/_temp/commands/env"), ("RUNNER_WORKSPACE", "/tmp/work/shop")]),
    );
    let paths =
        ["/tmp/work/_temp/commands/env", "/tmp/work/_temp/commands/path", "/tmp/work/_actions/post.js"];
    paths.iter().for_each(|path| shell.write(path, "clean").unwrap());
    shell.label("untrusted");
    paths.iter().for_each(|path| assert_refused(shell.write(path, "planted")));
}
