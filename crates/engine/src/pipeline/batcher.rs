//! Turns the slot's messages into batches, and never holds a whole transaction.

use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::event::{Lsn, Oid, Op, Origin, Position};
use walmask_postgres::source::pgoutput::Tuple;
use walmask_postgres::source::replication::Changes;
use walmask_postgres::source::transactions::StreamEvent;
use walmask_postgres::source::{BATCH_BYTES, BATCH_ROWS, row_too_large};
use walmask_postgres::stall;

use super::lane::Lane;
use super::live_subset::LiveSubset;
use super::outcome::Ending;
use super::routes::Routes;
use super::schema_tracker::Schema;
use super::stages::Priority;
use super::stages::item::{Step, StreamProgress};
use crate::state::LastCommit;

/// How long rows wait for a batch to fill, while the server has more to send.
const BACKLOG_LINGER: Duration = Duration::from_millis(20);
/// The least time between two batches, once the server has no more to send.
const LIVE_SPACING: Duration = Duration::from_millis(1);
/// How long a new position waits when no rows come with it.
const PROGRESS_LINGER: Duration = Duration::from_millis(100);

/// Given a place between two transactions, and whether the source had no more to send, whether the stream ends there.
pub type EndingAt<'a> = &'a dyn Fn(Lsn, bool) -> Option<Ending>;

#[derive(Clone, Copy, PartialEq)]
pub enum Stopped {
    Ended(Ending),
    ForNewWalsender,
    /// Another reader must go on from the last change, which may be inside a transaction.
    RanOut,
}

pub struct Batcher<'a> {
    lane: &'a Lane<'a>,
    /// For each of the lane's audiences.
    routes: Vec<Routes<'a>>,
    /// For each audience, the schema that its sinks were last told of.
    described: Vec<Weak<Schema>>,
    ending: EndingAt<'a>,
    stopped: Option<Stopped>,
    /// What the walsender says of the WAL beyond this place is not to be trusted.
    limit: Option<Position>,
    is_in_transaction: bool,
    /// Everything up to here is waiting in the routes, or has been flushed.
    position: Position,
    flushed: Position,
    last_commit: LastCommit,
    flushed_at: Instant,
    waiting_since: Option<Instant>,
    /// Whether a keepalive has followed the last rows. The walsender sends one whenever it runs out of WAL.
    is_latest: bool,
    /// Whether rows were flushed without `is_latest`, which the sinks are then still to get.
    owes_latest: bool,
    rows: usize,
    bytes: usize,
}

impl<'a> Batcher<'a> {
    /// Starts where the lane has flushed to. Given a `limit`, it stops at exactly that place.
    pub fn new(
        lane: &'a Lane<'a>,
        last_commit: Option<LastCommit>,
        ending: EndingAt<'a>,
        limit: Option<Lsn>,
    ) -> Self {
        let position = lane.junction.flushed();
        Self {
            lane,
            routes: lane.contexts.iter().map(|context| Routes::new(context, lane.id)).collect(),
            described: lane.contexts.iter().map(|_| Weak::new()).collect(),
            ending,
            limit: limit.map(Position::between_transactions),
            stopped: None,
            is_in_transaction: false,
            position,
            flushed: position,
            last_commit: last_commit.unwrap_or(LastCommit { lsn: position.lsn, transaction: None }),
            flushed_at: Instant::now(),
            waiting_since: None,
            is_latest: false,
            owes_latest: false,
            rows: 0,
            bytes: 0,
        }
    }

    pub fn last_commit(&self) -> LastCommit {
        self.last_commit
    }

    /// Stops only between two transactions, unless the stream runs out.
    pub async fn run(&mut self, stream: &mut impl Changes) -> Result<Stopped, Failure> {
        let (junction, mut events) = (&self.lane.junction, self.lane.context().control.subscribe());
        let (mut silent_since, longest_silence) = (None, stall());
        let mut turn = junction.take_turn_for_stream().await;
        loop {
            self.routes.iter_mut().for_each(Routes::reroute);
            self.look_for_stop();
            while self.stopped.is_none()
                && let Some((event, bytes)) = stream.next_buffered()?
            {
                let is_commit = matches!(event, StreamEvent::Commit { .. });
                self.receive(event, bytes).await?;
                if is_commit && junction.is_commit_awaited() {
                    break;
                }
            }
            if let Some(stopped) = self.stopped {
                return self.flush().await.map(|()| stopped);
            }

            let now = Instant::now();
            let due = self.due(now);
            if junction.is_turn_wanted(self.position) {
                if due.is_some() {
                    self.flush().await?;
                }
                drop(turn);
                // One that waits for a commit asks for the turn only once it has seen that flush.
                tokio::task::yield_now().await;
                turn = junction.take_turn_for_stream().await;
            } else if due.is_some_and(|due| due <= now || junction.is_flush_wanted(self.position)) {
                self.flush().await?;
            } else {
                let stall = *silent_since.get_or_insert(now) + longest_silence;
                tokio::select! {
                    biased;
                    has_more = stream.fill() => if has_more? {
                        silent_since = None;
                    } else {
                        return self.flush().await.map(|()| Stopped::RanOut);
                    },
                    () = junction.wished() => {}
                    _ = events.changed() => {}
                    () = sleep_until(due.unwrap_or(stall)) => if stall <= Instant::now() {
                        let message = format!("the slot has been silent for {} s", longest_silence.as_secs());
                        return Err(Diagnostic::error(Code::Stalled, message, "check the server and the network").into());
                    },
                }
            }
        }
    }

