//! One JSON value a line: the form of every conversation between our processes.

use std::io::{BufRead, Write};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn send(mut writer: impl Write, message: &impl Serialize) -> Result<()> {
    writer.write_all(&encode(message)?)?;
    Ok(writer.flush()?)
}

/// None once the other side has closed.
pub fn receive<T: DeserializeOwned>(reader: &mut impl BufRead) -> Result<Option<T>> {
    let mut line = String::new();
    Ok(if reader.read_line(&mut line)? == 0 { None } else { Some(serde_json::from_str(&line)?) })
}
