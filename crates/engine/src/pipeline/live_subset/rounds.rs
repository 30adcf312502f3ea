//! Reads the rows that may have entered a subset, a round at a time.
//!
//! A round reads while the stream goes on, and then waits until the stream has passed its snapshots. Only there are its
//! rows judged, since the source is ahead of the stream, and a row may have moved to another tenant in between.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Oid, Op};
use walmask_core::policy::StaleScope;
use walmask_mask::Masker;
use walmask_postgres::source::Visibility;
use walmask_postgres::source::chunk::footprint;
use walmask_postgres::source::key_order::Key;

use super::LiveSubset;
use super::reader::{READ_BYTES, Selection, SubsetReader, WALKED_PER_ROW, changed};
use crate::pipeline::junction::Turn;
use crate::pipeline::lane::Lane;
use crate::pipeline::retry::Backoff;
use crate::subset::{Candidates, Entry, Members, Task};

/// The stream waits while a round is judged.
const MOST_ROWS: u64 = 16_384;
const FIRST_ROWS: u64 = 1024;
const MOST_ITEMS: usize = 4096;
/// Rows that are read by key are likely to be wide.
const MOST_KEYS: usize = 64;
/// With the parents that it follows within a cycle of tables. A larger round is made again with fewer rows.
const MOST_BYTES: usize = 4 * READ_BYTES;
/// How long and how large the chain of one row's parents may be. A circle enters whole, so all of it is in memory.
const LONGEST_CHAIN: usize = 50_000;
const LARGEST_CHAIN: usize = 64 << 20;
/// Each of these pages of a task sorts all the rows that it has left. Then a walk along the key's index is tried.
const SORTED_PAGES: u32 = 16;
const MOST_UNCONFIRMED: usize = 16_384;
const IDLE_CONNECTION: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(5);

struct Rounds<'a> {
    subset: &'a LiveSubset<'a>,
    lane: &'a Lane<'a>,
    reader: SubsetReader<'a>,
    tasks: VecDeque<Task>,
    /// How many rows a statement may read.
    rows: u64,
    /// The table that was read last, which an error is about.
    table: Oid,
    has_awaited_writers: bool,
}

/// What a round has read.
#[derive(Default)]
struct Round {
    candidates: Candidates,
    maskers: Vec<Arc<Masker>>,
    /// The transactions that its first read must see.
    streamed: Vec<u32>,
    lsn: Lsn,
    rows: u64,
    bytes: usize,
    /// Where each of the first tasks has got to, with `None` for one that is done.
    tasks: Vec<Option<Key>>,
    /// The table that it has scanned, and the keys after which it began and ended.
    scan_from: Option<(Oid, Option<Key>)>,
    scan: Option<(Oid, Option<Key>)>,
}

/// Why a round is made again.
enum Retry {
    TooLarge,
    Failed(Diagnostic),
}

impl From<Diagnostic> for Retry {
    fn from(error: Diagnostic) -> Self {
        Self::Failed(error)
    }
}

impl<'a> LiveSubset<'a> {
    pub async fn keep_current(&'a self, lane: &'a Lane<'a>) -> Result<Infallible> {
        let reader = SubsetReader::new(self.context, &lane.junction);
        let mut rounds = Rounds {
            subset: self,
            lane,
            reader,
            tasks: VecDeque::new(),
            rows: FIRST_ROWS,
            table: 0,
            has_awaited_writers: false,
        };
        let (mut changes, mut schemas, mut backoff) =
            (self.changed.subscribe(), self.context.tracker.subscribe(), Backoff::default());
        // A switch lets a generation be swept.
        let mut events = self.context.control.subscribe();
        while self.is_open(&lane.stages) {
            changes.mark_unchanged();
            let result = rounds.step().await;
            self.members.borrow_mut().end_watch();
            match result {
                Ok(true) => backoff = Backoff::default(),
                Ok(false) => {
                    let woken = async {
                        tokio::select! { _ = changes.changed() => {}, _ = schemas.changed() => {}, _ = events.changed() => {} }
                    };
                    if timeout(IDLE_CONNECTION, woken).await.is_err() {
                        rounds.reader.disconnect();
                    }
                }
                Err(Retry::TooLarge) => {
                    rounds.rows = rounds.rows.div_ceil(4);
                    // The others come back in smaller tasks.
                    rounds.tasks.retain(|task| task.after.is_some());
                }
                Err(Retry::Failed(error)) => rounds.recover(error, &mut backoff).await?,
            }
        }
        std::future::pending().await
    }
}

