use std::io::{self, Cursor, Read};

const CHUNK_BYTES: u64 = 64 << 10;

/// Gives UTF-16 as UTF-8, and anything else as it is, without a byte order mark.
pub fn utf8(mut input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let (little, big): (Unit, Unit) = (u16::from_le_bytes, u16::from_be_bytes);
    let (mark, unit) = match start[..] {
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(little)),
        [0xfe, 0xff, ..] => (2, Some(big)),
        [1..=127, 0, 1..=127, 0] => (0, Some(little)),
        [0, 1..=127, 0, 1..=127] => (0, Some(big)),
        _ => (0, None),
    };
    let input = Cursor::new(start.split_off(mark)).chain(input);
    Ok(match unit {
        Some(unit) => Box::new(Utf16 { input, unit, held: None, decoded: Cursor::default() }),
        None => Box::new(input),
    })
}

type Unit = fn([u8; 2]) -> u16;

struct Utf16<R> {
    input: R,
    unit: Unit,
    /// The first half of a pair that a chunk ended in.
    held: Option<u16>,
    decoded: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            let mut chunk = Vec::new();
            self.input.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
            let units = chunk.as_chunks().0.iter().copied().map(self.unit);
            let mut units: Vec<_> = self.held.into_iter().chain(units).collect();
            self.held = units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_of_units_survives_the_end_of_a_chunk() {
        let text = format!("id,{}", "🦀".repeat(CHUNK_BYTES as usize));
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert!(io::read_to_string(utf8(Cursor::new(bytes)).unwrap()).unwrap() == text);
    }
}
