//! Reads the slot from a lane's position on: a large backlog through SQL, and the rest over as many walsenders as the
//! server needs.
//!
//! Before Postgres 14.18, 15.13, 16.9 and 17.5, a table can join a publication while an open transaction has written
//! to it. A walsender that decodes that transaction caches the table as unpublished, and drops all its later changes.
//! A table that joins gets a backfill, which waits for such transactions. So a walsender that starts where the
//! backfill began decodes none of them, and the stream is opened again there.

use std::convert::Infallible;
use std::ops::Bound;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use walmask_core::diagnostic::{Failure, Printable, Result};
use walmask_core::event::Lsn;
use walmask_io::failpoint::{self, Point, Timer};
use walmask_postgres::source::connection::Connection;
use walmask_postgres::source::replication::Feedback;
use walmask_postgres::source::slot::{Slot, end_walsender};
use walmask_postgres::source::sql_decoding::{Backlog, Request, SqlStream};
use walmask_postgres::stall;

use super::batcher::{Batcher, EndingAt, Stopped};
use super::confirmer::Confirmer;
use super::lane::Lane;
use super::outcome::Ending;
use super::slot_reader::SlotReader;
use super::supervisor::SinkId;
use crate::source::Source;
use crate::state::{InsertStream, LastCommit};

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);
/// Without a walsender, each confirmation has the server read the WAL again from the slot's restart position.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(5);
/// How often a stream looks whether it has fallen behind, and for how long at most it does not look after a catch-up.
const LAG_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// Which slot a lane reads.
#[derive(Clone, Copy)]
pub enum SlotAccess<'a> {
    Own(&'a Confirmer),
    /// A temporary copy of it, for this sink alone.
    Copy(SinkId),
}

impl SlotAccess<'_> {
    pub async fn connect(self, source: &Source<'_>) -> Result<Connection> {
        let slot = &source.config.source.slot;
        if let Self::Own(_) = self {
            Slot::read_idle(&source.sql, slot).await?;
        }
        let mut connection = source.replication().await?;
        if let Self::Copy(_) = self {
            connection.copy_slot(slot).await?;
        }
        Ok(connection)
    }
}

pub struct Follower<'a> {
    pub lane: &'a Lane<'a>,
    pub access: SlotAccess<'a>,
    pub ending: EndingAt<'a>,
}

