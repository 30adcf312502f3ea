//! Keeps track of which rows are in one sink's subset, and narrows the stream to them. It asks no server.
//!
//! The store has only the *members*: the rows that the sink has. So it alone decides whether a change is delivered, and
//! which rows leave with a parent. It cannot name the rows that enter with one. Those become *work*, which
//! [`crate::pipeline`] reads from the source and brings back as candidates.

mod admission;
mod entries;
mod members;
mod output;
mod pass;
mod rows;
mod store;
mod sweep;
mod tables;
#[cfg(test)]
mod tests;
mod watch;
mod work;

pub use admission::Candidates;
pub use entries::Generation;
pub use members::Members;
pub use output::Entry;
pub use pass::Pass;
pub use rows::Shape;
pub use store::Store;
pub use tables::Wanted;
pub use work::Task;
