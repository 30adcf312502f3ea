//! Reads rows of narrowed tables, each statement under a snapshot of its own.

use std::collections::HashMap;
use std::rc::Rc;

use tokio::time::Instant;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Oid;
use walmask_core::policy::subset::Link;
use walmask_postgres::source::chunk::{Chunk, ChunkReader, Wanted};
use walmask_postgres::source::key_match::KeyMatch;
use walmask_postgres::source::key_order::Key;

use crate::pipeline::backfill::TablePlan;
use crate::pipeline::context::Context;
use crate::pipeline::junction::Junction;

/// What one statement reads at most.
pub const READ_BYTES: usize = 4 << 20;
/// For each row that is wanted, a walk along the key's index looks at no more than this many.
pub const WALKED_PER_ROW: u64 = 64;

#[derive(Clone, Copy)]
pub enum Selection<'a> {
    All,
    Keys(&'a [Key]),
    /// Those that refer to these keys through one of the table's links.
    Children {
        link: usize,
        values: &'a [Key],
        walks: bool,
    },
    /// Those that these values refer to, through a link of another table or the same.
    Parents((Oid, usize), &'a [Key]),
}

pub struct SubsetReader<'a> {
    context: &'a Context<'a>,
    junction: &'a Junction,
    connection: Option<ChunkReader>,
    plans: HashMap<Oid, Rc<TablePlan>>,
    /// By link, and by whether its parents are read. They hold as long as the plans do.
    matches: HashMap<(Oid, usize, bool), Rc<KeyMatch>>,
}

pub fn changed() -> Diagnostic {
    let message = "a table changed just as rows of its subset were read";
    Diagnostic::error(Code::CatalogChanged, message, "nothing to do: walmask looks again")
}

impl<'a> SubsetReader<'a> {
    pub fn new(context: &'a Context<'a>, junction: &'a Junction) -> Self {
        Self { context, junction, connection: None, plans: HashMap::new(), matches: HashMap::new() }
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Forgets what was planned under another schema, and tells whether all still holds.
    pub fn follow_schema(&mut self) -> bool {
        let schema = self.context.tracker.current();
        let holds = |plan: &Rc<TablePlan>| {
            let basis = |record: &walmask_core::policy::TableRecord| record.subset.clone();
            let oid = plan.table.oid;
            Rc::ptr_eq(&plan.schema, &schema)
                || plan.holds_in(&schema)
                    && plan.schema.record(oid).map(basis) == schema.record(oid).map(basis)
        };
        let all_hold = self.plans.values().all(holds);
        if self.plans.values().any(|plan| !Rc::ptr_eq(&plan.schema, &schema)) {
            (self.plans, self.matches) = <_>::default();
        }
        all_hold
    }

    pub async fn plan(&mut self, table: Oid) -> Result<Rc<TablePlan>> {
        if let Some(plan) = self.plans.get(&table) {
            return Ok(plan.clone());
        }
        let name = self.context.tracker.current().record(table).ok_or_else(changed)?.name.clone();
        let plan = Rc::new(TablePlan::make((&name, table), self.context.tracker).await?.ok_or_else(changed)?);
        self.plans.insert(table, plan.clone());
        Ok(plan)
    }

    async fn key_match(&mut self, (child, place): (Oid, usize), reads_parents: bool) -> Result<Rc<KeyMatch>> {
        if let Some(known) = self.matches.get(&(child, place, reads_parents)) {
            return Ok(known.clone());
        }
        let subset = self.plan(child).await?.schema.review.subset.clone();
        let link: &Link = subset.table(child).and_then(|table| table.links.get(place)).ok_or_else(changed)?;
        let read = async |sql: &_| match reads_parents {
            true => KeyMatch::parents(sql, child, link).await,
            false => KeyMatch::children(sql, child, link).await,
        };
        let key_match = Rc::new(self.context.tracker.ask(read).await?);
        self.matches.insert((child, place, reads_parents), key_match.clone());
        Ok(key_match)
    }

    /// The first `rows` of a selection whose keys are after `after`.
    pub async fn read(
        &mut self,
        table: Oid,
        selection: Selection<'_>,
        after: Option<&Key>,
        rows: u64,
    ) -> Result<Chunk> {
        let (plan, readers) = (self.plan(table).await?, self.context.readers);
        let Some((order, fields)) = &plan.key else {
            let message = format!(
                "{} is in a subset, but its key's index does not give its rows in order",
                plan.table.name
            );
            let remedy = "give it a plain primary key, whose types and collations this role may use";
            return Err(Diagnostic::error(Code::NoReplicaIdentity, message, remedy));
        };
        let matched = match selection {
            Selection::Children { link, values, .. } => {
                Some((self.key_match((table, link), false).await?, values))
            }
            Selection::Parents(link, values) => Some((self.key_match(link, true).await?, values)),
            _ => None,
        };
        let (rows, bytes) = (rows.min(readers.most_rows()), READ_BYTES / 2);
        let walked =
            matches!(selection, Selection::Children { walks: true, .. }).then_some(rows * WALKED_PER_ROW);
        let wanted = match (selection, &matched) {
            (_, Some((by, values))) => Wanted::Matching { by, values, walked, after, rows, bytes },
            (Selection::Keys(keys), _) => Wanted::Keys(keys),
            _ => Wanted::Range { after, up_to: None, rows, bytes, in_disk_order: false },
        };
        let (_reading, began) = (readers.reading(&self.junction.chunk_memory, false).await, Instant::now());
        let reader = match self.connection.take() {
            Some(reader) => reader,
            None => readers.connect().await?,
        };
        let moment = reader.begin_chunk(&plan.table, order).await?;
        let chunk = reader.read((moment, &[]), plan.read(), (order, fields), wanted).await?;
        readers.note_read(chunk.batches.iter().map(|batch| batch.changes.len() as u64).sum(), began);
        self.connection = Some(reader).filter(|_| !chunk.was_cut_short);
        Ok(chunk)
    }
}