    #[inline]
    fn look_for_stop(&mut self) {
        if !self.is_in_transaction && self.stopped.is_none() {
            let reopens =
                self.limit == Some(self.position) || self.lane.junction.is_reopening_due(self.position.lsn);
            let ended = (self.ending)(self.position.lsn, self.is_latest).map(Stopped::Ended);
            self.stopped = ended.or(reopens.then_some(Stopped::ForNewWalsender));
        }
    }

    /// When to flush what is waiting.
    fn due(&mut self, now: Instant) -> Option<Instant> {
        if self.is_latest && (self.rows > 0 || self.owes_latest) {
            return Some(self.flushed_at + LIVE_SPACING);
        }
        let linger = if self.rows > 0 { BACKLOG_LINGER } else { PROGRESS_LINGER };
        (self.position > self.flushed || self.rows > 0)
            .then(|| *self.waiting_since.get_or_insert(now) + linger)
    }

    /// Its future is moved for each message, so what is rare and large is boxed.
    async fn receive(&mut self, event: StreamEvent<'_>, bytes: usize) -> Result<(), Failure> {
        match event {
            StreamEvent::Row { table, op, old, new, origin } => {
                if op == Op::Insert {
                    self.count_insert(table);
                }
                self.add(table, (op, origin), old, new, bytes).await?;
                // Twice the limit, so that a transaction of ordinary size ends a batch and is not split by one.
                if self.is_full(2) {
                    Box::pin(self.flush()).await?;
                }
            }
            StreamEvent::Begin(origin) => {
                self.advance(origin.position);
                self.look_for_stop();
                self.is_in_transaction = self.stopped.is_none();
            }
            StreamEvent::Commit { last, end } => {
                for routes in self.routes.iter_mut().filter(|it| !it.partitions.is_empty()) {
                    Box::pin(routes.partitions.check(routes.context.tracker, last)).await?;
                }
                let Origin { position, transaction, micros, .. } = last;
                self.is_in_transaction = false;
                self.last_commit =
                    LastCommit { lsn: position.lsn, transaction: transaction.zip(Some(micros)) };
                self.advance(Position::between_transactions(end));
                // A sink that commits only between transactions is waiting for the end of a split one.
                if self.is_full(1) || !self.flushed.is_between_transactions() {
                    Box::pin(self.flush()).await?;
                }
            }
            StreamEvent::Truncate(tables) => Box::pin(self.truncate(&tables)).await?,
            StreamEvent::Relation(announced) => {
                self.routes.iter_mut().for_each(|routes| routes.announce(announced.clone(), self.position))
            }
            StreamEvent::Oversized { table, origin } => Box::pin(self.skip_oversized(table, origin)).await?,
            StreamEvent::Idle(lsn) => {
                self.is_latest = true;
                self.advance(Position::between_transactions(lsn));
            }
            StreamEvent::Passed(lsn) => self.advance(Position::between_transactions(lsn)),
            StreamEvent::Nothing => {}
        }
        Ok(())
    }

    fn advance(&mut self, position: Position) {
        self.position = self.position.max(self.limit.map_or(position, |limit| position.min(limit)));
    }

    #[inline]
    fn is_full(&self, times: usize) -> bool {
        self.rows >= BATCH_ROWS * times || self.bytes >= BATCH_BYTES * times
    }

    #[inline]
    fn count_insert(&mut self, table: Oid) {
        let counting = self.routes.iter_mut().filter(|it| !it.partitions.is_empty());
        counting.for_each(|routes| routes.partitions.count_insert(table));
    }

    /// Has each audience find the route of a change, and plan it if need be.
    #[inline]
    async fn route(&mut self, table: Oid, origin: Origin) -> Result<(), Failure> {
        for audience in 0..self.routes.len() {
            let Some(route) = self.routes[audience].find(table) else {
                let message = "the server sent a change without its table";
                let remedy = "check that the URL points at Postgres itself";
                return Err(Diagnostic::error(Code::SourceProtocol, message, remedy).into());
            };
            if !self.routes[audience].is_planned(route, origin.position) {
                // Also lets out what came before a change of schema that stops the run.
                if self.rows > 0 {
                    Box::pin(self.flush()).await?;
                }
                let routes = &mut self.routes[audience];
                Box::pin(routes.plan(route, origin)).await.map_err(|it| routes.context.blame(it))?;
            }
        }
        Ok(())
    }

