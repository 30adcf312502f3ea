use std::cell::OnceCell;

use crate::{ColumnView, Digest, Key};

/// The row that a mask is working on.
pub struct Row<'a> {
    pub(crate) batch: &'a Batch<'a>,
    pub(crate) index: usize,
}

pub(crate) struct Batch<'a> {
    inputs: &'a [ColumnView<'a>],
    key: &'a Key,
    /// Each input is digested whole on first use, so the host is called once a batch, not once a value.
    digests: Vec<OnceCell<Vec<Digest>>>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(inputs: &'a [ColumnView<'a>], key: &'a Key) -> Self {
        Self { inputs, key, digests: vec![OnceCell::new(); inputs.len()] }
    }
}

impl<'a> Row<'a> {
    /// An input's value, or `None` for NULL and for an input that the mask was not given.
    #[inline]
    pub fn input(&self, input: usize) -> Option<&'a str> {
        self.batch.inputs.get(input)?.get(self.index)
    }

    /// Every input, in the order of the rule's `args`.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Option<&'a str>> {
        self.batch.inputs.iter().map(|column| column.get(self.index))
    }

    /// The keyed digest of an input's value. NULL has the digest of the empty string.
    #[inline]
    pub fn digest(&self, input: usize) -> Digest {
        let Batch { inputs, key, digests } = self.batch;
        let of_column = inputs.get(input).zip(digests.get(input)).and_then(|(column, digests)| {
            digests
                .get_or_init(|| key.digest_all(column.data.as_bytes(), column.ends))
                .get(self.index)
                .copied()
        });
        of_column.unwrap_or_else(|| key.digest(b""))
    }

    /// For digests of other messages, and for randomness.
    pub fn key(&self) -> &'a Key {
        self.batch.key
    }
}
