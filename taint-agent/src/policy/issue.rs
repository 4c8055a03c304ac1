//! Which issue a code host's call is about, and whether it is one of the workspace's own.

use super::call::Facts;
use super::text;

/// Every argument that says where a code host's call goes, so that one more cannot redirect it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Issue {
    pub repository: String,
    pub number: String,
}

impl Issue {
    pub fn of(facts: &Facts) -> Option<Issue> {
        let mut repository = facts.mcp.as_ref()?.server.clone();
        let mut number = String::new();
        for (key, value) in facts.call.input.as_object()? {
            let key = text::snake_case(key);
            let part = match key.rsplit('_').next() {
                _ if key.contains("project") || key.contains("repo") => &mut repository,
                Some("owner" | "org" | "workspace") => &mut repository,
                Some("number" | "iid" | "id" | "index" | "issue") => &mut number,
                _ => continue,
            };
            *part += &format!("/{:.200}", text::plain(value).to_lowercase());
        }
        Some(Issue { repository, number })
    }

    /// Whether this is in the repository with this `owner/name`.
    pub fn is_in(&self, repository: &str) -> bool {
        self.repository.ends_with(&format!("/{repository}"))
    }
}

/// The `owner/name` of a repository's `origin`, from its git settings, if it is on a code host.
pub(super) fn origin(git_settings: &str) -> Option<String> {
    let (_, section) = git_settings.split_once("[remote \"origin\"]")?;
    let mut settings = section.lines().map(str::trim).take_while(|line| !line.starts_with('['));
    let (_, url) = settings.find(|line| line.starts_with("url"))?.split_once('=')?;
    let (host, path) = match url.trim().split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => url.trim().split_once(':')?,
    };
    let path = path.trim_matches('/').trim_end_matches(".git").to_lowercase();
    (!host.is_empty() && path.contains('/')).then_some(path)
}
