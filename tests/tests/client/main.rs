//! The real Claude Code from npm, against a scripted model.

mod unprotected;
