//! What the server, the role and the publication must allow.

use super::{Inputs, Review};
use crate::diagnostic::{Code, Diagnostic};
use crate::event::{Identity, Table, TableName, quote_identifier};
use crate::policy::{Fate, Standing, TableRecord};
use crate::postgres::Server;
use crate::source::publication::{self, Publication};

pub fn server_problems(server: &Server) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if server.wal_level != "logical" {
        let message = format!("wal_level is {}, and reading changes needs logical", server.wal_level);
        let problem =
            Diagnostic::error(Code::WalLevel, message, "set wal_level = logical, and restart Postgres");
        problems.push(problem.with_sql("ALTER SYSTEM SET wal_level = logical;"));
    }
    if !server.has_wal_senders {
        let problem =
            Diagnostic::error(Code::WalLevel, "max_wal_senders is 0", "raise it, and restart Postgres");
        problems.push(problem.with_sql("ALTER SYSTEM SET max_wal_senders = 10;"));
    }
    if server.standby && server.major_version < 16 {
        let message = "the server is a standby, which cannot decode changes before Postgres 16";
        problems.push(Diagnostic::error(Code::UnsupportedServer, message, "point the URL at the primary"));
    }
    if server.would_wait_for_walmask {
        let message = "synchronous_standby_names matches walmask, so the source's commits would wait for it";
        problems.push(Diagnostic::error(
            Code::UnsupportedServer,
            message,
            "list the standbys there by name, without `*`",
        ));
    }
    if !server.may_replicate {
        let message = format!("role {} lacks the REPLICATION privilege", server.user);
        let problem = Diagnostic::error(Code::MissingPrivilege, message, "have an administrator grant it");
        problems
            .push(problem.with_sql(format!("ALTER ROLE {} REPLICATION;", quote_identifier(&server.user))));
    }
    problems
}

pub fn publication_problems(inputs: Inputs<'_>, review: &Review) -> Vec<Diagnostic> {
    let (server, name) = (inputs.server, &inputs.config.source.publication);
    if let Some(publication) = &inputs.survey.publication {
        let message = format!("publication {name} does not publish {}", publication.skips.join(" or "));
        let partial = Diagnostic::warning(
            Code::PublicationPartial,
            message,
            "use a publication with every kind of change",
        );
        return Some(partial).filter(|_| !publication.skips.is_empty()).into_iter().collect();
    }
    // Also the tables with other problems, so that the statement is still right once those are solved.
    let delivered = review.tables.iter().filter(|table| !matches!(table.standing, Standing::Waiting(_)));
    let delivered =
        delivered.filter(|table| table.fates.iter().any(|fate| !fate.is_withheld() && *fate != Fate::Omit));
    let tables: Vec<_> = delivered.filter_map(|table| inputs.survey.table(table.oid)).collect();
    let lack = match tables.iter().find(|table| !table.owned) {
        _ if server.standby => "a standby is read-only".to_owned(),
        _ if !server.may_create => format!("role {} lacks the CREATE privilege on the database", server.user),
        Some(table) => format!("role {} is not the owner of {}", server.user, table.name),
        None => return Vec::new(),
    };
    let message = format!("cannot create publication {name}: {lack}");
    let problem = Diagnostic::error(Code::MissingPrivilege, message, "have an administrator create it");
    // Publishing a table before it has a replica identity would break the application's writes.
    let first = tables.iter().flat_map(|table| identity_problems(table)).filter_map(|it| it.sql.clone());
    let statements: Vec<_> = first.chain([publication::create_statement(name, &tables)]).collect();
    vec![problem.with_sql(statements.join(" "))]
}

/// A reason to leave a table out that is no fault of its rules.
pub fn exclusion(inputs: Inputs<'_>, table: &Table) -> Option<Diagnostic> {
    let (name, source) = (&table.name, &inputs.config.source);
    let left_out = |why: &str, remedy: &str| {
        Diagnostic::error(Code::TableLeftOut, format!("{name} is left out: {why}"), remedy).in_table(name)
    };
    let is_foreign_to =
        |publication: &Publication| !publication.managed && !publication.members.contains_key(&table.oid);
    if !table.logged {
        Some(left_out(
            "it is unlogged, so its changes are in no WAL",
            "make it logged, or add it to `except` under [source]",
        ))
    } else if table.from_extension && !source.selection.names(name) {
        Some(left_out("it belongs to an extension", "name it in `tables` or in `except` under [source]"))
    } else if inputs.survey.publication.as_ref().is_some_and(is_foreign_to) {
        let why = format!("publication {} lacks it, and is not walmask's to alter", source.publication);
        let problem = left_out(&why, "have it added, or add it to `except` under [source]");
        Some(if identity_problems(table).is_empty() {
            problem.with_sql(add_statement(inputs, table))
        } else {
            problem
        })
    } else {
        None
    }
}

