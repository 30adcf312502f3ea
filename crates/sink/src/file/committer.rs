//! Commits a stream's files. An upload of minutes of rows takes long, so it runs beside the sink, which would
//! otherwise hold up the stream for the other sinks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::archive::Archive;
use crate::threads::no_thread;

pub struct Committer {
    archive: Arc<Mutex<Archive>>,
    /// Only for S3 and HDFS, where a commit may rightly take long and each request has a time limit of its own.
    pub uploading: Option<Arc<AtomicBool>>,
    upload: Option<JoinHandle<Result<()>>>,
}

fn lock(archive: &Mutex<Archive>) -> MutexGuard<'_, Archive> {
    archive.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Committer {
    pub fn new(archive: Archive, is_remote: bool) -> Self {
        Self { archive: Arc::new(Mutex::new(archive)), uploading: is_remote.then(Arc::default), upload: None }
    }

    /// As the last commit has left it.
    pub fn archive(&mut self) -> Result<MutexGuard<'_, Archive>> {
        self.finish(true).map(|_| lock(&self.archive))
    }

    pub fn start(&mut self, commit: impl FnOnce(&mut Archive) -> Result<()> + Send + 'static) -> Result<()> {
        let Some(uploading) = self.uploading.clone() else { return commit(&mut *self.archive()?) };
        self.finish(true)?;
        let archive = self.archive.clone();
        let upload = move || {
            uploading.store(true, Ordering::Relaxed);
            let done = commit(&mut lock(&archive));
            uploading.store(false, Ordering::Relaxed);
            done
        };
        // Logs and failpoints tell a sink by its thread's name.
        let thread = thread::Builder::new().name(thread::current().name().unwrap_or_default().to_owned());
        self.upload = Some(thread.spawn(upload).map_err(no_thread)?);
        Ok(())
    }

    /// Tells whether the last commit has ended.
    pub fn finish(&mut self, waits: bool) -> Result<bool> {
        if let Some(upload) = self.upload.take_if(|upload| waits || upload.is_finished()) {
            let crashed = |_| Diagnostic::error(Code::Internal, "an upload crashed", "report this");
            upload.join().map_err(crashed)??;
        }
        Ok(self.upload.is_none())
    }
}

impl Drop for Committer {
    /// The sink must not be opened again beside its own upload.
    fn drop(&mut self) {
        let _ = self.finish(true);
    }
}
