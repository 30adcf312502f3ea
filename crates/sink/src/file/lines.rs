//! Gathers messages into lines, and appends them to their tables' files.

use walmask_core::diagnostic::Result;

use super::layout;
use super::spool::Spool;
use crate::format::message::{Message, MessageOutput};

/// What it has gathered reaches the spool only with [`Self::finish`].
pub struct Lines<'a> {
    spool: &'a mut Spool,
    buffer: &'a mut Vec<u8>,
    /// The index and the folder of the table that the buffer is for.
    table: Option<(usize, String)>,
    room: usize,
    /// Where events are numbered.
    last_seq: Option<&'a mut u64>,
}

impl<'a> Lines<'a> {
    pub fn new(spool: &'a mut Spool, buffer: &'a mut Vec<u8>, last_seq: Option<&'a mut u64>) -> Self {
        Self { spool, buffer, table: None, room: 0, last_seq }
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some((_, folder)) = self.table.take() else { return Ok(()) };
        let appended = self.spool.append_lines(&folder, self.buffer);
        self.buffer.clear();
        appended
    }
}

impl MessageOutput for Lines<'_> {
    const TAKES_KEYS: bool = false;

    fn send(&mut self, message: Message<'_>) -> Result<()> {
        let Some(value) = message.value else { return Ok(()) };
        if self.table.as_ref().is_none_or(|(index, _)| *index != message.table.index)
            || self.buffer.len() >= self.room
        {
            self.finish()?;
            let folder = layout::table_folder(&message.codec.relation.name);
            self.room = self.spool.room(&folder);
            self.table = Some((message.table.index, folder));
        }
        self.buffer.extend_from_slice(value);
        if let Some(seq) = self.last_seq.as_deref_mut() {
            *seq += 1;
            // In place of the event's closing brace.
            self.buffer.pop();
            self.buffer.extend_from_slice(b",\"seq\":");
            self.buffer.extend_from_slice(itoa::Buffer::new().format(*seq).as_bytes());
            self.buffer.push(b'}');
        }
        self.buffer.push(b'\n');
        Ok(())
    }
}
