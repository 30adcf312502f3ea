//! Checks a Postgres target before anything is written to it, and gives the plan with which the sink opens. Tables
//! that walmask creates are designed, and those of others are compared with the rows that they will get.

mod checker;
mod existing_tables;
mod hazards;
mod inventory;
mod names;
mod objects;
mod own_tables;
mod privileges;
mod trial;
mod watermark;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use checker::TargetChecker;
use inventory::Inventory;
use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::event::{Attachment, Relation, TableName};
use walmask_mask::Keyring;
use walmask_postgres::Sql;
use walmask_postgres::source::SourceSettings;

use super::checkpoint_table::{self, CheckpointTable};
use super::design::TableDesign;
use super::loosen::{loosening_statements, outgrown_enums};
use super::objects::{Availability, Maker, SchemaWatch};
use super::owner::Owner;
use super::plan::{DeliveredTable, ReplicaPlan};
use super::sequences::own_range;
use super::session::{connect_both, in_sink, query, try_replica_role};
use super::source_ddl::SourceDdl;
use super::target::TargetTable;
use crate::settings::{PostgresSettings, SinkSettings};
use crate::{Command, SinkContext};

/// Where the tables come from, and the key that masks them.
#[derive(Clone, Copy)]
pub struct Upstream<'a> {
    pub settings: &'a SourceSettings,
    pub sql: &'a Sql,
    pub keyring: &'a Keyring,
    /// Whether a table is this shard's.
    pub owns: &'a dyn Fn(&TableName) -> bool,
}

/// What the checks of the tables add to the plan. The maps are by the source's name.
#[derive(Default)]
struct TablePlans {
    keys: HashMap<TableName, Vec<Vec<String>>>,
    designs: HashMap<TableName, Arc<TableDesign>>,
    compared: Vec<Arc<Relation>>,
    /// The statements that relax the tables which walmask created earlier.
    loosening: Vec<String>,
    /// The target's schemas in which a table is to be created.
    schemas_to_create_in: BTreeSet<String>,
    /// Whether any table has, or will get, a trigger or a foreign key.
    has_triggers: bool,
}

