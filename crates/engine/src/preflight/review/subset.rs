//! Whether each table that a `cascade` reaches can be narrowed. One that can no longer follow a reference is held back.

use std::collections::BTreeSet;

use serde_json::json;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Oid, Table, TableColumn, TableName};
use walmask_core::policy::subset::{Folding, KeyColumn, Link, LinkRecord, NarrowedTable, Narrowing, Subset};
use walmask_core::policy::{AcceptedSchema, Healing, StaleScope, TableRecord, TableStatus};

use super::candidate::Candidate;
use super::changes::resync_remedy;
use super::inputs::Inputs;
use super::reach::{Edge, Reach, parent_of};
use super::references::is_unique;
use super::{stale, suspension};

/// Gives the subset of the tables that are to be delivered, and an error to each that cannot be part of it.
pub fn check(inputs: Inputs<'_>, reach: &Reach, candidates: &mut [Candidate<'_>]) -> Subset {
    let mut tables = Vec::new();
    for candidate in candidates.iter_mut().filter(|it| reach.narrows(it.table.oid) && it.is_wanted()) {
        let table = candidate.table;
        let mut links = Vec::new();
        for edge in reach.edges(table.oid) {
            match link(inputs, candidate, edge) {
                Ok(link) => links.extend(link),
                Err(problem) => candidate.problems.push(problem),
            }
        }
        tables.push((table.oid, table.name.clone(), links));
    }
    let subset = Subset::new(tables);
    for candidate in candidates.iter_mut() {
        if let Some(table) = subset.table(candidate.table.oid) {
            let unfit = unfit_problems(inputs, candidate, table);
            candidate.problems.extend(unfit.into_iter().map(|it| it.in_table(&table.name)));
        }
    }
    hold_back_orphans(inputs, reach, candidates);
    for candidate in candidates.iter_mut().filter(|it| it.is_wanted()) {
        record(inputs, reach, candidate, &subset);
    }
    subset
}

/// Gives `None` for a parent that is not selected.
fn link(inputs: Inputs<'_>, candidate: &Candidate<'_>, edge: &Edge) -> Result<Option<Link>> {
    let Some(parent) = inputs.catalog.table(edge.key.target) else { return Ok(None) };
    let table = candidate.table;
    let refuse = |why: String, remedy: &str| {
        let message = format!("a subset cannot follow {} of {}: {why}", edge.key.name, table.name);
        let remedy = format!("{remedy}; or omit every column of this table");
        Err(Diagnostic::error(Code::SubsetBroken, message, remedy).in_table(&table.name))
    };
    // A row of another partition could have the same key.
    if parent.partitioned && !is_unique(parent, &edge.key.target_columns) {
        let why = format!("its key is unique only within one partition of {}", parent.name);
        return refuse(why, "have it refer to a unique key of the whole table");
    }
    let pair = |(own, referenced): (&String, &String)| {
        let (own, referenced) = (table.column(own)?, parent.column(referenced)?);
        let key = |it: &TableColumn, folding| KeyColumn { number: it.number, name: it.name.clone(), folding };
        Folding::between(own, referenced).map(|foldings| (key(own, foldings.0), key(referenced, foldings.1)))
    };
    let pairs = edge.key.columns.iter().zip(&edge.key.target_columns).map(pair).collect::<Option<(_, _)>>();
    let Some((columns, parent_columns)) = pairs else {
        let why = format!("its values cannot be compared as text with those of {}", parent.name);
        return refuse(why, "give both ends one type, under a collation that ignores no more than case");
    };
    let (name, when) = (edge.key.name.clone(), edge.when.clone());
    let enforced_after = edge.enforced(inputs, &candidate.record).map(|(_, lsn)| lsn);
    Ok(Some(Link { name, columns, parent: parent.oid, parent_columns, when, enforced_after }))
}

