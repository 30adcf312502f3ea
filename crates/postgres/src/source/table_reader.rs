//! Runs a table's `COPY` statements, on one connection or several, and packs their rows into batches.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio_postgres::CopyOutStream;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, Origin, Relation};

use super::computed::Patience;
use super::wire::{MAX_ROW_BYTES, row_too_large};
use super::{BATCH_BYTES, BATCH_ROWS, BatchBuilder};
use crate::{ServerError, Sql};

/// Where rows come slowly, a batch ends after this long.
const LONGEST_BATCH: Duration = Duration::from_millis(500);

type Line = Option<Result<Bytes, tokio_postgres::Error>>;

pub struct TableReader<'a> {
    first: &'a Sql,
    helpers: Vec<Sql>,
    doing: String,
    statements: std::vec::IntoIter<String>,
    /// The connections that run no statement, counted from the first.
    idle: Vec<usize>,
    copies: Copies,
    builder: BatchBuilder,
    origin: Origin,
    /// The number of the last row to read.
    last: u64,
    /// Whether it reads a view or a foreign table.
    is_computed: bool,
    patience: Patience,
}

/// The statements that are running, each with its connection.
#[derive(Default)]
struct Copies(Vec<(usize, Pin<Box<CopyOutStream>>)>);

impl Copies {
    /// The copy that gives the line is the first afterwards.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Line> {
        for _ in 0..self.0.len() {
            match self.0[0].1.poll_next_unpin(context) {
                Poll::Pending => self.0.rotate_left(1),
                ready => return ready,
            }
        }
        Poll::Pending
    }
}

impl<'a> TableReader<'a> {
    pub(super) fn new(
        first: &'a Sql,
        helpers: Vec<Sql>,
        statements: Vec<String>,
        relation: &Arc<Relation>,
        origin: Origin,
    ) -> Self {
        Self {
            first,
            idle: (0..=helpers.len()).collect(),
            helpers,
            doing: format!("copy {}", relation.name),
            statements: statements.into_iter(),
            copies: Copies::default(),
            builder: BatchBuilder::new(relation.clone()),
            origin,
            last: u64::MAX,
            is_computed: false,
            patience: Patience::Stall,
        }
    }

    /// Has it stop after this many rows, for statements that cannot. The connection is then of no further use.
    pub(super) fn up_to(self, rows: Option<u64>) -> Self {
        Self { last: rows.map_or(u64::MAX, |rows| self.origin.position.ordinal.saturating_add(rows)), ..self }
    }

    /// For a view or a foreign table.
    pub(super) fn computed(self, patience: Patience) -> Self {
        Self { is_computed: true, patience, ..self }
    }

    /// Has it number its rows from after this one.
    pub fn after(mut self, ordinal: u64) -> Self {
        self.origin.position.ordinal = ordinal;
        self
    }

    /// Whether every statement has given its last row.
    pub(super) fn has_ended(&self) -> bool {
        self.copies.0.is_empty()
    }

    pub async fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (mut bytes, began) = (0, Instant::now());
        self.keep_busy().await?;
        while self.builder.rows() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && self.origin.position.ordinal < self.last
            && !self.copies.0.is_empty()
        {
            // Most rows are waiting already, and need no timer.
            let line = match self.copies.poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(line) => line,
                Poll::Pending if self.builder.rows() > 0 && began.elapsed() > LONGEST_BATCH => break,
                Poll::Pending => {
                    self.patience.wait(&self.doing, poll_fn(|context| self.copies.poll(context))).await?
                }
            };
            let table = &self.builder.relation().name;
            let diagnose = |error| match ServerError::of(&error) {
                Some(error) if error.exceeds_allocation_limit() => row_too_large(table),
                _ => self.diagnose(&error).in_table(table),
            };
            match line.transpose().map_err(diagnose)? {
                None => {
                    self.idle.push(self.copies.0.remove(0).0);
                    self.keep_busy().await?;
                }
                Some(line) if line.len() > MAX_ROW_BYTES => return Err(row_too_large(table)),
                Some(line) => {
                    bytes += line.len();
                    self.origin.position.ordinal += 1;
                    self.builder.push_copied(self.origin, &line)?;
                }
            }
        }
        (self.builder.rows() > 0).then(|| self.builder.take()).transpose()
    }

    fn diagnose(&self, error: &tokio_postgres::Error) -> Diagnostic {
        let problem = Sql::diagnose(&self.doing, error);
        match problem.sqlstate.as_deref() {
            Some(state)
                if self.is_computed && problem.code == Code::SourceFailed && state.starts_with("22") =>
            {
                let message = format!(
                    "cannot {}: a value does not suit its type or a function (SQLSTATE {state})",
                    self.doing
                );
                let remedy =
                    "the server's log shows it; correct the view, or make the foreign table's column text";
                problem.with_message(message).with_remedy(remedy)
            }
            _ => problem,
        }
    }

    async fn keep_busy(&mut self) -> Result<()> {
        while let Some(connection) = self.idle.pop()
            && let Some(statement) = self.statements.next()
        {
            let sql = connection.checked_sub(1).map_or(self.first, |helper| &self.helpers[helper]);
            let copy = self.patience.wait(&self.doing, sql.client.copy_out(&statement)).await?;
            let copy = copy.map_err(|error| self.diagnose(&error))?;
            self.copies.0.push((connection, Box::pin(copy)));
        }
        Ok(())
    }
}
