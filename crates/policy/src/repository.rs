//! The workspace's repository, and whether a call to a code host stays within it.

use crate::call::Facts;
use crate::shell::{Command, file_name};
use crate::text::{self, listed};

const PRODUCTS: [&str; 4] = ["bitbucket", "codeberg", "github", "gitlab"];
/// `gh api` fills these in with `origin`.
const PLACEHOLDERS: [&str; 2] = ["{owner}/{repo}/", ":owner/:repo/"];

/// In lower case.
#[derive(Clone, Debug)]
pub(crate) struct Repository {
    host: String,
    /// `owner/name`
    path: String,
}

/// `HOST/OWNER/NAME` of the `origin` in a repository's git settings.
pub fn origin_name(git_settings: &str) -> Option<String> {
    Repository::origin(git_settings).map(|origin| format!("{}/{}", origin.host, origin.path))
}

impl Repository {
    pub fn at(host: &str, path: &str) -> Repository {
        Repository { host: host.to_lowercase(), path: path.to_lowercase() }
    }

    /// A repository's `origin`, from its git settings, if it is on a code host.
    pub fn origin(git_settings: &str) -> Option<Repository> {
        let (_, section) = git_settings.split_once("[remote \"origin\"]")?;
        let mut settings = section.lines().map(str::trim).take_while(|line| !line.starts_with('['));
        let (_, url) = settings.find(|line| line.starts_with("url"))?.split_once('=')?;
        let url = url.trim().to_lowercase();
        let (host, path) = match url.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None => url.split_once(':')?,
        };
        let host = host.rsplit('@').next()?.to_owned();
        let path = path.trim_matches('/').trim_end_matches(".git").to_owned();
        (!host.is_empty() && path.contains('/')).then_some(Repository { host, path })
    }

    /// Whether all that an MCP call says about where it goes spells this repository, and no more.
    pub fn holds(&self, issue: &Issue) -> bool {
        let product = |name: &str| PRODUCTS.into_iter().find(|product| name.contains(product));
        // Anyone can take the same name on another host.
        let elsewhere = product(&self.host).zip(product(&issue.server)).is_some_and(|(a, b)| a != b);
        !elsewhere && issue.repository == self.path
    }
}

/// What a call to a code host's server is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Issue {
    server: String,
    /// Every argument that says where the call goes, so that one more cannot redirect it.
    repository: String,
    pub number: String,
}

impl Issue {
    pub fn of(facts: &Facts) -> Option<Issue> {
        let server = format!("{:.256}", facts.mcp.as_ref()?.server);
        let (mut owners, mut names, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for (key, value) in text::leaves(facts.call.input) {
            let (key, value) = (text::snake_case(key), text::plain(value).to_lowercase().replace("%2f", "/"));
            let last = key.rsplit('_').next().unwrap_or_default();
            let is_number = listed("id iid index issue number", last);
            if listed("group namespace org owner workspace", last) {
                owners.push(value);
            } else if key.contains("project") || key.contains("repo") || (is_number && value.contains('/')) {
                names.push(value);
            } else if is_number {
                numbers.push(value);
            } else if !listed("body comment content message note text", last)
                && text::names_a_host(&key, &value)
            {
                names.push(value);
            }
        }
        let (repository, number) = ([owners, names].concat().join("/"), numbers.join("/"));
        (number.len() <= 256).then_some(Issue { server, repository, number })
    }
}

/// Whether a command of `gh` or `glab` goes beyond `origin`, which is where they go unless told otherwise.
pub(crate) fn is_left_by(origin: Option<&Repository>, command: &Command) -> bool {
    let is_own = |place: &str| {
        let place = place.to_lowercase() + "/";
        let place = place.split_once("://").map_or(place.as_str(), |(_, rest)| rest);
        let is_in = |Repository { host, path }: &Repository| {
            [format!("{path}/"), format!("{host}/{path}/")].iter().any(|start| place.starts_with(start))
        };
        !place.contains("..")
            && (PLACEHOLDERS.iter().any(|start| place.starts_with(start)) || origin.is_some_and(is_in))
    };
    let words: Vec<&str> = command.words().iter().map(String::as_str).collect();
    if !listed("gh glab", command.program()) {
        return !words.iter().filter_map(|word| word.strip_prefix("GH_REPO=")).all(is_own);
    }
    let (mut places, mut endpoints) = (Vec::new(), Vec::new());
    for (at, word) in words.iter().copied().enumerate() {
        let is_viewed = word.contains('/') && words[..at].windows(2).any(|pair| pair == ["repo", "view"]);
        let follows = matches!(words[..at], [.., "-R" | "--repo"] | [.., "repo", "view"]) || is_viewed;
        let stands_alone = follows && !word.starts_with('-') || word.contains("://");
        let joined = ["--repo=", "-R", "GH_REPO="].iter().find_map(|option| word.strip_prefix(option));
        places.extend(joined.or(stands_alone.then_some(word)).filter(|place| !place.is_empty()));
        endpoints.extend(word.trim_start_matches('/').strip_prefix("repos/"));
    }
    let subcommand =
        words.iter().position(|word| listed("gh glab", file_name(word))).map(|at| &words[at + 1..]);
    let is_unbounded = match subcommand {
        Some(["api", "user" | "/user" | "rate_limit" | "/rate_limit", ..]) => false,
        Some(["api", ..]) => endpoints.is_empty(),
        _ => false,
    };
    is_unbounded || !places.into_iter().chain(endpoints).all(is_own)
}
