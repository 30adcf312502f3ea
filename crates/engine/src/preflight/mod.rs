//! Everything that is checked before a row moves. Problems are collected, so that one run reports them all.
//!
//! [`for_run`] is the preflight of `run` and `check`, and [`for_copy`] that of `copy` and `check --copy`. Both read
//! the servers in `inspect/`, and pass what they read to `review/`, which does no I/O. A running pipeline, the
//! console, `preview` and `verify` call [`Review::of`] themselves.
//!
//! | What is checked | Where |
//! |---|---|
//! | `wal_level`, the REPLICATION privilege, a standby's settings | `review/server.rs` |
//! | The publication can be created or used | `review/publication.rs` |
//! | A table's replica identity, partitions and grants | `review/access.rs` |
//! | The tables, columns and masks that the config names exist | `review/names.rs` |
//! | Each column has a rule, and its masks take its type | `review/table.rs` |
//! | Masks keep keys, unique indexes, NOT NULL and foreign keys valid | `review/constraints.rs` |
//! | What `[[references]]` name; the tables that a `cascade` narrows | `review/references.rs`, `review/subset.rs` |
//! | Columns that share a `guarantee` fit each other's results | `review/shared_guarantees.rs` |
//! | Which columns are new, renamed or watched, and which rules may let them out | `review/columns.rs` |
//! | Rules or columns changed since rows were delivered | `review/changes.rs`, `review/null_comparisons.rs` |
//! | Tables were renamed, detached or dropped | `review/records.rs`, `review/lineage.rs` |
//! | The delivered rows still hold after a migration | `review/stale.rs` |
//! | A fault suspends a table, or it is tried again | `review/suspension.rs` |
//! | Kafka topics, message keys and field names | `review/messages.rs` |
//! | Watermarks | `review/watermarks.rs` |
//! | White space around the masking key | `review/masking_key.rs` |
//! | Incremental tables, and sinks that have rows of an earlier copy | `review/copy/` |
//! | The slot continues where the state and the sinks left off | `inspect/slot.rs`, `inspect/continuity.rs` |
//! | The server was not restored from a backup | `inspect/detect_restore.rs` |
//! | Each sink can be reached, and a Postgres target can take the rows | `inspect/sinks.rs`, which calls `walmask_sink` |
//! | JSON paths match a sample of their column (`check` only) | `inspect/json_paths.rs` |
//! | The references that a subset follows have indexes (`check` only) | `inspect/reference_indexes.rs` |
//!
//! The review is tested by the cases in `review/tests/cases/`, which need no server.

mod inspect;
mod review;

pub use inspect::accepted::{latest_accepted_schema, load_precedents};
pub use inspect::audit::{AuditPlan, for_audit};
pub use inspect::check::check_only_problems;
pub(crate) use inspect::continuity::{SlotPlan, check_same_slot};
pub(crate) use inspect::copy::AudiencePlan;
pub use inspect::copy::{CopyPlan, CopyRequest, for_copy};
pub use inspect::rules_only::{AudienceState, RuleReviewer};
pub(crate) use inspect::run::SinkPlan;
pub use inspect::run::{RunPlan, RunRequest, for_run};
pub(crate) use inspect::sinks::inspect_sink;
pub(crate) use inspect::slot::check_current;
pub(crate) use review::access::breaks_writes;
pub(crate) use review::admitted;
pub(crate) use review::constraints::identity_problems;
pub(crate) use review::copy::cursor::{OpenCursor, ScanCoverage};
pub(crate) use review::copy::increments::{changing_filter, entry_with_deletes};
pub(crate) use review::copy::planned_table::PlannedTable;
pub use review::coverage::{ColumnCoverage, Coverage, FollowedReference, NarrowedBy, Rows, TableCoverage};
pub use review::coverage_by_sink::{AudienceCoverage, CoverageBySink};
pub use review::inputs::Inputs;
pub use review::publication::publication_problems;
pub(crate) use review::server::server_problems;
pub use review::stale::stale_warning;
pub(crate) use review::subset::renew_descendants;
pub use review::{Review, ReviewedTable, status_problems, withheld_warnings};
