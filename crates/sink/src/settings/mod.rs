//! What a config can say about a sink.

mod aws;
mod file;
mod kafka;
mod kafka_login;
mod postgres;
mod topic;

use std::sync::Arc;

pub use aws::AwsSettings;
pub use file::{BucketSettings, FileSettings, HdfsSettings, TableFormat};
pub use kafka::{ExactlyOnce, FIXED_PROPERTIES, KafkaSettings, NewTopics, RegistrySettings};
pub use kafka_login::{MskSettings, OidcSettings, TokenLogin};
pub use postgres::{PostgresSettings, Remap};
pub use topic::TopicTemplate;
use walmask_core::diagnostic::Diagnostic;
use walmask_mask::Keyring;
use walmask_mask::watermark::{Watermark, WatermarkSettings};

use crate::feature::Feature;
use crate::format::options::MessageOptions;

#[derive(Clone)]
pub struct SinkSettings {
    pub name: String,
    pub kind: SinkKind,
    pub watermark: Option<Arc<WatermarkSettings>>,
    /// Whether it goes without a backfill when a partition is dropped or detached.
    pub keeps_dropped_partitions: bool,
}

#[derive(Clone)]
pub enum SinkKind {
    File(Box<FileSettings>),
    StandardOutput(MessageOptions),
    Kafka(Box<KafkaSettings>),
    Postgres(Box<PostgresSettings>),
}

