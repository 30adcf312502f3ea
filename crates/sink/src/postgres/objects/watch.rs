//! Tells when the source's objects have changed, or its sequences have moved. It waits for no lock.

use std::collections::HashMap;
use std::sync::Arc;

use tokio_postgres::SimpleQueryMessage;
use walmask_core::diagnostic::Result;
use walmask_core::event::Oid;
use walmask_postgres::Sql;

use super::plan::ObjectPlan;

const DOING: &str = "read the schema's objects";
/// Each sequence that a statement reads takes a place in the server's lock table.
const SEQUENCES_AT_ONCE: usize = 200;

/// A relation's row is also written by what changes no definition, such as `TRUNCATE`.
const VERSION: &str = "
    with lasting(oid) as (select oid from pg_namespace where nspname !~ '^pg_'),
    relations as materialized (select xmin, * from pg_class where oid >= 16384 and relnamespace in (table lasting))
    select coalesce(bit_xor(hashtextextended(version, 0)), 0) from (
        select concat(oid, relname, relnamespace, reloptions, relrowsecurity, relforcerowsecurity, relreplident,
                      case relkind when 'm' then xmin end) from relations
        union all select concat(attrelid, ' ', attnum, ' ', xmin) from pg_attribute where attrelid in (select oid from relations) and attnum > 0
        union all select concat('a', oid) from pg_attrdef where adrelid in (select oid from relations)
        union all select concat('i', indexrelid, indisvalid, indisclustered, indisreplident) from pg_index where indrelid in (select oid from relations)
        union all select concat('h', inhrelid, xmin) from pg_inherits where inhrelid in (select oid from relations)
        union all select concat('s', seqrelid, xmin) from pg_sequence where seqrelid in (select oid from relations)
        union all select concat('o', objid, refobjid, refobjsubid) from pg_depend
                  where classid = 'pg_class'::regclass and objid in (select oid from relations where relkind = 'S')
        union all select concat(oid, ' ', xmin) from pg_rewrite where ev_class in (select oid from relations)
        union all select concat(oid, ' ', xmin) from pg_trigger where tgrelid in (select oid from relations) and not tgisinternal
        union all select concat(oid, ' ', xmin) from pg_constraint where oid >= 16384 and connamespace in (table lasting)
        union all select concat(oid, ' ', xmin) from pg_proc where oid >= 16384 and pronamespace in (table lasting)
        union all select concat(oid, ' ', xmin) from pg_type where oid >= 16384 and typnamespace in (table lasting)
        union all select concat(oid, nspname) from pg_namespace where oid in (table lasting)
        union all select concat(objoid, ' ', objsubid, ' ', xmin) from pg_description where objoid >= 16384
        union all select concat(mapcfg, ' ', maptokentype, ' ', mapseqno, ' ', xmin) from pg_ts_config_map where mapcfg >= 16384
        union all select concat(oid, ' ', xmin) from (
            select oid, xmin from pg_enum union all select oid, xmin from pg_policy union all select oid, xmin from pg_operator
            union all select oid, xmin from pg_cast union all select oid, xmin from pg_collation union all select oid, xmin from pg_extension
            union all select oid, xmin from pg_ts_config union all select oid, xmin from pg_ts_dict
            union all select oid, xmin from pg_statistic_ext) others where oid >= 16384) parts(version)";

