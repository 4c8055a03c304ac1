//! The Go module proxy and its checksum database. Both fetch from the host that a module's name gives, so
//! an unknown name or version would reach that host.

use url::Url;

use super::{Catalog, Download, Protocol, Wish, below};
use crate::pattern;

const DATABASE: &str = "sumdb/sum.golang.org/";

pub struct Go;

/// To find a package's module, `go` tries every start of the package's path.
pub fn is_guess<'a>(name: &str, mut modules: impl Iterator<Item = &'a String>) -> bool {
    let is_below =
        |path: &str, start: &str| path.strip_prefix(start).is_some_and(|rest| rest.starts_with('/'));
    modules.any(|module| is_below(name, module) || is_below(module, name))
}

/// A capital letter is written as `!` and the small one.
fn escaped(text: &str) -> String {
    pattern!("[A-Z]")
        .replace_all(text, |letter: &regex::Captures| format!("!{}", letter[0].to_lowercase()))
        .into()
}

fn unescaped(text: &str) -> String {
    pattern!("!([a-z])").replace_all(text, |letter: &regex::Captures| letter[1].to_uppercase()).into()
}

fn add_requirements(text: &str, catalog: &mut Catalog) {
    for found in pattern!(r#"(?-u)([\w.~/-]+\.[\w.~/-]+)"?[ \t]+(v\d[\w.+-]*)"#).captures_iter(text) {
        catalog.add_version(&found[1], &found[2]);
    }
}

impl Protocol for Go {
    fn reads(&self, file_name: &str) -> bool {
        ["go.mod", "go.sum", "go.work.sum"].contains(&file_name)
    }

    fn read_project(&self, _: &str, text: &str, catalog: &mut Catalog) {
        add_requirements(text, catalog);
    }

    fn wish(&self, index: &Url, _: &Url, path: Option<&str>, _: &Catalog) -> Option<Wish> {
        let whole = path?;
        let (start, path) = whole.strip_prefix(DATABASE).map_or(("", whole), |path| (DATABASE, path));
        if pattern!(r"^(supported|latest|tile/8/[0-3]/(x[0-9]{3}/)?[0-9]{3}(\.p/[0-9]{1,3})?)$")
            .is_match(path)
        {
            return Some(Wish::Fixed { url: below(index, whole)?, teaches: false });
        }
        let release = |name: &str, version: &str, teaches, path: &dyn Fn(String, String) -> String| {
            let (name, version) = (unescaped(name), unescaped(version));
            let url = below(index, &path(escaped(&name), escaped(&version)))?;
            Some(Wish::Release { name, version: Some(version), url, teaches })
        };
        if let Some((name, version)) = path.strip_prefix("lookup/").and_then(|it| it.split_once('@')) {
            return release(name, version, false, &|name, version| format!("{start}lookup/{name}@{version}"));
        }
        match whole.split_once("/@")? {
            (name, "v/list") => Some(Wish::Index(unescaped(name))),
            (name, "latest") => {
                Some(Wish::About(unescaped(name), below(index, &format!("{}/@latest", escaped(name)))?))
            }
            (name, file) => {
                let (version, kind) = file.strip_prefix("v/")?.rsplit_once('.')?;
                let path = |name, version| format!("{name}/@v/{version}.{kind}");
                ["info", "mod", "zip"]
                    .contains(&kind)
                    .then(|| release(name, version, kind == "mod", &path))?
            }
        }
    }

    fn index_of(&self, index: &Url, name: &str) -> Option<Url> {
        below(index, &format!("{}/@v/list", escaped(name)))
    }

    fn learn(&self, download: &Download, body: &[u8], catalog: &mut Catalog) -> Option<()> {
        let text = str::from_utf8(body).ok()?;
        match download.url.path().rsplit('/').next()? {
            "list" => {
                text.split_whitespace().for_each(|version| catalog.add_version(&download.name, version))
            }
            "@latest" => catalog.add_version(
                &download.name,
                serde_json::from_str::<serde_json::Value>(text).ok()?["Version"].as_str()?,
            ),
            _ => add_requirements(text, catalog),
        }
        Some(())
    }
}
