//! Keeps one sink's subset current under `run`: narrows the stream, and reads the rows that enter beside it.
//!
//! Whatever changes the [store](crate::subset) has the lane's turn, and sends the sink its changes together with the
//! store's version. So each checkpoint of the sink has a version that fits its rows exactly.

mod parents;
mod reader;
mod rounds;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use parents::ParentWatch;
use serde_json::json;
use tokio::sync::watch;
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::{Batch, Lsn, Oid, Position};
use walmask_core::policy::TableRecord;
use walmask_io::durable;
use walmask_mask::Masker;
use walmask_sink::{OldRows, SinkCheckpoint};

use super::context::Context;
use super::routes::inputs_of_deletes;
use super::schema_tracker::Schema;
use super::stages::item::{Raw, Step, StreamProgress, SubsetProgress};
use super::stages::{Priority, Stages};
use super::supervisor::SinkId;
use crate::state::LastCommit;
use crate::subset::{Generation, Members, Pass, Shape, Store, Wanted};

pub struct LiveSubset<'a> {
    pub context: &'a Context<'a>,
    pub sink: SinkId,
    pub store: Arc<Store>,
    members: RefCell<Members>,
    parents: ParentWatch,
    /// The schema that the members were last told of.
    followed: RefCell<Weak<Schema>>,
    /// Whether deletes have that schema's shapes yet.
    has_its_shapes: Cell<bool>,
    /// The tables whose snapshots the sink is loading.
    loads: RefCell<HashMap<Oid, Load>>,
    /// Whether the last look found nothing to sweep.
    is_swept: Cell<bool>,
    /// Wakes the rounds and the backfills.
    changed: watch::Sender<()>,
}

struct Load {
    /// Of all its rows and changes.
    shapes: String,
    /// Whether each change from before its start is visible.
    may_be_read: bool,
    rows: usize,
}

/// What must stay the same throughout a load.
pub fn shapes(masker: &Masker) -> String {
    masker.input.shape() + "\n" + &masker.output.shape()
}

impl<'a> LiveSubset<'a> {
    /// Takes the store back to the checkpoint. Gives `None` for a sink that has no subset.
    pub fn open(
        context: &'a Context<'a>,
        sink: SinkId,
        checkpoint: &mut SinkCheckpoint,
    ) -> Result<Option<Self>> {
        let (settings, mut stores) =
            (&context.config.sinks[sink], context.run_state.subset_stores.borrow_mut());
        let (path, open) = (Store::path(&context.config.state_dir, &settings.name), stores.remove(&sink));
        if !context.masking.config.rule_config.rules.has_cascade() {
            checkpoint.subset = None;
            // It is of no further use, so it does no harm if it stays.
            let _ = durable::remove_if_present(&path);
            return Ok(None);
        }
        let store = open.filter(|it| !it.has_failed()).map_or_else(|| Store::open(path).map(Arc::new), Ok)?;
        stores.insert(sink, store.clone());
        let is_atomic = settings.capabilities().is_atomic;
        let (version, had_another) =
            store.restore(checkpoint.subset.as_ref(), |key| Members::in_doubt(key).filter(|_| !is_atomic))?;
        let schema = context.tracker.current();
        let held = schema.review.subset.tables.iter().filter_map(|table| {
            let sync = checkpoint.tables.get(&table.name.to_string())?;
            let goes_on = sync.backfill.as_ref().is_some_and(|cursor| cursor.read.is_some());
            (sync.snapshot_lsn.is_some() || goes_on).then_some((table.oid, sync.snapshot_number))
        });
        let secrets = (&context.mask_registry.keyring, &*version.store);
        let members = store.update(|store| {
            let mut members = Members::load(store, secrets, checkpoint.position, held.collect())?;
            members.tables.shows_old_rows = settings.capabilities().old_rows == OldRows::Replaced;
            let may_repeat = !is_atomic && (had_another || Members::has_doubts(store)?);
            members.expect_repeats(store, may_repeat.then_some(schema.catalog.lsn)).map(|()| members)
        })?;
        checkpoint.subset = Some(version);
        let (parents, followed, has_its_shapes, loads, is_swept, changed) = <_>::default();
        Ok(Some(Self {
            context,
            sink,
            store,
            members: RefCell::new(members),
            parents,
            followed,
            has_its_shapes,
            loads,
            is_swept,
            changed,
        }))
    }

    /// Once the sink has left the lane, another lane may have the store.
    fn is_open(&self, stages: &Stages) -> bool {
        stages.sinks().contains(&self.sink)
    }

