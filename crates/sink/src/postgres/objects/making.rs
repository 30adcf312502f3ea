//! Makes, changes or records one object of a plan, if its time has come.

use std::time::Instant;

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::{TableName, quote_identifier};

use super::apply::{Pass, Stage};
use super::diff::{Action, action, displacement, is_adopted, record_of};
use super::object::{Kind, Object};
use super::plan::Wanted;
use super::privileged::run_privileged;
use crate::postgres::backfill::{LockRetry, digest, is_lock_failure};
use crate::postgres::design::NOT_VALID;
use crate::postgres::follow::{Build, Refusal};
use crate::postgres::session::{Session, connect, query};
use crate::postgres::writer::ReplicaWriter;

impl ReplicaWriter {
    /// The object as it is to be now. What a materialized view holds is also outdated by a backfill of its tables.
    fn stamped(&self, wanted: &Wanted, stage: Stage) -> Object {
        let (mut object, checkpoint) = (wanted.object.clone(), &self.checkpoint_table.checkpoint);
        if object.kind() == Kind::Contents {
            let is_read =
                |name: &&String| wanted.has_code || wanted.tables.iter().any(|it| it.to_string() == **name);
            let syncs = checkpoint.tables.iter().filter(|(name, _)| is_read(name));
            let snapshots: String =
                syncs.map(|(_, it)| format!("{} {:?};", it.snapshot_number, it.snapshot_lsn)).collect();
            let snapshots = if stage == Stage::Whole { format!("{:?}", self.opened) } else { snapshots };
            object.version = digest(&format!("{} {snapshots}", object.version));
        }
        object
    }

    fn is_due(&self, wanted: &Wanted, pass: &Pass) -> bool {
        let (object, kind) = (&wanted.object, wanted.object.kind());
        if pass.stage == Stage::Early {
            return wanted.is_early && (!kind.may_refuse_rows() || pass.new_domains.contains(&object.label));
        }
        let reached = self.objects.reached.as_ref().and_then(|it| it.find(&object.key));
        let is_ready = |table: &TableName| {
            self.checkpoint_table.created(table).is_some()
                && !self.due.includes(table)
                && (!self.awaited.contains(table)
                    || kind != Kind::Contents
                        && self.replica.designs.get(table).is_some_and(|it| !self.is_outdated(it)))
        };
        reached.is_some_and(|it| (it.object.text(), &it.object.version) == (object.text(), &object.version))
            && wanted.tables.iter().all(is_ready)
            && (kind != Kind::Contents || !wanted.has_code || self.awaited.is_empty())
    }