impl Follower<'_> {
    /// `last_commit` is the last transaction before the lane's position, if that is known. The open connection is left
    /// in `reader`, for the last confirmation.
    pub async fn follow(
        &self,
        connection: Connection,
        last_commit: Option<LastCommit>,
        reader: &mut SlotReader,
    ) -> Result<Ending, Failure> {
        let read = async {
            let (mut connection, mut last_commit, mut rest) = (connection, last_commit, LAG_INTERVAL);
            loop {
                let walsender = connection.pid;
                if let Stopped::Ended(ending) =
                    self.read(connection, &mut last_commit, reader, &mut rest).await?
                {
                    return Ok(ending);
                }
                reader.disconnect();
                // Only to save time, and the role may not be allowed to: a walsender that lingers is waited for.
                let _ =
                    self.lane.context().tracker.ask(async |sql| end_walsender(sql, walsender).await).await;
                connection = self.access.connect(self.lane.context().source).await?;
            }
        };
        tokio::select! {
            biased;
            never = self.log_start() => match never {},
            ended = read => ended,
        }
    }

    /// Reads for as long as one walsender will do. `rest` is how long that streams before it may give way to SQL.
    async fn read(
        &self,
        connection: Connection,
        last_commit: &mut Option<LastCommit>,
        reader: &mut SlotReader,
        rest: &mut Duration,
    ) -> Result<Stopped, Failure> {
        let (lane, source) = (self.lane, self.lane.context().source);
        let (settings, from) = (&source.config.source, lane.junction.flushed().lsn);
        let slot = match self.access {
            SlotAccess::Own(_) => settings.slot.clone(),
            SlotAccess::Copy(_) => connection.temporary_slot(),
        };
        let inserts_from = lane.context().tracker.identities.inserts_from.get();
        let publications = InsertStream::publications(settings, inserts_from, from);
        let mut later_snapshots = lane.snapshot_starts.range((Bound::Excluded(from), Bound::Unbounded));
        let limit = later_snapshots.next().copied().filter(|_| source.server.may_miss_joined_tables());
        let limit = limit.into_iter().chain(inserts_from.filter(|&start| from < start)).min();
        let mut batcher = Batcher::new(lane, *last_commit, self.ending, limit);
        lane.junction.note_opened(from);

        let (connection, mut transactions) = (reader.wait(connection, &slot), <_>::default());
        let mut stopped = Stopped::RanOut;
        if let Some(bytes) = self.large_backlog(&slot).await? {
            tracing::info!("catching up on {} MB of WAL through SQL", bytes.div_ceil(1 << 20));
            connection.stand_in_for_walsender(&slot).await?;
            let mut stream = SqlStream::open(Request {
                endpoint: source.endpoint.clone(),
                address: source.sql.address.clone(),
                slot: slot.clone(),
                publications: publications.clone(),
                from,
                range_bytes: settings.range_bytes,
            });
            stopped = tokio::select! {
                biased;
                lost = self.keep_advancing(connection, &slot) => match lost? {},
                stopped = batcher.run(&mut stream) => stopped?,
            };
            if stopped == Stopped::RanOut {
                let reason;
                (reason, transactions) = stream.hand_over().await;
                tracing::info!(
                    "the walsender takes over at {}: {}",
                    lane.junction.flushed().lsn,
                    Printable(&reason)
                );
            }
        }
        if stopped == Stopped::RanOut {
            let (stream, feedback) = reader.stream(&publications, lane.junction.flushed().lsn).await?;
            stream.take_over(transactions);
            stopped = tokio::select! {
                biased;
                lost = self.keep_confirming(feedback) => match lost? {},
                stopped = batcher.run(stream) => stopped?,
                lost = self.reopen_when_behind(&slot, rest) => match lost? {},
            };
        }
        *last_commit = Some(batcher.last_commit());
        Ok(stopped)
    }

    /// The bytes of WAL after the lane's position, if reading them through SQL is likely to pay.
    async fn large_backlog(&self, slot: &str) -> Result<Option<u64>> {
        let source = self.lane.context().source;
        let range_bytes = source.config.source.range_bytes;
        if range_bytes == 0 || source.server.may_advance_too_far() {
            return Ok(None);
        }
        let backlog = self.lane.context().tracker.ask(async |sql| Backlog::read(sql, slot).await).await?;
        Ok(backlog.and_then(|it| it.worthwhile_bytes(self.lane.junction.flushed().lsn, range_bytes)))
    }

    /// Stops the stream once the source writes more than the walsender sends. It waits longer each time that this
    /// happens again soon, since SQL then did not help.
    async fn reopen_when_behind(&self, slot: &str, rest: &mut Duration) -> Result<Infallible> {
        let (junction, began) = (&self.lane.junction, Instant::now());
        sleep(failpoint::shorten(Timer::Pace, *rest)).await;
        loop {
            let before = junction.flushed();
            sleep(failpoint::shorten(Timer::Pace, LAG_INTERVAL)).await;
            let is_the_limit = junction.flushed() > before && self.lane.stages.want_more();
            if is_the_limit && self.large_backlog(slot).await?.is_some() {
                *rest = if began.elapsed() > *rest + LONGEST_REST {
                    LAG_INTERVAL
                } else {
                    LONGEST_REST.min(*rest * 2)
                };
                junction.reopen(junction.flushed().lsn).await;
            }
        }
    }

    /// The log says `streaming` once every table does.
    async fn log_start(&self) -> Infallible {
        let (control, position) = (self.lane.context().control, || self.lane.junction.flushed().lsn);
        if let SlotAccess::Own(_) = self.access {
            let mut events = control.subscribe();
            if control.all.iter().any(|it| it.has_backfills_in(self.lane.id)) {
                tracing::info!("reading changes from {}, beside the backfills", position());
            }
            while control.all.iter().any(|it| it.has_backfills_in(self.lane.id)) {
                let _ = events.changed().await;
            }
            tracing::info!("streaming from {}", position());
        }
        std::future::pending().await
    }

    /// How far the slot may move.
    async fn held(&self) -> Result<Lsn> {
        match self.access {
            SlotAccess::Own(confirmer) => confirmer.save().await,
            SlotAccess::Copy(sink) => Ok(self.lane.context().run_state.progress.held_by(sink)),
        }
    }

    async fn keep_confirming(&self, feedback: &mut Feedback) -> Result<Infallible> {
        loop {
            feedback.confirm(&self.lane.context().source.sql, self.held().await?).await?;
            failpoint::reach(Point::Confirmed);
            sleep(failpoint::shorten(Timer::Pace, CONFIRM_INTERVAL)).await;
        }
    }

    async fn keep_advancing(&self, connection: &mut Connection, slot: &str) -> Result<Infallible> {
        loop {
            sleep(failpoint::shorten(Timer::Pace, ADVANCE_INTERVAL.min(stall() / 4))).await;
            connection.advance_slot(slot, self.held().await?).await?;
            failpoint::reach(Point::Confirmed);
        }
    }
}
