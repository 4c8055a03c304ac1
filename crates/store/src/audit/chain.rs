//! One hash chain, in numbered segments of which the oldest are dropped.
//!
//! A line is a JSON object whose last member is `hash`: the SHA-256 of the previous hash followed by
//! the line up to that member. A separate file anchors both ends, so a cut is noticed at either.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use taint_system::text::digest;
use taint_wire::audit::Verification;

const SEGMENT_BYTES: u64 = 2 << 20;
const HASH_MEMBER: &str = r#","hash":""#;
/// The anchor is padded to this, so that one write replaces it, even on a full disk.
const ANCHOR_BYTES: usize = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Anchor {
    first_segment: u64,
    /// Of the last record that was dropped.
    hash_before: String,
    last_segment: u64,
    last_seq: u64,
    last_hash: String,
}

pub struct Chain {
    /// The path of its files, less their endings.
    stem: PathBuf,
    most_segments: u64,
    anchor: Anchor,
    anchor_file: File,
    segment: File,
}

fn segment_path(stem: &Path, number: u64) -> PathBuf {
    stem.with_extension(format!("{number:06}.jsonl"))
}

fn open_segment(stem: &Path, number: u64) -> Result<File> {
    let path = segment_path(stem, number);
    File::options()
        .append(true)
        .create(true)
        .open(&path)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// A line's hashed part, and the hash that it claims.
fn split(line: &str) -> Option<(&str, &str)> {
    line.strip_suffix("\"}")?.rsplit_once(HASH_MEMBER)
}

fn link(previous: &str, body: &str) -> String {
    digest([previous, body].concat())
}

impl Chain {
    pub fn open(folder: &Path, name: &str, most_segments: u64) -> Result<Self> {
        let stem = folder.join(name);
        let anchor_path = stem.with_extension("anchor");
        // A lost anchor starts a chain that verification shows not to fit the records before it.
        let anchor: Anchor = fs::read(&anchor_path)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        let anchor_file = File::options().write(true).create(true).truncate(false).open(anchor_path)?;
        let mut chain = Self {
            segment: open_segment(&stem, anchor.last_segment)?,
            stem,
            most_segments,
            anchor,
            anchor_file,
        };
        chain.recover()?;
        Ok(chain)
    }

    /// Takes in a record whose writer died before it could move the anchor.
    fn recover(&mut self) -> Result<()> {
        let bytes = fs::read(segment_path(&self.stem, self.anchor.last_segment))?;
        if bytes.last().is_some_and(|&last| last != b'\n') {
            self.segment.write_all(b"\n")?;
        }
        if let Some(line) = String::from_utf8_lossy(&bytes).lines().next_back()
            && let Some((body, hash)) = split(line)
            && link(&self.anchor.last_hash, body) == hash
        {
            self.anchor.last_seq =
                serde_json::from_str::<serde_json::Value>(line)?["seq"].as_u64().unwrap_or_default();
            self.anchor.last_hash = hash.into();
        }
        Ok(())
    }

    pub fn last_seq(&self) -> u64 {
        self.anchor.last_seq
    }

    pub fn append(&mut self, seq: u64, record: &impl Serialize) -> Result<()> {
        let mut length = self.segment.metadata()?.len();
        if length >= SEGMENT_BYTES {
            self.rotate()?;
            length = 0;
        }
        let object = taint_system::text::json(record)?;
        let body = object.strip_suffix('}').context("a record is an object")?;
        let hash = link(&self.anchor.last_hash, body);
        if let Err(error) = self.segment.write_all(format!("{body}{HASH_MEMBER}{hash}\"}}\n").as_bytes()) {
            self.segment.set_len(length)?;
            return Err(error.into());
        }
        (self.anchor.last_seq, self.anchor.last_hash) = (seq, hash);
        self.save_anchor()
    }

    fn rotate(&mut self) -> Result<()> {
        self.segment = open_segment(&self.stem, self.anchor.last_segment + 1)?;
        self.anchor.last_segment += 1;
        let oldest = segment_path(&self.stem, self.anchor.first_segment);
        if self.anchor.last_segment - self.anchor.first_segment < self.most_segments {
            return self.save_anchor();
        }
        let lines = fs::read_to_string(&oldest).unwrap_or_default();
        self.anchor.hash_before = lines.lines().next_back().and_then(split).unwrap_or_default().1.into();
        self.anchor.first_segment += 1;
        self.save_anchor()?;
        let _ = fs::remove_file(oldest);
        Ok(())
    }

    fn save_anchor(&self) -> Result<()> {
        let text = format!("{:ANCHOR_BYTES$}", serde_json::to_string(&self.anchor)?);
        Ok(self.anchor_file.write_all_at(text.as_bytes(), 0)?)
    }

    /// The chain as it is now, to be read while more is written.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let paths = (self.anchor.first_segment..=self.anchor.last_segment)
            .map(|number| segment_path(&self.stem, number));
        let open = |path: &Path| {
            File::open(path).and_then(|file| file.metadata().map(|metadata| file.take(metadata.len()))).ok()
        };
        let name = self.stem.file_name().unwrap_or_default().display().to_string();
        Ok(Snapshot {
            name,
            anchor: self.anchor.clone(),
            segments: paths.map(|path| (open(&path), path)).collect(),
        })
    }
}

