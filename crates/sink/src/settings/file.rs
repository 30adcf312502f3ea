//! The settings of a file sink, on a disk, in S3 or in HDFS.

use std::path::PathBuf;
use std::time::Duration;

use super::AwsSettings;
use crate::format::options::{CsvOptions, Format, MessageOptions, ParquetOptions};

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
    pub has_date_folders: bool,
    /// `None` for a message a line.
    pub table_format: Option<TableFormat>,
    pub messages: MessageOptions,
}

impl FileSettings {
    /// Whether files are uploaded, and not written in place.
    pub fn is_remote(&self) -> bool {
        self.bucket.is_some() || self.hdfs.is_some()
    }

    /// The setting under which its files do not tell a table's current rows, and why.
    pub(crate) fn obstacle_to_views(&self) -> Option<&'static str> {
        match (&self.table_format, &self.messages.format) {
            (Some(TableFormat::Csv(csv)), _) if csv.spreadsheet => {
                Some("spreadsheet = true, which changes values")
            }
            (_, Format::Debezium(_)) => {
                Some("format = \"debezium\", whose events have a placeholder for each unchanged TOAST value")
            }
            _ => {
                (!self.messages.truncates).then_some("truncates = false, so nothing says when rows are void")
            }
        }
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
