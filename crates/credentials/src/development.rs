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
        let is_remote_login = is_token("", value)
            && !url::Url::parse(value).is_ok_and(|url| url.host_str().is_some_and(is_local));
        let is_remote_host = name.ends_with("HOST") && !is_local(value) && value != "0.0.0.0";
        let is_vendors = value.len() >= 20
            && ["API_KEY", "ACCESS_KEY", "_TOKEN", "CLIENT_SECRET"]
                .iter()
                .any(|ending| name.ends_with(ending));
        if is_remote_login || is_remote_host || is_vendors {
            return None;
        }
        secrets.extend(
            is_token(name, value).then(|| digest(format!("{name}={value}"))[..DIGEST_DIGITS].to_owned()),
        );
    }
    Some(secrets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_names_a_real_service_is_never_offered() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let count = |more: &str| {
            std::fs::write(&file, format!("\u{feff}DB_PASSWORD=letmein123\r\n{more}\r\n")).unwrap();
            secrets_in(file.path()).map(|secrets| secrets.len())
        };
        assert_eq!(
            ["DB_HOST=localhost", "URL=redis://:letmein123@cache:6379"].map(count),
            [Some(1), Some(2)]
        );
        let real = [
            "DB_HOST=db.example.com",
            "# URL=postgres://shop:letmein123@db.example.com/shop",
            "export AWS_SECRET_ACCESS_KEY='Zr81kQ07xwZr81kQ07xwZr81kQ07xw'",
            "OTHER=ghp_Zr81kQ07xwZr81kQ07xwZr81kQ07xw",
        ];
        assert_eq!(real.map(count), [None; 4]);
    }
}
