//! Runs a client's requests from code that blocks.

use std::{io, thread};

use tokio::runtime::{Builder, Runtime};

pub struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    pub fn new(mut builder: Builder) -> io::Result<Self> {
        builder.enable_all().build().map(|runtime| Self(Some(runtime)))
    }

    /// On another thread of the same name, since the caller's may belong to another runtime.
    pub fn run<T: Send>(&self, work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
        let runtime = self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let name = thread::current().name().unwrap_or_default().to_owned();
        thread::scope(|scope| {
            let request = thread::Builder::new().name(name).spawn_scoped(scope, || runtime.block_on(work))?;
            request.join().unwrap_or_else(|_| Err(io::Error::other("a request could not be made")))
        })
    }
}

impl Drop for OwnRuntime {
    /// A runtime cannot simply be dropped inside another.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
