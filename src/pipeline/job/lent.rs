//! Lends a copy's sink to the pipeline's threads, which write to it but never commit.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::diagnostic::Result;
use crate::event::{Origin, Relation};
use crate::pipeline::internal;
use crate::sink::{Extract, Ledger, Portion, Sink};

#[derive(Clone)]
pub struct Lent(Arc<Mutex<Counted>>);

struct Counted {
    extract: Box<dyn Extract>,
    /// By table name.
    rows: BTreeMap<String, u64>,
}

impl Lent {
    pub fn new(extract: Box<dyn Extract>, tables: impl Iterator<Item = String>) -> Self {
        Self(Arc::new(Mutex::new(Counted { extract, rows: tables.map(|table| (table, 0)).collect() })))
    }

    fn lock(&self) -> MutexGuard<'_, Counted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rows(&self) -> BTreeMap<String, u64> {
        let counted = self.lock();
        let mut all = counted.extract.rows_of_shards();
        counted.rows.iter().for_each(|(table, rows)| *all.entry(table.clone()).or_default() += rows);
        all
    }

    /// For a step that blocks.
    pub async fn call<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut dyn Extract) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lent = self.clone();
        let done = tokio::task::spawn_blocking(move || step(&mut *lent.lock().extract)).await;
        done.map_err(|_| internal("a sink crashed"))?
    }
}

impl Sink for Lent {
    fn reset(&mut self, _: &Relation, _: Origin, _: &Ledger, _: bool) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        let Counted { extract, rows } = &mut *self.lock();
        portions.iter().try_for_each(|portion| {
            *rows.entry(portion.batch.relation.name.to_string()).or_default() += portion.changes.len() as u64;
            extract.write(*portion)
        })
    }

    fn may_commit(&self, _: &Ledger) -> bool {
        false
    }

    fn commit(&mut self, _: &Ledger) -> Result<()> {
        Err(internal("a copy was to commit before its end"))
    }

    fn patience(&self) -> Duration {
        Duration::MAX
    }

    /// No slot holds WAL meanwhile, and starting again would repeat all the work, so only a sink's own limits apply.
    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        Some(Arc::new(AtomicBool::new(true)))
    }
}
