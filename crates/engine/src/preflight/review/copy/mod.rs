//! What only `copy` has to decide: which tables are incremental, and how each sink is written.

pub mod cursor;
pub mod increments;
pub mod loads;
pub mod old_rows;
pub mod origin;
pub mod planned_table;
pub mod subsets;
