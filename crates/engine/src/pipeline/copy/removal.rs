//! Takes the rows out of a Postgres table that the source has deleted, or that have left `where`.
//!
//! The target gets the masked keys of the rows that stay, so it learns nothing of a row that may not leave.

use std::collections::BTreeMap;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Printable, Result, Severity, counted};
use walmask_core::event::{RelationKind, TableName};
use walmask_mask::MaskRegistry;
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::postgres::PostgresBulkLoad;
use walmask_sink::settings::{CopyMode, PostgresSettings};
use walmask_sink::{CursorBasis, IncrementalCursor, SinkCheckpoint, WriteMode};

use super::copy_sink::CopySink;
use super::keys::{is_masked_alike, key_masker, target_key};
use super::passes::Pass;
use crate::config::Config;
use crate::error::internal;
use crate::preflight::{AudiencePlan, PlannedTable, changing_filter, entry_with_deletes};

/// An incremental table in a Postgres sink.
pub struct Mirror<'a> {
    pub sink: usize,
    settings: PostgresSettings,
    planned: &'a PlannedTable,
    removal: Removal,
    /// `None` if it may have other rows than the source's.
    rows: Option<RowCount>,
    /// Whether it gets every row again.
    is_resent: bool,
    /// How many rows it must end with, if a delete has taken none that should stay.
    least_rows: Option<u64>,
}

enum Removal {
    None,
    /// Delete the rows whose key the source lacks.
    Delete(Vec<usize>),
    /// Count them, since they may be someone else's, or kept on purpose.
    Count(Vec<usize>),
    /// No key finds them, so the table is filled afresh.
    Replace,
    /// They can be neither found nor told from other people's.
    Warn(Box<Diagnostic>),
}

/// How many rows the table has after the copy.
#[derive(Clone, Copy)]
enum RowCount {
    Exactly(u64),
    SentAnd(u64),
}

/// Adds a pass for each sink that needs every row.
pub async fn plan<'a>(
    config: &'a Config,
    plan: &AudiencePlan,
    passes: &mut Vec<Pass<'a>>,
) -> Result<Vec<Mirror<'a>>> {
    let (mut mirrors, mut all_passes) = (Vec::new(), Vec::new());
    for mut pass in std::mem::take(passes) {
        for (sink, replica) in plan.replicas.iter().enumerate() {
            let planned = pass.planned;
            let load = planned.loads[sink].as_ref().filter(|_| pass.sinks[sink]);
            let (Some(replica), Some(load), Some(selection), Some(increment)) =
                (replica, load, &pass.selection, &planned.increment)
            else {
                continue;
            };
            let mut mirror = Mirror {
                sink,
                settings: replica.settings().clone(),
                planned,
                removal: Removal::None,
                rows: None,
                is_resent: false,
                least_rows: None,
            };
            if load.write_mode != WriteMode::Continue {
                mirror.rows = (!load.write_mode.adds()).then_some(RowCount::SentAnd(0));
                mirrors.push(mirror);
                continue;
            }

            let key = target_key(planned, &config.sinks[sink], replica);
            let cursor = plan.checkpoints[sink].cursors.get(&planned.table.name.to_string());
            let mirrored = cursor.and_then(|it| mirrored_rows(it, &load.basis, planned, key.as_deref()));
            // Rows under other keys, or rows that earlier copies passed over, are fixed by sending all.
            let is_adopted = increment.deletes == Some(true) && mirrored.is_none();
            // A `where` that was narrowed leaves out rows that nobody has written to.
            let has_same_filter = cursor.is_some_and(|it| it.basis.filter == load.basis.filter);
            let is_unchanged = has_same_filter
                && selection.changes.as_ref().is_some_and(|changes| match key {
                    Some(_) => changes.is_append,
                    None => !changes.has_lost_rows,
                });
            mirror.is_resent = is_adopted || selection.has_lost_track && key.is_some();
            let may_keep = config.copy.mode == CopyMode::Append || mirror.settings.upsert;
            if is_unchanged && !is_adopted {
                mirror.rows = mirrored.map(RowCount::SentAnd);
            } else if increment.deletes.unwrap_or(!may_keep || changing_filter(planned).is_some()) {
                mirror.choose_removal(key, mirrored, increment.deletes.is_some()).await?;
            }
            // A `where` that was widened takes in rows that nobody has written to.
            mirror.is_resent |= !has_same_filter && matches!(mirror.removal, Removal::Delete(_));
            if mirror.is_resent || mirror.replaced().is_some() {
                all_passes.push(pass.split_off(sink));
            }
            mirrors.push(mirror);
        }
        all_passes.push(pass);
    }
    *passes = all_passes;
    Ok(mirrors)
}

/// The cursor's count, unless a change that was accepted gives the rows other keys.
fn mirrored_rows(
    cursor: &IncrementalCursor,
    now: &CursorBasis,
    planned: &PlannedTable,
    key: Option<&[usize]>,
) -> Option<u64> {
    let then = &cursor.basis;
    // A view that was made anew goes on from its digests.
    let is_same_table =
        then.database != now.database || then.table == now.table || planned.table.kind != RelationKind::Table;
    cursor.mirrored.filter(|_| is_same_table && is_masked_alike(planned, key.unwrap_or_default(), then, now))
}

