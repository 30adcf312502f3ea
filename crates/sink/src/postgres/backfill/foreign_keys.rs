//! The foreign keys that follow a switch. What is left to do for them is stored with the checkpoint.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::{TableName, quote_identifier};

use super::background::{Background, WorkLock};
use super::lock_retry::{LockRetry, is_lock_failure};
use super::preparation::is_any_large;
use super::{MOST_TABLES_AT_ONCE, TURN};
use crate::postgres::checkpoint_table::OwnKey;
use crate::postgres::design::{NOT_VALID, warn_of_missing_key};
use crate::postgres::partitions::Tree;
use crate::postgres::session::{FREE_PLANS, KEYED_PLANS, Session, query};
use crate::postgres::writer::ReplicaWriter;

/// Its tables go by the target's names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingKey {
    table: TableName,
    references: TableName,
    name: String,
    next: KeyStep,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum KeyStep {
    /// With its statement.
    Add(String),
    Validate,
    /// With its statement, for a large partitioned table, which takes no key that is `NOT VALID`.
    AddByLeaves(String),
    Drop,
}

impl PendingKey {
    pub fn new(table: TableName, references: TableName, name: String, statement: String) -> Self {
        Self { table, references, name, next: KeyStep::Add(statement) }
    }

    pub fn is(&self, table: &TableName, name: &str) -> bool {
        self.table == *table && self.name == name
    }

    /// Whether neither of its tables waits for new rows.
    fn is_due(&self, awaited: &HashSet<TableName>) -> bool {
        !awaited.contains(&self.table) && !awaited.contains(&self.references)
    }

    fn statement(&self, action: &str) -> String {
        format!("ALTER TABLE IF EXISTS {} {action} {}", self.table.sql(), quote_identifier(&self.name))
    }

    /// Whether the target has the key, and if so whether it is validated.
    async fn find(&self, session: &Session) -> Result<Option<bool>> {
        let select =
            "select convalidated from pg_constraint where conrelid = to_regclass($1) and conname = $2";
        Ok(query(&session.sql, select, &[&self.table.sql(), &self.name]).await?.first().map(|row| row.get(0)))
    }

    /// Adds or drops it, and gives what is then left to do. A large table is not read while the stream waits.
    async fn alter(&self, session: &Session) -> Result<Option<KeyStep>> {
        let KeyStep::Add(statement) = &self.next else {
            let tree = Tree::read(&session.sql, &self.table).await?.unwrap_or_default();
            for table in [&self.table].into_iter().chain(tree.leaves()) {
                session
                    .execute(
                        &Self { table: table.clone(), ..self.clone() }.statement("DROP CONSTRAINT IF EXISTS"),
                    )
                    .await?;
            }
            return Ok(None);
        };
        let stays_invalid = statement.ends_with(NOT_VALID);
        if let Some(is_valid) = self.find(session).await? {
            return Ok((!is_valid && !stays_invalid).then_some(KeyStep::Validate));
        }
        let is_put_off =
            !stays_invalid && is_any_large(session, &[self.table.sql(), self.references.sql()]).await?;
        if is_put_off && Tree::read(&session.sql, &self.table).await?.is_some() {
            return Ok(Some(KeyStep::AddByLeaves(statement.clone())));
        }
        let suffix = if is_put_off { NOT_VALID } else { "" };
        session.execute(&format!("{FREE_PLANS}; {statement}{suffix}; {KEYED_PLANS}")).await?;
        Ok(is_put_off.then_some(KeyStep::Validate))
    }

    /// Gives why it does not hold, if it does not.
    async fn validate(&self, session: &Session) -> Result<Option<Diagnostic>> {
        let validated = match (&self.next, self.find(session).await?) {
            (KeyStep::AddByLeaves(statement), None) => self.add_by_leaves(session, statement).await,
            (_, Some(false)) => {
                session
                    .execute_and_commit(&format!("{FREE_PLANS}; {}", self.statement("VALIDATE CONSTRAINT")))
                    .await
            }
            _ => Ok(()),
        };
        match validated {
            Err(problem) if problem.code.is_transient() => Err(problem),
            result => Ok(result.err()),
        }
    }

