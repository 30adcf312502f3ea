//! A prefix in S3. Files are written on this machine, and uploaded once they are whole.
//!
//! S3 has no locks. A hidden file that was read is replaced only if nobody else has replaced it since, so of two
//! writers the earlier one fails at its next commit.

mod temp_folder;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use temp_folder::TempFolder;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::failpoint::{self, Point};

use super::{Move, Store};
use crate::aws::Client;
use crate::settings::{BucketSettings, FileSettings};

/// Of an upload. Two at a time are in memory.
const PART_BYTES: u64 = 8 << 20;
const UPLOADS_AT_ONCE: usize = 2;
const FOLDERS_AT_ONCE: usize = 8;

pub struct Bucket {
    client: Client,
    prefix: String,
    hidden: String,
    temp_folder: Option<TempFolder>,
    /// For each hidden file that was read, the condition under which it may be replaced.
    conditions: HashMap<String, PutMode>,
}

impl Bucket {
    pub fn new(settings: &FileSettings, bucket: &BucketSettings) -> Result<Self> {
        Ok(Self {
            client: Client::new(&settings.path.to_string_lossy(), &bucket.name, &bucket.aws)?,
            prefix: bucket.prefix.clone(),
            hidden: settings.hidden_folder.clone(),
            temp_folder: None,
            conditions: HashMap::new(),
        })
    }

    fn key(&self, parts: &[&str]) -> io::Result<Key> {
        let parts: Vec<_> =
            [&*self.prefix].iter().chain(parts).filter(|it| !it.is_empty()).copied().collect();
        Key::parse(parts.join("/")).map_err(io::Error::other)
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

    async fn upload(&self, name: &str) -> io::Result<()> {
        let (s3, key) = (&self.client.s3, self.key(&[&self.hidden, name])?);
        let path = self.temp_folder.as_ref().ok_or(io::ErrorKind::NotFound)?.path().join(name);
        let file = File::open(&path)?;
        let next_part = || {
            let mut part = Vec::new();
            (&file).take(PART_BYTES).read_to_end(&mut part).map(|_| part)
        };
        let length = file.metadata()?.len();
        if length <= PART_BYTES {
            s3.put(&key, next_part()?.into()).await?;
        } else {
            let mut upload = s3.put_multipart(&key).await?;
            let sent = async {
                for _ in 0..length.div_ceil(PART_BYTES) {
                    upload.put_part(next_part()?.into()).await?;
                }
                io::Result::Ok(upload.complete().await?)
            };
            if let Err(error) = sent.await {
                let _ = upload.abort().await;
                return Err(error);
            }
        }
        fs::remove_file(path)
    }

    async fn publish_in_order(&self, moves: Vec<&Move>) -> io::Result<()> {
        let s3 = &self.client.s3;
        for file in moves {
            let (from, to) =
                (self.key(&[&self.hidden, &file.hidden])?, self.key(&[&file.folder, &file.name])?);
            if let Err(error) = s3.copy(&from, &to).await {
                // Servers differ in what they answer for a missing original, which was moved before.
                let original = match s3.head(&from).await {
                    Err(Error::NotFound { .. }) => continue,
                    original => original.ok(),
                };
                // The copy may have been made all the same, by a server that takes longer than anyone waits.
                let sizes = original.zip(s3.head(&to).await.ok());
                if sizes.is_none_or(|(original, copy)| original.size != copy.size) {
                    return Err(error.into());
                }
            }
            s3.delete(&from).await?;
            failpoint::reach(Point::FilePublished);
        }
        Ok(())
    }
}

impl Store for Bucket {
    fn check(&self) -> io::Result<()> {
        self.list_hidden().map(drop)
    }

    /// S3 has no folders, and tells what may be written only when it is tried.
    fn check_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn temp_folder(&mut self) -> io::Result<&Path> {
        let folder = self.temp_folder.take().map_or_else(TempFolder::new, Ok)?;
        Ok(self.temp_folder.insert(folder).path())
    }

