//! Puts a load table in the place of a table that the target lacks, or that can be dropped.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, TableName, quote_identifier};

use super::foreign_keys::PendingKey;
use super::load_table::LoadTable;
use crate::postgres::design::TableDesign;
use crate::postgres::partitions::Tree;
use crate::postgres::session::{Session, query};
use crate::postgres::target::TargetTable;

/// The statements that take from the load table `$1` what its own schema gave it. For a table that replaces none
/// (`$3`), they go on to give it what creating it in schema `$2` would.
const DEFAULT_PRIVILEGES: &str = "
    with grants(place, grantee, privilege_type, is_grantable) as (
        select distinct 1, grantee, 'ALL', false from pg_class, aclexplode(relacl)
        where oid = $1::text::regclass and grantee <> relowner
        union all
        select 2, grantee, privilege_type, is_grantable from pg_default_acl, aclexplode(defaclacl)
        where $3 and defaclobjtype = 'r' and defaclrole = (select relowner from pg_class where oid = $1::text::regclass)
          and (defaclnamespace = 0 or defaclnamespace = (select oid from pg_namespace where nspname = $2)))
    select format(case place when 1 then 'REVOKE %s ON %s FROM %s%s' else 'GRANT %s ON %s TO %s%s' end, privilege_type, $1,
                  case grantee when 0 then 'PUBLIC' else grantee::regrole::text end,
                  case when is_grantable then ' WITH GRANT OPTION' end)
    from grants order by place";

/// The owner, grants, comments and settings of table `$1`, of its columns `$2`, and of its indexes and sequences.
/// For each, the relation that it needs and its statement.
const BELONGINGS: &str = "
    with relations as (
        select oid::regclass as id, * from pg_class where oid = $1 or oid in (
            select indexrelid from pg_index where indrelid = $1
            union all
            select objid from pg_depend where classid = 'pg_class'::regclass and refclassid = classid and refobjid = $1)),
    columns as (select * from pg_attribute where attrelid = $1 and attname::text = any ($2)),
    grants as (select id, '' as columns, acl.* from relations, aclexplode(relacl) acl
               union all select attrelid, format('(%I)', attname), acl.* from columns, aclexplode(attacl) acl)
    select id::text, statement from (
        select 1, id, format('ALTER TABLE %s OWNER TO %s', id, relowner::regrole) from relations
        where oid = $1 and pg_get_userbyid(relowner) <> current_user
        union all
        select 2, id, format('GRANT %s%s ON %s TO %s%s', privilege_type, columns, id,
                             case grantee when 0 then 'PUBLIC' else grantee::regrole::text end,
                             case when is_grantable then ' WITH GRANT OPTION' end) from grants
        union all
        select 2, id, format('COMMENT ON %s %s IS %L', case relkind when 'r' then 'TABLE' when 'S' then 'SEQUENCE' else 'INDEX' end,
                             id, comment)
        from relations, obj_description(oid, 'pg_class') comment where comment is not null
        union all
        select 2, attrelid, format('COMMENT ON COLUMN %s.%I IS %L', attrelid::regclass, attname, comment)
        from columns, col_description(attrelid, attnum) comment where comment is not null
        union all
        select 2, id, format('ALTER TABLE %s SET (%s)', id, array_to_string(reloptions, ', ')) from relations
        where oid = $1 and reloptions is not null
        union all
        select 2, id, format('ALTER TABLE %s REPLICA IDENTITY FULL', id) from relations where oid = $1 and relreplident = 'f'
    ) kept(place, id, statement) order by place";

const FOREIGN_KEYS: &str = "
    select conname::text, pg_get_constraintdef(k.oid), conrelid = $1,
           own_schema.nspname::text, own.relname::text, other_schema.nspname::text, other.relname::text
    from pg_constraint k
    join pg_class own on own.oid = conrelid join pg_namespace own_schema on own_schema.oid = own.relnamespace
    join pg_class other on other.oid = confrelid join pg_namespace other_schema on other_schema.oid = other.relnamespace
    where contype = 'f' and $1 in (conrelid, confrelid) and conparentid = 0";

/// What a table leaves to the one that takes its place.
#[derive(Default)]
pub struct Legacy {
    pub foreign_keys: Vec<PendingKey>,
    /// By field, the last value that its sequence gave.
    pub last_values: Vec<(usize, i64)>,
    /// Of what it does not leave.
    pub warnings: Vec<Diagnostic>,
}

