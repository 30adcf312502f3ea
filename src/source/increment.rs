//! Selects a table's rows by the column that an incremental copy goes by.

use walmask_sdk::Kind;

use super::snapshot::{Snapshot, from_clause};
use crate::config::Overlap;
use crate::diagnostic::Result;
use crate::event::{Table, TableColumn, quote_identifier};
use crate::postgres::{Sql, quote_literal};

/// A standby does not list the transactions under way, so there all from the oldest on count as later.
const SNAPSHOT: &str =
    "case when pg_is_in_recovery() then format('%1$s:%1$s:', pg_snapshot_xmin(pg_current_snapshot()))
                             else pg_current_snapshot()::text end";

#[derive(Debug)]
pub struct Increment {
    pub column: String,
    /// The widest type of its kind, so that a floor outlasts a widening.
    pub family: &'static str,
    overlap: Option<Overlap>,
}

/// What a snapshot shows of the column.
pub struct Measure {
    /// The greatest finite value less the overlap, which is raw. `None` stands below every value.
    pub floor: Option<String>,
    pub nulls: u64,
    /// Those of the `nulls` that were written after the first copy, as far as that can be told.
    pub later_nulls: u64,
    /// As a `pg_snapshot`.
    pub snapshot: String,
    /// Whether rows that are still to come would lie below the floor, since it is above every row or in the future.
    pub is_floor_ahead: bool,
}

impl Increment {
    /// # Errors
    /// With why the column does not suit, and the remedy.
    pub fn new(column: &TableColumn, overlap: Option<Overlap>) -> Result<Self, (&'static str, &'static str)> {
        let (family, is_time) = match Some(column.data_type.kind()).filter(|_| !column.data_type.is_array()) {
            Some(Kind::SmallInt | Kind::Integer | Kind::BigInt) => ("int8", false),
            Some(Kind::Numeric) => ("numeric", false),
            Some(Kind::Real | Kind::Double) => ("float8", false),
            Some(Kind::Date) => ("date", true),
            Some(Kind::Timestamp) => ("timestamp", true),
            Some(Kind::TimestampTz) => ("timestamptz", true),
            _ => {
                return Err((
                    "an incremental copy cannot go by it",
                    "choose a number, a date or a timestamp",
                ));
            }
        };
        match overlap {
            Some(Overlap::Amount(_)) if is_time => {
                Err(("its `overlap` has no unit", "write it as a time, such as \"10 minutes\""))
            }
            Some(Overlap::Seconds(_)) if !is_time => {
                Err(("its `overlap` is a time", "write it as a plain number"))
            }
            _ => Ok(Self { column: column.name.clone(), family, overlap }),
        }
    }

    fn compare(&self, operator: &str, value: &str) -> String {
        format!("{} {operator} {}::{}", quote_identifier(&self.column), quote_literal(value), self.family)
    }

    pub fn at_least(&self, floor: Option<&str>) -> String {
        floor.map_or_else(|| format!("not ({})", self.is_null()), |floor| self.compare(">=", floor))
    }

    pub fn below(&self, floor: Option<&str>) -> String {
        floor.map_or_else(|| "false".to_owned(), |floor| self.compare("<", floor))
    }

    pub fn is_null(&self) -> String {
        format!("{} is null", quote_identifier(&self.column))
    }
}

impl Snapshot {
    /// The floor never sinks below `earlier`, since nothing is remembered of the rows under that.
    pub async fn measure(
        &self,
        table: &Table,
        increment: &Increment,
        earlier: Option<&str>,
        first_snapshot: Option<&str>,
    ) -> Result<Measure> {
        let (column, family, from) =
            (quote_identifier(&increment.column), increment.family, from_clause(table));
        // A row at infinity or NaN would otherwise hide all later ones.
        let finite = match family {
            "int8" => "true".to_owned(),
            _ => {
                format!("{} and {}", increment.compare(">", "-infinity"), increment.compare("<", "infinity"))
            }
        };
        let floor = match increment.overlap {
            None => "high".to_owned(),
            Some(Overlap::Seconds(seconds)) => format!("high - make_interval(secs => {seconds})"),
            Some(Overlap::Amount(amount)) if family == "int8" => {
                format!(
                    "case when high is not null then greatest(high - {amount}::numeric, {}) end",
                    i64::MIN
                )
            }
            Some(Overlap::Amount(amount)) => format!("high - {amount}"),
        };
        // Without a zone, a time may rightly be up to 14 hours ahead.
        let is_future = match family {
            "timestamptz" => "floor > now() + '1 hour'",
            "timestamp" | "date" => "floor > now() + '1 day'",
            _ => "false",
        };
        let query = format!(
            "with highest(high) as materialized (select max({column}) from {from} where {finite})
             select floor::text, (select count(*) from {from} where {}), {SNAPSHOT},
                    coalesce(high < floor or {is_future}, false), has_column_privilege($2::oid, 'xmin', 'select')
             from highest, lateral (select greatest($1::text::{family}, ({floor})::{family})) lowest(floor)",
            increment.is_null()
        );
        let row = self.scan(table, self.sql.client.query_one(&query, &[&earlier, &table.oid])).await?;
        let nulls = row.get::<_, i64>(1).unsigned_abs();
        let later_nulls = match first_snapshot.filter(|_| nulls > 0 && row.get(4)) {
            Some(first) => self.count_written_since(table, &increment.is_null(), first).await?,
            None => 0,
        };
        Ok(Measure {
            floor: row.get(0),
            nulls,
            later_nulls,
            snapshot: row.get(2),
            is_floor_ahead: row.get(3),
        })
    }

    /// A row's `xmin` lacks its epoch, and is taken for the latest such id. Those below 3 are no transaction's.
    async fn count_written_since(&self, table: &Table, condition: &str, snapshot: &str) -> Result<u64> {
        let next = "(select pg_snapshot_xmax(pg_current_snapshot())::text::int8)";
        let writer = format!("greatest({next} - (({next} - xmin::text::int8) & 4294967295), 3)::text::xid8");
        let query = format!(
            "select count(*) from {} where {condition} and xmin::text::int8 > 2
             and not pg_visible_in_snapshot({writer}, $1::text::pg_snapshot)",
            from_clause(table)
        );
        let row = self.scan(table, self.sql.client.query_one(&query, &[&snapshot])).await?;
        Ok(row.get::<_, i64>(0).unsigned_abs())
    }

    pub async fn has_more_rows(&self, table: &Table, condition: &str, most: usize) -> Result<bool> {
        let query = format!("select from {} where {condition} offset {most} limit 1", from_clause(table));
        Ok(!self.scan(table, self.sql.client.query(&query, &[])).await?.is_empty())
    }

    /// Without an index this reads the whole table, so no stall limit applies.
    async fn scan<T>(
        &self,
        table: &Table,
        query: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        query.await.map_err(|error| Sql::diagnose(&format!("find the high mark of {}", table.name), &error))
    }
}
