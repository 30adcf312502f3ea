//! Warns of the references that a subset follows without an index.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, display_identifier, quote_identifier};
use walmask_core::policy::subset::{Link, Subset};
use walmask_postgres::Sql;
use walmask_postgres::source::CatalogSnapshot;

/// The tables among `$1` in which no index finds rows by the columns `$2`. Such an index begins with all of them, or
/// has no others. It has no condition, or one that only leaves out their NULLs.
const UNINDEXED: &str = r"
    select leaf from unnest($1::oid[]) leaf,
         lateral (select array_agg(attnum) from pg_attribute
                  where attrelid = leaf and attname::text = any ($2)) wanted(numbers)
    where not exists (
        select from pg_index i join pg_class c on c.oid = indexrelid join pg_am am on am.oid = relam
        where indrelid = leaf and indisvalid and amname in ('btree', 'hash')
          and (indkey::int2[])[0:least(indnkeyatts, cardinality(numbers)) - 1] <@ numbers
          and (indpred is null
               or substring(indpred::text from '^\{NULLTEST :arg \{VAR :varno 1 :varattno (\d+) [^}]*\} :nulltesttype 1 ')::int2
                  = any (numbers)))";

pub async fn missing(sql: &Sql, catalog: &CatalogSnapshot, subset: &Subset) -> Result<Vec<Diagnostic>> {
    let mut warnings = Vec::new();
    for narrowed in &subset.tables {
        let Some(table) = catalog.table(narrowed.oid) else { continue };
        let leaves: Vec<_> = table.leaves.iter().map(|leaf| leaf.oid).collect();
        // The references of a polymorphic column share an index.
        let mut keys: Vec<_> = narrowed.links.iter().map(column_names).collect();
        keys.sort();
        keys.dedup();
        for columns in keys {
            let rows = sql.query("read the indexes", UNINDEXED, &[&leaves, &columns]).await?;
            let unindexed: Vec<Oid> = rows.iter().map(|row| row.get(0)).collect();
            if unindexed.is_empty() {
                continue;
            }
            let quoted = columns.iter().map(|it| quote_identifier(it)).collect::<Vec<_>>().join(", ");
            // A partitioned table cannot be indexed concurrently, but its partitions can.
            let statements = (table.leaves.iter().filter(|leaf| unindexed.contains(&leaf.oid)))
                .map(|leaf| format!("CREATE INDEX CONCURRENTLY ON {} ({quoted});", leaf.name.sql()));
            let shown = columns.iter().map(|it| display_identifier(it)).collect::<Vec<_>>().join(", ");
            let message = format!(
                "{}({shown}) has no index, so each row that it refers to costs a scan as it enters the subset",
                table.name
            );
            let warning =
                Diagnostic::warning(Code::MissingIndex, message, "index it, unless the table is small");
            warnings.push(warning.with_sql(statements.collect::<Vec<_>>().join(" ")).in_table(&table.name));
        }
    }
    Ok(warnings)
}

fn column_names(link: &Link) -> Vec<&str> {
    link.columns.iter().map(|column| &*column.name).collect()
}
