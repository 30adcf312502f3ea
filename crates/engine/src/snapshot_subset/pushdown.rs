//! Has the source leave out rows that cannot be delivered. It may send more than those that are.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Relation, Table, quote_identifier};
use walmask_core::policy::{Plan, PlannedCondition};
use walmask_postgres::source::key_lookup::KeyLookup;
use walmask_postgres::source::snapshot::{Scan, Snapshot, TableReader};

use super::key_lists::KeyLists;
use super::scope::{KeyId, Scope, ScopedTable};
use super::scratch::Sealed;

/// Without an index each chunk of a list takes a scan. Beyond this many, one scan that sends every row is quicker.
const MOST_SCANS: usize = 4;
/// How many links that not all rows have are followed for one table, since each may take a scan too.
const MOST_OPTIONAL_LINKS: usize = 3;

/// A table's rows, in parts that have none in common.
pub struct Candidates<'a> {
    snapshot: &'a Snapshot,
    table: &'a Table,
    parts: VecDeque<Part>,
    reader: Option<TableReader<'a>>,
}

struct Part {
    filter: Option<String>,
    /// The keys that its rows refer to.
    listed: Option<(Rc<KeyLookup>, KeyId, Sealed)>,
    limit: Option<u64>,
}

impl<'a> Candidates<'a> {
    pub fn filtered(
        snapshot: &'a Snapshot,
        table: &'a Table,
        filter: Option<String>,
        limit: Option<u64>,
    ) -> Self {
        Self { snapshot, table, parts: [Part { filter, listed: None, limit }].into(), reader: None }
    }

    /// Those that may meet its `where`, and that refer to listed keys wherever looking those up is worth it.
    pub async fn narrowed(
        scope: &Scope,
        lists: &KeyLists,
        snapshot: &'a Snapshot,
        scoped: &'a ScopedTable,
    ) -> Result<Self> {
        let (table, plan) = (&scoped.table, &scoped.masker.plan);
        let (scan, own) = (snapshot.scan_of(table).await?, where_in_sql(snapshot, table, plan).await?);
        let mut rest = scoped.row_filter.clone();
        let mut parts = VecDeque::new();
        // A shard reads its stripes of pages, in an order that another attempt must repeat.
        let may_list = snapshot.can_filter(table) && !snapshot.is_sharded();
        let links = scoped.links.iter().zip(&scoped.narrowing.links).filter(|_| may_list);
        let mut links: Vec<_> =
            links.filter_map(|(it, (_, when))| Some((it, when, lists.get(it.key)?))).collect();
        links.sort_by(|(one, _, own), (other, _, theirs)| {
            other.is_mandatory.cmp(&one.is_mandatory).then(own.share().total_cmp(&theirs.share()))
        });
        let mut followed = 0;
        for (link, when, list) in links {
            let Some(parent) = scope.table(link.key.0).filter(|_| followed < MOST_OPTIONAL_LINKS) else {
                break;
            };
            let nulls = link
                .link
                .columns
                .iter()
                .map(|it| format!("{} is not distinct from null", quote_identifier(&it.name)));
            let unlinked = nulls.map(Some).chain(when.iter().map(|when| in_sql(when, false, table, plan)));
            let Some(unlinked) = unlinked.collect::<Option<Vec<_>>>().map(|it| it.join(" or ")) else {
                continue;
            };
            let lookup = Rc::new(snapshot.key_lookup(table, &link.link, &parent.table).await?);
            let takes_scan = !lookup.is_indexed || !link.is_mandatory;
            if takes_scan && scan == Scan::Unbounded || !lookup.is_indexed && list.chunks.len() > MOST_SCANS {
                continue;
            }
            // A lookup by an index is one statement, however many rows refer to its keys.
            let own = own.clone().filter(|_| scan == Scan::Short || !lookup.is_indexed);
            let linked = (!link.is_mandatory).then(|| format!("({unlinked}) is not true"));
            let filter = both(both(rest.clone(), own), linked);
            let part = |&chunk| Part {
                filter: filter.clone(),
                listed: Some((lookup.clone(), link.key, chunk)),
                limit: None,
            };
            parts.extend(list.chunks.iter().map(part));
            if link.is_mandatory {
                return Ok(Self { snapshot, table, parts, reader: None });
            }
            (rest, followed) = (both(rest, Some(unlinked)), followed + 1);
        }
        parts.push_back(Part { filter: both(rest, own), listed: None, limit: None });
        Ok(Self { snapshot, table, parts, reader: None })
    }

    pub async fn next_batch(&mut self, lists: &KeyLists, relation: &Arc<Relation>) -> Result<Option<Batch>> {
        loop {
            if let Some(reader) = &mut self.reader
                && let Some(batch) = reader.next_batch().await?
            {
                return Ok(Some(batch));
            }
            // Its further connections close before others open.
            self.reader = None;
            let Some(Part { filter, listed, limit }) = self.parts.pop_front() else { return Ok(None) };
            let (snapshot, filter) = (self.snapshot, filter.as_deref());
            self.reader = Some(match listed {
                Some((lookup, key, chunk)) => {
                    snapshot
                        .read_referring(self.table, relation, filter, (&lookup, &lists.read(key, chunk)?))
                        .await?
                }
                None => snapshot.read(self.table, relation, filter, limit).await?,
            });
        }
    }
}

/// SQL that holds at least for the rows that meet a table's `where`, unless the search for those could pass for a stall.
pub async fn where_in_sql(snapshot: &Snapshot, table: &Table, plan: &Plan) -> Result<Option<String>> {
    let filters = plan.filters.iter().filter(|_| snapshot.can_filter(table));
    let Some(sql) = filters.map(|filter| in_sql(filter, true, table, plan)).fold(None, both) else {
        return Ok(None);
    };
    Ok((snapshot.scan_of(table).await? != Scan::Unbounded).then_some(sql))
}

fn in_sql(condition: &PlannedCondition, answer: bool, table: &Table, plan: &Plan) -> Option<String> {
    let columns: Vec<_> = condition.reads.iter().map(|&column| table.column(plan.name(column?))).collect();
    condition.placed.condition.sql_bound(answer, &columns)
}

pub fn both(one: Option<String>, other: Option<String>) -> Option<String> {
    match (one, other) {
        (Some(one), Some(other)) => Some(format!("({one}) and ({other})")),
        (one, other) => one.or(other),
    }
}
