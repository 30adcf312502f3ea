//! Reads the slot from the sinks' position on, over as many walsenders as the server needs.
//!
//! Before Postgres 14.18, 15.13, 16.9 and 17.5, a table can join a publication while an open transaction has written
//! to it. A walsender that decodes that transaction caches the table as unpublished, and drops all its later changes.
//! A table that joins is copied, and a copy's snapshot waits for such transactions. So a walsender that starts at the
//! snapshot decodes none of them, and the stream is opened again there.

use super::confirmer::Confirmer;
use super::ledgers::Ledgers;
use super::routes::Routes;
use super::stages::Stages;
use super::stream::Decoder;
use super::watcher::Watcher;
use super::{Halt, Pipeline};
use crate::event::Lsn;
use crate::source::connection::Connection;
use crate::source::replication::{Feedback, Stream};
use crate::source::slot::{Slot, end_walsender};
use crate::state::Landmark;

/// What an attempt streams.
pub struct Course<'a> {
    pub ledgers: &'a Ledgers,
    /// The last transaction before the ledgers' lowest position, if that is known.
    pub landmark: Option<Landmark>,
    pub replay_until: Option<Lsn>,
}

impl Pipeline<'_> {
    /// Returns `Ok` once the goal is reached. The open stream is left in `streaming`, for the last confirmation.
    pub(super) async fn follow(
        &self,
        mut connection: Connection,
        Course { ledgers, mut landmark, replay_until }: Course<'_>,
        watcher: &mut Watcher<'_>,
        (stages, confirmer): (&Stages, &Confirmer),
        streaming: &mut Option<(Stream, Feedback)>,
    ) -> Result<(), Halt> {
        let (source, settings) = (watcher.source, &self.config.source);
        let (start, goal) = (ledgers.lowest(), replay_until.or(self.goal.get()));
        let mut from = start;
        loop {
            let walsender = connection.pid;
            let opened = connection.stream(&settings.slot, &settings.publication, from).await?;
            let (stream, feedback) = streaming.insert(opened);
            if from == start {
                let doing = if replay_until.is_some() { "replaying" } else { "streaming" };
                tracing::info!("{doing} from {from}");
            }
            let snapshots = ledgers.snapshots().chain(replay_until).filter(|&lsn| lsn > from);
            let limit = snapshots.min().filter(|_| source.server.may_miss_joined_tables());
            let routes = Routes::new(watcher, ledgers);
            let decoder = Decoder::new(routes, stages, from, landmark.take(), goal).up_to(limit);
            tokio::select! {
                result = decoder.run(stream, settings.rescan) => result?,
                error = confirmer.keep_confirming(&source.sql, feedback) => return Err(error.into()),
            }
            let Some(limit) = limit.filter(|&limit| goal.is_none_or(|goal| limit < goal)) else {
                return Ok(());
            };

            *streaming = None;
            // Only to save time, and the role may not be allowed to: a walsender that lingers is waited for.
            let _ = end_walsender(&source.sql, walsender).await;
            Slot::read_idle(&source.sql, &settings.slot).await?;
            (connection, from) = (source.replication().await?, limit);
        }
    }
}
