//! Asks the sinks what they hold, and joins that with what the run says of them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::timeout;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Lsn;
use walmask_engine::config::Config;
use walmask_engine::observe::activity::{Activity, SinkHealth, SinkState};
use walmask_postgres::source::slot::Slot;
use walmask_sink::{SinkCheckpoint, SinkContext};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// For a sink that the run has set aside.
const SHORT_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct AskedSink<'a> {
    pub name: &'a str,
    /// `None` if it holds nothing from this slot.
    pub checkpoint: Result<Option<SinkCheckpoint>>,
    /// `None` unless walmask is running.
    pub health: Option<&'a SinkHealth>,
    /// For a replica that answers, what its schema goes without, and why.
    pub left_out: Option<BTreeMap<String, String>>,
}

#[derive(Serialize)]
pub struct SinkReport {
    /// `None` unless walmask is running.
    pub state: Option<SinkState>,
    /// In seconds since 1970.
    pub since: Option<i64>,
    pub cause: Option<Diagnostic>,
    /// Whether its checkpoint could be read just now.
    pub answers: bool,
    pub lag_bytes: Option<u64>,
    /// For a replica, how many of the source's objects it goes without, and each with why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out_objects: BTreeMap<String, String>,
}

/// Asks all at once. `activity` is that of a run that is going on, and `epoch` that of the slot.
pub async fn ask<'a>(
    config: &'a Config,
    context: SinkContext<'_>,
    epoch: Option<&str>,
    activity: Option<&'a Activity>,
) -> Vec<AskedSink<'a>> {
    let asked = config.sinks.iter().map(|settings| async move {
        let (name, health) = (&*settings.name, activity.and_then(|it| it.sinks.get(&settings.name)));
        let is_set_aside = health.is_some_and(|it| it.state == SinkState::SetAside);
        let limit = if is_set_aside { SHORT_ANSWER_TIMEOUT } else { ANSWER_TIMEOUT };
        let answer = timeout(limit, walmask_sink::read_checkpoint(settings, context)).await;
        let checkpoint = answer.unwrap_or_else(|_| {
            let message =
                format!("cannot read the checkpoint of sink {name}: no answer in {} s", limit.as_secs());
            Err(Diagnostic::error(
                Code::Stalled,
                message,
                "check its server or disk, its locks and the network",
            ))
        });
        let checkpoint = checkpoint.map(|it| (Some(&*it.epoch) == epoch).then_some(it));
        let left_out = match &checkpoint {
            Ok(_) => timeout(limit, walmask_sink::read_left_out(settings, context))
                .await
                .ok()
                .and_then(|it| it.ok()?),
            Err(_) => None,
        };
        AskedSink { name, checkpoint, health, left_out }
    });
    join_all(asked).await
}

impl AskedSink<'_> {
    pub fn holding(&self) -> Option<&SinkCheckpoint> {
        self.checkpoint.as_ref().ok()?.as_ref()
    }

    /// Whether the run that is going on knows which tables it lacks.
    pub fn is_followed(&self) -> bool {
        self.health.is_some_and(|it| it.has_opened)
    }

    pub fn report(&self, slot: Option<&Slot>) -> SinkReport {
        let held = self.holding().map(|it| it.held_position().lsn).or(self.health.and_then(|it| it.held));
        let lag = |(slot, held): (&Slot, Lsn)| {
            Some((slot.confirmed?.0 + slot.lag_bytes as u64).saturating_sub(held.0))
        };
        SinkReport {
            state: self.health.map(|it| it.state),
            since: self.health.map(|it| it.since),
            cause: self.health.and_then(|it| it.cause.clone()),
            answers: self.checkpoint.is_ok(),
            lag_bytes: slot.zip(held).and_then(lag),
            left_out: self.left_out.as_ref().map(BTreeMap::len),
            left_out_objects: self.left_out.clone().unwrap_or_default(),
        }
    }
}
