//! Makes up the difference between a plan's objects and the target's.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, TableName, quote_identifier};

use super::catalog::read_target;
use super::diff::{Action, action, displacement, is_adopted, is_obsolete, record_of};
use super::lift::users_of_displaced;
use super::object::{Key, Kind, Object};
use super::plan::{ObjectPlan, Wanted};
use super::privileged::{add_coordinate_systems, run_privileged};
use super::records::{Record, Records};
use crate::postgres::backfill::{LockRetry, MOST_TABLES_AT_ONCE, TURN, digest, is_lock_failure};
use crate::postgres::follow::{Build, Refusal};
use crate::postgres::session::{Session, connect, query};
use crate::postgres::writer::ReplicaWriter;

pub struct Objects {
    pub records: Records,
    /// The last plan that the stream has reached.
    reached: Option<Arc<ObjectPlan>>,
    /// Whether the target may differ from it.
    is_dirty: bool,
    /// What the target has refused since anything last changed, and why.
    refused: BTreeMap<Key, String>,
    /// Whether something has been made or dropped since then, which may be what they lacked.
    has_progressed: bool,
    /// What it refused in the end.
    lacking: BTreeMap<String, String>,
    /// Those that it would not drop, and that have had their warning.
    undropped: BTreeSet<Key>,
    lock_retry: LockRetry,
    /// With many objects, reading them takes a while, and so there is a pause after each time that found nothing to do.
    not_before: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// As a plan comes.
    Early,
    /// Between source transactions. Long work goes to the background.
    Late,
    /// At the end of a `copy`.
    Whole,
}

/// One walk through the objects.
struct Pass {
    stage: Stage,
    present: BTreeMap<Key, Object>,
    /// The OID of the table of checkpoints. What is older was there before the replica.
    oldest: Oid,
    /// The domains that it has made, which no row has yet.
    new_domains: HashSet<TableName>,
    changes: usize,
    /// Whether something waits for a commit, a lock, the background or the next turn.
    is_partial: bool,
    deadline: Instant,
}

impl Objects {
    pub fn new(records: Records) -> Self {
        let (reached, is_dirty, refused, has_progressed, lacking, undropped, lock_retry) = <_>::default();
        Self {
            records,
            reached,
            is_dirty,
            refused,
            has_progressed,
            lacking,
            undropped,
            lock_retry,
            not_before: Instant::now(),
        }
    }

    pub fn reach(&mut self, plan: Arc<ObjectPlan>) {
        self.reached = Some(plan);
        self.touch();
    }

    /// For a change to a table, after which objects may be missing or possible.
    pub fn touch(&mut self) {
        let has_any = |plan: &Arc<ObjectPlan>| !plan.wanted.is_empty() || !self.records.objects.is_empty();
        self.is_dirty = self.reached.as_ref().is_some_and(has_any);
        self.refused.clear();
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }
}

impl Pass {
    fn is_over(&mut self) -> bool {
        let is_over = self.stage == Stage::Late
            && (self.changes >= MOST_TABLES_AT_ONCE || Instant::now() > self.deadline);
        self.is_partial |= is_over;
        is_over
    }
}

impl ReplicaWriter {
    /// Makes what the tables need, and drops what could refuse a row and the source no longer has.
    pub async fn prepare_objects(&mut self) -> Result<()> {
        let plan = self.replica.objects.clone();
        let is_concerned = |it: &Wanted| it.is_early || it.object.kind().may_refuse_rows();
        if plan.wanted.iter().any(is_concerned)
            || self.objects.records.objects.keys().any(|it| it.kind.may_refuse_rows())
        {
            self.objects.refused.clear();
            while !self.pass(Stage::Early).await? {}
            self.outdate_users_of_displaced().await?;
        }
        if let Some(rows) = &plan.coordinate_systems
            && let Some(refusal) = add_coordinate_systems(&self.replica, rows).await?
        {
            self.note_lacking("the user's coordinate systems".to_owned(), refusal.message.clone());
        }
        self.store_records().await
    }

