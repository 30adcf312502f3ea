//! The Cargo features that a build may lack.

use walmask_core::diagnostic::{Code, Diagnostic};

#[derive(Clone, Copy)]
pub(crate) enum Feature {
    Kafka,
    S3,
    Hdfs,
    Parquet,
}

impl Feature {
    pub fn is_built(self) -> bool {
        match self {
            Self::Kafka => cfg!(feature = "kafka"),
            Self::S3 => cfg!(feature = "s3"),
            Self::Hdfs => cfg!(feature = "hdfs"),
            Self::Parquet => cfg!(feature = "parquet"),
        }
    }

    /// The error for a sink that needs the feature in a build without it.
    pub fn missing(self) -> Diagnostic {
        let (name, setting) = match self {
            Self::Kafka => ("kafka", "type = \"kafka\""),
            Self::S3 => ("s3", "a `path` in S3"),
            Self::Hdfs => ("hdfs", "a `path` in HDFS"),
            Self::Parquet => ("parquet", "format = \"parquet\""),
        };
        Diagnostic::error(
            Code::BadValue,
            format!("{setting} needs the `{name}` feature, and this walmask was built without it"),
            format!("in walmask's source folder, run `cargo install --locked --path . --features {name}`"),
        )
    }
}
