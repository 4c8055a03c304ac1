//! How a notice to the model starts, so that its labels can be read back from a transcript.

use taint_policy::Label;

pub const PREFIX: &str = "taint-agent:";
pub const HOLDS: &str = "this session holds ";

/// The labels that the notices in a transcript's text name.
pub fn labels_in(text: &str) -> impl Iterator<Item = Label> {
    let notices =
        text.split(PREFIX).skip(1).filter_map(|rest| rest.lines().next()?.trim_start().strip_prefix(HOLDS));
    notices.flat_map(|notice| {
        notice.match_indices(" (from ").filter_map(|(end, _)| notice[..end].rsplit(' ').next()?.parse().ok())
    })
}
