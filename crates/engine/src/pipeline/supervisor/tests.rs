//! The supervisor against a model of the lanes, the jobs and the sinks.

use proptest::prelude::*;
use walmask_core::event::Lsn;
use walmask_core::policy::{TableRecord, TableStatus};
use walmask_sink::{BackfillCursor, TableSync};

use super::*;

const SINKS: [(&str, OldRows); 3] =
    [("files", OldRows::Truncated), ("bus", OldRows::Kept), ("replica", OldRows::Replaced)];
const FILES: SinkId = 0;
const BUS: SinkId = 1;
const REPLICA: SinkId = 2;

fn name(table: usize) -> TableName {
    TableName::new("public", format!("t{table:02}"))
}

fn at(lsn: u64) -> Position {
    Position::between_transactions(Lsn(lsn))
}

/// A step that the engine has yet to take.
#[derive(Debug)]
enum Work {
    Announce(SinkId),
    Begin(JobId),
    Finish(JobId),
    Release(JobId, Vec<SinkId>),
    Switch(SinkId, TableName, u64),
}

struct World {
    supervisor: Supervisor,
    schema: AcceptedSchema,
    checkpoints: Vec<SinkCheckpoint>,
    /// For each sink, the numbers of the snapshots that it was last told it lacks.
    announced: Vec<BTreeMap<TableName, u64>>,
    jobs: BTreeMap<JobId, JobPlan>,
    /// The table and the sinks of every job so far.
    started: Vec<(TableName, Vec<SinkId>)>,
    work: Vec<Work>,
    last_lane: LaneId,
}

impl World {
    fn new(tables: usize) -> Self {
        let mut world = Self {
            supervisor: Supervisor::new([], BTreeMap::new()),
            schema: AcceptedSchema::default(),
            checkpoints: vec![SinkCheckpoint::default(); SINKS.len()],
            announced: vec![BTreeMap::new(); SINKS.len()],
            jobs: BTreeMap::new(),
            started: Vec::new(),
            work: Vec::new(),
            last_lane: 0,
        };
        (0..tables).for_each(|_| world.add_table(false));
        world.restart(BTreeMap::new());
        world
    }

    fn settled(tables: usize) -> Self {
        let mut world = Self::new(tables);
        world.settle();
        world.started.clear();
        world
    }

    fn add_table(&mut self, late: bool) {
        let (index, snapshot_number) = (self.schema.tables.len(), self.schema.next_snapshot_number());
        let (oid, status, membership) = (index as Oid, TableStatus::Active, Some(1));
        let record = TableRecord {
            oid,
            name: name(index),
            status,
            snapshot_number,
            membership,
            late,
            ..<_>::default()
        };
        self.schema.tables.push(record);
    }

    fn restart(&mut self, given_up: GivenUp) {
        self.supervisor =
            Supervisor::new(SINKS.map(|(name, old_rows)| (name.to_owned(), old_rows)), given_up);
        (self.jobs, self.work) = <_>::default();
        self.supervisor.handle(Event::SchemaChanged(&self.schema));
        for (sink, checkpoint) in self.checkpoints.iter().enumerate() {
            self.supervisor.handle(Event::SinkOpened { sink, lane: 0, checkpoint });
        }
        self.poll();
    }

    fn resync(&mut self, table: usize, sinks: &[SinkId]) {
        for &sink in sinks {
            let number = self.schema.next_snapshot_number();
            self.schema.tables[table].resyncs.insert(SINKS[sink].0.to_owned(), number);
        }
        self.change_schema();
    }

    fn change_schema(&mut self) {
        self.supervisor.handle(Event::SchemaChanged(&self.schema));
        self.poll();
    }

    fn set_aside(&mut self, sink: SinkId) {
        self.supervisor.handle(Event::SinkSetAside(sink));
        self.jobs.values_mut().for_each(|job| job.members.retain(|member| member.sink != sink));
        self.work.retain(|work| !matches!(work, Work::Announce(own) | Work::Switch(own, ..) if *own == sink));
        self.poll();
    }

    fn bring_back(&mut self, sink: SinkId) {
        self.last_lane += 1;
        self.supervisor.handle(Event::SinkOpened {
            sink,
            lane: self.last_lane,
            checkpoint: &self.checkpoints[sink],
        });
        self.poll();
    }

    fn poll(&mut self) {
        let actions: Vec<_> = (0..=self.last_lane).flat_map(|lane| self.supervisor.poll(lane)).collect();
        for action in actions {
            match action {
                Action::Announce(Announcement { sink, tables, .. }) => {
                    self.announced[sink] = tables.into_iter().map(|it| (it.name, it.number)).collect();
                    self.work.push(Work::Announce(sink));
                }
                Action::Release { job, sinks } => self.work.push(Work::Release(job, sinks)),
                Action::Start(plan) => {
                    let sinks: Vec<_> = plan.members.iter().map(|member| member.sink).collect();
                    let others =
                        self.jobs.values().filter(|job| job.table == plan.table).flat_map(|job| &job.members);
                    assert!(
                        others.clone().all(|other| !sinks.contains(&other.sink)),
                        "two jobs load one table"
                    );
                    let resumes = plan.members[0].cursor.is_some();
                    self.work.push(if resumes { Work::Finish(plan.id) } else { Work::Begin(plan.id) });
                    self.started.push((plan.table.clone(), sinks));
                    self.jobs.insert(plan.id, plan);
                }
            }
        }
    }

