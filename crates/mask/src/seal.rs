//! Keeps raw values and masked rows in the state or a checkpoint, where only the masking key's owner can read them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use walmask_core::event::Batch;

use super::{Keyring, Masked, Masker};

/// Values are padded to a multiple of this, so that their length does not show.
const BLOCK: usize = 64;

/// For many values, since it derives its key once.
pub struct Sealer(LessSafeKey);

impl Sealer {
    /// `context` must be given again to open it. Gives `None` only if the system has no random bytes.
    pub fn seal(&self, mut bytes: Vec<u8>, context: &str) -> Option<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce).ok()?;
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut bytes)
            .ok()?;
        Some([&nonce[..], &bytes].concat())
    }

    pub fn open<'a>(&self, sealed: &'a mut [u8], context: &str) -> Option<&'a [u8]> {
        let (nonce, sealed) = sealed.split_first_chunk_mut()?;
        Some(self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), sealed).ok()?)
    }
}

impl Keyring {
    pub fn sealer(&self) -> Option<Sealer> {
        // No config can name this label, since its strings hold no NUL.
        let key = self.labelled("\0seal").digest(b"key");
        UnboundKey::new(&CHACHA20_POLY1305, &key).ok().map(LessSafeKey::new).map(Sealer)
    }

    /// `context` must be given again to open it. Gives `None` only if the system has no random bytes.
    pub fn seal(&self, value: &str, context: &str) -> Option<String> {
        let mut padded = value.as_bytes().to_vec();
        padded.resize((padded.len() + 1).next_multiple_of(BLOCK), 0);
        Some(BASE64_STANDARD.encode(self.seal_bytes(padded, context)?))
    }

    /// Gives `None` for what another key sealed, or what is damaged.
    pub fn open(&self, sealed: &str, context: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        Some(str::from_utf8(self.open_bytes(&mut bytes, context)?).ok()?.trim_end_matches('\0').to_owned())
    }

    /// Like [`Self::seal`], without padding.
    pub fn seal_bytes(&self, bytes: Vec<u8>, context: &str) -> Option<Vec<u8>> {
        self.sealer()?.seal(bytes, context)
    }

    pub fn open_bytes<'a>(&self, sealed: &'a mut [u8], context: &str) -> Option<&'a [u8]> {
        self.sealer()?.open(sealed, context)
    }
}

/// No other use of the key has such a context, so nothing raw can be opened as masked rows.
fn masked_context(context: &str) -> String {
    format!("\0masked {context}")
}

impl Masked {
    pub fn seal(&self, keyring: &Keyring, context: &str) -> Option<Vec<u8>> {
        keyring.seal_bytes(self.pack(&self.changes), &masked_context(context))
    }
}

impl Masker {
    /// Opens what [`Masked::seal`] made of this masker's rows.
    pub fn unseal(&self, keyring: &Keyring, sealed: &mut [u8], context: &str) -> Option<Masked> {
        let batch =
            Batch::unpack(self.output.clone(), keyring.open_bytes(sealed, &masked_context(context))?)?;
        Some(Masked { batch, rule_names: self.rule_names.clone() })
    }
}