    pub(super) async fn follow_object(&mut self, wanted: &Wanted, pass: &mut Pass) -> Result<()> {
        let object = &self.stamped(wanted, pass.stage);
        let (key, mut present) = (&object.key, pass.present.get(&object.key).cloned());
        if let Some(present) = present.as_mut().filter(|it| !wanted.is_required && it.kind() != Kind::Schema)
        {
            present.is_owned &= present.address.1 > pass.oldest;
        }
        let record = self.objects.records.objects.get(key).cloned();
        if self.builds.includes_subject(&subject(object)) {
            pass.is_partial = true;
            return Ok(());
        }
        let built = self.builds.take_result(&subject(object));
        let action = match action(object, present.as_ref(), record.as_ref(), self.replica.settings.upsert) {
            _ if matches!(built, Some(None)) && present.is_some() => Action::Record,
            Action::Change if pass.stage == Stage::Early && object.kind().may_refuse_rows() => {
                // The new version waits for the stream, and the old one must not refuse what comes before.
                let Some(present) = &present else { return Ok(()) };
                if let Some(Some(_)) = self.run_for(present, &present.removal, pass).await? {
                    self.objects.refused.insert(key.clone(), String::new());
                }
                return Ok(());
            }
            _ if !self.is_due(wanted, pass) => return Ok(()),
            action => action,
        };
        let refusal = match (built.flatten(), &action, &present) {
            (Some(refusal), ..) => Some(Some(refusal)),
            (_, Action::Leave, _) => return Ok(()),
            (_, Action::Record, Some(present)) => {
                if record.is_none() && is_adopted(present) {
                    self.adopt_settings(present, pass);
                }
                self.objects.records.objects.insert(key.clone(), record_of(object, Some(present)));
                return Ok(());
            }
            (_, Action::Extend(statements, is_own), Some(present)) => {
                match self.extend(present, statements, pass).await? {
                    Some(_) if *is_own => self.change(object, present, pass).await?,
                    None if !is_own => return Ok(()),
                    refusal => Some(refusal),
                }
            }
            (_, Action::Change, Some(present)) => self.change(object, present, pass).await?,
            _ => {
                self.create_object(object, "", &record.map(|it| it.additions).unwrap_or_default(), pass)
                    .await?
            }
        };
        match refusal {
            None => {}
            Some(None) => {
                pass.new_domains.extend((object.kind() == Kind::Domain).then(|| object.label.clone()));
                // A statement that leaves no trace must not be run again and again.
                if self.objects.records.objects.insert(key.clone(), record_of(object, None))
                    == Some(record_of(object, None))
                {
                    self.objects.refused.insert(key.clone(), String::new());
                    pass.changes -= 1;
                }
            }
            Some(Some(refusal)) if wanted.is_required && present.is_none() => {
                return Err(required(object, refusal));
            }
            Some(Some(refusal)) => {
                // Rows that a new mask has not reached must not stay, and nor must half an index.
                let is_void = |it: &&Object| it.kind() == Kind::Contents || it.text().ends_with(NOT_VALID);
                if let Some(void) = present.as_ref().filter(is_void) {
                    self.run_for(void, &void.removal, pass).await?;
                }
                self.objects.refused.insert(key.clone(), refusal.message.clone());
            }
        }
        Ok(())
    }

    /// The checks of a domain that has no record are walmask's with it.
    fn adopt_settings(&mut self, domain: &Object, pass: &mut Pass) {
        let kinds = [Kind::DomainConstraint, Kind::DomainDefault, Kind::DomainNotNull];
        for setting in
            pass.present.values().filter(|it| kinds.contains(&it.kind()) && it.label == domain.label)
        {
            self.objects.records.objects.insert(setting.key.clone(), record_of(setting, Some(setting)));
            pass.changes += 1;
        }
    }

    /// An enum gets its labels outside the open transaction, which could not use them otherwise.
    async fn extend(&mut self, present: &Object, statements: &[String], pass: &mut Pass) -> Result<Refusal> {
        let statements = format!("{}; {}", LockRetry::LONG_LIMIT, statements.join("; "));
        let refusal = match present.kind() {
            Kind::Enum => {
                match Session::new(connect(&self.replica.settings).await?).execute(&statements).await {
                    Err(problem) if problem.code.is_transient() && !is_lock_failure(&problem) => {
                        return Err(problem);
                    }
                    result => result.err().map(Diagnostic::without_sql),
                }
            }
            _ => self.attempt(&statements).await?,
        };
        pass.changes += usize::from(refusal.is_none());
        Ok(refusal)
    }

    async fn change(
        &mut self,
        object: &Object,
        present: &Object,
        pass: &mut Pass,
    ) -> Result<Option<Refusal>> {
        if let Some(replacement) = &object.replacement {
            match self.run_for(object, replacement, pass).await? {
                Some(Some(_)) if object.kind().is_displaceable() => {}
                outcome => return Ok(outcome),
            }
        }
        let (first, additions) = match object.kind() {
            Kind::Contents => (String::new(), Vec::new()),
            kind if kind.is_displaceable() => (displacement(present), self.additions_to(present).await?),
            _ => (removal(present), Vec::new()),
        };
        self.create_object(object, &first, &additions, pass).await
    }

