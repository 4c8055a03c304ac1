//! What is wrong with a policy, where, and what was probably meant.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    cause: String,
    suggestion: Option<String>,
    /// A byte offset, until [`Self::in_file`] turns it into a line and a column.
    offset: Option<usize>,
    file: Option<PathBuf>,
    position: Option<(usize, usize)>,
}

impl PolicyError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        PolicyError { cause: cause.into(), suggestion: None, offset: None, file: None, position: None }
    }

    /// `name` is no known `what`. Suggests the nearest one that is.
    pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let name = format!("{name:.64}");
        let known: Vec<&str> = known.into_iter().collect();
        let nearest = known
            .iter()
            .map(|known| (strsim::jaro_winkler(&name.to_lowercase(), known), known))
            .filter(|(likeness, _)| *likeness > 0.8)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let suggestion = match nearest {
            Some((_, nearest)) => Some(format!("did you mean `{nearest}`?")),
            None if known.is_empty() => None,
            None => Some(format!("expected one of: {}", known.join(", "))),
        };
        PolicyError { suggestion, ..PolicyError::new(format!("unknown {what} `{name}`")) }
    }

    pub(crate) fn at(mut self, offset: usize) -> Self {
        self.offset.get_or_insert(offset);
        self
    }

    pub(crate) fn in_file(mut self, path: &Path, text: &str) -> Self {
        self.file = Some(path.to_owned());
        self.position = self.offset.and_then(|end| text.get(..end)).map(|before| {
            let line = before.rsplit('\n').next().unwrap_or_default();
            (before.matches('\n').count() + 1, line.chars().count() + 1)
        });
        self
    }
}

impl From<toml::de::Error> for PolicyError {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message().trim_end();
        // serde quotes the stray name first, then each name that it expected.
        let mut quoted = message.split('`').skip(1).step_by(2);
        let mut converted = match quoted.next() {
            Some(name) if message.starts_with("unknown field") => Self::unknown("key", name, quoted),
            Some(name) if message.starts_with("unknown variant") => Self::unknown("value", name, quoted),
            _ => Self::new(message),
        };
        converted.offset = error.span().map(|span| span.start);
        converted
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}:", one_line(&file.to_string_lossy()))?;
            if let Some((line, column)) = self.position {
                write!(f, "{line}:{column}:")?;
            }
            f.write_str(" ")?;
        }
        f.write_str(&one_line(&self.cause))?;
        match &self.suggestion {
            Some(suggestion) => write!(f, "; {}", one_line(suggestion)),
            None => Ok(()),
        }
    }
}

impl std::error::Error for PolicyError {}

/// Text from a file, made safe for a terminal or a log line.
pub(crate) fn one_line(text: &str) -> String {
    let blank = |c: char| c.is_control() || c.is_whitespace();
    let words: Vec<&str> = text.split(blank).filter(|word| !word.is_empty()).collect();
    format!("{:.1000}", words.join(" "))
}
