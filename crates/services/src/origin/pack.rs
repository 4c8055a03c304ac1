//! Reads the objects in a pushed pack, which has to hold the base of each of its deltas.

use std::collections::HashMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::ZlibDecoder;

const MOST_BYTES: usize = 1 << 30;
const MOST_OBJECTS: u32 = 1_000_000;
const ID_BYTES: usize = 20;

pub struct Object {
    pub id: String,
    pub kind: &'static str,
    pub content: Vec<u8>,
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes.split_off(..count).context("it is cut short")
}

fn byte(bytes: &mut &[u8]) -> Result<usize> {
    Ok(take(bytes, 1)?[0].into())
}

/// Seven bits a byte, the lowest first.
fn number(bytes: &mut &[u8]) -> Result<usize> {
    let mut number = 0;
    for shift in (0..35).step_by(7) {
        let next = byte(bytes)?;
        number |= (next & 0x7f) << shift;
        if next < 0x80 {
            return Ok(number);
        }
    }
    bail!("a size is too large")
}

/// How far back a delta's base lies.
fn distance(bytes: &mut &[u8]) -> Result<usize> {
    let mut next = byte(bytes)?;
    let mut distance = next & 0x7f;
    while next >= 0x80 {
        ensure!(distance < MOST_BYTES, "a delta's base is too far away");
        next = byte(bytes)?;
        distance = (distance + 1) << 7 | next & 0x7f;
    }
    Ok(distance)
}

fn patched(base: &[u8], mut delta: &[u8], room: usize) -> Result<Vec<u8>> {
    let delta = &mut delta;
    let (_, size) = (number(delta)?, number(delta)?);
    ensure!(size <= room, "it unpacks to more than {} GiB", MOST_BYTES >> 30);
    let mut content = Vec::new();
    while !delta.is_empty() && content.len() <= size {
        let step = byte(delta)?;
        if step < 0x80 {
            content.extend(take(delta, step)?);
            continue;
        }
        // Each low bit says whether one byte of the offset, and then of the length, follows.
        let mut field = |first: usize, count: usize| {
            (0..count)
                .filter(|place| step >> (first + place) & 1 == 1)
                .map(|place| Ok(byte(delta)? << (8 * place)))
                .sum::<Result<usize>>()
        };
        let (offset, length) = (field(0, 4)?, field(4, 3)?);
        content.extend(
            base.get(offset..offset + if length == 0 { 0x10000 } else { length })
                .context("a delta is damaged")?,
        );
    }
    ensure!(content.len() == size, "a delta is damaged");
    Ok(content)
}

pub fn objects(pack: &[u8]) -> Result<Vec<Object>> {
    let rest = &mut { pack };
    ensure!(take(rest, 8)? == b"PACK\0\0\0\x02", "it is no pack");
    let count = u32::from_be_bytes(take(rest, 4)?.try_into()?);
    ensure!(count <= MOST_OBJECTS, "it has more than {MOST_OBJECTS} objects");
    let (mut objects, mut by_offset, mut room) = (Vec::<Object>::new(), HashMap::new(), MOST_BYTES);
    for place in 0..count as usize {
        let (offset, first) = (pack.len() - rest.len(), byte(rest)?);
        let size = first & 0xf | if first < 0x80 { 0 } else { number(rest)? << 4 };
        let (kind, base) = match first >> 4 & 7 {
            code @ 1..=4 => (["commit", "tree", "blob", "tag"][code - 1], None),
            6 => {
                let base: &Object = &objects
                    [*by_offset.get(&offset.wrapping_sub(distance(rest)?)).context("a delta has no base")?];
                (base.kind, Some(&base.content))
            }
            _ => bail!("an object is of a kind that was not offered"),
        };
        ensure!(size <= room, "it unpacks to more than {} GiB", MOST_BYTES >> 30);
        let mut content = Vec::new();
        ZlibDecoder::new(&mut *rest).take(size as u64 + 1).read_to_end(&mut content)?;
        ensure!(content.len() == size, "an object is damaged");
        let content = base.map(|base| patched(base, &content, room)).transpose()?.unwrap_or(content);
        room -= content.len();
        let mut hasher = gix_hash::hasher(gix_hash::Kind::Sha1);
        hasher.update(format!("{kind} {}\0", content.len()).as_bytes());
        hasher.update(&content);
        by_offset.insert(offset, place);
        objects.push(Object { id: hasher.try_finalize()?.to_string(), kind, content });
    }
    ensure!(rest.len() == ID_BYTES, "more follows its objects");
    Ok(objects)
}
