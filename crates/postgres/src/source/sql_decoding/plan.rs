//! Whether decoding through SQL pays, and where the next range ends.

use std::time::Duration;

use walmask_core::diagnostic::Result;
use walmask_core::event::Lsn;

use crate::source::wire::malformed;
use crate::{Sql, quote_literal};

/// Two for the ranges, and one that is left for others.
const FREE_SLOTS: u64 = 3;
/// Each range reads the WAL from where its oldest transaction may have begun. This many ranges is the limit for that,
/// and so for the changes that one range can return.
const SPAN_RANGES: u64 = 4;
const LEAST_SPAN: u64 = 64 << 20;
/// With more WAL or text than this for each message, the walsender spends little of its time on sending.
const BYTES_PER_MESSAGE: u64 = 4 << 10;
/// The walsender is about this many times slower than decoding, so it keeps up with sinks that are slower still.
const WALSENDER_COST: u32 = 5;

pub const SLOW_SINKS: &str = "the masks or sinks are the slower part";

/// A slot's place in the WAL, and what lies ahead of it.
#[derive(Clone, Copy)]
pub struct Backlog {
    restart: u64,
    confirmed: u64,
    /// How far a walsender could read.
    end: u64,
    free_slots: u64,
}

impl Backlog {
    /// A walsender of a failover slot sends only what `synchronized_standby_slots` have, and a copy is no such slot.
    pub(super) fn query(slot: &str) -> String {
        format!(
            "select (restart_lsn - '0/0')::text, (confirmed_flush_lsn - '0/0')::text,
                    (least(case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end,
                           (select min(coalesce(standby.restart_lsn, '0/0'))
                            from regexp_matches(lower(current_setting('synchronized_standby_slots', true)), '\\w+', 'g') names
                            left join pg_replication_slots standby on standby.slot_name = names[1]))
                     - '0/0')::text,
                    (current_setting('max_replication_slots')::int - (select count(*) from pg_replication_slots))::text
             from pg_replication_slots where slot_name = {}",
            quote_literal(slot)
        )
    }

    pub(super) fn parse(row: &[impl AsRef<str>]) -> Result<Self> {
        let numbers: Option<Vec<u64>> = row.iter().map(|field| field.as_ref().parse().ok()).collect();
        let Some(&[restart, confirmed, end, free_slots]) = numbers.as_deref() else {
            return Err(malformed("a slot"));
        };
        Ok(Self { restart, confirmed, end, free_slots })
    }

    /// Gives `None` for a slot that is gone or has lost its WAL, of which the walsender says more.
    pub async fn read(sql: &Sql, slot: &str) -> Result<Option<Self>> {
        let row = sql.query("measure the backlog", &Self::query(slot), &[]).await?.pop();
        let fields =
            row.iter().flat_map(|row| (0..row.len()).filter_map(|at| row.get::<_, Option<&str>>(at)));
        Ok(Self::parse(&fields.collect::<Vec<_>>()).ok())
    }

    /// The bytes of WAL after `from`, if they are worth reading in ranges of that size and can be.
    pub fn worthwhile_bytes(self, from: Lsn, range_bytes: u64) -> Option<u64> {
        let (bytes, first) = (self.end.saturating_sub(from.0), first_size(range_bytes));
        let has_range =
            matches!(Self { confirmed: from.0, ..self }.next_end(first, range_bytes), Ok(Some(_)));
        (has_range && bytes >= 2 * first && self.confirmed <= from.0 && self.free_slots >= FREE_SLOTS)
            .then_some(bytes)
    }

    pub(super) fn start(self) -> Lsn {
        Lsn(self.confirmed)
    }

