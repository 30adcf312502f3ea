//! A table as the target has it.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{DataType, Field, Oid, TableName, quote_identifier};
use walmask_postgres::{Sql, Types};
use walmask_sdk::{ColumnType, Kind};

use super::session::{blame_target, query};

pub struct TargetTable {
    pub oid: Oid,
    pub name: TableName,
    pub partitioned: bool,
    pub columns: Vec<TargetColumn>,
    /// Its unique indexes and exclusion constraints.
    pub uniques: Vec<Unique>,
    /// Whether a trigger or a foreign key fires in this session.
    pub has_triggers: bool,
    /// Whether a foreign key changes its rows in this session, ahead of the source's own changes to them.
    pub is_cascaded_to: bool,
    pub writable: bool,
    /// Whether the role may truncate it.
    pub truncatable: bool,
}

pub struct TargetColumn {
    pub name: String,
    /// With its length or precision.
    pub sql_type: String,
    /// Without: a cast to `varchar(n)` would cut a value short where storing it is an error.
    pub cast_type: String,
    pub data_type: DataType,
    pub not_null: bool,
    pub has_default: bool,
    pub generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`, which no update may set.
    pub always_identity: bool,
    pub sequence: Option<Oid>,
    pub is_identity: bool,
    pub is_in_primary_key: bool,
    /// Whether walmask made it to stay empty, so that its own rows must not get the default.
    pub is_empty: bool,
}

pub struct Unique {
    pub name: String,
    /// With those that its expressions read.
    pub columns: Vec<String>,
    /// Whether equal values in `columns` always find at most one row.
    pub finds_rows: bool,
    /// Whether they would, if its check could not wait.
    pub is_deferrable_key: bool,
}

const TABLE: &str = "
    with found as (select c.oid, c.relkind from pg_class c join pg_namespace n on n.oid = c.relnamespace
                   where n.nspname = $1 and c.relname = $2 and c.relkind in ('r', 'p')),
         role(is_replica) as (select current_setting('session_replication_role') = 'replica')
    select oid, relkind = 'p',
           exists (select from pg_trigger where tgrelid = found.oid
                     and (tgenabled = 'A' or tgenabled = case when is_replica then 'R' else 'O' end::\"char\")),
           not is_replica and exists (select from pg_constraint where conrelid = found.oid and contype = 'f'
                                        and (confdeltype not in ('a', 'r') or confupdtype not in ('a', 'r'))),
           (select bool_and(has_table_privilege(oid, privilege)) from unnest('{select,insert,update,delete}'::text[]) privilege),
           has_table_privilege(oid, 'truncate')
    from found, role";

const COLUMNS: &str = "
    select attname::text, format_type(atttypid, atttypmod), format_type(atttypid, -1), atttypid, atttypmod, attnotnull,
           atthasdef or attidentity <> '', attgenerated <> '', attidentity = 'a',
           (select min(seqrelid::int8)::oid from pg_sequence where seqrelid in (
                select objid from pg_depend where classid = 'pg_class'::regclass and refclassid = classid
                  and refobjid = attrelid and refobjsubid = attnum
                union all
                select refobjid from pg_depend join pg_attrdef f on classid = 'pg_attrdef'::regclass and objid = f.oid
                where adrelid = attrelid and adnum = attnum)),
           attidentity <> '', exists (select from pg_constraint where conrelid = attrelid and contype = 'p' and attnum = any (conkey))
    from pg_attribute where attrelid = $1 and attnum > 0 and not attisdropped order by attnum";

const UNIQUES: &str = "
    select c.relname::text, array_agg(attname::text order by attnum),
           indisunique and indisvalid and indexprs is null and indpred is null and bool_and(attnotnull), indimmediate
    from pg_index i join pg_class c on c.oid = indexrelid
    join pg_attribute on attrelid = indrelid and attnum > 0
     and (attnum = any ((indkey::int2[])[0:indnkeyatts - 1]) or indexprs::text ~ (':varattno ' || attnum || ' '))
    where indrelid = $1 and (indisunique or indisexclusion)
    group by c.relname, i.indexrelid, indisunique, indimmediate, indisvalid, indexprs is null, indpred is null, indisprimary
    order by indisprimary desc, c.relname";

impl TargetTable {
    pub async fn read(sql: &Sql, name: &TableName) -> Result<Option<Self>> {
        let Some(table) = query(sql, TABLE, &[&name.schema, &name.name]).await?.pop() else {
            return Ok(None);
        };
        let oid: Oid = table.get(0);
        let columns = query(sql, COLUMNS, &[&oid]).await?;
        let mut types = Types::default();
        types.load(sql, columns.iter().map(|row| row.get(3))).await.map_err(blame_target)?;
        let columns = columns.iter().map(|row| TargetColumn {
            name: row.get(0),
            sql_type: row.get(1),
            cast_type: row.get(2),
            data_type: types.resolve(row.get(3), row.get(4)),
            not_null: row.get(5),
            has_default: row.get(6),
            generated: row.get(7),
            always_identity: row.get(8),
            sequence: row.get(9),
            is_identity: row.get(10),
            is_in_primary_key: row.get(11),
            is_empty: false,
        });
        let uniques = query(sql, UNIQUES, &[&oid]).await?;
        Ok(Some(Self {
            oid,
            name: name.clone(),
            partitioned: table.get(1),
            columns: columns.collect(),
            uniques: uniques
                .iter()
                .map(|row| Unique {
                    name: row.get(0),
                    columns: row.get(1),
                    finds_rows: row.get(2) && row.get(3),
                    is_deferrable_key: row.get(2) && !row.get::<_, bool>(3),
                })
                .collect(),
            has_triggers: table.get(2),
            is_cascaded_to: table.get(3),
            writable: table.get(4),
            truncatable: table.get(5),
        }))
    }

    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The quoted columns that an insert must set to NULL.
    pub fn nulled_columns(&self) -> impl Iterator<Item = String> {
        self.columns.iter().filter(|it| it.is_empty && it.has_default).map(|it| quote_identifier(&it.name))
    }

    /// Whether it has a column for the field's values.
    pub fn takes(&self, field: &Field) -> bool {
        self.column(&field.name)
            .is_some_and(|column| column.generated || fits(&field.data_type, &column.data_type))
    }

    pub async fn has_rows(&self, sql: &Sql) -> Result<bool> {
        Ok(!query(sql, &format!("select from {} limit 1", self.only()), &[]).await?.is_empty())
    }

    /// The table as a statement names it. What inherits from it has rows of its own.
    pub fn only(&self) -> String {
        format!("{}{}", if self.partitioned { "" } else { "ONLY " }, self.name.sql())
    }
}

/// The error for a table that has gone from the target.
pub fn dropped(target: &TableName) -> Diagnostic {
    Diagnostic::error(
        Code::CatalogChanged,
        format!("{target} was dropped from the target"),
        "nothing to do: it is copied again",
    )
}

/// Whether a column of type `room` holds every value of type `value` without loss.
pub fn fits(value: &DataType, room: &DataType) -> bool {
    let is_any_text = room.kind() == Kind::Text && room.scalar.length.is_none() && room.scalar.name != "name";
    is_any_text && (value.is_array() || !room.is_array())
        || value.is_array() == room.is_array() && scalar_fits(&value.scalar, &room.scalar)
}

fn scalar_fits(value: &ColumnType, room: &ColumnType) -> bool {
    let within = |value: Option<u32>, room: Option<u32>| {
        room.is_none_or(|room| value.is_some_and(|value| value <= room))
    };
    let digits = |column: &ColumnType| match column.kind() {
        Kind::SmallInt => Some((5, 0)),
        Kind::Integer => Some((10, 0)),
        Kind::BigInt => Some((19, 0)),
        _ => column.precision.zip(column.scale).map(|(precision, scale)| (precision as i32 - scale, scale)),
    };
    match (value.kind(), room.kind()) {
        (Kind::Text, Kind::Text) => within(value.length, room.length),
        (Kind::Uuid, Kind::Text) => within(Some(36), room.length),
        (Kind::Real, Kind::Real | Kind::Double) | (Kind::Json, Kind::Json) | (Kind::Cidr, Kind::Inet) => true,
        (from, to) if from.is_integer() && to.is_integer() => digits(value) <= digits(room),
        (from, Kind::Numeric) if from.is_integer() || from == Kind::Numeric => {
            digits(room).is_none_or(|(whole, scale)| {
                digits(value).is_some_and(|needed| needed.0 <= whole && needed.1 <= scale)
            })
        }
        _ => {
            value.name == room.name
                && within(value.length, room.length)
                && within(value.precision.or(Some(6)), room.precision)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_fits_only_where_nothing_is_cut_or_rounded() {
        let parse = |text: &str| DataType { scalar: text.parse().unwrap(), array_delimiter: None };
        let narrow_and_wide = [
            ("varchar(11)", "varchar(12)"),
            ("varchar(11)", "text"),
            ("integer", "bigint"),
            ("integer", "numeric(10,0)"),
            ("numeric(6,2)", "numeric(7,3)"),
            ("timestamp(3)", "timestamp"),
            ("date", "text"),
        ];
        for (narrow, wide) in narrow_and_wide {
            assert!(
                fits(&parse(narrow), &parse(wide)) && !fits(&parse(wide), &parse(narrow)),
                "{narrow} {wide}"
            );
        }
    }
}
