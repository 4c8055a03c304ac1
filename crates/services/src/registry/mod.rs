//! Decides which downloads are free, and learns further names from the registries' own answers.
//!
//! A request is only a choice among known names and versions: the address that is fetched is made from
//! those, or is one that a lockfile or the registry gave.

mod catalog;
mod crates;
mod go;
mod maven;
mod npm;
mod pypi;

use std::collections::{BTreeMap, HashSet};

pub use catalog::Catalog;
use serde::{Deserialize, Serialize};
use taint_policy::{Act, Service};
use taint_system::text::quoted;
use taint_wire::broker::Front;
use url::Url;

use crate::table::{TABLE, accepted};
use crate::{Denial, decoded, front_of};

/// A public registry, or a mirror.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    pub service: Service,
    /// Ends in a slash, and holds no login.
    pub index: Url,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub registry: Registry,
    pub name: String,
    pub url: Url,
    /// [`Registries::learn`] has to see it before the client does.
    pub teaches: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fetch(Download),
    /// Learn from this, and ask again.
    LearnFirst(Download),
    /// A status and a body, with no request and no refusal.
    Answer(u16, &'static str),
    /// Nothing has named the package yet. The registry's [`Registries::leads`] might.
    Unknown(Registry, Denial),
    Refuse(Denial),
}

/// What a request asks for.
enum Wish {
    /// The list of a package's releases.
    Index(String),
    /// Something else about a package, at an address made from its name.
    About(String, Url),
    /// A file at an address made from the name and the version, which is None if it is known already.
    Release {
        name: String,
        version: Option<String>,
        url: Url,
        teaches: bool,
    },
    /// A file whose address the package's index has to give.
    Listed(String),
    /// Something that is about no package.
    Fixed {
        url: Url,
        teaches: bool,
    },
    /// Cannot be told without this.
    After(Url),
    Answer(u16, &'static str),
}

trait Protocol {
    fn reads(&self, file_name: &str) -> bool;
    /// Takes in a manifest or lockfile.
    fn read_project(&self, file_name: &str, text: &str, catalog: &mut Catalog);
    /// `path` is decoded, and is None unless `url` lies below `index`.
    fn wish(&self, index: &Url, url: &Url, path: Option<&str>, catalog: &Catalog) -> Option<Wish>;
    fn index_of(&self, index: &Url, name: &str) -> Option<Url>;
    fn learn(&self, download: &Download, body: &[u8], catalog: &mut Catalog) -> Option<()>;
    /// The one spelling of a name.
    fn normal(&self, name: &str) -> String {
        name.into()
    }
}

const PROTOCOLS: [(Service, &(dyn Protocol + Sync)); 5] = [
    (Service::Npm, &npm::Npm),
    (Service::Pypi, &pypi::Pypi),
    (Service::Crates, &crates::Crates),
    (Service::Go, &go::Go),
    (Service::Maven, &maven::Maven),
];

#[derive(Default, Serialize, Deserialize)]
pub struct Registries {
    pub known: Vec<Registry>,
    catalogs: BTreeMap<Service, Catalog>,
    #[serde(skip)]
    learnt_from: HashSet<Url>,
}

impl Registry {
    fn protocol(&self) -> &'static dyn Protocol {
        PROTOCOLS.iter().find(|(service, _)| *service == self.service).expect("a registry's service").1
    }

    pub fn fronts(&self) -> impl Iterator<Item = Front> {
        let files =
            TABLE.registries[&self.service].files.iter().map(|host| Front { host: host.clone(), port: 443 });
        front_of(&self.index).into_iter().chain(files)
    }

    pub fn accept(&self, asked: &str) -> String {
        format!("{}, */*;q=0.1", accepted(&TABLE.registries[&self.service].accept, asked))
    }

    fn path_of(&self, url: &Url) -> Option<String> {
        url.path()
            .strip_prefix(self.index.path())
            .filter(|_| url.origin() == self.index.origin())
            .map(decoded)
    }

    fn download(&self, name: &str, url: Url, teaches: bool) -> Download {
        Download { registry: self.clone(), name: name.into(), url, teaches }
    }
}

impl Registries {
    /// The public registries and these mirrors, with no project yet.
    pub fn new(mirrors: Vec<Registry>) -> Self {
        let mut registries = Self { known: mirrors, ..Self::default() };
        for (&service, facts) in &TABLE.registries {
            registries
                .known
                .extend(facts.indexes.iter().map(|index| Registry { service, index: index.clone() }));
            let catalog = registries.catalogs.entry(service).or_default();
            facts.always.iter().for_each(|name| catalog.add_name(name));
        }
        registries
    }

    pub fn is_project_file(file_name: &str) -> bool {
        PROTOCOLS.iter().any(|(_, protocol)| protocol.reads(file_name))
    }

    pub fn read_project_file(&mut self, file_name: &str, text: &str) {
        for (service, protocol) in PROTOCOLS.iter().filter(|(_, protocol)| protocol.reads(file_name)) {
            protocol.read_project(
                file_name,
                text.trim_start_matches('\u{feff}'),
                self.catalogs.entry(*service).or_default(),
            );
        }
    }

    /// Whether `url` lies below a registry's own folder on a host.
    pub fn holds(&self, url: &Url) -> bool {
        self.known.iter().any(|registry| registry.index.path() != "/" && registry.path_of(url).is_some())
    }

    /// The registries that `url` may be meant for, the likeliest first.
    pub fn at(&self, url: &Url) -> Vec<&Registry> {
        let front = front_of(url);
        let mut found: Vec<_> =
            self.known.iter().filter(|registry| registry.fronts().any(|it| Some(it) == front)).collect();
        let shared = |registry: &Registry| {
            let same = registry.index.as_str().bytes().zip(url.as_str().bytes()).take_while(|(a, b)| a == b);
            (registry.path_of(url).is_some(), same.count())
        };
        found.sort_by_key(|registry| std::cmp::Reverse(shared(registry)));
        found
    }

