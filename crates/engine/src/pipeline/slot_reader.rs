//! The connection that moves a lane's slot. It outlasts the reading, for the last confirmation.

use std::time::Duration;

use tokio::time::timeout;
use walmask_core::diagnostic::Result;
use walmask_core::event::Lsn;
use walmask_postgres::source::connection::Connection;
use walmask_postgres::source::replication::{Feedback, Stream};
use walmask_postgres::{Sql, stall};

use crate::error::internal;

/// A server that does not answer must not hold a stop up. The next run confirms what this one could not.
const LAST_CONFIRMATION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SlotReader {
    /// With the slot's name, until it streams. Meanwhile other connections may read copies of the slot.
    waiting: Option<(Connection, String)>,
    streaming: Option<(Stream, Feedback)>,
}

impl SlotReader {
    pub fn wait(&mut self, connection: Connection, slot: &str) -> &mut Connection {
        &mut self.waiting.insert((connection, slot.to_owned())).0
    }

    pub async fn stream(&mut self, publications: &[String], from: Lsn) -> Result<&mut (Stream, Feedback)> {
        let (connection, slot) = self.waiting.take().ok_or_else(|| internal("the slot has no connection"))?;
        Ok(self.streaming.insert(connection.stream_all(&slot, publications, from).await?))
    }

    pub fn disconnect(&mut self) {
        *self = Self::default();
    }

    /// Unless `is_urgent`, it waits for a slot that has no walsender to let go of its WAL.
    pub async fn confirm_and_close(self, sql: &Sql, confirmed: Lsn, is_urgent: bool) {
        if let Some((mut connection, slot)) = self.waiting {
            let closing =
                async { connection.advance_slot(&slot, confirmed).await.and(connection.terminate().await) };
            let _ = timeout(if is_urgent { LAST_CONFIRMATION } else { stall() }, closing).await;
        }
        if let Some((stream, mut feedback)) = self.streaming {
            let _ = timeout(LAST_CONFIRMATION, feedback.confirm(sql, confirmed)).await;
            stream.close(feedback).await;
        }
    }
}
