//! The user's logins for the code host, found as git, `gh` and `glab` find them.

use std::io::Write;
use std::process::Stdio;

use url::Url;

use super::{Api, Origin, TOKEN_VARIABLES};
use crate::programs::output_of;
use crate::project::GitSettings;
use crate::settings::{Settings, basic, login_in};

pub struct Logins<'a> {
    origin: &'a Origin,
    settings: &'a Settings,
    git: &'a GitSettings,
}

impl<'a> Logins<'a> {
    pub fn new(origin: &'a Origin, settings: &'a Settings, git: &'a GitSettings) -> Self {
        Self { origin, settings, git }
    }

    pub(super) fn exist(&self) -> bool {
        self.for_git().is_some()
    }

    pub fn token(&self, api: Api) -> Option<String> {
        let Self { origin, settings, .. } = self;
        let is_named_by = |variables: &[&str]| {
            let mut hosts = variables.iter().filter_map(|name| settings.variable(name));
            hosts.any(|host| {
                host.rsplit("://").next().map(|host| host.trim_end_matches('/'))
                    == Some(origin.web.authority())
            })
        };
        // A variable's token goes only to the host that it is for.
        let variables: &[&str] = match api {
            Api::GitHub if origin.has_api_host() => &TOKEN_VARIABLES[..2],
            Api::GitHub if is_named_by(&["GITHUB_SERVER_URL"]) => &TOKEN_VARIABLES[..4],
            Api::GitHub if is_named_by(&["GH_HOST"]) => &TOKEN_VARIABLES[2..4],
            Api::GitLab if is_named_by(&["GITLAB_HOST", "CI_SERVER_URL"]) => &TOKEN_VARIABLES[4..],
            Api::GitLab if origin.host() == "gitlab.com" && settings.variable("GITLAB_HOST").is_none() => {
                &TOKEN_VARIABLES[4..]
            }
            _ => &[],
        };
        let stored = || match api {
            Api::GitHub => self
                .stored("GH_CONFIG_DIR", "~/.config/gh", "hosts.yml", "oauth_token:")
                .or_else(|| self.in_keyring()),
            Api::GitLab => self.stored("GLAB_CONFIG_DIR", "~/.config/glab-cli", "config.yml", "token:"),
        };
        variables.iter().find_map(|name| settings.variable(name)).map(str::to_owned).or_else(stored)
    }

    /// The value of `key` directly below the host's name in a YAML file.
    fn stored(&self, variable: &str, usual_folder: &str, file: &str, key: &str) -> Option<String> {
        let text = self
            .settings
            .text(&format!("{}/{file}", self.settings.variable(variable).unwrap_or(usual_folder)));
        let depth = |line: &str| line.len() - line.trim_start().len();
        let mut lines =
            text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
        let host = lines.find(|line| line.trim().strip_suffix(':') == Some(self.origin.web.authority()))?;
        let values = lines
            .take_while(|line| depth(line) > depth(host))
            .filter_map(|line| Some((depth(line), line.trim().strip_prefix(key)?)));
        let (_, value) = values.min()?;
        Some(value.rsplit(' ').next()?.trim_matches(['"', '\'']).to_owned()).filter(|token| !token.is_empty())
    }

    fn in_keyring(&self) -> Option<String> {
        let mut gh = self.settings.command("gh");
        TOKEN_VARIABLES.iter().for_each(|name| _ = gh.env_remove(name));
        gh.envs([("GH_NO_UPDATE_NOTIFIER", "1"), ("DO_NOT_TRACK", "1")]);
        output_of(gh.args(["auth", "token", "--hostname", self.origin.web.authority()]))
    }

    /// The value of `Authorization`.
    pub fn for_git(&self) -> Option<String> {
        let url = self.origin.git_url();
        let header = self.git.section("http.").filter_map(|(key, header)| {
            let scope = key.strip_prefix("http")?.strip_suffix(".extraheader")?.trim_start_matches('.');
            let fits = scope.is_empty()
                || scope.parse::<Url>().is_ok_and(|scope| url.as_str().starts_with(scope.as_str()));
            header
                .split_once(':')
                .filter(|(name, _)| fits && name.eq_ignore_ascii_case("authorization"))
                .map(|(_, value)| value.trim().to_owned())
        });
        let rewritten = self
            .git
            .section("url.")
            .filter_map(|(key, _)| key.strip_prefix("url.")?.strip_suffix(".insteadof"));
        let addresses = self
            .git
            .get("remote.origin.url")
            .into_iter()
            .chain(rewritten)
            .filter_map(|address| address.parse::<Url>().ok());
        let in_address =
            addresses.filter(|address| address.origin() == url.origin() && address.password().is_some());
        let from_token = || {
            [Api::GitHub, Api::GitLab].into_iter().find_map(|api| Some(basic("oauth2", &self.token(api)?)))
        };
        header
            .chain(in_address.filter_map(|address| login_in(&address)))
            .next()
            .or_else(|| self.ask_helpers(&url))
            .or_else(from_token)
    }

    /// git is given the settings that were read at the start, and reads none itself.
    fn ask_helpers(&self, url: &Url) -> Option<String> {
        let mut git = self.settings.command("git");
        git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")])
            .env_remove("GIT_CONFIG_PARAMETERS")
            .env_remove("GIT_CONFIG_COUNT");
        let is_safe = |value: &str| value.starts_with("store ") || self.settings.is_fixed_line(value);
        for (key, value) in self.git.section("credential.").filter(|(_, value)| is_safe(value)) {
            git.arg("-c").arg(format!("{key}={value}"));
        }
        let mut git = git.args(["credential", "fill"]).stdin(Stdio::piped()).spawn().ok()?;
        writeln!(git.stdin.take()?, "url={url}\n").ok()?;
        let answer = String::from_utf8(git.wait_with_output().ok()?.stdout).ok()?;
        let value = |key: &str| answer.lines().find_map(|line| line.strip_prefix(key));
        Some(basic(value("username=")?, value("password=")?))
    }
}
