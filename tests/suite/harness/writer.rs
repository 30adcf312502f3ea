//! An application that keeps writing while a test goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Lab, wait_until};

/// Bounds the rate, so that a debug build on a busy machine can keep up.
const PACE: Duration = Duration::from_millis(4);

pub struct Writer {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    commits: AtomicUsize,
    stopping: AtomicBool,
}

impl Writer {
    /// Commits `transaction(0)`, `transaction(1)` and so on, until it is stopped.
    pub fn start(lab: &Lab, transaction: impl Fn(usize) -> String + Send + 'static) -> Self {
        let (session, progress) = (lab.connect(), Arc::<Progress>::default());
        let shared = Arc::clone(&progress);
        let thread = thread::spawn(move || {
            while !shared.stopping.load(Ordering::Relaxed) {
                session.query(&transaction(shared.commits.load(Ordering::Relaxed))).unwrap();
                shared.commits.fetch_add(1, Ordering::Relaxed);
                thread::sleep(PACE);
            }
        });
        Self { progress, thread: Some(thread) }
    }

    /// Waits for this many more commits.
    #[track_caller]
    pub fn let_commit(&self, transactions: usize) {
        let commits = || self.progress.commits.load(Ordering::Relaxed);
        let goal = commits() + transactions;
        wait_until("the writer to commit", || {
            assert!(!self.thread.as_ref().unwrap().is_finished(), "the writer failed");
            commits() >= goal
        });
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.progress.stopping.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().expect("the writer failed");
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.progress.stopping.store(true, Ordering::Relaxed);
    }
}
