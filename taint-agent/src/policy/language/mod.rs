//! The policy language: the shape of a file, and what its conditions mean.

mod document;
mod matcher;
pub(super) mod names;
mod pasted;
mod predicate;
mod scene;
mod syntax;

pub(super) use document::{Condition, Document, Exception, Grant, Sink, Source};
pub(super) use matcher::{Matchers, Sets};
pub(super) use predicate::Pointer;
pub(super) use scene::Scene;
pub(super) use syntax::{At, List};
