//! Plans the target's objects, and the role that they are made under.

use std::collections::BTreeSet;

use walmask_core::diagnostic::{Code, Diagnostic, Result, counted};
use walmask_core::event::RelationKind;
use walmask_postgres::Sql;

use super::checker::TargetChecker;
use super::inventory::Inventory;
use crate::postgres::objects::{
    Criteria, HIDDEN_VALUE, Maker, NO_ROLE, ObjectPlan, Renamer, SECRET, SourceObjects, UNREADABLE,
};
use crate::postgres::owner::{Delegation, Owner};
use crate::postgres::session::query;

/// The database's default collation. The columns that describe it differ from version to version.
const COLLATION: &str = "
    select provider || string_agg(replace(lower(value), '-', ''), ' ' order by key)
    from pg_database d, coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') provider, jsonb_each_text(to_jsonb(d))
    where datname = current_database() and key ~ '(collate|locale|rules)$' and (key <> 'datcollate' or provider = 'c')
    group by provider";

impl TargetChecker<'_> {
    /// Also gives what the owner role needs so far, if the sink is to log in as that.
    pub async fn plan_objects(
        &mut self,
        source: &Sql,
        inventory: &Inventory,
        is_source_database: bool,
    ) -> Result<(ObjectPlan, Option<Delegation>)> {
        let views = self.tables.iter().map(|it| it.table).filter(|it| it.kind != RelationKind::Table);
        let views: Vec<_> = views.map(|it| it.oid).collect();
        let (settings, objects) =
            (self.settings, SourceObjects::read(source, inventory.presences.clone(), &views).await?);
        let mut criteria = Criteria {
            is_full: settings.has_full_schema && !is_source_database,
            may_run_code: !is_source_database,
            trusts_source: settings.trusts_source,
            is_superuser: !query(
                self.as_sink_role(),
                "select where current_setting('is_superuser')::bool",
                &[],
            )
            .await?
            .is_empty(),
            replica_role: self.replica_role,
            upsert: settings.upsert,
            is_excepted: &|name| self.source_settings.selection.excepts(name),
            is_harmless: &|name| settings.is_harmless(name),
        };
        let mut delegation =
            Delegation { schemas: BTreeSet::from(["walmask".to_owned()]), others_tables: Vec::new() };
        for table in self.tables.iter().map(|it| it.table).chain(&inventory.hollow) {
            let target = settings.target_name(&table.name);
            match inventory.presences.get(&table.oid).map(|it| it.maker) {
                Some(Maker::Others) => delegation.others_tables.push(target.sql()),
                _ => drop(delegation.schemas.insert(target.schema)),
            }
        }
        let may_need_owner = self.sink_role.is_none() && !settings.trusts_source;
        let has_code = may_need_owner && objects.has_code(&criteria);
        let neighbours = if self.sink_role.is_none() { Owner::neighbours(&self.target).await? } else { None };
        let needs_owner = has_code || may_need_owner && neighbours.is_some();
        let obstacle =
            if needs_owner { Owner::obstacle(&self.target, settings, &delegation).await? } else { None };
        criteria.may_run_code &= obstacle.is_none();
        let relations =
            if settings.remaps.is_empty() { Vec::new() } else { objects.relations(source).await? };
        let renamer = Renamer::new(settings, relations, &objects);
        let mut plan = objects.plan(source, &criteria, renamer, is_source_database).await?;
        let ours: Option<String> = source.query_one("read the catalog", COLLATION, &[]).await?.get(0);
        plan.availability.has_other_collation =
            query(&self.target, COLLATION, &[]).await?.iter().any(|it| ours != it.get(0));

        let is_news = |(what, why): &(&String, &String)| inventory.records.left_out.get(*what) != Some(why);
        let mut problems = Vec::new();
        for (what, why) in plan.left_out.iter().filter(is_news).filter(|(_, why)| *why != NO_ROLE) {
            let remedy = match &**why {
                HIDDEN_VALUE | SECRET => {
                    "if it holds none, name it or its table in `harmless`; or create another version by hand"
                }
                UNREADABLE => "in the source, grant walmask's role SELECT on it",
                _ => "create it by hand if it is needed there",
            };
            problems.push(Diagnostic::warning(
                Code::TargetLeftOut,
                format!("sink {} goes without {what}, since {why}", self.sink),
                remedy,
            ));
        }
        if let Some((obstacle, remedy)) = obstacle.as_ref().filter(|_| has_code) {
            let count =
                counted(plan.left_out.values().filter(|why| *why == NO_ROLE).count() as u64, "object");
            let message = format!(
                "sink {} goes without functions, triggers and the like, {count} in all, which need a role of their own: {obstacle}",
                self.sink
            );
            let remedy = format!(
                "{remedy}; or, if the sink's role has no rights worth guarding, set trust_source = true"
            );
            problems.push(Diagnostic::warning(Code::TargetRole, message, remedy));
        }
        if let Some((obstacle, remedy)) = obstacle.as_ref().filter(|_| !has_code && neighbours == Some(true))
        {
            let message = format!(
                "sink {} goes without the operators of extensions, since another source's code is beside them and {obstacle}",
                self.sink
            );
            problems.push(Diagnostic::warning(Code::TargetRole, message, remedy));
        }
        if settings.trusts_source && neighbours.is_some() {
            let message = format!(
                "in sink {}, code finds nothing by a bare name in a schema that another source's code may write to",
                self.sink
            );
            let remedy = "remove trust_source, or give the sink a database of its own";
            problems.push(Diagnostic::warning(Code::TargetRole, message, remedy));
        }
        let has_owner = self.sink_role.is_some() || needs_owner && obstacle.is_none();
        if neighbours.is_some() && !has_owner {
            let wanted = plan.wanted.iter().map(|it| &it.object.key.name).collect();
            if let Some(theirs) = Owner::find_theirs(&self.target, wanted).await? {
                let message = format!(
                    "sink {} would use {theirs}, which is another source's and may run its code",
                    self.sink
                );
                let remedy = obstacle.map_or("remove trust_source".to_owned(), |(_, remedy)| remedy);
                let remedy = format!("{remedy}; or give the sink a database of its own");
                problems.push(Diagnostic::error(Code::MissingPrivilege, message, remedy));
            }
        }
        self.problems.append(&mut problems);
        Ok((plan, has_owner.then_some(delegation)))
    }
}