/// Drops the old table for the load table. If it `is_redefined`, its own foreign keys go with its definition.
pub async fn swap(
    session: &Session,
    table: &LoadTable,
    design: &TableDesign,
    old: &TargetTable,
    (is_redefined, broken): (bool, &[String]),
) -> Result<Legacy> {
    let (sql, mut legacy) = (&session.sql, Legacy::default());
    let columns: Vec<_> = design.columns.iter().map(|column| &column.name).collect();
    let belongings = query(sql, BELONGINGS, &[&old.oid, &columns]).await?;
    for &field in &table.sequenced {
        let sequence: Option<Oid> = old.column(&table.relation.fields[field].name).and_then(|it| it.sequence);
        // Under another mask, the old values may be ones that a rule now hides.
        let sequence = sequence.filter(|_| !table.relation.fields[field].source.masked);
        let last = query(sql, "select pg_sequence_last_value($1::oid)", &[&sequence]).await?;
        legacy.last_values.extend(last.iter().filter_map(|row| Some((field, row.get::<_, Option<i64>>(0)?))));
    }
    for key in query(sql, FOREIGN_KEYS, &[&old.oid]).await? {
        let [from, to] = [3, 5].map(|at| TableName { schema: key.get(at), name: key.get(at + 1) });
        let (alter, name) = (format!("ALTER TABLE {}", from.sql()), quote_identifier(key.get(0)));
        session.execute(&format!("{alter} DROP CONSTRAINT {name}")).await?;
        let statement = format!("{alter} ADD CONSTRAINT {name} {}", key.get::<_, &str>(1));
        if !(is_redefined && key.get(2)) {
            legacy.foreign_keys.push(PendingKey::new(from, to, key.get(0), statement));
        } else if !design.foreign_keys.iter().any(|it| it.name == key.get::<_, &str>(0)) {
            let message = format!("{from} is made anew without its foreign key {name}");
            let remedy = "if the key was added by hand and is still needed, add it again";
            legacy
                .warnings
                .push(Diagnostic::warning(Code::TargetLeftOut, message, remedy).with_sql(statement + ";"));
        }
    }
    session.execute(&format!("DROP TABLE {}", old.name.sql())).await?;
    move_into_place(session, table, design, (false, broken)).await?;
    for belonging in belongings {
        let exists = "select where to_regclass($1) is not null";
        if !query(sql, exists, &[&belonging.get::<_, &str>(0)]).await?.is_empty() {
            session.execute(belonging.get(1)).await?;
        }
    }
    Ok(legacy)
}

/// Makes the load table the table that the design describes. Nothing in it reads the rows.
pub async fn move_into_place(
    session: &Session,
    table: &LoadTable,
    design: &TableDesign,
    (is_new, broken): (bool, &[String]),
) -> Result<()> {
    let (rows, target) = (table.name.rows(), &table.target);
    let privileges = query(&session.sql, DEFAULT_PRIVILEGES, &[&rows.sql(), &target.schema, &is_new]).await?;
    let mut statements: Vec<String> = privileges.iter().map(|row| row.get(0)).collect();
    let reset = |has_rows: bool| if has_rows { ", RESET (autovacuum_enabled)" } else { "" };
    let present = if design.tree.is_some() { Tree::read(&session.sql, &rows).await? } else { None };
    for partition in present.iter().flat_map(|tree| &tree.partitions) {
        statements.push(format!(
            "ALTER TABLE {} REPLICA IDENTITY DEFAULT{}",
            partition.name.sql(),
            reset(partition.key.is_none())
        ));
    }
    statements.extend([
        format!("DROP INDEX IF EXISTS walmask.{}", table.name.key_index()),
        format!("COMMENT ON TABLE {} IS NULL", rows.sql()),
        format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT{}", rows.sql(), reset(design.tree.is_none())),
        format!("ALTER TABLE {} SET SCHEMA {}", rows.sql(), quote_identifier(&target.schema)),
        format!(
            "ALTER TABLE {} RENAME TO {}",
            TableName::new(&target.schema, &rows.name).sql(),
            quote_identifier(&target.name)
        ),
    ]);
    let parts = design.parts.iter().filter(|part| !broken.contains(&part.name));
    statements.extend(parts.map(|part| part.rename_statement(target, &table.name.part(part))));
    statements.extend(design.default_statements());
    session.execute(&statements.join("; ")).await?;
    match table.tree() {
        // One whose name is taken gets it when the table is next tightened.
        Some(tree) => tree.extend(session, target, true).await.map(drop),
        None => Ok(()),
    }
}
