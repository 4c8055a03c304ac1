//! Cargo's sparse index, and the downloads that it leads to.

use serde_json::Value;
use url::Url;

use super::{Catalog, Download, Protocol, Wish, below};
use crate::{decoded, pattern};

const SETTINGS: &str = "config.json";

pub struct Crates;

/// The folders of the index in which a name lies.
fn prefix(name: &str) -> Option<String> {
    Some(match name.len() {
        1 | 2 => name.len().to_string(),
        3 => format!("3/{}", name.get(..1)?),
        _ => format!("{}/{}", name.get(..2)?, name.get(2..4)?),
    })
}

fn address(template: &str, name: &str, version: &str) -> Option<Url> {
    let template = if template.contains('{') {
        template.into()
    } else {
        format!("{template}/{{crate}}/{{version}}/download")
    };
    let prefix = prefix(name)?;
    let parts = [
        ("{crate}", name),
        ("{version}", version),
        ("{prefix}", &prefix),
        ("{lowerprefix}", &prefix.to_lowercase()),
    ];
    parts.iter().fold(template, |text, (marker, part)| text.replace(marker, part)).parse().ok()
}

/// Cargo would look for a token, which the broker adds.
pub fn without_login(settings: &[u8]) -> Option<Vec<u8>> {
    let mut settings: Value = serde_json::from_slice(settings).ok()?;
    settings.as_object_mut()?.remove("auth-required");
    Some(settings.to_string().into())
}

/// A name is kept in lower case, so its own spelling is kept with the version.
fn add_release(name: &Value, version: &Value, catalog: &mut Catalog) {
    if let Some((name, version)) = name.as_str().zip(version.as_str()) {
        catalog.add_version(&Crates.normal(name), &format!("{name} {version}"));
    }
}

fn add_dependencies(table: &Value, catalog: &mut Catalog) {
    for (key, inner) in table.as_object().into_iter().flatten() {
        if !key.ends_with("dependencies") {
            add_dependencies(inner, catalog);
            continue;
        }
        for (name, entry) in inner.as_object().into_iter().flatten() {
            catalog.add_dependency(&Crates.normal(entry["package"].as_str().unwrap_or(name)));
        }
    }
}

impl Protocol for Crates {
    fn reads(&self, file_name: &str) -> bool {
        ["Cargo.toml", "Cargo.lock"].contains(&file_name)
    }

    fn read_project(&self, _: &str, text: &str, catalog: &mut Catalog) {
        let file: Value = toml::from_str(text).unwrap_or_default();
        add_dependencies(&file, catalog);
        for package in file["package"].as_array().into_iter().flatten() {
            add_release(&package["name"], &package["version"], catalog);
        }
    }

    fn wish(&self, index: &Url, url: &Url, path: Option<&str>, catalog: &Catalog) -> Option<Wish> {
        let settings = below(index, SETTINGS)?;
        if path == Some(SETTINGS) {
            return Some(Wish::Fixed { url: settings, teaches: true });
        }
        if let Some((folders, name)) = path.and_then(|path| path.rsplit_once('/'))
            && prefix(name).as_deref() == Some(folders)
        {
            return Some(Wish::Index(self.normal(name)));
        }
        let Some(template) = catalog.patterns.get(index) else { return Some(Wish::After(settings)) };
        let path = decoded(url.path());
        let release =
            pattern!(r"(?-u)/([\w-]+?)[/-](\d+\.\d+\.\d+[\w.+-]*?)(?:/download|\.crate|/[\w.+-]+)?$")
                .captures(&path)?;
        let (name, version) = (&release[1], &release[2]);
        let made = address(template, name, version).filter(|made| made.origin() == url.origin())?;
        Some(Wish::Release {
            name: self.normal(name),
            version: Some(format!("{name} {version}")),
            url: made,
            teaches: false,
        })
    }

    fn index_of(&self, index: &Url, name: &str) -> Option<Url> {
        below(index, &format!("{}/{name}", prefix(name)?))
    }

    fn learn(&self, download: &Download, body: &[u8], catalog: &mut Catalog) -> Option<()> {
        for entry in serde_json::Deserializer::from_slice(body).into_iter::<Value>().map_while(Result::ok) {
            if download.name.is_empty() {
                catalog.patterns.insert(download.registry.index.clone(), entry["dl"].as_str()?.into());
            }
            add_release(&entry["name"], &entry["vers"], catalog);
            for needed in
                entry["deps"].as_array().into_iter().flatten().filter(|needed| needed["kind"] != "dev")
            {
                catalog.add_dependency(&self.normal(needed["package"].as_str().or(needed["name"].as_str())?));
            }
        }
        Some(())
    }

    fn normal(&self, name: &str) -> String {
        name.to_ascii_lowercase()
    }
}
