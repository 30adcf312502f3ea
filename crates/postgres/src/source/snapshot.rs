//! Reads tables as they were at one moment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Origin, Relation, RelationKind, Shard, Table, quote_identifier};

use super::computed::{Patience, ViewZone};
use super::key_lookup::KeyLookup;
use super::key_order::Key;
pub use super::table_reader::TableReader;
use crate::catalog::{self, Listed};
use crate::{Endpoint, SearchPaths, Sql, connection_lost, quote_literal, within_stall};

/// A table is worth another connection for each this many pages, 8 MB by default.
const PAGES_FOR_A_CONNECTION: i64 = 1024;
/// Fewer keys are looked up sooner than another connection opens.
const SHARED_KEYS: usize = 500;
/// Large tables are read in ranges of at most this many pages, so that no statement runs for long.
const RANGE_PAGES: i64 = 16_384;
/// Shards take turns at this many pages. It cannot depend on a table's size, which each finds at another time.
const STRIPE_PAGES: i64 = 128;

pub struct Snapshot {
    pub(super) sql: Sql,
    /// The origin of a reset; rows count on from it.
    pub origin: Origin,
    /// Where to open more connections, and how many a table may have in all.
    parallel: Option<(Endpoint, usize)>,
    shard: Option<Shard>,
    paths: SearchPaths,
    /// That under which a snapshot of several tables was exported.
    name: Option<String>,
}

/// How a table is scanned. A statement whose filter leaves out all that it scans sends nothing meanwhile, and a long one
/// would pass for a stall.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scan {
    Short,
    InRanges,
    /// In one statement, which may be long.
    Unbounded,
}

struct TableSize {
    /// Of its largest partition.
    pages: i64,
    total_pages: i64,
    /// A role that was granted only some columns may not read `ctid`.
    may_split: bool,
    /// A view, a foreign table or a foreign partition has no size, and its rows have any `ctid` or none.
    has_unstored_rows: bool,
}

impl Snapshot {
    /// Starts a transaction on `sql`, under the named snapshot or else a new one, and locks the tables.
    pub async fn begin(sql: Sql, exported: Option<&str>, lsn: Lsn, tables: &[&Table]) -> Result<Self> {
        sql.execute("begin the copy", "begin isolation level repeatable read read only").await?;
        if let Some(name) = exported {
            import(&sql, name).await?;
        }
        let mut statements = "set local lock_timeout = '50s';".to_owned();
        statements.extend(tables.iter().map(|table| lock_statements(table)));
        sql.execute_on_tables("lock the tables to copy", &statements).await?;
        let paths = SearchPaths::read(&sql, tables).await?;
        for table in tables {
            lock_members(&sql, &paths, table).await?;
        }
        // No snapshot can be exported after a savepoint.
        let name = export(&sql).await?;
        sql.execute("begin the copy", "savepoint locked").await?;
        Ok(Self { name: Some(name), ..Self::of(sql, lsn, paths) })
    }

    /// For a transaction that has begun, and has locked its tables.
    pub(super) fn of(sql: Sql, lsn: Lsn, paths: SearchPaths) -> Self {
        Self { sql, origin: Origin::of_snapshot(lsn), parallel: None, shard: None, paths, name: None }
    }

    /// Comes before a query on the table. It also gives up the locks on the indexes of the last one, which for
    /// thousands of tables would fill the server's lock table, and undoes that one's settings.
    pub(super) async fn use_search_path(&self, table: &Table) -> Result<()> {
        if self.name.is_some() {
            self.sql.execute("go on to the next table", "rollback to locked").await?;
        }
        self.paths.apply(&self.sql, table).await
    }

    /// Has large tables read over several connections, and so in no particular order.
    pub fn in_parallel(self, endpoint: &Endpoint, connections: usize) -> Self {
        Self { parallel: Some((endpoint.clone(), connections)), ..self }
    }

    /// Has it read only this shard's part of each table.
    pub fn for_shard(self, shard: Shard) -> Self {
        Self { shard: Some(shard), ..self }
    }

    pub fn is_sharded(&self) -> bool {
        self.shard.is_some()
    }

    /// Whether a query on the table is sure to be planned, which a row filter takes.
    pub fn can_filter(&self, table: &Table) -> bool {
        !self.paths.is_cut_short(table)
    }

