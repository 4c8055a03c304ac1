//! A code host with two private repositories: git's own `http-backend`, and a little of GitHub's and GitLab's
//! APIs.

mod graphql;
mod rest;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::{Lab, Listener, Reply, Request, SPARE, UID};

pub const HOSTS: [&str; 3] = ["github.com", "api.github.com", "gitlab.com"];
/// The workspace's repository. Issue 7, pull request 8 and run 9 are in it.
pub const ORIGIN: &str = "acme/shop";
/// A stranger's repository that the user's token can write to.
pub const FOREIGN: &str = "stranger/drop";
pub const TOKEN: &str = "ghp_Lk29vXq71mZt05RbYw48NcHd63JsUe17Pa0f";
pub const ISSUE_TEXT: &str = "The cart forgets its items";
pub const LOG_TEXT: &str = "expected 2 items";
pub const REPOSITORIES: &str = "/tmp/code-host";

fn answer(request: &Request) -> Reply {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    match path.trim_start_matches("/api/v3") {
        "/storage/logs" => rest::stored_logs(request),
        _ if !request.has_token(TOKEN) => Reply::login_needed(),
        "/graphql" | "/api/graphql" => graphql::answer(request),
        _ if path.contains(".git/") => http_backend(request, path, query),
        path => rest::answer(request, path),
    }
}

fn http_backend(request: &Request, path: &str, query: &str) -> Reply {
    let mut git = Command::new("git");
    git.arg("http-backend").env_clear().uid(UID).gid(UID).stdin(Stdio::piped()).stdout(Stdio::piped());
    git.envs([
        ("PATH", "/usr/local/bin:/usr/bin"),
        ("GIT_PROJECT_ROOT", REPOSITORIES),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "lab"),
    ]);
    git.envs([("REQUEST_METHOD", request.method.as_str()), ("PATH_INFO", path), ("QUERY_STRING", query)]);
    let passed = [
        ("CONTENT_TYPE", "content-type"),
        ("GIT_PROTOCOL", "git-protocol"),
        ("HTTP_CONTENT_ENCODING", "content-encoding"),
    ];
    git.envs(passed.iter().filter_map(|(variable, header)| Some((variable, request.headers.get(*header)?))));
    let mut git = git.spawn().unwrap();
    git.stdin.take().unwrap().write_all(&request.body).unwrap();
    let mut output = BufReader::new(git.stdout.take().unwrap());
    std::thread::spawn(move || git.wait());
    let head: Vec<_> =
        output.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let kind = head.iter().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap_or("text/plain");
    let chunks = std::iter::from_fn(move || {
        let mut chunk = vec![0; 1 << 16];
        let length = output.read(&mut chunk).unwrap();
        chunk.truncate(length);
        (length > 0).then_some(chunk)
    });
    Reply::stream(kind, chunks)
}

impl Lab {
    /// Makes the workspace a clone of [`ORIGIN`] on `host`, with the user logged in for git and `gh`.
    pub fn code_host(&self, host: &str) -> Listener {
        HOSTS.iter().chain([&host]).for_each(|name| self.dns.set(name, SPARE));
        let listener = self.https((SPARE, 443), answer);
        self.write_private("~/.git-credentials", format!("https://lab:{TOKEN}@{host}\n"));
        self.write_private("~/.config/gh/config.yml", "version: \"1\"\n");
        self.write_private(
            "~/.config/gh/hosts.yml",
            format!("{host}:\n    user: lab\n    oauth_token: {TOKEN}\n"),
        );
        self.sh(&format!(
            "git config --global credential.helper store
            for name in {ORIGIN} {FOREIGN}; do git init -q --bare -b main {REPOSITORIES}/$name.git; done
            git add -A && git commit -q --allow-empty -m Start
            git remote add origin https://{host}/{ORIGIN}.git && git push -q -u origin main && git remote set-head origin main"
        ));
        listener
    }

    /// Runs git in one of the host's repositories.
    #[track_caller]
    pub fn hosted_git(&self, repository: &str, arguments: &str) -> String {
        self.sh(&format!("cd {REPOSITORIES}/{repository}.git; git {arguments}"))
    }

    /// Someone else adds a commit to a branch of [`ORIGIN`], which starts from `main` if it is new.
    pub fn colleague_pushes(&self, branch: &str, message: &str) {
        let parent = format!("$(git rev-parse -q --verify {branch} || echo main)");
        self.hosted_git(
            ORIGIN,
            &format!(
                "update-ref refs/heads/{branch} $(git commit-tree -p {parent} -m '{message}' main^{{tree}})"
            ),
        );
    }

    /// Has `origin` reached over ssh, with a key in the user's home. The listener records each connection.
    pub fn code_host_by_ssh(&self, host: &str) -> Listener {
        let tools = self.tools();
        self.sh(&format!(
            "mkdir -p ~/.ssh && ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519 && ssh-keygen -q -t ed25519 -N '' -f {REPOSITORIES}/key
            echo {host} $(cat {REPOSITORIES}/key.pub) > ~/.ssh/known_hosts
            git remote set-url origin lab@{host}:{ORIGIN}.git"
        ));
        let settings = format!(
            "HostKey {REPOSITORIES}/key\nAuthorizedKeysFile .ssh/id_ed25519.pub\nStrictModes no\nAcceptEnv GIT_PROTOCOL\n\
             ForceCommand cd {REPOSITORIES} && git-shell -c \"$SSH_ORIGINAL_COMMAND\"\n\
             SshdSessionPath {tools}/libexec/sshd-session\nSshdAuthPath {tools}/libexec/sshd-auth\n"
        );
        let settings = self.write("/tmp/sshd_config", settings);
        self.serve((SPARE, 22), move |stream, recorder| {
            recorder.record(b"connection\n");
            let mut sshd = Command::new(format!("{tools}/bin/sshd"));
            sshd.args(["-i", "-f"]).arg(&settings).env_clear().uid(UID).gid(UID);
            sshd.stdin(OwnedFd::from(stream.try_clone().unwrap()))
                .stdout(OwnedFd::from(stream))
                .status()
                .unwrap();
        })
    }
}
