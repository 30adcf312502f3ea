//! From what each sink holds to what it still needs.

use crate::config::{Config, SinkSettings};
use crate::diagnostic::Result;
use crate::event::{Lsn, Position};
use crate::policy::{History, TableRecord};
use crate::sink::{Ledger, Mark};
use crate::source::slot::gap;

/// Refuses a sink that missed changes which the slot has since let go of.
pub fn check_current(ledger: &Ledger, sink: &SinkSettings, history: &History, confirmed: Lsn) -> Result<()> {
    let name = &sink.name;
    let holds_any = || history.tables.iter().any(|record| record.is_active() && ledger.holds(record, name));
    if ledger.position.lsn >= confirmed || !holds_any() {
        return Ok(());
    }
    let why = format!("sink {name} is at {}, but the slot has moved on to {confirmed}", ledger.position);
    Err(gap(&why).with_remedy(format!("run `walmask resync --all --sink {name}`")))
}

/// The sinks' ledgers as an attempt starts, in the order of the config.
pub struct Ledgers(pub Vec<Ledger>);

impl Ledgers {
    pub fn prepare(
        mut ledgers: Vec<Ledger>,
        config: &Config,
        history: &History,
        epoch: &str,
        confirmed: Lsn,
    ) -> Self {
        for (ledger, sink) in ledgers.iter_mut().zip(&config.sinks) {
            if ledger.epoch != epoch || ledger.position.lsn < confirmed {
                // The marks stay, void, as a sign that a fresh copy has something to replace.
                ledger.tables.values_mut().for_each(|mark| *mark = Mark::default());
                ledger.bookmarks.clear();
                ledger.position = Position::between_transactions(confirmed);
                epoch.clone_into(&mut ledger.epoch);
            }
            for record in history.tables.iter().filter(|record| record.is_active()) {
                let copy = record.copy_for(&sink.name);
                let is_copied = config.source.snapshot || record.late || copy != record.copy;
                if !is_copied && !ledger.holds(record, &sink.name) {
                    ledger
                        .tables
                        .insert(record.name.to_string(), Mark { copy, copied_at: Some(Lsn::default()) });
                }
            }
        }
        Self(ledgers)
    }

    /// For each sink, the number of the copy of a table that it lacks.
    pub fn missing_copies(&self, config: &Config, record: &TableRecord) -> Vec<Option<u64>> {
        let missing = |(ledger, sink): (&Ledger, &SinkSettings)| {
            (record.is_active() && !ledger.holds(record, &sink.name)).then(|| record.copy_for(&sink.name))
        };
        self.0.iter().zip(&config.sinks).map(missing).collect()
    }

    /// Notes a copy that is on its way to the sinks.
    pub fn note_copy(&mut self, table: &str, copies: &[Option<u64>], at: Lsn) {
        for (ledger, copy) in self.0.iter_mut().zip(copies) {
            ledger.tables.extend(copy.map(|copy| (table.to_owned(), Mark { copy, copied_at: Some(at) })));
        }
    }

    /// The position up to which no sink needs a table's changes, or `None` if none ever will.
    pub fn floor(&self, record: &TableRecord) -> Option<Position> {
        let table = record.name.to_string();
        self.0.iter().filter_map(|ledger| ledger.floor(&table)).min()
    }

    /// The places at which the sinks' copies were taken.
    pub fn snapshots(&self) -> impl Iterator<Item = Lsn> {
        self.0.iter().flat_map(|ledger| ledger.tables.values()).filter_map(|mark| mark.copied_at)
    }

    pub fn lowest(&self) -> Lsn {
        self.0.iter().map(|ledger| ledger.position.lsn).min().unwrap_or_default()
    }
}
