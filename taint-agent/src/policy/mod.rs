//! The one module that decides: labels and policy in, verdict out. It does no I/O.
#![forbid(unsafe_code)]

mod call;
mod compile;
mod credentials;
mod destination;
pub mod doors;
mod error;
mod inputs;
mod judge;
mod label;
mod language;
mod layers;
mod memory;
mod prompt;
mod rules;
mod shell;
mod terms;
mod text;
mod wildcard;

pub use call::{Timing, ToolCall};
pub use credentials::{Candidate, CredentialRules, Kind, Open, OpenVerdict};
pub use destination::{Destination, HostPattern};
pub use error::PolicyError;
pub use inputs::{Inputs, Layer, LayerKind, Preset};
pub use judge::{Action, Fired, Verdict};
pub use label::{Label, Labels};
pub use memory::Memory;
pub use prompt::mentions;
pub use rules::Policy;
pub use terms::{Role, State};

#[cfg(test)]
mod tests;
