use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::sleep;

use super::internal;
use super::progress::Progress;
use crate::diagnostic::{Diagnostic, Result};
use crate::event::Lsn;
use crate::failpoint::{self, Point, Timer};
use crate::postgres::Sql;
use crate::source::replication::Feedback;
use crate::state::{Anchor, StateDir};

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);

/// Tells Postgres how far every sink has come.
#[derive(Clone)]
pub struct Confirmer {
    state: StateDir,
    /// As it is on disk. The lock also keeps a save that was cancelled from racing the next one.
    saved: Arc<Mutex<Anchor>>,
    progress: Progress,
}

impl Confirmer {
    pub fn new(state: &StateDir, saved: Anchor, progress: Progress) -> Self {
        Self { state: state.clone(), saved: Arc::new(Mutex::new(saved)), progress }
    }

    /// Gives the place that may be confirmed. It is saved first, so a slot that is further on was moved by another.
    pub async fn save(&self) -> Result<Lsn> {
        let Self { state, saved, progress } = self.clone();
        let save = move || {
            let mut saved = saved.lock().unwrap_or_else(PoisonError::into_inner);
            let (held, landmark) = progress.lowest();
            let landmark = if Some(held) > saved.confirmed { landmark } else { saved.landmark };
            let mappings = saved.mappings.map(|mark| mark.or_later(&state));
            let anchor =
                Anchor { confirmed: saved.confirmed.max(Some(held)), landmark, mappings, ..saved.clone() };
            if anchor != *saved {
                state.save(&anchor)?;
                *saved = anchor;
                failpoint::reach(Point::PositionSaved);
            }
            Ok(saved.confirmed.unwrap_or(held))
        };
        tokio::task::spawn_blocking(save).await.map_err(|_| internal("saving the position failed"))?
    }

    pub async fn keep_confirming(&self, sql: &Sql, feedback: &mut Feedback) -> Diagnostic {
        loop {
            if let Err(error) = async { feedback.confirm(sql, self.save().await?).await }.await {
                return error;
            }
            failpoint::reach(Point::Confirmed);
            sleep(failpoint::shorten(Timer::Pace, CONFIRM_INTERVAL)).await;
        }
    }
}
