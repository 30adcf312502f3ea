//! Selects a table's rows by the column that an incremental copy goes by.

use walmask_sdk::Kind;

use super::snapshot::{Snapshot, from_clause};
use crate::config::Overlap;
use crate::diagnostic::Result;
use crate::event::{Table, TableColumn, quote_identifier};
use crate::postgres::{Sql, quote_literal};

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
        let high = format!("(select max({column}) from {from} where {finite})");
        let floor = match increment.overlap {
            None => high,
            Some(Overlap::Seconds(seconds)) => format!("{high} - make_interval(secs => {seconds})"),
            Some(Overlap::Amount(amount)) if family == "int8" => {
                format!("greatest({high} - {amount}::numeric, {})", i64::MIN)
            }
            Some(Overlap::Amount(amount)) => format!("{high} - {amount}"),
        };
        let query = format!(
            "select greatest($1::text::{family}, ({floor})::{family})::text, (select count(*) from {from} where {})",
            increment.is_null()
        );
        let row = self.scan(table, self.sql.client.query_one(&query, &[&earlier])).await?;
        Ok(Measure { floor: row.get(0), nulls: row.get::<_, i64>(1).unsigned_abs() })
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
