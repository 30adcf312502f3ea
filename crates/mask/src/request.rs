use std::hash::{Hash, Hasher};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use walmask_sdk::{ColumnType, Declarations, Key};

/// What a mask is bound to. Columns with equal requests share a binding.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub plugin: Option<String>,
    pub mask: String,
    pub label: String,
    pub options: String,
    pub inputs: Vec<ColumnType>,
    pub outputs: Vec<ColumnType>,
}

/// Stands for a request in each batch, since options may have megabytes. It is not stable between builds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestDigest([u8; 32]);

impl Request {
    pub fn digest(&self) -> RequestDigest {
        let mut hasher = Sha256Hasher(Sha256::new());
        self.hash(&mut hasher);
        RequestDigest(hasher.0.finalize().into())
    }
}

/// Lets the derived `Hash` feed the digest, so that no field is left out.
struct Sha256Hasher(Sha256);

impl Hasher for Sha256Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize().iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
    }
}

/// A request that its mask has accepted, with the key to run it under.
#[derive(Clone, Copy)]
pub struct BoundRequest<'a> {
    pub request: &'a Request,
    pub digest: &'a RequestDigest,
    pub declarations: &'a Declarations,
    pub key: &'a Arc<Key>,
}
