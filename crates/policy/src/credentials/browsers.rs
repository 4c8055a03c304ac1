//! Tells a browser's store that holds a login from the empty one that a browser makes when it first starts.
//!
//! The stores are SQLite databases. Their layout is at <https://www.sqlite.org/fileformat.html>.

use super::content::SAMPLE_BYTES;

/// Chromium's cookies and passwords, Firefox's cookies, and NSS's private keys.
const TABLES: [&str; 4] = ["cookies", "logins", "moz_cookies", "nssPrivate"];
const DATABASE: &[u8] = b"SQLite format 3\0";
const WRITE_AHEAD_LOG: &[u8] = &[0x37, 0x7f, 0x06];
const LEAF_PAGE: u8 = 13;

pub(super) fn has_saved_login(start: &[u8]) -> bool {
    // A log does not say which table its pages belong to.
    start.starts_with(WRITE_AHEAD_LOG)
        || start.starts_with(DATABASE) && TABLES.iter().any(|table| has_rows(start, table) == Some(true))
}

/// None if there is no such table.
fn has_rows(start: &[u8], table: &str) -> Option<bool> {
    let page_size = match u16::from_be_bytes(*start.get(16..)?.first_chunk()?) {
        1 => 1 << 16,
        size => usize::from(size),
    };
    // The schema's record holds the type, the name twice, the number of the first page, and the SQL.
    let record = format!("table{table}{table}");
    let at = start.windows(record.len()).position(|window| window == record.as_bytes())?;
    let [page, after @ ..] = &start[at + record.len()..] else { return Some(true) };
    if !after.starts_with(b"CREATE") {
        return Some(true);
    }
    Some(match start.get(usize::from(*page).saturating_sub(1) * page_size..) {
        Some([LEAF_PAGE, _, _, 0, 0, ..]) => false,
        // The page lies beyond the sample, or has not been written yet.
        None | Some([]) => start.len() as u64 >= SAMPLE_BYTES,
        Some(_) => true,
    })
}