    /// Comes before each use of the members.
    fn follow(&self) -> Result<Rc<Schema>> {
        let schema = self.context.tracker.current();
        let (subset, members) = (&schema.review.subset, &mut *self.members.borrow_mut());
        let maskers = || subset.tables.iter().filter_map(|table| schema.masker(table.oid));
        if self.followed.replace(Rc::downgrade(&schema)).as_ptr() != Rc::as_ptr(&schema) {
            let wanted =
                subset.tables.iter().filter_map(|it| Some((it.oid, self.wanted(schema.record(it.oid)?)?)));
            self.store.update(|store| members.tables.follow(store, subset.clone(), wanted.collect()))?;
            let unseen: Vec<_> = maskers().filter(|it| !members.output.has_shape(it.input.oid)).collect();
            unseen.into_iter().for_each(|it| members.output.note_shape(it));
            self.has_its_shapes.set(false);
            self.is_swept.set(false);
        }
        // A migrated table may get no change that brings its new shape.
        if !self.has_its_shapes.get()
            && members.position.lsn >= schema.catalog.lsn
            && members.output.len() == 0
        {
            maskers().for_each(|it| members.output.note_shape(it));
            self.has_its_shapes.set(true);
        }
        Ok(schema)
    }

    fn wanted(&self, record: &TableRecord) -> Option<Wanted> {
        let key = record.live_columns().filter(|column| column.key_place.is_some());
        let key: Vec<_> =
            key.map(|it| json!([it.number, it.key_place, it.fate, it.fingerprint, it.data_type])).collect();
        Some(Wanted {
            number: record.snapshot_for(&self.context.config.sinks[self.sink].name),
            basis: record.subset.clone()?,
            key: self.context.mask_registry.keyring.fingerprint(&json!(key).to_string()),
        })
    }

    fn shape(&self, masker: &Arc<Masker>) -> Shape {
        Shape {
            masker: masker.clone(),
            inputs_of_deletes: inputs_of_deletes(masker, &self.context.masking.config.sinks),
        }
    }

    /// Has a table that is being loaded start over unless rows of this shape fit that load.
    fn check_load(&self, masker: &Masker) -> Result<()> {
        if self.loads.borrow().get(&masker.input.oid).is_none_or(|load| load.shapes == shapes(masker)) {
            return Ok(());
        }
        self.give_up(masker.input.oid)
    }

    fn give_up(&self, table: Oid) -> Result<()> {
        self.changed.send_replace(());
        self.store.update(|store| {
            self.members.borrow_mut().tables.give_up(store, table, "it was altered during its backfill")
        })
    }

    /// Whether a batch must go through [`Self::send_stream`].
    pub fn narrows(schema: &Schema, masker: &Masker) -> bool {
        masker.plan.is_narrowed || schema.review.subset.table(masker.input.oid).is_some()
    }

    /// Sends one stretch of the stream: the part of `narrowed` that is in the subset, and all of `whole`.
    pub async fn send_stream(
        &self,
        stages: &Stages,
        (mut narrowed, mut whole): (Vec<Raw>, Vec<Raw>),
        progress: StreamProgress,
    ) -> Result<()> {
        if self.may_follow_migration(&narrowed) {
            self.parents.catch_up(self.context.tracker).await?;
        }
        if !self.is_open(stages) {
            return Ok(());
        }
        let schema = self.follow()?;
        // A table's last changes under a former name.
        narrowed.retain(|(masker, _)| {
            schema.review.subset.table(masker.input.oid).is_some_and(|it| it.name == masker.input.name)
        });
        let position = self.members.borrow().position;
        let is_new = |batch: &Batch| batch.changes.last().is_some_and(|last| last.origin.position > position);
        narrowed.retain(|(_, batch)| is_new(batch));
        narrowed.iter().try_for_each(|(masker, _)| self.check_load(masker))?;
        if narrowed.is_empty() && !self.members.borrow().is_cascading() {
            self.members.borrow_mut().skip_to(progress.position);
        } else {
            let mut batches =
                Some(narrowed.into_iter().map(|(masker, batch)| (self.shape(&masker), batch)).collect());
            let mut pass = None;
            loop {
                let is_done = self.store.update(|store| {
                    let members = &mut *self.members.borrow_mut();
                    if let Some(batches) = batches.take() {
                        pass = Some(Pass::new(members, store, batches, progress.position)?);
                    }
                    pass.as_mut().map_or(Ok(true), |pass| pass.step(members, store))
                })?;
                if is_done {
                    break;
                }
                let position = self.members.borrow().position.min(progress.position);
                let last_commit = LastCommit { lsn: position.lsn, transaction: None };
                let so_far = StreamProgress { position, last_commit, is_latest: false, ..progress };
                self.send_output(stages, split_off_through(&mut whole, position), so_far).await;
                tokio::task::yield_now().await;
                if !self.is_open(stages) {
                    return Ok(());
                }
            }
            self.changed.send_replace(());
        }
        self.send_output(stages, whole, progress).await;
        Ok(())
    }

    /// Whether a change may have come after a migration of a parent that the accepted schema does not know.
    fn may_follow_migration(&self, batches: &[Raw]) -> bool {
        let schema = self.context.tracker.current();
        let has_parents = |(masker, _): &&Raw| {
            schema.review.subset.table(masker.input.oid).is_some_and(|it| !it.links.is_empty())
        };
        let changes = batches.iter().filter(has_parents).flat_map(|(_, batch)| {
            batch.changes.chunk_by(|one, next| one.origin.transaction == next.origin.transaction)
        });
        changes.filter_map(|own| own[0].origin.transaction).any(|it| !self.parents.covers(it))
    }

    fn progress(&self) -> SubsetProgress {
        SubsetProgress { version: self.store.version(), pending_since: self.members.borrow().oldest_work }
    }