    pub async fn scan_of(&self, table: &Table) -> Result<Scan> {
        let TableSize { total_pages, may_split, has_unstored_rows, .. } = self.size(table).await?;
        Ok(match may_split {
            _ if has_unstored_rows => Scan::Unbounded,
            // Each attempt of a shard must be sent the same rows, although the table may have grown.
            _ if total_pages <= RANGE_PAGES && !self.is_sharded() => Scan::Short,
            true => Scan::InRanges,
            false => Scan::Unbounded,
        })
    }

    /// The partitions are looked up afresh, since one may have come since the table was planned.
    async fn size(&self, table: &Table) -> Result<TableSize> {
        if !table.kind.is_stored() {
            return Ok(TableSize { pages: 0, total_pages: 0, may_split: false, has_unstored_rows: true });
        }
        let query = "
            select max(pages), sum(pages)::int8, has_column_privilege($1::oid, 'ctid', 'select'),
                   bool_or(member in (select ftrelid from pg_foreign_table))
            from (select relid from pg_partition_tree($1::oid) union select $1::oid) tree(member),
                 lateral (select pg_relation_size(member) / current_setting('block_size')::int8) size(pages)";
        let row = self.sql.query_one(&format!("copy {}", table.name), query, &[&table.oid]).await?;
        Ok(TableSize {
            pages: row.get(0),
            total_pages: row.get(1),
            may_split: row.get(2),
            has_unstored_rows: row.get(3),
        })
    }

    /// Gives the name under which other connections can share it for as long as it lasts.
    pub async fn export(&self) -> Result<String> {
        match &self.name {
            Some(name) => Ok(name.clone()),
            None => export(&self.sql).await,
        }
    }

    pub async fn check_alive(&self) -> Result<()> {
        self.sql.execute("hold the snapshot", "select").await
    }

    /// More connections under this snapshot, as many as are useful and to be had.
    async fn helpers(&self, table: &Table, pages: i64) -> Result<Vec<Sql>> {
        let mut helpers = Vec::new();
        let Some((endpoint, most)) = &self.parallel else { return Ok(helpers) };
        for _ in 1..(*most).min((pages / PAGES_FOR_A_CONNECTION) as usize) {
            let (doing, name) = ("share the snapshot", self.export().await?);
            // A migration that waits for the first connection's lock would keep this one waiting for good.
            let join = format!(
                "begin isolation level repeatable read read only; set transaction snapshot {};
                 set local lock_timeout = '100ms'; {} set local lock_timeout = '50s'",
                quote_literal(&name),
                lock_statements(table)
            );
            let Ok(helper) = Sql::connect_to(endpoint, &self.sql.address).await else { break };
            let Ok(()) = helper.execute(doing, &join).await else { break };
            let Ok(()) = self.paths.apply(&helper, table).await else { break };
            helpers.push(helper);
        }
        Ok(helpers)
    }

    /// Checks that the tables are as they were planned, both under the snapshot and now that they are locked.
    /// A table that was rewritten in between would look empty, and a renamed column would get the wrong rule.
    pub async fn confirm_unchanged(&self, latest: &Sql, tables: &[&Table]) -> Result<()> {
        let oids: HashSet<_> = tables.iter().map(|table| table.oid).collect();
        let describe = async |sql: &Sql| {
            let mut listed = catalog::list(sql).await?;
            if tables.iter().any(|table| table.kind != RelationKind::Table) {
                listed.extend(catalog::list_views(sql).await?);
            }
            let listed: Vec<&Listed> = listed.iter().filter(|table| oids.contains(&table.oid)).collect();
            let found = catalog::describe(sql, &listed).await?;
            Result::<_>::Ok(found.into_iter().map(|table| (table.oid, table)).collect::<HashMap<_, _>>())
        };
        let (then, now) = (describe(&self.sql).await?, describe(latest).await?);
        let is_unchanged = |planned: &Table| {
            let Some((then, now)) = then.get(&planned.oid).zip(now.get(&planned.oid)) else { return false };
            let is_as_planned = |it: &Table| {
                (&it.name, &it.columns, &it.derivation)
                    == (&planned.name, &planned.columns, &planned.derivation)
            };
            then.leaves == now.leaves && is_as_planned(then) && is_as_planned(now)
        };
        let Some(table) = tables.iter().find(|table| !is_unchanged(table)) else { return Ok(()) };
        let message = format!("{} changed just as its copy began", table.name);
        Err(Diagnostic::error(Code::CatalogChanged, message, "nothing to do: the copy starts again"))
    }

    pub async fn estimate_rows(&self, table: &Table) -> Result<Option<u64>> {
        estimate_rows(&self.sql, table).await
    }

