//! Draws raw rows that would leave from all over a table. The load is bounded in pages, rows, bytes and time.

use std::time::{Duration, Instant};

use tokio_postgres::Row;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, Cell, Change, Field, Table, quote_identifier};
use walmask_engine::snapshot_subset;
use walmask_mask::Masker;
use walmask_postgres::source::{BATCH_BYTES, BATCH_ROWS};
use walmask_postgres::{SearchPaths, Sql, TableSampler};
use walmask_sdk::Kind;

/// A page is read for each so many rows, so that they come from all over the table.
const ROWS_A_PAGE: usize = 4;
const FEWEST_PAGES: usize = 64;
const MOST_PAGES: usize = 32 << 10;
/// So many times more pages are read if the first ones have too few rows.
const SECOND_TRY: usize = 16;
/// So many times more rows are drawn if a `where` drops some.
const FILTERED: usize = 100;
const TABLE_BYTES: usize = 32 << 20;
const TABLE_TIME: Duration = Duration::from_secs(10);
/// Of a larger text only the start is read. The server would have to print all of another value, so that is left out.
const VALUE_BYTES: usize = 256 << 10;
const FIRST_FETCH: usize = 8;

/// The seed makes a second audit see the same rows.
const BEGIN: &str =
    "begin read only; set local lock_timeout = '2s'; set local statement_timeout = '10s'; select setseed(0)";
const DOING: &str = "read it";

#[derive(Default)]
pub struct Sample {
    /// Of the shape of the masker's input. Each row meets the table's `where`.
    pub batches: Vec<Batch>,
    pub rows: usize,
    pub is_whole_table: bool,
    pub oversized_rows: usize,
}

/// For a table that a subset narrows.
pub async fn first_of(
    subset: &snapshot_subset::Sampler<'_>,
    table: &Table,
    masker: &Masker,
    rows: usize,
) -> Result<Sample> {
    // One more, to tell a table that has just so many from a larger one.
    let mut batch = subset.rows(table, masker, rows + 1, TABLE_BYTES).await?;
    let is_whole_table = batch.changes.len() <= rows && batch.bytes() < TABLE_BYTES;
    batch.changes.truncate(rows);
    let (rows, batch) = (batch.changes.len(), batch.with_changes(batch.changes.clone()));
    Ok(Sample {
        batches: Vec::from_iter((rows > 0).then_some(batch)),
        rows,
        is_whole_table,
        oversized_rows: 0,
    })
}

/// For a table that no subset narrows. `row_filter` is a publication's.
///
/// # Errors
/// The outer one if the connection is lost, and the inner one if only this table cannot be sampled.
pub async fn draw(
    sql: &Sql,
    table: &Table,
    masker: &Masker,
    row_filter: Option<&str>,
    rows: usize,
) -> Result<Result<Sample>> {
    sql.execute("begin to sample", BEGIN).await?;
    let sample = Sampler { sql, table, masker, row_filter, rows }.run().await;
    sql.execute(&format!("sample {}", table.name), "rollback").await?;
    Ok(sample)
}

struct Sampler<'a> {
    sql: &'a Sql,
    table: &'a Table,
    masker: &'a Masker,
    row_filter: Option<&'a str>,
    rows: usize,
}

