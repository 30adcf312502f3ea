//! The streaming half of the replication protocol.

use std::ops::ControlFlow;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;
use tokio::time::{Instant, timeout_at};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Lsn, quote_identifier};

use super::connection::{Connection, Reader, Writer};
use super::error::diagnose;
pub use super::error::older_than_publication;
use super::pacing::Pacer;
use super::pgoutput::{self, POSTGRES_EPOCH_MICROS};
use super::synchronous::ConfirmationGate;
use super::transactions::{StreamEvent, TransactionTracker};
use super::wire::{Cursor, OVERSIZED, malformed};
use crate::{ServerError, Sql, connection_lost, quote_literal, within_stall};

const DOING: &str = "read from the slot";
const WAL_HEADER_BYTES: usize = 24;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Only a keepalive tells that a stretch which ends in other tables' work is over.
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(100);

/// The slot's changes, in order.
pub trait Changes {
    /// The event of the next message that has been read whole, and that message's size.
    fn next_buffered(&mut self) -> Result<Option<(StreamEvent<'_>, usize)>>;

    /// Waits for more, once all that was buffered has been taken. Gives `false` if no more will come. Cancelling it
    /// loses nothing.
    fn fill(&mut self) -> impl Future<Output = Result<bool>>;
}

/// The changes as a walsender sends them.
pub struct Stream {
    reader: Reader,
    transactions: TransactionTracker,
    pacer: Pacer,
    has_warned_of_standby: bool,
}

pub struct Feedback {
    writer: Writer,
    gate: ConfirmationGate,
}

impl Connection {
    /// Streams the transactions that commit at or after `from`.
    pub async fn stream(self, slot: &str, publication: &str, from: Lsn) -> Result<(Stream, Feedback)> {
        self.stream_all(slot, &[publication.to_owned()], from).await
    }

    /// Each of the publications must be older than every change in those transactions.
    pub async fn stream_all(
        mut self,
        slot: &str,
        publications: &[String],
        from: Lsn,
    ) -> Result<(Stream, Feedback)> {
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names {})",
            quote_identifier(slot),
            quote_literal(&publication_names(publications)),
        );
        within_stall(DOING, self.command(DOING, &command)).await??;

        Ok((
            Stream {
                reader: self.reader,
                transactions: TransactionTracker::default(),
                pacer: self.pacer,
                has_warned_of_standby: false,
            },
            Feedback { writer: self.writer, gate: ConfirmationGate::default() },
        ))
    }
}

pub(super) fn publication_names(publications: &[String]) -> String {
    publications.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(",")
}

impl Changes for Stream {
    #[inline]
    fn next_buffered(&mut self) -> Result<Option<(StreamEvent<'_>, usize)>> {
        let Some((tag, body)) = self.reader.buffered()? else { return Ok(None) };
        let event = match tag {
            b'd' => copy_data(Cursor(body), &mut self.transactions),
            OVERSIZED => {
                let start = body.get(1 + WAL_HEADER_BYTES..).and_then(pgoutput::parse_oversized);
                start.and_then(|message| self.transactions.take(message, Lsn::default()))
            }
            b'E' => return Err(diagnose(body, DOING)),
            b'N' => {
                handle_notice(body, &mut self.has_warned_of_standby).map(|()| Some(StreamEvent::Nothing))?
            }
            b'c' | b'C' => return Err(connection_lost(DOING)),
            _ => Some(StreamEvent::Nothing),
        };
        Ok(Some((event.ok_or_else(|| malformed("a change"))?, body.len())))
    }

    async fn fill(&mut self) -> Result<bool> {
        self.pacer.wait();
        self.pacer.note_read(self.reader.fill().await?);
        Ok(true)
    }
}

impl Stream {
    /// Has it go on after the last change of an earlier reader. It must start at that change's transaction.
    pub fn take_over(&mut self, transactions: TransactionTracker) {
        self.transactions = transactions;
    }