pub struct Snapshot {
    name: String,
    anchor: Anchor,
    segments: Vec<(Option<std::io::Take<File>>, PathBuf)>,
}

fn read_lines(segment: Option<impl Read>) -> Vec<String> {
    let mut bytes = Vec::new();
    let _ = segment.map(|mut segment| segment.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).split_terminator('\n').map(str::to_owned).collect()
}

impl Snapshot {
    pub fn newest_first(self) -> impl Iterator<Item = String> {
        self.segments.into_iter().rev().flat_map(|(segment, _)| read_lines(segment).into_iter().rev())
    }

    pub fn verify(self) -> Verification {
        let (mut previous, mut records, mut faults) = (self.anchor.hash_before, 0, Vec::new());
        for (segment, path) in self.segments {
            if segment.is_none() {
                faults.push(format!("{} is missing", path.display()));
            }
            for (index, line) in read_lines(segment).iter().enumerate() {
                let (body, hash) = split(line).unwrap_or_default();
                if link(&previous, body) != hash {
                    faults.push(format!(
                        "{}:{}: this record was edited or moved, or one before it was removed",
                        path.display(),
                        index + 1
                    ));
                }
                (previous, records) = (hash.into(), records + 1);
            }
        }
        if previous != self.anchor.last_hash {
            faults.push(format!(
                "the {} log does not end with record {}: its tail was cut off or replaced",
                self.name, self.anchor.last_seq
            ));
        }
        Verification { chain: self.name, records, last_hash: previous, faults }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults_after(tamper: impl Fn(&mut Vec<String>)) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let mut chain = Chain::open(folder.path(), "test", 4).unwrap();
        (1..=5).for_each(|seq| chain.append(seq, &json!({"seq": seq, "label": "secret"})).unwrap());
        let path = segment_path(&chain.stem, 0);
        let mut lines = read_lines(File::open(&path).ok());
        tamper(&mut lines);
        fs::write(path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        Chain::open(folder.path(), "test", 4).unwrap().snapshot().unwrap().verify().faults
    }

    #[test]
    fn every_kind_of_tampering_is_found() {
        assert_eq!(faults_after(|_| ()), [""; 0]);
        assert!(faults_after(|lines| lines[1] = lines[1].replace("secret", "public"))[0].contains(":2: "));
        assert!(faults_after(|lines| _ = lines.remove(0))[0].contains(":1: "));
        assert!(faults_after(|lines| _ = lines.remove(2))[0].contains(":3: "));
        assert!(faults_after(|lines| lines.swap(2, 3))[0].contains(":3: "));
        assert!(faults_after(|lines| _ = lines.pop())[0].contains("tail was cut off"));
        assert!(faults_after(Vec::clear)[0].contains("tail was cut off"));
    }

    #[test]
    fn size_is_bounded_and_what_is_left_verifies() {
        let folder = tempfile::tempdir().unwrap();
        let mut chain = Chain::open(folder.path(), "test", 2).unwrap();
        (1..=7)
            .for_each(|seq| chain.append(seq, &json!({"seq": seq, "padding": "x".repeat(1 << 20)})).unwrap());
        let verification = chain.snapshot().unwrap().verify();
        assert_eq!((verification.records, verification.faults.len()), (3, 0));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    }

    #[test]
    fn a_record_written_just_before_a_crash_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let mut chain = Chain::open(folder.path(), "test", 2).unwrap();
        chain.append(1, &json!({"seq": 1})).unwrap();
        let anchor = fs::read(folder.path().join("test.anchor")).unwrap();
        chain.append(2, &json!({"seq": 2})).unwrap();
        fs::write(folder.path().join("test.anchor"), anchor).unwrap();
        let chain = Chain::open(folder.path(), "test", 2).unwrap();
        assert_eq!((chain.last_seq(), chain.snapshot().unwrap().verify().faults.len()), (2, 0));
    }
}