impl<'a> Rounds<'a> {
    /// Tells whether there was anything to do.
    async fn step(&mut self) -> Result<bool, Retry> {
        let LiveSubset { context, store, members, .. } = self.subset;
        self.subset.follow()?;
        let outdated = members.borrow().tables.outdated();
        if let Some((table, reason)) = outdated {
            context.tracker.note_stale(table, (reason, StaleScope::All)).await?;
            return Ok(true);
        }
        if members.borrow().unconfirmed.len() > MOST_UNCONFIRMED {
            let seen = context.tracker.ask(Visibility::now).await?;
            members.borrow_mut().note_visible(&seen);
        }
        self.tasks.retain(|task| members.borrow().is_wanted(task));
        if self.tasks.is_empty()
            && members.borrow().oldest_work.is_some()
            && self.subset.is_open(&self.lane.stages)
        {
            let most = MOST_ITEMS.min(self.rows as usize);
            self.tasks =
                store.update(|store| members.borrow_mut().next_tasks(store, most, MOST_KEYS))?.into();
            if self.tasks.is_empty() {
                self.subset.wake();
                return Ok(true);
            }
        }
        let has_swept =
            (!self.subset.is_swept.get() || self.subset.next_sweep().is_some()) && self.sweep().await?;
        if self.tasks.is_empty() && self.next_scan().is_none() {
            return Ok(has_swept);
        }
        self.await_writers().await?;
        let round = self.read().await?;
        if round.rows > 0 {
            self.subset.parents.catch_up(context.tracker).await?;
        }
        self.admit(round).await.map(|()| true)
    }

