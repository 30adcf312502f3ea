//! The raw keys of the tables of which a subset has few rows, so that the source can look up their children.

use std::collections::HashMap;

use walmask_core::diagnostic::Result;
use walmask_mask::Keyring;
use walmask_postgres::source::key_order::Key;

use super::scope::KeyId;
use super::scratch::{Sealed, SealedParts};

/// One statement takes up to this many keys, and about this many bytes of them.
const CHUNK_KEYS: u64 = 50_000;
const CHUNK_BYTES: usize = 2 << 20;

pub struct KeyLists {
    parts: SealedParts,
    lists: HashMap<KeyId, KeyList>,
}

/// It has each key of the subset once. In a cycle it may also have some that are not in it.
#[derive(Default)]
pub struct KeyList {
    pub chunks: Vec<Sealed>,
    keys: u64,
    /// How many it may have.
    most: u64,
    columns: usize,
}

pub struct ListWriter {
    list: KeyList,
    /// Each value ends with a NUL.
    chunk: Vec<u8>,
}

impl ListWriter {
    /// A list that gets more than `most` keys is given up.
    pub fn new(most: u64) -> Self {
        Self { list: KeyList { most, ..KeyList::default() }, chunk: Vec::new() }
    }
}

impl KeyList {
    /// The lower, the more of its table it leaves out.
    pub fn share(&self) -> f64 {
        self.keys as f64 / self.most.max(1) as f64
    }
}

impl KeyLists {
    pub fn new(keyring: &Keyring) -> Self {
        Self { parts: SealedParts::new(keyring), lists: HashMap::new() }
    }

    pub fn push(
        &mut self,
        ListWriter { list, chunk }: &mut ListWriter,
        key: impl FnOnce() -> Key,
    ) -> Result<()> {
        list.keys += 1;
        if list.keys > list.most {
            return Ok(());
        }
        let key = key();
        list.columns = key.len();
        key.iter().for_each(|value| chunk.extend(value.bytes().chain([0])));
        if list.keys.is_multiple_of(CHUNK_KEYS) || chunk.len() >= CHUNK_BYTES {
            list.chunks.push(self.parts.add(std::mem::take(chunk))?);
        }
        Ok(())
    }

    pub fn finish(&mut self, key: KeyId, ListWriter { mut list, chunk }: ListWriter) -> Result<()> {
        if list.keys <= list.most {
            list.chunks.extend((!chunk.is_empty()).then(|| self.parts.add(chunk)).transpose()?);
            self.lists.insert(key, list);
        }
        Ok(())
    }

    pub fn get(&self, key: KeyId) -> Option<&KeyList> {
        self.lists.get(&key)
    }

    pub fn read(&self, key: KeyId, chunk: Sealed) -> Result<Vec<Key>> {
        self.parts.open(chunk, |bytes| {
            let values: Vec<_> = str::from_utf8(bytes).ok()?.split_terminator('\0').collect();
            let keys = values.chunks(self.get(key)?.columns);
            Some(keys.map(|key| key.iter().map(|&value| value.to_owned()).collect()).collect())
        })
    }
}
