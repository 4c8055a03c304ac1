//! Pins the tools of an MCP server. A tool's description is text that the model obeys and that no hook sees,
//! so a server that changes one after it was reviewed must not get it to the model.

mod pins;
mod proxy;
mod server;

pub use pins::{Catalogue, PinFile};
pub use proxy::pass_through;
pub use server::catalogue;
