//! Reads a table in key order, a chunk at a time, each in a short transaction of its own.
//!
//! The driver sends a statement when its future is first polled. So a biased join sends several in order, in one
//! round trip. Since the driver runs on the same thread, the join also gives the first one's error.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::try_join;
use tokio_postgres::Statement;
use tokio_postgres::types::ToSql;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, Change, Image, Lsn, Oid, Origin, Relation, Table, quote_identifier};

use super::Visibility;
use super::key_match::KeyMatch;
use super::key_order::{Comparison, Key, KeyOrder};
use super::snapshot::{Snapshot, TableReader, estimate_rows, export, from_clause, lock_statements};
use crate::{Address, Endpoint, SearchPaths, Sql, quote_literal};

/// A range that has taken this long ends with the rows that it has.
const LONGEST_READ: Duration = Duration::from_secs(2);
/// Behind a migration a reader soon gives up, so that its snapshot stays young.
const SETTINGS: &str = "set lock_timeout = '1s'; set max_parallel_workers_per_gather = 0";
/// A sort would read the whole table for each chunk.
const BY_INDEX: &str =
    "set local enable_sort = off; set local enable_seqscan = off; set local enable_indexscan = on;";
/// A bitmap scan gives a range's rows in their order on disk.
const BY_BITMAP: &str = "set local enable_indexscan = off; set local enable_bitmapscan = on";
const BY_ANY: &str = "set local enable_sort = on; set local enable_seqscan = on";
const BY_TABLE: &str = "set local enable_indexscan = off; set local enable_seqscan = on";
/// Should walmask hang or be cut off in a chunk, the server frees its lock and its snapshot.
const IDLE_LIMIT: &str = "set local idle_in_transaction_session_timeout = '4s';";
const BEGIN: &str = "begin isolation level repeatable read read only;";

/// The table's columns and files under the snapshot, and whether they are still those now that it is locked. The
/// functions read the latest catalog. A table that was rewritten in between would look empty, and a renamed column
/// would get the wrong rule.
const DEFINITION: &str = "
    select to_regclass($2) is not distinct from $1::oid and coalesce(same_names and same_files, true)
               and ($3 = 0::oid or exists (select from pg_index where indexrelid = $3)),
           coalesce(numbers, '{}'), coalesce(altered_by, '{}'), coalesce(files, '{}')
    from (select array_agg(attnum order by attnum), array_agg(xmin::text::int8 order by attnum),
                 bool_and(attname = (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3])
          from pg_attribute where attrelid = $1 and attnum > 0 and not attisdropped) a(numbers, altered_by, same_names),
         (select array_agg(relfilenode order by relfilenode), bool_and(relfilenode is not distinct from pg_relation_filenode(oid))
          from pg_class where relkind = 'r' and oid = any(array(select relid::oid from pg_partition_tree($1::oid)) || $1::oid))
             f(files, same_files)";

/// A connection that reads for backfills. After an error it is of no further use.
pub struct ChunkReader {
    sql: Sql,
    definition: Statement,
}

/// What a backfill reads, as it was planned.
#[derive(Clone, Copy)]
pub struct PlannedRead<'a> {
    pub table: &'a Table,
    pub relation: &'a Arc<Relation>,
    /// A publication's.
    pub row_filter: Option<&'a str>,
    pub paths: &'a SearchPaths,
}

/// Which transactions a read saw. All of them committed before `lsn`.
pub struct Moment {
    pub visibility: Visibility,
    pub lsn: Lsn,
}

impl Moment {
    pub fn has_seen(&self, change: &Change) -> bool {
        change.origin.position.lsn < self.lsn
            && change.origin.transaction.is_some_and(|it| self.visibility.sees(it))
    }
}

pub enum Wanted<'a> {
    /// The first rows in a range of keys: about `rows` for each connection, and fewer beyond `bytes` for each.
    Range {
        after: Option<&'a Key>,
        up_to: Option<&'a Key>,
        rows: u64,
        bytes: usize,
        in_disk_order: bool,
    },
    Keys(&'a [Key]),
    /// The first rows after a key that match one of the values.
    Matching {
        by: &'a KeyMatch,
        values: &'a [Key],
        /// Where so many match that a sort would be slower: how many entries of the key's index to walk at most.
        walked: Option<u64>,
        after: Option<&'a Key>,
        rows: u64,
        bytes: usize,
    },
}