    /// Gives `None` if the sink has left the lane.
    async fn turn_after(&self, lsn: Lsn) -> Result<Option<Turn<'a>>> {
        self.subset.context.urge(&self.lane.junction, lsn).await?;
        let turn = self.lane.junction.turn_between_transactions(lsn).await;
        if !self.subset.is_open(&self.lane.stages) {
            return Ok(None);
        }
        self.subset.follow().map(|_| Some(turn))
    }

    /// A cycle's tables are read for each other, so all must be ready.
    fn next_scan(&self) -> Option<(Oid, Option<Key>)> {
        let (members, loads) = (self.subset.members.borrow(), self.subset.loads.borrow());
        let (table, after) = members.next_scan()?;
        let cycle = members.tables.subset.table(table)?.cycle;
        let mut own = members.tables.subset.tables.iter().filter(|it| it.cycle == cycle);
        own.all(|it| loads.get(&it.oid).is_none_or(|load| load.may_be_read)).then_some((table, after))
    }

    /// An earlier run may have streamed a commit that is still not visible.
    async fn await_writers(&mut self) -> Result<()> {
        let (context, schema) = (self.subset.context, self.subset.context.tracker.current());
        if !self.has_awaited_writers && !context.source.server.standby {
            let tables =
                schema.review.subset.tables.iter().filter(|it| !context.is_as_old_as_the_slot(it.oid));
            for table in tables.filter_map(|it| schema.catalog.table(it.oid)) {
                context.wait_for_writers(table, || {}).await?;
            }
        }
        self.has_awaited_writers = true;
        Ok(())
    }

    async fn read(&mut self) -> Result<Round, Retry> {
        self.reader.follow_schema();
        let (scan, streamed) = (self.next_scan(), self.subset.members.borrow_mut().begin_watch());
        let mut round = Round { streamed, scan_from: scan.clone(), ..Round::default() };
        while let Some(task) =
            self.tasks.get(round.tasks.len()).filter(|_| round.rows < self.rows && round.bytes < READ_BYTES)
        {
            let Task { table, link, values, after, pages, is_dense, .. } = task.clone();
            let (walks, earlier) = (is_dense || pages >= SORTED_PAGES && pages.is_power_of_two(), round.rows);
            let children = |link| Selection::Children { link, values: &values, walks };
            let selection = link.map_or(Selection::Keys(&values), children);
            let ends_at = self.read_page(&mut round, table, selection, after.as_ref()).await?;
            // As many pages again are to be expected, and a sort would go through half of them for each.
            let sorted_per_row = u64::from(pages / 2).max(WALKED_PER_ROW);
            self.tasks[round.tasks.len()].is_dense =
                walks && (round.rows - earlier) * sorted_per_row >= self.rows * WALKED_PER_ROW;
            round.tasks.push(ends_at);
        }
        if let Some((table, after)) = scan {
            round.scan =
                Some((table, self.read_page(&mut round, table, Selection::All, after.as_ref()).await?));
        }
        let (rows, own_bytes) = (round.rows, round.bytes);
        self.read_cycles(&mut round).await?;
        // Beyond the first size a statement is cut short, and beyond the second the round is given up.
        let fitting = |bytes: usize, most: usize| rows * most as u64 / 2 / bytes.max(1) as u64;
        let fitting = fitting(own_bytes, READ_BYTES).min(fitting(round.bytes, MOST_BYTES)).max(1);
        self.rows = (self.rows * 2).min(MOST_ROWS).min(if rows > 0 { fitting } else { MOST_ROWS });
        Ok(round)
    }

    /// Gives the key after which there are more rows.
    async fn read_page(
        &mut self,
        round: &mut Round,
        table: Oid,
        selection: Selection<'_>,
        after: Option<&Key>,
    ) -> Result<Option<Key>, Retry> {
        self.table = table;
        let masker = self.reader.plan(table).await?.masker.clone();
        // The same ones are waited for each time, since under a synchronous standby the latest never show yet.
        let streamed = std::mem::take(&mut round.streamed);
        let shows_streamed = |seen: &Visibility| streamed.iter().all(|&it| seen.sees_streamed(it));
        let mut chunk = self.reader.read(table, selection, after, self.rows).await?;
        while !shows_streamed(&chunk.moment.visibility) {
            while !shows_streamed(&self.subset.context.tracker.ask(Visibility::now).await?) {
                sleep(PAUSE).await;
            }
            chunk = self.reader.read(table, selection, after, self.rows).await?;
        }
        round.lsn = round.lsn.max(chunk.moment.lsn);
        round.rows += chunk.batches.iter().map(|batch| batch.changes.len() as u64).sum::<u64>();
        round.bytes += chunk.batches.iter().map(footprint).sum::<usize>();
        let mut members = self.subset.members.borrow_mut();
        members.note_visible(&chunk.moment.visibility);
        if !members.add_candidates(&mut round.candidates, &self.subset.shape(&masker), chunk.batches) {
            return Err(changed().into());
        }
        round.maskers.push(masker);
        Ok(chunk.ends_at)
    }

    /// Adds the parents that may enter together with the round's rows, and theirs in turn.
    async fn read_cycles(&mut self, round: &mut Round) -> Result<(), Retry> {
        let LiveSubset { store, members, .. } = self.subset;
        let most_bytes = if self.rows > 1 { MOST_BYTES } else { LARGEST_CHAIN };
        for _ in 0..=LONGEST_CHAIN {
            let closure =
                store.update(|store| members.borrow_mut().missing_parents(store, &mut round.candidates))?;
            if closure.is_empty() {
                return Ok(());
            }
            for ((child, link), values) in closure {
                let parent = members
                    .borrow()
                    .tables
                    .subset
                    .table(child)
                    .and_then(|it| Some(it.links.get(link)?.parent));
                let (parent, selection, mut after) =
                    (parent.ok_or_else(changed)?, Selection::Parents((child, link), &values), None);
                while round.bytes <= most_bytes {
                    after = self.read_page(round, parent, selection, after.as_ref()).await?;
                    if after.is_none() {
                        break;
                    }
                }
            }
            if round.bytes > most_bytes && self.rows > 1 {
                return Err(Retry::TooLarge);
            } else if round.bytes > most_bytes {
                break;
            }
        }
        let message = format!(
            "rows that may enter the subset refer to each other in a chain of more than {LONGEST_CHAIN} steps or {} MB",
            LARGEST_CHAIN >> 20
        );
        let remedy = "break the chain with a NULL, omit every column of the table, or use `walmask copy`";
        Err(Diagnostic::error(Code::SubsetBroken, message, remedy).into())
    }

    async fn admit(&mut self, round: Round) -> Result<(), Retry> {
        let LiveSubset { store, members, loads, .. } = self.subset;
        let Some(_turn) = self.turn_after(round.lsn).await? else { return Ok(()) };
        round.maskers.iter().try_for_each(|masker| self.subset.check_load(masker))?;
        let is_same_scan = round.scan.is_none() || members.borrow().next_scan() == round.scan_from;
        if !self.reader.follow_schema() || !members.borrow().are_current(&round.candidates) || !is_same_scan {
            return Ok(());
        }
        store.update(|store| {
            let members = &mut *members.borrow_mut();
            let since = self
                .tasks
                .iter()
                .take(round.tasks.len())
                .map(|task| task.since)
                .fold(members.position.lsn, Lsn::min);
            round
                .scan
                .iter()
                .try_for_each(|(table, through)| members.note_scanned(store, *table, through.as_ref()))?;
            let entry =
                |table| if loads.borrow().contains_key(&table) { Entry::Snapshot } else { Entry::Insert };
            members.admit(store, round.candidates, since, entry)?;
            let read: Vec<_> = self.tasks.drain(..round.tasks.len()).zip(round.tasks).collect();
            for (task, after) in read {
                // To the back, so that a large tenant does not keep the other tables waiting.
                match after {
                    Some(_) => self.tasks.push_back(task.after(after)),
                    None => members.finish_task(store, &task)?,
                }
            }
            for (table, rows) in members.output.counts(Op::Read) {
                loads.borrow_mut().entry(table).and_modify(|load| load.rows += rows);
            }
            Ok(())
        })?;
        self.subset.send_between(&self.lane.stages, false).await;
        Ok(())
    }

    /// Tells whether there was anything to sweep.
    async fn sweep(&mut self) -> Result<bool> {
        let LiveSubset { context, store, members, is_swept, .. } = self.subset;
        let has_doubts = store.update(|store| Members::has_doubts(store))?;
        if !has_doubts && self.subset.next_sweep().is_none() {
            if members.borrow().tables.unscanned().is_none() {
                is_swept.set(true);
                self.subset.wake();
            }
            return Ok(false);
        }
        // A row in doubt may come again with the changes that are read a second time.
        let lsn = if has_doubts {
            context.tracker.ask(async |sql| sql.wal_end().await).await?
        } else {
            members.borrow().position.lsn
        };
        let Some(turn) = self.turn_after(lsn).await? else { return Ok(false) };
        let sends_deletes = context.config.sinks[self.subset.sink].capabilities().old_rows.need_deletes();
        let former = self.subset.next_sweep();
        store.update(|store| match has_doubts {
            true => members.borrow_mut().remove_doubted(store),
            false => former.map_or(Ok(()), |it| members.borrow_mut().sweep(store, it, sends_deletes)),
        })?;
        self.subset.send_between(&self.lane.stages, !has_doubts).await;
        drop(turn);
        sleep(PAUSE).await;
        Ok(true)
    }

    /// Gives the error back unless another try may go better.
    async fn recover(&mut self, error: Diagnostic, backoff: &mut Backoff) -> Result<()> {
        let context = self.subset.context;
        if self.subset.store.has_failed() {
            return Err(error);
        }
        // A statement about a column that has just gone has an error of its own.
        if !error.code.is_transient() || error.code == Code::CatalogChanged {
            context.tracker.rescan().await;
        }
        if !self.reader.follow_schema() || error.is_lock_timeout() || error.code == Code::CatalogChanged {
            sleep(PAUSE).await;
        } else if error.code.is_transient() {
            context.reporter.metrics.count_error(&error);
            backoff.wait_after([&error]).await;
        } else {
            return Err(self.subset.in_table(self.table, error));
        }
        Ok(())
    }
}
