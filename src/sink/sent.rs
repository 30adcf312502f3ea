//! `copy` to a sink that cannot take rows back: Kafka or standard output.

use super::saved_ledger::SavedLedger;
use super::{Extract, Ledger, Order, Portion, Role, Sink, Treatment};
use crate::diagnostic::Result;

pub struct SentExtract {
    /// It saves no ledger of its own.
    sink: Box<dyn Sink>,
    ledger: SavedLedger,
    tables: usize,
}

impl SentExtract {
    pub fn open(mut sink: Box<dyn Sink>, saved: SavedLedger, order: &Order) -> Result<(Self, Ledger)> {
        let ledger = saved.load()?;
        sink.expect_copies(&order.tables.iter().map(|(relation, _)| relation.clone()).collect::<Vec<_>>())?;
        if !matches!(order.role, Role::Shard(_)) {
            // Out before any shard can send a row.
            for (relation, _) in order.tables.iter().filter(|(_, treatment)| *treatment == Treatment::Replace)
            {
                sink.reset(relation, order.origin, &ledger, true)?;
            }
            sink.commit(&ledger)?;
        }
        Ok((Self { sink, ledger: saved, tables: order.tables.len() }, ledger))
    }
}

impl Extract for SentExtract {
    fn write(&mut self, portion: Portion<'_>) -> Result<()> {
        self.sink.write(&[portion])
    }

    fn seal(&mut self) -> Result<()> {
        (0..self.tables).try_for_each(|_| self.sink.end_copy())?;
        self.sink.commit(&Ledger::default())
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        self.ledger.save(ledger)
    }
}