impl Mirror<'_> {
    async fn choose_removal(
        &mut self,
        key: Option<Vec<usize>>,
        mirrored: Option<u64>,
        is_configured: bool,
    ) -> Result<()> {
        let (settings, name) = (&self.settings, &self.planned.table.name);
        let is_own = (is_configured || !settings.upsert)
            && mirrored.is_some()
            && mirrored == Some(PostgresBulkLoad::count_rows(settings, name).await?);
        self.is_resent |= is_configured && !is_own;
        let is_own = is_own || is_configured;
        // A count that could only give a warning is worth no grant.
        if !is_own
            && key.is_some()
            && changing_filter(self.planned).is_none()
            && !PostgresBulkLoad::may_list_keys(settings).await?
        {
            return Ok(());
        }
        self.removal = match key {
            Some(key) if is_own => Removal::Delete(key),
            Some(key) => Removal::Count(key),
            None if is_own => Removal::Replace,
            None => Removal::Warn(Box::new(self.leftovers(&format!(
                "has no key for {name}, and keeps the rows that were since changed or deleted"
            ))?)),
        };
        self.rows = (is_own || mirrored.is_some() && matches!(self.removal, Removal::Count(_)))
            .then_some(RowCount::SentAnd(0));
        Ok(())
    }

    /// A warning, or an error where one of them may have left `where`.
    fn leftovers(&self, what: &str) -> Result<Diagnostic> {
        let (sink, name) = (&self.settings.name, &self.planned.table.name);
        let message =
            format!("sink {sink} {what}; walmask deletes only in a table that it knows to be its own");
        let entry = entry_with_deletes(self.planned, true);
        let remedy = format!(
            "to make the table equal the source, set {entry}; to have such rows stay, deletes = false"
        );
        let problem = Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(name);
        match changing_filter(self.planned) {
            Some(_) => Err(problem),
            None => Ok(problem.with_severity(Severity::Warning)),
        }
    }

    pub fn replaced(&self) -> Option<&TableName> {
        matches!(self.removal, Removal::Replace).then_some(&self.planned.table.name)
    }

    /// Comes before the new rows, one of which may have a unique value of a row that is gone. It may give a warning.
    pub async fn remove(
        &mut self,
        sink: &mut CopySink,
        snapshot: &Snapshot,
        mask_registry: &MaskRegistry,
    ) -> Result<Option<Diagnostic>> {
        let (key, deletes) = match &self.removal {
            Removal::None | Removal::Replace => return Ok(None),
            Removal::Warn(warning) => return Ok(Some(*warning.clone())),
            Removal::Delete(key) => (key, true),
            Removal::Count(key) => (key, false),
        };
        let PlannedTable { table, masker, row_filter, .. } = self.planned;
        let keys = Arc::new(key_masker(self.planned, key, mask_registry)?);
        let (relation, shape) = (masker.output.clone(), keys.output.clone());
        on_target(sink, move |target| target.begin_keys(&shape)).await?;
        let (mut reader, mut staying) =
            (snapshot.read(table, &keys.input, row_filter.as_deref(), None).await?, 0);
        while let Some(batch) = reader.next_batch().await? {
            let keys = keys.clone();
            staying += on_target(sink, move |target| target.list_keys(&keys.mask(batch, |_| {})?)).await?;
        }
        let unlisted =
            on_target(sink, move |target| target.settle_unlisted(&relation, &keys.output, deletes)).await?;
        self.rows = self.rows.filter(|_| deletes || unlisted == 0).map(|_| RowCount::Exactly(staying));
        self.least_rows = (deletes && unlisted > 0 && !self.is_resent).then_some(staying);
        let rows = counted(unlisted, "row");
        match unlisted {
            0 => Ok(None),
            _ if deletes => {
                let (table, sink) = (table.name.to_string(), &self.settings.name);
                tracing::info!("deleting {rows} of {} from sink {sink}", Printable(&table));
                Ok(None)
            }
            _ => self
                .leftovers(&format!("has {rows} of {} that a fresh copy would not have", table.name))
                .map(Some),
        }
    }

    /// Comes after the new rows. A row whose key the target has otherwise looks like one that is gone.
    pub async fn refuse_loss(&self, sink: &mut CopySink) -> Result<()> {
        let Some(least) = self.least_rows else { return Ok(()) };
        let relation = self.planned.masker.output.clone();
        let rows = on_target(sink, move |target| target.count_uncommitted(&relation)).await?;
        if rows >= least {
            return Ok(());
        }
        let (sink, name, lost) =
            (&self.settings.name, &self.planned.table.name, counted(least - rows, "row"));
        let message = format!(
            "sink {sink} would lose {lost} of {name} that the source still has, since it has other keys than a fresh copy would"
        );
        let remedy = format!(
            "copy afresh with mode = \"replace\" and --full; if a trigger in the target changes keys, drop it first, or set {}",
            entry_with_deletes(self.planned, false)
        );
        Err(Diagnostic::error(Code::TargetRejected, message, remedy).in_table(name))
    }

    /// `sent` has the sink's rows in this copy by table name.
    pub fn note_rows(&self, sent: &BTreeMap<String, u64>, checkpoint: &mut SinkCheckpoint) {
        let name = self.planned.table.name.to_string();
        if let Some(cursor) = checkpoint.cursors.get_mut(&name) {
            cursor.mirrored = self.rows.and_then(|rows| match rows {
                RowCount::Exactly(rows) => Some(rows),
                RowCount::SentAnd(earlier) => Some(earlier + sent.get(&name)?),
            });
        }
    }
}

async fn on_target<T: Send + 'static>(
    sink: &mut CopySink,
    step: impl FnOnce(&mut PostgresBulkLoad) -> Result<T> + Send + 'static,
) -> Result<T> {
    sink.run_blocking(|sink| {
        step(sink.removable_rows().ok_or_else(|| internal("a sink cannot delete rows"))?)
    })
    .await
}
