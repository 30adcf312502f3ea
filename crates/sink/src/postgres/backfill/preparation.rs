//! What lies between a load's last row and its switch: indexes, the parked changes, and a look at the old rows.
//!
//! Each step finds what an earlier process has done of it, so the work goes on after a crash at any point. In the
//! background, the server commits each long step by itself.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Oid};

use super::in_place::{Comparison, Listing};
use super::load_table::LoadTable;
use super::parked::Backlog;
use super::strategy::{MANY_ROWS, OldTable, Strategy};
use crate::postgres::apply::apply_alone;
use crate::postgres::foreign_objects::warn_of_old_definition;
use crate::postgres::session::{FREE_PLANS, KEYED_PLANS, Session, diagnose, query};
use crate::postgres::statements::{TableWriter, integers, widen};
use crate::postgres::target::{TargetTable, dropped};
use crate::postgres::writer::ReplicaWriter;

/// Reading or indexing a larger table would hold up the stream for too long.
const LARGE_BYTES: i64 = 4 << 20;
/// So few changes are left to the sink's own thread.
pub const FEW_CHANGES: u64 = 5000;

pub async fn is_any_large(session: &Session, tables: &[String]) -> Result<bool> {
    let select = "select from unnest($1::text[]) name, to_regclass(name) id
                  where greatest(pg_table_size(id), (select sum(pg_table_size(relid)) from pg_partition_tree(id))) > $2::int8";
    Ok(!query(&session.sql, select, &[&tables, &LARGE_BYTES]).await?.is_empty())
}

pub struct Preparation {
    table: Arc<LoadTable>,
    pub strategy: Strategy,
    /// The table that readers see, as it was when the work began.
    pub old: Option<(Oid, OldTable)>,
    pub is_large: bool,
    pub is_done: bool,
    /// For a load whose differing keys are to be listed.
    comparison: Option<Comparison>,
    /// Whether they are. The keys of later changes are added to them.
    pub lists_keys: bool,
    /// Whether a comparison has found that few rows differ.
    differs_little: bool,
    /// By field, the least and the greatest value that a sequence must pass.
    pub ranges: HashMap<usize, (i64, i64)>,
    /// The names of the parts that the table must go without.
    pub broken: Vec<String>,
    /// `None` after the table's indexes have changed.
    writer: Option<TableWriter>,
}

impl Preparation {
    /// Looks at what the target has. It gives the old table the columns of the new rows, if that table is to stay.
    pub async fn plan(writer: &mut ReplicaWriter, table: &Arc<LoadTable>) -> Result<Self> {
        let tables = [table.name.rows().sql(), table.name.parked(), table.target.sql()];
        // Measuring a table would wait for an orphan's lock on it.
        let is_large = table.name.work_lock().is_held(&writer.session).await?
            || is_any_large(&writer.session, &tables).await?;
        let (mut old, mut comparison) = (None, None);
        match TargetTable::read(&writer.session.sql, &table.target).await? {
            None if table.design.is_none() => return Err(dropped(&table.target)),
            None => {}
            Some(existing) => {
                let facts = examine(writer, table, &existing, is_large).await?;
                old = Some((existing.oid, facts));
                if facts.is_worth_comparing() {
                    let existing = writer.fit(&table.relation, existing).await?;
                    let loaded = table.writer(&writer.session.sql).await?;
                    comparison =
                        Some(Comparison::new(table, &loaded, &existing)).filter(|it| it.can_list_keys());
                }
            }
        }
        let strategy = Strategy::choose(old.map(|it| it.1), None);
        let (table, (is_done, lists_keys, differs_little, ranges, writer)) = (table.clone(), <_>::default());
        Ok(Self {
            table,
            strategy,
            old,
            is_large,
            is_done,
            comparison,
            lists_keys,
            differs_little,
            ranges,
            broken: Vec::new(),
            writer,
        })
    }

    pub fn changes_many_in_place(&self) -> bool {
        self.strategy == Strategy::InPlace && self.is_large && !self.differs_little
    }

    /// Has the table changed in place, if it was to be swapped only for speed.
    pub fn forgo_swap(&mut self) {
        if self.strategy == Strategy::Swap {
            self.strategy = Strategy::InPlace;
        }
    }

