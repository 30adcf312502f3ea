//! Makes up the difference between a plan's objects and the target's.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, TableName};

use super::catalog::read_target;
use super::diff::is_obsolete;
use super::lift::users_of_displaced;
use super::making::removal;
use super::object::{Key, Kind, Object};
use super::plan::{ObjectPlan, Wanted};
use super::privileged::add_coordinate_systems;
use super::records::Records;
use crate::postgres::backfill::{LockRetry, MOST_TABLES_AT_ONCE, TURN};
use crate::postgres::session::query;
use crate::postgres::writer::ReplicaWriter;

pub struct Objects {
    pub records: Records,
    /// The last plan that the stream has reached.
    pub(super) reached: Option<Arc<ObjectPlan>>,
    /// Whether the target may differ from it.
    is_dirty: bool,
    /// What the target has refused since anything last changed, and why.
    pub(super) refused: BTreeMap<Key, String>,
    /// Whether something has been made or dropped since then, which may be what they lacked.
    has_progressed: bool,
    /// What it refused in the end.
    lacking: BTreeMap<String, String>,
    /// Those that it would not drop, and that have had their warning.
    undropped: BTreeSet<Key>,
    pub(super) lock_retry: LockRetry,
    /// With many objects, reading them takes a while, and so there is a pause after each time that found nothing to do.
    not_before: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// As a plan comes.
    Early,
    /// Between source transactions. Long work goes to the background.
    Late,
    /// At the end of a `copy`.
    Whole,
}

/// One walk through the objects.
pub struct Pass {
    pub stage: Stage,
    pub present: BTreeMap<Key, Object>,
    /// The OID of the table of checkpoints. What is older was there before the replica.
    pub oldest: Oid,
    /// The domains that it has made, which no row has yet.
    pub new_domains: HashSet<TableName>,
    pub changes: usize,
    /// Whether something waits for a commit, a lock, the background or the next turn.
    pub is_partial: bool,
    pub deadline: Instant,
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
