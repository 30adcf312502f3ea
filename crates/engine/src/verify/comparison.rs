//! Compares one table inside the sink's database, which alone knows how its types print a mask's text.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use walmask_core::diagnostic::Result;
use walmask_core::event::{display_identifier, quote_identifier};
use walmask_postgres::source::snapshot::Snapshot;
use walmask_postgres::{ServerError, Sql};
use walmask_sink::postgres::{call, diagnose};

use super::moves::{Expectation, MovingSubset};
use super::moving_keys::MovingKeys;
use super::report::{ComparisonResult, Counts};
use super::rows::{Encoder, HEADING};
use super::tables::ComparedTable;
use super::target::FrozenTable;
use super::window::Window;

const EXPECTED: &str = "pg_temp.walmask_expected";

pub struct Comparison<'a> {
    pub sql: &'a Sql,
    pub compared: &'a ComparedTable,
    pub frozen: &'a FrozenTable,
    pub subset: &'a MovingSubset,
}

impl Comparison<'_> {
    /// `index` is the table's in the window.
    pub async fn run(
        &self,
        snapshot: &Snapshot,
        window: &mut Window,
        index: usize,
        counts: &mut Counts,
    ) -> Result<ComparisonResult> {
        let (doing, name) = (format!("compare {}", self.compared.table.name), &self.frozen.table.name);
        if let Some(&field) =
            self.compared.stable_fields.iter().find(|&&field| self.sql_type(field).is_none())
        {
            let column = display_identifier(self.compared.name_of(field));
            return Ok(ComparisonResult::Unfit {
                reason: format!("the sink's {name} has no column {column}"),
            });
        }
        let query = self.query(window.has_changes(index));

        // Text, because the old row of a change has gaps that a domain would refuse.
        let fields = 0..self.compared.masker.output.fields.len();
        let values: String = fields.map(|field| format!(", c{field} text")).collect();
        let create = format!("savepoint compared; create table {EXPECTED} ({HEADING}{values})");
        call(&doing, self.sql.client.batch_execute(&create)).await?;
        let column = |&field: &usize| {
            Some((field, &self.frozen.table.column(self.compared.name_of(field))?.data_type))
        };
        let mut moving =
            MovingKeys::new(&self.subset.widest.scope.digests, self.compared.key.iter().filter_map(column));
        counts.rows = self.load(&doing, snapshot, (window, index), &mut moving).await?;

        // This one statement rightly takes as long as the table is large, so no stall limit applies.
        let result = match self.sql.client.query_one(&query, &[]).await {
            Ok(row) => {
                let count = |column| row.get::<_, i64>(column).unsigned_abs();
                (counts.missing, counts.extra, counts.changed) = (count(0), count(1), count(2));
                (counts.key_only, counts.moving) = (count(3), moving.count);
                if counts.extra > 0 && moving.count > 0 && !self.compared.key.is_empty() {
                    counts.extra -= self.count_present(&doing, &moving).await?.min(counts.extra);
                }
                if counts.missing + counts.extra + counts.changed == 0 {
                    ComparisonResult::Equal
                } else {
                    ComparisonResult::Differs
                }
            }
            Err(error) => match ServerError::of(&error).map(|it| it.sqlstate) {
                Some(state) if state.starts_with("22") || state.starts_with("23") => {
                    ComparisonResult::Unfit {
                        reason: format!("a masked value does not fit the sink's {name} (SQLSTATE {state})"),
                    }
                }
                _ => return Err(diagnose(&doing, &error)),
            },
        };
        // Unlike dropping the table, this frees its disk before the transaction ends.
        call(&doing, self.sql.client.batch_execute("rollback to compared; release compared")).await?;
        Ok(result)
    }

    /// Gives the number of the snapshot's rows.
    async fn load(
        &self,
        doing: &str,
        snapshot: &Snapshot,
        (window, index): (&mut Window, usize),
        moving: &mut MovingKeys<'_>,
    ) -> Result<u64> {
        let ComparedTable { table, masker, row_filter, .. } = self.compared;
        let statement = format!("copy {EXPECTED} from stdin");
        let mut copy = pin!(call(doing, self.sql.client.copy_in(&statement)).await?);

        let mut reader = self.subset.widest.read(snapshot, (table, masker), row_filter.as_deref()).await?;
        let mut expectations = self.subset.expectations(table.oid);
        let (mut encoder, mut rows) = (Encoder::new(self.compared), 0);
        loop {
            let lines = if let Some(batch) = reader.next_batch().await? {
                let sorted = match &mut expectations {
                    Some(expectations) => expectations.sort(&batch)?,
                    None => vec![(Expectation::Row, batch)],
                };
                let mut lines = Vec::new();
                for (expectation, batch) in sorted {
                    let masked = self.compared.mask(batch)?;
                    match expectation {
                        Expectation::Row => lines.append(&mut encoder.encode(&masked)),
                        Expectation::Key => lines.append(&mut encoder.encode_keys(&masked)),
                        Expectation::Nothing => moving.add(&masked)?,
                    }
                    rows += if expectation == Expectation::Nothing { 0 } else { masked.changes.len() as u64 };
                }
                lines
            } else if let Some(batch) = expectations.as_mut().map_or(Ok(None), |it| it.next_versions())? {
                moving.add(&self.compared.mask(batch)?)?;
                continue;
            } else if let Some(lines) = window.next_part(index)? {
                lines
            } else {
                break;
            };
            call(doing, copy.send(Bytes::from(lines))).await?;
        }
        call(doing, copy.finish()).await?;
        Ok(rows)
    }

    /// How many of the sink's extra rows are moving ones.
    async fn count_present(&self, doing: &str, moving: &MovingKeys<'_>) -> Result<u64> {
        let key = &self.compared.key;
        let texts: Vec<_> = key.iter().map(|&field| format!("concat({})", self.actual(field))).collect();
        let query = format!(
            "select array[{}] from {} t where not exists (select from {EXPECTED} where {} = {})",
            texts.join(", "),
            self.frozen.table.only(),
            digest(key, |field| self.expected(field)),
            digest(key, |field| self.actual(field)),
        );
        let failed = |error| diagnose(doing, &error);
        let (mut rows, mut count) =
            (pin!(self.sql.client.query_raw(&query, [0; 0]).await.map_err(failed)?), 0);
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            count += u64::from(moving.has(&row.get::<_, Vec<&str>>(0))?);
        }
        Ok(count)
    }

    fn sql_type(&self, field: usize) -> Option<&str> {
        self.frozen.table.column(self.compared.name_of(field)).map(|column| &*column.sql_type)
    }

    fn expected(&self, field: usize) -> String {
        format!("c{field}::{}", self.sql_type(field).unwrap_or("text"))
    }

    /// In the sink's table, which is called `t`.
    fn actual(&self, field: usize) -> String {
        format!("t.{}", quote_identifier(self.compared.name_of(field)))
    }

    /// Counts the missing, the extra and the changed rows, and those of which only the key is known.
    ///
    /// The sink's rows weigh -1, so all that both sides have cancels out.
    fn query(&self, has_changes: bool) -> String {
        let ComparedTable { key, stable_fields, .. } = self.compared;
        let [expected, actual] = [Self::expected, Self::actual].map(|value| {
            let digest = |fields| digest(fields, |field| value(self, field));
            (if key.is_empty() { "null::bytea".to_owned() } else { digest(key) }, digest(stable_fields))
        });
        let rows = if has_changes && self.compared.changes_by_key() {
            let last =
                format!("select distinct on (1) {} k, * from {EXPECTED} order by 1, step desc", expected.0);
            format!("({last}) last where weight > 0")
        } else {
            format!("(select {} k, * from {EXPECTED}) every", expected.0)
        };
        format!(
            "with weighed(k, digest, weight) as (
                 select k, case when whole then {} end, weight from {rows}
                 union all select {}, {}, -1 from {} t),
             unequal as (select k, digest, sum(weight) weight from weighed group by 1, 2 having sum(weight) <> 0),
             by_key as (select sum(greatest(weight, 0)) lacking, sum(greatest(-weight, 0)) surplus,
                               bool_or(digest is null) partial
                        from unequal group by coalesce(k, digest))
             select coalesce(sum(lacking - paired), 0)::int8, coalesce(sum(surplus - paired), 0)::int8,
                    coalesce(sum(paired) filter (where not partial), 0)::int8,
                    coalesce(sum(paired) filter (where partial), 0)::int8
             from by_key, least(lacking, surplus) paired",
            expected.1, actual.0, actual.1, self.frozen.table.only(),
        )
    }
}

/// Rows are compared by digests of their text, since `json` and `point` have no equality and `citext` too wide a one.
fn digest(fields: &[usize], value: impl Fn(usize) -> String) -> String {
    let values: Vec<_> = fields.iter().map(|&field| value(field)).collect();
    format!("sha256(convert_to(row({})::text, 'UTF8'))", values.join(", "))
}
