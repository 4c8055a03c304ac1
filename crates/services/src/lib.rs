//! What a restricted session may ask of package registries and of its code host, and the request that goes
//! out in its place. Nothing here uses the network: `taint-broker` does that.

pub mod origin;
pub mod programs;
pub mod project;
#[cfg(test)]
mod properties;
pub mod registry;
pub mod secrets;
pub mod settings;
pub mod stand_ins;
mod table;
pub mod trust;

use std::fmt;

use taint_policy::Act;
use taint_system::text::{plain, shell_word};
use taint_wire::broker::Front;
use url::Url;

/// A request that is refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    /// A verb phrase.
    pub what: String,
    /// The grant that would let it through.
    pub grant: Option<Act>,
}

impl Denial {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), grant: None }
    }

    pub fn unless(grant: Act, what: impl Into<String>) -> Self {
        Self { what: what.into(), grant: Some(grant) }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "taint-agent: this session is restricted, and may not {}.", plain(&self.what))?;
        self.grant.iter().try_for_each(|grant| {
            write!(f, " The user can allow it: taint-agent allow {}", shell_word(grant))
        })
    }
}

impl std::error::Error for Denial {}

pub fn front_of(url: &Url) -> Option<Front> {
    Some(Front { host: url.host_str()?.trim_matches(['[', ']']).into(), port: url.port_or_known_default()? })
}

/// Whether tools call this host for telemetry or updates.
pub fn is_background(host: &str) -> bool {
    std::iter::successors(Some(host), |name| Some(name.split_once('.')?.1))
        .any(|name| table::TABLE.background.has(name))
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A pattern that is compiled once, at its first use.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("a built-in pattern"));
        &*PATTERN
    }};
}
use pattern;
