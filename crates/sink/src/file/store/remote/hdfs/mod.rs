//! HDFS, which renames in one step, but has no conditional write and no lock that ends with its process.
//!
//! A writer has an empty file as its claim. It saves a hidden file by uploading a draft, checking that the claim is
//! still there, and renaming the draft. A later writer deletes the other claims, then the drafts, and only then reads
//! the manifest. So the earlier one's rename either precedes that read, or fails.

mod client;
mod errors;

use std::io;

use hdfs_native::{Client, HdfsError};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path as Key;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutPayload};
use tokio::runtime::Builder;
use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::failpoint::{self, Point};
use walmask_postgres::stall;

use super::service::{Service, repeat_upload};
use crate::own_runtime::OwnRuntime;
use crate::settings::HdfsSettings;

/// Ends the name of a writer's claim.
const CLAIM: &str = ".writer";
/// Ends that of the next version of a hidden file.
const DRAFT: &str = ".draft";
/// Is in that of a file which the client is still uploading.
const UPLOADING: &str = ".tmp.";
/// In bytes, unless `dfs.namenode.fs-limits.max-component-length` is raised.
const LONGEST_NAME: usize = 255;

pub struct Hdfs {
    url: String,
    client: Client,
    objects: HdfsObjectStore,
    claim: Option<Key>,
    runtime: OwnRuntime,
}