/// Leaves nothing changed. Gives the plan and every problem that was found.
///
/// # Errors
/// If the source or the target cannot be read.
pub async fn inspect(
    sink: &SinkSettings,
    settings: &PostgresSettings,
    context: SinkContext<'_>,
    command: Command,
    upstream: Upstream<'_>,
    tables: &[DeliveredTable<'_>],
) -> Result<(ReplicaPlan, Vec<Diagnostic>)> {
    let (target, sink_role) = connect_both(settings).await?;
    let key = checkpoint_table::key(&sink.name, context);
    let mut checker = TargetChecker {
        source_settings: upstream.settings,
        keyring: upstream.keyring,
        sink: &sink.name,
        settings,
        tables,
        watermark: sink.watermark(upstream.keyring),
        checkpoint_table: CheckpointTable::read(&target, &key).await.map_err(in_sink(&sink.name))?,
        replica_role: try_replica_role(sink_role.as_ref().unwrap_or(&target)).await,
        owns: upstream.owns,
        target,
        sink_role,
        claimed: Vec::new(),
        problems: Vec::new(),
    };
    // The sink may be at work meanwhile, and a table that it has just created would pass for someone else's.
    let mut retries = 0..3;
    loop {
        let before = shown_snapshots(&checker.checkpoint_table);
        let planned = checker.plan(upstream.sql, key.clone(), command).await;
        // Postgres gives this for an object that is dropped while its definition is printed.
        let was_overtaken = planned.as_ref().is_err_and(|it| it.sqlstate.as_deref() == Some("XX000"));
        match CheckpointTable::read(&checker.target, &key).await {
            Ok(now) if shown_snapshots(&now) != before || was_overtaken && retries.next().is_some() => {
                (checker.checkpoint_table, checker.claimed, checker.problems) = (now, Vec::new(), Vec::new());
            }
            now => return planned.and_then(|planned| now.map(|_| planned)).map_err(in_sink(&sink.name)),
        }
    }
}

/// The number of each snapshot that readers see, by table. Every switch changes this.
fn shown_snapshots(checkpoint_table: &CheckpointTable) -> Vec<(String, u64)> {
    let whole = checkpoint_table.checkpoint.tables.iter().filter(|(_, sync)| sync.snapshot_lsn.is_some());
    whole.map(|(table, sync)| (table.clone(), sync.snapshot_number)).collect()
}

impl TargetChecker<'_> {
    async fn plan(
        &mut self,
        source: &Sql,
        key: String,
        command: Command,
    ) -> Result<(ReplicaPlan, Vec<Diagnostic>)> {
        let checkpoint = self.checkpoint_table.checkpoint.clone();
        self.checkpoint_table.forget_remapped(self.settings);
        if self.sink_role.is_none() && !self.settings.trusts_source {
            let placed = self.checkpoint_table.tables.values().map(|it| it.target.clone());
            let delivered = self.tables.iter().map(|it| self.settings.target_name(&it.table.name));
            Owner::refuse_others(&self.target, placed.chain(delivered).collect()).await?;
        }
        let (database, is_source_database) = self.identify_database(source).await?;
        self.check_target_names(is_source_database);
        self.check_unused_remaps();

        let is_opening = command == Command::Run && self.tables.iter().all(|it| !it.is_planned);
        let mut watch = if is_opening { SchemaWatch::start(source).await? } else { SchemaWatch::default() };
        let surveyed = if command == Command::Run { Some(source.wal_end().await?) } else { None };
        let inventory = self.take_inventory(source, &key, is_source_database).await?;
        let (mut objects, mut delegation) = self.plan_objects(source, &inventory, is_source_database).await?;
        let mut plans = self.plan_tables(source, (&inventory, &objects.availability), command).await?;
        objects.require(plans.designs.values().flat_map(|it| it.needs.clone()));
        watch.has_objects = !(objects.wanted.is_empty()
            && inventory.hollow.is_empty()
            && inventory.records.objects.is_empty());

        let partitions =
            plans.designs.values().flat_map(|it| &it.tree).flat_map(|it| &it.partitions).map(|it| &it.name);
        let tables = plans.designs.values().map(|it| &it.target).chain(partitions).map(|it| &it.schema);
        let required: BTreeSet<_> =
            tables.chain(objects.schemas().filter(|it| it.1).map(|it| it.0)).collect();
        let wanted: BTreeSet<_> = objects.schemas().map(|it| it.0).chain(required.iter().copied()).collect();
        let lacking = "select name from unnest($1::text[]) name where not exists (select from pg_namespace where nspname = name::name)
                       and (name = any ($2) or has_database_privilege(current_database(), 'create'))";
        let lacking =
            query(self.as_sink_role(), lacking, &[&Vec::from_iter(&wanted), &Vec::from_iter(&required)])
                .await?;
        let new_schemas: Vec<String> = lacking.iter().map(|row| row.get(0)).collect();
        // It gets no further schema that the target has of its own, whatever the source calls its schemas.
        let shared = wanted.iter().filter(|it| required.contains(*it) || **it == "public");
        delegation.iter_mut().for_each(|it| it.schemas.extend(shared.clone().map(|it| it.to_string())));
        self.check_privileges(!new_schemas.is_empty(), plans.has_triggers).await?;
        // It takes the load tables of `run`, and the table of checkpoints.
        if command == Command::Run || !checkpoint_table::exists(&self.target).await? {
            plans.schemas_to_create_in.insert("walmask".to_owned());
        }
        self.check_schema_privileges(Vec::from_iter(plans.schemas_to_create_in)).await?;

        let outdated = plans.designs.iter().filter(|(_, design)| self.checkpoint_table.is_outdated(design));
        let planned = self.tables.iter().filter(|it| !it.is_planned).map(|it| &it.table.name);
        let plan = ReplicaPlan {
            surveyed,
            outdated: outdated.map(|(name, _)| name.clone()).collect(),
            gone: self.find_gone(source).await?,
            prunes: planned.map(|name| (name.clone(), self.prunes(name, &plans.designs))).collect(),
            checkpoint,
            keys: plans.keys,
            settings: self.settings.clone(),
            key,
            source: (self.source_settings.endpoint.clone()?, source.address.clone()),
            address: self.target.address.clone(),
            replica_role: self.replica_role,
            own_range: own_range(source, self.settings).await?,
            has_owner: delegation.is_some(),
            delegation: delegation.unwrap_or_default(),
            new_schemas,
            objects: Arc::new(objects),
            watch,
            adopted: inventory.adopted,
            detached: inventory.detached,
            loosening: plans.loosening,
            designs: plans.designs,
            compared: plans.compared,
            claimed: std::mem::take(&mut self.claimed),
            database,
        };
        Ok((plan, std::mem::take(&mut self.problems)))
    }

    fn prunes(
        &self,
        table: &TableName,
        designs: &HashMap<TableName, Arc<TableDesign>>,
    ) -> BTreeSet<Attachment> {
        // A backfill that is under way may have read a partition that the table itself never had.
        let sync = self.checkpoint_table.checkpoint.tables.get(&table.to_string());
        let tree = designs
            .get(table)
            .and_then(|it| it.tree.as_ref())
            .filter(|_| sync.is_none_or(|it| it.backfill.is_none()));
        let had = self.checkpoint_table.created(table).into_iter().flat_map(|it| it.leaves.iter().cloned());
        tree.map(|tree| had.chain(tree.attachments()).collect()).unwrap_or_default()
    }

    async fn plan_tables(
        &mut self,
        source: &Sql,
        known: (&Inventory, &Availability),
        command: Command,
    ) -> Result<TablePlans> {
        let ((inventory, objects), mut plans) = (known, TablePlans::default());
        let unplanned = self.tables.iter().filter(|it| !it.is_planned);
        let oids: Vec<_> =
            unplanned.clone().map(|it| it.table).chain(&inventory.hollow).map(|it| it.oid).collect();
        let mut source_ddls = SourceDdl::read(source, &oids).await?;
        for delivered in unplanned {
            let source_ddl = source_ddls.remove(&delivered.table.oid).unwrap_or_default();
            self.check_table(source, (delivered, source_ddl), known, command, &mut plans).await?;
        }
        for table in &inventory.hollow {
            let relation = Relation { oid: table.oid, name: table.name.clone(), fields: Vec::new() };
            let (source_ddl, is_new) = (
                source_ddls.remove(&table.oid).unwrap_or_default(),
                self.checkpoint_table.created(&table.name).is_none(),
            );
            let design = self.design((table, &relation), (&source_ddl, objects), &inventory.hollow, is_new);
            plans.schemas_to_create_in.extend(is_new.then(|| design.target.schema.clone()));
            plans.designs.insert(table.name.clone(), Arc::new(design));
        }
        Ok(plans)
    }

    /// The owner role gets its rights on someone else's table only once that has passed, so the sink's own role looks.
    async fn compare_as_writer(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let Some(sink_role) = self.sink_role.take_if(|_| !existing.writable) else {
            return self.compare(delivered, existing).await;
        };
        let owner = std::mem::replace(&mut self.target, sink_role);
        let compared = match TargetTable::read(&self.target, &existing.name).await {
            Ok(Some(existing)) => self.compare(delivered, &existing).await,
            read => read.map(drop),
        };
        self.sink_role = Some(std::mem::replace(&mut self.target, owner));
        compared
    }

    async fn check_table(
        &mut self,
        source: &Sql,
        (delivered, mut source_ddl): (&DeliveredTable<'_>, SourceDdl),
        (inventory, objects): (&Inventory, &Availability),
        command: Command,
        plans: &mut TablePlans,
    ) -> Result<()> {
        let name = &delivered.table.name;
        let existing = TargetTable::read(&self.target, &self.settings.target_name(name)).await?;
        let existing = existing.filter(|_| !inventory.detached.contains(name));
        match &existing {
            Some(existing) => {
                plans.has_triggers |= existing.has_triggers;
                let usable = existing.uniques.iter().filter(|it| it.finds_rows || it.is_deferrable_key);
                plans.keys.insert(name.clone(), usable.map(|key| key.columns.clone()).collect());
                self.protect_copied_rows(delivered, existing).await?;
                if inventory.presences.get(&delivered.table.oid).is_some_and(|it| it.maker == Maker::Others) {
                    plans.compared.push(delivered.masker.output.clone());
                    if command == Command::Run {
                        self.check_subset_keys(delivered, existing).await?;
                    }
                    return self.compare_as_writer(delivered, existing).await;
                }
            }
            None => {
                plans.has_triggers |= !delivered.table.foreign_keys.is_empty();
                plans.schemas_to_create_in.insert(self.settings.target_name(name).schema);
                self.check_name_is_free(name, inventory).await?;
            }
        }
        self.mark_risks(source, delivered, (&mut source_ddl, objects), existing.is_none()).await?;
        let relation = self.delivered_relation(delivered);
        let design = self.design(
            (delivered.table, &relation),
            (&source_ddl, objects),
            &inventory.hollow,
            existing.is_none(),
        );
        if let Some((existing, created)) = existing.as_ref().zip(self.checkpoint_table.created(name)) {
            plans.loosening.extend(match command {
                Command::Run => outgrown_enums(delivered, &design, existing),
                Command::Copy => loosening_statements(delivered, &design, existing, created),
            });
        }
        plans.designs.insert(name.clone(), Arc::new(design));
        Ok(())
    }
}
