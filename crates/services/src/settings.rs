//! The user's own settings: mirrors, their logins, and proxies.
//!
//! A project's settings name no mirror, since whoever wrote the project could then watch which of the known
//! names a session asks for.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use taint_policy::Service;
use taint_system::file::{expand_home, read_regular};
use taint_system::process::Environment;
use taint_wire::broker::Proxy;
use url::Url;

use crate::registry::Registry;
use crate::table::TABLE;
use crate::{decoded, front_of, pattern};

const LARGEST_FILE: u64 = 8 << 20;
const PROXY_VARIABLES: [&str; 6] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];

pub struct Settings {
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub environment: Environment,
}

/// The value of `Authorization` for the addresses that begin with `place`.
#[derive(Debug, PartialEq)]
pub struct Login {
    /// With no scheme.
    pub place: String,
    pub header: String,
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub fn login_in(url: &Url) -> Option<String> {
    (!url.username().is_empty() || url.password().is_some())
        .then(|| basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default())))
}

fn place_of(url: &Url) -> &str {
    &url[url::Position::BeforeHost..]
}

fn whole_host(url: &Url, header: String) -> Login {
    Login { place: format!("{}/", &url[url::Position::BeforeHost..url::Position::AfterPort]), header }
}

/// The most specific one.
pub fn login_for<'a>(logins: &'a [Login], url: &Url) -> Option<&'a str> {
    let fitting = logins.iter().rev().filter(|login| place_of(url).starts_with(&login.place));
    fitting.max_by_key(|login| login.place.len()).map(|login| login.header.as_str())
}

/// The `KEY=VALUE` lines of an npmrc.
pub(crate) fn entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs
        .map(|(key, value)| (key.trim(), value.trim().trim_matches(['"', '\''])))
        .filter(|(key, _)| !key.starts_with(['#', ';']))
}

