//! A Maven repository, as Maven and Gradle use it. A package's name is `GROUP:ARTIFACT`.

use roxmltree::{Document, Node, ParsingOptions};
use url::Url;

use super::{Catalog, Download, Protocol, Wish, below};
use crate::pattern;

const INDEX: &str = "maven-metadata.xml";
/// A version or classifier may be a property that another POM sets, so these are kept under no name.
const ANY_PACKAGE: &str = "";
const CHECKSUMS: [&str; 5] = [".sha1", ".md5", ".sha256", ".sha512", ".asc"];
const KINDS: [&str; 9] = ["jar", "pom", "module", "aar", "war", "zip", "exe", "klib", "tar.gz"];
const CLASSIFIERS: [&str; 8] =
    ["sources", "javadoc", "tests", "bin", "all", "runtime", "linux-x86_64", "linux-aarch_64"];

pub struct Maven;

fn child<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    Some(node.children().find(|child| child.has_tag_name(name))?.text()?.trim())
}

fn add_pom(text: &str, index: Option<&Url>, catalog: &mut Catalog) -> Option<()> {
    // Old POMs use HTML's entities, which no parser knows.
    let text = text.replace('&', "_");
    let pom =
        Document::parse_with_options(&text, ParsingOptions { allow_dtd: true, ..Default::default() }).ok()?;
    let project = pom.root_element();
    let part = |name: &str| project.children().find(|child| child.has_tag_name(name));
    let resolved = |text: &str| {
        let value = |found: &regex::Captures| {
            let own = found[1].strip_prefix("project.").or(found[1].strip_prefix("pom."));
            let own = own.and_then(|name| {
                child(project, name).or_else(|| child(part("parent")?, name.trim_start_matches("parent.")))
            });
            own.or_else(|| child(part("properties")?, &found[1])).unwrap_or_default().to_owned()
        };
        pattern!(r"\$\{([^}]+)\}").replace_all(text, value).into_owned()
    };
    for node in pom.descendants().filter(Node::is_element) {
        let is_property = node.parent().is_some_and(|parent| parent.has_tag_name("properties"));
        if is_property || ["version", "classifier"].contains(&node.tag_name().name()) {
            catalog.add_version(ANY_PACKAGE, &resolved(node.text().unwrap_or_default().trim()));
        }
        let Some(artifact) =
            child(node, "artifactId").filter(|_| node != project && !node.has_tag_name("exclusion"))
        else {
            continue;
        };
        let group = resolved(child(node, "groupId").unwrap_or("org.apache.maven.plugins"));
        let (artifact, version) = (resolved(artifact), resolved(child(node, "version").unwrap_or_default()));
        let name = format!("{group}:{artifact}");
        catalog.add_name(&name);
        let path = format!("{}/{artifact}/{version}/{artifact}-{version}.pom", group.replace('.', "/"));
        index.and_then(|index| below(index, &path)).into_iter().for_each(|url| catalog.add_lead(&name, url));
    }
    Some(())
}

/// Gradle's scripts, lockfiles, version catalogs and module files.
fn add_coordinates(text: &str, catalog: &mut Catalog) {
    let coordinates = pattern!(
        r#"(?-u)([\w.-]+):([\w.-]+)|group"?\s*[:=]\s*["']([\w.-]+)["'],\s*"?(?:name|module)"?\s*[:=]\s*["']([\w.-]+)"#
    );
    for (_, [group, artifact]) in coordinates.captures_iter(text).map(|found| found.extract()) {
        catalog.add_name(&format!("{group}:{artifact}"));
    }
}

impl Protocol for Maven {
    fn reads(&self, file_name: &str) -> bool {
        ["pom.xml", "extensions.xml"].contains(&file_name)
            || [".gradle", ".gradle.kts", "gradle.lockfile", ".versions.toml"]
                .iter()
                .any(|ending| file_name.ends_with(ending))
    }

    fn read_project(&self, file_name: &str, text: &str, catalog: &mut Catalog) {
        if file_name.ends_with(".xml") {
            add_pom(text, None, catalog);
        } else {
            add_coordinates(text, catalog);
        }
    }

    fn wish(&self, index: &Url, _: &Url, path: Option<&str>, catalog: &Catalog) -> Option<Wish> {
        let (whole, url) = (path?, below(index, path?)?);
        let path = CHECKSUMS.iter().find_map(|ending| whole.strip_suffix(ending)).unwrap_or(whole);
        if ["org/apache/maven/plugins/", "org/codehaus/mojo/"]
            .iter()
            .any(|group| path.strip_prefix(group) == Some(INDEX))
        {
            return Some(Wish::Fixed { url, teaches: false });
        }
        if path.starts_with(".meta/") {
            return Some(Wish::Answer(404, ""));
        }
        let name_of = |folder: &str| {
            let (group, artifact) = folder.rsplit_once('/').filter(|(group, _)| !group.contains('.'))?;
            Some(format!("{}:{artifact}", group.replace('/', ".")))
        };
        let (folder, file) = path.rsplit_once('/')?;
        if file == INDEX {
            return Some(Wish::About(name_of(folder)?, url));
        }
        let (folder, version) = folder.rsplit_once('/')?;
        let (name, artifact) = (name_of(folder)?, folder.rsplit('/').next()?);
        let rest = file.strip_prefix(&format!("{artifact}-{version}"))?;
        let classifier = KINDS.iter().find_map(|kind| rest.strip_suffix(kind)?.strip_suffix('.'))?;
        let is_known = |word: &str| CLASSIFIERS.contains(&word) || catalog.has_version(ANY_PACKAGE, word);
        if !classifier.is_empty() && !classifier.strip_prefix('-').is_some_and(is_known) {
            return None;
        }
        let teaches = whole.ends_with(".pom") || whole.ends_with(".module");
        let version = Some(version.to_owned()).filter(|version| !catalog.has_version(ANY_PACKAGE, version));
        Some(Wish::Release { name, version, url, teaches })
    }

    fn index_of(&self, index: &Url, name: &str) -> Option<Url> {
        let (group, artifact) = name.split_once(':')?;
        below(index, &format!("{}/{artifact}/{INDEX}", group.replace('.', "/")))
    }

    fn learn(&self, download: &Download, body: &[u8], catalog: &mut Catalog) -> Option<()> {
        let text = || String::from_utf8_lossy(body);
        match download.url.path().rsplit('.').next()? {
            "pom" => add_pom(&text(), Some(&download.registry.index), catalog)?,
            "module" => add_coordinates(&text(), catalog),
            "xml" => pattern!(r"<version>\s*([^<\s]+)")
                .captures_iter(&text())
                .for_each(|found| catalog.add_version(&download.name, &found[1])),
            _ => {}
        }
        Some(())
    }
}
