//! How long a sink takes for each kind of change, and so how many stretches of the stream it may be given at once.

use std::collections::HashMap;
use std::ops::Deref;
use std::time::Duration;

use walmask_core::event::{Batch, Oid, Op, Position};

/// How long a sink should take for what is joined. It can neither commit nor stop meanwhile.
const JOINED_TIME: Duration = Duration::from_millis(500);
/// Joining copies the rows.
const JOINED_BYTES: usize = 8 << 20;
/// A stretch's time is shared among all its changes, so a kind that was rare in it may be far slower than it seemed.
const GROWTH: usize = 4;

/// By table and [`Op`]. An update to a table without a key can take a thousand times as long as an insert.
type Kind = (Oid, usize);

/// For each kind of change, how many the last stretch with any had, and its time for one change.
#[derive(Default)]
pub struct Pace(HashMap<Kind, (usize, Duration)>);

fn count_kinds(batch: &Batch) -> impl Iterator<Item = (Kind, usize)> {
    let mut counts = [0; Op::ALL.len()];
    batch.changes.iter().for_each(|change| counts[change.op as usize] += 1);
    let kinds = counts.into_iter().enumerate().filter(|(_, count)| *count > 0);
    kinds.map(|(op, count)| ((batch.relation.oid, op), count))
}

impl Pace {
    pub fn note(&mut self, batches: &[impl Deref<Target = Batch>], time: Duration) {
        let each = time / batches.iter().map(|batch| batch.changes.len() as u32).sum::<u32>().max(1);
        // Around a truncate each change needs a statement of its own, so none is ever joined.
        let kinds = batches
            .iter()
            .flat_map(|batch| count_kinds(batch))
            .filter(|((_, op), _)| *op != Op::Truncate as usize);
        self.0.extend(kinds.map(|(kind, count)| (kind, (count, each))));
    }

    /// How many of these stretches, each given with its end, can be joined to the first. A table has one shape in all
    /// of them, and they end between two transactions if any does, so that the sink can commit there.
    pub fn joinable<'a, B: Deref<Target = Batch> + 'a>(
        &self,
        stretches: impl Iterator<Item = (&'a [B], Position)>,
        have_one_shape: impl Fn(&B, &B) -> bool,
    ) -> usize {
        let (mut shapes, mut counts, mut time, mut bytes) =
            (HashMap::new(), HashMap::new(), Duration::ZERO, 0);
        let ends = stretches.map_while(|(batches, end)| {
            for batch in batches {
                for (kind, count) in count_kinds(batch) {
                    let joined = *counts.entry(kind).and_modify(|sum| *sum += count).or_insert(count);
                    time += self.0.get(&kind).filter(|(timed, _)| joined <= GROWTH * timed)?.1 * count as u32;
                }
                bytes += batch.bytes();
                have_one_shape(shapes.entry(&batch.relation.name).or_insert(batch), batch).then_some(())?;
            }
            (time <= JOINED_TIME && bytes <= JOINED_BYTES).then_some(end.is_between_transactions())
        });
        let ends: Vec<_> = ends.collect();
        ends.iter().rposition(|&is_between| is_between).unwrap_or(ends.len().saturating_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::Arc;

    use walmask_core::event::{Cell, Change, Relation, TableName};

    use super::*;

    const BETWEEN: u64 = 0;
    const INSIDE: u64 = 7;

    /// One change to the one table, whose shape goes by its OID. `ordinal` is that of the stretch's end.
    fn stretch(shape: Oid, op: Op, value: &str, ordinal: u64) -> ([Rc<Batch>; 1], Position) {
        let relation =
            Arc::new(Relation { oid: shape, name: TableName::new("public", "t"), fields: Vec::new() });
        let (changes, columns) =
            (vec![Change { op, ..Change::made_up(1, 0) }], vec![[Cell::Text(value)].into_iter().collect()]);
        ([Rc::new(Batch { relation, changes, columns })], Position { ordinal, ..Position::default() })
    }

    fn joinable(stretches: &[([Rc<Batch>; 1], Position)]) -> usize {
        let mut pace = Pace::default();
        for (shape, op, millis) in
            [(1, Op::Insert, 1), (2, Op::Insert, 1), (1, Op::Update, 200), (1, Op::Truncate, 1)]
        {
            pace.note(&stretch(shape, op, "", BETWEEN).0, Duration::from_millis(millis));
        }
        let stretches = stretches.iter().map(|(batches, end)| (&batches[..], *end));
        pace.joinable(stretches, |one, other| one.relation == other.relation)
    }

    #[test]
    fn joining_stops_at_what_is_slow_untimed_large_or_of_another_shape() {
        let insert = || stretch(1, Op::Insert, "", BETWEEN);
        assert_eq!(joinable(&[(); 6].map(|()| insert())), GROWTH - 1);
        assert_eq!(joinable(&[(); 4].map(|()| stretch(1, Op::Update, "", BETWEEN))), 1);
        for obstacle in [
            stretch(1, Op::Delete, "", BETWEEN),
            stretch(1, Op::Truncate, "", BETWEEN),
            stretch(1, Op::Insert, &"x".repeat(JOINED_BYTES + 1), BETWEEN),
            stretch(2, Op::Insert, "", BETWEEN),
        ] {
            assert_eq!(joinable(&[insert(), insert(), obstacle.clone(), insert()]), 1);
            assert_eq!(joinable(&[obstacle, insert(), insert()]), 0);
        }
    }

    #[test]
    fn what_is_joined_ends_where_the_sink_can_commit() {
        let ending = |ordinals: [u64; 4]| joinable(&ordinals.map(|it| stretch(1, Op::Insert, "", it)));
        assert_eq!(ending([INSIDE, BETWEEN, INSIDE, INSIDE]), 1);
        assert_eq!(ending([BETWEEN, INSIDE, INSIDE, INSIDE]), 0);
        assert_eq!(ending([INSIDE; 4]), 3);
    }
}
