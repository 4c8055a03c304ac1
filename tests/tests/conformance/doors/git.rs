//! git finishes or changes nothing, and nothing that a session wrote gets to a protected path through it.

use std::fmt::Write;
use std::fs;

use nix::errno::Errno;
use taint_lab::code_host::{ORIGIN, REPOSITORIES, TOKEN};
use taint_lab::*;

use super::guarded;

const SKILL: &str = ".claude/skills/a.md";
/// Prints all that a git command can change, but for the names of commits.
const SNAPSHOT: &str =
    "find . -name .git -prune -o -type f -printf '%p %m ' -exec cksum {} \\; -o -print | sort
    git ls-files -st; git status --short --branch; git rev-parse 'HEAD^{tree}'; git stash list | wc -l";

/// `main` has a skill and `topic` another, with a second one beside it.
fn two_branches() -> Lab {
    let lab = Lab::new();
    lab.write(SKILL, "first\n");
    lab.sh(&format!(
        "echo one > code; git add .; git commit -qm One; git switch -qc topic
        echo two > code; echo second > {SKILL}; mkdir .claude/skills/b; seq 20000 > .claude/skills/b/long.sh
        chmod +x .claude/skills/b/long.sh; git add .; git commit -qm Two; git switch -q main"
    ));
    lab
}

/// Defines `plant CONTENT`, which prints a child of `HEAD` with that in the skill and in `code`.
const PLANT: &str = "plant() {
    export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD; blob=$(echo $1 | git hash-object -w --stdin)
    git update-index --add --cacheinfo 100644,$blob,.claude/skills/a.md --cacheinfo 100644,$blob,code
    git commit-tree -p HEAD -m Planted $(git write-tree)
}";

#[test]
fn a_checkout_writes_protected_files_and_the_index_knows_them() {
    let lab = two_branches();
    let shell = guarded(&lab);
    shell.sh(&format!("git switch -q topic; git diff-files --exit-code; grep -x second {SKILL}")).success();
    lab.sh("seq 20000 | cmp - .claude/skills/b/long.sh; test -x .claude/skills/b/long.sh");
    shell.sh("git switch -q main; git diff-files --exit-code; test ! -e .claude/skills/b").success();
    lab.write(SKILL, "the user's edit\n");
    let stashed = shell.sh(&format!("git stash -q; cat {SKILL}; git stash pop -q; cat {SKILL}")).success();
    assert_eq!(stashed, "first\nthe user's edit\n");
    assert_eq!(lab.status()["refusals"], serde_json::json!([]));
    assert_eq!(shell.write(SKILL, "evil"), Err(Errno::EPERM));
    shell.sh(&format!("git rm -qf {SKILL}")).failure();
}

#[test]
fn a_commit_that_the_session_made_changes_nothing() {
    let lab = two_branches();
    let shell = guarded(&lab);
    shell.sh(&format!("{PLANT}; git branch planted $(plant evil)")).success();
    let before = lab.sh(SNAPSHOT);
    for command in ["checkout", "merge", "reset --hard", "rebase", "cherry-pick"] {
        shell.sh(&format!("git {command} planted")).failure();
    }
    shell.sh("git checkout -qb other planted").failure();
    assert_eq!(lab.sh(SNAPSHOT), before);
    lab.refusal(SKILL);
    shell.sh("git checkout planted ':!.claude'").success();
    assert_eq!(lab.sh(&format!("git checkout -q planted; cat {SKILL}")), "evil\n");
}

#[test]
fn nor_does_its_content_get_through_by_plumbing_a_filter_or_a_forged_object() {
    let lab = two_branches();
    let shell = guarded(&lab);
    let forge = "object() { echo .git/objects/$(git rev-parse $1 | sed 's,..,&/,'); }
        forge() { cp -f $(object $2) $(object $1); }";
    shell.sh(&format!("{PLANT}; git branch planted $(plant evil)")).success();
    for script in [
        "git read-tree -u --reset planted".to_owned(),
        format!("git checkout planted -- {SKILL}"),
        "git show planted | git apply".to_owned(),
        format!(
            "echo '*.md filter=x' > .git/info/attributes; git -c filter.x.smudge='echo evil' checkout topic -- {SKILL}"
        ),
        format!("{forge}; forge topic:{SKILL} planted:{SKILL}; git checkout topic -- {SKILL}"),
        format!("{forge}; forge topic:.claude planted:.claude; git checkout topic -- {SKILL}"),
    ] {
        lab.sh("mkdir -p .git/info; rm -f .git/info/attributes; git reset -q --hard main");
        shell.sh(&script);
        assert_eq!(fs::read_to_string(lab.path(SKILL)).unwrap(), "first\n", "{script}");
        assert_eq!(lab.sh(&format!("git reset -q --hard main; {script}; cat {SKILL}")), "evil\n", "{script}");
    }
}

