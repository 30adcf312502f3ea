//! Reads a few rows from all over a table. The load is bounded in pages, rows, bytes and time.

use walmask_core::diagnostic::{Code, Result};
use walmask_core::event::{Table, TableColumn, quote_identifier};
use walmask_postgres::{SearchPaths, Sql, TableSampler};
use walmask_sdk::Kind;

use super::evidence::{ColumnEvidence, Declared, TableEvidence};
use super::identify::IdentifyRule;

/// The second figure is for a table whose pages are nearly empty.
const PAGES: [f64; 2] = [64.0, 1024.0];
const ROWS: usize = 300;
const ENOUGH_ROWS: usize = 30;
const ROWS_A_FETCH: usize = 50;
const TABLE_BYTES: usize = 8 << 20;
const VALUE_CHARACTERS: usize = 32 << 10;
/// The server would have to unpack and print all of a larger document to give its start.
const STORED_BYTES: usize = 256 << 10;

/// The seed makes a second scan see the same rows.
pub const BEGIN: &str =
    "begin read only; set local lock_timeout = '2s'; set local statement_timeout = '10s'; select setseed(0)";
const DOING: &str = "sample it";

/// Printing an expression locks its table, so this runs with the sample, under its time limits.
const DECLARED: &str = r"
    select attname::text,
           exists (select from pg_constraint
                   where contype = 'c' and (conrelid = attrelid and conkey = array[attnum] or contypid = atttypid)
                     and pg_get_constraintdef(oid) ~ '^CHECK \(+[^ ]+ = ANY \(+ARRAY\[[^]]*\][^ ]*$'),
           coalesce(expression ~ '^''[A-Za-z][-_A-Za-z]*''::', false),
           coalesce(expression ~ 'nextval\(|uuid[_a-z0-9]*\(', false),
           exists (select from pg_index
                   where indrelid = attrelid and indisunique and indpred::text ~ (':varattno ' || attnum || ' ')),
           (select coalesce(string_agg(pg_get_constraintdef(oid), ' ' order by cardinality(conkey), conname), '')
            from pg_constraint
            where contype = 'c' and (conrelid = attrelid and attnum = any(conkey) or contypid = atttypid))
    from pg_attribute left join pg_attrdef on adrelid = attrelid and adnum = attnum, pg_get_expr(adbin, adrelid) expression
    where attrelid = $1 and attnum > 0 and not attisdropped";

/// A table that cannot be read gives evidence of that failure. Only a lost connection is an error.
pub async fn sample(sql: &Sql, table: &Table, rules: &[IdentifyRule]) -> Result<TableEvidence> {
    let reads_all = rules.iter().any(IdentifyRule::reads_values);
    let columns = table.columns.iter().enumerate();
    let columns =
        columns.filter(|(_, column)| !column.generated && (reads_all || can_tell(column))).collect();
    let sampler = Sampler { sql, table, columns, rules };
    if sampler.columns.is_empty() {
        return Ok(sampler.no_evidence());
    }
    sql.execute("begin to sample", BEGIN).await?;
    let evidence = sampler.run().await;
    sql.execute(&format!("sample {}", table.name), "rollback").await?;
    Ok(evidence.unwrap_or_else(|problem| TableEvidence {
        failure: Some(match problem.code {
            // Another try would fail alike.
            Code::SourceFailed => format!("{}; {}", problem.message, problem.remedy),
            _ => problem.message.clone(),
        }),
        ..sampler.no_evidence()
    }))
}

/// Whether its values can say more than its type does. A card number fits the larger numbers, fractions may be
/// degrees, and UUIDs show joins.
fn can_tell(column: &TableColumn) -> bool {
    matches!(
        column.data_type.kind(),
        Kind::Text
            | Kind::Json
            | Kind::Other
            | Kind::Uuid
            | Kind::BigInt
            | Kind::Numeric
            | Kind::Real
            | Kind::Double
    )
}

struct Sampler<'a> {
    sql: &'a Sql,
    table: &'a Table,
    /// With their indexes in the table.
    columns: Vec<(usize, &'a TableColumn)>,
    rules: &'a [IdentifyRule],
}

impl Sampler<'_> {
    fn no_evidence(&self) -> TableEvidence {
        let columns = self.table.columns.iter().map(|_| ColumnEvidence::default()).collect();
        TableEvidence { rows: None, columns, failure: None }
    }

    async fn run(&self) -> Result<TableEvidence> {
        SearchPaths::read(self.sql, &[self.table]).await?.apply(self.sql, self.table).await?;
        let sampler = TableSampler::measure(self.sql, DOING, self.table).await?;
        let mut evidence = self.no_evidence();
        for pages in PAGES {
            evidence = self.read(&sampler.clause(pages)).await?;
            if sampler.pages <= pages || evidence.rows >= Some(ENOUGH_ROWS) {
                break;
            }
        }
        for row in self.sql.query(DOING, DECLARED, &[&self.table.oid]).await? {
            if let Some(index) = self.table.columns.iter().position(|it| it.name == row.get::<_, &str>(0)) {
                evidence.columns[index].declared = Declared {
                    listed: row.get(1),
                    default_word: row.get(2),
                    generated: row.get(3),
                    in_unique_condition: row.get(4),
                };
                evidence.columns[index].checks = row.get(5);
            }
        }
        Ok(evidence)
    }

    async fn read(&self, from: &str) -> Result<TableEvidence> {
        self.sql
            .execute(DOING, &format!("close all; declare sample cursor for {}", self.query(from)))
            .await?;
        let mut evidence = self.no_evidence();
        let (mut rows, mut bytes) = (0, 0);
        loop {
            let fetched = self.sql.query(DOING, &format!("fetch {ROWS_A_FETCH} from sample"), &[]).await?;
            for row in &fetched {
                for (&(index, column), value) in self.columns.iter().zip(row.get::<_, Vec<Option<&str>>>(0)) {
                    let value = value.unwrap_or_default();
                    bytes += value.len();
                    if !value.is_empty() {
                        evidence.columns[index].add(value, &column.data_type, self.rules);
                    }
                }
            }
            rows += fetched.len();
            if fetched.len() < ROWS_A_FETCH || rows >= ROWS || bytes >= TABLE_BYTES {
                return Ok(TableEvidence { rows: Some(rows), ..evidence });
            }
        }
    }

    /// Rows are drawn first and printed after, so that only those that are fetched have their large values read.
    fn query(&self, from: &str) -> String {
        let list = |item: fn(&TableColumn) -> String| {
            self.columns.iter().map(|(_, column)| item(column)).collect::<Vec<_>>().join(", ")
        };
        format!(
            "select array[{}] from (select {} from {from} order by random() limit {ROWS}) drawn",
            list(start_of_value),
            list(|column| quote_identifier(&column.name)),
        )
    }
}

fn start_of_value(column: &TableColumn) -> String {
    let name = quote_identifier(&column.name);
    let text = if column.data_type.kind() == Kind::Text && !column.data_type.is_array() {
        format!("{name}::text")
    } else {
        // A lone brace reads as a document or array that was cut short. Unlike a cast, `concat` prints as COPY does.
        format!("case when pg_column_size({name}) > {STORED_BYTES} then '{{' else concat({name}) end")
    };
    format!("left({text} collate \"C\", {VALUE_CHARACTERS})")
}
