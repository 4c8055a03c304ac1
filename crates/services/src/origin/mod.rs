//! `origin`: the workspace's repository on its code host.

pub mod fetch;
pub mod graphql;
mod known;
mod logins;
mod pack;
pub mod packets;
pub mod push;
pub mod rest;

use std::collections::BTreeSet;

pub use known::Known;
pub use logins::Logins;
use serde::{Deserialize, Serialize};
use taint_policy::PinnedOrigin;
use taint_system::process::program_name;
use taint_wire::broker::Front;
use url::Url;

use crate::programs::output_of;
use crate::project::GitSettings;
use crate::settings::Settings;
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
    /// The host is a public one, or the user had a login for it. Any other may belong to the repository's author.
    pub is_trusted: bool,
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

/// The settings that a connection is made with.
const SSH_SETTINGS: [&str; 13] = [
    "hostname",
    "user",
    "port",
    "identityfile",
    "identityagent",
    "identitiesonly",
    "certificatefile",
    "hostkeyalias",
    "userknownhostsfile",
    "globalknownhostsfile",
    "stricthostkeychecking",
    "proxyjump",
    "proxycommand",
];

impl Ssh {
    /// Puts the user's settings into the arguments, since a session might write a file that they include.
    /// Returns the host's real name.
    fn resolve(&mut self, settings: &Settings, configured: &GitSettings) -> Option<String> {
        let own = settings
            .variable("GIT_SSH_COMMAND")
            .or(configured.get("core.sshcommand"))
            .and_then(shlex::split)
            .unwrap_or_default();
        let own = own
            .split_first()
            .filter(|(program, _)| program_name(program) == "ssh")
            .map_or(&[][..], |(_, options)| options);
        let resolved = output_of(
            settings
                .command("ssh")
                .current_dir(&settings.workspace)
                .arg("-G")
                .args(own)
                .args(&self.arguments),
        )?;
        let lines = resolved.lines().filter_map(|line| line.split_once(' '));
        let kept = lines.clone().filter(|(key, value)| {
            SSH_SETTINGS.contains(key) && (*key != "proxycommand" || settings.is_fixed_line(value))
        });
        let options = kept.map(|(key, value)| format!("-o{key}={value}"));
        self.arguments =
            ["-F/dev/null".into()].into_iter().chain(options).chain(self.arguments.pop()).collect();
        lines.into_iter().find(|(key, _)| *key == "hostname").map(|(_, host)| host.into())
    }
}

impl Origin {
    pub(crate) fn read(settings: &Settings, configured: &GitSettings) -> Option<Self> {
        let written = configured.get("remote.origin.url")?;
        let (fetched, pushed) = (
            settings.git(&["remote", "get-url", "origin"])?,
            settings.git(&["remote", "get-url", "--push", "origin"])?,
        );
        let mut origin = Self::at(&fetched)?;
        let for_pushes = Self::at(&pushed).filter(|it| it.ssh.is_some() && it.path == origin.path);
        origin.ssh = for_pushes.as_ref().and_then(|it| it.ssh.clone()).or(origin.ssh);
        if let Some(ssh) = &mut origin.ssh {
            let host = ssh.resolve(settings, configured)?;
            if !fetched.starts_with("http") {
                origin.web.set_host(Some(host.trim_start_matches("ssh."))).ok()?;
            }
            let also_pushed = [Some(pushed), configured.get("remote.origin.pushurl").map(str::to_owned)];
            origin.spellings.extend(
                for_pushes
                    .into_iter()
                    .flat_map(|_| also_pushed.clone())
                    .flatten()
                    .chain([written.to_owned(), fetched]),
            );
        }
        origin.is_trusted = origin.has_api_host()
            || origin.host() == "gitlab.com"
            || Logins::new(&origin, settings, configured).exist();
        let references = settings.git(&[
            "for-each-ref",
            "--format=%(objectname) %(refname:lstrip=3) %(symref:lstrip=3)",
            "refs/remotes/origin",
        ]);
        for line in references.unwrap_or_default().lines() {
            origin.words.extend(line.split_whitespace().map(str::to_owned));
            origin.default_branch =
                origin.default_branch.take().or(line.split_whitespace().nth(2).map(str::to_owned));
        }
        origin.words.extend(settings.text(".git/shallow").lines().map(str::to_owned));
        origin.words.extend(settings.git(&["branch", "--show-current"]));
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
            is_trusted: false,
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
}
