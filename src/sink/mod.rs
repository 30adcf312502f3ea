//! Where masked rows go.

mod file;
mod ledger;
mod stdout;

use std::path::Path;
use std::time::Duration;

pub use ledger::{Ledger, Mark};

use crate::config::{SinkKind, SinkSettings};
use crate::diagnostic::Result;
use crate::event::{Change, Origin, Relation};
use crate::mask::Masked;

/// Which source a sink is fed from.
#[derive(Clone, Copy)]
pub struct Feed<'a> {
    pub database: &'a str,
    pub slot: &'a str,
    pub state_dir: &'a Path,
}

/// The changes of a batch that a sink does not hold yet.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    pub batch: &'a Masked,
    pub changes: &'a [Change],
}

/// Work that was not committed is given up when a sink is dropped.
pub trait Sink: Send {
    /// Prepares for a fresh copy of a table. `ledger` already marks it as being copied, and `known` tells
    /// whether it had a mark before.
    fn reset(&mut self, relation: &Relation, origin: Origin, ledger: &Ledger, known: bool) -> Result<()>;

    /// Takes one stretch of the stream, a portion a table. The changes' positions give their order across tables.
    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()>;

    /// Makes all that was written durable, together with the ledger.
    fn commit(&mut self, ledger: &Ledger) -> Result<()>;

    /// How long uncommitted work may wait from when it began.
    fn patience(&self) -> Duration;
}

/// Opens a sink and finishes what a crash left half done. Gives what it holds.
pub fn open(settings: &SinkSettings, feed: Feed<'_>) -> Result<(Box<dyn Sink>, Ledger)> {
    let sink: Box<dyn Sink> = match &settings.kind {
        SinkKind::File(file) => Box::new(file::FileSink::open(file, feed)?),
        SinkKind::StandardOutput => Box::new(stdout::StandardOutput::new(&settings.name, feed)),
    };
    Ok((sink, read_ledger(settings, feed.state_dir)?))
}

/// What a sink holds, without opening it.
pub fn read_ledger(settings: &SinkSettings, state_dir: &Path) -> Result<Ledger> {
    match &settings.kind {
        SinkKind::File(file) => Ok(file::Manifest::load(&file.path)?.map(|it| it.ledger).unwrap_or_default()),
        SinkKind::StandardOutput => stdout::read_ledger(&settings.name, state_dir),
    }
}

/// Finds what would keep a sink from opening, and changes nothing.
pub fn check(settings: &SinkSettings, feed: Feed<'_>) -> Result<()> {
    match &settings.kind {
        SinkKind::File(file) => file::check(file, feed).map(drop),
        SinkKind::StandardOutput => Ok(()),
    }
}
