//! JSON lines on standard output, at least once. A pipe stores nothing, so the ledger is kept in the state.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Feed, Ledger, Portion, Sink, in_commit_order};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::durable;
use crate::event::{Origin, Relation};
use crate::format::json::Encoder;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct StandardOutput {
    database: String,
    ledger_path: PathBuf,
    buffer: Vec<u8>,
}

fn ledger_path(sink: &str, state_dir: &Path) -> PathBuf {
    state_dir.join(format!("sink-{sink}.json"))
}

pub fn read_ledger(sink: &str, state_dir: &Path) -> Result<Ledger> {
    let path = ledger_path(sink, state_dir);
    let ledger =
        durable::load(&path).map_err(|error| Diagnostic::io(Code::StateUnusable, "read", &path, &error))?;
    Ok(ledger.unwrap_or_default())
}

impl StandardOutput {
    pub fn new(name: &str, feed: Feed<'_>) -> Self {
        Self {
            database: feed.database.to_owned(),
            ledger_path: ledger_path(name, feed.state_dir),
            buffer: Vec::new(),
        }
    }

    fn print(&mut self) -> Result<()> {
        let mut output = io::stdout().lock();
        let printed = output.write_all(&self.buffer).and_then(|()| output.flush());
        self.buffer.clear();
        printed.map_err(failed)
    }
}

impl Sink for StandardOutput {
    fn reset(&mut self, relation: &Relation, origin: Origin, ledger: &Ledger, known: bool) -> Result<()> {
        // Printed rows cannot be taken back, so the next run must know that some may be out.
        self.commit(ledger)?;
        if known {
            Encoder::new(&self.database, relation).encode_reset(origin, &mut self.buffer);
        }
        self.print()
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        let mut encoders: Vec<_> =
            portions.iter().map(|it| Encoder::new(&self.database, &it.batch.relation)).collect();
        for (index, change) in in_commit_order(portions) {
            encoders[index].encode(portions[index].batch, change, &mut self.buffer);
        }
        self.print()
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        // Standard output may be a file. Syncing anything else is refused as invalid.
        match rustix::fs::fsync(io::stdout()) {
            Ok(()) | Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOTSUP) => {}
            Err(error) => return Err(failed(error.into())),
        }
        let path = &self.ledger_path;
        durable::save(path, ledger)
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "write", path, &error))
    }

    fn patience(&self) -> Duration {
        SAVE_INTERVAL
    }
}

/// Never transient: a line may have been cut short, and another attempt would continue it.
fn failed(error: io::Error) -> Diagnostic {
    Diagnostic::error(
        Code::SinkFailed,
        format!("cannot write to standard output: {error}"),
        "keep its reader running; the next run sends again what was not confirmed",
    )
}