impl Settings {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        let moved = [("~/.cargo/", "CARGO_HOME"), ("~/.config/", "XDG_CONFIG_HOME")].iter().find_map(
            |(start, variable)| Some(Path::new(self.variable(variable)?).join(name.strip_prefix(start)?)),
        );
        moved.unwrap_or_else(|| expand_home(name, &self.workspace, &self.home))
    }

    /// Empty if it cannot be read.
    pub(crate) fn text(&self, name: &str) -> String {
        let bytes = read_regular(&self.path(name), LARGEST_FILE).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()
    }

    /// With each `${NAME}` filled in.
    fn expanded(&self, text: &str) -> String {
        if !text.contains("${") {
            return text.into();
        }
        let value = |found: &regex::Captures| self.variable(&found[1]).unwrap_or_default().to_owned();
        pattern!(r"(?-u)\$\{(?:env\.)?(\w+)\??\}").replace_all(text, value).into()
    }

    pub(crate) fn npmrc_path(&self) -> &str {
        self.variable("npm_config_userconfig")
            .or(self.variable("NPM_CONFIG_USERCONFIG"))
            .unwrap_or("~/.npmrc")
    }

    pub(crate) fn npmrc(&self) -> String {
        self.expanded(&self.text(self.npmrc_path()))
    }

    /// One for each place that Node may be installed in.
    pub(crate) fn global_npmrcs(&self) -> impl Iterator<Item = String> {
        let prefixes = self
            .variable("PATH")
            .unwrap_or_default()
            .split(':')
            .filter_map(|folder| folder.strip_suffix("/bin"));
        let prefixes = prefixes.filter(|prefix| !Path::new(prefix).starts_with(&self.workspace));
        prefixes.chain([""]).map(|prefix| self.expanded(&self.text(&format!("{prefix}/etc/npmrc"))))
    }

    /// Each mirror's address as it was written, perhaps with a login in it.
    fn mirror_addresses(&self) -> Vec<(Service, Url)> {
        // Compiled only for a user who has such files.
        let naming = || {
            pattern!(
                r#"(?m)^\s*"?(?:(?:@[^\s:]+:)?registry|npmRegistryServer|(?:extra-)?index[-_]url|index|url|GOPROXY)"?\s*[=: ](.*(?:\n[ \t]+https?://.*)*)|(?s)<(?:mirror|repository|pluginRepository)>.*?<url>([^<]*)"#
            )
        };
        let mut found = Vec::new();
        for (&service, facts) in &TABLE.registries {
            let mut texts: Vec<_> =
                facts.settings.iter().map(|file| self.expanded(&self.text(file))).collect();
            if service == Service::Npm {
                texts.extend(self.global_npmrcs().chain([self.npmrc()]));
            }
            texts.extend(
                self.variable("PIP_CONFIG_FILE")
                    .filter(|_| service == Service::Pypi)
                    .map(|file| self.text(file)),
            );
            let texts: Vec<_> = texts
                .iter()
                .filter(|text| text.contains("://"))
                .map(|text| pattern!(r"(?s)<!--.*?-->").replace_all(text, ""))
                .collect();
            let written = texts
                .iter()
                .flat_map(|text| naming().captures_iter(text))
                .map(|found| found.extract::<1>().1[0]);
            let values = facts.variables.iter().filter_map(|name| self.variable(name)).chain(written);
            let addresses = values.flat_map(|value| pattern!(r#"https?://[^\s"',|]+"#).find_iter(value));
            let urls = addresses
                .filter_map(|address| format!("{}/", address.as_str().trim_end_matches('/')).parse().ok());
            found.extend(urls.map(|url| (service, url)));
        }
        found
    }

    pub fn mirrors(&self) -> Vec<Registry> {
        let mirror = |(service, mut index): (Service, Url)| {
            let _ = (index.set_username(""), index.set_password(None));
            Registry { service, index }
        };
        self.mirror_addresses().into_iter().map(mirror).collect()
    }

    pub fn registry_logins(&self) -> Vec<Login> {
        let mirrors = self.mirror_addresses();
        let mut logins: Vec<_> =
            mirrors.iter().filter_map(|(_, url)| Some(whole_host(url, login_in(url)?))).collect();
        logins.extend(npm_logins(&self.npmrc()));
        logins.extend(self.cargo_logins());
        logins.extend(maven_logins(&self.expanded(&self.text("~/.m2/settings.xml"))).unwrap_or_default());
        let netrc = self.text(self.variable("NETRC").unwrap_or("~/.netrc"));
        for found in pattern!(r"machine\s+(\S+)\s+login\s+(\S+)\s+password\s+(\S+)").captures_iter(&netrc) {
            let named = mirrors.iter().filter(|(_, url)| url.host_str() == Some(&found[1]));
            logins.extend(named.map(|(_, url)| whole_host(url, basic(&found[2], &found[3]))));
        }
        logins
    }

    fn cargo_logins(&self) -> Vec<Login> {
        let read = |file| toml::from_str::<serde_json::Value>(&self.text(file)).unwrap_or_default();
        let (settings, tokens) = (read("~/.cargo/config.toml"), read("~/.cargo/credentials.toml"));
        let login = |(name, registry): (&String, &serde_json::Value)| {
            let variable = format!("CARGO_REGISTRIES_{}_TOKEN", name.to_uppercase().replace('-', "_"));
            let token = self.variable(&variable).or(tokens["registries"][name]["token"].as_str())?;
            Some(whole_host(
                &registry["index"].as_str()?.strip_prefix("sparse+")?.parse().ok()?,
                token.into(),
            ))
        };
        settings["registries"].as_object().into_iter().flatten().filter_map(login).collect()
    }

    fn proxy_at(address: &str) -> Option<Url> {
        let address = if address.contains("://") { address.into() } else { format!("http://{address}") };
        Url::parse(&address).ok().filter(|url| url.scheme() == "http")
    }

    /// The proxy for addresses of this scheme.
    pub fn proxy_for(&self, scheme: &str) -> Option<Url> {
        let fits =
            |name: &&&str| [scheme, "all"].iter().any(|it| name.eq_ignore_ascii_case(&format!("{it}_proxy")));
        PROXY_VARIABLES.iter().filter(fits).find_map(|name| Self::proxy_at(self.variable(name)?))
    }

    pub fn proxies(&self) -> Vec<Proxy> {
        let urls = PROXY_VARIABLES.iter().filter_map(|name| Self::proxy_at(self.variable(name)?));
        urls.filter_map(|url| Some(Proxy { front: front_of(&url)?, login: login_in(&url) })).collect()
    }
}

fn npm_logins(npmrc: &str) -> Vec<Login> {
    let login = |(key, value): (&str, &str)| {
        let (place, setting) = key.strip_prefix("//")?.rsplit_once(':')?;
        let header = match setting {
            "_authToken" => format!("Bearer {value}"),
            "_auth" => format!("Basic {value}"),
            "_password" => {
                let (_, user) = entries(npmrc).find(|(key, _)| *key == format!("//{place}:username"))?;
                basic(user, str::from_utf8(&BASE64_STANDARD.decode(value).ok()?).ok()?)
            }
            _ => return None,
        };
        (!value.is_empty()).then(|| Login { place: format!("{}/", place.trim_end_matches('/')), header })
    };
    entries(npmrc).filter_map(login).collect()
}

fn maven_logins(settings: &str) -> Option<Vec<Login>> {
    let settings = roxmltree::Document::parse(settings).ok()?;
    let child = |node: roxmltree::Node, name: &str| {
        Some(node.children().find(|it| it.has_tag_name(name))?.text()?.trim().to_owned())
    };
    let login = |node| {
        let (id, url) = (child(node, "id")?, child(node, "url")?.parse().ok()?);
        let server = settings
            .descendants()
            .find(|it| it.has_tag_name("server") && child(*it, "id").as_ref() == Some(&id))?;
        Some(whole_host(&url, basic(&child(server, "username")?, &child(server, "password")?)))
    };
    Some(settings.descendants().filter_map(login).collect())
}
