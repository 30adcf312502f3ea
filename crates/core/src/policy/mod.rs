//! From rules and a table's columns to a plan, and what is remembered of each table. No I/O.

mod align;
mod condition;
mod evidence;
pub mod json_path;
mod pattern;
mod plan;
mod pruning;
mod record;
mod reference;
mod rules;
mod step;
pub mod subset;

pub use align::align;
pub use condition::Condition;
pub use evidence::{Healing, StaleRows, StaleScope, TypeEvidence};
pub use json_path::{JsonPath, Rest};
pub use pattern::{ColumnPattern, Pattern, Selection, TablePattern, parse_name};
pub use plan::{Exposure, Fate, Plan, PlanColumn};
pub use pruning::Pruning;
pub use record::{AcceptedSchema, ColumnRecord, TableRecord, TableStatus};
pub use reference::{Reference, ReferenceEnd};
pub use rules::{
    DocumentRule, Guarantee, MaskRule, MaskSpec, OptionData, PlacedCondition, Rule, RuleMatch, Rules,
    TableRules, Unlisted,
};
pub use step::{PlannedCondition, Step};