    /// The end of a range of about `size`. Gives `None` if too little is left, and an error if too much lies behind.
    pub(super) fn next_end(self, size: u64, range_bytes: u64) -> Result<Option<Lsn>, &'static str> {
        let (left, least) = (self.end.saturating_sub(self.confirmed), first_size(range_bytes));
        if left < least {
            return Ok(None);
        }
        // A short rest goes with this range, or else the two share what is left.
        let size = if left >= size + least { size } else { left.div_ceil(left.div_ceil(range_bytes)) };
        let end = self.confirmed + size;
        if end.saturating_sub(self.restart) > LEAST_SPAN.max(SPAN_RANGES * range_bytes) {
            return Err("a range would have to start reading too far back, as for a long transaction");
        }
        Ok(Some(Lsn(end)))
    }
}

/// What a range took.
#[derive(Clone, Copy, Default)]
pub struct RangeCost {
    pub wal_bytes: u64,
    pub messages: u64,
    pub message_bytes: u64,
    pub decoding: Duration,
    pub delivering: Duration,
}

impl RangeCost {
    /// Gives the reason if further ranges would not pay. It takes two, since one may lie within a transaction.
    pub fn verdict(self, earlier: Self) -> Result<(), &'static str> {
        let bytes = (self.wal_bytes + earlier.wal_bytes).max(self.message_bytes + earlier.message_bytes);
        if (self.messages + earlier.messages) * BYTES_PER_MESSAGE < bytes {
            Err("the WAL has few changes to send for its size")
        } else if self.delivering + earlier.delivering > (self.decoding + earlier.decoding) * WALSENDER_COST {
            Err(SLOW_SINKS)
        } else {
            Ok(())
        }
    }
}

/// The first range is small, so that rows flow soon and little is lost if ranges do not pay.
pub fn first_size(range_bytes: u64) -> u64 {
    range_bytes.div_ceil(8)
}

pub fn next_size(size: u64, range_bytes: u64) -> u64 {
    range_bytes.min(size * 4)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MB: u64 = 1 << 20;
    const RANGE: u64 = 128 * MB;
    const BACKLOG: Backlog =
        Backlog { restart: 900 * MB, confirmed: 1000 * MB, end: 2000 * MB, free_slots: 3 };

    #[test]
    fn ranges_need_a_large_backlog_spare_slots_and_a_near_restart() {
        let bytes = |backlog: Backlog| backlog.worthwhile_bytes(Lsn(1000 * MB), RANGE);
        assert_eq!(bytes(BACKLOG), Some(1000 * MB));
        assert_eq!(bytes(Backlog { confirmed: 950 * MB, ..BACKLOG }), Some(1000 * MB));
        for unfit in [
            Backlog { end: 1031 * MB, ..BACKLOG },
            Backlog { end: 0, ..BACKLOG },
            Backlog { free_slots: 2, ..BACKLOG },
            Backlog { restart: 500 * MB, ..BACKLOG },
            Backlog { confirmed: 1001 * MB, ..BACKLOG },
        ] {
            assert_eq!(bytes(unfit), None);
        }
    }

    #[test]
    fn ranges_pay_for_many_small_changes_and_quick_sinks() {
        let second = Duration::from_secs(1);
        let cost = RangeCost {
            wal_bytes: 16 * MB,
            messages: 60_000,
            message_bytes: 9 * MB,
            decoding: second,
            delivering: second,
        };
        assert_eq!(RangeCost { messages: 0, message_bytes: 0, ..cost }.verdict(cost), Ok(()));
        for wasteful in [
            RangeCost { messages: 4000, ..cost },
            RangeCost { message_bytes: 300 * MB, ..cost },
            RangeCost { delivering: second * 6, ..cost },
        ] {
            assert!(wasteful.verdict(wasteful).is_err());
        }
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn a_range_moves_on_and_stays_within_its_size_and_the_backlog(left in 0..400u64, size in 16..=128u64) {
            let backlog = Backlog { end: BACKLOG.confirmed + left * MB, ..BACKLOG };
            match backlog.next_end(size * MB, RANGE).unwrap() {
                None => prop_assert!(left < 16),
                Some(Lsn(end)) => {
                    prop_assert!(backlog.confirmed < end && end <= backlog.end.min(backlog.confirmed + RANGE));
                    prop_assert!(end == backlog.end || backlog.end - end >= 16 * MB);
                }
            }
        }
    }
}
