//! The state of each table in each sink, and which backfills run. Events go in and actions come out, with no I/O.
//!
//! ```text
//! Pending ─▶ Loading ─▶ CatchingUp ─▶ Live        any ─▶ Held, while the table is suspended, left out or gone
//!    ▲──────────┴────────────┴──────────┘         after a resync, once it is stale, or when a backfill must start over
//! ```

mod table;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};

use table::{Delivery, TableEntry};
pub use vocabulary::{
    Action, Announcement, Event, ExpectedTable, JobId, JobPlan, LaneId, Member, Needs, Phase, Reason, SinkId,
};
use walmask_core::event::{Oid, Position, TableName};
use walmask_core::policy::AcceptedSchema;
use walmask_sink::{OldRows, SinkCheckpoint};

/// Each running backfill has a backlog, and a table to load in a Postgres sink.
const MOST_JOBS: usize = 16;
/// So that a new table or a resync does not wait for a long first copy to end.
const MORE_JOBS_FOR_LATECOMERS: usize = 8;

/// The tables whose old rows get no more changes, each with the sink, if their snapshot has at most this number.
pub type GivenUp = BTreeMap<(String, String), u64>;

pub struct Supervisor {
    sinks: Vec<SinkEntry>,
    tables: BTreeMap<TableName, TableEntry>,
    jobs: BTreeMap<JobId, Job>,
    last_job: JobId,
    /// The tables that are pending in some sink, and whether each is a latecomer.
    due: BTreeMap<TableName, bool>,
    /// For each lane, the tables whose changes it must route afresh.
    rerouted: BTreeMap<LaneId, Vec<Oid>>,
    given_up: GivenUp,
    /// The tables whose old rows have had changes while they waited for a snapshot, each with the sink.
    fed: BTreeSet<(String, String)>,
}

struct SinkEntry {
    name: String,
    old_rows: OldRows,
    /// `None` while it is set aside.
    lane: Option<LaneId>,
    /// Whether it has yet to hear of a change to the tables that it lacks.
    owes_announcement: bool,
    is_announcing: bool,
    /// Whether tables have become pending since preflight last planned for it.
    needs_plan: bool,
    /// Whether it had no rows of any table when it opened, while another sink had some.
    is_new: bool,
}

struct Job {
    lane: LaneId,
    table: TableName,
    sinks: Vec<SinkId>,
    /// Those that it has been told to release.
    leaving: Vec<SinkId>,
}

impl Supervisor {
    /// Every sink starts set aside.
    pub fn new(sinks: impl IntoIterator<Item = (String, OldRows)>, given_up: GivenUp) -> Self {
        let sinks = sinks.into_iter().map(|(name, old_rows)| SinkEntry {
            name,
            old_rows,
            lane: None,
            owes_announcement: false,
            is_announcing: false,
            needs_plan: false,
            is_new: false,
        });
        let (tables, jobs, last_job, due, rerouted, fed) = <_>::default();
        Self { sinks: sinks.collect(), tables, jobs, last_job, due, rerouted, given_up, fed }
    }