impl Sampler<'_> {
    async fn run(&self) -> Result<Sample> {
        SearchPaths::read(self.sql, &[self.table]).await?.apply(self.sql, self.table).await?;
        let size = TableSampler::measure(self.sql, DOING, self.table).await?;
        let (first, deadline) = ((self.rows / ROWS_A_PAGE).max(FEWEST_PAGES), Instant::now() + TABLE_TIME);
        let mut sample = Sample::default();
        for pages in [first, first * SECOND_TRY].map(|pages| pages.min(MOST_PAGES) as f64) {
            let is_exhausted;
            (sample, is_exhausted) = self.read(&size.clause(pages), deadline).await?;
            sample.is_whole_table = is_exhausted && size.pages <= pages;
            if !is_exhausted || sample.is_whole_table || sample.rows * 2 > self.rows {
                break;
            }
        }
        if sample.rows == 0 && !sample.is_whole_table {
            let message = "the part of it that was read has no row that leaves";
            return Err(Diagnostic::error(Code::NotSampled, message, "read more of it with a larger --rows"));
        }
        Ok(sample)
    }

    /// Also tells whether those pages have no more rows.
    async fn read(&self, from: &str, deadline: Instant) -> Result<(Sample, bool)> {
        // One more, to tell a table that has just so many from a larger one.
        let limit = 1 + self.rows * if self.masker.plan.filters.is_empty() { 1 } else { FILTERED };
        let declare = format!("close all; declare sample cursor for {}", self.query(from, limit));
        self.sql.execute(DOING, &declare).await?;
        let (mut sample, mut drawn, mut bytes, mut count) = (Sample::default(), 0, 0, FIRST_FETCH);
        loop {
            let fetched = self.sql.query(DOING, &format!("fetch {count} from sample"), &[]).await?;
            let batch = self.pack(&fetched, drawn);
            (drawn, bytes) = (drawn + fetched.len(), bytes + batch.bytes());

            let filters = self.masker.plan.filters.iter();
            let verdicts: Vec<_> = filters.map(|filter| filter.decide(&batch.columns)).collect();
            let mut leaving =
                (0..fetched.len()).filter(|&row| verdicts.iter().all(|it| it[row] == Some(true)));
            let taken: Vec<_> = leaving.by_ref().take(self.rows - sample.rows).collect();
            sample.rows += taken.len();
            sample.oversized_rows +=
                taken.iter().filter(|&&row| fetched[row].get(batch.columns.len())).count();
            if !taken.is_empty() {
                sample
                    .batches
                    .push(batch.with_changes(taken.iter().map(|&row| batch.changes[row]).collect()));
            }

            let has_more = leaving.next().is_some();
            if has_more || fetched.len() < count || bytes >= TABLE_BYTES || Instant::now() > deadline {
                return Ok((sample, !has_more && fetched.len() < count && drawn < limit));
            }
            count = (BATCH_BYTES * drawn / bytes.max(1)).clamp(1, BATCH_ROWS.min(count * 8));
        }
    }

    fn pack(&self, rows: &[Row], earlier: usize) -> Batch {
        let relation = self.masker.input.clone();
        let column = |index| {
            rows.iter().map(|row| row.get::<_, Option<&str>>(index).map_or(Cell::Null, Cell::Text)).collect()
        };
        Batch {
            columns: (0..relation.fields.len()).map(column).collect(),
            changes: (0..rows.len()).map(|row| Change::made_up((earlier + row) as u64, row as _)).collect(),
            relation,
        }
    }

    /// Rows are drawn first and printed after, so that only those that are fetched have their large values read. The
    /// last column says whether a value that leaves was too large.
    fn query(&self, from: &str, limit: usize) -> String {
        let fields = &self.masker.input.fields;
        let names: Vec<_> = fields.iter().map(|field| quote_identifier(&field.name)).collect();
        let values: Vec<_> = fields.iter().map(printed).collect();
        let leaving = fields.iter().zip(&self.masker.plan.fates).filter(|(_, fate)| fate.leaves());
        let oversized: String =
            leaving.map(|(field, _)| format!(" or {} > {VALUE_BYTES}", size(field))).collect();
        format!(
            "select {}, (false{oversized}) is true
             from (select {} from {from} where {} order by random() limit {limit}) drawn",
            values.join(", "),
            names.join(", "),
            self.row_filter.unwrap_or("true"),
        )
    }
}

fn is_text(field: &Field) -> bool {
    field.data_type.kind() == Kind::Text && !field.data_type.is_array()
}

/// Without unpacking the value. It is NULL for NULL.
fn size(field: &Field) -> String {
    let name = quote_identifier(&field.name);
    if is_text(field) { format!("octet_length({name}::text)") } else { format!("pg_column_size({name})") }
}

/// Unlike a cast, `concat` prints as the stream does.
fn printed(field: &Field) -> String {
    let (name, size) = (quote_identifier(&field.name), size(field));
    let start = if is_text(field) { format!("left({name}::text, {VALUE_BYTES})") } else { "null".to_owned() };
    format!("case when {size} <= {VALUE_BYTES} then concat({name}) when {size} > 0 then {start} end")
}
