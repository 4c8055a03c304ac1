//! PyPI's simple repository API, as pip and uv use it.

use std::io::{Cursor, Read};

use serde_json::Value;
use url::Url;

use super::{Catalog, Download, Protocol, Wish, below};
use crate::{decoded, pattern};

const LARGEST_METADATA: u64 = 8 << 20;
const TOML_FILES: [&str; 6] =
    ["pyproject.toml", "Pipfile", "uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"];

pub struct Pypi;

/// Takes a line such as `Django[argon2]==5.0; python_version > "3.9"`.
fn add_requirement(line: &str, catalog: &mut Catalog) {
    let requirement = pattern!(
        r"(?-u)^\s*([A-Za-z0-9][\w.-]*)\s*(?:\[[\w\s,.-]*\])?\s*(?:==\s*([\w.!+-]+)|$|[<>=!~;(#\\])"
    );
    if let Some(found) = requirement.captures(line) {
        let name = Pypi.normal(&found[1]);
        catalog.add_dependency(&name);
        found.get(2).into_iter().for_each(|version| catalog.add_version(&name, version.as_str()));
    }
}

/// `is_list` says that `value` lies below a key that lists dependencies.
fn add_listed(value: &Value, is_list: bool, catalog: &mut Catalog) {
    match value {
        Value::String(line) if is_list => add_requirement(line, catalog),
        Value::Array(items) => items.iter().for_each(|item| add_listed(item, is_list, catalog)),
        Value::Object(table) => {
            if let (Some(name), Some(version)) = (value["name"].as_str(), value["version"].as_str()) {
                catalog.add_version(&Pypi.normal(name), version);
                let files = value["wheels"].as_array().into_iter().flatten().chain([&value["sdist"]]);
                // A lockfile must not aim the mirror's login at its other pages.
                let is_release = |url: &Url| {
                    url.query().is_none() && !url.path().contains(';') && release_at(url).is_some()
                };
                for url in files.filter_map(|file| file["url"].as_str()?.parse().ok()).filter(is_release) {
                    catalog.add_file(&Pypi.normal(name), url, false);
                }
            }
            for (key, inner) in table {
                // Poetry and Pipenv have the names as keys.
                if is_list
                    && (inner.is_string() || inner.get("version").is_some())
                    && value.get("name").is_none()
                {
                    add_requirement(key, catalog);
                } else {
                    let lists = key.contains("dependenc")
                        || ["requires", "packages", "dev-packages", "default", "develop"]
                            .contains(&key.as_str());
                    add_listed(inner, lists || is_list && inner.is_array(), catalog);
                }
            }
        }
        _ => {}
    }
}

/// The project and the version that a distribution's file name begins with.
fn release_at(url: &Url) -> Option<(String, String)> {
    let file = decoded(url.path_segments()?.next_back()?);
    let found =
        pattern!(r"^(.+?)-([0-9][^-]*?)(?:-.*\.whl|\.tar\.gz|\.zip)(?:\.metadata)?$").captures(&file)?;
    Some((Pypi.normal(&found[1]), found[2].into()))
}

/// Each file's address, and whether its metadata can be had by itself.
fn links(page: &[u8]) -> Vec<(String, bool)> {
    if let Ok(page) = serde_json::from_slice::<Value>(page) {
        let has_metadata = |file: &Value| {
            ["core-metadata", "dist-info-metadata"]
                .iter()
                .any(|key| file[key] == true || file[key].is_object())
        };
        let files = page["files"].as_array().into_iter().flatten();
        return files.filter_map(|file| Some((file["url"].as_str()?.into(), has_metadata(file)))).collect();
    }
    let page = String::from_utf8_lossy(page);
    let anchors = pattern!(r#"(?s)<a\s[^<]*?href=["']([^"']+)[^<]*"#).captures_iter(&page);
    anchors.map(|anchor| (anchor[1].replace("&amp;", "&"), anchor[0].contains("-metadata="))).collect()
}

fn metadata_in(wheel: &[u8]) -> Option<Vec<u8>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(wheel)).ok()?;
    let is_metadata = |name: &str| name.ends_with(".dist-info/METADATA") && name.matches('/').count() == 1;
    let place = (0..archive.len()).find(|&place| {
        archive.by_index_raw(place).is_ok_and(|file| is_metadata(&String::from_utf8_lossy(file.name_raw())))
    })?;
    let mut metadata = Vec::new();
    archive.by_index(place).ok()?.take(LARGEST_METADATA).read_to_end(&mut metadata).ok().map(|_| metadata)
}

