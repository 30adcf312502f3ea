//! Takes objects off a table that they would keep from being altered or dropped, and puts them back.

use std::collections::{BTreeSet, HashMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName};
use walmask_postgres::Sql;

use super::catalog::{Side, read};
use super::graph::Graph;
use super::object::{Address, Kind, Object, PG_CLASS, PG_PROC};
use crate::postgres::backfill::is_any_large;
use crate::postgres::follow::DISPLACED;
use crate::postgres::search_path::on_bare_path;
use crate::postgres::session::{blame_target, query, with_free_plans};
use crate::postgres::writer::ReplicaWriter;

/// All that depends on table `$1`, on its column `$2` or on its constraint `$3`, at any depth. It stops at other tables
/// and at sequences, which do not go with it.
const DEPENDENTS: &str = "
    with recursive tree(id) as (select $1::oid union select relid from pg_partition_tree($1::oid)),
    found(class, id, sub) as (
        select 'pg_class'::regclass::oid, id, 0 from tree where $2::text is null and $3::text is null
        union select 'pg_class'::regclass, attrelid, attnum from pg_attribute where attrelid in (table tree) and attname = $2
        union select place.class, place.id, 0 from pg_constraint k,
                     lateral (values ('pg_constraint'::regclass, k.oid), ('pg_class'::regclass, conindid)) place(class, id)
              where conrelid = $1 and format('\"%s\"', replace(conname, '\"', '\"\"')) = $3
        union
        select next.class, next.id, 0 from found, lateral (
            select classid, objid from pg_depend where (refclassid, refobjid) = (found.class, found.id) and found.sub in (0, refobjsubid)
            union all
            select refclassid, refobjid from pg_depend
            where (classid, objid, deptype) = (found.class, found.id, 'i') and classid = 'pg_rewrite'::regclass) next(class, id)
        where not exists (select from pg_class c where next.class = 'pg_class'::regclass and c.oid = next.id and relkind in ('r', 'p', 'S')))
    select distinct class, id from found where sub = 0";

const GRANTS: &str = "
    with object(noun, owner, acl, columns) as (
        select 'TABLE', relowner, relacl, '' from pg_class where oid = $2 and $1::oid = 'pg_class'::regclass
        union all select 'TABLE', null, attacl, format('(%I)', attname) from pg_attribute where attrelid = $2 and $1::oid = 'pg_class'::regclass
        union all select 'ROUTINE', proowner, proacl, '' from pg_proc where oid = $2 and $1::oid = 'pg_proc'::regclass)
    select statement from (
        select 1, format('ALTER %s %s OWNER TO %s', noun, $3::text, owner::regrole) from object where pg_get_userbyid(owner) <> current_user
        union all select 2, format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', $3::text) from object where noun = 'ROUTINE' and acl is not null
        union all select 3, format('GRANT %s%s ON %s %s TO %s%s', privilege_type, columns, noun, $3::text,
                                   case grantee when 0 then 'PUBLIC' else grantee::regrole::text end,
                                   case when is_grantable then ' WITH GRANT OPTION' end) from object, aclexplode(acl)
    ) kept(place, statement) order by place";

/// The indexes, triggers and rules of relation `$1`.
const ATTACHED: &str = "select indexrelid from pg_index where indrelid = $1 union all select oid from pg_trigger where tgrelid = $1
                        union all select oid from pg_rewrite where ev_class = $1";

const USERS_OF_DISPLACED: &str = "
    with displaced(class, id) as materialized (
        select tableoid, oid from pg_type where oid >= 16384 and starts_with(ltrim(typname, '_'), $1)
        union all select tableoid, oid from pg_proc where oid >= 16384 and starts_with(proname, $1)
        union all select tableoid, oid from pg_collation where oid >= 16384 and starts_with(collname, $1)
        union all select tableoid, oid from pg_ts_config where starts_with(cfgname, $1))
    select distinct nspname::text, relname::text from displaced join pg_depend on (refclassid, refobjid) = (class, id)
    join pg_class c on c.oid = case classid when 'pg_attrdef'::regclass then (select adrelid from pg_attrdef where oid = objid)
                                            when 'pg_constraint'::regclass then (select conrelid from pg_constraint where oid = objid)
                                            when 'pg_class'::regclass then coalesce((select indrelid from pg_index where indexrelid = objid), objid) end
    join pg_namespace n on n.oid = relnamespace";

