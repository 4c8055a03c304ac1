//! The mechanisms that carry out the policy's verdicts.

pub mod refusal;
pub mod rules;
