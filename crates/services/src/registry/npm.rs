//! The npm registry, as npm, pnpm, yarn and bun use it.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{Catalog, Download, Protocol, Wish, below};
use crate::{decoded, pattern};

const LOCKFILES: [&str; 5] =
    ["package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock"];

pub struct Npm;

#[derive(Deserialize)]
struct Packument {
    versions: HashMap<String, Manifest>,
}

/// Old releases have any shape in these.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    dependencies: Value,
    optional_dependencies: Value,
    peer_dependencies: Value,
    dist: Dist,
}

#[derive(Default, Deserialize)]
struct Dist {
    tarball: Option<String>,
}

/// An audit, or a tool's check for its own update.
pub fn is_optional(is_read: bool, url: &Url) -> bool {
    let path = url.path();
    if is_read {
        path.contains("/-/package/") && path.ends_with("/dist-tags")
    } else {
        path.contains("/-/npm/v1/security/")
    }
}

fn add_dependencies(list: &Value, catalog: &mut Catalog) {
    for (name, range) in list.as_object().into_iter().flatten() {
        let alias = range.as_str().and_then(|range| range.strip_prefix("npm:"));
        let real = alias.map(|alias| {
            alias.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or(alias, |it| it.0)
        });
        catalog.add_dependency(real.unwrap_or(name));
    }
}

fn tarball(index: &Url, name: &str, version: &str) -> Option<Url> {
    below(index, &format!("{name}/-/{}-{version}.tgz", name.rsplit('/').next()?))
}

/// The name and the version at the end of a tarball's usual path.
fn release_at(path: &str) -> Option<(&str, &str)> {
    let (before, file) = path.strip_suffix(".tgz")?.rsplit_once("/-/")?;
    let mut parts = before.rsplit('/');
    let (base, scope) = (parts.next()?, parts.next().filter(|scope| scope.starts_with('@')));
    let name = &before[before.len() - base.len() - scope.map_or(0, |scope| scope.len() + 1)..];
    Some((name, file.rsplit('/').next()?.strip_prefix(base)?.strip_prefix('-')?))
}

fn add_locked(name: &str, entry: &Value, catalog: &mut Catalog) {
    let name = entry["name"].as_str().unwrap_or(name);
    if let Some(version) = entry["version"].as_str() {
        catalog.add_version(name, version);
        add_resolved(name, version, entry["resolved"].as_str(), catalog);
    }
    for (key, entry) in
        ["packages", "dependencies"].iter().filter_map(|list| entry[list].as_object()).flatten()
    {
        add_locked(key.rsplit("node_modules/").next().unwrap_or(key), entry, catalog);
    }
}

fn add_resolved(name: &str, version: &str, url: Option<&str>, catalog: &mut Catalog) {
    let is_usual = |url: &&str| {
        url.matches("/-/").count() == 1 && !url.contains("/-/@") && release_at(url) == Some((name, version))
    };
    // A lockfile must not aim the mirror's login at its other pages.
    let is_release = |url: &&str| {
        url.contains(version)
            && !url.contains(['?', ';'])
            && (url.ends_with(".tgz") || url.contains("/download/"))
    };
    if let Some(Ok(url)) = url.filter(|url| !is_usual(url) && is_release(url)).map(Url::parse) {
        catalog.add_file(name, url, false);
    }
}

impl Protocol for Npm {
    fn reads(&self, file_name: &str) -> bool {
        file_name == "package.json" || LOCKFILES.contains(&file_name)
    }

    fn read_project(&self, file_name: &str, text: &str, catalog: &mut Catalog) {
        if file_name.ends_with(".json") {
            let file: Value = serde_json::from_str(text).unwrap_or_default();
            if file_name != "package.json" {
                return add_locked("", &file, catalog);
            }
            let lists = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
            return lists.iter().for_each(|list| add_dependencies(&file[list], catalog));
        }
        for found in
            pattern!(r"(?-u)((?:@[\w.~-]+/)?[\w.~-]+)@(?:npm:)?(\d+\.\d+\.\d+[\w.+-]*)").captures_iter(text)
        {
            catalog.add_version(&found[1], &found[2]);
        }
        for found in pattern!(r#"https?://[^\s"'#]+\.tgz"#).find_iter(text) {
            if let Some((name, version)) = release_at(&decoded(found.as_str())) {
                catalog.add_version(name, version);
                add_resolved(name, version, Some(found.as_str()), catalog);
            }
        }
    }

    fn wish(&self, index: &Url, _: &Url, path: Option<&str>, _: &Catalog) -> Option<Wish> {
        let path = path?;
        if path.starts_with("-/") {
            return ["-/ping", "-/npm/v1/keys"]
                .contains(&path)
                .then_some(Wish::Fixed { url: below(index, path)?, teaches: false });
        }
        let length = path
            .split('/')
            .take(if path.starts_with('@') { 2 } else { 1 })
            .map(|part| part.len() + 1)
            .sum::<usize>();
        let name = path.get(..length - 1)?;
        let release = |version: &str, url| Wish::Release {
            name: name.into(),
            version: Some(version.into()),
            url,
            teaches: false,
        };
        Some(match (path.get(length..).unwrap_or_default(), release_at(path)) {
            ("", _) => Wish::Index(name.into()),
            (_, Some((named, version))) if named == name => release(version, tarball(index, name, version)?),
            ("latest", _) => Wish::About(name.into(), below(index, path)?),
            (version, _) if !version.contains('/') => release(version, below(index, path)?),
            _ => Wish::Listed(name.into()),
        })
    }

    fn index_of(&self, index: &Url, name: &str) -> Option<Url> {
        below(index, name).and_then(|_| Url::parse(&format!("{index}{}", name.replace('/', "%2f"))).ok())
    }

    fn learn(&self, download: &Download, body: &[u8], catalog: &mut Catalog) -> Option<()> {
        for (version, manifest) in serde_json::from_slice::<Packument>(body).ok()?.versions {
            catalog.add_version(&download.name, &version);
            add_resolved(&download.name, &version, manifest.dist.tarball.as_deref(), catalog);
            for list in [manifest.dependencies, manifest.optional_dependencies, manifest.peer_dependencies] {
                add_dependencies(&list, catalog);
            }
        }
        Some(())
    }
}
