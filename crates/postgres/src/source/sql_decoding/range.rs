//! One range of the WAL: its connection, its copy of the slot and its query.

use postgres_protocol::message::frontend;
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Lsn;

use super::Request;
use super::plan::{Backlog, Yield};
use crate::source::connection::Connection;
use crate::source::error::diagnose;
use crate::source::wire::{Cursor, malformed};
use crate::{quote_literal, stall};

const DOING: &str = "decode a range of the backlog";
const PIECE_BYTES: usize = 256 << 10;
/// A longer message would be in memory twice.
const LONGEST_MESSAGE: usize = 16 << 20;
/// The signature, the flags and the length of an extension that no server has.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

/// Some of a range's messages, in order.
#[derive(Default)]
pub struct Piece {
    bytes: Vec<u8>,
    /// Each message's place in the WAL, and its end in `bytes`.
    ends: Vec<(Lsn, usize)>,
    /// For the last piece. Every transaction that commits before this place has been sent.
    pub ends_range_at: Option<Lsn>,
}

impl Piece {
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn message(&self, index: usize) -> (Lsn, &[u8]) {
        let (start, (written_at, end)) =
            (index.checked_sub(1).map_or(0, |it| self.ends[it].1), self.ends[index]);
        (written_at, &self.bytes[start..end])
    }

    /// Takes a row of the binary `COPY`, which has an LSN and a message.
    #[inline]
    fn push(&mut self, row: &[u8]) -> Option<()> {
        let mut row = Cursor(row.strip_prefix(COPY_HEADER).unwrap_or(row));
        if row.0 != COPY_TRAILER {
            let (fields, lsn_bytes, written_at, length) = (row.u16()?, row.u32()?, row.u64()?, row.u32()?);
            ((fields, lsn_bytes, length as usize) == (2, 8, row.0.len())).then_some(())?;
            self.bytes.extend_from_slice(row.0);
            self.ends.push((Lsn(written_at), self.bytes.len()));
        }
        Some(())
    }
}

pub struct SlotCopy {
    connection: Connection,
    slot: String,
    pub backlog: Backlog,
}

pub struct DecodedRange {
    connection: Connection,
    /// It stands at the end of the range.
    pub slot: String,
    pub began: Instant,
    start: Lsn,
    end: Lsn,
}

impl SlotCopy {
    /// Copies the slot of the previous range, or else the request's own.
    pub async fn open(request: &Request, previous: Option<&str>) -> Result<Self> {
        let mut connection = Connection::open_for_sql(&request.endpoint, &request.address).await?;
        connection.limit_lingering().await?;
        // A backend that waits to send obeys no other limit.
        connection.command(DOING, &format!("set tcp_user_timeout = {}", stall().as_millis())).await?;
        let slot = format!("walmask_range_{}", connection.pid);
        connection.copy_slot_as(previous.unwrap_or(&request.slot), &slot).await?;
        if previous.is_none() {
            connection.advance_slot(&slot, request.from).await?;
        }
        let backlog = Backlog::parse(&connection.command(DOING, &Backlog::query(&slot)).await?)?;
        if previous.is_none() && backlog.start() != request.from {
            let message = format!("cannot {DOING}: the slot has moved");
            return Err(Diagnostic::error(Code::SlotUnusable, message, "stop the other reader"));
        }
        Ok(Self { connection, slot, backlog })
    }

    /// Waits until the server has decoded up to `end`, which is when it begins to answer.
    pub async fn decode(self, end: Lsn, publication_names: &str) -> Result<DecodedRange> {
        let (Self { mut connection, slot, backlog }, began) = (self, Instant::now());
        let query = format!(
            "copy (select lsn, data from pg_logical_slot_get_binary_changes('{slot}', '{end}', null,
                   'proto_version', '1', 'publication_names', {})) to stdout (format binary)",
            quote_literal(publication_names)
        );
        connection.writer.send(|out| frontend::query(&query, out)).await?;
        while connection.reader.peek().await? != b'd' {
            match connection.reader.next().await? {
                // From Postgres 18 on, a warning may mean that changes were left out.
                (b'E' | b'N', body) => return Err(diagnose(body, DOING)),
                (b'H' | b'S', _) => {}
                _ => return Err(malformed("a range")),
            }
        }
        Ok(DecodedRange { connection, slot, began, start: backlog.start(), end })
    }
}

impl DecodedRange {
    pub async fn deliver(&mut self, pieces: &Sender<Piece>) -> Result<Yield> {
        let mut sent = Yield { wal_bytes: self.end.0 - self.start.0, ..Yield::default() };
        loop {
            let piece = self.next_piece().await?;
            let is_last = piece.ends_range_at.is_some();
            sent.messages += piece.len() as u64;
            sent.message_bytes += piece.bytes.len() as u64;
            // Whoever drops the receiver also ends this task.
            let _ = pieces.send(piece).await;
            if is_last {
                return Ok(sent);
            }
        }
    }

    async fn next_piece(&mut self) -> Result<Piece> {
        let reader = &mut self.connection.reader;
        let mut piece =
            Piece { bytes: Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8), ..Piece::default() };
        while piece.bytes.len() < PIECE_BYTES && piece.ends_range_at.is_none() {
            match reader.buffered()? {
                None => drop(reader.fill().await?),
                Some((b'd', row)) if row.len() <= LONGEST_MESSAGE => {
                    piece.push(row).ok_or_else(|| malformed("a change"))?
                }
                Some((b'c' | b'C' | b'S', _)) => {}
                Some((b'Z', _)) => piece.ends_range_at = Some(self.end),
                Some((b'E' | b'N', body)) => return Err(diagnose(body, DOING)),
                Some(_) => {
                    return Err(Diagnostic::error(
                        Code::RowTooLarge,
                        "a row is larger than 16 MB",
                        "nothing to do",
                    ));
                }
            }
        }
        Ok(piece)
    }

    /// Frees its slot at once, and not only when the server finds the connection closed.
    pub async fn close(mut self) -> Result<()> {
        self.connection.command(DOING, &format!("select pg_drop_replication_slot('{}')", self.slot)).await?;
        self.connection.terminate().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: &[u8] = b"\0\x02\0\0\0\x08\0\0\0\0\0\0\0\x07\0\0\0\x03abc";

    #[test]
    fn the_header_and_the_trailer_are_no_messages() {
        let mut piece = Piece::default();
        for row in [&[COPY_HEADER, ROW].concat(), ROW, COPY_TRAILER, &[COPY_HEADER, COPY_TRAILER].concat()] {
            piece.push(row).unwrap();
        }
        assert_eq!(piece.len(), 2);
        assert_eq!([piece.message(0), piece.message(1)], [(Lsn(7), &b"abc"[..]); 2]);
    }

    #[test]
    fn a_row_that_is_cut_short_is_refused() {
        assert!((0..ROW.len()).all(|length| Piece::default().push(&ROW[..length]).is_none()));
    }
}