fn learn_index(download: &Download, page: &[u8], catalog: &mut Catalog) {
    let (name, mut pinned, mut newest) = (&download.name, None, None);
    for (link, has_metadata) in links(page) {
        let Ok(mut url) = download.url.join(&link) else { continue };
        url.set_fragment(None);
        let (is_wheel, mut metadata) = (url.path().ends_with(".whl"), url.clone());
        if has_metadata {
            metadata.set_path(&format!("{}.metadata", url.path()));
            catalog.add_file(name, metadata.clone(), true);
        }
        if is_wheel || has_metadata {
            let is_pinned = release_at(&url).is_some_and(|(_, version)| catalog.has_version(name, &version));
            *(if is_pinned { &mut pinned } else { &mut newest }) = Some(metadata);
        }
        catalog.add_file(name, url, is_wheel && !has_metadata);
    }
    pinned.or(newest).into_iter().for_each(|url| catalog.add_lead(name, url));
}

impl Protocol for Pypi {
    fn reads(&self, file_name: &str) -> bool {
        let is_list = ["requirements", "constraints"].iter().any(|word| file_name.contains(word))
            && [".txt", ".in"].iter().any(|ending| file_name.ends_with(ending));
        is_list
            || TOML_FILES.contains(&file_name)
            || ["Pipfile.lock", "setup.cfg", "setup.py"].contains(&file_name)
    }

    fn read_project(&self, file_name: &str, text: &str, catalog: &mut Catalog) {
        match file_name {
            "Pipfile.lock" => add_listed(&serde_json::from_str(text).unwrap_or_default(), false, catalog),
            "setup.py" => pattern!(r#"["']([^"'\n]+)["']"#)
                .captures_iter(text)
                .for_each(|it| add_requirement(&it[1], catalog)),
            _ if TOML_FILES.contains(&file_name) => {
                add_listed(&toml::from_str(text).unwrap_or_default(), false, catalog)
            }
            _ => text.lines().for_each(|line| add_requirement(line, catalog)),
        }
    }

    fn wish(&self, _: &Url, url: &Url, path: Option<&str>, _: &Catalog) -> Option<Wish> {
        match (release_at(url), path.map(|path| path.trim_end_matches('/'))) {
            (Some((name, _)), _) => Some(Wish::Listed(name)),
            (None, name) => name
                .filter(|name| !name.is_empty() && !name.contains('/'))
                .map(|name| Wish::Index(self.normal(name))),
        }
    }

    fn index_of(&self, index: &Url, name: &str) -> Option<Url> {
        below(index, &format!("{name}/"))
    }

    fn learn(&self, download: &Download, body: &[u8], catalog: &mut Catalog) -> Option<()> {
        let metadata = match download.url.path() {
            path if path.ends_with(".whl") => &metadata_in(body)?,
            path if path.ends_with(".metadata") => body,
            _ => {
                learn_index(download, body, catalog);
                return Some(());
            }
        };
        let metadata = String::from_utf8_lossy(metadata);
        let headers = metadata.lines().take_while(|line| !line.is_empty());
        headers
            .filter_map(|line| line.strip_prefix("Requires-Dist:"))
            .for_each(|line| add_requirement(line, catalog));
        Some(())
    }

    fn normal(&self, name: &str) -> String {
        pattern!(r"[-_.]+").replace_all(name, "-").to_ascii_lowercase()
    }
}
