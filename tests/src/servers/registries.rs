//! Package registries: a folder of files, served under the public registries' names.

use std::fs;
use std::path::Path;

use percent_encoding::percent_decode_str;

use crate::{Lab, Listener, Reply, Request, WEB};

pub const HOSTS: [&str; 9] = [
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "pypi.org",
    "files.pythonhosted.org",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "sum.golang.org",
    "repo.maven.apache.org",
];
/// Has a folder for each host. `index.json` or `index.html` answers for its folder, and `NAME.redirect` holds
/// the address that `NAME` leads to.
pub const FOLDER: &str = "/tmp/sites";
/// Answers only with [`MIRROR_TOKEN`], as a bearer token or as the password of the user `lab`.
pub const MIRROR: &str = "mirror.lab.test";
pub const MIRROR_TOKEN: &str = "mirror-Zq81xTb40fKw";

fn answer(request: &Request) -> Reply {
    let host = request.headers["host"].as_str();
    if host == MIRROR && !request.has_token(MIRROR_TOKEN) {
        return Reply::login_needed();
    }
    let name = percent_decode_str(request.path.split('?').next().unwrap_or_default()).decode_utf8_lossy();
    let path = format!("{FOLDER}/{host}{name}");
    if let Ok(location) = fs::read_to_string(format!("{path}.redirect")) {
        return Reply::redirect(&location);
    }
    let kinds =
        [("", "application/octet-stream"), ("/index.json", "application/json"), ("/index.html", "text/html")];
    let found = kinds
        .iter()
        .find_map(|(ending, kind)| Some(Reply::new(kind, fs::read(format!("{path}{ending}")).ok()?)));
    found.unwrap_or(Reply::empty(404))
}

impl Lab {
    /// With no packages yet.
    pub fn registries(&self) -> Listener {
        HOSTS.iter().for_each(|host| self.dns.set(host, WEB));
        self.https((WEB, 443), answer)
    }

    /// `address` has no scheme.
    pub fn publish(&self, address: &str, content: impl AsRef<[u8]>) {
        self.write(&Path::new(FOLDER).join(address).to_string_lossy(), content);
    }

    /// In every registry and in the mirror: `app-lib`, which needs `leaf`, and `other`. Each has version 1.0.0.
    /// npm's registry also gets `many` packages, named `many-N`.
    pub fn publish_packages(&self, many: usize) {
        let script = self.write("/tmp/packages.py", include_str!("packages.py"));
        self.sh(&format!("python3 {} {FOLDER} {many}", script.display()));
    }
}
