//! Where masked rows go.

mod extract;
mod file;
mod format_settings;
mod kafka;
mod ledger;
pub mod postgres;
mod saved_ledger;
mod sent;
mod stdout;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use extract::{Extract, Holdings, Order, Role, Treatment, finish_commit, holdings, open_extract};
pub use ledger::{Basis, Bookmark, Ledger, Mark};

use crate::config::{CopyMode, SinkKind, SinkSettings};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::{Change, Origin, Relation};
use crate::format::message::{Composer, Outlet};
use crate::mask::Masked;

/// Which source a sink is fed from.
#[derive(Clone, Copy)]
pub struct Feed<'a> {
    pub database: &'a str,
    pub slot: &'a str,
    pub state_dir: &'a Path,
}

/// The command that writes to a sink.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Run,
    Copy,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Run { "run" } else { "copy" })
    }
}

/// The changes of a batch that a sink does not hold yet.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    pub batch: &'a Masked,
    pub changes: &'a [Change],
}

/// How a sink gets rows to its readers early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    None,
    /// They have all that was written, durably, and only the ledger waits for a commit.
    Delivered,
    Commit,
}

/// Work that was not committed is given up when a sink is dropped.
pub trait Sink: Send {
    /// Announces all the tables that are about to be copied to it, before the first.
    fn expect_copies(&mut self, _: &[Arc<Relation>]) -> Result<()> {
        Ok(())
    }

    /// Prepares for a fresh copy of a table. `ledger` already marks it as being copied, and `known` tells
    /// whether it had a mark before.
    fn reset(&mut self, relation: &Relation, origin: Origin, ledger: &Ledger, known: bool) -> Result<()>;

    /// The copy that began with the last reset is whole.
    fn end_copy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes one stretch of the stream, a portion a table. The changes' positions give their order across tables.
    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()>;

    /// Whether this is a place where it can commit. If the stream ends elsewhere, its open work is given up.
    fn may_commit(&self, _: &Ledger) -> bool {
        true
    }

    /// Makes all that was written durable, together with the ledger.
    fn commit(&mut self, ledger: &Ledger) -> Result<()>;

    /// How long uncommitted work may wait from when it began.
    fn patience(&self) -> Duration;

    /// The source has sent all that it has, so there is no fuller batch to wait for.
    fn hasten(&mut self) -> Result<Haste> {
        Ok(Haste::None)
    }

    /// A flag that is up while a long step is known to be making progress.
    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        None
    }
}

/// The changes of all portions, each with its portion's index.
pub fn in_commit_order<'a>(portions: &[Portion<'a>]) -> Vec<(usize, &'a Change)> {
    let changes = portions
        .iter()
        .enumerate()
        .flat_map(|(index, it)| it.changes.iter().map(move |change| (index, change)));
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by_key(|(_, change)| change.origin.position);
    changes
}

fn compose_in_order(
    composer: &mut Composer,
    portions: &[Portion<'_>],
    outlet: &mut impl Outlet,
) -> Result<()> {
    let tables = portions.iter().map(|portion| composer.table(portion.batch)).collect::<Result<Vec<_>>>()?;
    let mut changes = in_commit_order(portions).into_iter();
    changes.try_for_each(|(index, change)| {
        composer.compose(tables[index], portions[index].batch, change, outlet)
    })
}

/// Opens a sink and finishes what a crash left half done. Gives what it holds.
/// `replica` is what preflight made of a Postgres sink.
pub async fn open(
    settings: &SinkSettings,
    feed: Feed<'_>,
    replica: Option<postgres::Replica>,
) -> Result<(Box<dyn Sink>, Ledger)> {
    let unopened =
        || Diagnostic::error(Code::Internal, format!("sink {} did not open", settings.name), "run it again");
    match &settings.kind {
        SinkKind::File(file) => {
            let file = file.clone();
            let (sink, ledger) = aside(feed, move |feed| file::FileSink::open(&file, feed)).await?;
            Ok((Box::new(sink), ledger))
        }
        SinkKind::StandardOutput(options) => {
            let sink = stdout::StandardOutput::new(&settings.name, options, feed);
            Ok((Box::new(sink), stdout::saved_ledger(&settings.name, feed).take_over()?))
        }
        SinkKind::Kafka(kafka) => {
            let (sink, saved) = kafka::KafkaSink::open(kafka, feed).await?;
            Ok((Box::new(sink), saved.take_over()?))
        }
        SinkKind::Postgres(_) => {
            let replica = replica.ok_or_else(unopened)?;
            let (sink, ledger) = aside(feed, |_| postgres::PostgresSink::open(replica)).await?;
            Ok((Box::new(sink), ledger))
        }
    }
}

/// What a sink holds, without opening it.
pub async fn read_ledger(settings: &SinkSettings, feed: Feed<'_>) -> Result<Ledger> {
    match &settings.kind {
        SinkKind::File(file) => {
            let file = file.clone();
            aside(feed, move |_| Ok(file::Archive::read(&file)?.manifest.ledger)).await
        }
        SinkKind::StandardOutput(_) | SinkKind::Kafka(_) => {
            saved_ledger::SavedLedger::read(&settings.name, feed.state_dir)
        }
        SinkKind::Postgres(target) => {
            postgres::read_ledger(&postgres::connect(target).await?, &settings.name, feed).await
        }
    }
}

/// Finds what would keep a sink from opening, changes nothing, and gives what it holds. For Postgres,
/// [`postgres::inspect`] finds more.
pub async fn check(
    settings: &SinkSettings,
    feed: Feed<'_>,
    command: Command,
    mode: CopyMode,
) -> Result<Ledger> {
    match &settings.kind {
        SinkKind::Kafka(kafka) => kafka::check(kafka, feed).await,
        SinkKind::File(file) => {
            let (file, may_replace) = (file.clone(), command == Command::Copy && mode == CopyMode::Replace);
            aside(feed, move |feed| file::check(&file, feed, command, may_replace)).await
        }
        SinkKind::StandardOutput(_) => stdout::saved_ledger(&settings.name, feed).load(),
        SinkKind::Postgres(_) => read_ledger(settings, feed).await,
    }
}

/// Keeps work that blocks off the runtime's thread.
async fn aside<T: Send + 'static>(
    feed: Feed<'_>,
    work: impl FnOnce(Feed<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (database, slot, state_dir) =
        (feed.database.to_owned(), feed.slot.to_owned(), feed.state_dir.to_owned());
    let work = move || work(Feed { database: &database, slot: &slot, state_dir: &state_dir });
    let crashed = |_| Diagnostic::error(Code::Internal, "a sink crashed", "run it again");
    tokio::task::spawn_blocking(work).await.map_err(crashed)?
}
