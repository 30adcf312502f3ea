//! The standard masks. They are linked into walmask and also built as a component, with identical results.
//!
//! A mask's result for a given key is public interface: it never changes.

mod hash;
mod partial;
mod redact;

use walmask_sdk::Definition;

pub const MASKS: &[Definition] = &[
    Definition::new("redact", "A fixed marker, or the zero of the column's type", redact::bind),
    Definition::new("partial", "Fills all but the first or last characters", partial::bind),
    Definition::new("hash", "A keyed digest in hex", hash::bind),
];

walmask_sdk::export!(MASKS);
