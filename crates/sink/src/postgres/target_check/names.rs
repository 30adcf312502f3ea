//! Checks that each source table has a place of its own in the target.

use std::collections::{BTreeSet, HashMap};

use walmask_core::diagnostic::{Code, Diagnostic, Result, suggest};
use walmask_core::event::{RelationKind, TableName};
use walmask_core::policy::parse_name;
use walmask_postgres::Sql;

use super::checker::TargetChecker;
use super::inventory::Inventory;
use crate::postgres::objects::Kind;
use crate::postgres::session::{blame_target, query};

/// For servers that refuse their system identifier: catalog rows that a standby shares with its primary, and that two
/// databases which were made apart hardly do.
const INHERITED_IDENTITY: &str = "
    select concat_ws(' ', oid, xmin, datname,
                     (select concat_ws(' ', oid, xmin, relname) from pg_class
                      where oid >= 16384 and relkind in ('r', 'p') order by oid limit 1))
    from pg_database where datname = current_database()";

impl TargetChecker<'_> {
    /// Gives a text that identifies the target database, and whether that is the source's own.
    pub async fn identify_database(&self, source: &Sql) -> Result<(String, bool)> {
        let doing = "identify the source";
        let is_standby: bool = source.query_one(doing, "select pg_is_in_recovery()", &[]).await?.get(0);
        // A server restored from the source's backup shares its system identifier, but so does a standby's primary.
        let systems = match is_standby {
            true => source
                .system_identifier()
                .await?
                .zip(self.target.system_identifier().await.map_err(blame_target)?),
            false => None,
        };
        let identify = match systems {
            Some(_) => "select current_database()::text",
            None if is_standby => INHERITED_IDENTITY,
            None => "select concat_ws(' ', pg_postmaster_start_time(), current_database())",
        };
        let (own_system, system) = systems.unwrap_or_default();
        let own: String = source.query_one(doing, identify, &[]).await?.get(0);
        let database: String =
            query(&self.target, identify, &[]).await?.iter().map(|row| row.get::<_, &str>(0)).collect();
        Ok((format!("{system} {database}"), own_system == system && own == database))
    }

    /// Refuses two tables with one target, and a target that the pipeline would itself read.
    pub fn check_target_names(&mut self, is_source_database: bool) {
        let delivered: BTreeSet<_> = self.tables.iter().map(|it| &it.table.name).collect();
        let mut sources = HashMap::new();
        for name in self.tables.iter().map(|it| &it.table.name) {
            let target = self.settings.target_name(name);
            if is_source_database
                && (delivered.contains(&target) || self.source_settings.selection.includes([&target]))
            {
                let message = format!(
                    "the target of {name} is {target} in the source's own database, where it is itself selected"
                );
                self.refuse(
                    Code::TargetIsSource,
                    name,
                    message,
                    "point `url` at another database, or `remap` to a schema that [source] leaves out",
                );
            } else if let Some(other) = sources.insert(target.clone(), name) {
                self.refuse(
                    Code::TargetMismatch,
                    name,
                    format!("{other} and {name} both go to {target}"),
                    "correct `remap`",
                );
            }
        }
    }

    /// The source's names of walmask's tables of which the source has no table under that name.
    pub async fn find_gone(&self, source: &Sql) -> Result<Vec<TableName>> {
        let select =
            "select nspname::text, relname::text from pg_class join pg_namespace n on n.oid = relnamespace
                      where relkind in ('r', 'p') and not relispartition";
        let rows = source.query("list the tables", select, &[]).await?;
        let listed = rows.iter().map(|it| TableName { schema: it.get(0), name: it.get(1) });
        let views = self.tables.iter().map(|it| it.table).filter(|it| it.kind != RelationKind::Table);
        let listed: BTreeSet<_> = listed.chain(views.map(|it| it.name.clone())).collect();
        let own = self.checkpoint_table.tables.values().filter(|it| it.created.is_some());
        Ok(own.map(|it| it.source.clone()).filter(|name| !listed.contains(name)).collect())
    }

    pub fn check_unused_remaps(&mut self) {
        let names: Vec<_> = self
            .tables
            .iter()
            .flat_map(|it| [it.table.name.to_string(), it.table.name.schema.clone()])
            .collect();
        for unused in self.settings.unused_remaps(self.tables.iter().map(|it| &it.table.name)) {
            let remedy = suggest(unused, names.iter().map(String::as_str), "correct it or remove it");
            let message = format!("`{unused}` in `remap` matches no delivered table");
            self.problems
                .push(Diagnostic::warning(Code::UnmatchedPattern, message, remedy).at(&self.settings.place));
        }
    }

    pub async fn check_name_is_free(&mut self, name: &TableName, inventory: &Inventory) -> Result<()> {
        let target = self.settings.target_name(name);
        let taken = "select from pg_class join pg_namespace n on n.oid = relnamespace where nspname = $1 and relname = $2";
        // One of walmask's views gives way to the table that has taken its name in the source.
        let is_own_view = |kind| {
            inventory.records.objects.keys().any(|it| {
                it.kind == kind
                    && parse_name(&it.name) == Some(vec![target.schema.clone(), target.name.clone()])
            })
        };
        let is_free = inventory.detached.contains(name)
            || is_own_view(Kind::View)
            || is_own_view(Kind::MaterializedView);
        if !is_free && !query(&self.target, taken, &[&target.schema, &target.name]).await?.is_empty() {
            let message = format!("{target} in sink {} exists, but is not a table", self.sink);
            self.refuse(Code::TargetMismatch, name, message, "drop it there, or `remap` to another name");
        }
        Ok(())
    }
}
