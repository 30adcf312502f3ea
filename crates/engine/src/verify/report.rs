//! What a comparison found: names and counts, and never a value.

use std::fmt::{self, Display};

use serde::Serialize;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Lsn, TableName};
use walmask_sink::postgres::SchemaDifference;

#[derive(Serialize)]
pub struct SinkReport {
    pub sink: String,
    /// The place of the source's snapshot.
    pub source_position: Lsn,
    pub sink_position: Lsn,
    pub tables: Vec<TableReport>,
    pub schema: Vec<SchemaDifference>,
}

#[derive(Serialize)]
pub struct TableReport {
    pub table: String,
    #[serde(flatten)]
    pub result: ComparisonResult,
    #[serde(flatten)]
    pub counts: Counts,
    /// Those whose mask is not deterministic.
    pub skipped_columns: Vec<String>,
}

#[derive(PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum ComparisonResult {
    Equal,
    Differs,
    /// It differs, and changes to it are waiting in the slot.
    Behind,
    /// The sink has no whole snapshot of it: none was finished, or the table was dropped there.
    NotCopied,
    /// It is suspended or left out.
    NotDelivered,
    /// The sink's table cannot hold its rows.
    Unfit {
        reason: String,
    },
}

#[derive(Default, Serialize)]
pub struct Counts {
    /// The masked rows of the source's snapshot.
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    /// Rows that were updated during the comparison without Postgres sending all their values. The sink has their keys.
    pub key_only: u64,
    /// Rows that may have entered or left a subset during the comparison, and so were not compared.
    pub moving: u64,
}

impl SinkReport {
    /// An error for each table that is not equal, and for each difference of the schema.
    pub fn problems(&self) -> impl Iterator<Item = Diagnostic> {
        let sink = &self.sink;
        let schema = self.schema.iter().map(move |SchemaDifference { object, difference }| {
            let remedy = "let `walmask run` catch up; if it still differs, drop it in the target, or its table if it is missing or a part of one, and start `run` again";
            Diagnostic::error(Code::SinkDiffers, format!("in sink {sink}, {object} {difference}"), remedy)
        });
        let tables = self.tables.iter().filter_map(move |TableReport { table, result, counts, .. }| {
            let resync = format!("`walmask resync {table} --sink {sink}` copies it afresh");
            let catch_up = "let `walmask run` catch up, and verify again".to_owned();
            let (code, message, remedy) = match result {
                ComparisonResult::Equal => return None,
                ComparisonResult::Differs => {
                    (Code::SinkDiffers, format!("differs in sink {sink}: {counts}"), resync)
                }
                ComparisonResult::Unfit { reason } => {
                    let remedy = format!("mend or drop the sink's table; then {resync}");
                    (Code::SinkDiffers, format!("differs in sink {sink}: {reason}"), remedy)
                }
                ComparisonResult::Behind => {
                    let message = format!("has changes that sink {sink} has not received yet: {counts}");
                    (Code::SinkBehind, message, catch_up)
                }
                ComparisonResult::NotCopied => {
                    (Code::SinkBehind, format!("has no whole copy in sink {sink}"), catch_up)
                }
                ComparisonResult::NotDelivered => {
                    let remedy = "`walmask status` gives the cause and its remedy".to_owned();
                    (Code::SinkBehind, format!("is no longer delivered to sink {sink}"), remedy)
                }
            };
            Some(Diagnostic::error(code, format!("{table} {message}"), remedy).in_table(table))
        });
        tables.chain(schema)
    }
}

impl TableReport {
    pub(super) fn new(table: &TableName, result: ComparisonResult) -> Self {
        Self { table: table.to_string(), result, counts: Counts::default(), skipped_columns: Vec::new() }
    }
}

/// The rows that differ.
impl Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} missing, {} extra, {} changed", self.missing, self.extra, self.changed)
    }
}
