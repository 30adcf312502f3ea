//! Tells the rows that were written since an earlier snapshot by their `xmin`, whatever their values are.
//!
//! A snapshot does not list subtransactions, and on a standby it lists nothing. So an `xmin` summary notes which of the
//! transactions in doubt had rows to show: a transaction's rows appear all at once.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, Table};

use crate::source::snapshot::{Snapshot, from_clause};

/// Transaction ids can be compared only while they are less than 2^31 apart.
const LONGEST_REACH: i64 = 2_000_000_000;
/// Their ids are in every sink's checkpoint.
const MOST_IN_DOUBT: usize = 5_000_000;

/// A snapshot's `xmin` and `xmax`, and the transactions in progress between them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    /// All before this one had ended.
    oldest: i64,
    /// None from this one on had.
    next: i64,
    /// When the server started. One that was restored gives the same ids again.
    started: String,
    /// Those that were under way, as far as the snapshot lists them.
    #[serde(skip)]
    running: BTreeSet<i64>,
}

/// How many rows of a table a snapshot showed, and from which of the transactions that were in doubt.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct XminSummary {
    horizon: Horizon,
    rows: i64,
    /// The partitions that had rows. One that is attached later brings rows of old transactions.
    leaves: BTreeSet<Oid>,
    /// The transactions from `horizon.oldest` on that had rows, each as its distance from the one before.
    steps: Vec<u32>,
}

/// What has happened to a table since an `xmin` summary.
pub struct Changes {
    /// Holds for the rows that were written since. `None` if there are none.
    pub written: Option<String>,
    /// Whether a row of then has been updated or deleted.
    pub has_lost_rows: bool,
    /// Whether rows were only added, beyond doubt.
    pub is_append: bool,
}

/// Some rows of one partition.
struct Group {
    leaf: Oid,
    /// Whether their transactions began after the earlier `xmin` summary.
    is_later: bool,
    /// Their transaction, if one of the two `xmin` summaries has it in doubt.
    writer: Option<i64>,
    rows: i64,
    first_page: i64,
}

impl Horizon {
    /// The id, with its epoch, of the transaction that wrote a row. `age` counts from another id in each session.
    pub(super) fn writer(&self) -> String {
        format!("({}::int8 + age('{}'::xid) - age(xmin))", self.next, self.next as u32)
    }

    /// Holds for the rows of the transactions from `first` on, and of the `late` ones before it.
    pub(super) fn written_by(&self, first: i64, late: impl IntoIterator<Item = i64>) -> String {
        let late = listed(late.into_iter().map(|id| id as u32));
        format!("({} or xmin = any('{late}'::xid[]))", within(&self.writer(), first..self.next))
    }

    /// Holds for the rows that a `pg_snapshot` did not show, but for those of subtransactions that were under way.
    pub(super) fn written_since(&self, snapshot: &str) -> Option<String> {
        let mut ids = snapshot.split([':', ',']).filter_map(|id| id.parse().ok());
        let (oldest, next) = (ids.next()?, ids.next()?);
        self.follows(oldest..next).then(|| self.written_by(next, ids))
    }

    /// Like [`Self::written_since`], but it includes those subtransactions, and so some rows that the snapshot did show.
    pub fn perhaps_written_since(&self, snapshot: &str) -> Option<String> {
        let oldest = snapshot.split(':').next()?.parse().ok()?;
        self.follows(oldest..oldest).then(|| self.written_by(oldest, []))
    }

    fn in_doubt(&self) -> Range<i64> {
        self.oldest..self.next
    }

    fn follows(&self, earlier: Range<i64>) -> bool {
        earlier.end <= self.next && self.next.saturating_sub(earlier.start) < LONGEST_REACH
    }
}

fn within(writer: &str, ids: Range<i64>) -> String {
    format!("{writer} between {} and {}", ids.start, ids.end - 1)
}

fn listed(numbers: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", numbers.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(","))
}

