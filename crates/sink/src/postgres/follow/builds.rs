//! Adds keys, checks and indexes to a large table, and refreshes materialized views, on a connection of its own, so that
//! the stream does not wait.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::TableName;

use super::Refusal;
use crate::postgres::backfill::{Background, LockRetry, WorkLock, is_lock_failure};
use crate::postgres::plan::ReplicaPlan;
use crate::postgres::session::{FREE_PLANS, Session};

const POLL: Duration = Duration::from_millis(100);

pub struct Build {
    /// The table whose part it is, by the source's name. `None` for an object.
    pub source: Option<TableName>,
    /// Tells it from other builds.
    pub subject: String,
    pub statements: Vec<String>,
}

#[derive(Default)]
pub struct Builds {
    waiting: VecDeque<Build>,
    running: Option<(Build, WorkLock, Background<Refusal>)>,
    /// By subject, those that the target has refused, and the objects' that it has not.
    results: BTreeMap<String, Refusal>,
}

fn lock(replica: &ReplicaPlan) -> WorkLock {
    WorkLock::new(&format!("{} parts", replica.key))
}

impl Builds {
    /// Ends a build from before the sink opened. What it leaves is not valid, and is built again.
    pub async fn end_orphan(session: &Session, replica: &ReplicaPlan) -> Result<()> {
        lock(replica).end_holder(session).await
    }

    pub fn queue(&mut self, build: Build) {
        self.waiting.push_back(build);
    }

    pub fn refusal(&self, subject: &str) -> Option<&Diagnostic> {
        self.results.get(subject)?.as_ref()
    }

    pub fn take_result(&mut self, subject: &str) -> Option<Refusal> {
        self.results.remove(subject)
    }

    fn all(&self) -> impl Iterator<Item = &Build> {
        self.waiting.iter().chain(self.running.iter().map(|it| &it.0))
    }

    pub fn includes(&self, source: &TableName) -> bool {
        self.all().any(|it| it.source.as_ref() == Some(source))
    }

    pub fn includes_subject(&self, subject: &str) -> bool {
        self.all().any(|it| it.subject == subject)
    }

    /// Comes before the table is altered, which would wait for the build while that waits for the open transaction.
    pub async fn stop(&mut self, session: &Session, source: &TableName) -> Result<()> {
        self.stop_objects(session).await?;
        self.stop_parts(session, Some(source)).await
    }

    pub async fn stop_objects(&mut self, session: &Session) -> Result<()> {
        self.stop_parts(session, None).await
    }

    pub async fn stop_parts(&mut self, session: &Session, source: Option<&TableName>) -> Result<()> {
        self.waiting.retain(|build| build.source.as_ref() != source);
        match self.running.take_if(|(build, ..)| build.source.as_ref() == source) {
            Some((_, lock, _)) => lock.end_holder(session).await,
            None => Ok(()),
        }
    }

    /// Only after a commit, since another connection must see the table as it is.
    pub fn advance(&mut self, replica: &ReplicaPlan) -> Result<()> {
        if let Some((build, _, work)) = self.running.take_if(|(.., work)| work.is_finished()) {
            let refusal = work.result()?.map(Diagnostic::without_sql);
            self.results
                .extend((refusal.is_some() || build.source.is_none()).then_some((build.subject, refusal)));
        }
        if self.running.is_none()
            && let Some(build) = self.waiting.pop_front()
        {
            let statements = build.statements.clone();
            let work = async move |session: &mut Session| run(session, &statements).await;
            self.running = Some((build, lock(replica), Background::start(replica, lock(replica), work)?));
        }
        Ok(())
    }
}

/// Gives why the target refuses the part, if it does.
async fn run(session: &mut Session, statements: &[String]) -> Result<Refusal> {
    session.execute(FREE_PLANS).await?;
    session.commit().await?;
    for statement in statements {
        match execute(session, statement).await {
            Err(problem) if problem.code.is_transient() => return Err(problem),
            Err(refusal) => return Ok(Some(refusal)),
            Ok(()) => {}
        }
    }
    session.begin().await.map(|()| None)
}

/// Readers and the stream would queue behind any other statement that waits for its lock.
async fn execute(session: &Session, statement: &str) -> Result<()> {
    if statement.contains(" INDEX CONCURRENTLY ") {
        return session.execute(statement).await;
    }
    let mut lock_retry = LockRetry::default();
    loop {
        match session.execute(&format!("{}; {statement}", lock_retry.limit())).await {
            Err(problem) if is_lock_failure(&problem) => lock_retry.fail(),
            result => return result,
        };
        while !lock_retry.is_due() {
            tokio::time::sleep(POLL).await;
        }
    }
}