    /// Shows `visit` the events of the transactions that commit before `end`, until it breaks. Confirms nothing.
    pub async fn read_until(
        &mut self,
        end: Lsn,
        feedback: &mut Feedback,
        mut visit: impl FnMut(StreamEvent<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut next_request = Instant::now();
        loop {
            while let Some((event, _)) = self.next_buffered()? {
                if event.reached().is_some_and(|lsn| lsn >= end) {
                    return Ok(ControlFlow::Continue(()));
                }
                if visit(event)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let more = async {
                loop {
                    if next_request <= Instant::now() {
                        feedback.request_keepalive().await?;
                        next_request = Instant::now() + KEEPALIVE_INTERVAL;
                    }
                    if let Ok(filled) = timeout_at(next_request, self.fill()).await {
                        return filled;
                    }
                }
            };
            within_stall(DOING, more).await??;
        }
    }

    /// Says goodbye and waits for the walsender to go, so that the last confirmation counts and the slot is free.
    pub async fn close(mut self, mut feedback: Feedback) {
        let closing = async {
            if feedback.writer.terminate().await.is_ok() {
                while self.reader.next().await.is_ok() {}
            }
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}

/// The two notices that matter can have the same SQLSTATE.
#[cold]
fn handle_notice(notice: &[u8], has_warned_of_standby: &mut bool) -> Result<()> {
    let ServerError { sqlstate, message, routine, .. } = ServerError::parse(notice);
    if routine == "StandbySlotsHaveCaughtup" {
        if !std::mem::replace(has_warned_of_standby, true) {
            let remedy = "start that standby, or take it out of synchronized_standby_slots";
            let message = format!("changes wait for a standby: {message}");
            Diagnostic::warning(Code::StandbySetting, message, remedy).log();
        }
    } else if sqlstate == "55000" {
        // From Postgres 18 on this is only a warning, and the changes are skipped.
        return Err(older_than_publication());
    }
    Ok(())
}

#[inline]
fn copy_data<'a>(mut body: Cursor<'a>, transactions: &mut TransactionTracker) -> Option<StreamEvent<'a>> {
    match body.u8()? {
        b'w' => {
            let written_at = Lsn(body.u64()?);
            body.bytes(WAL_HEADER_BYTES - 8)?;
            transactions.take(pgoutput::parse(body.0)?, written_at)
        }
        b'k' => Some(transactions.take_keepalive(Lsn(body.u64()?))),
        _ => None,
    }
}

impl Feedback {
    /// Lets the server discard the WAL before `held`, as soon as that acknowledges no commit, and asks for a keepalive.
    pub async fn confirm(&mut self, sql: &Sql, held: Lsn) -> Result<()> {
        let flushed = self.gate.admit(sql, held).await?;
        let confirmation = flushed.map(|lsn| status_update(lsn, lsn, false));
        // In one write, so that the walsender takes both before it does anything else.
        self.send(confirmation.into_iter().chain([status_update(held, Lsn::default(), true)])).await
    }

    /// Confirms nothing.
    async fn request_keepalive(&mut self) -> Result<()> {
        self.send([status_update(Lsn::default(), Lsn::default(), true)]).await
    }

    async fn send(&mut self, updates: impl IntoIterator<Item = BytesMut>) -> Result<()> {
        let write = |out: &mut BytesMut| {
            updates.into_iter().try_for_each(|it| frontend::CopyData::new(it).map(|data| data.write(out)))
        };
        self.writer.send(write).await
    }
}

/// A client whose `flushed` is 0 is no synchronous standby.
fn status_update(applied: Lsn, flushed: Lsn, wants_answer: bool) -> BytesMut {
    let mut update = BytesMut::from(&b"r"[..]);
    [applied, flushed, applied].iter().for_each(|lsn| update.put_u64(lsn.0));
    update.put_i64(now_micros() - POSTGRES_EPOCH_MICROS);
    update.put_u8(wants_answer.into());
    update
}