    /// Does some of what is left, between source transactions.
    pub async fn follow_objects(&mut self) -> Result<()> {
        if self.objects.is_dirty
            && self.objects.lock_retry.is_due()
            && Instant::now() >= self.objects.not_before
        {
            self.objects.is_dirty = !self.pass(Stage::Late).await?;
            let users = self.outdate_users_of_displaced().await?;
            self.due.add_once(users.iter().filter_map(|it| self.replica.designs.get(it)));
            let sequences =
                self.replica.objects.wanted.iter().filter(|it| it.object.kind() == Kind::Sequence);
            self.sequences.new_in.extend(sequences.map(|it| it.object.key.name.clone()));
            self.store_records().await?;
        }
        Ok(())
    }

    /// For a `copy`: does all that can be done in its transaction. It is still dirty if more must follow the commit.
    pub async fn make_objects(&mut self) -> Result<()> {
        self.objects.reach(self.replica.objects.clone());
        self.finish_objects().await
    }

    pub async fn finish_objects(&mut self) -> Result<()> {
        while self.objects.is_dirty {
            let pass = self.walk(Stage::Whole).await?;
            if self.end_pass(&pass) {
                self.objects.is_dirty = pass.is_partial;
                break;
            }
        }
        self.store_records().await
    }

    async fn store_records(&mut self) -> Result<()> {
        let (plan, designs) = (&self.replica.objects, self.replica.designs.values());
        let lacking =
            self.objects.lacking.iter().chain(&plan.left_out).map(|(what, why)| (what.clone(), why.clone()));
        self.objects.records.left_out = lacking.chain(designs.flat_map(|it| it.notes())).collect();
        self.objects.records.save(&self.session).await
    }

    pub fn note_lacking(&mut self, what: String, why: String) {
        if self.objects.records.left_out.get(&what) != Some(&why) {
            let message = format!("sink {} goes without {what}: {why}", self.replica.settings.name);
            let remedy = "mend that in the target, and it is tried again at the next start or migration";
            Diagnostic::warning(Code::TargetLeftOut, message, remedy).log();
        }
        self.objects.lacking.insert(what, why);
    }

    /// Gives whether nothing is left to do at this stage.
    async fn pass(&mut self, stage: Stage) -> Result<bool> {
        let pass = self.walk(stage).await?;
        Ok(self.end_pass(&pass))
    }

    fn end_pass(&mut self, pass: &Pass) -> bool {
        self.objects.has_progressed |= pass.changes > 0;
        if pass.changes > 0 || pass.is_partial && pass.stage == Stage::Late {
            return false;
        }
        if std::mem::take(&mut self.objects.has_progressed) && !self.objects.refused.is_empty() {
            self.objects.refused.clear();
            return false;
        }
        for (key, why) in self.objects.refused.clone().into_iter().filter(|(_, why)| !why.is_empty()) {
            if self.replica.objects.find(&key).is_some() {
                self.note_lacking(key.to_string(), why);
            } else if pass.stage != Stage::Early && self.objects.undropped.insert(key.clone()) {
                let message = format!(
                    "sink {} keeps {key}, which it should no longer have: {why}",
                    self.replica.settings.name
                );
                Diagnostic::warning(Code::TargetLeftOut, message, "drop what depends on it in the target")
                    .log();
            }
        }
        true
    }

    async fn walk(&mut self, stage: Stage) -> Result<Pass> {
        let (plan, began) = (self.replica.objects.clone(), Instant::now());
        let present = read_target(&self.session.sql).await?;
        let reading = began.elapsed();
        let deadline = Instant::now() + TURN.max(reading);
        let oldest = query(&self.session.sql, "select to_regclass('walmask.sinks')::oid", &[]).await?;
        let oldest = oldest.first().and_then(|row| row.get(0)).unwrap_or(Oid::MAX);
        let mut pass = Pass {
            stage,
            present,
            oldest,
            new_domains: HashSet::new(),
            changes: 0,
            is_partial: false,
            deadline,
        };
        self.drop_obsolete(&plan, &mut pass).await?;
        for wanted in &plan.wanted {
            if !self.objects.refused.contains_key(&wanted.object.key) && !pass.is_over() {
                self.follow_object(wanted, &mut pass).await?;
            }
        }
        self.objects.not_before = Instant::now() + reading * if pass.changes == 0 { 4 } else { 0 };
        self.objects.lacking.retain(|what, _| {
            plan.wanted.iter().any(|it| {
                it.object.key.to_string() == *what
                    && !self.objects.records.objects.contains_key(&it.object.key)
            }) || self.objects.refused.keys().any(|it| it.to_string() == *what)
        });
        Ok(pass)
    }

