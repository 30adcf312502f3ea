//! Reads a backlog through `pg_logical_slot_get_binary_changes`.
//!
//! The walsender makes a system call and a TLS record for each message, which costs several times as much as decoding
//! it. A query's rows travel together. But that function confirms what it returns, and returns nothing until it has
//! decoded all. So the backlog is read in ranges, each from a temporary copy of the slot, and the next range is
//! decoded while this one is delivered. Whatever goes wrong, the walsender goes on from the last change.

mod plan;
mod range;

use std::time::Duration;

use futures_util::FutureExt;
pub use plan::Backlog;
use range::{DecodedRange, Piece, SlotCopy};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinHandle;
use tokio::time::{timeout, timeout_at};
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::Lsn;

use super::pgoutput;
use super::replication::{Changes, publication_names};
use super::transactions::{StreamEvent, TransactionTracker};
use super::wire::malformed;
use crate::{Address, Endpoint, stall};

/// For one range. With the time, this bounds its temporary file where values are far larger as text than in the WAL.
const LONGEST_DECODING: Duration = Duration::from_secs(10);

/// What to read. `slot` stays where it is.
pub struct Request {
    pub endpoint: Endpoint,
    pub address: Address,
    pub slot: String,
    pub publications: Vec<String>,
    pub from: Lsn,
    /// The most WAL in one range.
    pub range_bytes: u64,
}

pub struct SqlStream {
    pieces: Receiver<Piece>,
    piece: Piece,
    /// The next message of `piece`.
    next: usize,
    transactions: TransactionTracker,
    reader: JoinHandle<String>,
}

/// Why the walsender must take over before the backlog has been read.
struct Handover(String);

impl From<Diagnostic> for Handover {
    fn from(cause: Diagnostic) -> Self {
        Self(cause.message.to_string())
    }
}

impl From<&'static str> for Handover {
    fn from(reason: &'static str) -> Self {
        Self(reason.to_owned())
    }
}

impl SqlStream {
    pub fn open(request: Request) -> Self {
        let (sender, pieces) = channel(1);
        let reader = tokio::spawn(async move {
            match read_ranges(&request, &sender).await {
                Ok(()) => "little of the backlog is left".to_owned(),
                Err(Handover(reason)) => reason,
            }
        });
        Self { pieces, piece: Piece::default(), next: 0, transactions: TransactionTracker::default(), reader }
    }

    /// Once it has run out, gives the reason, and the place for the stream that goes on from here.
    pub async fn hand_over(mut self) -> (String, TransactionTracker) {
        let reason = (&mut self.reader).await.unwrap_or_else(|_| "decoding a range failed".to_owned());
        (reason, std::mem::take(&mut self.transactions).for_new_stream())
    }
}

impl Changes for SqlStream {
    #[inline]
    fn next_buffered(&mut self) -> Result<Option<(StreamEvent<'_>, usize)>> {
        let Self { piece, next, transactions, .. } = self;
        if *next == piece.len() {
            return Ok(piece.ends_range_at.take().map(|end| (StreamEvent::Passed(end), 0)));
        }
        let (written_at, message) = piece.message(*next);
        *next += 1;
        let event = pgoutput::parse(message).and_then(|message| transactions.take(message, written_at));
        Ok(Some((event.ok_or_else(|| malformed("a change"))?, message.len())))
    }

    async fn fill(&mut self) -> Result<bool> {
        Ok(self.pieces.recv().await.map(|piece| (self.piece, self.next) = (piece, 0)).is_some())
    }
}

impl Drop for SqlStream {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

async fn read_ranges(request: &Request, pieces: &Sender<Piece>) -> Result<(), Handover> {
    let (mut size, mut last_sent, mut pays) = (plan::first_size(request.range_bytes), None, true);
    let mut decoded = decode_next(request, None, size).await?;
    while let Some(mut range) = decoded {
        size = plan::next_size(size, request.range_bytes);
        // Its query holds a snapshot, which keeps vacuum from the source's dead rows.
        let (previous, deadline) = (range.slot.clone(), range.began + stall() / 2);
        let delivering = async {
            let delivered = timeout_at(deadline, range.deliver(pieces)).await;
            Ok::<_, Handover>(delivered.map_err(|_| "a range took too long to deliver")??)
        };
        let decoding = async {
            pays.then_some(()).ok_or("the WAL has few changes to send for its size")?;
            decode_next(request, Some(&previous), size).await
        };
        let (sent, next) = tokio::try_join!(delivering, decoding.map(Ok))?;
        range.close().await?;
        (decoded, pays) = (next?, last_sent.replace(sent).is_none_or(|earlier| sent.pays(earlier)));
    }
    Ok(())
}

/// Gives `None` once little of the backlog is left. `previous` is the slot of the range before.
async fn decode_next(
    request: &Request,
    previous: Option<&str>,
    size: u64,
) -> Result<Option<DecodedRange>, Handover> {
    let decoding = async {
        let copy = SlotCopy::open(request, previous).await?;
        let Some(end) = copy.backlog.next_end(size, request.range_bytes)? else { return Ok(None) };
        Ok(Some(copy.decode(end, &publication_names(&request.publications)).await?))
    };
    timeout(LONGEST_DECODING.min(stall() / 2), decoding)
        .await
        .map_err(|_| "a range took too long to decode")?
}
