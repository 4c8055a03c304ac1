//! The files that a restricted session's tools read in place of the user's own: the same settings, with the
//! session's authority and with no login.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use taint_wire::broker::{Held, Link, Placeholder, StandIn, StandIns};

use crate::origin::{Origin, TOKEN_VARIABLES};
use crate::pattern;
use crate::project::Project;
use crate::settings::{Settings, entries};
use crate::table::TABLE;
use crate::trust::{
    Authorities, LIST_VARIABLES, NODE_VARIABLE, OVERRIDING_VARIABLES, configured_list, npm_list, usual_list,
};

const PLACEHOLDER: &str = "taint-agent-adds-the-token";
/// A shorter value may be part of another by chance.
const SHORTEST_TOKEN: usize = 16;
const NOTHING: &str = "/dev/null";
const JAVA_PROJECTS: [&str; 5] =
    ["pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];
const JAVA_VARIABLES: [&str; 3] = ["MAVEN_OPTS", "GRADLE_OPTS", "JAVA_TOOL_OPTIONS"];

/// Only the session can name it, since `parent` cannot be listed.
pub fn folder(parent: &Path, number: u64) -> PathBuf {
    parent.join(format!("{number:016x}"))
}

/// The links and variables of a session whose stand-ins are in `folder`.
pub fn plan(settings: &Settings, folder: PathBuf) -> StandIns {
    let mut plan = StandIns { folder, ..StandIns::default() };
    let mut link = |name: &str, stand_in, original: &str| {
        plan.links.insert(name.into(), Link { stand_in, original: settings.path(original) });
        plan.folder.join(name).display().to_string()
    };
    let own_or = |name: &'static str, usual| (name, settings.variable(name).unwrap_or(usual));
    let overriding =
        OVERRIDING_VARIABLES.into_iter().filter_map(|name| Some((name, settings.variable(name)?)));
    let of_npm = npm_list(settings);
    let overriding = of_npm.as_deref().map(|list| ("NPM_CONFIG_CAFILE", list)).into_iter().chain(overriding);
    let configured = LIST_VARIABLES.map(|name| (name, configured_list(settings, name)));
    let lists = configured
        .each_ref()
        .map(|(name, list)| own_or(name, list.as_deref().unwrap_or(usual_list(settings))))
        .into_iter()
        .chain(overriding);
    let mut replaced: Vec<_> = lists.map(|list| (StandIn::Authorities, list)).collect();
    replaced.push((StandIn::ExtraAuthorities, own_or(NODE_VARIABLE, NOTHING)));
    let npm_variable = settings
        .variable("npm_config_userconfig")
        .map_or("NPM_CONFIG_USERCONFIG", |_| "npm_config_userconfig");
    let logins = [
        (StandIn::Npm, (npm_variable, settings.npmrc_path())),
        (StandIn::Gh, own_or("GH_CONFIG_DIR", "~/.config/gh")),
        (StandIn::Glab, own_or("GLAB_CONFIG_DIR", "~/.config/glab-cli")),
    ];
    replaced.extend(logins.into_iter().filter(|(_, (_, original))| settings.path(original).exists()));
    let replaced = replaced
        .into_iter()
        .map(|(stand_in, (name, original))| (name.to_owned(), link(name, stand_in, original)))
        .collect();

    let includes = [link("git", StandIn::Git, NOTHING), link("git-origin", StandIn::GitOrigin, NOTHING)];
    let includes = includes.map(|path| format!("'include.path={}'", path.replace('\'', r"'\''")));
    let mut appended = BTreeMap::from([("GIT_CONFIG_PARAMETERS".to_owned(), includes.join(" "))]);
    let options = JAVA_VARIABLES.map(|name| settings.variable(name).unwrap_or_default()).concat()
        + &settings.text(".mvn/jvm.config");
    let has_own_store = options.contains("trustStore");
    if !has_own_store && JAVA_PROJECTS.iter().any(|file| settings.workspace.join(file).exists()) {
        // Java takes its own store when this one is no file.
        let option =
            format!("-Djavax.net.ssl.trustStore={}", link("java", StandIn::JavaAuthorities, NOTHING));
        appended.extend(JAVA_VARIABLES[..2].iter().map(|&name| (name.to_owned(), option.clone())));
    }
    StandIns { replaced, appended, ..plan }
}

/// What the stand-ins are made from.
pub struct Makings<'a> {
    pub settings: &'a Settings,
    pub project: &'a Project,
    pub trusted: &'a Authorities,
    /// The session's own authority, in DER.
    pub authority: &'a [u8],
    pub folder: &'a Path,
    pub has_java: bool,
    pub signer: &'a Path,
}

