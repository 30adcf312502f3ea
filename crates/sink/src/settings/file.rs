//! The settings of a file sink, on a disk or in S3.

use std::path::PathBuf;
use std::time::Duration;

use super::AwsSettings;
use crate::format::options::{CsvOptions, MessageOptions, ParquetOptions};

#[derive(Clone)]
pub struct FileSettings {
    /// A folder, or the URL of `bucket`.
    pub path: PathBuf,
    pub bucket: Option<BucketSettings>,
    /// Under `path`, for the manifest and unfinished files.
    pub hidden_folder: String,
    pub roll_age: Duration,
    pub roll_bytes: u64,
    /// `None` for a message a line.
    pub table_format: Option<TableFormat>,
    pub messages: MessageOptions,
}

#[derive(Clone)]
pub enum TableFormat {
    Csv(CsvOptions),
    Parquet(ParquetOptions),
}

#[derive(Clone)]
pub struct BucketSettings {
    pub name: String,
    pub prefix: String,
    pub aws: AwsSettings,
}