fn unfit_problems(
    inputs: Inputs<'_>,
    candidate: &Candidate<'_>,
    narrowed: &NarrowedTable,
) -> Vec<Diagnostic> {
    let table = candidate.table;
    let unfit = |why: String, remedy: &str| {
        let message = format!("{} is in a subset, but {why}", table.name);
        vec![Diagnostic::error(
            Code::SubsetBroken,
            message,
            format!("{remedy}, or omit every column of the table"),
        )]
    };
    match candidate.masker.as_ref().and_then(|masker| Narrowing::bind(narrowed, &masker.plan).err()) {
        Some(Ok(column)) => unfit(
            format!("its key or reference {} is generated or not published", table.name.column(&column)),
            "make it an ordinary published column",
        ),
        Some(Err(problems)) => problems,
        None if inputs.is_copy => Vec::new(),
        None if table.key().is_empty() || table.is_insert_only() => unfit(
            "has no key by which `run` could take a row out again".to_owned(),
            "give it a primary key that is not deferrable, use `walmask copy`",
        ),
        None if !table.partitions_without_wal.is_empty() => unfit(
            "the changes to its foreign or unlogged partitions are not streamed".to_owned(),
            "make them ordinary partitions, use `walmask copy`",
        ),
        None => Vec::new(),
    }
}

/// Only a table that is delivered is known to be in a subset or not, so those that refer to another must wait for it.
fn hold_back_orphans(inputs: Inputs<'_>, reach: &Reach, candidates: &mut [Candidate<'_>]) {
    let was_narrowed = |it: &Candidate<'_>| it.record.subset.is_some() || !it.record.links.is_empty();
    let is_concerned = |it: &Candidate<'_>| reach.narrows(it.table.oid) || was_narrowed(it);
    if !candidates.iter().any(is_concerned) {
        return;
    }
    let will_flow = |it: &&Candidate<'_>| {
        it.is_wanted() && !is_held_back(inputs, it) && suspension::causes(inputs, &it.record).is_empty()
    };
    let mut flowing: BTreeSet<_> = candidates.iter().filter(will_flow).map(|it| it.table.oid).collect();
    loop {
        let before = flowing.len();
        for candidate in candidates.iter_mut().filter(|it| is_concerned(it)) {
            let oid = candidate.table.oid;
            if flowing.contains(&oid)
                && let Some(problem) = missing_parent(inputs, reach, candidate, &flowing)
            {
                candidate.problems.push(problem.in_table(&candidate.table.name));
                flowing.remove(&oid);
            }
        }
        // One that is held for a lost reference is not narrowed meanwhile, and nor is what has come to depend on it.
        let in_doubt =
            candidates.iter().filter(|it| it.is_wanted() && was_narrowed(it) && !reach.narrows(it.table.oid));
        let in_doubt: Vec<_> = in_doubt.map(|it| it.table).filter(|it| !flowing.contains(&it.oid)).collect();
        for parent in in_doubt {
            let dependents = reach.with_dependents(parent.oid);
            for candidate in candidates.iter_mut().filter(|it| dependents.contains(&it.table.oid)) {
                // Two that have lost theirs may depend on each other, and one must go first.
                let goes_on = was_narrowed(candidate)
                    && may_widen(inputs, candidate.table)
                    && reach.with_dependents(candidate.table.oid).contains(&parent.oid);
                if !goes_on && flowing.remove(&candidate.table.oid) {
                    // It is no mistake in the config, so it must not refuse a start.
                    candidate.is_altered = true;
                    candidate.problems.push(undelivered_parent(&candidate.table.name, &parent.name));
                }
            }
        }
        if flowing.len() == before {
            return;
        }
    }
}

/// Whether the other tables may go on without this one. An error that refuses the whole start is no cause of others.
fn is_held_back(inputs: Inputs<'_>, candidate: &Candidate<'_>) -> bool {
    let refuses_all = |error: &Diagnostic| match error.code {
        Code::RulesChanged => inputs.starting && candidate.record.is_active(),
        Code::TableLeftOut | Code::SubsetBroken => false,
        _ => inputs.accepted.is_none(),
    };
    matches!(candidate.record.status, TableStatus::Suspended(_))
        || candidate.problems.iter().any(|problem| problem.is_error() && !refuses_all(problem))
}

fn may_widen(inputs: Inputs<'_>, table: &Table) -> bool {
    if inputs.is_copy { inputs.accept_change } else { inputs.is_resynced(table) }
}

fn undelivered_parent(table: &TableName, parent: &TableName) -> Diagnostic {
    let message =
        format!("{table} refers to {parent}, which decides its rows in a subset, and is not delivered");
    let remedy = format!("have {parent} delivered, if only its key; or omit every column of {table}");
    Diagnostic::error(Code::SubsetBroken, message, remedy).in_table(table)
}

