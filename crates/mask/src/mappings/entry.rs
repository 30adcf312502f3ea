//! Entries as the journal and the runs pack them: the id, the value's length in four little-endian bytes, and the value.

use redb::Error;

/// The start of a keyed digest.
pub type Id = [u8; 16];

pub const SHARDS: u8 = 16;
pub const OVERHEAD: usize = size_of::<Id>() + size_of::<u32>();

pub fn shard_of(id: &Id) -> u8 {
    id[0] / (u8::MAX / SHARDS + 1)
}

/// The first and the second half. Each is as good as a hash.
pub fn halves(id: &Id) -> (u64, u64) {
    let id = u128::from_be_bytes(*id);
    ((id >> 64) as u64, id as u64)
}

pub fn pack(id: &Id, value: &[u8], out: &mut Vec<u8>) {
    for part in [id, &(value.len() as u32).to_le_bytes()[..], value] {
        out.extend_from_slice(part);
    }
}

/// The first of some packed entries.
pub fn first(packed: &[u8]) -> Option<(&Id, &[u8])> {
    let (id, rest) = packed.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    Some((id, rest.get(..u32::from_le_bytes(*length) as usize)?))
}

/// Ends with an error at an entry that is cut short.
pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = Result<(&Id, &[u8]), Error>> {
    std::iter::from_fn(move || {
        let entry = (!packed.is_empty()).then(|| first(packed))?;
        packed = entry.map_or(&[], |(_, value)| &packed[OVERHEAD + value.len()..]);
        Some(entry.ok_or_else(|| Error::Corrupted(String::new())))
    })
}