    /// Postgres takes a partition's key for the table's own if that is alike and valid.
    async fn add_by_leaves(&self, session: &Session, statement: &str) -> Result<()> {
        let limit = LockRetry::LONG_LIMIT;
        for leaf in Tree::read(&session.sql, &self.table).await?.unwrap_or_default().leaves() {
            let own = Self { table: leaf.clone(), ..self.clone() };
            if own.find(session).await?.is_none() {
                let add = statement.replacen(&self.table.sql(), &leaf.sql(), 1);
                session.execute_and_commit(&format!("{limit}; {add}{NOT_VALID}")).await?;
            }
            session
                .execute_and_commit(&format!("{FREE_PLANS}; {}", own.statement("VALIDATE CONSTRAINT")))
                .await?;
        }
        session.execute_and_commit(&format!("{limit}; {statement}")).await
    }

    fn is_for_the_background(&self) -> bool {
        matches!(self.next, KeyStep::Validate | KeyStep::AddByLeaves(_))
    }
}

/// A key replaces a pending one of its name.
pub fn queue(writer: &mut ReplicaWriter, keys: Vec<PendingKey>) {
    if !keys.is_empty() {
        let pending = writer.checkpoint_table.pending_keys_mut();
        let names: HashSet<_> = keys.iter().map(|key| (&key.table, &key.name)).collect();
        pending.retain(|key| !names.contains(&(&key.table, &key.name)));
        pending.extend(keys);
    }
}

/// Queues the keys of walmask's own tables that these tables, by the source's names, were the last end of.
pub fn queue_designed(writer: &mut ReplicaWriter, switched: &[TableName]) {
    let switched = BTreeSet::from_iter(switched);
    let keys = designed(writer, |ends| {
        ends.iter().any(|end| switched.contains(end)) && !ends.iter().any(|end| writer.awaited.contains(end))
    });
    queue_own(writer, keys);
}

/// Queues the keys from and to a table, by the source's name, that walmask has not added yet.
pub fn queue_unrecorded(writer: &mut ReplicaWriter, table: &TableName) {
    let is_placed = |end: &&TableName| writer.checkpoint_table.tables.contains_key(&end.to_string());
    let is_ready =
        |end: &&TableName| is_placed(end) && !writer.awaited.contains(*end) && !writer.due.includes(end);
    let mut keys = designed(writer, |ends| ends.contains(&table) && ends.iter().all(is_ready));
    let placements = || writer.checkpoint_table.tables.values();
    keys.retain(|key| {
        !placements().any(|it| it.target == key.table && it.foreign_keys.contains_key(&key.name))
    });
    queue_own(writer, keys);
}

/// Notes that the keys are walmask's, so that they are dropped when the source drops them.
fn queue_own(writer: &mut ReplicaWriter, keys: Vec<PendingKey>) {
    let placements = writer.checkpoint_table.tables.values().filter(|_| !keys.is_empty());
    let sources: HashMap<_, _> = placements.map(|it| (it.target.clone(), it.source.clone())).collect();
    for key in &keys {
        if let (Some(source), KeyStep::Add(statement)) = (sources.get(&key.table), &key.next) {
            let own = OwnKey { references: key.references.clone(), statement: statement.clone() };
            writer.checkpoint_table.amend(source, |it| drop(it.foreign_keys.insert(key.name.clone(), own)));
        }
    }
    queue(writer, keys);
}

/// The keys of walmask's own tables whose two ends, by the source's names, are wanted.
fn designed(writer: &ReplicaWriter, is_wanted: impl Fn([&TableName; 2]) -> bool) -> Vec<PendingKey> {
    let mut keys = Vec::new();
    for (source, design) in &writer.replica.designs {
        for key in &design.foreign_keys {
            if is_wanted([source, &key.references]) && writer.checkpoint_table.created(source).is_some() {
                let references = writer.replica.settings.target_name(&key.references);
                keys.push(PendingKey::new(
                    design.target.clone(),
                    references,
                    key.name.clone(),
                    key.statement.clone(),
                ));
            }
        }
    }
    keys
}

