//! The trait that every sink implements, and the types that it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Change, Origin, Relation, TableName};
use walmask_mask::Masked;

use crate::SinkCheckpoint;
use crate::postgres::{Opening, PostgresBulkLoad, ReplicaPlan, Reshaping};

/// Which source a sink is fed from.
#[derive(Clone, Copy)]
pub struct SinkContext<'a> {
    pub database: &'a str,
    pub slot: &'a str,
    pub state_dir: &'a Path,
}

/// The command that writes to a sink.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Run,
    Copy,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Run { "run" } else { "copy" })
    }
}

/// The changes of a batch that a sink does not hold yet.
#[derive(Clone, Copy)]
pub struct BatchSlice<'a> {
    pub batch: &'a Masked,
    pub changes: &'a [Change],
}

/// What came of [`Sink::flush`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flushed {
    /// The sink keeps to its commit interval.
    None,
    /// Its readers have all that was written, durably, and only the checkpoint waits for a commit.
    Delivered,
    /// Readers see rows only at a commit, so one should follow at once.
    Commit,
}

/// How a table's snapshot begins in a sink.
#[derive(Clone, Copy)]
pub struct SnapshotStart<'a> {
    /// The shape of all its rows and changes.
    pub relation: &'a Arc<Relation>,
    pub origin: Origin,
    /// Whether the checkpoint listed the table before.
    pub is_known: bool,
    /// Whether it goes on from the cursor in the checkpoint that the sink opened with.
    pub is_resumed: bool,
}

/// Work that was not committed is given up when a sink is dropped.
///
/// A table's snapshot is [`Self::begin_snapshot`], any number of [`Self::write_rows`] and [`Self::write_to_snapshot`],
/// [`Self::end_rows`], more changes, and [`Self::switch`]. The calls for several tables interleave with each other,
/// with the stream, and with commits. A snapshot may begin again at any point, which voids what it had.
pub trait Sink: Send {
    /// Under `run`, the source's system identifier, before any row.
    fn set_server(&mut self, _system_id: &str) {}

    /// Names all the tables whose snapshots it lacks, before any of them begins, and again when they change. A
    /// snapshot of another table will not go on. The plan is preflight's latest, if it has made a new one.
    fn expect_snapshots(&mut self, _: &[Arc<Relation>], _replica: Option<ReplicaPlan>) -> Result<()> {
        Ok(())
    }

    /// Under [`crate::Capabilities::describes_tables`], says that the stream has reached a catalog: `all` the tables
    /// that it gets, and the shapes of those whose changes come with the stream. Tells whether that calls for a commit.
    fn note_tables(&mut self, _live: &[Arc<Relation>], _all: BTreeSet<TableName>) -> Result<bool> {
        Ok(false)
    }

    /// For a sink that follows the source's schema. It does no I/O.
    fn opening(&self) -> Option<Opening> {
        None
    }

    /// Takes a plan for the tables that have changed in the source, ahead of their rows.
    fn replan(&mut self, _: ReplicaPlan) -> Result<()> {
        Ok(())
    }

    /// The stream has reached the last plan. The work that this calls for is done under [`Self::is_settled`].
    fn reshape(&mut self, _: Reshaping) {}

    /// The tables that it has dropped since the last call, which its checkpoint must no longer list.
    fn take_dropped(&mut self) -> Vec<TableName> {
        Vec::new()
    }

    /// Follows [`Self::expect_snapshots`], and names those of its tables whose old rows get no more changes.
    fn freeze_old_rows(&mut self, _: &[TableName]) -> Result<()> {
        Ok(())
    }

    fn begin_snapshot(&mut self, _: SnapshotStart<'_>) -> Result<()> {
        Ok(())
    }

    /// Takes rows of one table's snapshot. No row or change of that snapshot has had their keys.
    fn write_rows(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        self.write_to_snapshot(slices)
    }

    /// Takes changes to the rows that one table's snapshot has so far, or rows that must follow such changes.
    fn write_to_snapshot(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        slices.chunks(1).try_for_each(|slice| self.write(slice))
    }

    /// Takes the changes that a snapshot does not need, under [`crate::OldRows::TruncatedButStored`], to remove the
    /// keys that they delete.
    fn remove_stored(&mut self, _: BatchSlice<'_>) -> Result<()> {
        Ok(())
    }

    /// Takes deletes for the rows that a table shows until its switch, under [`crate::OldRows::Replaced`], although
    /// those are frozen. Its snapshot may still have these keys, and the old rows may lack them.
    fn remove_old_rows(&mut self, _: BatchSlice<'_>) -> Result<()> {
        Ok(())
    }

    /// The table's last row has come. A snapshot that is resumed is told so again.
    fn end_rows(&mut self, _: &TableName) -> Result<()> {
        Ok(())
    }

    /// These snapshots are whole and at the stream's position. Gives those that readers see from the next commit on,
    /// whose changes then come through [`Self::write`]. It is asked again for the others, and only where it may commit.
    fn switch(&mut self, whole: &[TableName]) -> Result<Vec<TableName>> {
        Ok(whole.to_vec())
    }

    /// Whether the work that follows a switch is done. It is asked between transactions until it is.
    fn is_settled(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Whether it has opened with such work left from an earlier run. It does no I/O.
    fn is_settling(&self) -> bool {
        false
    }

    /// Whether the changes that it has just committed call for such work. It does no I/O.
    fn has_begun_settling(&self) -> bool {
        false
    }

    /// Takes one stretch of the stream, a slice a table. The changes' positions give their order across tables.
    /// Under [`crate::OldRows::Replaced`], a table whose snapshot is expected may get changes for its old rows.
    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()>;

    /// Whether this is a place where it can commit. If the stream ends elsewhere, its open work is given up.
    fn may_commit(&self, _: &SinkCheckpoint) -> bool {
        true
    }

    /// For a `copy`, which commits once: does all that can fail short of showing the rows. A leader's shards must
    /// have sealed theirs, and stay so without a commit. Gives the shards' rows by table name, if it can tell.
    fn seal(&mut self) -> Result<BTreeMap<String, u64>> {
        self.flush().map(|_| BTreeMap::new())
    }

    /// For a `copy` to a sink that can find its rows by key and delete them.
    fn removable_rows(&mut self) -> Option<&mut PostgresBulkLoad> {
        None
    }

    /// Makes all that was written durable, together with the checkpoint.
    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()>;

    /// Under `run`, a sink may go on with a commit in the background, and take later rows meanwhile. This tells whether
    /// that has ended, and `waits` until then if asked to. It comes before the next commit.
    fn finish_commit(&mut self, _waits: bool) -> Result<bool> {
        Ok(true)
    }

    /// How long uncommitted work may wait from when it began.
    fn commit_interval(&self) -> Duration {
        Duration::MAX
    }

    /// The source has sent all that it has, so there is no fuller batch to wait for.
    fn flush(&mut self) -> Result<Flushed> {
        Ok(Flushed::None)
    }

    /// A flag that is up while a long step is known to be making progress.
    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        None
    }
}

/// The changes of all slices in the source's order, each with its slice's index.
pub(crate) fn in_commit_order<'a>(slices: &[BatchSlice<'a>]) -> Vec<(usize, &'a Change)> {
    let changes = slices
        .iter()
        .enumerate()
        .flat_map(|(index, it)| it.changes.iter().map(move |change| (index, change)));
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by_key(|(_, change)| change.origin.position);
    changes
}
