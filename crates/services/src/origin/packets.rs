//! git's pkt-line framing: four hexadecimal digits of length, then the content.

pub const FLUSH: &str = "0000";
pub const DELIMITER: &str = "0001";

pub fn packet(content: &str) -> String {
    format!("{:04x}{content}", content.len() + 4)
}

pub fn line(text: &str) -> String {
    packet(&format!("{text}\n"))
}

/// Reads lines of text up to a flush packet. Delimiters are passed over.
pub struct Lines<'a> {
    pub rest: &'a [u8],
    pub is_flushed: bool,
}

impl<'a> Lines<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, is_flushed: false }
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        while !self.is_flushed {
            let length = usize::from_str_radix(str::from_utf8(self.rest.get(..4)?).ok()?, 16).ok()?;
            let (packet, rest) = self.rest.split_at_checked(length.max(4))?;
            let text = str::from_utf8(&packet[4..]).ok()?;
            (self.rest, self.is_flushed) = (rest, length == 0);
            if length > 4 {
                return Some(text.trim_end_matches('\n'));
            }
        }
        None
    }
}
