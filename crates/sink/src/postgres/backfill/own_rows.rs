//! The rows that people have inserted in one of walmask's tables under `upsert`. Their keys are in the target's own range,
//! and they outlast a backfill.

use walmask_core::diagnostic::Result;
use walmask_core::event::quote_identifier;

use super::load::Load;
use crate::postgres::session::query;
use crate::postgres::target::TargetTable;
use crate::postgres::writer::ReplicaWriter;

/// The condition on a row `t` of the old table. A row that has a unique value of one of the source's gives way to it.
pub async fn condition(writer: &ReplicaWriter, load: &Load, old: &TargetTable) -> Result<Option<String>> {
    let (table, own_range) = (&load.table, writer.replica.own_range.as_ref());
    let Some((preparation, own_range)) = load.preparation().zip(own_range) else { return Ok(None) };
    // A masked key may be anywhere.
    let is_key = |field: &&usize| {
        table.key.iter().flatten().any(|it| it == *field) && !table.relation.fields[**field].source.masked
    };
    let serial = table.sequenced.iter().find(is_key).filter(|_| table.design.is_some());
    let Some((field, column)) =
        serial.and_then(|field| Some((field, old.column(&table.relation.fields[*field].name)?)))
    else {
        return Ok(None);
    };
    let select = format!("select {own_range} from pg_sequence s where seqrelid = $1 and seqincrement > 0");
    let first =
        query(&writer.session.sql, &select, &[&column.sequence]).await?.pop().map(|row| row.get::<_, i64>(0));
    let is_clear = |first: &i64| preparation.ranges.get(field).is_none_or(|range| range.1 < *first);
    let Some(first) = first.filter(is_clear).filter(|_| column.data_type.kind().is_integer()) else {
        return Ok(None);
    };
    let is_delivered = |name: &String| table.relation.fields.iter().any(|it| it.name == *name);
    let clashes = old
        .uniques
        .iter()
        .filter(|it| it.columns.iter().all(is_delivered) && !it.columns.contains(&column.name));
    let clashes = clashes.map(|unique| {
        let same: Vec<_> = unique
            .columns
            .iter()
            .map(|it| format!("u.{0}::text = t.{0}::text", quote_identifier(it)))
            .collect();
        format!(" AND NOT EXISTS (SELECT FROM {} u WHERE {})", table.name.rows().sql(), same.join(" AND "))
    });
    // The key may have been an `integer` when the row was inserted.
    let (key, earlier) = (quote_identifier(&column.name), i64::from(i32::MAX / 4 * 3));
    let narrower = if is_clear(&earlier) {
        format!(" OR t.{key} BETWEEN {earlier} AND {}", i32::MAX)
    } else {
        String::new()
    };
    Ok(Some(format!("(t.{key} >= {first}{narrower}){}", clashes.collect::<String>())))
}

/// Copies them to a load table that is about to take the old one's place. They are lost if they do not fit it.
pub async fn carry_over(writer: &ReplicaWriter, load: &Load, old: &TargetTable) -> Result<()> {
    let (Some(own), Some(design)) = (condition(writer, load, old).await?, &load.table.design) else {
        return Ok(());
    };
    let created = writer.checkpoint_table.created(&design.relation.name);
    let columns = design.columns.iter().filter(|it| !it.is_generated()).filter_map(|column| {
        let was = created?
            .columns
            .iter()
            .find(|(name, number)| Some(**number) == column.number && old.column(name).is_some());
        let missing = design
            .relation
            .fields
            .iter()
            .find(|it| it.name == column.name)
            .and_then(|it| it.missing.as_ref());
        let value = match was {
            Some((name, _)) => format!("t.{}::text", quote_identifier(name)),
            None => walmask_postgres::quote_literal(&missing?.0),
        };
        Some((quote_identifier(&column.name), format!("{value}::{}", column.sql_type)))
    });
    let (names, values): (Vec<_>, Vec<_>) = columns.unzip();
    let (rows, names, values) = (load.table.name.rows().sql(), names.join(", "), values.join(", "));
    let insert = format!(
        "INSERT INTO {rows} ({names}) SELECT {values} FROM {} t WHERE {own}; SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED",
        old.only()
    );
    if let Some(refusal) = writer.session.attempt(&insert).await? {
        tracing::warn!(
            "the rows that people have inserted in {} do not fit its new definition, and are dropped: {}",
            old.name,
            refusal.message
        );
    }
    Ok(())
}