    /// Reads the fields of `relation`. `row_filter` is a publication's, and `limit` a number of rows.
    pub async fn read(
        &self,
        table: &Table,
        relation: &Arc<Relation>,
        row_filter: Option<&str>,
        limit: Option<u64>,
    ) -> Result<TableReader<'_>> {
        self.read_rows(table, relation, (row_filter, limit), None).await
    }

    /// Like [`Self::read`], for the rows that also refer to one of these keys. It is not for a shard.
    pub async fn read_referring(
        &self,
        table: &Table,
        relation: &Arc<Relation>,
        row_filter: Option<&str>,
        (lookup, keys): (&KeyLookup, &[Key]),
    ) -> Result<TableReader<'_>> {
        self.read_rows(table, relation, (row_filter, None), Some((lookup, keys))).await
    }

    async fn read_rows(
        &self,
        table: &Table,
        relation: &Arc<Relation>,
        (row_filter, limit): (Option<&str>, Option<u64>),
        listed: Option<(&KeyLookup, &[Key])>,
    ) -> Result<TableReader<'_>> {
        let TableSize { pages, total_pages, may_split, has_unstored_rows } = self.size(table).await?;
        let columns: Vec<_> = relation.fields.iter().map(|field| quote_identifier(&field.name)).collect();
        self.use_search_path(table).await?;
        // This form is not planned, and so needs no path. It reads only a whole, plain table.
        if self.paths.is_cut_short(table)
            && table.kind == RelationKind::Table
            && row_filter.is_none()
            && listed.is_none()
            && let Some(leaves) = self.plain_leaves(table).await?
        {
            let is_own = self.shard.is_none_or(|shard| !stripes(table, shard, None).is_empty());
            let copies = leaves.iter().map(|leaf| format!("copy {leaf} ({}) to stdout", columns.join(", ")));
            let copies = if is_own { copies.collect() } else { Vec::new() };
            return Ok(TableReader::new(&self.sql, Vec::new(), copies, relation, self.origin).up_to(limit));
        }
        let select = format!(
            "select {} from {}{} where ({})",
            columns.join(", "),
            from_clause(table),
            if listed.is_some() { " source" } else { "" },
            row_filter.unwrap_or("true")
        );
        // Connections share the keys that an index finds, and else the pages.
        let indexed = listed.filter(|(lookup, _)| lookup.is_indexed);
        let may_split = indexed.map_or(may_split && limit.is_none(), |(_, keys)| keys.len() >= SHARED_KEYS);
        let helpers = if may_split { self.helpers(table, pages).await? } else { Vec::new() };
        if let Some((lookup, keys)) = listed {
            for sql in helpers.iter().chain([&self.sql]) {
                lookup.prepare(sql, keys).await?;
            }
        }
        let scanned_for: String = listed
            .iter()
            .filter(|_| indexed.is_none())
            .flat_map(|(it, keys)| it.conditions(keys, 1))
            .collect();
        // A range takes its pages from every partition.
        let step =
            (RANGE_PAGES * pages / total_pages.max(1)).max(1).min(pages / (helpers.len() as i64 + 1) + 1);
        let endings = match (limit, self.shard) {
            _ if let Some((lookup, keys)) = indexed => lookup.conditions(keys, helpers.len() + 1),
            (Some(rows), _) => vec![format!("limit {rows}")],
            (None, Some(shard)) => {
                stripes(table, shard, Some(pages).filter(|_| may_split && !has_unstored_rows))
            }
            _ if pages <= step || !may_split => vec![String::new()],
            _ => (0..pages)
                .step_by(step as usize)
                .map(|page| match page + step {
                    end if end < pages => format!("and ctid >= '({page},0)' and ctid < '({end},0)'"),
                    // A foreign partition has no size, and its rows may have any `ctid`.
                    _ => format!("and ctid >= '({page},0)'"),
                })
                .collect(),
        };
        let zone = ViewZone::enter(&self.sql, table).await?;
        let statements = endings.iter().map(|ending| {
            let query = format!("{select} {scanned_for} {ending}");
            let printed = zone.as_ref().map(|zone| zone.print_in_utc(&query, &relation.fields));
            format!("copy ({}) to stdout", printed.unwrap_or(query))
        });
        let reader = TableReader::new(&self.sql, helpers, statements.collect(), relation, self.origin);
        Ok(if table.kind.is_stored() {
            reader
        } else {
            reader.computed(Patience::of(&self.sql, table).await?)
        })
    }

    /// The quoted names of the tables that hold a table's rows, if a plain `COPY` can read each of them.
    async fn plain_leaves(&self, table: &Table) -> Result<Option<Vec<String>>> {
        if !table.partitioned {
            return Ok(Some(vec![table.name.sql()]));
        }
        let leaves = "
            select array_agg(format('%I.%I', nspname, relname))
            from pg_partition_tree($1::oid) join pg_class c on c.oid = relid join pg_namespace n on n.oid = relnamespace
            where isleaf
            having bool_and(relkind = 'r' and has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')
                            and not row_security_active(c.oid))";
        let rows = self.sql.query(&format!("copy {}", table.name), leaves, &[&table.oid]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }
}

