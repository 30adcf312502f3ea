//! Keeps the history in step with the catalog while the pipeline runs.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::sleep;

use super::{Halt, Pipeline, Source};
use crate::diagnostic::{Failure, Result};
use crate::event::{Lsn, Oid};
use crate::policy::{History, Stale};
use crate::postgres::within_stall;
use crate::preflight::{self, may_be_a_truncate, may_go_unlogged, stale_warning};
use crate::source::{Survey, Visibility, publication};

const VISIBILITY_POLL: Duration = Duration::from_millis(5);

pub struct Watcher<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub source: &'a Source<'a>,
    pub survey: Survey,
    pub history: History,
}

impl Watcher<'_> {
    /// Reviews the catalog again. Halts if that finds an error, or a table to add or to take out.
    pub async fn rescan(&mut self) -> Result<(), Halt> {
        let (Pipeline { config, library, .. }, Source { sql, server, .. }) = (self.pipeline, self.source);
        let survey = Survey::take(sql, server, &config.source, &self.history).await?;
        if !survey.shows_the_same_as(&self.survey) {
            let inputs = self.source.inputs(library, &survey, Some(&self.history));
            let mut review = preflight::review(inputs);
            self.pipeline.show_review(self.source, &survey, &review);
            self.source.unpublish_broken(&survey).await?;
            let warnings = Failure::check(std::mem::take(&mut review.problems))?;
            let (name, slot) = (&config.source.publication, &config.source.slot);
            let changes =
                publication::changes(survey.publication.as_ref(), name, slot, &review.admitted(&survey));
            if !changes.is_empty() || streamed(&review.history) != streamed(&self.history) {
                tracing::info!("the set of tables changed");
                return Err(Halt::Restart);
            }
            self.pipeline.warn(warnings);
            if review.history != self.history {
                self.pipeline.save_history(&review.history)?;
                self.history = review.history;
            }
        }
        self.survey = survey;
        Ok(())
    }

    /// Makes sure that the history knows all that had happened to a table by the end of a transaction.
    pub async fn catch_up(&mut self, table: Oid, transaction: u32) -> Result<(), Halt> {
        if self.survey.visibility.sees(transaction) {
            return Ok(());
        }
        self.wait_until_visible(transaction).await?;
        if self.survey.still_holds_for(&self.source.sql, table).await? { Ok(()) } else { self.rescan().await }
    }

    async fn wait_until_visible(&self, transaction: u32) -> Result<()> {
        let wait = async {
            while !Visibility::now(&self.source.sql).await?.sees_streamed(transaction) {
                sleep(VISIBILITY_POLL).await;
            }
            Ok(())
        };
        within_stall("see a commit that waits for a synchronous standby", wait).await?
    }

    /// A truncate that is in the stream accounts for the new files of a table, where those are watched.
    pub async fn note_truncate(&mut self, table: Oid, transaction: u32) -> Result<(), Halt> {
        let is_watched = self.survey.table(table).is_some_and(|table| table.partitioned)
            || self.survey.table(table).is_some() && may_go_unlogged(&self.survey, table);
        if !is_watched {
            return Ok(());
        }
        if !self.survey.visibility.sees(transaction) {
            self.wait_until_visible(transaction).await?;
            self.rescan().await?;
        }
        let record = self.history.tables.iter_mut().find(|record| record.oid == table && record.is_active());
        if record.and_then(|record| record.stale.take_if(|stale| may_be_a_truncate(stale))).is_some() {
            self.pipeline.save_history(&self.history)?;
        }
        Ok(())
    }

    /// Warns of the tables that need a resync. Given how far the stream has `reached`, it holds back a warning that
    /// a truncate still to come may explain.
    pub fn report_stale(&self, reached: Option<Lsn>) {
        let is_settled = |stale: &Stale| {
            !may_be_a_truncate(stale) || reached.is_none_or(|reached| stale.noticed_at <= reached)
        };
        let settled =
            self.history.tables.iter().filter(|record| record.stale.as_ref().is_some_and(is_settled));
        self.pipeline.warn(settled.filter_map(stale_warning));
    }
}

fn streamed(history: &History) -> BTreeSet<(Oid, u64)> {
    history
        .tables
        .iter()
        .filter(|record| record.is_streamed())
        .map(|record| (record.oid, record.copy))
        .collect()
}
