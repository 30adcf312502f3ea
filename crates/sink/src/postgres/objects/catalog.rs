//! Reads a database's objects. The source and the target are read alike, so that their texts can be compared.
//! The search path must be `pg_catalog` alone, under which each definition names the schema of all that it uses.

use std::collections::BTreeMap;

use tokio_postgres::Row;
use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName};
use walmask_postgres::{Sql, quote_literal};

use super::object::{Key, Kind, Object};
use crate::postgres::search_path::on_bare_path;
use crate::postgres::source_ddl::IS_VOLATILE;

const DOING: &str = "read the schema's objects";
const OBJECTS: &str = include_str!("objects.sql");
/// Printing a definition locks the relations that it names until the statement ends.
const OBJECTS_AT_ONCE: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source,
    Target,
}

/// Leaves out what belongs to Postgres, to an extension, to walmask, to one session, or to another object.
fn users_objects() -> String {
    format!(
        "(\n{OBJECTS}) o left join pg_class r on r.oid = relation
         left join pg_namespace n on n.oid = coalesce(nullif(namespace, 0), relnamespace)
         where id >= 16384 and coalesce(nspname, '') !~ '^(pg_|walmask$|information_schema$)'
           and not (coalesce(nspname, '') ~ '_guard$' and exists (select from pg_proc where pronamespace = n.oid and proname = 'unpublish'))
           and not exists (
             select from pg_depend where (classid, objid, objsubid) = (class, id, 0)
               and (deptype = 'e' or deptype = 'i' and kind <> 'comment on' and refobjid <> id))"
    )
}

pub async fn read_target(target: &Sql) -> Result<BTreeMap<Key, Object>> {
    let objects = on_bare_path(target, read_all(target, Side::Target)).await?;
    Ok(objects.into_iter().map(|it| (it.key.clone(), it)).collect())
}

pub async fn read_all(sql: &Sql, side: Side) -> Result<Vec<Object>> {
    let list = format!("select distinct id from {} order by 1", users_objects());
    let ids = sql.query(DOING, &list, &[&(side == Side::Target)]).await?;
    let mut objects = Vec::new();
    for some in ids.chunks(OBJECTS_AT_ONCE) {
        let ids: Vec<Oid> = some.iter().map(|row| row.get(0)).collect();
        objects.extend(read(sql, side, &ids).await?.into_iter().filter(|it| ids.contains(&it.address.1)));
    }
    Ok(objects)
}

/// The objects with these OIDs, and the facets that need one of them.
pub async fn read(sql: &Sql, side: Side, ids: &[Oid]) -> Result<Vec<Object>> {
    let select = format!(
        r"select class, id, kind, relation, other, creation, replacement, removal, members, version,
                 coalesce(nspname, '')::text as schema, coalesce(nullif(base, ''), relname, '')::text as base,
                 pg_get_userbyid(owner) = current_user as is_owned, {IS_VOLATILE} as is_volatile, other::regclass::text as other_name,
                 (select array[type, identity] from pg_identify_object(class, id, sub) where kind <> 'large objects') as identity,
                 exists (select from regexp_matches(tree, ':relid (\d+)', 'g') found, cast(found[1] as oid) read
                         where read between 1 and 16383 or exists (
                             select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, read, 'e'))) as reads_catalogs
          from {} and (id = any ($2) or other = any ($2)) order by id, other",
        users_objects()
    );
    Ok(sql.query(DOING, &select, &[&(side == Side::Target), &ids]).await?.iter().filter_map(object).collect())
}

fn object(row: &Row) -> Option<Object> {
    let kind = Kind::named(row.get("kind"))?;
    let text = |column| row.get::<_, Option<String>>(column);
    let members: Vec<String> = row.try_get::<_, Option<_>>("members").ok()?.unwrap_or_default();
    // One that has just been dropped has no name.
    let identity: Option<Vec<String>> = row.try_get("identity").ok()?;
    let [noun, identity] = identity.and_then(|it| it.try_into().ok()).unwrap_or_default();
    let (mut creation, mut removal) = (text("creation"), text("removal"));
    let name = match kind {
        Kind::Inheritance => format!("{identity} from {}", text("other_name")?),
        Kind::Default => identity.strip_prefix("for ")?.to_owned(),
        Kind::Comment => {
            let subject = comment_subject(&noun, &identity);
            creation = Some(format!("COMMENT ON {subject} IS {}", quote_literal(members.first()?)));
            removal = Some(format!("COMMENT ON {subject} IS NULL"));
            subject
        }
        _ => identity,
    };
    Some(Object {
        address: (row.get("class"), row.get("id")),
        label: TableName { schema: row.get("schema"), name: row.get("base") },
        relation: row.get("relation"),
        other: row.get("other"),
        is_owned: row.get("is_owned"),
        creation,
        replacement: text("replacement"),
        removal: removal.unwrap_or_else(|| format!("DROP {} {name}", kind.keyword())),
        members,
        version: text("version").unwrap_or_default(),
        reads_catalogs: row.get("reads_catalogs"),
        is_volatile: row.get("is_volatile"),
        key: Key { kind, name },
    })
}

/// From what `pg_identify_object` says of an object to what `COMMENT ON` takes.
fn comment_subject(noun: &str, identity: &str) -> String {
    match noun {
        "domain constraint" => format!("constraint {}", identity.replacen(" on ", " on domain ", 1)),
        "table constraint" => format!("constraint {identity}"),
        "statistics object" => format!("statistics {identity}"),
        _ if noun.ends_with(" column") => format!("column {identity}"),
        _ => format!("{noun} {identity}"),
    }
}
