//! Splits a command line into simple commands, minding quotes, substitutions and here-documents.

use std::mem::take;

const DEEPEST: usize = 16;
/// Stands in a word for what a substitution prints.
const SUBSTITUTED: &str = "$_";

#[derive(Default)]
pub(super) struct Simple {
    pub words: Vec<String>,
    /// What it is redirected from or to.
    pub files: Vec<String>,
    /// Its here-documents and here-strings.
    pub input: String,
    /// The later command that it is piped into.
    pub pipe: Option<usize>,
}

/// `None` for a line that this reading cannot follow.
pub(super) fn parse(line: &str) -> Option<Vec<Simple>> {
    let mut reader = Reader { rest: line, found: Vec::new(), announced: Vec::new(), depth: 0 };
    reader.list(None)?;
    reader.announced.is_empty().then_some(reader.found)
}

struct Reader<'a> {
    rest: &'a str,
    found: Vec<Simple>,
    /// These start on the next line.
    announced: Vec<HereDocument>,
    depth: usize,
}

struct HereDocument {
    command: usize,
    end: String,
    expands: bool,
}

impl Reader<'_> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).inspect(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }

    fn begin(&mut self) -> usize {
        self.found.push(Simple::default());
        self.found.len() - 1
    }

    /// Reads commands up to `closer`, or to the end.
    fn list(&mut self, closer: Option<&str>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= DEEPEST)?;
        let mut at = self.begin();
        while !closer.map_or(self.rest.is_empty(), |closer| self.eat(closer)) {
            if self.eat(" ") || self.eat("\t") || self.eat("\\\n") {
            } else if self.rest.starts_with('#') {
                self.rest = self.rest.trim_start_matches(|c| c != '\n');
            } else if self.eat("\n") {
                self.here_documents()?;
                if !self.found[at].words.is_empty() {
                    at = self.begin();
                }
            } else if self.eat("(") || self.eat("<(") || self.eat(">(") {
                self.list(Some(")"))?;
            } else if self.rest.starts_with(['<', '>']) || self.rest.starts_with("&>") {
                self.redirection(at, closer)?;
            } else if ["||", ";", "&", ")"].iter().any(|separator| self.eat(separator)) {
                at = self.begin();
            } else if self.eat("|&") || self.eat("|") {
                let next = self.begin();
                self.found[at].pipe = Some(next);
                at = next;
            } else {
                let word = self.word(closer)?;
                let is_descriptor = self.rest.starts_with(['<', '>']) && word.parse::<u8>().is_ok();
                self.found[at].words.extend((!is_descriptor).then_some(word));
            }
        }
        self.depth -= 1;
        Some(())
    }

    fn redirection(&mut self, command: usize, closer: Option<&str>) -> Option<()> {
        let operators = ["<<<", "<<-", "<<", "&>>", "&>", ">>", ">&", "<&", ">|", "<>", "<", ">"];
        let operator = operators.into_iter().find(|operator| self.eat(operator))?;
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        if self.rest.starts_with("<(") || self.rest.starts_with(">(") {
            return Some(());
        }
        let before = self.rest;
        let word = self.word(closer)?;
        match operator {
            "<<<" => self.found[command].input += &(word + "\n"),
            "<<" | "<<-" => {
                let is_bare = before.len() - self.rest.len() == word.len();
                self.announced.push(HereDocument { command, end: word, expands: is_bare });
            }
            _ => self.found[command].files.push(word),
        }
        Some(())
    }

    fn here_documents(&mut self) -> Option<()> {
        for HereDocument { command, end, expands } in take(&mut self.announced) {
            let (whole, mut length) = (self.rest, 0);
            let last = whole.split_inclusive('\n').find(|line| {
                length += line.len();
                line.trim_matches(['\t', '\n']) == end
            })?;
            self.rest = &whole[..length - last.len()];
            let body = if expands { self.expanded(None)? } else { self.rest.to_owned() };
            self.found[command].input += &body;
            self.rest = &whole[length..];
        }
        Some(())
    }

    fn word(&mut self, closer: Option<&str>) -> Option<String> {
        let ends = |c: char| " \t\n;|&()<>".contains(c) || (c == '`' && closer == Some("`"));
        let (mut word, length) = (String::new(), self.rest.len());
        while self.rest.starts_with(|c| !ends(c)) {
            if self.eat("'") {
                let (quoted, rest) = self.rest.split_once('\'')?;
                word += quoted;
                self.rest = rest;
            } else if self.eat("$'") {
                while !self.eat("'") {
                    self.eat("\\");
                    word.push(self.next()?);
                }
            } else if self.eat("\"") {
                word += &self.expanded(Some("\""))?;
            } else {
                self.piece(&mut word)?;
            }
        }
        (self.rest.len() < length).then_some(word)
    }

    /// Reads text in which only substitutions and backslashes mean something.
    fn expanded(&mut self, closer: Option<&str>) -> Option<String> {
        let mut text = String::new();
        while !closer.map_or(self.rest.is_empty(), |closer| self.eat(closer)) {
            self.piece(&mut text)?;
        }
        Some(text)
    }

    fn piece(&mut self, text: &mut String) -> Option<()> {
        if let Some((_, closer)) = [("$(", ")"), ("`", "`")].iter().find(|(opener, _)| self.eat(opener)) {
            self.list(Some(closer))?;
            *text += SUBSTITUTED;
        } else if !self.eat("\\\n") {
            self.eat("\\");
            text.push(self.next()?);
        }
        Some(())
    }
}
