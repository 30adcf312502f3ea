//! Where a lane's stream and its backfills meet.
//!
//! The stream has the turn, except between two flushes when a backfill asks for it. A backfill that has the turn knows
//! that every change up to [`Junction::flushed`] has left the stream, and that no later one has been looked at.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use tokio::sync::{Mutex, MutexGuard, Notify, Semaphore, watch};
use walmask_core::diagnostic::Result;
use walmask_core::event::{Audience, Lsn, Position, TableName};

use super::backfill::Backlog;
use super::stages::item::Raw;

pub type Turn<'a> = MutexGuard<'a, ()>;

pub struct Junction {
    turn: Mutex<()>,
    /// Each backfill that waits for the turn has a clone.
    waiting: Rc<()>,
    /// So has each that waits for it between two transactions.
    waiting_between: Rc<()>,
    /// The nearest position that a backfill waits for.
    awaited: Cell<Option<Position>>,
    /// Wakes the stream for any of the backfills' wishes.
    wish: Notify,
    flushed: watch::Sender<Position>,
    /// Where the present walsender started, and where a backfill wants a new one to start at the earliest.
    opened_at: watch::Sender<Lsn>,
    reopen_at: Cell<Lsn>,
    backlogs: RefCell<Vec<(Audience, TableName, Weak<Backlog>)>>,
    /// In bytes, for the chunks that are being read, or that wait for this stream or its sinks.
    pub chunk_memory: Semaphore,
}

impl Junction {
    pub fn new(from: Lsn, chunk_memory: usize) -> Self {
        Self {
            turn: Mutex::new(()),
            waiting: Rc::new(()),
            waiting_between: Rc::new(()),
            awaited: Cell::new(None),
            wish: Notify::new(),
            flushed: watch::Sender::new(Position::between_transactions(from)),
            opened_at: watch::Sender::new(from),
            reopen_at: Cell::new(from),
            backlogs: RefCell::default(),
            chunk_memory: Semaphore::new(chunk_memory),
        }
    }

    pub fn flushed(&self) -> Position {
        *self.flushed.borrow()
    }

    /// Those that ask get it in order.
    pub async fn turn(&self) -> Turn<'_> {
        let _waiting = self.waiting.clone();
        self.wish.notify_one();
        self.turn.lock().await
    }

    /// Gives the turn at a place between two transactions, and not before `lsn`.
    pub async fn turn_between_transactions(&self, lsn: Lsn) -> Turn<'_> {
        self.reach(Position::between_transactions(lsn)).await;
        let _waiting = self.waiting_between.clone();
        loop {
            self.wish.notify_one();
            let mut flushed = self.flushed.subscribe();
            let turn = self.turn.lock().await;
            if flushed.borrow_and_update().is_between_transactions() {
                return turn;
            }
            // The turn is free while the stream is opened again.
            drop(turn);
            let _ = flushed.changed().await;
        }
    }

    /// Waits until the stream has flushed this far.
    pub async fn reach(&self, position: Position) {
        while self.flushed() < position {
            self.advance_towards(position).await;
        }
    }

    /// Waits for the stream's next flush, which comes at once when it has reached `position`.
    pub async fn advance_towards(&self, position: Position) {
        let mut flushed = self.flushed.subscribe();
        if self.awaited.get().is_none_or(|awaited| position < awaited) {
            self.awaited.set(Some(position));
            self.wish.notify_one();
        }
        let _ = flushed.changed().await;
    }

    /// Waits until the stream comes from a walsender that started here or later.
    pub async fn reopen(&self, at: Lsn) {
        self.reopen_at.update(|own| own.max(at));
        self.wish.notify_one();
        let _ = self.opened_at.subscribe().wait_for(|opened_at| *opened_at >= at).await;
    }

    /// Has the table's changes added to the backlog from now on, for as long as that lasts.
    pub fn collect(&self, (audience, table): (&Audience, &TableName), backlog: &Rc<Backlog>) {
        let mut backlogs = self.backlogs.borrow_mut();
        backlogs.retain(|(.., backlog)| backlog.strong_count() > 0);
        backlogs.push((audience.clone(), table.clone(), Rc::downgrade(backlog)));
    }

    /// Resolves when a backfill may want something of the stream.
    pub async fn wished(&self) {
        self.wish.notified().await;
    }

    /// `position` is where the stream would flush to.
    pub fn is_turn_wanted(&self, position: Position) -> bool {
        Rc::strong_count(&self.waiting) > 1 || position.is_between_transactions() && self.is_commit_awaited()
    }

    pub fn is_commit_awaited(&self) -> bool {
        Rc::strong_count(&self.waiting_between) > 1
    }

    /// Whether a backfill waits for the stream to flush up to where it is.
    pub fn is_flush_wanted(&self, position: Position) -> bool {
        self.awaited.get().is_some_and(|awaited| awaited <= position)
    }

    pub fn is_reopening_due(&self, position: Lsn) -> bool {
        *self.opened_at.borrow() < self.reopen_at.get() && self.reopen_at.get() <= position
    }

    /// For the stream, as it starts over a walsender or after it has given way.
    pub async fn take_turn_for_stream(&self) -> Turn<'_> {
        self.turn.lock().await
    }

    pub fn note_opened(&self, from: Lsn) {
        self.opened_at.send_replace(from);
    }

    pub fn add_to_backlogs(&self, batch: &Raw) -> Result<()> {
        let backlogs = self.backlogs.borrow();
        let own = backlogs
            .iter()
            .filter(|(audience, table, _)| (audience, table) == (&batch.0.audience, &batch.1.relation.name));
        own.filter_map(|(.., backlog)| backlog.upgrade()).try_for_each(|backlog| backlog.push(batch))
    }

    pub fn note_flushed(&self, position: Position) {
        // Those that still wait ask again.
        self.awaited.take();
        self.flushed.send_replace(position);
    }
}