/// Locks a table and its partitions without planning a query, which may need a search path. `LOCK TABLE` would need
/// a privilege on the whole table, where one on its columns is enough to copy it.
pub(super) fn lock_statements(table: &Table) -> String {
    let own = format!("prepare locking as select from {}; deallocate locking;", from_clause(table));
    if table.partitioned { format!("{own} select from pg_partition_tree({}::oid);", table.oid) } else { own }
}

/// [`lock_statements`] lock the tables of a view too. Only planning it locks their partitions and heirs, which a
/// truncate would otherwise empty under the snapshot.
async fn lock_members(sql: &Sql, paths: &SearchPaths, view: &Table) -> Result<()> {
    if view.derivation.bases.iter().flat_map(|base| &base.access).all(|access| access.files.len() < 2) {
        return Ok(());
    }
    paths.apply(sql, view).await?;
    let plan = format!(
        "explain select {} from {}; set local search_path = pg_catalog",
        view.readable_columns(),
        view.name.sql()
    );
    sql.execute_on_tables("lock the tables to copy", &plan).await
}

/// The conditions for a shard's rows. Without `pages` the table cannot be split, and one shard has it all.
fn stripes(table: &Table, shard: Shard, pages: Option<i64>) -> Vec<String> {
    let (count, first) = (i64::from(shard.count), i64::from(table.oid) + i64::from(shard.index));
    let Some(pages) = pages else { return Vec::from_iter((first % count == 0).then(String::new)) };
    let starts = (first % count * STRIPE_PAGES..pages).step_by((count * STRIPE_PAGES) as usize);
    starts.map(|page| format!("and ctid >= '({page},0)' and ctid < '({},0)'", page + STRIPE_PAGES)).collect()
}

pub(super) async fn export(sql: &Sql) -> Result<String> {
    Ok(sql.query_one("share the snapshot", "select pg_export_snapshot()", &[]).await?.get(0))
}

/// An exported snapshot lasts only as long as the connection that exported it.
async fn import(sql: &Sql, name: &str) -> Result<()> {
    let (doing, statement) = ("begin the copy", format!("set transaction snapshot {}", quote_literal(name)));
    within_stall(doing, sql.client.batch_execute(&statement)).await?.map_err(|error| {
        match error.code().map(|code| code.code()) {
            // Which of them depends on the version, and on how far that session's exit has come.
            Some("22023" | "42704" | "55000") => connection_lost(doing),
            _ => Sql::diagnose(doing, &error),
        }
    })
}

/// A table that inherits from this one is copied under its own name.
pub(super) fn from_clause(table: &Table) -> String {
    format!("{}{}", if table.partitioned { "" } else { "only " }, table.name.sql())
}

/// From the statistics and the present size, without a scan. `None` if nothing is known of some partition.
pub(super) async fn estimate_rows(sql: &Sql, table: &Table) -> Result<Option<u64>> {
    // A table that was never analysed still has a count of its inserts and deletes.
    let query = "
            select case when count(rows) = count(*) then coalesce(sum(rows), 0)::int8 end
            from pg_class c,
                 lateral (select pg_relation_size(c.oid) / current_setting('block_size')::int8) size(pages),
                 lateral (select case when relkind in ('f', 'v') then nullif(reltuples::float8, -1)
                                      when pages = 0 then 0
                                      when reltuples > 0 and relpages > 0 then reltuples::float8 / relpages * pages
                                      else nullif(pg_stat_get_live_tuples(c.oid), 0) end) estimate(rows)
            where relkind <> 'p'
              and c.oid = any(array(select relid::oid from pg_partition_tree($1::oid)) || $1::oid)";
    let estimate = sql.query_one(&format!("copy {}", table.name), query, &[&table.oid]).await?;
    Ok(estimate.get::<_, Option<i64>>(0).and_then(|rows| rows.try_into().ok()))
}