/// Drops walmask's own keys between a frozen table, by the source's name, and one that gets changes, until the frozen
/// one has switched. They would refuse those changes.
pub async fn suspend(writer: &mut ReplicaWriter, frozen: &BTreeSet<TableName>) -> Result<()> {
    let keys = designed(writer, |[from, to]| frozen.contains(from) != frozen.contains(to));
    // Behind a long reader it fails for now, so that no other reader queues behind it.
    let keys = present(&writer.session, keys, i64::MAX).await?;
    drop_keys(&writer.session, &keys, LockRetry::LONG_LIMIT).await?;
    queue(writer, keys);
    Ok(())
}

/// The first of these keys that the target has.
async fn present(session: &Session, keys: Vec<PendingKey>, most: i64) -> Result<Vec<PendingKey>> {
    let select = "select place from unnest($1::text[], $2::text[]) with ordinality key(own, name, place)
                  where exists (select from pg_constraint where conrelid = to_regclass(own) and conname = key.name::name)
                  limit $3";
    let (tables, names): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.table.sql(), &key.name)).unzip();
    let found = query(&session.sql, select, &[&tables, &names, &most]).await?;
    let found: HashSet<i64> = found.iter().map(|row| row.get(0)).collect();
    Ok(keys.into_iter().zip(1..).filter(|(_, place)| found.contains(place)).map(|(key, _)| key).collect())
}

async fn drop_keys(session: &Session, keys: &[PendingKey], lock_limit: &str) -> Result<()> {
    for key in keys {
        session.run_deferred_checks().await?;
        let drop = key.statement("DROP CONSTRAINT");
        session.execute(&format!("{lock_limit}; {drop}; {}", LockRetry::NO_LIMIT)).await?;
    }
    Ok(())
}

/// The target's foreign keys among the awaited tables, by the source's names, each from the table that refers. Among
/// the `untied` tables it has only those that would fire, and among the others also those that are pending.
pub async fn read_references(
    writer: &ReplicaWriter,
    untied: &BTreeSet<TableName>,
) -> Result<Vec<(TableName, TableName)>> {
    let select = "
        select distinct own.object_names, other.object_names from pg_constraint,
             pg_identify_object_as_address('pg_class'::regclass, coalesce(pg_partition_root(conrelid)::oid, conrelid), 0) own,
             pg_identify_object_as_address('pg_class'::regclass, coalesce(pg_partition_root(confrelid)::oid, confrelid), 0) other
        where contype = 'f'";
    let sources: HashMap<_, _> =
        writer.awaited.iter().map(|it| (writer.replica.settings.target_name(it), it)).collect();
    let source = |names: Vec<String>| {
        let [schema, name] = names.try_into().ok()?;
        sources.get(&TableName { schema, name }).map(|&source| source.clone())
    };
    let rows = query(&writer.session.sql, select, &[]).await?;
    let present = rows.iter().filter_map(|row| source(row.get(0)).zip(source(row.get(1))));
    let pending = writer.checkpoint_table.pending_keys().iter().filter_map(|key| {
        sources
            .get(&key.table)
            .zip(sources.get(&key.references))
            .map(|(&from, &to)| (from.clone(), to.clone()))
    });
    let is_tied = |(from, to): &(TableName, TableName)| !(untied.contains(from) && untied.contains(to));
    let present = present.filter(|key| is_tied(key) || !writer.replica.replica_role);
    Ok(present.chain(pending.filter(is_tied)).collect())
}

fn awaited_targets(writer: &ReplicaWriter) -> HashSet<TableName> {
    writer.awaited.iter().map(|table| writer.replica.settings.target_name(table)).collect()
}

#[derive(Default)]
pub struct ForeignKeys {
    validation: Option<(PendingKey, Background<Option<Diagnostic>>)>,
    lock_retry: LockRetry,
}