    fn step(&mut self, index: usize) {
        match self.work.remove(index) {
            Work::Announce(sink) => self.supervisor.handle(Event::Announced(sink)),
            Work::Begin(id) => {
                let Some(job) = self.jobs.get(&id) else { return };
                for Member { sink, number, .. } in &job.members {
                    assert_eq!(self.announced[*sink].get(&job.table), Some(number), "it begins unannounced");
                    let tables = &mut self.checkpoints[*sink].tables;
                    let shown = |it: &TableSync| {
                        it.snapshot_lsn.map_or(it.replaces.unwrap_or(0), |_| it.snapshot_number)
                    };
                    let replaces = tables.get(&job.table.to_string()).map(shown);
                    let (started, basis, read) = (Lsn(5), String::new(), Some(String::new()));
                    let cursor =
                        BackfillCursor { started, position: at(5), basis, read, rows: 1, ..<_>::default() };
                    let sync = TableSync {
                        snapshot_number: *number,
                        snapshot_lsn: None,
                        replaces,
                        backfill: Some(cursor),
                        ..TableSync::default()
                    };
                    tables.insert(job.table.to_string(), sync);
                }
                self.supervisor.handle(Event::Began { job: id, at: at(5) });
                self.work.push(Work::Finish(id));
            }
            Work::Finish(id) => {
                let Some(job) = self.jobs.remove(&id) else { return };
                self.work
                    .extend(job.members.iter().map(|it| Work::Switch(it.sink, job.table.clone(), it.number)));
                self.supervisor.handle(Event::Loaded(id));
            }
            Work::Release(id, sinks) => {
                // The model's job has already lost the sinks that were set aside, and may have ended with that.
                if let Some(job) = self.jobs.get_mut(&id) {
                    job.members.retain(|member| !sinks.contains(&member.sink));
                }
                self.jobs.retain(|other, job| *other != id || !job.members.is_empty());
                self.supervisor.handle(Event::Released { job: id, sinks: &sinks });
            }
            Work::Switch(sink, table, number) => {
                let sync = self.checkpoints[sink].tables.get_mut(&table.to_string());
                sync.filter(|it| it.snapshot_number == number)
                    .into_iter()
                    .for_each(|it| *it = TableSync::whole(number, Lsn(5)));
                self.supervisor.handle(Event::Switched { sink, table: &table, number });
            }
        }
        self.poll();
    }

    fn step_until(&mut self, is_reached: impl Fn(&Work) -> bool) {
        while !is_reached(&self.work[0]) {
            self.step(0);
        }
    }

    fn settle(&mut self) {
        for _ in 0..10_000 {
            if self.work.is_empty() {
                return;
            }
            self.step(0);
        }
        panic!("it never settles: {:?}", self.work);
    }

    #[track_caller]
    fn assert_live(&self) {
        assert!(!self.supervisor.has_backfills());
        for record in self.schema.tables.iter().filter(|record| record.is_active()) {
            for (sink, (sink_name, _)) in SINKS.iter().enumerate() {
                let lane = self.supervisor.lane_of(sink).unwrap();
                assert!(self.checkpoints[sink].holds(record, sink_name), "{} in {sink_name}", record.name);
                assert!(self.supervisor.floor(lane, &record.name).is_some());
                assert!(self.supervisor.is_streamed(lane, &record.name));
            }
        }
    }

    fn reasons(&self) -> Vec<(SinkId, Reason)> {
        self.supervisor.unfinished().map(|(_, sink, _, reason)| (sink, reason)).collect()
    }
}

#[test]
fn a_first_copy_reads_each_table_once_for_all_sinks() {
    let mut world = World::new(2);
    assert_eq!(
        world.supervisor.floor(0, &name(0)),
        None,
        "its changes are skipped until its backfill begins"
    );
    world.settle();
    assert_eq!(world.started, [0, 1].map(|table| (name(table), vec![FILES, BUS, REPLICA])));
    world.assert_live();
}

#[test]
fn a_resync_takes_only_its_table_and_its_sink() {
    let mut world = World::settled(2);
    world.resync(1, &[FILES]);
    assert_eq!(world.reasons(), [(FILES, Reason::Resync)]);
    world.settle();
    assert_eq!(world.started, [(name(1), vec![FILES])]);
}

#[test]
fn a_resync_for_one_sink_leaves_a_running_backfill_to_the_others() {
    let mut world = World::new(1);
    world.step_until(|work| matches!(work, Work::Finish(_)));
    world.resync(0, &[BUS]);
    world.step(1);
    world.settle();
    assert_eq!(world.started, [(name(0), vec![FILES, BUS, REPLICA]), (name(0), vec![BUS])]);
    world.assert_live();
}

