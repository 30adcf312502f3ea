//! Deletes frozen old rows whose parents leave a subset. The load table may keep such a row, under a parent that it
//! has got since, so the switch must look at its key again.

use walmask_core::diagnostic::Result;
use walmask_core::event::{Field, quote_identifier};

use super::load_table::LoadTable;
use crate::BatchSlice;
use crate::postgres::session::{Session, call, query};
use crate::postgres::target::TargetTable;
use crate::postgres::writer::ReplicaWriter;

/// `load` is the table's, if that has begun.
pub async fn remove(
    writer: &mut ReplicaWriter,
    slice: BatchSlice<'_>,
    load: Option<&LoadTable>,
) -> Result<()> {
    let (relation, session) = (&slice.batch.relation, &mut writer.session);
    let Some(placement) = writer.checkpoint_table.tables.get(&relation.name.to_string()) else {
        return Ok(());
    };
    let Some(old) = TargetTable::read(&session.sql, &placement.target).await? else { return Ok(()) };
    // The old table has not followed a rename.
    let numbers = placement.created.as_ref().map_or(&placement.filled, |created| &created.columns);
    let column = |field: &Field| {
        let name = numbers.iter().find(|(_, number)| field.source.number == Some(**number));
        old.column(name.map_or(&field.name, |(name, _)| name))
    };
    let key = relation.key();
    let columns: Option<Vec<_>> = key.iter().map(|&field| column(&relation.fields[field])).collect();
    let Some(columns) = columns.filter(|it| !it.is_empty()) else { return Ok(()) };

    let (mut arrays, mut equal) = (Vec::new(), Vec::new());
    for (place, column) in (1..).zip(columns) {
        arrays.push(format!("pg_catalog.unnest(${place}::text[]) AS k{place}"));
        equal.push(format!("t.{} = u.k{place}::{}", quote_identifier(&column.name), column.cast_type));
    }
    let (keys, equal) = (format!("SELECT {}", arrays.join(", ")), equal.join(" AND "));
    let mut statements = vec![format!("DELETE FROM {} t USING ({keys}) u WHERE {equal}", old.only())];
    // A migration may have changed the other columns, or the key's names, since the load began.
    let in_load = |load: &LoadTable, field: usize| {
        let number = relation.fields[field].source.number;
        let own = load.relation.fields.iter().position(|it| it.source.number == number)?;
        Some(format!("{} text", load.columns([own])))
    };
    let columns = load.and_then(|load| key.iter().map(|&it| in_load(load, it)).collect::<Option<Vec<_>>>());
    if let Some((load, columns)) = load.zip(columns) {
        if !exists(session, load).await? {
            let (removed, columns) = (load.name.removed(), columns.join(", "));
            session
                .execute(&format!("CREATE TABLE {removed} ({columns}) WITH (autovacuum_enabled = false)"))
                .await?;
        }
        statements.push(format!("INSERT INTO {} {keys}", load.name.removed()));
    }
    let values = |&field: &usize| -> Vec<_> {
        let olds = slice.changes.iter().filter_map(|change| change.old);
        olds.map(|old| slice.batch.columns[field].get(old as usize).text()).collect()
    };
    let (doing, values) = (format!("write to {}", old.name), Vec::from_iter(key.iter().map(values)));
    for statement in statements {
        let statement = session.prepare(&doing, &statement).await?;
        call(&doing, session.sql.client.execute_raw(&statement, &values)).await?;
    }
    Ok(())
}

/// Whether the load has a table of removed keys, whose columns are text and have the names of its key's.
pub async fn exists(session: &Session, load: &LoadTable) -> Result<bool> {
    let select = "select where to_regclass($1) is not null";
    Ok(!query(&session.sql, select, &[&load.name.removed()]).await?.is_empty())
}
