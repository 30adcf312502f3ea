//! The transforms that move messages to other topics.

use super::{Chain, Transform};
use crate::import::routing::{Predicate, Router, Target, TopicPattern};

/// `settings` are the names of its pattern and of its replacement.
pub(super) fn route(transform: &mut Transform<'_>, chain: &mut Chain, settings: [&str; 2]) {
    let [pattern, replacement] = settings.map(|setting| transform.take(setting));
    let is_known = !chain.has_unknown_topics && !transform.routing.reads_a_column();
    let pattern = pattern.filter(|_| is_known).and_then(|it| TopicPattern::new(&it));
    let target = pattern.zip(replacement).and_then(|(pattern, text)| Target::rewritten(pattern, &text));
    match (target, transform.predicate(chain)) {
        (Some(target), Ok(predicate)) => push_router(transform, chain, predicate, target),
        _ => skip_router(transform, chain, "set `topic` and `topics` to match"),
    }
}

pub(super) fn route_logical_table(transform: &mut Transform<'_>, chain: &mut Chain) {
    let marks_keys = transform.connector.flag(&transform.own("key.enforce.uniqueness")).unwrap_or(true);
    route(transform, chain, ["topic.regex", "topic.replacement"]);
    transform.discard();
    let (what, remedy) = match marks_keys {
        true => (
            "adds the table's name to keys and renames schemas, which walmask does not",
            "check the consumers, and compact a topic only if its tables' keys cannot meet",
        ),
        false => ("renames schemas, which walmask does not", "check the consumers that read a schema's name"),
    };
    transform.connector.note(&transform.key, what, remedy);
}

pub(super) fn refuse_outbox(transform: &mut Transform<'_>) {
    transform.discard();
    let remedy = "keep this connector for the outbox table alone. For its other tables, import a copy without \
         the transform and the outbox table, with its own `slot.name` and `publication.name`. To send the \
         outbox's rows with walmask instead, see \"An outbox\" on the manual's page \"Moving from Debezium\"";
    let what = "is the outbox router, which makes a message of a row's payload, while walmask sends rows";
    transform.connector.fail(&transform.key, what, remedy);
}

pub(super) fn push_router(
    transform: &mut Transform<'_>,
    chain: &mut Chain,
    predicate: Option<Predicate>,
    target: Target,
) {
    transform.routing.push(Router { key: transform.key.clone(), predicate, target });
    chain.is_rerouted = true;
}

pub(super) fn skip_router(transform: &mut Transform<'_>, chain: &mut Chain, remedy: &str) {
    transform.discard();
    transform.connector.skip(&transform.key, remedy);
    chain.has_unknown_topics = true;
}
