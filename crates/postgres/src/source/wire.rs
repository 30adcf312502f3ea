//! Frames of the Postgres protocol, read without a copy or an allocation for each.

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;

use crate::connection_lost;

pub const MAX_ROW_BYTES: usize = 256 << 20;
const BUFFER_BYTES: usize = 1 << 20;
const HEADER_BYTES: usize = 5;
/// Stands for the tag of a frame beyond the limit. Only its start is kept, which names its table.
pub const OVERSIZED: u8 = 0;
const OVERSIZED_START: usize = 64;

pub fn row_too_large(table: &TableName) -> Diagnostic {
    let remedy = format!(
        "shorten or delete the row, or leave its large column out with a publication's column list, \
         and run `walmask resync {table}`; or leave the table out with `except`"
    );
    let message = format!("a row of {table} is larger than 256 MB as text");
    Diagnostic::error(Code::RowTooLarge, message, remedy).in_table(table)
}

pub fn malformed(what: &str) -> Diagnostic {
    let message = format!("the server sent {what} that walmask cannot read");
    Diagnostic::error(Code::SourceProtocol, message, "check that the URL points at Postgres itself")
}

/// Reads big-endian fields off the front of a message. Each method gives `None` at the end of the data.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn c_bytes(&mut self) -> Option<&'a [u8]> {
        let length = memchr::memchr(0, self.0)?;
        self.bytes(length + 1).map(|bytes| &bytes[..length])
    }

    pub fn c_string(&mut self) -> Option<&'a str> {
        str::from_utf8(self.c_bytes()?).ok()
    }
}

pub struct Frames<R> {
    socket: R,
    buffer: Vec<u8>,
    /// Where the unread part of the buffer starts.
    start: usize,
    /// What is still to be dropped of an oversized frame.
    skip: usize,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(socket: R) -> Self {
        Self { socket, buffer: Vec::with_capacity(BUFFER_BYTES), start: 0, skip: 0 }
    }

    /// How much of the next frame is kept and how much is dropped, once its header is in.
    #[inline]
    fn next_length(&self) -> Result<Option<(usize, usize)>> {
        let mut header = Cursor(&self.buffer[self.start..]);
        match header.u8().and_then(|_| header.u32()).map(|length| length as usize + 1) {
            Some(..HEADER_BYTES) => Err(malformed("a frame")),
            Some(length) if length > MAX_ROW_BYTES => Ok(Some((OVERSIZED_START, length - OVERSIZED_START))),
            length => Ok(length.map(|length| (length, 0))),
        }
    }

    #[inline]
    pub fn has_frame(&self) -> Result<bool> {
        Ok(self.next_length()?.is_some_and(|(length, _)| self.start + length <= self.buffer.len()))
    }

    /// The tag and body of the next frame, if all of it has been read.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<(u8, &[u8])>> {
        let Some((kept, dropped)) = self.next_length()? else { return Ok(None) };
        let Some(frame) = self.buffer.get(self.start..self.start + kept) else { return Ok(None) };
        let end = self.start + kept + dropped;
        (self.start, self.skip) = (end.min(self.buffer.len()), end.saturating_sub(self.buffer.len()));
        Ok(Some((if dropped > 0 { OVERSIZED } else { frame[0] }, &frame[HEADER_BYTES..])))
    }

    /// Waits for more bytes and gives their number. Cancelling it loses none.
    pub async fn fill(&mut self) -> Result<usize> {
        let wanted = self.next_length()?.map_or(0, |(length, _)| length).max(BUFFER_BYTES);
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.shrink_to(wanted);
        self.buffer.reserve_exact(wanted.saturating_sub(self.buffer.len()).max(1));
        let read = self.read_available().await;
        self.start = self.skip.min(self.buffer.len());
        self.skip -= self.start;
        read.ok().filter(|&bytes| bytes > 0).ok_or_else(|| connection_lost("read from the slot"))
    }

    /// TLS gives one record a call, which must not pass for a short read.
    async fn read_available(&mut self) -> std::io::Result<usize> {
        let mut bytes = self.socket.read_buf(&mut self.buffer).await?;
        // An error or the end is met again by the next call.
        while self.buffer.len() < self.buffer.capacity()
            && let Some(Ok(more @ 1..)) = self.socket.read_buf(&mut self.buffer).now_or_never()
        {
            bytes += more;
        }
        Ok(bytes)
    }

    /// The tag of the next frame, which stays unread.
    pub async fn peek(&mut self) -> Result<u8> {
        while !self.has_frame()? {
            self.fill().await?;
        }
        Ok(self.buffer[self.start])
    }

    pub async fn next(&mut self) -> Result<(u8, &[u8])> {
        self.peek().await?;
        self.buffered()?.ok_or_else(|| malformed("a frame"))
    }
}
