//! A masked replica in another Postgres.
//!
//! The ledger is a row in the target, written in the same transaction as the data. That transaction ends only
//! between source transactions, so each change lands exactly once and a reader never sees part of one.

mod apply;
mod blueprint;
mod book;
mod compare;
mod design;
mod expression;
mod extract;
mod fold;
mod hazards;
mod increment;
mod inspect;
mod intrusion;
mod load;
mod loosen;
mod reshape;
mod session;
mod staging;
mod statements;
mod target;
mod trial;
mod user_types;
mod vigil;
mod watermarked;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use book::Book;
pub use book::read_ledger;
pub use extract::{PostgresExtract, holdings};
pub use increment::KeyLookup;
pub use inspect::{Delivered, Replica, inspect};
use load::Load;
use session::{Session, in_sink};
pub use session::{call, connect, diagnose};
use statements::TableWriter;
pub use target::{TargetColumn, TargetTable};
use tokio::runtime::Runtime;
use vigil::Vigil;

use super::{Haste, Ledger, Portion, Sink};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::{Lsn, Oid, Op, Origin, Relation, TableName};

/// In a backlog, many source transactions share a commit, and its sync.
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);

pub struct PostgresSink {
    writer: Writer,
    vigil: Vigil,
    /// The sink's thread runs its connection, so nothing that the target does can hold up the reader.
    runtime: Option<Runtime>,
}

struct Writer {
    replica: Replica,
    session: Session,
    book: Book,
    /// By the source's name.
    tables: HashMap<TableName, Arc<TableWriter>>,
    load: Load,
    /// The tables whose copies have not begun.
    awaited: BTreeSet<TableName>,
    /// A copy is ahead of the other tables until the stream has reached its snapshot.
    hold_until: Lsn,
    /// For each sequence, the least and the greatest value that it must not give again.
    used: HashMap<Oid, (i64, i64)>,
    /// The tables in which a row replaces the one with its key, whatever `conflicts` says.
    upserted: BTreeSet<TableName>,
}

fn start_runtime() -> Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| {
        Diagnostic::error(
            Code::Internal,
            format!("cannot start a sink: {error}"),
            "check this process's limits",
        )
    })
}

impl PostgresSink {
    /// Blocks, so it must not be called on a runtime's own thread.
    pub fn open(replica: Replica) -> Result<(Self, Ledger)> {
        let runtime = start_runtime()?;
        let mut session = runtime.block_on(Session::open(&replica))?;
        let vigil =
            runtime.block_on(Vigil::over(&session.sql, &replica)).map_err(in_sink(&replica.settings.name))?;
        let book = runtime.block_on(vigil.keep(async {
            let mut book = Book::open(&session.sql, &replica.key).await?;
            book.void_remapped(&replica.settings);
            for statement in &replica.preparations {
                session.define(statement).await?;
            }
            // Stored at once, so that the permission outlasts a crash, and holds for these very tables only.
            if !replica.claimed.is_empty() {
                replica
                    .claimed
                    .iter()
                    .for_each(|name| book.place(name, replica.settings.target_name(name), None));
                session.begin().await?;
                book.commit(&mut session, &book.ledger.clone()).await?;
            }
            Ok(book)
        }));
        let book = book.map_err(in_sink(&replica.settings.name))?;
        let ledger = book.ledger.clone();
        let (tables, load, awaited, hold_until, used, upserted) = <_>::default();
        let writer = Writer { replica, session, book, tables, load, awaited, hold_until, used, upserted };
        Ok((Self { writer, vigil, runtime: Some(runtime) }, ledger))
    }

    fn run(&mut self, work: impl AsyncFnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let Some(runtime) = &self.runtime else { return Ok(()) };
        let writer = &mut self.writer;
        let result = runtime.block_on(self.vigil.keep(async {
            writer.session.begin().await?;
            work(writer).await
        }));
        // With the position in it, the same rejection after a fresh start is known to be no passing one.
        result.map_err(|problem| {
            let mut message = format!("sink {}: {}", self.writer.replica.settings.name, problem.message);
            if problem.code == Code::TargetRejected {
                message += &format!(", after {}", self.writer.book.ledger.position);
            }
            problem.with_message(message)
        })
    }
}

impl Sink for PostgresSink {
    fn expect_copies(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        self.writer.awaited = relations.iter().map(|relation| relation.name.clone()).collect();
        self.vigil.set_loading(!relations.is_empty());
        self.run(async |writer| writer.empty_tables(relations).await)
    }

    fn reset(&mut self, relation: &Relation, origin: Origin, _: &Ledger, _: bool) -> Result<()> {
        self.writer.awaited.remove(&relation.name);
        self.writer.hold_until = origin.position.lsn;
        self.run(async |writer| writer.end_copy().await)
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        match portions {
            [] => Ok(()),
            [portion] if portion.changes[0].op == Op::Read => {
                self.run(async |writer| writer.copy(*portion).await)
            }
            _ => self.run(async |writer| {
                writer.index_loaded().await?;
                writer.apply(portions).await
            }),
        }
    }

    fn may_commit(&self, ledger: &Ledger) -> bool {
        let is_copying = || ledger.tables.values().any(|mark| mark.copy > 0 && mark.copied_at.is_none());
        ledger.position.is_between_transactions()
            && ledger.position.lsn >= self.writer.hold_until
            && self.writer.awaited.is_empty()
            && !(self.writer.load.is_under_way() && is_copying())
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        self.run(async |writer| {
            writer.index_loaded().await?;
            writer.link_loaded().await?;
            writer.advance_sequences().await?;
            writer.book.commit(&mut writer.session, ledger).await
        })?;
        self.vigil.set_loading(false);
        Ok(())
    }

    fn patience(&self) -> Duration {
        COMMIT_INTERVAL
    }

    fn hasten(&mut self) -> Result<Haste> {
        Ok(Haste::Commit)
    }

    fn at_work(&self) -> Option<Arc<AtomicBool>> {
        Some(self.vigil.at_work.clone())
    }
}

impl Drop for PostgresSink {
    /// Closing the connection rolls back what is open. A runtime cannot simply be dropped inside another.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
