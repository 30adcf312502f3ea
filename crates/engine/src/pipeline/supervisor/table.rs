//! One table's state in each sink.

use walmask_core::event::{Oid, Position, TableName};
use walmask_core::policy::{Healing, TableRecord, TableStatus};
use walmask_sink::{BackfillCursor, OldRows, TableSync};

use super::vocabulary::{ExpectedTable, JobId, Member, Needs, Phase, Reason, SinkId};

pub struct TableEntry {
    pub oid: Oid,
    /// Whether its changes are sure to be streamed from now on, without which no backfill may begin.
    pub is_published: bool,
    pub deliveries: Vec<Delivery>,
    /// Whether a subset narrows it. Its backfill then has no backlog, and ends only together with the others'.
    pub is_narrowed: bool,
    is_active: bool,
    is_gone: bool,
    is_late: bool,
    /// The number of the snapshot that its admission called for.
    admitted_as: u64,
    /// For each sink, its changes fit only the rows of a snapshot with at least this number.
    least_fitting: Vec<u64>,
    healing: Option<Healing>,
    /// For each sink, the number of the snapshot that it must hold, or `None` while it is suspended there.
    wanted: Vec<Option<u64>>,
}

/// A table in one sink.
#[derive(Clone, Default)]
pub struct Delivery {
    pub phase: Phase,
    /// The number of the snapshot that the phase is about.
    pub number: u64,
    pub reason: Reason,
    /// The sink needs the table's changes after this position. `None` if it needs none.
    pub floor: Option<Position>,
    /// Whether the rows that it had before get the table's changes while it lacks its snapshot.
    pub is_fed: bool,
    /// The number of the whole snapshot that it shows, if that has missed no change.
    shown: Option<u64>,
    /// Whether no backfill has begun since that snapshot.
    is_whole: bool,
    /// Whether it may have rows of the table.
    has_rows: bool,
    /// Whether its job has begun, and takes the table's changes.
    has_begun: bool,
    /// Where the snapshot of `number` can go on, until a job has taken that up.
    cursor: Option<BackfillCursor>,
    /// Whether all its rows are from the backfill of that cursor.
    is_first_copy: bool,
    is_resumed: bool,
}

impl TableEntry {
    pub fn new(sinks: usize) -> Self {
        Self {
            oid: 0,
            is_published: false,
            deliveries: vec![Delivery::default(); sinks],
            is_narrowed: false,
            is_active: false,
            is_gone: false,
            is_late: false,
            admitted_as: 0,
            least_fitting: vec![0; sinks],
            healing: None,
            wanted: vec![None; sinks],
        }
    }

    pub fn forget_record(&mut self) {
        (self.is_active, self.is_gone) = (false, false);
    }

    pub fn follow<'a>(&mut self, record: &TableRecord, sinks: impl Iterator<Item = &'a str> + Clone) {
        (self.oid, self.is_published, self.is_late) = (record.oid, record.membership.is_some(), record.late);
        (self.is_active, self.is_gone) = (record.is_active(), record.status == TableStatus::Gone);
        (self.admitted_as, self.is_narrowed) = (record.snapshot_number, record.subset.is_some());
        let least = record.snapshot_number.max(record.rekeyed_from);
        self.least_fitting =
            sinks.clone().map(|sink| record.outgrown.get(sink).map_or(least, |&it| it.max(least))).collect();
        self.healing = record.healing;
        self.wanted =
            sinks.map(|sink| (!record.is_suspended_in(sink)).then(|| record.snapshot_for(sink))).collect();
    }

    pub fn still_wants(&self, sink: SinkId, job: JobId) -> bool {
        let delivery = &self.deliveries[sink];
        self.is_active && delivery.phase == Phase::Loading(job) && Some(delivery.number) == self.wanted[sink]
    }

    /// Gives a sink the phase that the table's record and the sink's rows call for. A job keeps it until it lets go.
    pub fn settle(
        &mut self,
        sink: SinkId,
        old_rows: OldRows,
        is_new_sink: bool,
        is_given_up: impl Fn(u64) -> bool,
    ) {
        let (wanted, delivery) = (self.wanted[sink].unwrap_or_default(), &mut self.deliveries[sink]);
        let is_active = self.is_active && self.wanted[sink].is_some();
        let fits = delivery.shown.is_some_and(|shown| shown >= self.least_fitting[sink]);
        delivery.phase = match delivery.phase {
            Phase::Loading(_) => return,
            Phase::CatchingUp if is_active && delivery.number == wanted => return,
            // The last changes of a table that is gone are still delivered.
            _ if is_active && delivery.shown == Some(wanted) || self.is_gone && fits => Phase::Live,
            _ if is_active => Phase::Pending,
            _ => Phase::Held,
        };
        if delivery.phase != Phase::Pending || delivery.number != wanted {
            delivery.cursor = None;
        }
        (delivery.number, delivery.has_begun, delivery.is_resumed) = (wanted, false, false);
        let takes_changes = match old_rows {
            // Which of its rows are in the subset is not known until its backfill.
            _ if self.is_narrowed => false,
            OldRows::Replaced => fits,
            // Nobody asked for this backfill, so it passes over no change that was made before it.
            OldRows::Truncated => {
                self.healing == Some(Healing::Stale)
                    && delivery.is_whole
                    && delivery.shown >= Some(self.admitted_as)
            }
            OldRows::TruncatedButStored | OldRows::Kept => delivery.has_rows,
        };
        delivery.is_fed = delivery.phase == Phase::Pending && takes_changes && !is_given_up(wanted);
        if delivery.is_fed {
            delivery.floor.get_or_insert_default();
        } else if delivery.phase != Phase::Live {
            (delivery.shown, delivery.floor) = (None, delivery.cursor.as_ref().map(|cursor| cursor.position));
        }
        delivery.reason = match () {
            () if self.healing == Some(Healing::Stale) && wanted != self.admitted_as => Reason::Stale,
            () if self.healing == Some(Healing::Recovery) && !is_new_sink => Reason::Recovery,
            () if wanted != self.admitted_as => Reason::Resync,
            () if is_new_sink => Reason::NewSink,
            () if self.is_late => Reason::NewTable,
            () => Reason::FirstCopy,
        };
    }
}