impl Hdfs {
    /// Reads Hadoop's own settings, and of several NameNodes finds the active one.
    pub fn new(url: &str, settings: &HdfsSettings) -> Result<Self> {
        // Between commits too, its tasks must notice that the NameNode closes an idle connection.
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1);
        let started = OwnRuntime::new(builder).and_then(|runtime| {
            Ok((runtime.run(async { Ok(client::connect(&settings.authority).await) })?, runtime))
        });
        let failed = |error| Diagnostic::io(Code::SinkFailed, "start a client for", url.as_ref(), &error);
        let (client, runtime) = started.map_err(failed)?;
        let client = client.map_err(|error| errors::unusable(url, &error))?;
        Ok(Self { url: url.to_owned(), objects: client.clone().into(), client, claim: None, runtime })
    }

    async fn exists(&self, key: &Key) -> io::Result<bool> {
        match self.request(self.objects.head(key)).await {
            Err(Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    async fn check_claim(&self) -> io::Result<()> {
        match &self.claim {
            Some(claim) if !self.exists(claim).await? => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }

    async fn remove_where(&self, folder: &Key, is_wanted: impl Fn(&Key, &str) -> bool) -> io::Result<()> {
        for file in self.request(self.objects.list_with_delimiter(Some(folder))).await?.objects {
            if is_wanted(&file.location, file.location.filename().unwrap_or_default()) {
                self.request(self.objects.delete(&file.location)).await?;
            }
        }
        Ok(())
    }

    /// The folder, or else the one above it in which it would be made.
    async fn nearest_existing(&self, folder: &Key) -> Result<Key, HdfsError> {
        let mut parts: Vec<_> = folder.parts().collect();
        loop {
            let key = Key::from_iter(parts.clone());
            match self.client.get_file_info(&format!("/{key}")).await {
                Err(HdfsError::FileNotFound(_)) if parts.pop().is_some() => {}
                Ok(found) if !found.isdir => return Err(HdfsError::InvalidPath(format!("/{key} is a file"))),
                Ok(_) => return Ok(key),
                Err(error) => return Err(error),
            }
        }
    }
}

fn new_name() -> io::Result<String> {
    unique_name().map_err(|problem| io::Error::other(problem.message.clone()))
}

fn failure(source: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Generic { store: "HDFS", source: Box::new(source) }
}

impl Service for Hdfs {
    fn objects(&self) -> &impl ObjectStore {
        &self.objects
    }

    fn run<T: Send>(&self, work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
        self.runtime.run(work)
    }

    async fn request<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send,
    ) -> object_store::Result<T> {
        let silence =
            || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", stall().as_secs()));
        tokio::time::timeout(stall(), request).await.unwrap_or_else(|_| Err(failure(silence())))
    }

    /// The client does not ask for other DataNodes if it cannot reach one of a new block's.
    async fn prepare_repeat(&self, key: &Key, error: &io::Error) -> bool {
        if !errors::is_broken_transfer(error) {
            return false;
        }
        // What the failed upload has left. The next writer removes it at the latest.
        let (folder, name) = key.as_ref().rsplit_once('/').unwrap_or_default();
        let left = format!("/{folder}/.{name}{UPLOADING}1");
        self.request(async { self.client.delete(&left, false).await.map_err(failure) }).await.is_ok()
    }

    /// A later writer deletes drafts and unfinished uploads, which makes any step on them fail.
    fn explain(&self, error: io::Error) -> io::Error {
        let is_overtaken = !errors::is_silence(&error)
            && self.check_still_writer().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        if is_overtaken { io::ErrorKind::WouldBlock.into() } else { error }
    }

    /// The NameNode checks the permission to delete a file before it looks for the file.
    fn check_writable(&self, folder: &Key) -> io::Result<()> {
        if let Some(name) = folder.parts().find(|name| name.as_ref().len() > LONGEST_NAME) {
            let why = format!("{} has more than {LONGEST_NAME} bytes", name.as_ref());
            return Err(failure(HdfsError::InvalidPath(why)).into());
        }
        let absent = new_name()?;
        self.run(async {
            let existing =
                self.request(async { self.nearest_existing(folder).await.map_err(failure) }).await?;
            Ok(self.request(self.objects.delete(&existing.join(absent))).await?)
        })
    }

    fn take_over(&mut self, hidden_folder: &Key) -> io::Result<()> {
        let claim = hidden_folder.clone().join(new_name()? + CLAIM);
        self.run(async {
            self.request(self.objects.put(&claim, PutPayload::new())).await?;
            self.remove_where(hidden_folder, |key, name| name.ends_with(CLAIM) && *key != claim).await?;
            self.remove_where(hidden_folder, |_, name| name.ends_with(DRAFT) || name.contains(UPLOADING))
                .await
        })?;
        self.claim = Some(claim);
        Ok(())
    }

    fn check_still_writer(&self) -> io::Result<()> {
        self.run(self.check_claim())
    }

    fn read_hidden(&mut self, key: &Key) -> io::Result<Option<Vec<u8>>> {
        // One call gives both the length and the blocks, which `ObjectStore::get` asks for separately.
        let whole = || async {
            let file = self.client.read(&format!("/{key}")).await?;
            file.read_range(0, file.file_length()).await
        };
        let read = || self.run(async { Ok(self.request(async { whole().await.map_err(failure) }).await?) });
        let version = || self.run(async { Ok(self.request(self.objects.head(key)).await) });
        loop {
            let before = match version()? {
                Err(Error::NotFound { .. }) => return Ok(None),
                found => found?,
            };
            match read() {
                // A writer has replaced it, and its blocks are gone.
                Err(error) if !errors::is_silence(&error) && !version()?.is_ok_and(|it| it == before) => {}
                read => return read.map(|bytes| Some(bytes.into())),
            }
        }
    }

    fn save_hidden(&mut self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("{key}.{}{DRAFT}", new_name()?);
        let draft = Key::parse(draft).map_err(io::Error::other)?;
        let put =
            || async { Ok(self.request(self.objects.put(&draft, bytes.to_vec().into())).await.map(drop)?) };
        let saved = self.run(async {
            repeat_upload(self, &draft, put).await?;
            failpoint::reach(Point::Saving);
            self.check_claim().await?;
            failpoint::reach(Point::SaveSynced);
            Ok(self.request(self.objects.rename(&draft, key)).await?)
        });
        saved.map_err(|error| self.explain(error))?;
        failpoint::reach(Point::SaveRenamed);
        Ok(())
    }

    async fn move_file(&self, from: &Key, to: &Key) -> io::Result<bool> {
        // A rename would first make its folder again, which a reader may have removed.
        if !self.exists(from).await? {
            return Ok(false);
        }
        match self.request(self.objects.rename_if_not_exists(from, to)).await {
            Ok(()) => Ok(true),
            Err(error) if self.exists(from).await? => Err(error.into()),
            Err(_) => Ok(false),
        }
    }

    fn diagnose(&self, error: &io::Error) -> Option<Diagnostic> {
        errors::diagnose(&self.url, error)
    }
}
