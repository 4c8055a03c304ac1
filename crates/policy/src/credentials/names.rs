//! What a file's name says beyond the patterns that it matches.

use std::path::Path;

use crate::text::{listed, snake_case};

/// A name with one of these parts is a template, source code or a public key.
const TEMPLATES: &str = "default defaults dist example examples j2 sample schema template tmpl tpl";
const EXTENSIONS: &str =
    "c cc cjs cpp cs go h html java js jsx kt md mjs php pub py pyc rb rs rst swift ts tsx";
/// A committed key with one of these words in its path is for tests.
const TEST_WORDS: &str = "e2e examples fixture fixtures mock mocks samples spec test testdata testing tests";
/// The same, in its file name only: people keep all their projects in `~/dev`.
const TEST_NAMES: &str = "demo dev dummy fake localhost sample snakeoil";
const BACKUP_WORDS: [&[u8]; 9] =
    [b"back", b"backup", b"bak", b"bk", b"copy", b"old", b"orig", b"prev", b"save"];

pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

pub(super) fn is_template_or_source(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let parts: Vec<&str> = name.split('.').collect();
    // `example.com.key` and `default.pem` are real keys; `example.env` is a template.
    let marked = match parts.as_slice() {
        [stem, "env"] => listed(TEMPLATES, stem),
        [.., "com" | "org" | "net", _] => false,
        [_, rest @ ..] => {
            rest.iter().flat_map(|part| part.split(['-', '_'])).any(|word| listed(TEMPLATES, word))
        }
        [] => false,
    };
    marked || name.rsplit_once('.').is_some_and(|(_, extension)| listed(EXTENSIONS, extension))
}

pub(super) fn is_for_tests(path: &Path, home: &Path) -> bool {
    let has = |list, name: &str| snake_case(name).split('_').any(|word| listed(list, word));
    has(TEST_WORDS, &path.strip_prefix(home).unwrap_or(path).to_string_lossy())
        || has(TEST_NAMES, &path.file_name().unwrap_or_default().to_string_lossy())
}

/// Whether it is about to be renamed to another file's name.
pub(super) fn is_draft(name: &str) -> bool {
    name.ends_with(".lock") || name.contains(".tmp")
}

/// The file that `credentials~`, `credentials.bak` or `credentials-2025-01-31` is a copy of.
pub(super) fn original_of(path: &[u8]) -> Option<&[u8]> {
    let mut name = file_name(path);
    let folder_length = path.len() - name.len();
    while let Some(at) = name.iter().rposition(|byte| b".-_ ~".contains(byte)).filter(|at| *at > 0) {
        let ending = &name[at + 1..];
        let word = &ending[..ending.iter().take_while(|byte| !byte.is_ascii_digit()).count()];
        let is_numbered = ending[word.len()..].iter().all(u8::is_ascii_digit);
        if !is_numbered || !word.is_empty() && !BACKUP_WORDS.contains(&word) {
            break;
        }
        name = &name[..at];
    }
    Some(&path[..folder_length + name.len()]).filter(|original| original.len() < path.len())
}

/// `shop-1a2b3c4d5e6f.json` as `shop-{id}.json`. That is how a cloud's console names the key that it hands out.
pub(super) fn without_id(name: &[u8]) -> Option<Vec<u8>> {
    let (stem, rest) = name.split_at(name.iter().rposition(|byte| *byte == b'-')? + 1);
    let digits = rest.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    // A browser puts ` (1)` before the extension of a second download.
    let extension = &rest[rest.iter().position(|byte| *byte == b'.')?..];
    (10..=12).contains(&digits).then(|| [stem, b"{id}", extension].concat())
}