impl XminSummary {
    fn of(horizon: Horizon, groups: &[Group]) -> Self {
        let writers = groups.iter().filter_map(|group| group.writer);
        // After a wraparound, a frozen row may bear the id of a transaction whose own rows are still to come.
        let has_ended = |id: &i64| horizon.in_doubt().contains(id) && !horizon.running.contains(id);
        let writers: BTreeSet<_> = writers.filter(has_ended).collect();
        let mut last = horizon.oldest;
        Self {
            steps: writers.into_iter().map(|id| (id - std::mem::replace(&mut last, id)) as u32).collect(),
            rows: groups.iter().map(|group| group.rows).sum(),
            leaves: groups.iter().map(|group| group.leaf).collect(),
            horizon,
        }
    }

    fn writers(&self) -> Vec<i64> {
        let ids = self.steps.iter().scan(self.horizon.oldest, |id, step| {
            *id += i64::from(*step);
            Some(*id)
        });
        ids.collect()
    }

    /// Gives `None` if rows have appeared that no transaction since accounts for, as after a recovery.
    fn changes_up_to(&self, now: &Horizon, groups: &[Group]) -> Option<Changes> {
        let known = self.writers();
        let is_late = |id: &i64| self.horizon.in_doubt().contains(id) && known.binary_search(id).is_err();
        let is_attached = |leaf: &Oid| !self.leaves.contains(leaf);
        let (written, old): (Vec<_>, Vec<&Group>) = groups
            .iter()
            .partition(|it| it.is_later || it.writer.iter().any(is_late) || is_attached(&it.leaf));
        let remaining: i64 = old.iter().map(|group| group.rows).sum();
        let late: BTreeSet<_> = written.iter().filter_map(|group| group.writer).filter(is_late).collect();
        let attached: BTreeSet<_> = written.iter().map(|group| group.leaf).filter(is_attached).collect();
        let condition = |page| {
            let (by_writer, attached) = (now.written_by(self.horizon.next, late), listed(attached));
            format!("(ctid >= '({page},0)' and ({by_writer} or tableoid = any('{attached}'::oid[])))")
        };
        (remaining <= self.rows).then(|| Changes {
            written: written.iter().map(|group| group.first_page).min().map(condition),
            has_lost_rows: remaining < self.rows,
            is_append: remaining == self.rows && self.horizon.started == now.started,
        })
    }
}

impl Snapshot {
    /// Gives `None` if the table has a foreign partition, or the role may not read its system columns.
    pub async fn horizon(&self, table: &Table) -> Result<Option<Horizon>> {
        if !table.kind.is_stored() {
            return Ok(None);
        }
        let query = "
            select pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8,
                   extract(epoch from pg_postmaster_start_time())::text, array(select pg_snapshot_xip(s)::text::int8)
            from pg_current_snapshot() s
            where true = all (select has_column_privilege($1::oid, name, 'select')
                              from unnest('{xmin,ctid,tableoid}'::text[]) name)
              and not exists (select from pg_partition_tree($1::oid) join pg_foreign_table on ftrelid = relid)";
        let row = self.sql.query("read the running transactions", query, &[&table.oid]).await?.pop();
        Ok(row.map(|row| Horizon {
            oldest: row.get(0),
            next: row.get(1),
            started: row.get(2),
            running: row.get::<_, Vec<_>>(3).into_iter().collect(),
        }))
    }

