//! What the store holds: keyed digests, and encrypted keys. Each kind of entry has a byte that begins its keys.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walmask_core::event::ColumnNumber;
use walmask_mask::{Keyring, Sealer};
use walmask_sdk::Key;

use super::store::{Stored, damaged};

/// By OID, a table's state. The bare byte has the last generation.
pub const TABLE: u8 = b't';
/// By generation, one that a backfill has replaced, and whose rows are yet to be swept.
pub const FORMER: u8 = b'f';
/// By [`RowId`], a [`Member`].
pub const MEMBER: u8 = b'm';
/// A key's digest and a member that has it.
pub const KEY: u8 = b'k';
/// A key's digest and a member that refers to it.
pub const EDGE: u8 = b'e';
/// The digests of keys whose members have left. Those that refer to them leave before the next change.
pub const ORPHANED: u8 = b'o';
/// The same for keys that were deleted or changed. Their transaction may yet mend the references.
pub const VANISHED: u8 = b'v';
/// Like [`MEMBER`], for rows that have left. The sink gets their deletes as their transaction ends.
pub const LEAVING: u8 = b'l';
/// The same for rows that may have gone out after the sink's last commit.
pub const IN_DOUBT: u8 = b'd';
/// See [`super::output::Output::repeats_until`].
pub const REPEATS: u8 = b'r';
/// By age, what must be read from the source.
pub const WORK: u8 = b'w';

pub type Digest = [u8; 16];
/// Counts a table's backfills. With each, its members start afresh.
pub type Generation = u32;
/// Raw values, by column.
pub type Cells = Vec<(ColumnNumber, Option<String>)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowId {
    pub generation: Generation,
    /// Of its table and key.
    pub digest: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    /// The keys that it refers to, and those that it has.
    pub parents: Vec<Digest>,
    pub keys: Vec<Digest>,
    /// The [`Cells`] that its delete needs, encrypted, and their digest unless they are only its key.
    pub sealed: Vec<u8>,
    pub more: Option<Digest>,
}

impl RowId {
    pub fn under(self, prefix: &[u8]) -> Vec<u8> {
        [prefix, &self.generation.to_be_bytes(), &self.digest].concat()
    }

    /// From the end of an entry's key.
    pub fn of(key: &[u8]) -> Stored<Self> {
        let (rest, digest) = key.split_last_chunk().ok_or_else(damaged)?;
        Ok(Self {
            generation: Generation::from_be_bytes(*rest.last_chunk().ok_or_else(damaged)?),
            digest: *digest,
        })
    }
}

pub fn by_digest(kind: u8, digest: &Digest) -> [u8; 17] {
    let mut key = [kind; 17];
    key[1..].copy_from_slice(digest);
    key
}

pub fn by_number(kind: u8, number: u32) -> Vec<u8> {
    [&[kind][..], &number.to_be_bytes()].concat()
}

pub fn encode(value: &impl Serialize) -> Stored<Vec<u8>> {
    postcard::to_allocvec(value).map_err(|_| damaged())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Stored<T> {
    postcard::from_bytes(bytes).map_err(|_| damaged())
}

/// Derived from the sink's masking key. The store's name keeps two stores from being compared.
pub struct Secrets {
    digests: Key,
    sealer: Sealer,
}

/// Values are padded to a multiple of this, so that their length hardly shows.
const BLOCK: usize = 32;
const CONTEXT: &str = "\0subset";

impl Secrets {
    pub fn new(keyring: &Keyring, store: &str) -> Option<Self> {
        Some(Self { digests: keyring.labelled(&format!("{CONTEXT} {store}")), sealer: keyring.sealer()? })
    }

    #[inline]
    pub fn digest(&self, bytes: &[u8]) -> Digest {
        let mut digest = Digest::default();
        digest.copy_from_slice(&self.digests.digest(bytes)[..size_of::<Digest>()]);
        digest
    }

    pub fn seal(&self, value: &impl Serialize) -> Stored<Vec<u8>> {
        let mut bytes = encode(value)?;
        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        self.sealer
            .seal(bytes, CONTEXT)
            .ok_or_else(|| std::io::Error::other("the system has no random bytes").into())
    }

    /// Gives `None` for what another key has sealed.
    pub fn open<T: DeserializeOwned>(&self, mut sealed: Vec<u8>) -> Option<T> {
        decode(self.sealer.open(&mut sealed, CONTEXT)?).ok()
    }
}
