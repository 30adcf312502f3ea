//! What differs between the services that keep a file sink's files.

use std::io;

use object_store::ObjectStore;
use object_store::path::Path as Key;
use walmask_core::diagnostic::Diagnostic;

const UPLOAD_ATTEMPTS: usize = 8;

pub trait Service: Send + Sync {
    fn objects(&self) -> &impl ObjectStore;

    /// Blocks until the work is done.
    fn run<T: Send>(&self, work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T>;

    /// Awaits one request, which must not take for ever.
    fn request<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send,
    ) -> impl Future<Output = object_store::Result<T>> + Send;

    /// Gives `false` unless another attempt at a failed upload may succeed at once.
    fn prepare_repeat(&self, _key: &Key, _error: &io::Error) -> impl Future<Output = bool> + Send {
        async { false }
    }

    /// Gives [`io::ErrorKind::WouldBlock`] in place of an error that a later writer may have caused.
    fn explain(&self, error: io::Error) -> io::Error {
        error
    }

    /// Finds what would keep a folder from taking files, as far as the service tells without a change.
    fn check_writable(&self, folder: &Key) -> io::Result<()>;

    /// Has an earlier writer fail at its next commit, at the latest once this one has saved the manifest.
    fn take_over(&mut self, hidden_folder: &Key) -> io::Result<()>;

    /// Fails with [`io::ErrorKind::WouldBlock`] if it is known that a later writer has taken over.
    fn check_still_writer(&self) -> io::Result<()>;

    fn read_hidden(&mut self, key: &Key) -> io::Result<Option<Vec<u8>>>;

    /// Replaces a file in one step. Fails with [`io::ErrorKind::WouldBlock`] if a later writer has taken over.
    fn save_hidden(&mut self, key: &Key, bytes: &[u8]) -> io::Result<()>;

    /// Gives `false` if there is no such file, as it was moved before.
    fn move_file(&self, from: &Key, to: &Key) -> impl Future<Output = io::Result<bool>> + Send;

    /// Gives `None` for an error of this machine.
    fn diagnose(&self, error: &io::Error) -> Option<Diagnostic>;
}

pub async fn repeat_upload<F: Future<Output = io::Result<()>>>(
    service: &impl Service,
    key: &Key,
    upload: impl Fn() -> F,
) -> io::Result<()> {
    for _ in 1..UPLOAD_ATTEMPTS {
        match upload().await {
            Err(error) if service.prepare_repeat(key, &error).await => {
                tracing::info!("an upload broke off, and starts again");
            }
            ended => return ended,
        }
    }
    upload().await
}
