//! A folder in S3 or HDFS. Files are written on this machine, and uploaded once they are whole.

#[cfg(feature = "hdfs")]
pub mod hdfs;
#[cfg(feature = "s3")]
pub mod s3;
mod service;
mod temp_folder;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{Error, ListResult, ObjectStore, ObjectStoreExt};
use service::{Service, repeat_upload};
use temp_folder::TempFolder;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_io::failpoint::{self, Point};

use super::{Move, Store};
use crate::settings::FileSettings;

/// Of an upload. Two at a time are in memory.
const PART_BYTES: u64 = 8 << 20;
const UPLOADS_AT_ONCE: usize = 2;
/// A commit of many tables has mostly small files, whose time is that of a request. As many take no more memory.
const SMALL_UPLOADS_AT_ONCE: usize = 16;
const SMALL_BYTES: u64 = 1 << 20;
const FOLDERS_AT_ONCE: usize = 8;

pub struct Remote<S> {
    service: S,
    prefix: String,
    hidden: String,
    temp_folder: Option<TempFolder>,
}

impl<S: Service> Remote<S> {
    pub fn new(service: S, prefix: &str, settings: &FileSettings) -> Self {
        Self { service, prefix: prefix.to_owned(), hidden: settings.hidden_folder.clone(), temp_folder: None }
    }

    fn key(&self, parts: &[&str]) -> io::Result<Key> {
        let parts: Vec<_> =
            [&*self.prefix].iter().chain(parts).filter(|it| !it.is_empty()).copied().collect();
        Key::parse(parts.join("/")).map_err(io::Error::other)
    }

    fn entries(&self, folder: &str) -> io::Result<ListResult> {
        let (service, folder) = (&self.service, self.key(&[folder])?);
        service
            .run(async { Ok(service.request(service.objects().list_with_delimiter(Some(&folder))).await?) })
    }

    async fn upload(&self, name: &str) -> io::Result<()> {
        let key = self.key(&[&self.hidden, name])?;
        let path = self.temp_folder.as_ref().ok_or(io::ErrorKind::NotFound)?.path().join(name);
        repeat_upload(&self.service, &key, || self.send(&path, &key)).await?;
        fs::remove_file(path)
    }

    async fn send(&self, path: &Path, key: &Key) -> io::Result<()> {
        let (service, file) = (&self.service, File::open(path)?);
        let next_part = || {
            let mut part = Vec::new();
            (&file).take(PART_BYTES).read_to_end(&mut part).map(|_| part)
        };
        let length = file.metadata()?.len();
        if length <= PART_BYTES {
            service.request(service.objects().put(key, next_part()?.into())).await?;
        } else {
            let mut upload = service.request(service.objects().put_multipart(key)).await?;
            let sent = async {
                for _ in 0..length.div_ceil(PART_BYTES) {
                    service.request(upload.put_part(next_part()?.into())).await?;
                    failpoint::reach(Point::Uploading);
                }
                io::Result::Ok(service.request(upload.complete()).await?)
            };
            if let Err(error) = sent.await {
                let _ = service.request(upload.abort()).await;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn publish_in_order(&self, moves: Vec<&Move>) -> io::Result<()> {
        for file in moves {
            let (from, to) =
                (self.key(&[&self.hidden, &file.hidden])?, self.key(&[&file.folder, &file.name])?);
            if self.service.move_file(&from, &to).await? {
                failpoint::reach(Point::FilePublished);
            }
        }
        Ok(())
    }
}

impl<S: Service> Store for Remote<S> {
    fn check(&self) -> io::Result<()> {
        self.list_hidden()?;
        self.check_folder("").and_then(|()| self.check_folder(&self.hidden))
    }

    fn check_folder(&self, folder: &str) -> io::Result<()> {
        self.service.check_writable(&self.key(&[folder])?)
    }

    fn temp_folder(&mut self) -> io::Result<&Path> {
        let folder = self.temp_folder.take().map_or_else(TempFolder::new, Ok)?;
        Ok(self.temp_folder.insert(folder).path())
    }

    fn lock(&mut self) -> io::Result<()> {
        self.service.take_over(&self.key(&[&self.hidden])?)
    }

    fn read_hidden(&mut self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.service.read_hidden(&self.key(&[&self.hidden, name])?)
    }

    fn save_hidden(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.service.save_hidden(&self.key(&[&self.hidden, name])?, bytes)
    }

    fn list_hidden(&self) -> io::Result<Vec<String>> {
        self.list(&self.hidden)
    }

    fn remove_hidden(&self, names: &[String]) -> io::Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        // The names were listed before now, so none of them is a later writer's.
        self.service.check_still_writer()?;
        self.remove(&self.hidden, names)
    }

    fn stage(&self, names: &[&str]) -> io::Result<()> {
        let folder = self.temp_folder.as_ref().ok_or(io::ErrorKind::NotFound)?.path();
        let is_small = |name: &&str| fs::metadata(folder.join(name)).is_ok_and(|it| it.len() <= SMALL_BYTES);
        let (small, large): (Vec<_>, Vec<_>) = names.iter().copied().partition(is_small);
        let staged = [(small, SMALL_UPLOADS_AT_ONCE), (large, UPLOADS_AT_ONCE)].into_iter().try_for_each(
            |(names, at_once)| {
                let uploads: Vec<_> = names.iter().map(|name| self.upload(name)).collect();
                self.service.run(stream::iter(uploads).buffer_unordered(at_once).try_collect())
            },
        );
        staged.map_err(|error| self.service.explain(error))
    }

    fn publish(&self, moves: &[Move]) -> io::Result<()> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        // A table's files may lie in several folders under its own.
        moves.iter().for_each(|file| by_folder.entry(file.folder.split('/').next()).or_default().push(file));
        let folders: Vec<_> = by_folder.into_values().map(|moves| self.publish_in_order(moves)).collect();
        self.service.run(stream::iter(folders).buffer_unordered(FOLDERS_AT_ONCE).try_collect())
    }

    fn folders(&self, parent: &str) -> io::Result<Vec<String>> {
        let found = self.entries(parent)?.common_prefixes;
        Ok(found.iter().filter_map(Key::filename).map(str::to_owned).collect())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let found = self.entries(folder)?.objects;
        Ok(found.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    fn read_start(&self, folder: &str, name: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let (service, key) = (&self.service, self.key(&[folder, name])?);
        service.run(async {
            let size = match service.request(service.objects().head(&key)).await {
                Err(Error::NotFound { .. }) => 0,
                found => found?.size,
            };
            if size == 0 {
                return Ok(Vec::new());
            }
            Ok(service.request(service.objects().get_range(&key, 0..size.min(bytes))).await?.into())
        })
    }

    fn remove(&self, folder: &str, names: &[String]) -> io::Result<()> {
        let keys = names.iter().map(|name| self.key(&[folder, name])).collect::<io::Result<Vec<_>>>()?;
        self.service.run(async {
            let mut removed = self.service.objects().delete_stream(stream::iter(keys).map(Ok).boxed());
            while self.service.request(removed.try_next()).await?.is_some() {}
            Ok(())
        })
    }

    fn diagnose(&self, error: &io::Error) -> Diagnostic {
        self.service.diagnose(error).unwrap_or_else(|| {
            Diagnostic::io(Code::SinkFailed, "write files in", &tempfile::env::temp_dir(), error)
        })
    }
}