    #[inline]
    async fn add(
        &mut self,
        table: Oid,
        (op, origin): (Op, Origin),
        old: Option<Tuple<'_>>,
        new: Option<Tuple<'_>>,
        bytes: usize,
    ) -> Result<(), Failure> {
        self.route(table, origin).await?;
        for routes in &mut self.routes {
            if routes.add((op, origin), old, new)? {
                self.is_latest = false;
                self.rows += 1;
                self.bytes += bytes;
            }
        }
        self.advance(origin.position);
        Ok(())
    }

    /// Such a row can be passed over only once no sink needs it, as when a snapshot has overtaken it.
    async fn skip_oversized(&mut self, table: Oid, origin: Origin) -> Result<(), Failure> {
        // It may be an insert.
        self.count_insert(table);
        self.route(table, origin).await?;
        match self.routes.iter().find_map(|routes| Some((routes.context, routes.needed_table()?))) {
            Some((context, table)) => Err(context.blame(row_too_large(table))),
            None => self.add(table, (Op::Insert, origin), None, None, 0).await,
        }
    }

    /// Plans every table first, so that one statement's truncates travel together.
    async fn truncate(&mut self, tables: &[(Oid, Origin)]) -> Result<(), Failure> {
        for &(table, origin) in tables {
            self.route(table, origin).await?;
        }
        for &(table, origin) in tables {
            self.add(table, (Op::Truncate, origin), None, None, 0).await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let (Lane { id, stages, junction, .. }, context) = (self.lane, self.lane.context());
        let mut taken = Vec::with_capacity(self.routes.len());
        for routes in &mut self.routes {
            let batches = routes.take_batches().map_err(|it| routes.context.blame(it))?;
            for (masker, batch) in &batches {
                routes.check_labels(masker, batch).await?;
            }
            taken.push((routes.context, batches));
        }
        let is_latest = std::mem::take(&mut self.is_latest) && !self.is_in_transaction;
        self.owes_latest = !is_latest && (self.owes_latest || self.rows > 0);
        (self.rows, self.bytes, self.waiting_since) = (0, 0, None);
        (self.flushed, self.flushed_at) = (self.position, Instant::now());
        let is_replaced = self.stopped == Some(Stopped::ForNewWalsender);
        if self.limit == Some(self.position) || is_replaced && context.source.server.may_miss_joined_tables()
        {
            // Another walsender would show transactions that this one left out, which must not pass for a restore.
            self.last_commit = LastCommit { lsn: self.position.lsn, transaction: None };
        }
        let progress = StreamProgress {
            position: self.position,
            last_commit: self.last_commit,
            is_latest,
            subset: <_>::default(),
        };
        for (context, mut batches) in taken {
            let schema = context.tracker.current();
            let narrowed =
                batches.extract_if(.., |(masker, _)| LiveSubset::narrows(&schema, masker)).collect();
            drop(schema);
            batches.iter().try_for_each(|batch| junction.add_to_backlogs(batch))?;
            batches.retain(|(_, batch)| context.control.read().is_streamed(*id, &batch.relation.name));
            if let Some(subset) = self.lane.subset_of(context) {
                subset.send_stream(stages, (narrowed, batches), progress).await?;
            } else {
                let steps =
                    context.masking.sinks().iter().map(|&sink| (sink, Step::Stream(progress))).collect();
                stages.send(batches, steps, Priority::Stream).await;
            }
        }
        self.describe_tables().await;
        junction.note_flushed(self.position);
        Ok(())
    }

    /// Tells sinks of a new schema once no older change is to come. The end of a run cannot wait for that.
    async fn describe_tables(&mut self) {
        let is_last = self.stopped == Some(Stopped::Ended(Ending::CaughtUp));
        for (context, described) in self.lane.contexts.iter().zip(&mut self.described) {
            let schema = context.tracker.current();
            if described.as_ptr() == Rc::as_ptr(&schema) || self.position.lsn < schema.catalog.lsn && !is_last
            {
                continue;
            }
            *described = Rc::downgrade(&schema);
            let sinks = context.masking.sinks().iter().map(|&sink| (sink, &context.config.sinks[sink]));
            let steps: Vec<_> = (sinks.filter(|(_, settings)| settings.capabilities().describes_tables))
                .map(|(sink, settings)| (sink, Step::Tables(schema.delivered_to(&settings.name))))
                .collect();
            if !steps.is_empty() {
                self.lane.stages.send(Vec::new(), steps, Priority::Stream).await;
            }
        }
    }
}
