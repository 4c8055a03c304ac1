//! The code hosts' REST APIs. A request is made anew from a listed pattern.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use taint_policy::Act;
use taint_system::text::quoted;

use super::{Api, Known};
use crate::secrets::Secrets;
use crate::table::{RestApi, TABLE, accepted};
use crate::{Denial, decoded, pattern};

const MOST_DIGITS: usize = 12;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Request<'a> {
    pub api: Api,
    pub method: &'a str,
    /// Below the API's address, still encoded.
    pub path: &'a str,
    pub query: &'a str,
    pub accept: &'a str,
    pub body: &'a [u8],
}

/// The request to send.
#[derive(Debug, PartialEq)]
pub struct Call {
    /// Below the API's address, with the query.
    pub path: String,
    pub accept: &'static str,
    /// For a write: its grant, and its body.
    pub write: Option<(Act, String)>,
}

fn describe(act: &Act) -> &'static str {
    if *act == Act::Pr { "open or edit a pull request" } else { "comment, review or label" }
}

/// The path of a repository's own description.
pub fn description(api: Api, repository: &str) -> String {
    match api {
        Api::GitHub => format!("repos/{repository}"),
        Api::GitLab => format!("projects/{}", utf8_percent_encode(repository, RESERVED)),
    }
}

fn number(text: &str) -> Option<String> {
    Some(text.parse::<u64>().ok()?.to_string()).filter(|number| number.len() <= MOST_DIGITS)
}

impl Request<'_> {
    fn table(&self) -> &'static RestApi {
        if self.api == Api::GitHub { &TABLE.github } else { &TABLE.gitlab }
    }

    /// The path of the repository that the request is about, and what follows it.
    fn repository<'a>(&self, parts: &'a [String], known: &Known) -> Option<(String, &'a [String])> {
        let by_number = |text: &str| {
            known
                .repositories
                .get(known.numbers.iter().position(|it| it.to_string() == text)?)
                .map(String::as_str)
        };
        let (path, rest) = match (self.api, parts) {
            (Api::GitHub, [start, owner, name, rest @ ..]) if start == "repos" => {
                (known.repository(&format!("{owner}/{name}"))?, rest)
            }
            // The links to further pages have this form.
            (Api::GitHub, [start, id, rest @ ..]) if start == "repositories" => (by_number(id)?, rest),
            (Api::GitLab, [start, id, rest @ ..]) if start == "projects" => {
                (known.repository(id).or_else(|| by_number(id))?, rest)
            }
            _ => return None,
        };
        Some((description(self.api, path), rest))
    }

    fn path_like(&self, pattern: &str, known: &Known) -> Option<String> {
        let parts: Vec<_> = self.path.split('/').map(decoded).collect();
        let Some((_, pattern)) = pattern.split_once("{repo}") else {
            return (pattern == self.path).then(|| pattern.into());
        };
        let (start, rest) = self.repository(&parts, known)?;
        let wanted: Vec<_> = pattern.split('/').skip(1).collect();
        let made = wanted.iter().zip(rest).map(|(&wanted, part)| match wanted {
            "{n}" => number(part),
            "{known}" => (known.has(part) && !part.trim_matches('.').is_empty())
                .then(|| utf8_percent_encode(part, RESERVED).to_string()),
            _ => (wanted == part).then(|| wanted.into()),
        });
        let made = [Some(start)].into_iter().chain(made).collect::<Option<Vec<_>>>()?;
        (wanted.len() == rest.len()).then(|| made.join("/"))
    }

    fn query(&self, known: &Known) -> Result<String, Denial> {
        let (table, mut kept) = (self.table(), BTreeMap::new());
        for (name, value) in url::form_urlencoded::parse(self.query.as_bytes()) {
            let made = number(&value)
                .filter(|number| number.len() <= 3)
                .or_else(|| (table.words.has(&value) || known.has_name(&value)).then(|| value.to_string()));
            let refusal = || Denial::new(format!("ask origin with a text of its own for {}", quoted(&name)));
            kept.insert(name.to_string(), made.filter(|_| table.parameters.has(&name)).ok_or_else(refusal)?);
        }
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish();
        Ok(if query.is_empty() { query } else { format!("?{query}") })
    }

    pub fn judge(&self, known: &Known) -> Result<Call, Denial> {
        let (table, unlisted) = (self.table(), || {
            Denial::new(format!("send {} {} to the code host", self.method, quoted(self.path)))
        });
        let accept = accepted(&table.accept, self.accept);
        if self.method == "GET" {
            let path =
                table.reads.iter().find_map(|pattern| self.path_like(pattern, known)).ok_or_else(unlisted)?;
            return Ok(Call { path: path + &self.query(known)?, accept, write: None });
        }
        let listed = table.writes.iter().find_map(|write| {
            let pattern = write.request.strip_prefix(self.method)?.strip_prefix(' ')?;
            Some((write, self.path_like(pattern, known)?))
        });
        let (write, path) = listed.filter(|_| self.query.is_empty()).ok_or_else(unlisted)?;
        let body = if self.body.is_empty() { b"{}" } else { self.body };
        let body: BTreeMap<String, Value> =
            serde_json::from_slice(body).map_err(|_| Denial::new("write to origin except in JSON"))?;
        for (key, value) in &body {
            let is_elsewhere =
                key == "target_project_id" && !value.as_u64().is_some_and(|id| known.numbers.contains(&id));
            if !write.keys.has(key) || is_elsewhere {
                return Err(Denial::new(format!("set {} on origin", quoted(key))));
            }
            if self.api == Api::GitLab
                && value.as_str().is_some_and(|text| pattern!(r"(?m)^\s*/[A-Za-z]").is_match(text))
            {
                return Err(Denial::new("write a line that begins with `/`, which GitLab runs as a command"));
            }
        }
        Ok(Call { path, accept, write: Some((write.grant.clone(), Value::from_iter(body).to_string())) })
    }
}

/// The last check of a write.
pub fn check_write(act: &Act, body: &str, grants: &[Act], secrets: &Secrets) -> Result<(), Denial> {
    if secrets.are_in(body.as_bytes()) {
        return Err(Denial::new("write a credential to origin"));
    }
    grants.contains(act).then_some(()).ok_or_else(|| Denial::unless(act.clone(), describe(act)))
}

/// A repository's description can hold a token for cloning it, or for its runners. Returns whether there was one.
pub fn remove_tokens(answer: &mut Value) -> bool {
    let (removed, inner): (usize, Vec<_>) = match answer {
        Value::Array(items) => (0, items.iter_mut().collect()),
        Value::Object(fields) => {
            let before = fields.len();
            fields.retain(|key, _| !key.ends_with("_token"));
            (before - fields.len(), fields.values_mut().collect())
        }
        _ => return false,
    };
    removed + inner.into_iter().map(|inner| usize::from(remove_tokens(inner))).sum::<usize>() > 0
}