    async fn create_object(
        &mut self,
        object: &Object,
        first: &str,
        additions: &[String],
        pass: &mut Pass,
    ) -> Result<Option<Refusal>> {
        let statements = match object.kind() {
            _ if pass.stage != Stage::Late => Vec::new(),
            Kind::Contents => vec![object.text().to_owned()],
            Kind::Index | Kind::Constraint if self.is_on_large_table(object).await? => object.members.clone(),
            _ => Vec::new(),
        };
        if statements.is_empty() {
            let outcome = self.run_for(object, &format!("{first}; {}", object.text()), pass).await?;
            for addition in additions.iter().filter(|_| matches!(outcome, Some(None))) {
                if let Some(refusal) = self.attempt(addition).await? {
                    tracing::warn!(
                        "{} is made anew, and loses a grant or the like that no longer fits: {}",
                        object.key,
                        refusal.message
                    );
                }
            }
            return Ok(outcome);
        }
        let statements =
            Some(first.to_owned()).filter(|it| !it.is_empty()).into_iter().chain(statements).collect();
        // So that what a crash leaves of it is known to be walmask's.
        self.objects.records.objects.entry(object.key.clone()).or_default();
        self.builds.queue(Build { source: None, subject: subject(object), statements });
        pass.is_partial = true;
        Ok(None)
    }

    /// Runs a statement for an object. Gives `None` if it has to wait.
    pub(super) async fn run_for(
        &mut self,
        object: &Object,
        statement: &str,
        pass: &mut Pass,
    ) -> Result<Option<Refusal>> {
        let limit =
            if pass.stage == Stage::Late { self.objects.lock_retry.limit() } else { LockRetry::NO_LIMIT };
        let outcome = if object.kind().is_privileged() {
            // Its connection sees only what is committed, and would wait for the rest.
            let has_written = "select where txid_current_if_assigned() is not null";
            if pass.stage != Stage::Early && !query(&self.session.sql, has_written, &[]).await?.is_empty() {
                pass.is_partial = true;
                return Ok(None);
            }
            run_privileged(&self.replica, statement).await
        } else {
            self.attempt(&format!("{limit}; {statement}")).await
        };
        match outcome {
            Err(problem) if is_lock_failure(&problem) && pass.stage == Stage::Late => {
                if self.objects.lock_retry.fail() {
                    tracing::info!("{} waits for its readers in the target", object.key);
                }
                pass.deadline = Instant::now();
                pass.is_partial = true;
                Ok(None)
            }
            outcome => {
                self.objects.lock_retry = LockRetry::default();
                pass.changes += usize::from(matches!(outcome, Ok(None)));
                outcome.map(Some)
            }
        }
    }

    /// Runs a statement of the source's, which the target may refuse for any reason without harm to the transaction.
    pub async fn attempt(&mut self, statement: &str) -> Result<Refusal> {
        // As in a restore, a body may name what does not exist yet.
        let statement =
            format!("SET LOCAL check_function_bodies = off; {statement}; {}", LockRetry::NO_LIMIT);
        self.session.run_deferred_checks().await?;
        self.tables.clear();
        self.session.attempt(&statement).await
    }
}

fn subject(object: &Object) -> String {
    format!("{} {}", object.text(), object.version)
}

/// The sink's own role runs no text that the owner role has read, since that role's code could have made it up.
pub fn removal(object: &Object) -> String {
    match object.kind() {
        Kind::Schema => format!("DROP SCHEMA {}", quote_identifier(&object.label.schema)),
        Kind::Extension => format!("DROP EXTENSION {}", quote_identifier(&object.label.name)),
        Kind::Alias => format!(
            "DO $$ BEGIN EXECUTE (SELECT 'DROP FUNCTION ' || oid::regprocedure FROM pg_proc WHERE oid = {} AND probin IS NOT NULL); END $$",
            object.address.1
        ),
        kind if kind.is_privileged() => String::new(),
        _ => object.removal.clone(),
    }
}

fn required(object: &Object, refusal: Diagnostic) -> Diagnostic {
    let message = format!("a table needs {}, which the target refuses: {}", object.key, refusal.message);
    let remedy = match object.kind() {
        Kind::Extension => "have an administrator install and create it in the target",
        _ => "create it in the target by hand",
    };
    refusal.with_message(message).with_remedy(remedy)
}
