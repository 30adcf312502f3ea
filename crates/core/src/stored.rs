//! The versioned JSON in which state, checkpoints and manifests are stored.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A JSON file with a `format_version` beside its content.
pub trait Stored: Serialize + DeserializeOwned {
    const FORMAT_VERSION: u32;

    /// Turns the content of this earlier version into that of the next.
    fn migrate(_version: u32, _content: &mut Value) {}
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    format_version: u32,
    #[serde(flatten)]
    content: &'a T,
}

pub fn decode<T: Stored>(bytes: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format_version: u32,
    }
    let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
    let damaged = |error: serde_json::Error| invalid(format!("it is damaged at line {}", error.line()));
    let version = serde_json::from_slice::<Header>(bytes).map_err(damaged)?.format_version;
    if version == T::FORMAT_VERSION {
        return serde_json::from_slice(bytes).map_err(damaged);
    }
    if !(1..T::FORMAT_VERSION).contains(&version) {
        return Err(invalid(format!("it has format version {version}, which only a newer walmask reads")));
    }
    let mut content = serde_json::from_slice(bytes).map_err(damaged)?;
    (version..T::FORMAT_VERSION).for_each(|version| T::migrate(version, &mut content));
    serde_json::from_value(content).map_err(|_| invalid("it is damaged".to_owned()))
}

pub fn encode<T: Stored>(content: &T) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write(content, &mut bytes).map(|()| bytes)
}

/// On one line, with its line break.
pub fn encode_line<T: Stored>(content: &T) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Versioned { format_version: T::FORMAT_VERSION, content })?;
    line.push(b'\n');
    Ok(line)
}

pub fn write<T: Stored>(content: &T, mut out: impl io::Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, &Versioned { format_version: T::FORMAT_VERSION, content })?;
    out.write_all(b"\n").and_then(|()| out.flush())
}