impl SinkSettings {
    /// Its `type` in the config.
    pub fn type_name(&self) -> &'static str {
        match self.kind {
            SinkKind::File(_) | SinkKind::StandardOutput(_) => "file",
            SinkKind::Kafka(_) => "kafka",
            SinkKind::Postgres(_) => "postgres",
        }
    }

    /// Where its rows go, without any credentials. `None` if that takes a variable which is not set.
    pub fn destination(&self) -> Option<String> {
        let without_login = |address: &str| match address.split_once("://") {
            Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default()),
            None => address.to_owned(),
        };
        match &self.kind {
            SinkKind::File(file) => Some(without_login(&file.path.to_string_lossy())),
            SinkKind::StandardOutput(_) => Some("standard output".to_owned()),
            SinkKind::Postgres(target) => target.endpoint.as_ref().ok().map(|endpoint| endpoint.place()),
            SinkKind::Kafka(kafka) => {
                let brokers: Vec<_> = kafka.brokers().map(without_login).collect();
                let prefix = kafka.topic.prefix().filter(|_| kafka.topic.overridden().next().is_none());
                let prefix = prefix.map(|it| format!(" {it}*")).unwrap_or_default();
                (!brokers.is_empty()).then(|| format!("topics{prefix} on {}", brokers.join(", ")))
            }
        }
    }

    pub(crate) fn postgres(&self) -> Option<&PostgresSettings> {
        if let SinkKind::Postgres(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn file(&self) -> Option<&FileSettings> {
        if let SinkKind::File(settings) = &self.kind { Some(settings) } else { None }
    }

    pub(crate) fn kafka(&self) -> Option<&KafkaSettings> {
        if let SinkKind::Kafka(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn messages(&self) -> Option<&MessageOptions> {
        match &self.kind {
            SinkKind::File(file) => Some(&file.messages),
            SinkKind::StandardOutput(messages) => Some(messages),
            SinkKind::Kafka(kafka) => Some(&kafka.messages),
            SinkKind::Postgres(_) => None,
        }
    }

    /// Gives `None` for a sink that has none.
    pub fn watermark(&self, keyring: &Keyring) -> Option<Watermark> {
        self.watermark.clone().map(|settings| Watermark::new(keyring, settings))
    }

    /// What keeps the sink from opening. Only the commands that write to it are refused for this, so that `status`
    /// and `teardown` still work.
    pub fn deferred_problems(&self) -> impl Iterator<Item = Diagnostic> {
        let of_target = self.postgres().and_then(|target| target.endpoint.as_ref().err());
        let of_bucket = self.file().and_then(|file| file.bucket.as_ref()?.aws.options.as_ref().err());
        let of_kafka = self.kafka().into_iter().flat_map(KafkaSettings::deferred_problems);
        let missing = self.missing_features(Feature::is_built);
        missing.chain(of_target.into_iter().chain(of_bucket).chain(of_kafka).cloned())
    }

    /// An error for each Cargo feature that the sink needs and the build lacks.
    fn missing_features(&self, is_built: fn(Feature) -> bool) -> impl Iterator<Item = Diagnostic> {
        let is_parquet = |file: &FileSettings| matches!(file.table_format, Some(TableFormat::Parquet(_)));
        let needed = [
            self.kafka().is_some().then_some(Feature::Kafka),
            self.file().is_some_and(|file| file.bucket.is_some()).then_some(Feature::S3),
            self.file().is_some_and(|file| file.hdfs.is_some()).then_some(Feature::Hdfs),
            self.file().is_some_and(is_parquet).then_some(Feature::Parquet),
        ];
        needed.into_iter().flatten().filter(move |feature| !is_built(*feature)).map(|feature| {
            let problem = feature.missing();
            let message = format!("sink {}: {}", self.name, problem.message);
            problem.with_message(message)
        })
    }
}

/// What to do where a sink already has rows of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyMode {
    Fail,
    Append,
    Replace,
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use walmask_core::diagnostic::{Code, Place};

    use super::*;
    use crate::format::options::{Format, ParquetOptions};

    fn messages() -> MessageOptions {
        MessageOptions { format: Format::Json, tombstones: false, truncates: true, route_columns: Vec::new() }
    }

    fn file(bucket: Option<BucketSettings>, table_format: Option<TableFormat>) -> SinkKind {
        SinkKind::File(Box::new(FileSettings {
            path: "out".into(),
            bucket,
            hdfs: None,
            hidden_folder: ".walmask".to_owned(),
            roll_age: Duration::ZERO,
            roll_bytes: 1,
            has_date_folders: false,
            table_format,
            messages: messages(),
        }))
    }

    fn parquet_in_s3() -> SinkKind {
        let bucket = BucketSettings {
            name: "lake".to_owned(),
            prefix: String::new(),
            aws: AwsSettings { key: "s3", options: Ok(Vec::new()), instance_role: false },
        };
        file(Some(bucket), Some(TableFormat::Parquet(ParquetOptions { text_columns: Arc::default() })))
    }

    fn kafka() -> SinkKind {
        SinkKind::Kafka(Box::new(KafkaSettings {
            name: "out".to_owned(),
            place: Place::default(),
            properties: Ok(<_>::default()),
            token_login: Ok(None),
            topic: TopicTemplate::default(),
            messages: messages(),
            new_topics: NewTopics { partitions: None, replication: None, cleanup_policy: None },
            exactly_once: None,
            allows_key_collisions: false,
            registry: None,
        }))
    }

    #[track_caller]
    fn assert_lacks(kind: SinkKind, is_built: fn(Feature) -> bool, features: &[&str]) {
        let sink =
            SinkSettings { name: "out".to_owned(), kind, watermark: None, keeps_dropped_partitions: false };
        let problems: Vec<_> = sink.missing_features(is_built).collect();
        assert_eq!(problems.len(), features.len(), "{problems:?}");
        for (problem, feature) in problems.iter().zip(features) {
            assert!(problem.is_error() && problem.code == Code::BadValue, "{problem}");
            assert!(problem.message.starts_with("sink out: "), "{problem}");
            assert!(problem.message.contains(&format!("the `{feature}` feature")), "{problem}");
            assert!(problem.remedy.ends_with(&format!("--features {feature}`")), "{problem}");
        }
    }

    #[test]
    fn a_sink_is_refused_for_each_feature_that_it_needs_and_the_build_lacks() {
        assert_lacks(kafka(), |_| false, &["kafka"]);
        assert_lacks(parquet_in_s3(), |_| false, &["s3", "parquet"]);
        assert_lacks(parquet_in_s3(), |feature| matches!(feature, Feature::S3), &["parquet"]);
        assert_lacks(parquet_in_s3(), |feature| matches!(feature, Feature::Parquet), &["s3"]);
    }

    #[test]
    fn a_sink_is_not_refused_for_a_feature_that_it_does_not_need() {
        assert_lacks(file(None, None), |_| false, &[]);
        assert_lacks(SinkKind::StandardOutput(messages()), |_| false, &[]);
        assert_lacks(kafka(), |feature| matches!(feature, Feature::Kafka), &[]);
    }
}
