//! Masked rows and changes, as the lines of a `COPY` into the table that a sink is compared with.
//!
//! A line has a step, a weight, whether its compared values are all there, and then the masked values. The
//! snapshot's rows are step 0. Each old row of a change is a later step that weighs -1, and each new row one that
//! weighs 1.

use walmask_core::event::{Cell, Column, Op};
use walmask_mask::Masked;
use walmask_sink::format::copy_text;

use super::tables::ComparedTable;

/// The columns before the values.
pub const HEADING: &str = "step int8, weight int4, whole bool";

pub struct Encoder<'a> {
    compared: &'a ComparedTable,
    step: u64,
}

impl<'a> Encoder<'a> {
    pub fn new(compared: &'a ComparedTable) -> Self {
        Self { compared, step: 0 }
    }

    pub fn encode(&mut self, batch: &Masked) -> Vec<u8> {
        let stable_fields = self.compared.stable_fields.iter().map(|&field| &batch.columns[field]);
        let with_absent: Vec<_> = stable_fields.filter(|column| column.has_absent()).collect();
        let mut lines = Vec::new();
        for change in &batch.changes {
            for (image, weight) in [(change.old, "\t-1\t"), (change.new, "\t1\t")] {
                let Some(image) = image else { continue };
                self.step += u64::from(change.op != Op::Read);
                let is_whole = !with_absent.iter().any(|column| column.get(image as usize).is_absent());
                for part in
                    [itoa::Buffer::new().format(self.step), weight, if is_whole { "t\t" } else { "f\t" }]
                {
                    lines.extend_from_slice(part.as_bytes());
                }
                copy_text::write_row(&batch.columns, image, &mut lines);
            }
        }
        lines
    }

    /// For rows of a subset whose values are not compared.
    pub fn encode_keys(&self, batch: &Masked) -> Vec<u8> {
        let keys = batch.columns.iter().enumerate().map(|(field, column)| {
            match self.compared.key.contains(&field) {
                true => column.clone(),
                false => (0..column.len()).map(|_| Cell::Null).collect(),
            }
        });
        let (keys, mut lines): (Vec<Column>, _) = (keys.collect(), Vec::new());
        for image in batch.changes.iter().filter_map(|change| change.new) {
            lines.extend_from_slice(b"0\t1\tf\t");
            copy_text::write_row(&keys, image, &mut lines);
        }
        lines
    }
}