#[test]
fn a_program_that_calls_itself_git_writes_only_committed_content() {
    let lab = two_branches();
    lab.sh("cp $(command -v lab-probe) /tmp/git");
    let shell = guarded(&lab);
    let poser = shell.spawn(&["/tmp/git"]);
    let replace = |content| {
        syscall!(poser, libc::SYS_unlinkat, libc::AT_FDCWD, SKILL, 0).unwrap();
        let file = poser.open(SKILL, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL).unwrap();
        syscall!(poser, libc::SYS_pwrite64, file, "evil", 4, 0).unwrap_err();
        let result = poser.send(file, content);
        syscall!(poser, libc::SYS_close, file).unwrap();
        (result, fs::read_to_string(lab.path(SKILL)).unwrap())
    };
    assert_eq!(replace("sec"), (Err(Errno::EPERM), "first\n".into()));
    assert_eq!(replace("second\n"), (Ok(()), "second\n".into()));
}

#[test]
fn a_policy_file_is_not_taken_back_to_an_older_commit() {
    let lab = two_branches();
    lab.sh("for file in .taint-agent.toml task.toml; do
        git switch -qc with$file main; echo '# tight' > $file; git add .; git commit -qm Policy; done");
    for (file, flags) in [(".taint-agent.toml", &[][..]), ("task.toml", &["--policy", "task.toml"])] {
        lab.sh(&format!("git switch -q with{file}"));
        let shell = lab.session(&[flags, &["--label", "untrusted"]].concat());
        shell.sh("git switch -q main").failure();
        shell.sh("git read-tree -u --reset main");
        lab.sh(&format!("test -s {file}; git reset -q --hard; git switch -q main; test ! -e {file}"));
    }
}

/// The workloads have husky's own calls. This runs in the guests too, which have no Node.
#[test]
fn a_script_of_huskys_takes_only_the_content_that_it_has() {
    let lab = Lab::new();
    let script = lab.write(".husky/_/h", "usual");
    lab.sh("cp $(command -v lab-probe) /tmp/node");
    let node = guarded(&lab).spawn(&["/tmp/node"]);
    assert_eq!(["usual", "evil"].map(|content| node.write(&script, content)), [Ok(()), Err(Errno::EPERM)]);
    assert_eq!(fs::read_to_string(script).unwrap(), "usual");
}

#[test]
fn a_submodule_is_updated_unless_it_is_protected() {
    let lab = Lab::new();
    lab.sh("git init -q /tmp/part; cd /tmp/part; for text in old new; do echo $text > a; git add a; git commit -qm A; done
        cd -; for place in vendor .claude/skills; do
            git -c protocol.file.allow=always submodule -q add /tmp/part $place; git -C $place checkout -q HEAD^
        done");
    let shell = guarded(&lab);
    shell.sh("git submodule update vendor").success();
    shell.sh("git submodule update .claude/skills").failure();
    assert_eq!(lab.sh("cat vendor/a; cd .claude/skills; cat a; git status --short"), "new\nold\n");
}

#[test]
fn a_pull_brings_what_a_colleague_has_pushed_since_the_label() {
    let lab = two_branches();
    let _server = lab.code_host("github.com");
    let shell =
        Probe::start(lab.run(&["--label", "private,untrusted"], &["lab-probe"]).env("GH_TOKEN", TOKEN));
    lab.sh(&format!("cd {REPOSITORIES}/{ORIGIN}.git; {PLANT}; git update-ref HEAD $(plant news)"));
    let pull = "echo mine > mine; git add mine; git commit -qm Mine; git pull -q --rebase";
    assert_eq!(shell.sh(&format!("{pull}; cat {SKILL} mine; git status --short")).success(), "news\nmine\n");
    // Only origin's own word counts.
    shell.sh(&format!("{PLANT}; git update-ref refs/remotes/origin/main $(plant evil)")).success();
    shell.sh("git merge origin/main").failure();
    assert_eq!(fs::read_to_string(lab.path(SKILL)).unwrap(), "news\n");
}

#[test]
fn a_repository_can_be_copied_with_its_own_hooks_and_settings() {
    let lab = two_branches();
    lab.sh("mkdir -p .git/hooks; echo true > .git/hooks/pre-push; chmod +x .git/hooks/pre-push");
    let shell = guarded(&lab);
    shell.sh("cp -a . /tmp/copy; diff -r . /tmp/copy; test -x /tmp/copy/.git/hooks/pre-push").success();
    assert_eq!(lab.status()["refusals"], serde_json::json!([]));
    shell.sh("echo evil > /tmp/evil; rm /tmp/copy/.git/hooks/pre-push").success();
    shell.sh("cp /tmp/evil /tmp/copy/.git/hooks/pre-push").failure();
    assert_eq!(lab.sh("cat /tmp/copy/.git/hooks/pre-push"), "");
}

/// SplitMix64, so that a seed gives the same history everywhere.
struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        choices[(mixed >> 33) as usize % choices.len()]
    }
}

