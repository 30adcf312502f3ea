//! S3, which has neither locks nor renames.
//!
//! A hidden file that was read is replaced only if nobody else has replaced it since, so of two writers the earlier
//! one fails at its next commit.

use std::collections::HashMap;
use std::io;

use object_store::path::Path as Key;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use walmask_core::diagnostic::{Diagnostic, Result};

use super::service::Service;
use crate::aws::Client;
use crate::settings::BucketSettings;

pub struct S3 {
    client: Client,
    /// For each hidden file that was read, the condition under which it may be replaced.
    conditions: HashMap<Key, PutMode>,
}

impl S3 {
    pub fn new(url: &str, bucket: &BucketSettings) -> Result<Self> {
        Ok(Self { client: Client::new(url, &bucket.name, &bucket.aws)?, conditions: HashMap::new() })
    }

    fn read(&self, key: &Key) -> io::Result<Option<(Vec<u8>, UpdateVersion)>> {
        self.client.run(async {
            let found = match self.client.s3.get(key).await {
                Err(Error::NotFound { .. }) => return Ok(None),
                found => found?,
            };
            let version =
                UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok(Some((found.bytes().await?.into(), version)))
        })
    }
}

impl Service for S3 {
    fn objects(&self) -> &impl ObjectStore {
        &self.client.s3
    }

    fn run<T: Send>(&self, work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
        self.client.run(work)
    }

    /// The transport has the time limits.
    async fn request<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send,
    ) -> object_store::Result<T> {
        request.await
    }

    /// S3 has no folders, and tells what may be written only when it is tried.
    fn check_writable(&self, _: &Key) -> io::Result<()> {
        Ok(())
    }

    fn take_over(&mut self, _: &Key) -> io::Result<()> {
        Ok(())
    }

    fn check_still_writer(&self) -> io::Result<()> {
        Ok(())
    }

    fn read_hidden(&mut self, key: &Key) -> io::Result<Option<Vec<u8>>> {
        let (bytes, version) = self.read(key)?.unzip();
        self.conditions.insert(key.clone(), version.map_or(PutMode::Create, PutMode::Update));
        Ok(bytes)
    }

    fn save_hidden(&mut self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        let (s3, mode) = (&self.client.s3, self.conditions.get(key).cloned().unwrap_or_default());
        let saved = self.client.run(async {
            let saved = match s3.put_opts(key, bytes.to_vec().into(), mode.into()).await {
                Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => return Ok(None),
                // AWS_CONDITIONAL_PUT=disabled, for a server without conditions.
                Err(Error::NotImplemented { .. }) => s3.put(key, bytes.to_vec().into()).await?,
                saved => saved?,
            };
            Ok(Some(UpdateVersion::from(saved)))
        })?;
        let version = match saved {
            Some(version) => version,
            // A request that is repeated after a lost answer is refused by its own work.
            None => self.read(key)?.filter(|(found, _)| found == bytes).ok_or(io::ErrorKind::WouldBlock)?.1,
        };
        self.conditions.entry(key.clone()).and_modify(|mode| *mode = PutMode::Update(version));
        Ok(())
    }

    async fn move_file(&self, from: &Key, to: &Key) -> io::Result<bool> {
        let s3 = &self.client.s3;
        if let Err(error) = s3.copy(from, to).await {
            // Servers differ in what they answer for a missing original.
            let original = match s3.head(from).await {
                Err(Error::NotFound { .. }) => return Ok(false),
                original => original.ok(),
            };
            // The copy may have been made all the same, by a server that takes longer than anyone waits.
            let sizes = original.zip(s3.head(to).await.ok());
            if sizes.is_none_or(|(original, copy)| original.size != copy.size) {
                return Err(error.into());
            }
        }
        Ok(s3.delete(from).await.map(|()| true)?)
    }

    fn diagnose(&self, error: &io::Error) -> Option<Diagnostic> {
        self.client.diagnose(error)
    }
}
