//! What a sink would give its schema registry, and what the registry would say to that.

#![cfg_attr(not(feature = "kafka"), allow(unused_variables))]

use std::sync::Arc;

use serde_json::Value;
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::Relation;

use crate::settings::{KafkaSettings, SinkSettings};

impl SinkSettings {
    pub fn uses_registry(&self) -> bool {
        self.with_registry().is_some()
    }

    fn with_registry(&self) -> Option<&KafkaSettings> {
        self.kafka().filter(|kafka| kafka.messages.format.schema_type().is_some())
    }

    /// For these tables of a database, each subject with its schema as a registry takes it.
    pub async fn subjects(&self, database: &str, relations: &[Arc<Relation>]) -> Result<Vec<Value>> {
        match self.with_registry() {
            None => Ok(Vec::new()),
            #[cfg(not(feature = "kafka"))]
            Some(_) => Err(crate::feature::Feature::Kafka.missing()),
            #[cfg(feature = "kafka")]
            Some(kafka) => {
                let schema_type = kafka.messages.format.schema_type();
                let line = |(subject, schema): (String, String)| serde_json::json!({"sink": self.name, "subject": subject, "schemaType": schema_type, "schema": schema});
                Ok(crate::kafka::preview::texts(kafka, database, relations)
                    .await?
                    .into_iter()
                    .map(line)
                    .collect())
            }
        }
    }

    /// The schemas of these tables that the registry would refuse, or lacks. It registers nothing.
    pub async fn schema_problems(&self, database: &str, relations: &[Arc<Relation>]) -> Vec<Diagnostic> {
        #[cfg(feature = "kafka")]
        if let Some(kafka) = self.with_registry() {
            return crate::kafka::preview::problems(kafka, database, relations).await;
        }
        Vec::new()
    }
}
