//! Moves the target's sequences, so that an insert there gets a value that no other row has.

use std::collections::{HashMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName};
use walmask_postgres::{Sql, quote_literal};

use super::session::{Session, call, query};
use super::statements::widen;
use crate::settings::PostgresSettings;

const DOING: &str = "advance a sequence";

const ADVANCE: &str = "
    select setval(seqrelid, edge) from pg_sequence,
         lateral (select case when seqincrement > 0 then least($3, seqmax) else greatest($2, seqmin) end) furthest(edge)
    where seqrelid = $1 and edge between seqmin and seqmax
      and (edge::numeric - coalesce(pg_sequence_last_value(seqrelid), seqstart)) * seqincrement >= 0";

/// The integer columns that narrower ones refer to, each with the greatest value that those hold.
const NARROWED: &str = "
    select distinct nspname::text, relname::text, key.attname::text, case own.atttypid when 'int2'::regtype then 32767 else 2147483647 end
    from pg_constraint, unnest(conkey, confkey) pair(own_number, key_number), pg_attribute own, pg_attribute key,
         pg_class c join pg_namespace n on n.oid = relnamespace
    where contype = 'f' and c.oid = confrelid and (own.attrelid, own.attnum) = (conrelid, own_number) and (key.attrelid, key.attnum) = (confrelid, key_number)
      and own.atttypid in ('int2'::regtype, 'int4'::regtype) and own.attlen < key.attlen";

/// SQL for where the range of sequence `s` starts that is kept for the target's own rows: at three quarters of what its
/// columns and those that refer to them can hold. JavaScript can still tell a `bigint` there from the next. The source
/// tells which refer to them, since the target lacks its foreign keys during a backfill.
pub async fn own_range(source: &Sql, settings: &PostgresSettings) -> Result<Option<String>> {
    if !settings.upsert {
        return Ok(None);
    }
    let rows = source.query("read the foreign keys", NARROWED, &[]).await?;
    let narrowed = rows.iter().map(|row| {
        let table = settings.target_name(&TableName { schema: row.get(0), name: row.get(1) }).sql();
        format!(
            " union all select {}, {}, {}",
            quote_literal(&table),
            quote_literal(row.get(2)),
            row.get::<_, i32>(3)
        )
    });
    Ok(Some(format!(
        "(select least(s.seqmax, 1::int8 << 53, min(case atttypid when 'int2'::regtype then 32767 when 'int4'::regtype then 2147483647 end), min(most)) / 4 * 3
          from (select refobjid, refobjsubid from pg_depend where (classid, objid, refclassid) = ('pg_class'::regclass, s.seqrelid, 'pg_class'::regclass)
                union select adrelid, adnum from pg_depend join pg_attrdef f on classid = 'pg_attrdef'::regclass and objid = f.oid
                      where (refclassid, refobjid) = ('pg_class'::regclass, s.seqrelid)) fed(owner, number)
          join pg_attribute on (attrelid, attnum) = (owner, number)
          left join (select null::text, null::text, null::int{}) narrowed(name, key, most) on key = attname and to_regclass(name) = attrelid)",
        narrowed.collect::<String>()
    )))
}

#[derive(Default)]
pub struct Sequences {
    /// For each, the least and the greatest value that it must not give again.
    pub ranges: HashMap<Oid, (i64, i64)>,
    /// The source's positions of those that no row shows, by the target's names.
    pub positions: HashMap<String, i64>,
    /// The sequences that may be new, and the tables that may have such, as SQL.
    pub new_in: Vec<String>,
    /// Those that have been moved to the target's own range.
    reserved: HashSet<Oid>,
}

impl Sequences {
    pub fn has_work(&self) -> bool {
        !self.positions.is_empty() || !self.new_in.is_empty()
    }

    /// With an [`own_range`], people insert rows in the target too.
    pub async fn advance(&mut self, session: &mut Session, own_range: Option<&str>) -> Result<()> {
        let reserves = own_range.is_some();
        if !self.positions.is_empty() {
            let (names, positions): (Vec<_>, Vec<_>) = self.positions.drain().unzip();
            let select = "select seqrelid, position from unnest($1::text[], $2::int8[]) given(name, position)
                          join pg_sequence on seqrelid = to_regclass(name) where has_sequence_privilege(seqrelid, 'update')";
            for row in query(&session.sql, select, &[&names, &positions]).await? {
                widen(&mut self.ranges, row.get(0), [row.get(1)]);
            }
        }
        let mut new: Vec<Oid> =
            self.ranges.keys().filter(|it| reserves && !self.reserved.contains(it)).copied().collect();
        for (sequence, (least, greatest)) in std::mem::take(&mut self.ranges) {
            let advance = session.prepare(DOING, ADVANCE).await?;
            call(DOING, session.sql.client.execute(&advance, &[&sequence, &least, &greatest])).await?;
        }
        let tables = std::mem::take(&mut self.new_in);
        if reserves && !tables.is_empty() {
            let select = "
                select seqrelid from unnest($1::text[]) name, to_regclass(name) own, lateral (
                    select own::oid union select objid from pg_depend where (refclassid, refobjid) = ('pg_class'::regclass, own)
                    union select refobjid from pg_attrdef f join pg_depend on classid = 'pg_attrdef'::regclass and objid = f.oid where adrelid = own
                ) used(id) join pg_sequence on seqrelid = id";
            new.extend(query(&session.sql, select, &[&tables]).await?.iter().map(|row| row.get::<_, Oid>(0)));
        }
        if let Some(own_range) = own_range.filter(|_| !new.is_empty()) {
            let reserve = format!(
                "select setval(seqrelid, first) from pg_sequence s, lateral {own_range} own(first)
                 where seqrelid = any ($1) and seqincrement > 0 and not seqcycle and has_sequence_privilege(seqrelid, 'update')
                   and first > coalesce(pg_sequence_last_value(seqrelid), seqstart)"
            );
            call(DOING, session.sql.client.execute(&reserve, &[&new])).await?;
            self.reserved.extend(new);
        }
        Ok(())
    }
}
