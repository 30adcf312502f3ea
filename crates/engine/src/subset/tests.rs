//! A seeded simulation: a source that is ahead of its stream, rounds that read it at any moment, and crashes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use walmask_core::event::{
    Batch, Cell, Change, Column, DataType, Field, Lsn, Oid, Op, Origin, Position, Provenance, TableName,
};
use walmask_core::policy::subset::{KeyColumn, Link, Subset};
use walmask_core::policy::{Exposure, Plan, PlanColumn, Unlisted};
use walmask_mask::{Access, Keyring, Mappings, MaskRegistry, Masker};
use walmask_postgres::source::Visibility;
use walmask_sink::SubsetVersion;

use super::{Candidates, Entry, Members, Pass, Shape, Store, Task, Wanted};
use crate::config::RuleConfig;

const COLUMNS: [&str; 5] = ["id", "one", "other", "tenant", "long"];
/// For each table, those that `one` and `other` refer to. The first two are a cycle, and only table 0 has a `where`.
const PARENTS: [[Option<Oid>; 2]; 3] = [[Some(1), None], [Some(0), Some(1)], [Some(1), Some(0)]];
const IDS: u32 = 5;

type Row = [Option<u32>; 5];
type Database = BTreeMap<(Oid, u32), Row>;

#[derive(Clone)]
struct Written {
    table: Oid,
    old: Option<u32>,
    new: Option<Row>,
    /// Whether Postgres leaves `long` out.
    is_toasted: bool,
}

/// The largest set of rows that meet `where`, and refer only to each other.
fn oracle(database: &Database) -> Database {
    let mut kept = database.clone();
    kept.retain(|(table, _), row| *table != 0 || row[3] == Some(1));
    while let Some(orphan) = find_orphan(&kept) {
        kept.remove(&orphan);
    }
    kept
}

fn find_orphan(database: &Database) -> Option<(Oid, u32)> {
    let lacks = |table: Oid, row: &Row, link: usize| {
        PARENTS[table as usize][link].zip(row[link + 1]).is_some_and(|parent| !database.contains_key(&parent))
    };
    database.iter().find(|((table, _), row)| (0..2).any(|link| lacks(*table, row, link))).map(|(key, _)| *key)
}

/// Rows that were read, and wait for the stream.
struct Round {
    candidates: Candidates,
    tasks: Vec<Task>,
    scan: Option<(Oid, Option<u32>)>,
    /// How many transactions its last read saw.
    seen: usize,
}

struct World {
    rng: TestRng,
    is_enforced: bool,
    /// The source after each transaction, and the changes of each.
    history: Vec<(Database, Vec<Written>)>,
    shapes: Vec<Shape>,
    keyring: Keyring,
    store: Store,
    members: Option<Members>,
    round: Option<Round>,
    sink: Database,
    committed: (Database, Position, Option<SubsetVersion>),
}

/// Transaction `number` commits here, counting from 1.
fn lsn(number: usize) -> Lsn {
    Lsn(100 * number as u64)
}

fn shape(table: Oid, registry: &MaskRegistry) -> Shape {
    let text =
        "[[rules]]\ntables = ['*']\nkeep = ['*']\n[[rules]]\ntables = ['public.t0']\nwhere = 'tenant == 1'";
    let (config, name) = (RuleConfig::draft([("rules", text)], Unlisted::Stop).unwrap().0, name(table));
    let columns = COLUMNS.iter().zip(1..).map(|(&name, number)| {
        let source = Provenance { number: Some(number), ..Provenance::default() };
        let (name, data_type) = (name.to_owned(), DataType::named("int4"));
        let field = Field {
            name: name.clone(),
            data_type,
            identity: number == 1,
            source,
            constant: None,
            missing: None,
        };
        PlanColumn { field, rule_name: name, exposure: Exposure::ByPattern, is_watched: false }
    });
    let (plan, _) = Plan::new(&name, columns.collect(), &config.rules.for_table([&name]), |_| 1);
    let masker = Masker::bind(table, Plan { is_narrowed: true, ..plan }, registry).ok().unwrap();
    Shape { masker: Arc::new(masker), inputs_of_deletes: vec![0] }
}

fn name(table: Oid) -> TableName {
    TableName::new("public", format!("t{table}"))
}

