//! Kafka, at least once. A commit waits for every delivery report, and only then saves the ledger.

mod client;
mod errors;
mod format_record;
mod producer;
mod publisher;
mod registry;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use format_record::FormatRecord;
use publisher::Publisher;

use super::saved_ledger::SavedLedger;
use super::{Feed, Haste, Ledger, Portion, Role, Sink, compose_in_order};
use crate::config::KafkaSettings;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::{Origin, Relation};
use crate::format::message::Composer;

/// Messages leave at once. This is how often their reports are awaited and the ledger is synced.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

pub struct KafkaSink {
    name: String,
    composer: Composer,
    publisher: Publisher,
    ledger: Option<SavedLedger>,
    format: FormatRecord,
}

/// Finds what would keep the sink from opening, changes nothing, and gives what it holds.
pub async fn check(settings: &KafkaSettings, feed: Feed<'_>) -> Result<Ledger> {
    FormatRecord::check(settings, feed.state_dir)?;
    saved_ledger(settings, feed).await?.load()
}

pub async fn saved_ledger(settings: &KafkaSettings, feed: Feed<'_>) -> Result<SavedLedger> {
    Ok(connect(settings, feed, drop).await?.1)
}

/// librdkafka blocks, also as a client is dropped.
async fn connect<T: Send + 'static>(
    settings: &KafkaSettings,
    feed: Feed<'_>,
    then: fn(Publisher) -> T,
) -> Result<(T, SavedLedger)> {
    let (own, state_dir) = (settings.clone(), feed.state_dir.to_owned());
    let connected = tokio::task::spawn_blocking(move || -> Result<_> {
        let publisher = Publisher::connect(own)?;
        let saved = publisher.saved_ledger(&state_dir)?;
        Ok((then(publisher), saved))
    })
    .await;
    let crashed = |_| Diagnostic::error(Code::Internal, "it did not open", "run it again");
    connected
        .map_err(crashed)
        .flatten()
        .map_err(|problem| of_sink(&settings.name, problem).at(&settings.place))
}

fn of_sink(name: &str, problem: Diagnostic) -> Diagnostic {
    let message = format!("sink {name}: {}", problem.message);
    problem.with_message(message)
}

impl KafkaSink {
    pub async fn open(settings: &KafkaSettings, feed: Feed<'_>) -> Result<(Self, SavedLedger)> {
        let format = FormatRecord::check(settings, feed.state_dir)?;
        let (publisher, saved) = connect(settings, feed, |publisher| publisher).await?;
        let sink = Self {
            name: settings.name.clone(),
            format,
            composer: Composer::new(feed.database, &settings.messages),
            publisher,
            ledger: Some(saved.clone()),
        };
        Ok((sink, saved))
    }

    /// For `copy`, which saves a ledger only at its end.
    pub fn unrecorded(mut self, role: Role) -> Result<Self> {
        match role {
            Role::Alone => {}
            Role::Leader { .. } => self.format.save()?,
            Role::Shard(_) => self.format.leave_to_leader(),
        }
        Ok(Self { ledger: None, ..self })
    }

    fn run(&mut self, work: impl FnOnce(&mut Composer, &mut Publisher) -> Result<()>) -> Result<()> {
        work(&mut self.composer, &mut self.publisher).map_err(|problem| {
            // What came before a message that stops the run still goes out.
            if !problem.code.is_transient() {
                let _ = self.publisher.flush();
            }
            of_sink(&self.name, problem)
        })
    }
}

impl Sink for KafkaSink {
    fn expect_copies(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        self.composer.expect_copies(relations.len());
        self.run(|_, publisher| publisher.create_topics(relations))
    }

    fn reset(&mut self, relation: &Relation, origin: Origin, ledger: &Ledger, known: bool) -> Result<()> {
        // Sent rows cannot be taken back, so the next run must know that some may be out.
        self.commit(ledger)?;
        self.run(
            |composer, publisher| if known { composer.reset(relation, origin, publisher) } else { Ok(()) },
        )
    }

    fn end_copy(&mut self) -> Result<()> {
        self.run(Composer::end_copy)
    }

    fn write(&mut self, portions: &[Portion<'_>]) -> Result<()> {
        self.run(|composer, publisher| compose_in_order(composer, portions, publisher))?;
        if portions.is_empty() { Ok(()) } else { self.format.save() }
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        self.run(|_, publisher| publisher.flush())?;
        self.ledger.iter().try_for_each(|saved| saved.save(&ledger.with_unfinished(self.composer.held())))
    }

    fn patience(&self) -> Duration {
        COMMIT_INTERVAL
    }

    fn hasten(&mut self) -> Result<Haste> {
        self.run(|_, publisher| publisher.flush()).map(|()| Haste::Delivered)
    }
}