/// What a table's design has that its own rows in the catalog do not show: its partitions, its sequences, and the names
/// and bodies of what it uses.
const TABLE_VERSIONS: &str = "
    select coalesce(pg_partition_root(owner)::oid, owner), bit_xor(hashtextextended(concat(owner, version), 0)) from (
        select coalesce(indrelid, c.oid), concat(relname, relnamespace, relpartbound)
        from pg_class c left join pg_index on indexrelid = c.oid where relispartition
        union
        select case classid when 'pg_attrdef'::regclass then (select adrelid from pg_attrdef where oid = objid)
                            when 'pg_constraint'::regclass then (select conrelid from pg_constraint where oid = objid)
                            else coalesce((select indrelid from pg_index where indexrelid = objid), objid) end,
               concat(pg_describe_object(refclassid, refobjid, 0), (select xmin from pg_proc where oid = refobjid))
        from pg_depend
        where objid >= 16384 and refobjid >= 16384 and classid in ('pg_attrdef'::regclass, 'pg_constraint'::regclass, 'pg_class'::regclass)
          and (refclassid not in ('pg_class'::regclass, 'pg_namespace'::regclass, 'pg_constraint'::regclass) or refobjid in (select seqrelid from pg_sequence))
        union
        select refobjid, concat(relname, s.xmin, (select count(*) from pg_depend uses where (uses.refclassid, uses.refobjid) = (d.classid, seqrelid)))
        from pg_sequence s join pg_class c on c.oid = seqrelid
        join pg_depend d on (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)) parts(owner, version)
    where owner <> 0 group by 1";

#[derive(Clone, Default)]
pub struct SchemaWatch {
    version: i64,
    table_versions: Arc<HashMap<Oid, i64>>,
    /// Those of the last plan, each with the position that its sink has been given.
    sequences: Vec<(Oid, String, Option<i64>)>,
    /// Whether the sink has or should have anything besides its delivered tables.
    pub has_objects: bool,
}

impl SchemaWatch {
    /// Comes before the plan that it is for.
    pub async fn start(source: &Sql) -> Result<Self> {
        let mut watch = Self::default();
        watch.look(source).await.map(|_| watch)
    }

    /// Gives `None` if no object has changed since the last look, and otherwise the tables whose designs may have.
    pub async fn look(&mut self, source: &Sql) -> Result<Option<Vec<Oid>>> {
        let version = source.query_one(DOING, VERSION, &[]).await?.get(0);
        if version == self.version {
            return Ok(None);
        }
        let now: HashMap<Oid, i64> =
            source.query(DOING, TABLE_VERSIONS, &[]).await?.iter().map(|it| (it.get(0), it.get(1))).collect();
        let tables = now.keys().chain(self.table_versions.keys());
        let changed = tables.filter(|it| now.get(it) != self.table_versions.get(it)).copied().collect();
        (self.version, self.table_versions) = (version, Arc::new(now));
        Ok(Some(changed))
    }

    pub(in crate::postgres) fn follow(&mut self, plan: &ObjectPlan) {
        self.sequences = plan.sequences.iter().map(|(oid, name)| (*oid, name.clone(), None)).collect();
    }

    /// The sequences that have moved since the last call, by the target's names. One that is locked or gone is passed over.
    pub(in crate::postgres) async fn moved_sequences(&mut self, source: &Sql) -> Result<Vec<(String, i64)>> {
        let mut moved = Vec::new();
        for some in self.sequences.chunks_mut(SEQUENCES_AT_ONCE) {
            let values: Vec<_> = some.iter().map(|it| format!("pg_sequence_last_value({})", it.0)).collect();
            let select = format!("set local lock_timeout = 100; select {}", values.join(", "));
            let answers = match Sql::call("read the sequences", source.client.simple_query(&select)).await {
                Err(problem) if problem.code.is_transient() && !problem.is_lock_timeout() => {
                    return Err(problem);
                }
                answers => answers.unwrap_or_default(),
            };
            for row in answers
                .iter()
                .filter_map(|it| if let SimpleQueryMessage::Row(row) = it { Some(row) } else { None })
            {
                for (place, (_, name, given)) in some.iter_mut().enumerate() {
                    let position =
                        row.get(place).and_then(|it| it.parse().ok()).filter(|it| Some(*it) != *given);
                    moved.extend(position.map(|position| (name.clone(), *given.insert(position))));
                }
            }
        }
        Ok(moved)
    }
}