    fn lock(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn read_hidden(&mut self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let (bytes, version) = self.read(&self.key(&[&self.hidden, name])?)?.unzip();
        self.conditions.insert(name.to_owned(), version.map_or(PutMode::Create, PutMode::Update));
        Ok(bytes)
    }

    fn save_hidden(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let (s3, key) = (&self.client.s3, self.key(&[&self.hidden, name])?);
        let mode = self.conditions.get(name).cloned().unwrap_or_default();
        let saved = self.client.run(async {
            let saved = match s3.put_opts(&key, bytes.to_vec().into(), mode.into()).await {
                Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => return Ok(None),
                // AWS_CONDITIONAL_PUT=disabled, for a server without conditions.
                Err(Error::NotImplemented { .. }) => s3.put(&key, bytes.to_vec().into()).await?,
                saved => saved?,
            };
            Ok(Some(UpdateVersion::from(saved)))
        })?;
        let version = match saved {
            Some(version) => version,
            // A request that is repeated after a lost answer is refused by its own work.
            None => self.read(&key)?.filter(|(found, _)| found == bytes).ok_or(io::ErrorKind::WouldBlock)?.1,
        };
        self.conditions.entry(name.to_owned()).and_modify(|mode| *mode = PutMode::Update(version));
        Ok(())
    }

    fn list_hidden(&self) -> io::Result<Vec<String>> {
        self.list(&self.hidden)
    }

    fn remove_hidden(&self, names: &[String]) -> io::Result<()> {
        self.remove(&self.hidden, names)
    }

    fn stage(&self, names: &[&str]) -> io::Result<()> {
        let uploads: Vec<_> = names.iter().map(|name| self.upload(name)).collect();
        self.client.run(stream::iter(uploads).buffer_unordered(UPLOADS_AT_ONCE).try_collect())
    }

    fn publish(&self, moves: &[Move]) -> io::Result<()> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        moves.iter().for_each(|file| by_folder.entry(&file.folder).or_default().push(file));
        let folders: Vec<_> = by_folder.into_values().map(|moves| self.publish_in_order(moves)).collect();
        self.client.run(stream::iter(folders).buffer_unordered(FOLDERS_AT_ONCE).try_collect())
    }

    fn folders(&self, parent: &str) -> io::Result<Vec<String>> {
        let root = self.key(&[parent])?;
        let found = self.client.run(async { Ok(self.client.s3.list_with_delimiter(Some(&root)).await?) })?;
        Ok(found.common_prefixes.iter().filter_map(Key::filename).map(str::to_owned).collect())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let folder = self.key(&[folder])?;
        let found =
            self.client.run(async { Ok(self.client.s3.list_with_delimiter(Some(&folder)).await?) })?;
        Ok(found.objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    fn read_start(&self, folder: &str, name: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let (s3, key) = (&self.client.s3, self.key(&[folder, name])?);
        self.client.run(async {
            let size = match s3.head(&key).await {
                Err(Error::NotFound { .. }) => 0,
                found => found?.size,
            };
            Ok(if size == 0 { Vec::new() } else { s3.get_range(&key, 0..size.min(bytes)).await?.into() })
        })
    }

    fn remove(&self, folder: &str, names: &[String]) -> io::Result<()> {
        let keys = names.iter().map(|name| self.key(&[folder, name])).collect::<io::Result<Vec<_>>>()?;
        self.client.run(async {
            let removed = self.client.s3.delete_stream(stream::iter(keys).map(Ok).boxed());
            Ok(removed.try_for_each(async |_| Ok(())).await?)
        })
    }

    fn diagnose(&self, error: &io::Error) -> Diagnostic {
        self.client.diagnose(error).unwrap_or_else(|| {
            Diagnostic::io(Code::SinkFailed, "write files in", &tempfile::env::temp_dir(), error)
        })
    }
}
