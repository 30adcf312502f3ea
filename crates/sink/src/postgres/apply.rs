//! Applies a stretch of the stream, with its statements pipelined.

use std::sync::Arc;

use futures_util::stream::FuturesOrdered;
use futures_util::{SinkExt, StreamExt};
use tokio_postgres::Statement;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, Change, Image, Op};
use walmask_postgres::within_stall;

use super::compact::{Compactor, Operation, Write};
use super::foreign_objects::referrers;
use super::session::{Session, call, diagnose};
use super::statements::{TableWriter, delete_all};
use super::target::TargetTable;
use super::writer::ReplicaWriter;
use crate::sink::{BatchSlice, in_commit_order};

/// Fewer rows than this are not worth the round trips of a `COPY`.
const FEWEST_COPIED: usize = 512;
const COPIED_AT_ONCE: usize = 2048;

struct Queued<'a> {
    table: &'a TableWriter,
    statement: Statement,
    parameters: Vec<Vec<Option<&'a str>>>,
    /// How many rows it must find.
    expected: Option<u64>,
}

impl ReplicaWriter {
    pub async fn apply(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        let mut tables = Vec::new();
        for slice in slices {
            let table = self.table(&slice.batch.relation).await?;
            table.note_sequences(slice.batch, &mut self.sequences.ranges);
            tables.push(table);
        }
        let writes = plan_writes(slices, &tables);
        let batches: Vec<_> = tables.iter().zip(slices).map(|(table, it)| (&**table, &**it.batch)).collect();
        run_writes(&mut self.session, &batches, &writes).await
    }
}

/// Applies changes to a table that no foreign key or trigger ties to another.
pub async fn apply_alone(session: &mut Session, table: &TableWriter, batch: &Batch) -> Result<()> {
    let mut writes = Vec::new();
    compact(&mut Compactor::new(0, table, batch), &batch.changes, &mut writes);
    run_writes(session, &[(table, batch)], &writes).await
}

async fn run_writes(
    session: &mut Session,
    batches: &[(&TableWriter, &Batch)],
    writes: &[Write],
) -> Result<()> {
    let mut queue = Vec::new();
    for group in writes
        .chunk_by(|one, next| one.operation == Operation::Truncate && next.operation == Operation::Truncate)
    {
        let write = &group[0];
        let (table, batch) = batches[write.table];
        match write.operation {
            Operation::Truncate => {
                execute(session, &mut queue).await?;
                let emptied: Vec<_> = group.iter().map(|write| &batches[write.table].0.target).collect();
                let is_referred_to = !referrers(&session.sql, &emptied).await?.is_empty();
                session.execute(&truncate_statements(&emptied, is_referred_to)).await?;
            }
            Operation::Insert if write.rows.len() >= FEWEST_COPIED && !table.upserts => {
                execute(session, &mut queue).await?;
                let statement = session.prepare(&writing(table), &table.copy_statement()).await;
                let statement = statement.map_err(|problem| blame(table, problem))?;
                let copy = async {
                    let mut copy = std::pin::pin!(session.sql.client.copy_in(&statement).await?);
                    for rows in write.rows.chunks(COPIED_AT_ONCE) {
                        copy.send(table.copy_data(batch, rows.iter().map(|(_, new)| *new))).await?;
                        // Lets the connection send them, so that the target works while the next are encoded.
                        tokio::task::yield_now().await;
                    }
                    copy.finish().await
                };
                call(&writing(table), copy).await.map_err(|problem| blame(table, problem))?;
            }
            _ => queue.push(prepare(session, table, batch, write).await?),
        }
    }
    execute(session, &mut queue).await
}

