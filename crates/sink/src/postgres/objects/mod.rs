//! The rest of a replica's schema: types, functions, views, triggers, policies, comments and all else that is no table.
//!
//! One query describes the objects of the source and of the target. A plan has those that the target should get, and
//! the sink makes up the difference. What needs no table is made as soon as a plan comes, ahead of the tables that need
//! it. The rest follows when the stream has reached the plan. The sink records what it made, and drops nothing else.

mod apply;
mod catalog;
mod diff;
mod exposure;
mod graph;
mod lift;
mod making;
mod object;
mod plan;
mod privileged;
mod records;
mod renamer;
mod sampling;
mod selection;
mod survey;
mod watch;

pub use apply::Objects;
pub use catalog::{Side, read_all, read_target};
pub use diff::differences;
pub use exposure::{holds_personal_data, holds_secret};
pub use lift::{Site, users_of_displaced};
pub use object::{Address, Kind, NAME_TYPES, Object, PG_CLASS, PG_COLLATION, PG_TYPE};
pub use plan::{Availability, ObjectPlan, UNREADABLE};
pub use privileged::prepare_target;
pub use records::Records;
pub use renamer::{Renamer, dependent_name, partition_name};
pub use selection::{Criteria, HIDDEN_VALUE, Maker, NO_ROLE, Presence, SECRET, SourceObjects, VOLATILE};
pub use watch::SchemaWatch;
