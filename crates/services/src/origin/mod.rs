//! `origin`: the workspace's repository on its code host.

pub mod fetch;
pub mod graphql;
mod known;
mod pack;
pub mod packets;
pub mod push;
pub mod rest;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

pub use known::Known;
use serde::{Deserialize, Serialize};
use taint_policy::PinnedOrigin;
use taint_wire::broker::Front;
use url::Url;

use crate::project::{GitSettings, git};
use crate::settings::{Settings, basic, login_in, output_of};
use crate::{front_of, pattern};

pub(crate) const TOKEN_VARIABLES: [&str; 6] = [
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITLAB_TOKEN",
    "GITLAB_ACCESS_TOKEN",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// The code host's web address, with no path.
    pub web: Url,
    /// `owner/name`
    pub path: String,
    /// Whether the path ended in `.git`.
    has_ending: bool,
    pub ssh: Option<Ssh>,
    /// The ways in which git's settings write its address.
    pub(crate) spellings: BTreeSet<String>,
    default_branch: Option<String>,
    /// The commits and branches that the workspace had from it.
    words: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ssh {
    /// Options, and then the destination.
    pub arguments: Vec<String>,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    GitHub,
    GitLab,
}

/// What an address on the code host is for.
#[derive(Debug, PartialEq)]
pub enum Part<'a> {
    /// With the path below the repository's.
    Git(&'a str),
    GraphQl,
    /// With the path below the API's.
    Rest(Api, &'a str),
}

impl Origin {
    pub(crate) fn read(settings: &Settings, configured: &GitSettings) -> Option<Self> {
        let written = configured.get("remote.origin.url")?;
        let address = git(settings, &["ls-remote", "--get-url", "origin"])?;
        let mut origin = Self::at(&address)?;
        if let Some(ssh) = &mut origin.ssh {
            let own = settings
                .variable("GIT_SSH_COMMAND")
                .or(configured.get("core.sshcommand"))
                .and_then(shlex::split);
            // A file of settings could be one that the session writes.
            let own = own.filter(|words| {
                words.first().is_some_and(|first| first == "ssh")
                    && !words.iter().any(|word| word.starts_with("-F"))
            });
            ssh.arguments.splice(..0, own.into_iter().flatten().skip(1));
            let resolved =
                output_of(settings.command("ssh").arg("-G").args(&ssh.arguments)).unwrap_or_default();
            // A name with no dot is an alias, and `gh` resolves it too.
            let host = resolved
                .lines()
                .find_map(|line| line.strip_prefix("hostname "))
                .map(|host| host.trim_start_matches("ssh."));
            origin.web.set_host(host.or(Self::at(&address)?.web.host_str())).ok()?;
            origin.spellings.extend([written.to_owned(), address]);
        }
        let references = git(
            settings,
            &[
                "for-each-ref",
                "--format=%(objectname) %(refname:lstrip=3) %(symref:lstrip=3)",
                "refs/remotes/origin",
            ],
        );
        for line in references.unwrap_or_default().lines() {
            origin.words.extend(line.split_whitespace().map(str::to_owned));
            origin.default_branch =
                origin.default_branch.take().or(line.split_whitespace().nth(2).map(str::to_owned));
        }
        origin.words.extend(settings.text(".git/shallow").lines().map(str::to_owned));
        origin.words.extend(git(settings, &["branch", "--show-current"]));
        Some(origin)
    }

    pub(crate) fn at(address: &str) -> Option<Self> {
        let short = pattern!(r"^([^/:]+):(/?[^/:].*)$").captures(address);
        let url = Url::parse(
            &short
                .as_ref()
                .map_or(address.into(), |it| format!("ssh://{}/{}", &it[1], it[2].trim_start_matches('/'))),
        )
        .ok()?;
        let (host, whole) =
            (url.host_str().filter(|host| !host.starts_with('-'))?, url.path().trim_matches('/'));
        let (web, ssh) = match url.scheme() {
            "http" | "https" => (url.origin().ascii_serialization(), None),
            "ssh" => {
                let user =
                    Some(url.username()).filter(|user| !user.is_empty()).map(|user| format!("-l{user}"));
                let arguments = url
                    .port()
                    .map(|port| format!("-p{port}"))
                    .into_iter()
                    .chain(user)
                    .chain([host.into()])
                    .collect();
                (
                    format!("https://{host}"),
                    Some(Ssh { arguments, path: short.map_or(url.path().into(), |it| it[2].into()) }),
                )
            }
            _ => return None,
        };
        let path = Some(whole.trim_end_matches(".git")).filter(|path| !path.is_empty())?;
        Some(Self {
            web: web.parse().ok()?,
            path: path.into(),
            has_ending: path != whole,
            ssh,
            spellings: BTreeSet::new(),
            default_branch: None,
            words: BTreeSet::new(),
        })
    }

    fn host(&self) -> &str {
        self.web.host_str().unwrap_or_default()
    }

    /// github.com and its kin have their API on a host of its own.
    fn has_api_host(&self) -> bool {
        self.host() == "github.com" || self.host().ends_with(".ghe.com")
    }

    /// Whether anyone can have an account there, so that the host's owner is not the repository's.
    pub fn is_public_host(&self) -> bool {
        self.has_api_host() || self.host() == "gitlab.com"
    }

    fn address(&self, path: &str) -> Url {
        let mut url = self.web.clone();
        url.set_path(path);
        url
    }

    pub fn git_url(&self) -> Url {
        self.address(&format!("{}{}", self.path, if self.has_ending { ".git" } else { "" }))
    }

    pub fn rest_url(&self, api: Api) -> Url {
        match api {
            Api::GitHub if self.has_api_host() => {
                format!("https://api.{}/", self.host()).parse().unwrap_or(self.web.clone())
            }
            Api::GitHub => self.address("api/v3/"),
            Api::GitLab => self.address("api/v4/"),
        }
    }

    pub fn graphql_url(&self) -> Url {
        let mut url = self.rest_url(Api::GitHub);
        url.set_path(if self.has_api_host() { "graphql" } else { "api/graphql" });
        url
    }

    pub fn fronts(&self) -> BTreeSet<Front> {
        [&self.web, &self.graphql_url()].into_iter().filter_map(front_of).collect()
    }

    pub(crate) fn hosts(&self) -> Vec<String> {
        self.fronts().into_iter().map(|front| front.host).collect()
    }

    pub fn pinned(&self) -> PinnedOrigin {
        PinnedOrigin {
            host: self.host().into(),
            path: self.path.clone(),
            default_branch: self.default_branch.clone(),
        }
    }

    pub fn part<'a>(&self, url: &'a Url) -> Option<Part<'a>> {
        let below =
            |start: Url| url.path().strip_prefix(start.path()).filter(|_| start.origin() == url.origin());
        let in_repository = || {
            let (repository, rest) = below(self.web.clone())?.split_at_checked(self.path.len())?;
            rest.trim_start_matches(".git")
                .strip_prefix('/')
                .filter(|_| repository.eq_ignore_ascii_case(&self.path))
        };
        let rest = |api| Some(Part::Rest(api, below(self.rest_url(api))?));
        below(self.graphql_url())
            .filter(|rest| rest.is_empty())
            .map(|_| Part::GraphQl)
            .or_else(|| rest(Api::GitHub))
            .or_else(|| rest(Api::GitLab))
            .or_else(|| in_repository().map(Part::Git))
    }

    /// The token that the host's own command-line client would use.
    pub fn api_token(&self, settings: &Settings, api: Api) -> Option<String> {
        let is_named_by = |variables: &[&str]| {
            let hosts = variables.iter().filter_map(|name| settings.variable(name));
            hosts
                .map(|host| host.rsplit("://").next().unwrap_or(host).trim_end_matches('/'))
                .any(|host| host == self.web.authority())
        };
        // A variable's token goes to no host that only the repository has named.
        let variables = match api {
            Api::GitHub if self.has_api_host() => &TOKEN_VARIABLES[..2],
            Api::GitHub if is_named_by(&["GH_HOST", "GITHUB_SERVER_URL"]) => &TOKEN_VARIABLES[..4],
            Api::GitLab if self.host() == "gitlab.com" || is_named_by(&["GITLAB_HOST", "CI_SERVER_URL"]) => {
                &TOKEN_VARIABLES[4..]
            }
            _ => &[],
        };
        let stored = || {
            let (program, arguments) = match api {
                Api::GitHub => ("gh", &["auth", "token", "--hostname"][..]),
                Api::GitLab => ("glab", &["config", "get", "token", "--host"][..]),
            };
            let mut command = settings.command(program);
            TOKEN_VARIABLES.iter().chain(&["OAUTH_TOKEN"]).for_each(|name| _ = command.env_remove(name));
            command.envs([
                ("GH_NO_UPDATE_NOTIFIER", "1"),
                ("GLAB_CHECK_UPDATE", "false"),
                ("DO_NOT_TRACK", "1"),
            ]);
            output_of(command.args(arguments).arg(self.web.authority()))
        };
        variables.iter().find_map(|name| settings.variable(name)).map(str::to_owned).or_else(stored)
    }

    /// The value of `Authorization` that git would send.
    pub fn git_login(&self, settings: &Settings) -> Option<String> {
        let url = self.git_url();
        let header = || {
            let header = git(settings, &["config", "--get-urlmatch", "http.extraheader", url.as_str()])?;
            let (name, value) = header.split_once(':')?;
            name.eq_ignore_ascii_case("authorization").then(|| value.trim().to_owned())
        };
        let in_address = || {
            let address: Url = git(settings, &["ls-remote", "--get-url", "origin"])?.parse().ok()?;
            login_in(&address).filter(|_| address.origin() == url.origin() && address.password().is_some())
        };
        // Outside the repository, whose own helper could be a program that the session has written.
        let from_helper = || {
            let mut helper =
                settings.command("git").args(["credential", "fill"]).stdin(Stdio::piped()).spawn().ok()?;
            writeln!(helper.stdin.take()?, "url={url}\n").ok()?;
            let answer = String::from_utf8(helper.wait_with_output().ok()?.stdout).ok()?;
            let value = |key: &str| answer.lines().find_map(|line| line.strip_prefix(key));
            Some(basic(value("username=")?, value("password=")?))
        };
        let from_token = || {
            [Api::GitHub, Api::GitLab]
                .into_iter()
                .find_map(|api| Some(basic("oauth2", &self.api_token(settings, api)?)))
        };
        header().or_else(in_address).or_else(from_helper).or_else(from_token)
    }
}
