//! Follows the slot's messages from Begin to Commit, and gives each change its origin.

use walmask_core::event::{Lsn, Oid, Op, Origin, Position};

use super::pgoutput::{Message, RelationMessage, Tuple};

pub enum StreamEvent<'a> {
    /// Its position lies before the transaction's first change.
    Begin(Origin),
    Relation(RelationMessage),
    /// See [`Message::Row`].
    Row {
        table: Oid,
        op: Op,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
        origin: Origin,
    },
    /// A row that is beyond the limit.
    Oversized {
        table: Oid,
        origin: Origin,
    },
    /// The tables of one statement. Each counts as a change.
    Truncate(Vec<(Oid, Origin)>),
    /// `last` is the origin of the transaction's last change, and `end` the place after its commit.
    Commit {
        last: Origin,
        end: Lsn,
    },
    /// Between two transactions, the walsender has run out of WAL at this place.
    Idle(Lsn),
    /// Between two transactions, a range of a backlog has ended at this place.
    Passed(Lsn),
    Nothing,
}

impl StreamEvent<'_> {
    /// The place before which every transaction has now been sent whole, if the event tells of one.
    pub fn reached(&self) -> Option<Lsn> {
        match *self {
            Self::Begin(origin) => Some(origin.position.lsn),
            Self::Commit { end, .. } | Self::Idle(end) | Self::Passed(end) => Some(end),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct TransactionTracker {
    /// The origin of the last change, inside a transaction.
    open: Option<Origin>,
    /// The last change that an earlier stream gave of the transaction which this one starts with.
    repeats_through: Option<Origin>,
}

impl TransactionTracker {
    /// For a stream that sends the open transaction again from its start. It passes over what has been given.
    pub(super) fn for_new_stream(self) -> Self {
        Self { open: None, repeats_through: self.open }
    }

    /// `written_at` is the place of the message's record in the WAL. Gives `None` for a change or a commit outside a
    /// transaction, and for a transaction that comes again and differs.
    #[inline]
    pub(super) fn take<'a>(&mut self, message: Message<'a>, written_at: Lsn) -> Option<StreamEvent<'a>> {
        let event = self.follow(message, written_at)?;
        let Some(last) = self.repeats_through else { return Some(event) };
        // Its Relation messages too, since the earlier stream announced the same shapes for the same changes.
        let now = self.open.filter(|now| now.position.lsn == last.position.lsn)?;
        if now.position >= last.position {
            ((now.position, now.written_at) == (last.position, last.written_at)).then_some(())?;
            self.repeats_through = None;
        }
        Some(StreamEvent::Nothing)
    }

    #[inline]
    fn follow<'a>(&mut self, message: Message<'a>, written_at: Lsn) -> Option<StreamEvent<'a>> {
        Some(match message {
            Message::Row { table, op, old, new } => {
                StreamEvent::Row { table, op, old, new, origin: self.next_change(written_at)? }
            }
            Message::Begin { commit_lsn, micros, transaction } => {
                let (position, transaction) = (Position::between_transactions(commit_lsn), Some(transaction));
                StreamEvent::Begin(*self.open.insert(Origin {
                    position,
                    written_at: commit_lsn,
                    transaction,
                    micros,
                }))
            }
            Message::Commit { end_lsn } => StreamEvent::Commit { last: self.open.take()?, end: end_lsn },
            Message::Relation(relation) => StreamEvent::Relation(relation),
            Message::Oversized(table) => {
                StreamEvent::Oversized { table, origin: self.next_change(written_at)? }
            }
            Message::Truncate(tables) => {
                let changes = tables.into_iter().map(|table| Some((table, self.next_change(written_at)?)));
                StreamEvent::Truncate(changes.collect::<Option<_>>()?)
            }
            Message::Other => StreamEvent::Nothing,
        })
    }

    /// Inside a transaction, a keepalive says nothing of what has been sent.
    pub(super) fn take_keepalive<'a>(&self, lsn: Lsn) -> StreamEvent<'a> {
        if self.open.or(self.repeats_through).is_some() {
            StreamEvent::Nothing
        } else {
            StreamEvent::Idle(lsn)
        }
    }

    #[inline]
    fn next_change(&mut self, written_at: Lsn) -> Option<Origin> {
        let origin = self.open.as_mut()?;
        origin.position.ordinal += 1;
        origin.written_at = written_at;
        Some(*origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGIN: Message<'_> = Message::Begin { commit_lsn: Lsn(90), micros: 5, transaction: 7 };
    const ROW: Message<'_> = Message::Row { table: 1, op: Op::Insert, old: None, new: None };
    const COMMIT: Message<'_> = Message::Commit { end_lsn: Lsn(99) };

    #[test]
    fn each_row_and_each_truncated_table_takes_the_next_place_in_its_transaction() {
        let (mut tracker, mut origins) = (TransactionTracker::default(), Vec::new());
        let messages =
            [BEGIN, ROW, Message::Other, Message::Truncate(vec![1, 2]), Message::Oversized(1), COMMIT];
        for (written_at, message) in (10..).zip(messages.into_iter().chain([BEGIN, ROW])) {
            match tracker.take(message, Lsn(written_at)).unwrap() {
                StreamEvent::Row { origin, .. } | StreamEvent::Oversized { origin, .. } => {
                    origins.push(origin)
                }
                StreamEvent::Truncate(tables) => origins.extend(tables.into_iter().map(|(_, origin)| origin)),
                _ => {}
            }
        }
        let places: Vec<_> = origins.iter().map(|it| (it.position.ordinal, it.written_at.0)).collect();
        assert_eq!(places, [(1, 11), (2, 13), (3, 13), (4, 14), (1, 17)]);
        assert!(
            origins.iter().all(|it| (it.position.lsn, it.transaction, it.micros) == (Lsn(90), Some(7), 5))
        );
    }

    /// After that many messages of a transaction of three rows, whose records are at 1, 2 and 3.
    fn cut_after(messages: usize) -> TransactionTracker {
        let mut tracker = TransactionTracker::default();
        for (written_at, message) in (0..).zip([BEGIN, ROW, ROW, ROW]).take(messages) {
            tracker.take(message, Lsn(written_at)).unwrap();
        }
        tracker.for_new_stream()
    }

    #[test]
    fn a_transaction_that_comes_again_goes_on_after_its_last_change() {
        for cut in 0..=4 {
            let mut tracker = cut_after(cut);
            assert_eq!(tracker.take_keepalive(Lsn(80)).reached().is_some(), cut == 0);
            let given = (0..).zip([BEGIN, ROW, ROW, ROW, COMMIT]).filter_map(|(at, message)| {
                match tracker.take(message, Lsn(at)).unwrap() {
                    StreamEvent::Nothing => None,
                    StreamEvent::Row { origin, .. } => Some(origin.position.ordinal),
                    _ => Some(at),
                }
            });
            assert!(given.eq(cut as u64..5), "{cut}");
        }
    }

    #[test]
    fn a_transaction_that_comes_again_and_differs_is_refused() {
        let other = Message::Begin { commit_lsn: Lsn(91), micros: 5, transaction: 8 };
        assert!(cut_after(2).take(other, Lsn(0)).is_none());
        for (message, written_at) in [(COMMIT, 1), (ROW, 2), (Message::Truncate(vec![1, 2]), 1)] {
            let mut tracker = cut_after(2);
            tracker.take(BEGIN, Lsn(0)).unwrap();
            assert!(tracker.take(message, Lsn(written_at)).is_none());
        }
    }

    #[test]
    fn a_keepalive_counts_only_between_transactions_and_a_change_only_inside_one() {
        let mut tracker = TransactionTracker::default();
        assert!(tracker.take(ROW, Lsn(1)).is_none() && tracker.take(COMMIT, Lsn(1)).is_none());

        assert_eq!(tracker.take(BEGIN, Lsn(1)).unwrap().reached(), Some(Lsn(90)));
        assert_eq!(tracker.take_keepalive(Lsn(95)).reached(), None);
        assert_eq!(tracker.take(COMMIT, Lsn(1)).unwrap().reached(), Some(Lsn(99)));
        assert_eq!(tracker.take_keepalive(Lsn(120)).reached(), Some(Lsn(120)));
    }
}