async fn prepare<'a>(
    session: &mut Session,
    table: &'a TableWriter,
    batch: &'a Batch,
    write: &Write,
) -> Result<Queued<'a>> {
    let cell = |field: usize, image: Image| batch.columns[field].get(image as usize);
    let (old, new) = write.rows[0];
    let sent = || table.fields.iter().copied().filter(|&field| !cell(field, old).is_absent()).collect();
    let matched: Vec<_> = if write.operation == Operation::Insert {
        Vec::new()
    } else {
        table.key.clone().unwrap_or_else(sent)
    };
    let (statement, set) = match &write.operation {
        Operation::Insert => (table.insert_statement(), &table.fields[..]),
        Operation::Update { set } => (table.update_statement(&matched, set), &set[..]),
        Operation::Evict => (table.evict_statement(&matched), &matched[..]),
        Operation::Restore => (table.restore_statement(&matched), &table.fields[..]),
        _ => (table.delete_statement(&matched), &[][..]),
    };
    let olds =
        matched.iter().map(|&field| write.rows.iter().map(|(old, _)| cell(field, *old).text()).collect());
    let news = set.iter().map(|&field| write.rows.iter().map(|(_, new)| cell(field, *new).text()).collect());
    // An upsert cannot put back a row of which it lacks a value.
    let is_partial = write.operation != Operation::Delete
        && table.fields.iter().any(|&field| cell(field, new).is_absent());
    let is_strict = matches!(write.operation, Operation::Update { .. } | Operation::Delete)
        && !table.has_old_rows
        && (!table.is_lenient || is_partial && (table.upserts || table.restores));
    Ok(Queued {
        table,
        statement: session
            .prepare(&writing(table), &statement)
            .await
            .map_err(|problem| blame(table, problem))?,
        parameters: olds.chain(news).collect(),
        expected: is_strict.then_some(write.rows.len() as u64),
    })
}

/// Sends the statements without waiting in between. They are sent as they are first polled, which is in order.
async fn execute(session: &Session, queue: &mut Vec<Queued<'_>>) -> Result<()> {
    let client = &session.sql.client;
    let run = async |queued: Queued<'_>| {
        let executed = client.execute_raw(&queued.statement, &queued.parameters).await;
        let found =
            executed.map_err(|error| blame(queued.table, diagnose(&writing(queued.table), &error)))?;
        match queued.expected {
            Some(expected) if found != expected => Err(conflict(queued.table, expected, found)),
            _ => Ok(()),
        }
    };
    let mut running: FuturesOrdered<_> = queue.drain(..).map(run).collect();
    while let Some(result) = within_stall("write to the target", running.next()).await? {
        result?;
    }
    Ok(())
}

/// `TRUNCATE` refuses a table that another refers to, such as one that the source has since dropped.
fn truncate_statements(tables: &[&TargetTable], is_referred_to: bool) -> String {
    if is_referred_to || !tables.iter().all(|table| table.truncatable) {
        return delete_all(tables.iter().copied());
    }
    let names: Vec<_> = tables.iter().map(|table| table.only()).collect();
    format!("SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE {}; SET CONSTRAINTS ALL DEFERRED", names.join(", "))
}

fn writing(table: &TableWriter) -> String {
    format!("write to {}", table.target.name)
}

fn blame(table: &TableWriter, problem: Diagnostic) -> Diagnostic {
    if problem.code == Code::TargetRejected { problem.in_table(&table.relation.name) } else { problem }
}

fn conflict(table: &TableWriter, expected: u64, found: u64) -> Diagnostic {
    let source = &table.relation.name;
    let message =
        format!("{} has {found} of the {expected} rows that a batch updates or deletes", table.target.name);
    let remedy =
        format!("run `walmask resync {source}`; if people write to the target, set conflicts = \"upsert\"");
    Diagnostic::error(Code::TargetConflict, message, remedy).in_table(source)
}

/// Tables are independent of each other, unless a foreign key or a trigger fires or they are truncated together.
fn plan_writes(slices: &[BatchSlice<'_>], tables: &[Arc<TableWriter>]) -> Vec<Write> {
    let mut compactors: Vec<_> = slices
        .iter()
        .zip(tables)
        .enumerate()
        .map(|(index, (it, table))| Compactor::new(index, table, it.batch))
        .collect();
    let mut writes = Vec::new();
    let has_truncate = slices.iter().flat_map(|slice| slice.changes).any(|change| change.op == Op::Truncate);
    if has_truncate || tables.iter().any(|table| table.target.has_triggers) {
        for (index, change) in in_commit_order(slices) {
            compactors[index].keep_order(change, &mut writes);
        }
        return writes;
    }
    for (compactor, slice) in compactors.iter_mut().zip(slices) {
        compact(compactor, slice.changes, &mut writes);
    }
    writes
}

fn compact(compactor: &mut Compactor<'_>, changes: &[Change], writes: &mut Vec<Write>) {
    let only_inserts = !compactor.table.upserts && changes.iter().all(|change| change.op == Op::Insert);
    for change in changes {
        if only_inserts { compactor.keep_order(change, writes) } else { compactor.add(change, writes) }
    }
    compactor.flush(writes);
}