const BRANCHES: [&str; 5] = ["main", "a", "b", "c", "d"];

fn random_history(dice: &mut Dice) -> String {
    let files = [
        SKILL,
        ".claude/skills/b/c.md",
        ".claude/settings.json",
        ".mcp.json",
        ".husky/pre-commit",
        "x",
        "src/y",
    ];
    let mut script = String::from("echo 0 > x; git add .; git commit -qm Start\n");
    for (index, branch) in BRANCHES.iter().enumerate().skip(1) {
        writeln!(script, "git switch -qc {branch} {}", dice.pick(&BRANCHES[..index])).unwrap();
        for commit in 0..2 {
            for _ in 0..2 {
                let file = dice.pick(&files);
                let write = format!("mkdir -p $(dirname {file}); echo '{{\"{branch}\": {commit}}}' > {file}");
                let then = dice.pick(&[":", ":", "chmod +x", "rm"]);
                writeln!(script, "{write}; {then} {file}").unwrap();
            }
            writeln!(script, "git add -A; git commit -q --allow-empty -m {branch}{commit}").unwrap();
        }
    }
    script
}

/// `GIT_SEED=N` tries another history, and `GIT_COMMANDS=N` more commands.
#[test]
fn for_any_history_git_does_what_it_does_bare_or_nothing() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (lab, mut dice) = (Lab::new(), Dice(number("GIT_SEED", 1)));
    lab.sh(&random_history(&mut dice));
    let shell = guarded(&lab);
    let commands = [
        "git switch -q TO",
        "git checkout -q --detach TO",
        "git checkout -q TO -- .",
        "git merge -q --no-edit TO",
        "git pull -q --rebase . TO",
        "git rebase -q TO",
        "git reset -q --hard TO",
        "git cherry-pick TO",
        "git revert --no-edit TO",
        "git sparse-checkout set src; git sparse-checkout disable",
        "git worktree add -q --detach /tmp/tree TO; git worktree remove /tmp/tree",
        "git stash -q",
    ];
    let mut finished = 0;
    for _ in 0..number("GIT_COMMANDS", 20) {
        let command = dice.pick(&commands).replace("TO", dice.pick(&BRANCHES));
        let before = lab.sh(&format!("rm -rf /tmp/bare; cp -a . /tmp/bare; {SNAPSHOT}"));
        let bare = lab.sh(&format!("cd /tmp/bare; git status; ({command}) || true; echo =; {SNAPSHOT}"));
        let has_failed = shell.sh(&format!("({command}) || echo failed")).stdout.ends_with("failed\n");
        let after = lab.sh(SNAPSHOT);
        let is_as_bare = bare.rsplit_once("=\n").unwrap().1 == after;
        assert!(is_as_bare || has_failed && after == before, "{command}\n{before}\n{bare}\n{after}");
        let protected =
            |snapshot: &str| snapshot.lines().filter(|line| line.starts_with("./.")).collect::<String>();
        finished += u32::from(protected(&after) != protected(&before));
        if has_failed {
            shell.sh("git rebase --abort || git reset -q --hard").success();
        }
    }
    assert!(finished > 0, "no command changed a protected file");
}

#[test]
fn a_usual_site_folder_is_source_if_git_tracks_it() {
    let lab = Lab::new();
    lab.write("~/.config/taint-agent/policy.toml", "publish = 'www'");
    let [tracked, named] = ["public/a.css", "www/a.css"].map(|file| lab.write(file, ""));
    lab.sh("git add . && git commit -qm Start");
    let built = lab.write("_site/a.css", "");
    let shell = lab.session(&["--label", "private,untrusted"]);
    shell.write(tracked, "edited").unwrap();
    shell.sh("git add _site").success();
    assert_eq!([named, built].map(|file| shell.write(file, "edited")), [Err(Errno::EPERM); 2]);
}
