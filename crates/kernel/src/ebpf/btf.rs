//! Looks names up in the running kernel's BTF.
//!
//! aya keeps structure members to itself, and general parsers build every one of some 100,000
//! types. This only indexes where each starts.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const FUNCTION: u32 = 12;

pub struct Btf {
    /// The whole file.
    words: Vec<u32>,
    /// In bytes.
    strings: Range<usize>,
    /// Index into `words`, by type id. Id 0 is `void`, and has no record.
    starts: Vec<usize>,
    /// Structures and the functions that take security programs, by kind and name.
    named: HashMap<(u32, Vec<u8>), u32>,
}

impl Btf {
    pub fn of_running_kernel() -> Result<Self> {
        let file =
            File::open("/sys/kernel/btf/vmlinux").context("the kernel has no BTF (CONFIG_DEBUG_INFO_BTF)")?;
        Self::read(&file, file.metadata()?.len() as usize).context("cannot parse the kernel's BTF")
    }

    fn read(mut source: impl Read, length: usize) -> Result<Self> {
        let mut words = vec![0u32; length.div_ceil(4)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..length];
        source.read_exact(bytes)?;
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "wrong magic number");
        let [_, body, types, types_length, strings, strings_length] =
            words.first_chunk().context("no header")?.map(|word| word as usize);
        let section = |start: usize, size: usize| {
            Some(body + start..body + start + size)
                .filter(|section| section.end <= length)
                .context("cut short")
        };
        let (types, strings) = (section(types, types_length)?, section(strings, strings_length)?);
        let mut btf = Self { words, strings, starts: vec![0], named: HashMap::new() };
        let (mut start, end) = (types.start / 4, types.end / 4);
        while start + 3 <= end {
            let id = btf.starts.len() as u32;
            btf.starts.push(start);
            let ((kind, count), name) = (btf.kind_and_count(id), btf.words[start]);
            let takes_programs =
                |name: &[u8]| name.starts_with(b"security_") || name.starts_with(b"bpf_lsm_");
            if kind == STRUCT || kind == FUNCTION && takes_programs(btf.strings_from(name)) {
                btf.named.entry((kind, btf.string(name).to_vec())).or_insert(id);
            }
            start += 3 + trailing_words(kind, count)?;
        }
        ensure!(start == end, "the last type is cut short");
        Ok(btf)
    }

    /// An id that no type has gives `void`.
    fn record(&self, id: u32) -> &[u32] {
        self.starts.get(id as usize).filter(|_| id != 0).map_or(&[0; 3], |&start| &self.words[start..])
    }

    fn kind_and_count(&self, id: u32) -> (u32, usize) {
        let info = self.record(id)[1];
        (info >> 24 & 0x1f, (info & 0xffff) as usize)
    }

    fn strings_from(&self, offset: u32) -> &[u8] {
        bytemuck::cast_slice(&self.words)[self.strings.clone()].get(offset as usize..).unwrap_or_default()
    }

    fn string(&self, offset: u32) -> &[u8] {
        self.strings_from(offset).split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// The id of a `security_*` or `bpf_lsm_*` function, and how many arguments it takes.
    pub fn function(&self, name: &str) -> Option<(u32, usize)> {
        let id = *self.named.get(&(FUNCTION, name.into()))?;
        Some((id, self.kind_and_count(self.record(id)[2]).1))
    }

    /// The byte offset of a path from `FIELD_PATHS`.
    pub fn offset(&self, spellings: &str) -> Result<u32> {
        let found = spellings.split('|').find_map(|path| {
            let mut names = path.split('.');
            let structure = *self.named.get(&(STRUCT, names.next()?.into()))?;
            names.try_fold((0, structure), |(offset, id), name| {
                self.member(id, name).map(|(inner, id)| (offset + inner, id))
            })
        });
        Ok(found.with_context(|| format!("this kernel has no {spellings}"))?.0)
    }

    /// The offset and type of a member, which may be inside an unnamed structure or union.
    fn member(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        let record = self.record(id);
        match self.kind_and_count(id) {
            (TYPEDEF | VOLATILE | CONST, _) => self.member(record[2], name),
            (STRUCT | UNION, count) => {
                record[3..][..3 * count].as_chunks().0.iter().find_map(|&[label, id, bits]| {
                    let offset = (bits & 0xff_ffff) / 8;
                    match self.string(label) {
                        b"" => self.member(id, name).map(|(inner, id)| (offset + inner, id)),
                        label => (label == name.as_bytes()).then_some((offset, id)),
                    }
                })
            }
            _ => None,
        }
    }
}

/// How many words follow a type's three-word head (Documentation/bpf/btf.rst).
fn trailing_words(kind: u32, count: usize) -> Result<usize> {
    Ok(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 1,
        3 => 3,
        6 | 13 => 2 * count,
        4 | 5 | 15 | 19 => 3 * count,
        _ => anyhow::bail!("unknown kind {kind}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_members_whose_place_is_fixed_by_the_abi() {
        let btf = Btf::of_running_kernel().unwrap();
        assert_eq!(btf.offset("sockaddr_in6.sin6_addr").unwrap(), 8);
        assert_eq!(btf.offset("sockaddr_in.sin_addr.s_addr").unwrap(), 4);
        // Inside an unnamed union on recent kernels.
        assert_eq!(btf.offset("iphdr.daddr").unwrap(), 16);
        assert_eq!(
            btf.offset("iphdr.nonesuch").unwrap_err().to_string(),
            "this kernel has no iphdr.nonesuch"
        );
    }

    /// The BTF of `struct s { int a; int b; }`.
    fn sample() -> Vec<u8> {
        let types = [0, 1 << 24, 4, 32, 1, STRUCT << 24 | 2, 8, 3, 1, 0, 5, 1, 32];
        let length = size_of_val(&types) as u32;
        let header = [u32::from(MAGIC), 24, 0, length, length, 7];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), b"\0s\0a\0b\0"].concat()
    }

    proptest::proptest! {
        #![proptest_config(taint_fuzz::seeded())]

        #[test]
        fn damage_is_an_error_and_never_a_crash(
            bytes in taint_fuzz::mutated(proptest::strategy::Just(sample()), &[b"\xff\xff", b"\x04", b"\0"])
        ) {
            let offset = Btf::read(&bytes[..], bytes.len()).and_then(|btf| btf.offset("s.b"));
            assert!(bytes != sample() || offset.unwrap() == 4);
        }
    }
}