#[test]
fn a_restart_resumes_a_backfill_and_asks_for_its_changes_at_once() {
    let mut world = World::new(1);
    world.step_until(|work| matches!(work, Work::Finish(_)));
    world.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.position = at(9));
    world.restart(BTreeMap::new());
    assert_eq!(world.supervisor.floor(0, &name(0)), Some(at(5)));
    let members: Vec<_> = world.jobs.values().flat_map(|job| &job.members).collect();
    assert_eq!(members.len(), 3);
    assert!(members.iter().all(|member| member.cursor.is_some() && member.needs == Needs::Read));
}

#[test]
fn a_new_table_waits_for_the_publication_and_not_for_a_long_first_copy() {
    let mut world = World::new(MOST_JOBS + 1);
    world.step_until(|work| matches!(work, Work::Finish(_)));
    let finishing = std::mem::take(&mut world.work);
    assert_eq!(finishing.len(), MOST_JOBS);
    world.add_table(true);
    world.schema.tables.last_mut().unwrap().membership = None;
    world.change_schema();
    world.settle();
    assert_eq!(world.started.len(), MOST_JOBS);

    world.schema.tables.last_mut().unwrap().membership = Some(1);
    world.change_schema();
    assert_eq!(world.started[MOST_JOBS..], [(name(MOST_JOBS + 1), vec![FILES, BUS, REPLICA])]);
}

#[test]
fn old_rows_get_changes_only_where_those_fit_them_and_can_be_delivered() {
    let fed = |prepare: fn(&mut World), given_up: Option<u64>| {
        let mut world = World::settled(1);
        prepare(&mut world);
        world.resync(0, &[FILES, BUS, REPLICA]);
        let each = |number| SINKS.map(|(sink, _)| ((name(0).to_string(), sink.to_owned()), number));
        world.restart(given_up.into_iter().flat_map(each).collect());
        world.supervisor.tables[&name(0)].deliveries.iter().map(|it| it.is_fed).collect::<Vec<_>>()
    };
    assert_eq!(fed(|_| {}, None), [false, true, true]);
    assert_eq!(fed(|world| world.schema.tables[0].rekeyed_from = 2, None), [false, true, false]);
    assert_eq!(fed(|_| {}, Some(4)), [false, false, false]);
    assert_eq!(fed(|_| {}, Some(1)), [false, true, true], "that was for an earlier resync");
}

#[test]
fn a_sink_that_is_set_aside_holds_up_no_backfill_and_has_its_own_when_it_is_back() {
    let mut world = World::settled(1);
    world.set_aside(REPLICA);
    world.resync(0, &[FILES, BUS, REPLICA]);
    world.settle();
    assert!(!world.supervisor.has_backfills());
    world.bring_back(REPLICA);
    world.settle();
    assert_eq!(world.started, [(name(0), vec![FILES, BUS]), (name(0), vec![REPLICA])]);
    world.assert_live();
}

#[test]
fn a_sink_without_rows_beside_one_that_has_them_is_new() {
    let mut world = World::settled(1);
    world.checkpoints[REPLICA] = SinkCheckpoint::default();
    world.restart(BTreeMap::new());
    assert_eq!(world.reasons(), [(REPLICA, Reason::NewSink)]);
}

proptest! {
    #![proptest_config(walmask_core::seeded())]

    #[test]
    fn after_any_events_every_sink_ends_up_with_every_table(
        events in prop::collection::vec((0..14u8, any::<prop::sample::Index>(), 0..SINKS.len()), 0..120),
    ) {
        let mut world = World::new(2);
        for (kind, index, sink) in events {
            let table = index.index(world.schema.tables.len());
            match kind {
                0 => world.resync(table, &[sink]),
                1 => world.resync(table, &[FILES, BUS, REPLICA]),
                2 => {
                    world.add_table(true);
                    world.change_schema();
                }
                3 => {
                    let number = world.schema.next_snapshot_number();
                    let record = &mut world.schema.tables[table];
                    match record.is_active() {
                        true => record.status = TableStatus::Suspended(Vec::new()),
                        false => (record.status, record.snapshot_number) = (TableStatus::Active, number),
                    }
                    world.change_schema();
                }
                4 if world.supervisor.lane_of(sink).is_some() => world.set_aside(sink),
                4 => world.bring_back(sink),
                5 => world.restart(BTreeMap::new()),
                6 if !world.jobs.is_empty() => {
                    let job = world.jobs.values().nth(index.index(world.jobs.len())).unwrap();
                    world.work.push(Work::Release(job.id, job.members.iter().map(|it| it.sink).collect()));
                }
                _ if !world.work.is_empty() => world.step(index.index(world.work.len())),
                _ => {}
            }
        }
        for sink in 0..SINKS.len() {
            if world.supervisor.lane_of(sink).is_none() {
                world.bring_back(sink);
            }
        }
        world.settle();
        world.assert_live();
    }
}
