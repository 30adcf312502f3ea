//! Whether a table can be published and read: its replica identity, its partitions, and the role's privileges.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Identity, RelationKind, Table, TableColumn, TableName, quote_identifier};
use walmask_core::policy::TableRecord;
use walmask_postgres::source::publication::{self, Publication};

use super::identity;
use super::inputs::Inputs;

/// Surrounds the statement that publishes tables with those that keep the application's writes to them working.
pub fn publishing(inputs: Inputs<'_>, tables: &[&Table], statement: String) -> String {
    let mut statements: Vec<_> =
        tables.iter().filter_map(|table| identity::fixes(inputs, table)).flatten().collect();
    let existing = inputs.catalog.publication.as_ref();
    let needs_option = inputs.server.major_version >= 18
        && existing.is_none_or(|it| !it.has_generated_columns)
        && tables.iter().any(|table| generated_in_identity(table).next().is_some());
    let option =
        needs_option.then(|| publication::generated_columns_statement(&inputs.config.source.publication));
    let pair = if existing.is_some() { [option, Some(statement)] } else { [Some(statement), option] };
    statements.extend(pair.into_iter().flatten());
    statements.join(" ")
}

/// A table with no identity counts as having the full one that it will be given.
fn generated_in_identity(table: &Table) -> impl Iterator<Item = &TableColumn> {
    let is_included = |name| table.identity == Identity::None || table.identity.includes(name);
    table.columns.iter().filter(move |column| column.generated && is_included(&column.name))
}

/// A reason to leave a table out that is no fault of its rules.
pub fn exclusion(inputs: Inputs<'_>, table: &Table) -> Option<Diagnostic> {
    let (name, source) = (&table.name, &inputs.config.source);
    let left_out = |why: &str, remedy: &str| {
        Diagnostic::error(Code::TableLeftOut, format!("{name} is left out: {why}"), remedy).in_table(name)
    };
    let is_foreign_to = |it: &Publication| {
        table.kind == RelationKind::Table && !it.managed && !it.members.contains_key(&table.oid)
    };
    if !table.logged && (!inputs.is_copy || inputs.server.standby) {
        Some(left_out(
            "it is unlogged, so its changes are in no WAL",
            "make it logged, or add it to `except` under [source]",
        ))
    } else if table.from_extension && !source.selection.names(name) {
        Some(left_out("it belongs to an extension", "name it in `tables` or in `except` under [source]"))
    } else if inputs.catalog.publication.as_ref().is_some_and(is_foreign_to) {
        let why = format!("publication {} lacks it, and is not walmask's to alter", source.publication);
        let problem = left_out(&why, "have it added, or add it to `except` under [source]");
        let all: Vec<_> = table.columns.iter().filter(|it| !it.generated).map(|it| &*it.name).collect();
        let grants = reading_problems(inputs, table, &all).into_iter().filter_map(|it| it.sql.clone());
        let statements: Vec<_> = grants.chain([add_statement(inputs, table)]).collect();
        Some(if can_be_published(inputs, table) { problem.with_sql(statements.join(" ")) } else { problem })
    } else {
        None
    }
}

fn add_statement(inputs: Inputs<'_>, table: &Table) -> String {
    let publication = quote_identifier(&inputs.config.source.publication);
    publishing(
        inputs,
        &[table],
        format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {};", table.name.sql()),
    )
}

/// Whether statements alone can keep its writes working once it is published.
pub fn can_be_published(inputs: Inputs<'_>, table: &Table) -> bool {
    identity::fixes(inputs, table).is_some()
}

fn lacks(inputs: Inputs<'_>, table: &Table, code: Code, what: &str, sql: String) -> Diagnostic {
    let message = format!("role {} {what}", inputs.server.user);
    Diagnostic::error(code, message, "have an administrator run this").with_sql(sql).in_table(&table.name)
}