    /// Scans the table. The changes are `None` where transaction ids cannot tell them.
    pub async fn xmin_summary(
        &self,
        table: &Table,
        horizon: &Horizon,
        earlier: Option<&XminSummary>,
    ) -> Result<(XminSummary, Option<Changes>)> {
        let earlier = earlier.filter(|earlier| horizon.follows(earlier.horizon.in_doubt()));
        let then = earlier.map_or(horizon, |earlier| &earlier.horizon);
        let query = format!(
            "select leaf, is_later, array_agg(writer), array_agg(rows), array_agg((first::text::point)[0]::int8)
             from (select leaf, {}, case when {} or {} then writer end, count(*), min(place)
                   from (select tableoid, {}, ctid from {}) versions(leaf, writer, place)
                   group by 1, 2, 3) groups(leaf, is_later, writer, rows, first)
             group by 1, 2",
            within("writer", then.next..horizon.next),
            within("writer", then.in_doubt()),
            within("writer", horizon.in_doubt()),
            horizon.writer(),
            from_clause(table)
        );
        let mut groups = Vec::new();
        for row in self.scan(table, &query).await? {
            let (leaf, is_later) = (row.get(0), row.get(1));
            let (writers, rows, pages): (Vec<_>, Vec<_>, Vec<_>) = (row.get(2), row.get(3), row.get(4));
            let group = |((writer, rows), first_page)| Group { leaf, is_later, writer, rows, first_page };
            groups.extend(writers.into_iter().zip(rows).zip(pages).map(group));
        }
        let xmin_summary = XminSummary::of(horizon.clone(), &groups);
        if xmin_summary.steps.len() > MOST_IN_DOUBT {
            let message = format!(
                "more than {MOST_IN_DOUBT} transactions have written to {} since transaction {} began, which is still open",
                table.name, horizon.oldest as u32
            );
            let remedy = "find it in pg_stat_activity or pg_prepared_xacts, and copy when it has ended";
            return Err(Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(&table.name));
        }
        Ok((xmin_summary, earlier.and_then(|earlier| earlier.changes_up_to(horizon, &groups))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: i64 = 1 << 32;

    fn horizon(ids: Range<i64>) -> Horizon {
        Horizon { oldest: ids.start, next: ids.end, started: String::new(), running: BTreeSet::new() }
    }

    fn group(writer: Option<i64>, rows: i64) -> Group {
        Group { leaf: 1, is_later: false, writer, rows, first_page: 7 }
    }

    #[test]
    fn a_transaction_in_doubt_is_late_unless_it_had_rows_also_across_a_wraparound() {
        let mut groups = vec![group(None, 5), group(Some(EPOCH - 9), 1), group(Some(EPOCH + 4), 2)];
        let (xmin_summary, now) =
            (XminSummary::of(horizon(EPOCH - 10..EPOCH + 10), &groups), horizon(EPOCH + 20..EPOCH + 20));
        assert!(xmin_summary.changes_up_to(&now, &groups).unwrap().written.is_none());

        groups.extend([group(Some(EPOCH - 1), 1), group(Some(EPOCH + 3), 1)]);
        let changes = xmin_summary.changes_up_to(&now, &groups).unwrap();
        assert!(changes.is_append && changes.written.unwrap().contains("'{4294967295,3}'::xid[]"));

        groups[0].rows -= 1;
        assert!(xmin_summary.changes_up_to(&now, &groups).unwrap().has_lost_rows);
        groups[0].rows += 2;
        assert!(xmin_summary.changes_up_to(&now, &groups).is_none());
    }

    #[test]
    fn a_frozen_row_with_the_id_of_a_running_transaction_does_not_hide_its_rows() {
        let then = Horizon { running: [EPOCH + 5].into(), ..horizon(EPOCH + 5..EPOCH + 10) };
        let xmin_summary = XminSummary::of(then, &[group(None, 5), group(Some(EPOCH + 5), 1)]);

        let groups = [group(None, 4), group(Some(EPOCH + 5), 2)];
        let changes = xmin_summary.changes_up_to(&horizon(EPOCH + 20..EPOCH + 20), &groups).unwrap();
        assert!(changes.has_lost_rows && changes.written.unwrap().contains("'{5}'::xid[]"));
    }

    #[test]
    fn a_snapshot_from_the_future_or_from_too_long_ago_tells_nothing() {
        let now = horizon(EPOCH..EPOCH);
        assert!(now.written_since("4294967000:4294967100:4294967000,4294967050").is_some());
        for snapshot in ["4294967297:4294967297:", "1066:1066:", ""] {
            assert!(now.written_since(snapshot).is_none(), "{snapshot}");
        }
    }
}
