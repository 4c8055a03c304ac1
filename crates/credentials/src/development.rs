//! Tells whether a `.env` may hold only development values, and whether it has gained a secret since.

use std::collections::BTreeSet;
use std::path::Path;

use taint_policy::is_token;
use taint_system::file::read_regular;
use taint_system::text::digest;

const LARGEST_FILE: u64 = 1 << 20;
const DIGEST_DIGITS: usize = 12;

/// A digest of each line that holds a secret. None if one is plainly for a real service.
pub fn secrets_in(path: &Path) -> Option<BTreeSet<String>> {
    let text = String::from_utf8(read_regular(path, LARGEST_FILE).ok()?).ok()?;
    let mut secrets = BTreeSet::new();
    for line in text.lines().map(|line| line.trim_matches([' ', '\t', '\u{feff}', '#'])) {
        let (name, value) = line.split_once('=').unwrap_or(("", line));
        let (name, value) =
            (name.trim_start_matches("export ").trim(), value.trim().trim_matches(['"', '\'']));
        // A name with no dot is a container's.
        let is_local =
            |host: &str| !host.contains('.') || host.starts_with("127.") || host.ends_with(".localhost");
        if is_token("", value)
            && !url::Url::parse(value).is_ok_and(|url| url.host_str().is_some_and(is_local))
        {
            return None;
        }
        secrets.extend(
            is_token(name, value).then(|| digest(format!("{name}={value}"))[..DIGEST_DIGITS].to_owned()),
        );
    }
    Some(secrets)
}
