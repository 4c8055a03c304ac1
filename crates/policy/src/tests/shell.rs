//! Which labels a command line brings.

use serde_json::json;

use super::*;

fn assert_bring(expected: &str, commands: &[&str]) {
    let (policy, mut memory) = (preset(Preset::Strict), Memory::default());
    memory.saw_git_settings(ORIGIN);
    for command in commands {
        let call = ToolCall { name: "Bash", input: &json!({ "command": command }) };
        let fired = policy.fired_with(&call, Timing::Any, &memory).into_iter();
        assert_eq!(fired.flat_map(|fired| fired.labels).collect::<Labels>(), labels(expected), "{command}");
    }
}

#[test]
fn commands_that_fetch_label_when_they_end() {
    let input = json!({ "command": "curl example.com; gh auth token" });
    assert_eq!(added(&preset(Preset::Strict), Timing::Attempt, "Bash", &input), labels(""));
    assert_bring("secret", &["gh auth token", "T=`gh auth token` make"]);
    assert_bring(
        "untrusted",
        &[
            "curl -s https://example.com | head",
            "cd x && FOO=1 timeout 5 /usr/bin/wget example.com",
            "curl localhost:3000 example.com",
            "curl -s example.com localhost:3000",
            "curl http://localhost@example.com/",
            "curl http://localhost:$PORT@example.com/",
            "command curl example.com",
            "python3 -c 'import urllib.request as u; u.urlopen(\"https://example.com\")'",
            "python3 - <<'EOF'\nget('https://example.com')\nEOF",
            "cat > get.py <<'EOF'\nget('https://example.com')\nEOF\npython3 get.py",
        ],
    );
}

#[test]
fn a_command_is_found_wherever_the_shell_would_run_it() {
    assert_bring(
        "untrusted",
        &[
            "bash -c 'curl \"$URL\"'",
            "docker exec app sh -c 'cd /; wget example.com'",
            "eval \"curl example.com\"",
            "git submodule foreach 'cd . && curl https://example.com'",
            "npx -c 'curl example.com'",
            "env -S 'curl example.com'",
            "curl -x localhost:3128 -XGET https://example.com",
            "echo \"$(gh issue view 12)\"",
            "git commit -m \"$(curl example.com)\"",
            "diff a <(curl example.com)",
            "cat > notes <<EOF\n$(curl example.com)\nEOF",
            "cat > notes <<'EOF'\nit's here\nEOF\ncurl example.com",
            "sh <<'EOF'\ncurl example.com\nEOF",
            "echo 'curl example.com' | cat | bash",
            "cat > get.sh <<'EOF'\ncurl example.com\nEOF\n./get.sh",
            "true # it's fine\ncurl example.com",
            "echo $((1 << 2))\ncurl example.com",
            "echo 'unclosed; curl example.com",
            &format!("{}curl example.com", "$(".repeat(100_000)),
        ],
    );
}

#[test]
fn text_within_a_command_brings_nothing() {
    assert_bring(
        "",
        &[
            "git commit -m 'use curl for https://example.com'",
            "git commit -m 'Parse a.eml; gh auth token is no longer needed'",
            "node test.js && git commit -qm 'See https://example.com'",
            "git commit -m \"$(cat <<'EOF'\nDon't shell out (again)\n\ncurl example.com broke on a.eml\nEOF\n)\"",
            "cat > README.md <<EOF\ncurl https://example.com\npass show x\nEOF\nnode test.js",
            "python3 - <<'EOF'\nlinks = []\nEOF",
            "grep -rnE 'wget|curl example.com' src",
            "rg -A 3 'offer.eml' src",
            "echo 'run: make; curl example.com' # or wget example.com",
            "command -v curl && command -v mutt",
            "git push && gh pr create --title 'Fix the list view' --body 'gh issue view 1'",
            "npm install left-pad && npm test",
        ],
    );
}

#[test]
fn requests_to_this_machine_bring_nothing() {
    assert_bring(
        "",
        &[
            "curl -s -o out.json http://localhost:3000/health 2>&1",
            "curl 127.0.0.1:8080/a.html > page.html",
            "curl -s localhost:$PORT/health",
            "curl \"http://127.0.0.1:${PORT:-3000}/\"",
            "curl -d '{\"url\": \"https://example.com\"}' localhost:3000",
            "bash -c 'curl localhost:3000'",
            "curl --version",
        ],
    );
}

#[test]
fn a_file_beside_a_pattern_is_still_a_file() {
    assert_bring(
        "private untrusted",
        &[
            "grep 123 'my offer.eml'",
            "grep -e price a.eml",
            "grep -f patterns a.eml",
            "grep -r --include '*.eml' price",
            "echo a.eml | xargs cat",
            "wc < a.eml",
            "python3 -c 'print(open(\"a.eml\").read())'",
        ],
    );
}

#[test]
fn gh_brings_private_from_beyond_the_workspaces_repository() {
    assert_bring(
        "untrusted",
        &[
            "gh issue view 12 --comments",
            "gh -R Acme/app pr view 3",
            "gh issue view https://github.com/acme/app/issues/1",
            "gh api repos/acme/app/pulls/3/comments",
            "gh api 'repos/{owner}/{repo}/issues'",
            "gh repo view --json name",
            "gh issue list --label api",
            "gh api user --jq .login",
            "gh api repos/:owner/:repo/pulls/1/comments",
        ],
    );
    assert_bring(
        "private untrusted",
        &[
            "gh issue view 12 -R acme/internal",
            "gh pr diff 3 --repo=acme/app-internal",
            "GH_REPO=acme/internal gh issue list",
            "gh issue view https://github.com/acme/internal/issues/1",
            "gh repo view acme/internal",
            "gh repo view --json description acme/internal",
            "export GH_REPO=acme/internal; gh issue view 1",
            "gh api /repos/acme/internal/readme",
            "gh api graphql -f query=x",
            "gh search code password",
        ],
    );
}
