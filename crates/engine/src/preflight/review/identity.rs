//! What to say of a table whose replica identity or partitions keep some of its changes out of the stream.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Identity, Table, display_identifier, quote_identifier};
use walmask_postgres::source::insert_publication;

use super::inputs::Inputs;

pub fn problems(inputs: Inputs<'_>, table: &Table) -> Vec<Diagnostic> {
    let own = match table.is_insert_only() {
        true => vec![insert_only_problem(inputs, table)],
        false => partition_warnings(table),
    };
    own.into_iter().chain(unstreamed_partition_warning(table)).map(|it| it.in_table(&table.name)).collect()
}

/// The statements that let its updates and deletes be streamed. `None` if it takes more than statements.
pub fn fixes(inputs: Inputs<'_>, table: &Table) -> Option<Vec<String>> {
    if !table.is_insert_only() {
        return Some(Vec::new());
    }
    if let Some(index) = inputs.catalog.identity_indexes.get(&table.oid) {
        let (table, index) = (table.name.sql(), quote_identifier(index));
        return Some(vec![format!("ALTER TABLE {table} REPLICA IDENTITY USING INDEX {index};")]);
    }
    let root = (table.partitioned && table.identity == Identity::None).then_some(&table.name);
    let is_lacking = |identity: &Identity| match identity {
        Identity::Key(_) => *identity != table.identity,
        other => *other == Identity::None,
    };
    let leaves = table.leaves.iter().filter(|leaf| is_lacking(&leaf.identity)).map(|leaf| &leaf.name);
    let statements = root.into_iter().chain(leaves).map(|name| name.full_identity_statement());
    table.columns.iter().all(|column| !column.is_virtual).then(|| statements.collect())
}

/// An error only where walmask cannot publish its inserts.
fn insert_only_problem(inputs: Inputs<'_>, table: &Table) -> Diagnostic {
    let (cause, cure) = explain(inputs, table);
    let theirs =
        inputs.catalog.publication.as_ref().filter(|it| !it.managed && it.members.contains_key(&table.oid));
    let refuses_writes = table.leaves.iter().any(|leaf| leaf.identity == Identity::None)
        && theirs
            .is_some_and(|it| ["updates", "deletes"].iter().any(|kind| it.skips.iter().all(|it| it != kind)));
    let problem = match obstacle(inputs, table) {
        Some(obstacle) => Diagnostic::error(
            Code::NoReplicaIdentity,
            format!("{cause}, and its inserts cannot be published on their own: {obstacle}"),
            format!("{cure}, or add it to `except` under [source]"),
        ),
        None if refuses_writes => Diagnostic::warning(
            Code::NoReplicaIdentity,
            format!(
                "{cause}, so Postgres refuses its updates or deletes while publication {} has it",
                inputs.config.source.publication
            ),
            format!("nothing, if it gets only inserts; otherwise {cure}"),
        ),
        None => Diagnostic::warning(
            Code::NoReplicaIdentity,
            format!("{cause}, so its inserts are streamed, and it is backfilled after an update or delete"),
            format!("nothing, if those are rare; to have them streamed, {cure}"),
        ),
    };
    match fixes(inputs, table) {
        Some(statements) => problem.with_sql(statements.join(" ")),
        None => problem,
    }
}

fn explain(inputs: Inputs<'_>, table: &Table) -> (String, String) {
    let name = &table.name;
    if let Some(column) = table.virtual_in_identity() {
        let column = display_identifier(&column.name);
        let cure = "give it a primary key and REPLICA IDENTITY DEFAULT, or drop that column and add it again as STORED";
        return (
            format!("{name} has no replica identity without the virtual column {column}"),
            cure.to_owned(),
        );
    }
    let (oid, lacking) = match table.unfit_leaf().filter(|_| table.identity != Identity::None) {
        Some(leaf) if leaf.identity != Identity::None => {
            let cause =
                format!("the replica identity of partition {} differs from that of {name}", leaf.name);
            return (cause, "give it the identity of its root, or REPLICA IDENTITY FULL".to_owned());
        }
        Some(leaf) => (leaf.oid, &leaf.name),
        None => (table.oid, name),
    };
    let (cause, cure) = match inputs.catalog.identity_faults.get(&oid).map(|fault| fault.explain()) {
        Some((cause, cure)) => (format!(", since {cause}"), format!("set REPLICA IDENTITY FULL, or {cure}")),
        None => (String::new(), "give it a primary key or another replica identity".to_owned()),
    };
    (format!("{lacking} has no replica identity{cause}"), cure)
}

fn obstacle(inputs: Inputs<'_>, table: &Table) -> Option<String> {
    let (catalog, server) = (inputs.catalog, inputs.server);
    let second = catalog.insert_publication.as_ref();
    match () {
        () if catalog.member(table.oid).is_some() => None,
        () if second.is_some_and(|it| !it.managed) => Some(format!(
            "publication {} is not walmask's to alter",
            insert_publication::name(&inputs.config.source.slot)
        )),
        () if server.standby => Some("a standby is read-only".to_owned()),
        () if !table.owned => Some(format!("role {} is not its owner", server.user)),
        () if second.is_none() && !server.may_create => {
            Some(format!("role {} lacks the CREATE privilege on the database", server.user))
        }
        () => None,
    }
}

/// Partitions do not inherit `REPLICA IDENTITY FULL`.
fn partition_warnings(table: &Table) -> Vec<Diagnostic> {
    if !table.partitioned || table.identity != Identity::Full {
        return Vec::new();
    }
    let keyed = table.leaves.iter().filter(|leaf| leaf.identity != Identity::Full).map(|leaf| {
        let message =
            format!("the replica identity of partition {} differs from that of {}", leaf.name, table.name);
        Diagnostic::warning(Code::PartitionIdentity, message, "give it the identity of its root")
            .with_sql(leaf.name.full_identity_statement())
    });
    let message = format!("a new partition of {} will not inherit REPLICA IDENTITY FULL", table.name);
    let remedy = "set it in the transaction that creates the partition";
    keyed.chain([Diagnostic::warning(Code::PartitionIdentity, message, remedy)]).collect()
}

fn unstreamed_partition_warning(table: &Table) -> Option<Diagnostic> {
    let (first, others) = table.partitions_without_wal.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let message = format!(
        "{} is backfilled after each change to partition {first}{more}, since a foreign or unlogged partition writes no WAL",
        table.name
    );
    let remedy = "nothing, if such changes are rare; to have them streamed, make it a logged table";
    Some(Diagnostic::warning(Code::PartitionNotFollowed, message, remedy))
}