impl ForeignKeys {
    /// Does what can be done at once, between source transactions. Gives whether nothing is left that is due.
    pub async fn settle(&mut self, writer: &mut ReplicaWriter) -> Result<bool> {
        if let Some((key, validation)) = self.validation.take_if(|(_, validation)| validation.is_finished()) {
            let failure = validation.result()?.inspect(|it| warn_of_missing_key(&key.table, &key.name, it));
            record(writer, &key, failure.map(|_| KeyStep::Drop));
        }
        if writer.checkpoint_table.pending_keys().is_empty() {
            return Ok(true);
        }
        let (awaited, began) = (awaited_targets(writer), Instant::now());
        // A validation holds a lock on its table that these need.
        let validated = self.validation.as_ref().map(|(key, _)| &key.table);
        let alterable = writer.checkpoint_table.pending_keys().iter().filter(|key| {
            !key.is_for_the_background()
                && key.is_due(&awaited)
                && validated.is_none_or(|table| ![&key.table, &key.references].contains(&table))
        });
        for key in alterable.take(MOST_TABLES_AT_ONCE).cloned().collect::<Vec<_>>() {
            if began.elapsed() < TURN && self.lock_retry.is_due() {
                self.alter(writer, &key).await?;
            }
        }
        Ok(!writer.checkpoint_table.pending_keys().iter().any(|key| key.is_due(&awaited)))
    }

    pub fn waits_for_lock(&self) -> bool {
        !self.lock_retry.is_due()
    }

    /// Drops some of walmask's own keys among these tables, by the source's names, until they have switched. Gives
    /// whether none is left.
    pub async fn suspend_among(
        &mut self,
        writer: &mut ReplicaWriter,
        tables: &BTreeSet<TableName>,
    ) -> Result<bool> {
        let (session, keys) =
            (&writer.session, designed(writer, |ends| ends.iter().all(|end| tables.contains(end))));
        let keys = present(session, keys, MOST_TABLES_AT_ONCE as i64).await?;
        session.begin_attempt().await?;
        let result = drop_keys(session, &keys, self.lock_retry.limit()).await;
        session.end_attempt(result.is_ok()).await?;
        if result.as_ref().is_err_and(is_lock_failure) {
            if self.lock_retry.fail() {
                let count = tables.len();
                tracing::info!(
                    "the new rows of {count} tables that foreign keys join wait for their readers in the target"
                );
            }
            return Ok(false);
        }
        result?;
        self.lock_retry = LockRetry::default();
        let is_last = keys.len() < MOST_TABLES_AT_ONCE;
        queue(writer, keys);
        Ok(is_last)
    }

    async fn alter(&mut self, writer: &mut ReplicaWriter, key: &PendingKey) -> Result<()> {
        let session = &writer.session;
        session.run_deferred_checks().await?;
        session.begin_attempt().await?;
        session.execute(self.lock_retry.limit()).await?;
        let result = key.alter(session).await;
        session.end_attempt(result.is_ok()).await?;
        session.execute(LockRetry::NO_LIMIT).await?;
        let next = match result {
            Ok(next) => next,
            Err(problem) if is_lock_failure(&problem) => {
                self.lock_retry.fail();
                return Ok(());
            }
            Err(problem) if problem.code.is_transient() => return Err(problem),
            // The other table may be someone else's, with other rows or without the key.
            Err(problem) => {
                warn_of_missing_key(&key.table, &key.name, &problem);
                None
            }
        };
        self.lock_retry = LockRetry::default();
        writer.tables.retain(|_, table| ![&key.table, &key.references].contains(&&table.target.name));
        record(writer, key, next);
        Ok(())
    }

    /// Only after a commit, since another connection must see the key.
    pub fn start_validation(&mut self, writer: &ReplicaWriter) -> Result<()> {
        let pending = writer.checkpoint_table.pending_keys();
        if self.validation.is_some() || pending.is_empty() {
            return Ok(());
        }
        let awaited = awaited_targets(writer);
        if let Some(key) = pending.iter().find(|key| key.is_for_the_background() && key.is_due(&awaited)) {
            let own = key.clone();
            let work = async move |session: &mut Session| own.validate(session).await;
            let lock = WorkLock::new(&writer.replica.key);
            self.validation = Some((key.clone(), Background::start(&writer.replica, lock, work)?));
        }
        Ok(())
    }
}

fn record(writer: &mut ReplicaWriter, key: &PendingKey, next: Option<KeyStep>) {
    let pending = writer.checkpoint_table.pending_keys_mut();
    match (pending.iter().position(|it| it == key), next) {
        (Some(place), Some(next)) => pending[place].next = next,
        (Some(place), None) => drop(pending.remove(place)),
        (None, _) => {}
    }
}
