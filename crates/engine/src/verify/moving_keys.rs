//! The masked keys of the rows that a sink may have or not. Such a row may never have been in its subset, so these
//! keys stay here, and the sink's own are compared with them.

use walmask_core::diagnostic::Result;
use walmask_core::event::DataType;
use walmask_core::policy::subset::Folding;
use walmask_mask::Masked;
use walmask_sdk::Key;

use crate::snapshot_subset::{Digest, DigestMap};

pub struct MovingKeys<'a> {
    digests: &'a Key,
    /// Each field of the key, and how the sink's column may spell its values otherwise.
    fields: Vec<(usize, Folding)>,
    keys: DigestMap,
    pub count: u64,
}

impl<'a> MovingKeys<'a> {
    pub fn new<'t>(digests: &'a Key, fields: impl Iterator<Item = (usize, &'t DataType)>) -> Self {
        let fields = fields.map(|(field, data_type)| (field, Folding::as_stored(data_type))).collect();
        Self { digests, fields, keys: DigestMap::default(), count: 0 }
    }

    pub fn add(&mut self, batch: &Masked) -> Result<()> {
        for image in batch.changes.iter().filter_map(|change| change.new) {
            let values =
                self.fields.iter().map(|(field, _)| batch.columns[*field].get(image as usize).text());
            let digest = self.digest(values.map(Option::unwrap_or_default));
            self.count += u64::from(self.keys.update(&digest, |_| [1, 0])?[0] == 0);
        }
        Ok(())
    }

    /// `values` are as the sink prints them.
    pub fn has(&self, values: &[&str]) -> Result<bool> {
        Ok(self.keys.get(&self.digest(values.iter().copied()))?[0] > 0)
    }

    fn digest<'v>(&self, values: impl Iterator<Item = &'v str>) -> Digest {
        let values: Vec<_> = self.fields.iter().zip(values).map(|((_, it), text)| it.apply(text)).collect();
        self.digests.digest(values.join("\0").as_bytes()).first_chunk().copied().unwrap_or_default()
    }
}