    async fn drop_obsolete(&mut self, plan: &ObjectPlan, pass: &mut Pass) -> Result<()> {
        let (records, reached) = (&mut self.objects.records, self.objects.reached.clone());
        // A sequence that its column owns, and that the plan lacks, has become a part of its table.
        let ties = pass.present.values().filter(|it| it.kind() == Kind::Ownership);
        let tied: HashSet<_> = ties.map(|it| it.other).collect();
        records.objects.retain(|key, _| {
            let is_ceded = |it: &Object| {
                key.kind == Kind::Ownership || key.kind == Kind::Sequence && tied.contains(&it.address.1)
            };
            plan.find(key).is_some()
                || plan.untouched.contains(key)
                || pass.present.get(key).is_some_and(|it| !is_ceded(it))
        });
        let is_due = |object: &&Object| match pass.stage {
            Stage::Early => object.kind().may_refuse_rows(),
            _ => reached.as_ref().is_some_and(|it| it.find(&object.key).is_none()),
        };
        let mut obsolete: Vec<_> = pass
            .present
            .values()
            .filter(|it| is_obsolete(it, plan, records))
            .filter(is_due)
            .cloned()
            .collect();
        obsolete.retain(|it| !self.objects.refused.contains_key(&it.key));
        // The newer ones tend to need the older ones.
        obsolete.sort_by_key(|it| std::cmp::Reverse((it.kind().is_facet(), it.address.1)));
        for object in obsolete {
            if pass.is_over() {
                break;
            }
            match self.run_for(&object, &removal(&object), pass).await? {
                Some(None) => {
                    drop((self.objects.records.objects.remove(&object.key), pass.present.remove(&object.key)))
                }
                // No refresh will reach it, so its rows would outlast a new mask.
                Some(Some(refusal)) if object.kind() == Kind::MaterializedView => {
                    self.attempt(&format!("REFRESH MATERIALIZED VIEW {} WITH NO DATA", object.key.name))
                        .await?;
                    self.objects.refused.insert(object.key, refusal.message.clone());
                }
                // A table that is about to be backfilled may still have the type.
                Some(Some(_))
                    if object.is_displaced() && object.kind() != Kind::View
                        || object.kind().is_type()
                        || object.kind() == Kind::Schema =>
                {
                    self.objects.refused.insert(object.key, String::new());
                }
                Some(Some(refusal)) => drop(self.objects.refused.insert(object.key, refusal.message.clone())),
                None => {}
            }
        }
        Ok(())
    }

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

    async fn follow_object(&mut self, wanted: &Wanted, pass: &mut Pass) -> Result<()> {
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
                let is_void = |it: &&Object| it.kind() == Kind::Contents || it.text().ends_with(" NOT VALID");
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
        self.objects.records.objects.entry(object.key.clone()).or_insert_with(Record::default);
        self.builds.queue(Build { source: None, subject: subject(object), statements });
        pass.is_partial = true;
        Ok(None)
    }

    /// Runs a statement for an object. Gives `None` if it has to wait.
    async fn run_for(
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

    /// Notes that the tables which use an object's former version are not as designed, and gives their source's names.
    async fn outdate_users_of_displaced(&mut self) -> Result<BTreeSet<TableName>> {
        let users = users_of_displaced(&self.session.sql).await?;
        let placements = self.checkpoint_table.tables.values().filter(|it| users.contains(&it.target));
        let sources: BTreeSet<_> = placements.map(|it| it.source.clone()).collect();
        for source in &sources {
            self.checkpoint_table.amend(source, |it| it.created = it.created.take().map(|it| it.altered()));
        }
        Ok(sources)
    }
}

fn subject(object: &Object) -> String {
    format!("{} {}", object.text(), object.version)
}

/// The sink's own role runs no text that the owner role has read, since that role's code could have made it up.
fn removal(object: &Object) -> String {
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
