//! The policy language and its verdicts: which labels a tool call adds, whether it may run, which files are
//! credentials and which paths are protected. Labels and policy go in, a verdict comes out, and there is no I/O.
#![forbid(unsafe_code)]

mod call;
mod compile;
mod credentials;
mod destination;
pub mod doors;
mod error;
mod explain;
mod inputs;
mod judge;
mod label;
mod language;
mod markup;
mod memory;
mod moved;
mod prompt;
mod provenance;
mod repository;
mod review;
mod rules;
mod services;
mod shell;
pub mod taintguard;
mod task;
mod text;
mod wildcard;

pub use call::{SHELLS, Timing, ToolCall};
pub use credentials::{
    Candidate, CredentialRules, Kind, Open, OpenVerdict, SAMPLE_BYTES, is_token, secret_values,
};
pub use destination::{Destination, HostPattern};
pub use error::PolicyError;
pub use explain::{Explanation, Machine};
pub use inputs::{Inputs, Layer, LayerKind, Preset, tidy};
pub use judge::{Action, CallVerdict, Fired};
pub use label::{Label, Labels};
pub use memory::Memory;
pub use moved::moving_variables;
pub use prompt::mentions;
pub use repository::origin_name;
pub use review::Effect;
pub use rules::{BuiltInSource, Policy};
pub use services::{Act, PinnedOrigin, Service, ServiceRights};

/// The JSON Schema of a policy file, for editors.
pub fn schema() -> serde_json::Value {
    // Draft 7 is the one that TOML editors support.
    let settings = schemars::generate::SchemaSettings::draft07();
    let generator = settings.into_generator();
    generator.into_root_schema_for::<language::Document>().to_value()
}

#[cfg(test)]
mod tests;