impl Delivery {
    /// As a sink's checkpoint has it. `position` is the sink's.
    pub fn held_by(sync: Option<&TableSync>, position: Position) -> Self {
        let Some(sync) = sync else { return Self::default() };
        let cursor = sync.backfill.clone().filter(|cursor| cursor.read.is_some());
        let own_position = sync.backfill.as_ref().map(|cursor| cursor.position.min(position));
        let after_snapshot = sync.snapshot_lsn.map(|lsn| position.max(Position::between_transactions(lsn)));
        Self {
            number: sync.snapshot_number,
            floor: Some(after_snapshot.or(own_position).unwrap_or(position)),
            shown: sync.snapshot_lsn.map(|_| sync.snapshot_number).or(sync.replaces),
            is_whole: sync.snapshot_lsn.is_some(),
            has_rows: true,
            is_first_copy: sync.replaces.is_none(),
            cursor,
            ..Self::default()
        }
    }

    pub fn is_unfinished(&self) -> bool {
        !matches!(self.phase, Phase::Live | Phase::Held)
    }

    pub fn is_streamed(&self, old_rows: OldRows) -> bool {
        match self.phase {
            Phase::Live | Phase::CatchingUp => true,
            Phase::Pending | Phase::Loading(_) => {
                self.is_fed && (old_rows == OldRows::Replaced || !self.has_begun)
            }
            Phase::Held => false,
        }
    }

    pub fn expected(&self, name: &TableName) -> Option<ExpectedTable> {
        let resumed_by =
            if let Phase::Loading(job) = self.phase { self.is_resumed.then_some(job) } else { None };
        self.is_unfinished().then(|| ExpectedTable {
            name: name.clone(),
            number: self.number,
            is_fed: self.is_fed,
            resumed_by,
        })
    }

    pub fn join_job(&mut self, job: JobId, sink: SinkId, old_rows: OldRows, resumes: bool) -> Option<Member> {
        if self.phase != Phase::Pending || self.cursor.is_some() != resumes {
            return None;
        }
        let needs = match old_rows {
            _ if !self.has_rows || resumes && self.is_first_copy => Needs::Read,
            OldRows::Kept => Needs::All,
            OldRows::TruncatedButStored => Needs::ReadAndDeletes,
            OldRows::Truncated | OldRows::Replaced => Needs::Read,
        };
        (self.phase, self.has_begun, self.is_resumed) = (Phase::Loading(job), resumes, resumes);
        Some(Member { sink, number: self.number, needs, cursor: self.cursor.take() })
    }

    /// Makes the change only if this job has the table.
    pub fn in_job(&mut self, job: JobId, change: impl FnOnce(&mut Self)) {
        if self.phase == Phase::Loading(job) {
            change(self);
        }
    }

    pub fn begin(&mut self, at: Position) {
        (self.has_begun, self.has_rows, self.is_whole) = (true, true, false);
        self.floor.get_or_insert(at);
    }

    pub fn finish_loading(&mut self) {
        self.phase = Phase::CatchingUp;
    }

    pub fn leave_job(&mut self) {
        self.phase = Phase::Pending;
    }

    pub fn switch(&mut self, number: u64) {
        if (self.phase, self.number) == (Phase::CatchingUp, number) {
            (self.phase, self.shown, self.is_whole) = (Phase::Live, Some(number), true);
        }
    }

    pub fn void(&mut self, number: u64) {
        if (self.phase, self.number) == (Phase::CatchingUp, number) {
            self.phase = Phase::Pending;
        }
    }
}
