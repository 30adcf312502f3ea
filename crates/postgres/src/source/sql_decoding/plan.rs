//! Whether decoding through SQL pays, and where the next range ends.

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
/// With more of either for each message, the walsender spends little of its time on sending. After a checkpoint most
/// changes come with the image of a page or two, which is quick to pass over.
const WAL_PER_MESSAGE: u64 = 16 << 10;
const TEXT_PER_MESSAGE: u64 = 4 << 10;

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

/// What a range held.
#[derive(Clone, Copy, Default)]
pub struct Yield {
    pub wal_bytes: u64,
    pub messages: u64,
    pub message_bytes: u64,
}

impl Yield {
    /// Whether further ranges are likely to pay. It takes two to tell, since one may lie within a transaction.
    pub fn pays(self, earlier: Self) -> bool {
        let messages = self.messages + earlier.messages;
        self.wal_bytes + earlier.wal_bytes <= messages * WAL_PER_MESSAGE
            && self.message_bytes + earlier.message_bytes <= messages * TEXT_PER_MESSAGE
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
    fn ranges_pay_for_many_small_changes() {
        let usual = Yield { wal_bytes: 16 * MB, messages: 60_000, message_bytes: 9 * MB };
        assert!(Yield { messages: 0, message_bytes: 0, ..usual }.pays(usual));
        for wasteful in
            [Yield { messages: 1000, message_bytes: 0, ..usual }, Yield { message_bytes: 300 * MB, ..usual }]
        {
            assert!(!wasteful.pays(wasteful));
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