impl World {
    fn new(seed: u64, folder: &std::path::Path) -> Self {
        let keyring = Keyring::throwaway().unwrap();
        let mappings = Mappings::new(None, Access::Rehearse);
        let registry = MaskRegistry::load(keyring.clone(), &BTreeMap::new(), folder, mappings).unwrap();
        let mut world = Self {
            rng: TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_be_bytes().repeat(4)),
            is_enforced: seed.is_multiple_of(2),
            history: vec![Default::default()],
            shapes: (0..3).map(|table| shape(table, &registry)).collect(),
            keyring,
            store: Store::open(folder.join("store")).unwrap(),
            members: None,
            round: None,
            sink: Database::new(),
            committed: Default::default(),
        };
        (0..15).for_each(|_| world.write());
        world.committed.1 = Position::between_transactions(lsn(world.history.len()));
        world.open();
        world
    }

    fn below(&mut self, limit: u32) -> u32 {
        self.rng.next_u32() % limit
    }

    fn members(&mut self) -> &mut Members {
        self.members.as_mut().unwrap()
    }

    fn subset(&self) -> Subset {
        let column = |place: usize| {
            vec![KeyColumn { number: place as i16 + 1, name: String::new(), folding: <_>::default() }]
        };
        let link = |(place, parent): (usize, Option<Oid>)| {
            let (columns, parent_columns) = (column(place + 1), column(0));
            Some(Link {
                name: String::new(),
                columns,
                parent: parent?,
                parent_columns,
                when: None,
                enforced_after: self.is_enforced.then(Lsn::default),
            })
        };
        Subset::new(
            (0..)
                .zip(PARENTS)
                .map(|(it, own)| (it, name(it), own.into_iter().enumerate().filter_map(link).collect()))
                .collect(),
        )
    }

    /// Goes on from the sink's last commit.
    fn open(&mut self) {
        let (sink, position, version) = self.committed.clone();
        let (restored, _) = self.store.restore(version.as_ref(), |_| None).unwrap();
        let held: HashMap<_, _> = (0..3).filter(|_| version.is_some()).map(|table| (table, 1)).collect();
        let wanted =
            (0..3).map(|table| (table, Wanted { number: 1, basis: String::new(), key: String::new() }));
        let members = self.store.update(|store| {
            let mut members = Members::load(store, (&self.keyring, &restored.store), position, held)?;
            members.tables.follow(store, Arc::new(self.subset()), wanted.collect())?;
            for table in (0..3).filter(|_| version.is_none()) {
                assert!(members.tables.begin(store, table, 1)?);
            }
            self.shapes.iter().for_each(|shape| members.output.note_shape(&shape.masker));
            Ok(members)
        });
        (self.members, self.round, self.sink, self.committed.2) = (members.ok(), None, sink, Some(restored));
        self.commit();
    }

    fn commit(&mut self) {
        let version = self.committed.2.take().map(|it| SubsetVersion { version: self.store.version(), ..it });
        self.committed = (self.sink.clone(), self.members().position, version);
    }

    /// One transaction in the source. Foreign keys are checked as it commits.
    fn write(&mut self) {
        let (mut database, mut changes) = (self.history.last().unwrap().0.clone(), Vec::new());
        for _ in 0..=self.below(4) {
            let (table, id, column) = (self.below(3), self.below(IDS), self.below(6) as usize);
            let [one, other] = [(); 2].map(|()| Some(self.below(IDS)).filter(|_| self.below(3) > 0));
            let random = [
                Some(self.below(IDS)),
                one,
                other,
                Some(self.below(3).min(1)),
                Some(self.rng.next_u32() >> 1),
            ];
            let old = database.get(&(table, id)).copied();
            let new = match old {
                None => Some([Some(id), one, other, random[3], random[4]]),
                Some(_) if column == 5 => None,
                Some(row) => Some(std::array::from_fn(|it| if it == column { random[it] } else { row[it] })),
            };
            let key = new.and_then(|row| row[0]).map(|id| (table, id));
            if key.is_none_or(|key| key.1 == id || !database.contains_key(&key)) {
                database.remove(&(table, id));
                database.extend(key.zip(new));
                changes.push(Written {
                    table,
                    old: old.map(|_| id),
                    new,
                    is_toasted: old.is_some() && column != 4 && id < 2,
                });
            }
        }
        if !self.is_enforced || find_orphan(&database).is_none() {
            self.history.push((database, changes));
        }
    }

    fn batch(&self, table: Oid, changes: impl Iterator<Item = (Origin, Written)>) -> Batch {
        let (relation, columns) =
            (self.shapes[table as usize].masker.input.clone(), vec![Column::default(); 5]);
        let mut batch = Batch { relation, changes: Vec::new(), columns };
        for (origin, Written { old, new, is_toasted, .. }) in changes {
            let mut push = |row: Row, sent: usize| {
                for (place, (column, value)) in batch.columns.iter_mut().zip(row).enumerate() {
                    let text = value.map(|it| it.to_string());
                    column.push(if place < sent { text.as_deref().into() } else { Cell::Absent });
                }
                batch.columns[0].len() as u32 - 1
            };
            let op = old.map_or(Op::Insert, |_| new.map_or(Op::Delete, |_| Op::Update));
            let old =
                old.filter(|&id| new.is_none_or(|row| row[0] != Some(id))).map(|id| push([Some(id); 5], 1));
            let new = new.map(|row| push(row, if is_toasted { 4 } else { 5 }));
            batch.changes.push(Change { op, origin, old, new });
        }
        batch
    }

    /// Streams up to this many changes and commits.
    fn stream(&mut self, count: usize) {
        let (from, mut events) = (self.members().position, Vec::new());
        for (number, (_, changes)) in self.history.iter().enumerate() {
            let origin = |ordinal| {
                let position = Position { lsn: lsn(number), ordinal };
                Origin { position, written_at: position.lsn, transaction: Some(number as u32), micros: 0 }
            };
            events.extend(
                (1..)
                    .zip(changes)
                    .map(|(ordinal, it)| (origin(ordinal).position, Some((origin(ordinal), it.clone())))),
            );
            events.push((Position::between_transactions(lsn(number + 1)), None));
        }
        let events: Vec<_> =
            events.into_iter().filter(|(position, _)| *position > from).take(count).collect();
        let Some(&(end, _)) = events.last() else { return };
        let own =
            |table| events.iter().filter_map(|(_, it)| it.clone()).filter(move |(_, it)| it.table == table);
        let batches = (0..3)
            .map(|table| (self.shapes[table as usize].clone(), self.batch(table, own(table))))
            .collect();
        let members = self.members.as_mut().unwrap();
        assert!(
            self.store.update(|store| Pass::new(members, store, batches, end)?.step(members, store)).unwrap()
        );
        self.deliver();
    }

    /// Applies the output strictly. Between transactions, the sink must have only rows of the subset, and no orphan.
    fn deliver(&mut self) {
        for (masker, batch) in self.members().output.take() {
            let cell = |column: usize, image: u32| batch.columns[column].get(image as usize);
            let number = |column, image| cell(column, image).text().map(|it| it.parse::<u32>().unwrap());
            let key = |image| (masker.input.oid, number(0, image).unwrap());
            assert!(batch.changes.is_sorted_by_key(|change| change.origin.position));
            for change in &batch.changes {
                let old = change.old.or(change.new.filter(|_| change.op == Op::Update));
                let before = old
                    .map(|old| self.sink.remove(&key(old)).expect("a change to a row that the sink lacks"));
                let Some(new) = change.new else { continue };
                let row = std::array::from_fn(|it| {
                    if cell(it, new).is_absent() { before.unwrap()[it] } else { number(it, new) }
                });
                assert_eq!(self.sink.insert(key(new), row), None, "a row came twice");
            }
        }
        let position = self.members().position;
        if position.is_between_transactions() {
            let expected = oracle(&self.history[position.lsn.0 as usize / 100 - 1].0);
            assert!(
                self.sink.iter().all(|(key, row)| expected.get(key) == Some(row)),
                "{:?} is not within {expected:?}",
                self.sink
            );
            assert_eq!(find_orphan(&self.sink), None);
        }
    }

    /// Both the source and the stream may move on around a read.
    fn read(&mut self, round: &mut Round, table: Oid, wanted: impl Fn(&Row) -> bool) {
        self.move_on();
        let rows =
            self.history.last().unwrap().0.iter().filter(|((own, _), row)| *own == table && wanted(row));
        let origin = Origin::of_snapshot(Lsn(0));
        let rows =
            rows.map(|(_, row)| (origin, Written { table, old: None, new: Some(*row), is_toasted: false }));
        let (batch, shape) = (self.batch(table, rows), self.shapes[table as usize].clone());
        round.seen = self.history.len();
        self.move_on();
        self.members().note_visible(&Visibility::of(round.seen as i64, &[], false));
        assert!(self.members().add_candidates(&mut round.candidates, &shape, vec![batch]));
    }

    fn move_on(&mut self) {
        if self.committed.2.is_some() && self.below(3) == 0 {
            self.write();
            let count = self.below(6);
            self.stream(count as usize);
        }
    }

    fn begin_round(&mut self) {
        let members = self.members.as_mut().unwrap();
        let tasks = self.store.update(|store| members.next_tasks(store, 3, 2)).unwrap();
        let (scan, _) = (members.next_scan(), members.begin_watch());
        let mut round =
            Round { candidates: Candidates::default(), tasks: tasks.clone(), scan: None, seen: 0 };
        let is_among = |values: &[Vec<String>], value: Option<u32>| {
            value.is_some_and(|it| values.contains(&vec![it.to_string()]))
        };
        for task in tasks {
            self.read(&mut round, task.table, |row| {
                is_among(&task.values, row[task.link.map_or(0, |link| link + 1)])
            });
        }
        if let Some((table, after)) = scan {
            let first = after.map_or(0, |key| key[0].parse::<u32>().unwrap() + 1);
            self.read(&mut round, table, |row| (first..first + 2).contains(&row[0].unwrap()));
            round.scan = Some((table, Some(first + 1).filter(|last| last + 1 < IDS)));
        }
        loop {
            let members = self.members.as_mut().unwrap();
            let closure =
                self.store.update(|store| members.missing_parents(store, &mut round.candidates)).unwrap();
            if closure.is_empty() {
                return self.round = Some(round);
            }
            for ((child, link), values) in closure {
                self.read(&mut round, PARENTS[child as usize][link].unwrap(), |row| {
                    is_among(&values, row[0])
                });
            }
        }
    }

    fn end_round(&mut self, Round { candidates, tasks, scan, seen }: Round) {
        while !self.members().position.is_between_transactions() || self.members().position.lsn < lsn(seen) {
            self.stream(1);
        }
        let members = self.members.as_mut().unwrap();
        let admitted = self.store.update(|store| {
            if let Some((table, last)) = scan {
                members.note_scanned(store, table, last.map(|id| vec![id.to_string()]).as_ref())?;
            }
            members.admit(store, candidates, members.position.lsn, |_| Entry::Insert)?;
            tasks.iter().try_for_each(|task| members.finish_task(store, task))
        });
        admitted.unwrap();
        self.deliver();
    }

    fn step(&mut self) {
        match self.below(20) {
            0..6 => self.write(),
            6..12 => {
                let count = self.below(8);
                self.stream(count as usize)
            }
            12..17 => match self.round.take() {
                Some(round) => self.end_round(round),
                None => self.begin_round(),
            },
            17..19 => self.commit(),
            _ => self.open(),
        }
    }

    /// With a source that stands still.
    fn settle(&mut self) {
        self.committed.2 = None;
        self.stream(usize::MAX);
        while self.round.is_some()
            || self.members().oldest_work.is_some()
            || self.members().next_scan().is_some()
        {
            match self.round.take() {
                Some(round) => self.end_round(round),
                None => self.begin_round(),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: walmask_core::seeded().cases / 4, max_shrink_iters: 0, ..walmask_core::seeded() })]

    #[test]
    fn the_sink_never_has_a_row_from_outside_the_subset_and_in_the_end_has_all_of_it(seed: u64) {
        let folder = tempfile::tempdir().unwrap();
        let mut world = World::new(seed, folder.path());
        (0..120).for_each(|_| world.step());
        world.settle();
        prop_assert_eq!(&world.sink, &oracle(&world.history.last().unwrap().0));
    }
}