/// What a snapshot of these columns needs. The stream needs none of it.
fn reading_problems(inputs: Inputs<'_>, table: &Table, read: &[&str]) -> Vec<Diagnostic> {
    let (name, role) = (&table.name, quote_identifier(&inputs.server.user));
    let mut problems = Vec::new();
    if !table.reachable {
        let what = format!("lacks the USAGE privilege on the schema of {name}");
        let sql = format!("GRANT USAGE ON SCHEMA {} TO {role};", quote_identifier(&name.schema));
        problems.push(lacks(inputs, table, Code::MissingPrivilege, &what, sql));
    }
    if table.columns.iter().any(|column| !column.readable && read.contains(&&*column.name)) {
        let sql = format!("GRANT SELECT ON {} TO {role};", name.sql());
        problems.push(lacks(
            inputs,
            table,
            Code::MissingPrivilege,
            &format!("lacks the SELECT privilege on {name}"),
            sql,
        ));
    }
    if table.row_security {
        let what = format!("is subject to row-level security on {name}, so a copy could miss rows");
        problems.push(lacks(
            inputs,
            table,
            Code::RowSecurity,
            &what,
            format!("ALTER ROLE {role} BYPASSRLS;"),
        ));
    }
    problems.extend((!table.populated).then(|| unpopulated(table, name)));
    problems.extend(base_problems(table));
    problems
}

/// What a view needs of the relations that it reads.
fn base_problems(view: &Table) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for (base, access) in view.derivation.bases.iter().filter_map(|it| Some((&it.name, it.access.as_ref()?)))
    {
        let (start, role) =
            (format!("{} reads {base} as role {}", view.name, access.role), quote_identifier(&access.role));
        let needs = |code, which: &str, sql: String| {
            let problem =
                Diagnostic::error(code, format!("{start}, which {which}"), "have an administrator run this");
            problem.with_sql(sql).in_table(&view.name)
        };
        if !access.readable {
            let sql = format!("GRANT SELECT ON {} TO {role};", base.sql());
            problems.push(needs(Code::MissingPrivilege, "lacks the SELECT privilege on it", sql));
        }
        if access.row_security {
            // That role may be the application's, which must stay under the policies.
            let message =
                format!("{start}, which is subject to row-level security there, so a copy could miss rows");
            let remedy = "copy a view that reads it as a role with BYPASSRLS: the view's owner, or under security_invoker walmask's role";
            problems.push(Diagnostic::error(Code::RowSecurity, message, remedy).in_table(&view.name));
        }
        problems.extend((!access.populated).then(|| unpopulated(view, base)));
    }
    problems
}

fn unpopulated(table: &Table, view: &TableName) -> Diagnostic {
    let message = format!("{} cannot be read, since materialized view {view} is not populated", table.name);
    Diagnostic::error(Code::SourceFailed, message, format!("run REFRESH MATERIALIZED VIEW {}", view.sql()))
        .in_table(&table.name)
}

/// `read` are the columns that a snapshot selects.
pub fn table_problems(
    inputs: Inputs<'_>,
    table: &Table,
    record: &TableRecord,
    read: &[&str],
) -> Vec<Diagnostic> {
    if inputs.is_copy {
        return reading_problems(inputs, table, read);
    }
    let (name, publication) = (&table.name, inputs.catalog.publication.as_ref());
    let mut problems = identity::problems(inputs, table);
    let is_to_add = publication.is_some_and(|it| it.managed && !it.members.contains_key(&table.oid));
    if is_to_add && (!table.owned || inputs.server.standby) && !table.is_insert_only() {
        let why = if table.owned { "is on a standby" } else { "is not its owner" };
        let what = format!("cannot publish {name}, since it {why}");
        problems.push(lacks(inputs, table, Code::MissingPrivilege, &what, add_statement(inputs, table)));
    }
    let takes_snapshot = if record.is_active() {
        inputs.is_resynced(table)
    } else {
        inputs.config.source.snapshot || inputs.accepted.is_some()
    };
    if takes_snapshot {
        problems.extend(reading_problems(inputs, table, read));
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
    table.identity == Identity::None && !table.partitioned
        || table.unfit_leaf().is_some() && table.leaves.iter().any(|leaf| leaf.identity == Identity::None)
        || table.virtual_in_identity().is_some()
}

/// Takes back the advice to set `REPLICA IDENTITY FULL` where that would make a published table's writes fail.
pub fn without_harmful_advice(table: &Table, problem: Diagnostic) -> Diagnostic {
    let advises_full = problem.sql == Some(table.name.full_identity_statement());
    if !advises_full || !table.columns.iter().any(|column| column.is_virtual) {
        return problem;
    }
    let remedy =
        format!("{}; for that, first drop its virtual columns and add them again as STORED", problem.remedy);
    problem.with_remedy(remedy).without_sql()
}