fn add_statement(inputs: Inputs<'_>, table: &Table) -> String {
    let publication = quote_identifier(&inputs.config.source.publication);
    format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {};", table.name.sql())
}

/// `read` are the columns that a copy selects.
pub fn table_problems(
    inputs: Inputs<'_>,
    table: &Table,
    record: &TableRecord,
    read: &[&str],
) -> Vec<Diagnostic> {
    let (name, publication) = (&table.name, inputs.survey.publication.as_ref());
    let role = quote_identifier(&inputs.server.user);
    let mut problems = Vec::new();
    if publication.is_none_or(Publication::needs_identity) {
        problems = identity_problems(table);
    }
    let mut lacks = |code, what: String, sql: String| {
        let message = format!("role {} {what}", inputs.server.user);
        problems.push(
            Diagnostic::error(code, message, "have an administrator run this").with_sql(sql).in_table(name),
        );
    };
    if publication.is_some_and(|it| it.managed && !it.members.contains_key(&table.oid)) && !table.owned {
        lacks(
            Code::MissingPrivilege,
            format!("is not the owner of {name}, so cannot publish it"),
            add_statement(inputs, table),
        );
    }
    let copied = if record.is_active() {
        inputs.is_resynced(table)
    } else {
        inputs.config.source.snapshot || inputs.accepted.is_some()
    };
    if copied && !table.reachable {
        let sql = format!("GRANT USAGE ON SCHEMA {} TO {role};", quote_identifier(&name.schema));
        lacks(Code::MissingPrivilege, format!("lacks the USAGE privilege on the schema of {name}"), sql);
    }
    if copied && table.columns.iter().any(|column| !column.readable && read.contains(&&*column.name)) {
        let sql = format!("GRANT SELECT ON {} TO {role};", name.sql());
        lacks(Code::MissingPrivilege, format!("lacks the SELECT privilege on {name}"), sql);
    }
    if copied && table.row_security {
        let what = format!("is subject to row-level security on {name}, so a copy could miss rows");
        lacks(Code::RowSecurity, what, format!("ALTER ROLE {role} BYPASSRLS;"));
    }
    if table.partitioned && publication.is_some_and(|publication| !publication.via_root) {
        let message = format!("the publication sends the changes of {name} under its partitions' names");
        let remedy = "set publish_via_partition_root on it, or give walmask a `publication` of its own";
        problems.push(Diagnostic::error(Code::PublicationUnusable, message, remedy).in_table(name));
    }
    problems
}

/// Whether publishing a table makes its updates and deletes fail.
pub fn breaks_writes(table: &Table) -> bool {
    identity_problems(table).iter().any(|problem| problem.code == Code::NoReplicaIdentity)
}

fn identity_problems(table: &Table) -> Vec<Diagnostic> {
    let name = &table.name;
    let set_full = |table: &TableName| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", table.sql());
    let lacks_one = |lacking: &TableName| {
        let message = format!(
            "{lacking} has no replica identity, so publishing it would make its updates and deletes fail"
        );
        let remedy = "give it a primary key or REPLICA IDENTITY FULL, or add it to `except` under [source]";
        Diagnostic::error(Code::NoReplicaIdentity, message, remedy).with_sql(set_full(lacking)).in_table(name)
    };
    if table.identity == Identity::None {
        return vec![lacks_one(name)];
    }
    let differing = table.leaves.iter().filter(|leaf| leaf.identity != table.identity);
    let mismatch = differing.map(|leaf| {
        if leaf.identity == Identity::None {
            return lacks_one(&leaf.name);
        }
        // Postgres would label the partition's old rows by the root's identity, and unsent values would read as NULL.
        let message = format!("the replica identity of partition {} differs from that of {name}", leaf.name);
        let problem = Diagnostic::error(Code::PartitionIdentity, message, "give it the identity of its root");
        (if table.identity == Identity::Full { problem.with_sql(set_full(&leaf.name)) } else { problem })
            .in_table(name)
    });
    mismatch.collect()
}

/// New partitions do not inherit `REPLICA IDENTITY FULL`.
pub fn future_partition_warning(table: &Table) -> Option<Diagnostic> {
    (table.partitioned && table.identity == Identity::Full).then(|| {
        let message = format!("a new partition of {} will not inherit REPLICA IDENTITY FULL", table.name);
        let remedy = "set it in the transaction that creates the partition";
        Diagnostic::warning(Code::PartitionIdentity, message, remedy).in_table(&table.name)
    })
}