pub struct Chunk {
    pub moment: Moment,
    /// Their changes have no origin yet.
    pub batches: Vec<Batch>,
    /// The key up to which it has every row, or `None` if it has all that was wanted.
    pub ends_at: Option<Key>,
    /// Whether statements were left unfinished, so that the connections are of no further use.
    pub was_cut_short: bool,
    /// Rows in disk order that were cut short cover no range. They only show that fewer must be asked for.
    pub is_whole: bool,
}

/// The rows of one statement, and whether it was left unfinished.
type Part = (Vec<Batch>, bool);

/// The raw key of one of a batch's rows. `fields` are the key's.
pub fn key_of(batch: &Batch, fields: &[usize], image: Image) -> Key {
    let text =
        |&field: &usize| batch.columns[field].get(image as usize).text().unwrap_or_default().to_owned();
    fields.iter().map(text).collect()
}

fn last_key(batches: &[Batch], fields: &[usize]) -> Option<Key> {
    batches.last().and_then(|batch| Some(key_of(batch, fields, batch.changes.last()?.new?)))
}

/// `ending` begins with a condition.
fn select(PlannedRead { table, relation, row_filter, .. }: PlannedRead<'_>, ending: &str) -> String {
    let columns: Vec<_> = relation.fields.iter().map(|field| quote_identifier(&field.name)).collect();
    let (columns, from, filter) = (columns.join(", "), from_clause(table), row_filter.unwrap_or("true"));
    format!("select {columns} from {from} source where ({filter}) and {ending}")
}

/// What a batch takes in memory, which for narrow rows is mostly not their values.
pub fn footprint(batch: &Batch) -> usize {
    batch.bytes() + batch.changes.len() * (size_of::<Change>() + 5 * batch.columns.len())
}

impl ChunkReader {
    pub async fn connect(endpoint: &Endpoint, address: &Address) -> Result<Self> {
        let (sql, doing) = (Sql::connect_to(endpoint, address).await?, "set up a connection to read tables");
        sql.execute(doing, SETTINGS).await?;
        Ok(Self { definition: Sql::call(doing, sql.client.prepare(DEFINITION)).await?, sql })
    }

    /// Checks that the table is as it was planned, and gives its number of rows if the statistics know it.
    ///
    /// # Errors
    /// With `catalog-changed` if it is not, as for every read.
    pub async fn survey(&self, table: &Table) -> Result<Option<u64>> {
        self.begin(table, None, IDLE_LIMIT).await?;
        let estimate = estimate_rows(&self.sql, table).await?;
        self.commit().await.map(|()| estimate)
    }

    /// For a table that cannot be read in chunks.
    pub async fn into_snapshot(self, table: &Table, paths: SearchPaths) -> Result<(Snapshot, Moment)> {
        let moment = self.begin(table, None, "set local lock_timeout = '50s';").await?;
        Ok((Snapshot::of(self.sql, moment.lsn, paths), moment))
    }

    /// Takes the snapshot for [`Self::read`].
    pub async fn begin_chunk(&self, table: &Table, order: &KeyOrder) -> Result<Moment> {
        self.begin(table, Some(order.index), &format!("{BY_INDEX} {IDLE_LIMIT}")).await
    }