fn missing_parent(
    inputs: Inputs<'_>,
    reach: &Reach,
    candidate: &Candidate<'_>,
    flowing: &BTreeSet<Oid>,
) -> Option<Diagnostic> {
    let (table, edges) = (candidate.table, reach.edges(candidate.table.oid));
    if let Some(edge) = edges.iter().find(|edge| !flowing.contains(&edge.key.target)) {
        let parent = &inputs.catalog.listed.iter().find(|it| it.oid == edge.key.target)?.name;
        return Some(undelivered_parent(&table.name, parent));
    }
    let is_lost = |link: &&LinkRecord| {
        let Some(parent) = parent_of(inputs, link).map(|it| it.oid) else { return true };
        let is_followed = edges.iter().any(|edge| edge.succeeds(inputs, table, link));
        // That a parent is whole again has been accepted if it flows.
        !is_followed && (reach.narrows(parent) || !flowing.contains(&parent))
    };
    let lost = candidate.record.links.iter().find(is_lost)?;
    let accept = if inputs.is_copy {
        "copy with --accept-change".to_owned()
    } else {
        resync_remedy(inputs, &table.name, "")
    };
    let message = format!(
        "{}({}) no longer follows {}, so rows outside the subset would leave",
        table.name,
        lost.columns.join(", "),
        lost.parent
    );
    let remedy = format!(
        "bring that reference back, as a foreign key or in [[references]]; if those rows may leave, or another reference \
         holds them back, {accept}"
    );
    (!may_widen(inputs, table)).then(|| Diagnostic::error(Code::SubsetBroken, message, remedy))
}

/// Stores what narrows a table, and has it backfilled if that has changed.
fn record(inputs: Inputs<'_>, reach: &Reach, candidate: &mut Candidate<'_>, subset: &Subset) {
    if is_held_back(inputs, candidate) {
        return;
    }
    let (table, record) = (candidate.table, &mut candidate.record);
    let plan = candidate.masker.as_ref().map(|masker| &masker.plan);
    record.links =
        reach.edges(table.oid).iter().filter_map(|it| it.to_record(inputs, table, record)).collect();
    let fingerprint = subset.table(table.oid).map(|narrowed| {
        let describe = |key: &Vec<KeyColumn>| -> Vec<_> {
            key.iter().map(|it| json!([it.number, it.folding])).collect()
        };
        let describe_link = |link: &Link| {
            // Another column may come to have the name of one that it reads.
            let when = link.when.as_ref().zip(plan).map(|(when, plan)| {
                let reads = plan.condition(when).into_iter().flat_map(|it| it.reads).flatten();
                (
                    when.condition.source().trim(),
                    Vec::from_iter(reads.map(|it| plan.columns[it].field.source.number)),
                )
            });
            json!([describe(&link.columns), link.parent, describe(&link.parent_columns), when]).to_string()
        };
        let links: BTreeSet<_> = narrowed.links.iter().map(describe_link).collect();
        let keys: Vec<_> = narrowed.keys.iter().map(describe).collect();
        inputs.mask_registry.keyring.fingerprint(&json!([record.filter, links, keys]).to_string())
    });
    if std::mem::replace(&mut record.subset, fingerprint) != record.subset && record.is_active() {
        stale::rekey(inputs, record);
        stale::note(inputs, record, "its part in a subset changed".to_owned(), StaleScope::All);
    }
}

/// Which rows of a table are delivered depends on its ancestors'. So with a table that has got a snapshot number above
/// `last_known`, all that refer to it get one.
pub fn renew_descendants(
    subset: &Subset,
    accepted_schema: &mut AcceptedSchema,
    sink: &str,
    last_known: u64,
    at: Lsn,
) {
    let is_renewed = |record: &TableRecord| record.snapshot_for(sink) > last_known;
    let active = accepted_schema.tables.iter().filter(|it| it.is_active() && it.subset.is_some());
    let due = subset.with_descendants(active.filter(|it| is_renewed(it)).map(|it| it.oid));
    for place in 0..accepted_schema.tables.len() {
        let record = &accepted_schema.tables[place];
        if record.is_active() && due.contains(&record.oid) && !is_renewed(record) {
            let number = accepted_schema.next_snapshot_number();
            let record = &mut accepted_schema.tables[place];
            record.resync(sink, number, at);
            (record.stale, record.healing) = (None, Some(Healing::Stale));
        }
    }
}
