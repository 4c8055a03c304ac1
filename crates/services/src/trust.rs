//! The certificate authorities that the user trusts, in the forms that tools read.

use std::collections::BTreeSet;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::project::GitSettings;
use crate::settings::{Settings, entries};

const SYSTEM_LISTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Tools take each of these for their whole list. They are set for every restricted command.
pub(crate) const LIST_VARIABLES: [&str; 3] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO"];
/// These would win over the others, so they are replaced where the user has them.
pub(crate) const OVERRIDING_VARIABLES: [&str; 6] = [
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
    "YARN_HTTPS_CA_FILE_PATH",
];
pub(crate) const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

/// Each certificate is in DER.
#[derive(Clone, Default)]
pub struct Authorities(pub BTreeSet<Vec<u8>>);

pub(crate) fn usual_list(settings: &Settings) -> &str {
    let system = || SYSTEM_LISTS.into_iter().find(|list| Path::new(list).exists()).unwrap_or(SYSTEM_LISTS[0]);
    settings.variable(LIST_VARIABLES[0]).unwrap_or_else(system)
}

/// The list that a tool's own settings name, which one of [`LIST_VARIABLES`] would override.
pub(crate) fn configured_list(settings: &Settings, variable: &str) -> Option<String> {
    let (files, key): (&[_], _) = match variable {
        "REQUESTS_CA_BUNDLE" => (&["~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf"], "cert"),
        "CARGO_HTTP_CAINFO" => (&["~/.cargo/config.toml"], "cainfo"),
        _ => return None,
    };
    files
        .iter()
        .find_map(|file| Some(entries(&settings.text(file)).find(|entry| entry.0 == key)?.1.to_owned()))
}

/// The list that npm's settings name, which takes the place of Node's.
pub(crate) fn npm_list(settings: &Settings) -> Option<String> {
    let texts = [settings.npmrc()].into_iter().chain(settings.global_npmrcs());
    texts.filter_map(|text| Some(entries(&text).find(|(key, _)| *key == "cafile")?.1.to_owned())).next()
}

impl Authorities {
    /// Only certificates are taken, since such a file may hold a key too.
    fn in_files<'a>(settings: &Settings, files: impl IntoIterator<Item = &'a str>) -> Self {
        let text: String =
            files.into_iter().collect::<BTreeSet<_>>().into_iter().map(|file| settings.text(file)).collect();
        let blocks =
            text.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|rest| rest.split('-').next());
        Self(
            blocks
                .filter_map(|block| {
                    BASE64_STANDARD.decode(block.split_ascii_whitespace().collect::<String>()).ok()
                })
                .collect(),
        )
    }

    pub fn of_user(settings: &Settings, git: &GitSettings) -> Self {
        let variables = LIST_VARIABLES.iter().chain(&OVERRIDING_VARIABLES).chain([&NODE_VARIABLE]);
        let configured = LIST_VARIABLES.map(|name| configured_list(settings, name));
        let (configured, of_npm) = (configured.iter().flatten().map(String::as_str), npm_list(settings));
        let named = variables
            .filter_map(|name| settings.variable(name))
            .chain(configured)
            .chain(git.get("http.sslcainfo"));
        Self::in_files(settings, named.chain(of_npm.as_deref()).chain([usual_list(settings)]))
    }

    pub(crate) fn added_for_node(settings: &Settings) -> Self {
        Self::in_files(settings, settings.variable(NODE_VARIABLE))
    }

    pub(crate) fn and(mut self, certificate: &[u8]) -> Self {
        self.0.insert(certificate.into());
        self
    }

    pub(crate) fn pem(&self) -> Vec<u8> {
        let block = |certificate: &Vec<u8>| {
            let lines: String =
                certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
            format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
        };
        self.0.iter().map(block).collect::<String>().into()
    }

    /// Java's JKS format. Its digest is checked only when a password is given.
    pub(crate) fn java_store(&self) -> Vec<u8> {
        const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
        const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let entries = self.0.iter().enumerate().map(|(alias, certificate)| {
            let (created, length) = ([0; 8], (certificate.len() as u32).to_be_bytes());
            [
                &TRUSTED_CERTIFICATE[..],
                &text(&alias.to_string()),
                &created,
                &text("X.509"),
                &length,
                certificate,
            ]
            .concat()
        });
        let (count, entries) = ((self.0.len() as u32).to_be_bytes(), entries.collect::<Vec<_>>().concat());
        [&MAGIC_AND_VERSION[..], &count, &entries, &[0; 20]].concat()
    }
}
