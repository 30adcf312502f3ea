//! Sorts the source's tables by what the target has of them.

use std::collections::{BTreeSet, HashMap};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, Table, TableName};
use walmask_postgres::{Sql, catalog};
use walmask_sdk::Kind;

use super::checker::TargetChecker;
use crate::postgres::objects::{Maker, Presence, Records};
use crate::postgres::plan::DeliveredTable;
use crate::postgres::session::query;

/// Each table with the root of its partitions. And its columns, if it is newer than the replica and the role could own it.
const TABLES: &str = "
    select n.nspname::text, c.relname::text, root_schema.nspname::text, root.relname::text,
           case when c.oid > (select oid from pg_class where relname = 'sinks' and relnamespace = to_regnamespace('walmask'))
                 and pg_has_role(c.relowner, 'usage') and $1
                then array(select attname::text from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) end
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    join pg_class root on root.oid = coalesce(pg_partition_root(c.oid)::oid, c.oid) join pg_namespace root_schema on root_schema.oid = root.relnamespace
    where c.relkind in ('r', 'p') and c.oid >= 16384";

/// Its tables go by the source's names.
pub struct Inventory {
    pub presences: HashMap<Oid, Presence>,
    /// Those that are to be there without rows.
    pub hollow: Vec<Table>,
    /// See the plan's fields of these names.
    pub adopted: Vec<TableName>,
    pub detached: Vec<TableName>,
    pub records: Records,
}

impl TargetChecker<'_> {
    pub async fn take_inventory(
        &self,
        source: &Sql,
        key: &str,
        is_source_database: bool,
    ) -> Result<Inventory> {
        let rows = query(self.as_sink_role(), TABLES, &[&self.settings.upsert]).await?;
        let name = |row: &tokio_postgres::Row, at| TableName { schema: row.get(at), name: row.get(at + 1) };
        let present: HashMap<_, _> = rows.iter().map(|row| (name(row, 0), row)).collect();
        let own = self.checkpoint_table.tables.values().filter(|it| it.created.is_some());
        let own: BTreeSet<_> = own.map(|it| &it.target).collect();
        let (presences, hollow, adopted, detached) = <_>::default();
        let mut inventory = Inventory {
            presences,
            hollow,
            adopted,
            detached,
            records: Records::read(&self.target, key).await?,
        };
        for delivered in self.tables {
            let (table, target) = (delivered.table, self.settings.target_name(&delivered.table.name));
            let is_alike = |names: Vec<String>| {
                names.len() == table.columns.len() && names.iter().all(|it| table.column(it).is_some())
            };
            let may_be_adopted = delivered.record.late
                && !own.is_empty()
                && !self.checkpoint_table.tables.contains_key(&table.name.to_string());
            let mut maker = Maker::Walmask;
            match present.get(&target).filter(|_| self.checkpoint_table.created(&table.name).is_none()) {
                None => {}
                Some(row) if name(row, 2) != target && own.contains(&name(row, 2)) => {
                    inventory.detached.push(table.name.clone())
                }
                Some(row) if may_be_adopted && row.get::<_, Option<_>>(4).is_some_and(is_alike) => {
                    inventory.adopted.push(table.name.clone())
                }
                Some(_) => maker = Maker::Others,
            }
            inventory.presences.insert(table.oid, self.presence(delivered, maker));
        }

        let delivered: BTreeSet<_> = self.tables.iter().map(|it| &it.table.name).collect();
        let has_others = self.checkpoint_table.tables.values().any(|it| !delivered.contains(&it.source));
        let listed = if has_others || !self.settings.empty_tables.is_empty() {
            catalog::list(source).await?
        } else {
            Vec::new()
        };
        let mut hollow = Vec::new();
        for table in listed
            .iter()
            .filter(|it| !it.is_partition && !inventory.presences.contains_key(&it.oid))
            .collect::<Vec<_>>()
        {
            let created = self.checkpoint_table.created(&table.name);
            let has_rows = created.is_some_and(|it| it.empty.len() < it.columns.len());
            let may_be_hollow = self.settings.empty_tables.iter().any(|it| it.matches(&table.name))
                && (self.owns)(&table.name)
                && !is_source_database
                && table.name.schema != "walmask"
                && (created.is_some() || !present.contains_key(&self.settings.target_name(&table.name)));
            if may_be_hollow && !has_rows {
                hollow.push(table);
            } else if created.is_some() {
                inventory.presences.insert(table.oid, absent_rows(Maker::Earlier));
            }
        }
        if !hollow.is_empty() {
            inventory.hollow = catalog::describe(source, &hollow).await?;
            inventory.hollow.retain(|it| !it.from_extension);
            inventory
                .presences
                .extend(inventory.hollow.iter().map(|it| (it.oid, absent_rows(Maker::Walmask))));
        }
        Ok(inventory)
    }

    fn presence(&self, delivered: &DeliveredTable<'_>, maker: Maker) -> Presence {
        let (relation, table) = (self.delivered_relation(delivered), delivered.table);
        let (masked, kept): (Vec<_>, Vec<_>) = relation.fields.iter().partition(|it| it.source.masked);
        let mut kept: BTreeSet<_> = kept.iter().map(|it| it.name.clone()).collect();
        // A generated column may be made of any other.
        if table.columns.iter().all(|it| it.generated || kept.contains(&it.name)) {
            kept.extend(table.columns.iter().map(|it| it.name.clone()));
        }
        let labelled = masked.iter().filter(|field| {
            let own = table.column(&field.name).map(|it| &it.data_type);
            own.is_some_and(|own| {
                own.kind() == Kind::Enum && own.scalar.labels == field.data_type.scalar.labels
            })
        });
        Presence {
            maker,
            kept,
            labelled: labelled.map(|it| it.name.clone()).collect(),
            is_partial: delivered.filtered,
        }
    }
}

fn absent_rows(maker: Maker) -> Presence {
    Presence { maker, kept: BTreeSet::new(), labelled: BTreeSet::new(), is_partial: true }
}
