//! Tells a server that has only forgotten a confirmation from one that was restored with its slot.
//!
//! A copy of the data directory keeps the system's id and the timeline, and its WAL soon grows past what was delivered.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Source;
use crate::diagnostic::Result;
use crate::event::Lsn;
use crate::postgres::within_stall;
use crate::source::connection::Connection;
use crate::source::pgoutput::Message;
use crate::source::replication::{Feedback, Received, Stream};
use crate::source::slot::{Slot, end_walsender};
use crate::state::{Anchor, Landmark};

const FEEDBACK_INTERVAL: Duration = Duration::from_millis(200);

/// If the slot is behind the anchor, reads the last stretch again, and tells whether that matches the landmark.
/// Reading uses the connection up, and the server may have no room for a second, so it gives one back.
pub async fn retrace(
    source: &Source<'_>,
    connection: Connection,
    anchor: &Anchor,
    slot: &Slot,
) -> Result<(Connection, bool)> {
    let (Some(slot), Some(landmark), Some(end)) = (slot.confirmed, anchor.landmark, anchor.confirmed) else {
        return Ok((connection, true));
    };
    let expected = if slot <= landmark.lsn { landmark } else { Landmark { lsn: slot, transaction: None } };
    if expected.lsn >= end {
        return Ok((connection, true));
    }
    let (walsender, publication) = (connection.pid, &source.config.source.publication);
    let (mut stream, mut feedback) = connection.stream(&anchor.slot, publication, expected.lsn).await?;
    let is_same = holds_only(expected, end, &mut stream, &mut feedback).await?;
    drop((stream, feedback));
    end_walsender(&source.sql, walsender).await?;
    Ok((source.replication().await?, is_same))
}

/// Confirms nothing, so that a refusal stands at the next start too.
async fn holds_only(
    mut expected: Landmark,
    end: Lsn,
    stream: &mut Stream,
    feedback: &mut Feedback,
) -> Result<bool> {
    let mut next_feedback = Instant::now();
    loop {
        while let Some((received, _)) = stream.next_buffered()? {
            match received {
                Received::Change(Message::Begin { commit_lsn: lsn, .. }, _) | Received::Keepalive(lsn)
                    if lsn >= end =>
                {
                    return Ok(expected.transaction.is_none());
                }
                Received::Change(Message::Begin { commit_lsn, micros, transaction }, _) => {
                    if (expected.lsn, expected.transaction.take())
                        != (commit_lsn, Some((transaction, micros)))
                    {
                        return Ok(false);
                    }
                }
                _ => {}
            }
        }
        let more = async {
            loop {
                if next_feedback <= Instant::now() {
                    feedback.confirm(Lsn::default()).await?;
                    next_feedback = Instant::now() + FEEDBACK_INTERVAL;
                }
                if let Ok(filled) = timeout(FEEDBACK_INTERVAL, stream.fill()).await {
                    return filled;
                }
            }
        };
        within_stall("read the slot's last changes again", more).await??;
    }
}
