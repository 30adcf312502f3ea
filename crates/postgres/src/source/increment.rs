//! Selects a table's rows by the column that an incremental copy goes by.

mod xmin_summary;

use tokio_postgres::Row;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Table, TableColumn, quote_identifier};
use walmask_sdk::Kind;
pub use xmin_summary::{Changes, Horizon, XminSummary};

use super::computed::{Patience, ViewZone};
use super::snapshot::{Snapshot, from_clause};
use crate::source::{Incremental, Overlap};
use crate::{Sql, quote_literal};

#[derive(Debug)]
pub struct Increment {
    pub column: String,
    /// The widest type of its kind, so that a stored floor still compares after the column is widened.
    pub family: &'static str,
    overlap: Option<Overlap>,
    /// As in [`Incremental`].
    pub deletes: Option<bool>,
}

impl Increment {
    /// # Errors
    /// With why the column does not suit, and the remedy.
    pub fn new(column: &TableColumn, entry: &Incremental) -> Result<Self, (&'static str, &'static str)> {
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
        let Incremental { overlap, deletes, .. } = *entry;
        match overlap {
            Some(Overlap::Amount(_)) if is_time => {
                Err(("its `overlap` has no unit", "write it as a time, such as \"10 minutes\""))
            }
            Some(Overlap::Seconds(_)) if !is_time => {
                Err(("its `overlap` is a time", "write it as a plain number"))
            }
            _ => Ok(Self { column: column.name.clone(), family, overlap, deletes }),
        }
    }

    fn compare(&self, operator: &str, value: &str) -> String {
        format!("{} {operator} {}::{}", quote_identifier(&self.column), quote_literal(value), self.family)
    }

    pub fn at_least(&self, floor: Option<&str>) -> String {
        let any = || format!("{} is not null", quote_identifier(&self.column));
        floor.map_or_else(any, |floor| self.compare(">=", floor))
    }

    /// A row at infinity or NaN does not move the cursor.
    fn is_finite(&self) -> String {
        match self.family {
            "int8" => "true".to_owned(),
            _ => format!("{} and {}", self.compare(">", "-infinity"), self.compare("<", "infinity")),
        }
    }

    /// The column `high` less the overlap, as text.
    fn floor_of_high(&self) -> String {
        let floor = match self.overlap {
            None => "high".to_owned(),
            Some(Overlap::Seconds(seconds)) => format!("high - make_interval(secs => {seconds})"),
            Some(Overlap::Amount(amount)) if self.family == "int8" => {
                format!(
                    "case when high is not null then greatest(high - {amount}::numeric, {}) end",
                    i64::MIN
                )
            }
            Some(Overlap::Amount(amount)) => format!("high - {amount}"),
        };
        format!("({floor})::{}::text", self.family)
    }

    /// Whether `floor` is in the future, or further above the values from `lowest` to `most` than they are apart.
    fn is_outlier(&self) -> &'static str {
        match self.family {
            "timestamptz" => "floor > now() + '1 hour'",
            // Without a zone, a time may rightly be up to 14 hours ahead.
            "timestamp" | "date" => "floor > now() + '1 day'",
            _ => "floor::numeric - most::numeric > most::numeric - lowest::numeric",
        }
    }
}

impl Snapshot {
    /// The greatest finite value less the overlap, which is raw. `None` stands below every value.
    pub async fn floor(&self, table: &Table, increment: &Increment) -> Result<Option<String>> {
        let query = format!(
            "with highest(high) as materialized (select max({}) from {} where {}) select {} from highest",
            quote_identifier(&increment.column),
            from_clause(table),
            increment.is_finite(),
            increment.floor_of_high()
        );
        Ok(self.scan(table, &query).await?.pop().and_then(|row| row.get(0)))
    }

    /// For a cursor that has no [`XminSummary`]: a condition for the rows under `floor` that the sinks are known to lack.
    ///
    /// These are the rows written since the first copy whose value is NULL or below that copy's floor. If an outlier
    /// set the floor, the rows written after the outlier were missed too.
    pub async fn passed_over(
        &self,
        (table, increment): (&Table, &Increment),
        horizon: &Horizon,
        floor: Option<&str>,
        first_snapshot: Option<&str>,
    ) -> Result<String> {
        let since = first_snapshot.and_then(|first| horizon.written_since(first));
        let (column, edge) = (quote_identifier(&increment.column), increment.at_least(floor));
        let query = format!(
            "select {}, setter, coalesce({}, false)
             from (select max({column}) filter (where not {}), min({}) filter (where {edge}),
                          min({column}) filter (where not {edge}), max({column}) filter (where not {edge}), {}::{}
                   from {} where {}) found(high, setter, lowest, most, floor)",
            increment.floor_of_high(),
            increment.is_outlier(),
            since.as_deref().unwrap_or("true"),
            horizon.writer(),
            floor.map_or("null".to_owned(), quote_literal),
            increment.family,
            from_clause(table),
            increment.is_finite()
        );
        let mut missed = Vec::new();
        for row in self.scan(table, &query).await? {
            missed.extend(since.as_ref().map(|_| format!("{column} is null")));
            missed.extend(row.get::<_, Option<_>>(0).map(|first_floor| increment.compare("<", first_floor)));
            let after = |setter: i64| horizon.written_by(setter + 1, []);
            let hidden = row.get::<_, Option<_>>(1).map_or("true".to_owned(), after);
            missed.extend(row.get::<_, bool>(2).then_some(hidden));
        }
        if missed.is_empty() {
            return Ok("false".to_owned());
        }
        Ok(format!("({} and ({}))", since.as_deref().unwrap_or("true"), missed.join(" or ")))
    }

    pub async fn has_more_rows(&self, table: &Table, condition: &str, most: usize) -> Result<bool> {
        let query = format!("select from {} where {condition} offset {most} limit 1", from_clause(table));
        Ok(!self.scan(table, &query).await?.is_empty())
    }

    /// This may read the whole table, so no stall limit applies.
    async fn scan(&self, table: &Table, query: &str) -> Result<Vec<Row>> {
        self.use_search_path(table).await?;
        ViewZone::enter(&self.sql, table).await?;
        let doing = &format!("find the new rows of {}", table.name);
        let rows =
            Patience::of(&self.sql, table).await?.wait(doing, self.sql.client.query(query, &[])).await?;
        rows.map_err(|error| Sql::diagnose(doing, &error))
    }
}
