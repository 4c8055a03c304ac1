//! The policy language: the shape of a file, and what its conditions mean.

mod document;
mod matcher;
pub(crate) mod names;
mod pasted;
mod predicate;
mod scene;
mod syntax;

pub(crate) use document::{Condition, Document, Exception, Grant, Sink, Source};
pub(crate) use matcher::{Matchers, Sets};
pub(crate) use predicate::Pointer;
pub(crate) use scene::Scene;
pub(crate) use syntax::{At, List};
