//! Where a file sink's files are kept: the tables' folders, and a hidden one for its own work.

mod disk;
mod interface;
#[cfg(any(feature = "s3", feature = "hdfs"))]
mod remote;

pub use interface::{Move, Store};
use walmask_core::diagnostic::Result;

use crate::settings::FileSettings;

pub fn open(settings: &FileSettings) -> Result<Box<dyn Store>> {
    match (&settings.bucket, &settings.hdfs) {
        #[cfg(feature = "s3")]
        (Some(bucket), _) => {
            let s3 = remote::s3::S3::new(&settings.path.to_string_lossy(), bucket)?;
            Ok(Box::new(remote::Remote::new(s3, &bucket.prefix, settings)))
        }
        #[cfg(not(feature = "s3"))]
        (Some(_), _) => Err(crate::feature::Feature::S3.missing()),
        #[cfg(feature = "hdfs")]
        (_, Some(place)) => {
            let hdfs = remote::hdfs::Hdfs::new(&settings.path.to_string_lossy(), place)?;
            Ok(Box::new(remote::Remote::new(hdfs, &place.folder, settings)))
        }
        #[cfg(not(feature = "hdfs"))]
        (_, Some(_)) => Err(crate::feature::Feature::Hdfs.missing()),
        (None, None) => Ok(Box::new(disk::Disk::new(settings))),
    }
}
