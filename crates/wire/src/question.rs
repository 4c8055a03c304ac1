//! A question for the person at the keyboard, and their answer.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How often another process looks whether a question has been answered.
pub const ANSWER_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub session: String,
    pub id: u64,
    /// Ready to be shown.
    pub text: String,
    /// The first is the default.
    pub choices: Vec<Choice>,
    /// A yes counts only together with this text, so that it cannot be given by reflex.
    pub to_type: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Once,
    Session,
    Always,
    No,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    pub id: u64,
    pub choice: Choice,
    #[serde(default)]
    pub typed: String,
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Once => "Once",
            Self::Session => "For this session",
            Self::Always => "Always in this project",
            Self::No => "No",
        })
    }
}