    /// On a connection of its own, it commits each step, and goes on to apply the changes that were parked meanwhile.
    pub async fn run_alone(&mut self, session: &mut Session) -> Result<()> {
        self.run(session, true).await?;
        let mut earlier = u64::MAX;
        let pruning = self.comparison.as_ref().filter(|_| self.lists_keys && self.differs_little);
        if let Some(pruning) = pruning.map(Comparison::pruning) {
            // Most listed rows have only changed since the index was begun, and the switch would read each again.
            self.replay(session, Backlog::read(session, &self.table).await?, true).await?;
            end_step(session, true).await?;
            long_step(session, &pruning, true).await?;
        }
        loop {
            end_step(session, true).await?;

            let backlog = Backlog::read(session, &self.table).await?;
            let changes = backlog.changes;
            self.replay(session, backlog, true).await?;
            if changes <= FEW_CHANGES || changes >= earlier {
                return Ok(());
            }
            earlier = changes;
        }
    }

    pub async fn run(&mut self, session: &mut Session, is_alone: bool) -> Result<()> {
        if self.is_done {
            return Ok(());
        }
        let table = self.table.clone();
        let is_compared = self.adopt_list(session).await?;
        let mut present = table.drop_outdated_parts(session).await?;
        for statement in self.missing(table.key_part(), &mut present) {
            long_step(session, &statement, is_alone).await?;
        }
        self.replay(session, Backlog::read(session, &table).await?, is_alone).await?;
        // An index cannot be built over checks that are still to run.
        session.run_deferred_checks().await?;
        end_step(session, is_alone).await?;
        if let Some(listing) = self.listing().filter(|_| !is_compared) {
            long_step(session, &listing.statements, is_alone).await?;
            self.adopt_list(session).await?;
        }
        self.broken = table.find_broken_parts(session).await?;
        if !self.lists_keys {
            let parts =
                if self.strategy == Strategy::InPlace { Vec::new() } else { table.all_parts(&self.broken) };
            let (mut steps, analyze) =
                (self.missing(parts, &mut present), format!("ANALYZE {}", table.name.rows().sql()));
            // An index on an expression needs statistics of its own, and so the last one brings them.
            match steps.last_mut() {
                Some(last) => *last = format!("{last}; {analyze}"),
                None if is_alone && has_statistics(session, &table).await? => {}
                None => steps.push(analyze),
            }
            for statement in steps {
                long_step(session, &statement, is_alone).await?;
            }
        }
        self.read_ranges(session).await?;
        self.is_done = true;
        Ok(())
    }

    fn listing(&self) -> Option<Listing> {
        let (comparison, (_, old)) = self.comparison.as_ref().zip(self.old)?;
        Some(comparison.listing(old.is_disposable.then_some(MANY_ROWS + 1)))
    }

    /// Chooses the strategy by the list of differing keys, and gives whether the target has one for this comparison.
    /// It comes before any change is applied, and drops any other list, which would miss that change's keys.
    async fn adopt_list(&mut self, session: &Session) -> Result<bool> {
        let differing = self.table.name.differing();
        let select = "select obj_description(id, 'pg_class') from to_regclass($1) id where id is not null";
        let Some(found) = query(&session.sql, select, &[&differing]).await?.pop() else { return Ok(false) };
        if self.listing().is_none_or(|listing| found.get::<_, Option<String>>(0) != Some(listing.comment)) {
            return session.execute(&format!("DROP TABLE {differing}")).await.map(|()| false);
        }
        let count = format!("select count(*) from (select from {differing} limit {}) keys", MANY_ROWS + 1);
        let count =
            query(&session.sql, &count, &[]).await?.pop().map(|row| row.get::<_, i64>(0).unsigned_abs());
        self.strategy = Strategy::choose(self.old.map(|it| it.1), count);
        self.lists_keys = self.strategy == Strategy::InPlace;
        self.differs_little = count.is_some_and(|rows| rows <= MANY_ROWS);
        Ok(true)
    }