    pub fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::SchemaChanged(accepted_schema) => self.follow(accepted_schema),
            Event::SinkOpened { sink, lane, checkpoint } => self.open(sink, lane, checkpoint),
            Event::SinkSetAside(sink) => {
                // A lane ends with its last sink.
                if let Some(lane) =
                    self.sinks[sink].lane.take().filter(|&it| self.sinks_of(it).next().is_none())
                {
                    self.jobs.retain(|_, job| job.lane != lane);
                    self.rerouted.remove(&lane);
                }
                self.tables.values_mut().for_each(|table| table.deliveries[sink] = Delivery::default());
            }
            Event::Announced(sink) => self.sinks[sink].is_announcing = false,
            Event::Began { job, at } => self.update_members(job, |delivery| delivery.begin(at)),
            Event::Loaded(job) => {
                self.update_members(job, Delivery::finish_loading);
                self.jobs.remove(&job);
            }
            Event::Released { job, sinks } => self.release(job, sinks),
            Event::Switched { sink, table, number } => {
                self.update(table, sink, |delivery| delivery.switch(number));
            }
            Event::Voided { sink, table, number } => {
                self.update(table, sink, |delivery| delivery.void(number));
            }
        }
    }

    /// What a lane is to do now. Each action is given once.
    pub fn poll(&mut self, lane: LaneId) -> Vec<Action> {
        let mut actions = self.releases(lane);
        let own: Vec<_> = self.sinks_of(lane).collect();
        // A resumed backfill needs every change from its cursor on, so it starts before the stream does.
        if own.iter().any(|&sink| self.sinks[sink].owes_announcement) {
            let due: Vec<_> = self.due.keys().cloned().collect();
            actions.extend(due.iter().filter_map(|name| self.start(lane, name, true)));
        }
        for &sink in &own {
            let is_releasing = self.jobs.values().any(|job| job.lane == lane && job.leaving.contains(&sink));
            let SinkEntry { owes_announcement, is_announcing, .. } = self.sinks[sink];
            if owes_announcement && !is_announcing && !is_releasing {
                actions.push(Action::Announce(self.announce(sink)));
            }
        }
        // Sinks that lack the same table then share one read of it.
        if own.iter().all(|&sink| !self.sinks[sink].owes_announcement && !self.sinks[sink].is_announcing) {
            while let Some(start) = self.next_due(lane, &own).and_then(|name| self.start(lane, &name, false))
            {
                actions.push(start);
            }
        }
        actions
    }

    fn next_due(&self, lane: LaneId, sinks: &[SinkId]) -> Option<TableName> {
        let is_narrowed = |name| self.tables.get(name).is_some_and(|table: &TableEntry| table.is_narrowed);
        let running = self.jobs.values().filter(|job| job.lane == lane && !is_narrowed(&job.table)).count();
        let has_room = |is_late: bool| running < MOST_JOBS + usize::from(is_late) * MORE_JOBS_FOR_LATECOMERS;
        let is_ready = |table: &TableEntry| {
            table.is_published && sinks.iter().any(|&sink| table.deliveries[sink].phase == Phase::Pending)
        };
        let mut due = self
            .due
            .iter()
            .filter(|(name, is_late)| has_room(**is_late) || is_narrowed(name))
            .map(|(name, _)| name);
        due.find(|name| self.tables.get(name).is_some_and(is_ready)).cloned()
    }

    /// The position up to which none of a lane's sinks needs a table's changes, or `None` if none needs any.
    pub fn floor(&self, lane: LaneId, table: &TableName) -> Option<Position> {
        let deliveries = &self.tables.get(table)?.deliveries;
        self.sinks_of(lane).filter_map(|sink| deliveries[sink].floor).min()
    }

    /// Whether a sink of the lane takes the table's changes straight from the stream.
    pub fn is_streamed(&self, lane: LaneId, table: &TableName) -> bool {
        let Some(entry) = self.tables.get(table) else { return false };
        self.sinks_of(lane).any(|sink| entry.deliveries[sink].is_streamed(self.sinks[sink].old_rows))
    }

    pub fn take_rerouted(&mut self, lane: LaneId) -> Vec<Oid> {
        self.rerouted.remove(&lane).unwrap_or_default()
    }

    /// `None` for a sink that is set aside.
    pub fn lane_of(&self, sink: SinkId) -> Option<LaneId> {
        self.sinks[sink].lane
    }

    /// Each table that an open sink lacks, with that sink, how far it is, and why it lacks it.
    pub fn unfinished(&self) -> impl Iterator<Item = (&TableName, SinkId, Phase, Reason)> {
        self.tables.iter().flat_map(|(name, table)| {
            let deliveries = table.deliveries.iter().enumerate().filter(|(_, it)| it.is_unfinished());
            deliveries.map(move |(sink, delivery)| (name, sink, delivery.phase, delivery.reason))
        })
    }

    /// Whether an open sink lacks the table's snapshot.
    pub fn is_backfilling(&self, table: &TableName) -> bool {
        self.tables.get(table).is_some_and(|table| table.deliveries.iter().any(Delivery::is_unfinished))
    }

    pub fn is_published(&self, table: &TableName) -> bool {
        self.tables.get(table).is_some_and(|table| table.is_published)
    }

    pub fn has_backfills(&self) -> bool {
        !self.jobs.is_empty() || self.unfinished().next().is_some()
    }

    pub fn has_backfills_in(&self, lane: LaneId) -> bool {
        let is_unfinished =
            |table: &TableEntry| self.sinks_of(lane).any(|it| table.deliveries[it].is_unfinished());
        self.jobs.values().any(|job| job.lane == lane) || self.tables.values().any(is_unfinished)
    }

    /// A change to one of these that cannot be delivered need not be, since a snapshot overtakes it.
    pub fn fed_tables(&self) -> &BTreeSet<(String, String)> {
        &self.fed
    }

    fn sinks_of(&self, lane: LaneId) -> impl Iterator<Item = SinkId> {
        (0..self.sinks.len()).filter(move |&sink| self.sinks[sink].lane == Some(lane))
    }

    fn follow(&mut self, accepted_schema: &AcceptedSchema) {
        self.tables.values_mut().for_each(TableEntry::forget_record);
        // Of two records with one name, the active one counts.
        let records = || accepted_schema.tables.iter();
        for record in records().filter(|it| !it.is_active()).chain(records().filter(|it| it.is_active())) {
            let entry =
                self.tables.entry(record.name.clone()).or_insert_with(|| TableEntry::new(self.sinks.len()));
            entry.follow(record, self.sinks.iter().map(|sink| &*sink.name));
        }
        for name in self.tables.keys().cloned().collect::<Vec<_>>() {
            (0..self.sinks.len()).for_each(|sink| self.update(&name, sink, |_| {}));
        }
    }

    fn open(&mut self, sink: SinkId, lane: LaneId, checkpoint: &SinkCheckpoint) {
        let is_under_way =
            self.tables.values().flat_map(|it| &it.deliveries).any(|it| it.phase == Phase::Live);
        let entry = &mut self.sinks[sink];
        (entry.lane, entry.is_announcing) = (Some(lane), false);
        entry.is_new = checkpoint.tables.is_empty() && is_under_way;
        for name in self.tables.keys().cloned().collect::<Vec<_>>() {
            let sync = checkpoint.tables.get(&name.to_string());
            self.update(&name, sink, |delivery| *delivery = Delivery::held_by(sync, checkpoint.position));
        }
        (self.sinks[sink].owes_announcement, self.sinks[sink].needs_plan) = (true, false);
    }

    /// Changes one table's state in one sink, and brings all that depends on it in line.
    fn update(&mut self, name: &TableName, sink: SinkId, change: impl FnOnce(&mut Delivery)) {
        let entry = &mut self.sinks[sink];
        let (Some(table), Some(lane)) = (self.tables.get_mut(name), entry.lane) else { return };
        let before = table.deliveries[sink].clone();
        change(&mut table.deliveries[sink]);
        let is_given_up = |number| {
            !self.given_up.is_empty()
                && self
                    .given_up
                    .get(&(name.to_string(), entry.name.clone()))
                    .is_some_and(|&last| last >= number)
        };
        table.settle(sink, entry.old_rows, entry.is_new, is_given_up);

        let after = &table.deliveries[sink];
        if !self.fed.is_empty() && before.is_unfinished() && !after.is_unfinished() {
            self.fed.remove(&(name.to_string(), entry.name.clone()));
        }
        if after.floor != before.floor {
            self.rerouted.entry(lane).or_default().push(table.oid);
        }
        let is_newly_pending =
            after.phase == Phase::Pending && (before.phase, before.number) != (after.phase, after.number);
        if is_newly_pending {
            entry.needs_plan = true;
            self.due.insert(name.clone(), !matches!(after.reason, Reason::FirstCopy | Reason::NewSink));
            self.fed.extend(after.is_fed.then(|| (name.to_string(), entry.name.clone())));
        }
        entry.owes_announcement |= is_newly_pending || before.is_unfinished() && after.phase == Phase::Held;
    }

    fn update_members(&mut self, job: JobId, change: impl Fn(&mut Delivery)) {
        let Some(Job { table, sinks, .. }) = self.jobs.get(&job) else { return };
        let table = table.clone();
        for sink in sinks.clone() {
            self.update(&table, sink, |it| it.in_job(job, &change));
        }
    }

    fn release(&mut self, id: JobId, sinks: &[SinkId]) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        [&mut job.sinks, &mut job.leaving].into_iter().for_each(|own| own.retain(|it| !sinks.contains(it)));
        let table = job.table.clone();
        if job.sinks.is_empty() {
            self.jobs.remove(&id);
        }
        sinks.iter().for_each(|&sink| self.update(&table, sink, |it| it.in_job(id, Delivery::leave_job)));
    }

    /// A job goes on only for the sinks that still want its snapshot.
    fn releases(&mut self, lane: LaneId) -> Vec<Action> {
        let own = self.jobs.iter_mut().filter(|(_, job)| job.lane == lane);
        let releases = own.filter_map(|(&id, job)| {
            let table = self.tables.get(&job.table)?;
            let leaves = |sink: &SinkId| !job.leaving.contains(sink) && !table.still_wants(*sink, id);
            let sinks: Vec<_> = job.sinks.iter().copied().filter(leaves).collect();
            job.leaving.extend(&sinks);
            (!sinks.is_empty()).then_some(Action::Release { job: id, sinks })
        });
        releases.collect()
    }

    fn announce(&mut self, sink: SinkId) -> Announcement {
        let entry = &mut self.sinks[sink];
        (entry.owes_announcement, entry.is_announcing) = (false, true);
        let tables = self.tables.iter().filter_map(|(name, table)| table.deliveries[sink].expected(name));
        Announcement { sink, tables: tables.collect(), needs_plan: std::mem::take(&mut entry.needs_plan) }
    }

    /// Starts a job for the lane's sinks in which the table is pending, and which either all resume or all do not.
    fn start(&mut self, lane: LaneId, name: &TableName, resumes: bool) -> Option<Action> {
        let own: Vec<_> = self.sinks_of(lane).collect();
        let (table, id) = (self.tables.get_mut(name)?, self.last_job + 1);
        let members = own
            .into_iter()
            .filter_map(|sink| table.deliveries[sink].join_job(id, sink, self.sinks[sink].old_rows, resumes));
        let members: Vec<_> = members.collect();
        if table.deliveries.iter().all(|delivery| delivery.phase != Phase::Pending) {
            self.due.remove(name);
        }
        let reason = table.deliveries[members.first()?.sink].reason;
        let sinks = members.iter().map(|member| member.sink).collect();
        self.jobs.insert(id, Job { lane, table: name.clone(), sinks, leaving: Vec::new() });
        self.last_job = id;
        Some(Action::Start(JobPlan { id, table: name.clone(), oid: table.oid, reason, members }))
    }
}
