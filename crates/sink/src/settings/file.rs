//! The settings of a file sink, on a disk, in S3 or in HDFS.

use std::path::PathBuf;
use std::time::Duration;

use super::AwsSettings;
use crate::format::options::{CsvOptions, MessageOptions, ParquetOptions};

#[derive(Clone)]
pub struct FileSettings {
    /// A folder, or the URL of `bucket` or `hdfs`.
    pub path: PathBuf,
    pub bucket: Option<BucketSettings>,
    pub hdfs: Option<HdfsSettings>,
    /// Under `path`, for the manifest and unfinished files.
    pub hidden_folder: String,
    pub roll_age: Duration,
    pub roll_bytes: u64,
    /// `None` for a message a line.
    pub table_format: Option<TableFormat>,
    pub messages: MessageOptions,
}

impl FileSettings {
    /// Whether files are uploaded, and not written in place.
    pub fn is_remote(&self) -> bool {
        self.bucket.is_some() || self.hdfs.is_some()
    }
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

#[derive(Clone)]
pub struct HdfsSettings {
    /// `host:port` of a NameNode, a name service, or nothing for `fs.defaultFS`.
    pub authority: String,
    /// Without a slash at either end.
    pub folder: String,
}