    /// The statements for those parts that are not `present`, which count as present from here on.
    fn missing(
        &mut self,
        parts: impl IntoIterator<Item = (String, String)>,
        present: &mut BTreeSet<String>,
    ) -> Vec<String> {
        self.writer = None;
        parts.into_iter().filter_map(|(name, statement)| present.insert(name).then_some(statement)).collect()
    }

    async fn read_ranges(&mut self, session: &Session) -> Result<()> {
        if self.table.sequenced.is_empty() {
            return Ok(());
        }
        let loaded = self.writer.insert(self.table.writer(&session.sql).await?);
        for &field in &self.table.sequenced {
            let (name, data_type) = (self.table.columns([field]), &loaded.column(field).data_type);
            let is_integer = data_type.kind().is_integer() && !data_type.is_array();
            let value = if is_integer {
                name
            } else {
                format!("substring({name}::text from '^-?[0-9]{{1,18}}$')::int8")
            };
            let select = format!(
                "select min({value})::int8, max({value})::int8 from {}",
                self.table.name.rows().sql()
            );
            session.execute(FREE_PLANS).await?;
            let row = session.sql.client.query_one(&select, &[]).await;
            let row = row.map_err(|error| diagnose("advance a sequence", &error))?;
            session.execute(KEYED_PLANS).await?;
            widen(
                &mut self.ranges,
                field,
                [0, 1].into_iter().filter_map(|end| row.get::<_, Option<i64>>(end)),
            );
        }
        Ok(())
    }

    /// Alone, it commits each page, unless a deferred check may need the rest of a source transaction.
    pub async fn replay(
        &mut self,
        session: &mut Session,
        mut backlog: Backlog,
        is_alone: bool,
    ) -> Result<()> {
        let deferrable = "select from pg_constraint where conrelid = $1::text::regclass and condeferrable";
        let commits_pages =
            is_alone && query(&session.sql, deferrable, &[&self.table.name.rows().sql()]).await?.is_empty();
        while let Some(batch) = backlog.take(session, &self.table).await? {
            self.apply(session, &batch).await?;
            end_step(session, commits_pages).await?;
        }
        Ok(())
    }

    pub async fn apply(&mut self, session: &mut Session, batch: &Batch) -> Result<()> {
        self.table.add_partitions(session).await?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unknown => unknown.insert(self.table.writer(&session.sql).await?),
        };
        apply_alone(session, writer, batch).await?;
        for &field in &self.table.sequenced {
            widen(&mut self.ranges, field, integers(&batch.columns[field]));
        }
        match self.comparison.as_ref().filter(|_| self.lists_keys) {
            Some(comparison) => comparison.add_keys(session, batch).await,
            None => Ok(()),
        }
    }
}

async fn long_step(session: &Session, statement: &str, is_alone: bool) -> Result<()> {
    if is_alone { session.execute_and_commit(statement).await } else { session.execute(statement).await }
}

async fn has_statistics(session: &Session, table: &LoadTable) -> Result<bool> {
    let select = "select from pg_stats where schemaname = 'walmask' and tablename = $1::text::name limit 1";
    Ok(!query(&session.sql, select, &[&table.name.rows().name]).await?.is_empty())
}

async fn end_step(session: &mut Session, is_alone: bool) -> Result<()> {
    if is_alone {
        session.commit().await?;
    }
    session.begin().await
}

async fn examine(
    writer: &ReplicaWriter,
    table: &LoadTable,
    old: &TargetTable,
    is_large: bool,
) -> Result<OldTable> {
    let sql = &writer.session.sql;
    let mut facts =
        OldTable { has_rows: old.has_rows(sql).await?, is_outdated: false, is_disposable: false, is_large };
    if let Some((design, created)) =
        table.design.as_ref().zip(writer.checkpoint_table.created(&table.relation.name))
    {
        facts.is_outdated = design.created() != *created;
        // A small table that is up to date stays in any case.
        if facts.is_outdated || is_large {
            let foreign_object = writer.find_foreign_object(old, created, true).await?;
            facts.is_disposable = foreign_object.is_none();
            if let Some(foreign_object) = foreign_object.filter(|_| facts.is_outdated) {
                warn_of_old_definition(&old.name, &foreign_object);
            }
        }
    }
    Ok(facts)
}
