//! Labels: what a session is known to have read.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::PolicyError;

const LONGEST: usize = 32;

/// A well-formed label name. [`Policy::label`](super::Policy::label) also checks that it is declared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(Cow<'static, str>);

pub type Labels = BTreeSet<Label>;

impl Label {
    pub const PRIVATE: Label = Label(Cow::Borrowed("private"));
    pub const UNTRUSTED: Label = Label(Cow::Borrowed("untrusted"));
    pub const SECRET: Label = Label(Cow::Borrowed("secret"));
    /// The session can read the user's own files. It says nothing about what has been read.
    pub const FILES: Label = Label(Cow::Borrowed("files"));

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Label {
    type Err = PolicyError;

    fn from_str(name: &str) -> Result<Self, PolicyError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if (1..=LONGEST).contains(&name.len()) && name.chars().all(allowed) {
            return Ok(Label(name.to_ascii_lowercase().into()));
        }
        Err(PolicyError::new(format!(
            "`{name:.64}` is not a label name: use 1 to {LONGEST} letters, digits, `-` or `_`"
        )))
    }
}

impl TryFrom<String> for Label {
    type Error = PolicyError;

    fn try_from(name: String) -> Result<Self, PolicyError> {
        name.parse()
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}