fn git_string(text: impl std::fmt::Display) -> String {
    format!("\"{}\"", text.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

impl Makings<'_> {
    pub fn stand_ins(&self) -> BTreeMap<StandIn, Held> {
        let all = self.trusted.clone().and(self.authority);
        let always = |content: Vec<u8>| Held { content: BASE64_STANDARD.encode(content), hosts: Vec::new() };
        let mut held = BTreeMap::from([
            (StandIn::Authorities, always(all.pem())),
            (
                StandIn::ExtraAuthorities,
                always(Authorities::added_for_node(self.settings).and(self.authority).pem()),
            ),
            (StandIn::Git, always(self.git().into())),
            (StandIn::Npm, Held { content: BASE64_STANDARD.encode(self.npm()), hosts: self.npm_hosts() }),
        ]);
        held.extend(self.has_java.then(|| (StandIn::JavaAuthorities, always(all.java_store()))));
        if let Some(origin) = &self.project.origin {
            let for_origin =
                |content: String| Held { content: BASE64_STANDARD.encode(content), hosts: origin.hosts() };
            let hosts = format!(
                "{}:\n    user: taint-agent\n    oauth_token: {PLACEHOLDER}\n",
                origin.web.authority()
            );
            held.insert(StandIn::Gh, for_origin(hosts));
            let hosts = format!(
                "check_update: false\ntelemetry: false\nhosts:\n    {}:\n        token: {PLACEHOLDER}\n",
                origin.web.authority()
            );
            held.insert(StandIn::Glab, for_origin(hosts));
            held.extend(
                origin.ssh.as_ref().map(|_| (StandIn::GitOrigin, for_origin(Self::over_https(origin)))),
            );
        }
        held
    }

    pub fn placeholders(&self) -> BTreeMap<String, Placeholder> {
        let of_origin = self
            .project
            .origin
            .iter()
            .flat_map(|origin| TOKEN_VARIABLES.map(|name| (name.to_owned(), origin.hosts())));
        let npmrc = self.settings.text(self.settings.npmrc_path());
        let of_npm = entries(&npmrc).filter(|(key, _)| key.starts_with("//"));
        let of_npm = of_npm.filter_map(|(_, value)| {
            Some((value.strip_prefix("${")?.strip_suffix('}')?.to_owned(), self.npm_hosts()))
        });
        let mirror_hosts = || {
            self.project
                .registries
                .known
                .iter()
                .flat_map(|it| it.fronts())
                .map(|front| front.host)
                .collect::<Vec<_>>()
        };
        let variables = self.settings.environment.iter();
        let of_cargo = variables
            .clone()
            .filter(|(name, _)| name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_TOKEN"));
        let tokens = of_origin.chain(of_npm).chain(of_cargo.map(|(name, _)| (name.clone(), mirror_hosts())));
        // A CI action passes the job's token on under several names, and inside other values.
        let held =
            tokens.filter_map(|(name, hosts)| Some((name.clone(), self.settings.variable(&name)?, hosts)));
        let mut tokens = BTreeMap::<String, Placeholder>::new();
        for (own_name, token, hosts) in held {
            let holds = |(name, value): &(&String, &String)| {
                **name == own_name || token.len() >= SHORTEST_TOKEN && value.contains(token)
            };
            for (name, value) in variables.clone().filter(holds) {
                let placeholder = tokens
                    .entry(name.clone())
                    .or_insert_with(|| Placeholder { value: value.clone(), hosts: hosts.clone() });
                placeholder.value = placeholder.value.replace(token, PLACEHOLDER);
            }
        }
        let login = || pattern!(r"://[^/@\s]+@");
        let addresses = variables.filter(|(name, value)| {
            TABLE.registries.values().any(|it| it.variables.contains(name)) && login().is_match(value)
        });
        let addresses = addresses.map(|(name, value)| {
            (
                name.clone(),
                Placeholder { value: login().replace_all(value, "://").into(), hosts: mirror_hosts() },
            )
        });
        tokens.into_iter().chain(addresses).collect()
    }

    fn authorities(&self) -> PathBuf {
        self.folder.join(StandIn::Authorities.file_name())
    }

    fn git(&self) -> String {
        let trust = format!("[http]\n\tsslCAInfo = {}\n", git_string(self.authorities().display()));
        let signing = self.project.signing.iter().map(|signing| {
            format!(
                "[gpg {}]\n\tprogram = {}\n",
                git_string(&signing.format),
                git_string(self.signer.display())
            )
        });
        signing.fold(trust, |text, more| text + &more)
    }

    fn over_https(origin: &Origin) -> String {
        let starts: String = origin
            .spellings
            .iter()
            .map(|url| format!("\tinsteadOf = {0}\n\tpushInsteadOf = {0}\n", git_string(url)))
            .collect();
        format!("[url {}]\n{starts}", git_string(origin.git_url()))
    }

    fn npm(&self) -> String {
        let npmrc = self.settings.text(self.settings.npmrc_path());
        let is_secret = |key: &str, value: &str| {
            key.starts_with("//")
                || key.contains('_')
                || ["key", "otp"].contains(&key)
                || taint_policy::is_token(key, value)
        };
        let kept = entries(&npmrc).filter_map(|(key, value)| match url::Url::parse(value) {
            _ if ["ca", "ca[]", "cafile"].contains(&key) => {
                Some(format!("cafile={}\n", self.authorities().display()))
            }
            Ok(mut url) if url.has_host() => {
                let _ = (url.set_username(""), url.set_password(None));
                Some(format!("{key}={url}\n"))
            }
            _ => (!is_secret(key, value)).then(|| format!("{key}={value}\n")),
        });
        kept.collect()
    }

    fn npm_hosts(&self) -> Vec<String> {
        let npm = self
            .project
            .registries
            .known
            .iter()
            .filter(|registry| registry.service == taint_policy::Service::Npm);
        npm.flat_map(|registry| registry.fronts()).map(|front| front.host).collect()
    }
}