    pub fn judge(&self, method: &str, url: &Url, grants: &[Act]) -> Verdict {
        let registries = self.at(url);
        let is_read = matches!(method, "GET" | "HEAD");
        if registries.iter().any(|it| it.service == Service::Npm) && npm::is_optional(is_read, url) {
            return Verdict::Answer(404, "{}");
        }
        let verdicts =
            registries.iter().filter(|_| is_read).filter_map(|it| self.judge_read(it, url, grants));
        let rank = |verdict: &Verdict| match verdict {
            Verdict::Fetch(_) => 0,
            Verdict::LearnFirst(_) => 1,
            _ => 2,
        };
        verdicts.min_by_key(rank).unwrap_or_else(|| {
            let host = url.host_str().unwrap_or_default();
            Verdict::Refuse(Denial::new(format!(
                "send {method} {} to {host}, which is no download",
                quoted(url.path())
            )))
        })
    }

    fn judge_read(&self, registry: &Registry, url: &Url, grants: &[Act]) -> Option<Verdict> {
        let (protocol, catalog) = (registry.protocol(), self.catalogs.get(&registry.service)?);
        if let Some(file) = catalog.file(url) {
            return Some(Verdict::Fetch(registry.download(&file.name, url.clone(), file.teaches)));
        }
        let learn_first = |name: &str, url: Url| {
            (!self.learnt_from.contains(&url))
                .then(|| Verdict::LearnFirst(registry.download(name, url, true)))
        };
        let wish = protocol.wish(&registry.index, url, registry.path_of(url).as_deref(), catalog)?;
        let name = match &wish {
            Wish::Index(name) | Wish::About(name, _) | Wish::Listed(name) | Wish::Release { name, .. } => {
                name
            }
            Wish::Fixed { url, teaches } => {
                return Some(Verdict::Fetch(registry.download("", url.clone(), *teaches)));
            }
            Wish::After(url) => return learn_first("", url.clone()),
            Wish::Answer(status, body) => return Some(Verdict::Answer(*status, body)),
        };
        // No other registry has such a name, so its grant cannot open a Go module.
        let is_grantable =
            |name: &str| registry.service != Service::Go || name.contains('/') && !name.starts_with('@');
        let granted = grants.iter().filter_map(|grant| match grant {
            Act::Package(granted) if is_grantable(granted) => Some(protocol.normal(granted)),
            // The Go proxy fetches from whichever host a module's name begins with.
            Act::AnyPackage if registry.service != Service::Go => Some(name.clone()),
            _ => None,
        });
        let granted: Vec<_> = granted.collect();
        if !catalog.has_name(name) && !granted.contains(name) {
            if registry.service == Service::Go && go::is_guess(name, catalog.names().chain(&granted)) {
                return Some(Verdict::Answer(404, "not found"));
            }
            let what = format!(
                "download the {} package {}, which the project did not name",
                registry.service,
                quoted(name)
            );
            return Some(Verdict::Unknown(
                registry.clone(),
                Denial { what, grant: Act::package(name).filter(|_| is_grantable(name)) },
            ));
        }
        let index = protocol.index_of(&registry.index, name)?;
        Some(match &wish {
            Wish::Index(_) => Verdict::Fetch(registry.download(name, index, true)),
            Wish::About(_, url) => Verdict::Fetch(registry.download(name, url.clone(), true)),
            Wish::Release { version, url, teaches, .. }
                if version.as_ref().is_none_or(|version| catalog.has_version(name, version)) =>
            {
                Verdict::Fetch(registry.download(name, url.clone(), *teaches))
            }
            _ => learn_first(name, index).unwrap_or_else(|| {
                Verdict::Refuse(Denial::new(format!(
                    "download {}, which the registry does not list",
                    quoted(url.path())
                )))
            }),
        })
    }

    /// `body` is empty if it could not be had.
    pub fn learn(&mut self, download: &Download, body: &[u8]) {
        self.learnt_from.insert(download.url.clone());
        let catalog = self.catalogs.entry(download.registry.service).or_default();
        download.registry.protocol().learn(download, body, catalog);
    }

    /// Answers that may name further dependencies. A client that has them in its cache never asks for them.
    pub fn leads(&mut self, registry: &Registry, most: usize) -> Vec<Download> {
        let catalog = self.catalogs.entry(registry.service).or_default();
        let leads = std::iter::from_fn(|| catalog.next_lead()).filter_map(|(name, url)| {
            let url = url.or_else(|| registry.protocol().index_of(&registry.index, &name))?;
            Some(registry.download(&name, url, true))
        });
        let is_ours = |lead: &Download| registry.fronts().any(|front| Some(front) == front_of(&lead.url));
        leads.filter(|lead| is_ours(lead) && !self.learnt_from.contains(&lead.url)).take(most).collect()
    }
}

/// What a client gets in place of a registry's answer, if that has to differ.
pub fn for_client(download: &Download, body: &[u8]) -> Option<Vec<u8>> {
    (download.registry.service == Service::Crates && download.name.is_empty())
        .then(|| crates::without_login(body))?
}

/// `path` below `index`. None if a part of it could be read as anything but a file's name.
fn below(index: &Url, path: &str) -> Option<Url> {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+!@/".contains(&byte))
        && path.trim_end_matches('/').split('/').all(|part| !matches!(part, "" | "." | ".."));
    is_plain.then(|| Url::parse(&format!("{index}{path}")).ok())?
}