    async fn send_output(&self, stages: &Stages, mut batches: Vec<Raw>, progress: StreamProgress) {
        let old_rows = self.members.borrow_mut().output.take_old_rows();
        batches.append(&mut self.members.borrow_mut().output.take());
        let step = Step::Stream(StreamProgress { subset: self.progress(), ..progress });
        if !old_rows.is_empty() {
            let number = |table| Some((table, self.members.borrow().tables.current(table)?.made_for.number));
            let successors = old_rows.iter().filter_map(|(masker, _)| number(masker.input.oid)).collect();
            stages.send(old_rows, vec![(self.sink, Step::OldOrphans { successors })], Priority::Stream).await;
        }
        stages.send(batches, vec![(self.sink, step)], Priority::Stream).await;
    }

    /// For what was changed between two stretches of the stream.
    async fn send_between(&self, stages: &Stages, are_former: bool) {
        let batches = self.members.borrow_mut().output.take();
        let step = Step::Subset { progress: self.progress(), are_former };
        stages.send(batches, vec![(self.sink, step)], Priority::Stream).await;
        self.wake();
    }

    /// Has the backfills and `--until-caught-up` look whether they are done.
    fn wake(&self) {
        self.changed.send_replace(());
        self.context.control.wake();
    }

    /// Starts a table's members afresh, for a backfill that has the turn. Tells whether it may go on, or else must wait
    /// for a snapshot of another number.
    pub async fn begin_load(&self, stages: &Stages, masker: &Arc<Masker>, number: u64) -> Result<bool> {
        if !self.is_open(stages) {
            return Ok(false);
        }
        self.follow()?;
        let has_begun = self
            .store
            .update(|store| self.members.borrow_mut().tables.begin(store, masker.input.oid, number))?;
        if has_begun {
            self.note_load(masker);
        }
        self.send_between(stages, false).await;
        Ok(has_begun)
    }

    /// For a load that the sink goes on with. `fits` tells whether it has rows of the masker's shape.
    pub fn resume_load(&self, masker: &Arc<Masker>, fits: bool) -> Result<bool> {
        self.follow()?;
        if fits {
            self.note_load(masker)
        } else {
            self.give_up(masker.input.oid)?
        }
        Ok(fits)
    }

    fn note_load(&self, masker: &Arc<Masker>) {
        self.members.borrow_mut().output.note_shape(masker);
        self.loads
            .borrow_mut()
            .insert(masker.input.oid, Load { shapes: shapes(masker), may_be_read: false, rows: 0 });
        self.is_swept.set(false);
    }

    /// Has the table read, and resolves once it has all its rows. `count` is told how many have entered.
    pub async fn load(&self, table: Oid, count: impl Fn(usize)) {
        self.loads.borrow_mut().entry(table).and_modify(|load| load.may_be_read = true);
        self.changed.send_replace(());
        let (mut changes, mut scanned_by) = (self.changed.subscribe(), None);
        loop {
            count(self.loads.borrow_mut().get_mut(&table).map_or(0, |load| std::mem::take(&mut load.rows)));
            {
                let members = self.members.borrow();
                // All loads end together, so that a replica can show them in one transaction.
                let is_scanned =
                    members.tables.current(table).is_some() && members.tables.unscanned().is_none();
                scanned_by = is_scanned.then(|| scanned_by.unwrap_or(members.position.lsn));
                if self.is_swept.get()
                    && scanned_by.is_some_and(|lsn| members.oldest_work.is_none_or(|it| it > lsn))
                {
                    return;
                }
            }
            let _ = changes.changed().await;
        }
    }

    pub fn end_load(&self, table: Oid) {
        self.loads.borrow_mut().remove(&table);
    }

    /// Whether every row that the commits before `goal` have brought into the subset is on its way to the sink.
    pub fn is_settled(&self, goal: Lsn) -> bool {
        let members = self.members.borrow();
        self.is_swept.get()
            && members.position.lsn >= goal
            && members.oldest_work.is_none_or(|oldest| oldest > goal)
            && members.tables.outdated().is_none()
            && self.next_sweep().is_none()
    }

    fn next_sweep(&self) -> Option<Generation> {
        let supervisor = self.context.control.read();
        self.members.borrow().tables.next_sweep(|table| supervisor.is_backfilling(table))
    }

    fn in_table(&self, table: Oid, error: Diagnostic) -> Diagnostic {
        match self.members.borrow().tables.subset.table(table) {
            Some(table) => error.in_table(&table.name).in_snapshot(),
            None => error,
        }
    }
}

/// Takes the changes up to a position out of these batches.
fn split_off_through(batches: &mut Vec<Raw>, position: Position) -> Vec<Raw> {
    let taken = batches.iter_mut().filter_map(|(masker, batch)| {
        let earlier: Vec<_> =
            batch.changes.extract_if(.., |change| change.origin.position <= position).collect();
        (!earlier.is_empty()).then(|| (masker.clone(), batch.with_changes(earlier)))
    });
    let taken = taken.collect();
    batches.retain(|(_, batch)| !batch.changes.is_empty());
    taken
}
