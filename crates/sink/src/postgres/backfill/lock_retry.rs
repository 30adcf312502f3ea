//! Short tries at a lock that readers and the stream would queue behind.

use std::time::{Duration, Instant};

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::TableName;

use crate::postgres::session::Session;

const QUICK_TRIES: u32 = 4;

#[derive(Default)]
pub struct LockRetry {
    failures: u32,
    first_failure: Option<Instant>,
    not_before: Option<Instant>,
}

impl LockRetry {
    pub const NO_LIMIT: &str = "SET LOCAL lock_timeout = 0";
    /// Autovacuum gives way only to a try that waits for `deadlock_timeout`.
    pub const LONG_LIMIT: &str = "SET LOCAL lock_timeout = 1100";

    /// The statement that limits the next try.
    pub fn limit(&self) -> &'static str {
        if self.failures < QUICK_TRIES { "SET LOCAL lock_timeout = 100" } else { Self::LONG_LIMIT }
    }

    pub fn is_due(&self) -> bool {
        self.not_before.is_none_or(|moment| Instant::now() >= moment)
    }

    pub fn has_failed_for(&self, time: Duration) -> bool {
        self.first_failure.is_some_and(|first| first.elapsed() > time)
    }

    /// Gives whether this was the first failure.
    pub fn fail(&mut self) -> bool {
        self.failures += 1;
        self.first_failure.get_or_insert_with(Instant::now);
        let pause = Duration::from_millis(if self.failures <= QUICK_TRIES { 500 } else { 10_000 });
        self.not_before = Some(Instant::now() + pause);
        self.failures == 1
    }
}

/// For a step that cannot be put off. New readers queue behind each try, so the tries begin short. They grow, since
/// overlapping readers would otherwise hold up the sink for good. A table is locked before its partitions, as a reader does.
pub async fn lock_when_free(session: &Session, table: &TableName) -> Result<()> {
    let mut limit = 100;
    loop {
        let lock =
            format!("SET LOCAL lock_timeout = {limit}; LOCK TABLE {}; {}", table.sql(), LockRetry::NO_LIMIT);
        match session.attempt(&lock).await {
            Err(problem) if problem.sqlstate.as_deref() == Some("55P03") => {}
            result => return result.map(drop),
        }
        if limit == 100 {
            tracing::info!("the sink waits for the readers of {table} in the target");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        // A try outlives a process that is stopped, so each has a limit.
        limit = (limit * 2).min(30_000);
    }
}

/// Whether a statement failed for a lock timeout or a deadlock.
pub fn is_lock_failure(problem: &Diagnostic) -> bool {
    matches!(problem.sqlstate.as_deref(), Some("55P03" | "40P01"))
}
