//! Asks a sink's schema registry about tables, without its brokers and without registering anything.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Relation;

use super::schemas::{Schemas, TableSchema};
use crate::format::message::Codec;
use crate::settings::KafkaSettings;

/// Each subject of these tables, with the schema that it needs.
pub async fn texts(
    settings: &KafkaSettings,
    database: &str,
    relations: &[Arc<Relation>],
) -> Result<Vec<(String, String)>> {
    ask_for_each(settings, database, relations, Schemas::texts).await
}

/// The schemas of these tables that the registry would refuse, or lacks.
pub async fn problems(
    settings: &KafkaSettings,
    database: &str,
    relations: &[Arc<Relation>],
) -> Vec<Diagnostic> {
    let ask = |schemas: &mut Schemas, table: TableSchema<'_>| match schemas.problems(table) {
        Err(problem) if problem.table.is_some() => Ok(vec![problem]),
        answer => answer,
    };
    let problems =
        ask_for_each(settings, database, relations, ask).await.unwrap_or_else(|problem| vec![problem]);
    problems
        .into_iter()
        .map(|it| super::in_sink(&settings.name, it).at(&settings.place).of_sink(&settings.name))
        .collect()
}

async fn ask_for_each<T: Send + 'static>(
    settings: &KafkaSettings,
    database: &str,
    relations: &[Arc<Relation>],
    ask: fn(&mut Schemas, TableSchema<'_>) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let (settings, database, relations) = (settings.clone(), database.to_owned(), relations.to_vec());
    let asked = tokio::task::spawn_blocking(move || {
        let Some(mut schemas) = Schemas::new(&settings)? else { return Ok(Vec::new()) };
        schemas.greet()?;
        let mut answers = Vec::new();
        for relation in relations.iter().filter(|relation| !relation.fields.is_empty()) {
            // Preflight reports a table that has no codec, or no topic.
            let codec = Codec::new(&database, relation, &settings.messages).ok();
            let has_topic = settings.topic.name(&relation.name, std::iter::repeat("_")).is_some();
            if let Some(plain) = codec.as_ref().and_then(Codec::serializers).filter(|_| has_topic) {
                let label = &settings.topic.label(&relation.name);
                answers.extend(ask(&mut schemas, TableSchema { relation, plain, label })?);
            }
        }
        Ok(answers)
    });
    asked
        .await
        .map_err(|_| Diagnostic::error(Code::Internal, "the registry's client crashed", "run it again"))?
}