    /// `helpers` share a range with this connection.
    pub async fn read(
        &self,
        (moment, helpers): (Moment, &[Self]),
        planned: PlannedRead<'_>,
        (order, key_fields): (&KeyOrder, &[usize]),
        wanted: Wanted<'_>,
    ) -> Result<Chunk> {
        planned.paths.apply(&self.sql, planned.table).await?;
        let (after, up_to, rows, bytes, in_disk_order) = match wanted {
            Wanted::Range { after, up_to, rows, bytes, in_disk_order } => {
                (after, up_to, rows, bytes, in_disk_order)
            }
            Wanted::Keys(keys) => {
                order.set_keys(&self.sql, &keys.iter().collect::<Vec<_>>()).await?;
                let (batches, _) = self.copy(planned, &order.is_listed(), |_, _| false).await?;
                return Ok(Chunk { moment, batches, ends_at: None, was_cut_short: false, is_whole: true });
            }
            Wanted::Matching { by, values, walked, after, rows, bytes } => {
                let bound = match walked {
                    Some(entries) => self.key_after(planned.table, order, (after, None), entries).await?,
                    None => None,
                };
                let (range, set_keys) = self.range(order, after, bound.as_ref());
                // The offset keeps the planner from walking all of the key's index to save a sort. `is true` keeps it
                // from a join, which would lose that index's order.
                let (scan, ending) =
                    if walked.is_some() { (BY_INDEX, "is true") } else { (BY_ANY, "offset 0") };
                let matching =
                    select(planned, &format!("{range} and {} {ending}", by.condition(0..values.len())));
                let sorted = order.sort_columns().join(", ");
                let query = format!("select * from ({matching}) source order by {sorted} limit {rows}");
                let copy = self.copy_query(planned, &query, |size, _| size > 2 * bytes);
                let (set_scan, set_values) =
                    (self.sql.execute("begin a chunk", scan), by.set_values(&self.sql, values));
                let (batches, was_cut_short) = try_join!(biased; set_scan, set_keys, set_values, copy)?.3;
                let goes_on =
                    was_cut_short || batches.iter().map(|it| it.changes.len() as u64).sum::<u64>() >= rows;
                let ends_at = last_key(&batches, key_fields).filter(|_| goes_on).or(bound);
                return Ok(Chunk { moment, batches, ends_at, was_cut_short, is_whole: true });
            }
        };

        // The last range ends by a limit if it is read in key order, and no filter could make that a long scan.
        let is_bounded = in_disk_order || planned.row_filter.is_some();
        let mut bounds: Vec<Key> = Vec::new();
        let mut is_exhausted = false;
        while !is_exhausted && bounds.len() < helpers.len() + usize::from(is_bounded) {
            match self.key_after(planned.table, order, (bounds.last().or(after), up_to), rows).await? {
                Some(bound) => bounds.push(bound),
                None => is_exhausted = true,
            }
        }
        let has_open_range = is_exhausted || !is_bounded;
        let ends = bounds.iter().map(Some).chain(has_open_range.then_some(None));
        let ranges: Vec<_> = [after].into_iter().chain(bounds.iter().map(Some)).zip(ends).collect();
        let helpers = &helpers[..ranges.len() - 1];
        self.share_snapshot(helpers, planned).await?;
        let readers = [self].into_iter().chain(helpers);
        let parts = readers.zip(&ranges).map(async |(reader, &(after, end))| {
            let (range, set_keys) = reader.range(order, after, end.or(up_to));
            if in_disk_order {
                let scan = if after.or(end).or(up_to).is_some() { BY_BITMAP } else { BY_TABLE };
                let set_scan = reader.sql.execute("begin a chunk", scan);
                let copy = reader.copy(planned, &range, |size, _| rows > 1 && size > 2 * bytes);
                return Ok(try_join!(biased; set_keys, set_scan, copy)?.2);
            }
            // One more row than is wanted shows whether the table goes on.
            let ending = format!("{range} order by {} limit {}", order.sort_columns().join(", "), rows + 1);
            let copy = reader.copy(planned, &ending, |size, time| size > 2 * bytes || time > LONGEST_READ);
            Result::<_>::Ok(try_join!(biased; set_keys, copy)?.1)
        });
        let parts = try_join_all(parts).await?;

        let was_cut_short = parts.iter().any(|(_, is_cut)| *is_cut);
        let (mut batches, mut ends_at) = (Vec::new(), None);
        for ((mut part, is_cut), (_, end)) in parts.into_iter().zip(&ranges) {
            let goes_on = part.iter().map(|batch| batch.changes.len() as u64).sum::<u64>() > rows;
            if goes_on {
                part.last_mut().and_then(|batch| batch.changes.pop());
                part.retain(|batch| !batch.changes.is_empty());
            }
            let last = last_key(&part, key_fields);
            batches.append(&mut part);
            ends_at = if is_cut || goes_on { last } else { end.cloned() };
            if is_cut || goes_on {
                break;
            }
        }

        Ok(Chunk { moment, batches, ends_at, was_cut_short, is_whole: !(was_cut_short && in_disk_order) })
    }

    async fn begin(&self, table: &Table, index: Option<Oid>, settings: &str) -> Result<Moment> {
        let begin = format!("{BEGIN} {} {settings}", lock_statements(table));
        let lock = async || self.sql.execute_on_tables(&format!("lock {}", table.name), &begin).await;
        let visibility = Visibility::of_transaction(&self.sql, lock);
        let (name, index) = (table.name.sql(), index.unwrap_or_default());
        let parameters: [&(dyn ToSql + Sync); 3] = [&table.oid, &name, &index];
        let definition =
            Sql::call("read the catalog", self.sql.client.query_one(&self.definition, &parameters));
        let described = async { try_join!(definition, self.sql.end_of_visible_wal()) };
        let (visibility, (found, lsn)) = if self.sql.is_standby() {
            (visibility.await?, described.await?)
        } else {
            try_join!(biased; visibility, described)?
        };

        let mut files: Vec<_> = table.leaves.iter().map(|leaf| leaf.file).collect();
        files.sort_unstable();
        let columns = found.get::<_, Vec<i16>>(1).into_iter().zip(found.get::<_, Vec<i64>>(2));
        let planned = table.columns.iter().map(|column| (column.number, i64::from(column.altered_by)));
        if found.get(0) && columns.eq(planned) && found.get::<_, Vec<Oid>>(3) == files {
            return Ok(Moment { visibility, lsn });
        }
        let message = format!("{} changed just as its copy began", table.name);
        Err(Diagnostic::error(Code::CatalogChanged, message, "nothing to do: walmask looks again"))
    }