/// What is about to be altered or dropped.
#[derive(Clone, Copy)]
pub enum Site<'a> {
    Table,
    Column(&'a str),
    /// By its quoted name.
    Constraint(&'a str),
    /// Any change to a parent would reach its heirs, and theirs are refused.
    Inheritance,
}

/// Objects that have been dropped, in the order in which they can be made.
#[derive(Default)]
pub struct Lifted(Vec<(Object, Vec<String>)>);

impl Lifted {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The tables that have a column, default, constraint or index with an object that has given way to a newer version.
pub async fn users_of_displaced(sql: &Sql) -> Result<BTreeSet<TableName>> {
    let rows = with_free_plans(sql, query(sql, USERS_OF_DISPLACED, &[&DISPLACED])).await?;
    Ok(rows.iter().map(|row| TableName { schema: row.get(0), name: row.get(1) }).collect())
}

async fn dependents(sql: &Sql, table: Oid, site: Site<'_>) -> Result<Vec<Object>> {
    let (column, constraint) = match site {
        Site::Inheritance => {
            let objects = on_bare_path(sql, read(sql, Side::Target, &[table])).await?;
            return Ok(objects.into_iter().filter(|it| it.kind() == Kind::Inheritance).collect());
        }
        Site::Table => (None, None),
        Site::Column(name) => (Some(name), None),
        Site::Constraint(name) => (None, Some(name)),
    };
    let rows = with_free_plans(sql, query(sql, DEPENDENTS, &[&table, &column, &constraint])).await?;
    let found: Vec<Address> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    let ids: Vec<_> = found.iter().map(|it| it.1).collect();
    let graph = Graph::read(sql, Some(&ids)).await.map_err(blame_target)?;
    let ranks: HashMap<_, _> = graph.closure(found, |_| true).into_iter().zip(0..).collect();
    let mut objects = on_bare_path(sql, read(sql, Side::Target, &ids)).await?;
    // A partition's own parts change with their column.
    objects.retain(|it| {
        column.is_none() || !matches!(it.kind(), Kind::Index | Kind::Default | Kind::Statistics)
    });
    objects.sort_by_key(|it| (it.kind().is_facet().then_some(it.kind()), ranks.get(&it.address).copied()));
    Ok(objects)
}

impl ReplicaWriter {
    /// The statements that give an object's successor its owner, its grants, and what people have attached to it.
    pub(super) async fn additions_to(&self, object: &Object) -> Result<Vec<String>> {
        let (sql, (class, id)) = (&self.session.sql, object.address);
        if object.kind().is_facet() || object.relation != 0 || ![PG_CLASS, PG_PROC].contains(&class) {
            return Ok(Vec::new());
        }
        let grants = query(sql, GRANTS, &[&class, &id, &object.key.name]).await?;
        let ids: Vec<Oid> = query(sql, ATTACHED, &[&id]).await?.iter().map(|it| it.get(0)).collect();
        let mut attached = on_bare_path(sql, read(sql, Side::Target, &ids)).await?;
        attached.retain(|it| !self.objects.records.objects.contains_key(&it.key));
        let attached = attached.iter().map(|it| match it.kind() {
            // The old version may still have its name.
            Kind::Index => format!("DROP INDEX IF EXISTS {}; {}", it.key.name, it.text()),
            _ => it.text().to_owned(),
        });
        Ok(grants.iter().map(|row| row.get(0)).chain(attached).collect())
    }

    /// Drops walmask's objects at a site. A column also loses other people's views, if the role can make them again.
    pub async fn lift(&mut self, table: Oid, site: Site<'_>) -> Result<Lifted> {
        let (records, is_column) = (&self.objects.records.objects, matches!(site, Site::Column(_)));
        let is_in_the_way = |kind: Kind| !matches!(site, Site::Inheritance) || kind == Kind::Inheritance;
        if !is_column && !records.keys().any(|key| is_in_the_way(key.kind)) {
            return Ok(Lifted::default());
        }
        let mut objects = dependents(&self.session.sql, table, site).await?;
        // A serial's sequence may just have become an object, which must not go with its column.
        let is_planned = |tie: &Object| {
            let mut wanted = self.replica.objects.wanted.iter().map(|it| &it.object);
            tie.kind() == Kind::Ownership
                && wanted.any(|it| it.kind() == Kind::Sequence && it.label == tie.label)
        };
        let is_theirs = |it: &Object| !records.contains_key(&it.key) && !it.is_displaced() && !is_planned(it);
        let views: HashSet<_> =
            objects.iter().filter(|it| it.kind() == Kind::View).map(|it| it.address.1).collect();
        // Whatever goes with a view must come back with it.
        objects.retain(|it| {
            !is_theirs(it) || is_column && [it.address.1, it.relation].iter().any(|id| views.contains(id))
        });
        if !objects.is_empty() {
            self.builds.stop_objects(&self.session).await?;
            self.objects.touch();
        }
        let mut lifted = Vec::new();
        for object in objects.into_iter().rev() {
            let additions = self.additions_to(&object).await?;
            self.session.run_deferred_checks().await?;
            if self.session.attempt(&object.removal).await?.is_none() {
                lifted.insert(0, (object, additions));
            }
        }
        Ok(Lifted(lifted))
    }

    /// Makes the objects again as they were. Gives whether none of other people's is lost. One of walmask's that no
    /// longer fits, or that takes long, is left to the next pass.
    pub async fn put_back(&mut self, Lifted(objects): Lifted) -> Result<bool> {
        for (object, additions) in objects.into_iter().filter(|(it, _)| !it.is_displaced()) {
            let is_slow = object.kind() == Kind::Contents
                || object.kind().is_privileged()
                || matches!(object.kind(), Kind::Index | Kind::Constraint)
                    && self.is_on_large_table(&object).await?;
            let is_back = !is_slow
                && self.attempt(&format!("{}; {}", object.text(), additions.join("; "))).await?.is_none();
            match self.objects.records.objects.get_mut(&object.key) {
                Some(record) if is_back => record.target.clear(),
                Some(record) => record.additions = additions,
                None if is_back || object.kind() == Kind::Ownership => {}
                None => return Ok(false),
            }
        }
        self.objects.records.save(&self.session).await.map(|()| true)
    }

    /// Leaves all of them to the next pass.
    pub fn put_off(&mut self, Lifted(objects): Lifted) {
        for (object, additions) in objects {
            self.objects.records.objects.entry(object.key).and_modify(|record| record.additions = additions);
        }
    }

    pub(super) async fn is_on_large_table(&self, object: &Object) -> Result<bool> {
        is_any_large(&self.session, &[self.replica.objects.availability.renamer.name(&object.label).sql()])
            .await
    }
}