    async fn share_snapshot(&self, helpers: &[Self], planned: PlannedRead<'_>) -> Result<()> {
        if helpers.is_empty() {
            return Ok(());
        }
        let doing = "share the snapshot";
        let name = quote_literal(&export(&self.sql).await?);
        // A migration that waits for the first connection's lock would wait for as long as this one does.
        let join = format!(
            "{BEGIN} set transaction snapshot {name}; set local lock_timeout = '100ms'; {} {BY_INDEX} {IDLE_LIMIT}",
            lock_statements(planned.table)
        );
        let joined = helpers.iter().map(async |helper| {
            helper.sql.execute(doing, &join).await?;
            planned.paths.apply(&helper.sql, planned.table).await
        });
        try_join_all(joined).await.map(drop)
    }

    /// Gives the condition for a range of keys, and the statement that must come before it.
    fn range<'a>(
        &'a self,
        order: &'a KeyOrder,
        after: Option<&'a Key>,
        up_to: Option<&'a Key>,
    ) -> (String, impl Future<Output = Result<()>>) {
        let bounds = [(Comparison::After, after), (Comparison::UpTo, up_to)];
        let bounds: Vec<_> =
            bounds.into_iter().filter_map(|(comparison, key)| Some((comparison, key?))).collect();
        let keys: Vec<_> = bounds.iter().map(|(_, key)| *key).collect();
        let set_keys =
            async move { if keys.is_empty() { Ok(()) } else { order.set_keys(&self.sql, &keys).await } };
        (order.within(&bounds), set_keys)
    }

    /// The key of the row that is `rows` into a range, if it has that many.
    async fn key_after(
        &self,
        table: &Table,
        order: &KeyOrder,
        (after, up_to): (Option<&Key>, Option<&Key>),
        rows: u64,
    ) -> Result<Option<Key>> {
        let ((range, set_keys), columns) = (self.range(order, after, up_to), order.sort_columns());
        let names: Vec<_> = (0..columns.len()).map(|index| format!("k{index}")).collect();
        let (columns, from) = (columns.join(", "), from_clause(table));
        let query = format!(
            "select array[{}::text] from (select {columns} from {from} source where {range}
                                           order by {columns} offset {} limit 1) bound({})",
            names.join("::text, "),
            rows - 1,
            names.join(", ")
        );
        let doing = format!("copy {}", table.name);
        let find = Sql::call(&doing, self.sql.client.query_typed(&query, &[]));
        let ((), found) = try_join!(biased; set_keys, find)?;
        Ok(found.first().map(|row| row.get(0)))
    }

    async fn copy(
        &self,
        planned: PlannedRead<'_>,
        ending: &str,
        is_too_much: impl Fn(usize, Duration) -> bool,
    ) -> Result<Part> {
        self.copy_query(planned, &select(planned, ending), is_too_much).await
    }

    /// Reads and commits. It leaves the statement unfinished once the size of its rows or its time `is_too_much`.
    async fn copy_query(
        &self,
        PlannedRead { relation, .. }: PlannedRead<'_>,
        query: &str,
        is_too_much: impl Fn(usize, Duration) -> bool,
    ) -> Result<Part> {
        let (statement, origin) = (format!("copy ({query}) to stdout"), Origin::of_snapshot(Lsn::default()));
        let mut reader = TableReader::new(&self.sql, Vec::new(), vec![statement], relation, origin);
        let (mut batches, mut size, began) = (Vec::new(), 0, Instant::now());
        while let Some(batch) = reader.next_batch().await? {
            size += footprint(&batch);
            batches.push(batch);
            if is_too_much(size, began.elapsed()) && !reader.has_ended() {
                return Ok((batches, true));
            }
        }
        self.commit().await.map(|()| (batches, false))
    }

    async fn commit(&self) -> Result<()> {
        self.sql.execute("end a chunk", "commit").await
    }
}
