//! Preflight for a Postgres sink: designs the tables that it will create, and compares those that exist.

use std::collections::{BTreeSet, HashMap};

use super::blueprint::{Blueprint, PartKind};
use super::book::{self, Book};
use super::design::{Designer, ForeignKeyDesign, TableDesign};
use super::session::{connect, query, try_replica_role};
use super::target::{TargetTable, fits};
use super::user_types::Prerequisites;
use crate::config::{Config, PostgresSettings};
use crate::diagnostic::{Code, Diagnostic, Result, suggest};
use crate::event::{ForeignKey, Table, TableName, display_identifier, quote_identifier};
use crate::mask::Masker;
use crate::policy::TableRecord;
use crate::postgres::{Address, Endpoint, Sql};
use crate::sink::Feed;

/// An active table.
pub struct Delivered<'a> {
    pub table: &'a Table,
    pub masker: &'a Masker,
    pub record: &'a TableRecord,
    /// Whether only some of its rows leave.
    pub filtered: bool,
    /// The sinks for which a resync of it is pending.
    pub resynced_for: Vec<&'a str>,
    /// Whether no run has accepted it yet, so that what the target remembers is from an earlier pipeline.
    pub is_first_run: bool,
}

/// All that a Postgres sink needs to open.
pub struct Replica {
    pub(super) settings: PostgresSettings,
    pub(super) key: String,
    pub(super) source: (Endpoint, Address),
    pub(super) replica_role: bool,
    /// What to run first, each on its own: a new enum label cannot be used in the transaction that adds it.
    pub(super) preparations: Vec<String>,
    /// By the source's name, for the tables that walmask creates.
    pub(super) designs: HashMap<TableName, TableDesign>,
    /// Other people's tables whose rows a resync has just allowed to be replaced, by the source's name.
    pub(super) claimed: Vec<TableName>,
    /// Tells the target database from any other.
    database: String,
}

impl Replica {
    /// Two sinks would wait for each other's locks on a table that both write.
    pub fn clash(&self, other: &Self, tables: &[Delivered<'_>]) -> Option<Diagnostic> {
        let targets = |replica: &Self| {
            tables.iter().map(|it| replica.settings.target_name(&it.table.name)).collect::<BTreeSet<_>>()
        };
        let shared = targets(self)
            .intersection(&targets(other))
            .next()
            .cloned()
            .filter(|_| self.database == other.database)?;
        let message = format!("sinks {} and {} both write {shared}", other.settings.name, self.settings.name);
        Some(
            Diagnostic::error(Code::TargetMismatch, message, "give one another `url` or `remap`")
                .at(&self.settings.place),
        )
    }
}

struct Inspector<'a> {
    config: &'a Config,
    sink: &'a str,
    settings: &'a PostgresSettings,
    tables: &'a [Delivered<'a>],
    target: Sql,
    book: Book,
    replica_role: bool,
    claimed: Vec<TableName>,
    problems: Vec<Diagnostic>,
}

pub async fn inspect(
    config: &Config,
    (sink, settings): (&str, &PostgresSettings),
    feed: Feed<'_>,
    source: &Sql,
    tables: &[Delivered<'_>],
) -> Result<(Replica, Vec<Diagnostic>)> {
    let target = connect(settings).await?;
    let key = book::key(sink, feed);
    let mut book = Book::read(&target, &key).await?;
    book.void_remapped(settings);
    let replica_role = try_replica_role(&target).await;
    let mut inspector = Inspector {
        config,
        sink,
        settings,
        tables,
        target,
        book,
        replica_role,
        claimed: Vec::new(),
        problems: Vec::new(),
    };
    let database = inspector.check_names(source).await?;

    let oids: Vec<_> = tables.iter().map(|it| it.table.oid).collect();
    let mut blueprints = Blueprint::read(source, &oids).await?;
    let (mut needs, mut designs, mut relaxations) = (Prerequisites::default(), HashMap::new(), Vec::new());
    let mut has_triggers = false;
    for delivered in tables {
        let name = &delivered.table.name;
        let blueprint = blueprints.remove(&delivered.table.oid).unwrap_or_default();
        let existing = TargetTable::read(&inspector.target, &settings.target_name(name)).await?;
        has_triggers |=
            existing.as_ref().map_or(!delivered.table.foreign_keys.is_empty(), |it| it.has_triggers);
        if let Some(existing) = existing.as_ref().filter(|_| inspector.book.created(name).is_none()) {
            inspector.compare(delivered, existing).await?;
            continue;
        }
        if existing.is_none() {
            inspector.check_name_is_free(name).await?;
        }
        let design = inspector.design(delivered, &blueprint, &mut needs, existing.is_none());
        relaxations.extend(existing.iter().flat_map(|existing| nullable_now(&design, existing)));
        designs.insert(name.clone(), design);
    }
    let preparations = [needs.missing(source, &inspector.target).await?, relaxations].concat();
    inspector.check_rights(&preparations, has_triggers).await?;

    let endpoint = config.source.endpoint.clone()?;
    let source = (endpoint, source.address.clone());
    Ok((
        Replica {
            settings: settings.clone(),
            key,
            source,
            replica_role,
            preparations,
            designs,
            claimed: inspector.claimed,
            database,
        },
        inspector.problems,
    ))
}

/// Dropping NOT NULL in the source changes no Relation message, so the copy follows when the sink opens.
fn nullable_now(design: &TableDesign, existing: &TargetTable) -> Vec<String> {
    let is_key = |name: &String| {
        existing.uniques.first().is_some_and(|key| key.finds_rows && key.columns.contains(name))
    };
    let stricter = design.columns.iter().filter(|it| {
        !it.not_null && !is_key(&it.name) && existing.column(&it.name).is_some_and(|it| it.not_null)
    });
    stricter
        .map(|it| {
            format!("ALTER TABLE {} ALTER {} DROP NOT NULL", existing.name.sql(), quote_identifier(&it.name))
        })
        .collect()
}

impl Inspector<'_> {
    fn refuse(&mut self, code: Code, table: &TableName, message: String, remedy: &str) {
        self.problems.push(Diagnostic::error(code, message, remedy).at(&self.settings.place).in_table(table));
    }

    /// Gives what identifies the target database.
    async fn check_names(&mut self, source: &Sql) -> Result<String> {
        // A server restored from the source's backup shares its system identifier, but so does a standby's primary.
        let identify = "select concat_ws(' ', case when $1 then (select system_identifier::text from pg_control_system())
                                                   else pg_postmaster_start_time()::text end, current_database())";
        let doing = "identify the source";
        let is_standby: bool = source.query_one(doing, "select pg_is_in_recovery()", &[]).await?.get(0);
        let own: String = source.query_one(doing, identify, &[&is_standby]).await?.get(0);
        let database: String = query(&self.target, identify, &[&is_standby])
            .await?
            .iter()
            .map(|row| row.get::<_, &str>(0))
            .collect();
        let delivered: BTreeSet<_> = self.tables.iter().map(|it| &it.table.name).collect();
        let mut sources = HashMap::new();
        for name in self.tables.iter().map(|it| &it.table.name) {
            let target = self.settings.target_name(name);
            if database == own
                && (delivered.contains(&target) || self.config.source.selection.includes([&target]))
            {
                let message = format!(
                    "the target of {name} is {target} in the source's own database, where it is itself selected"
                );
                self.refuse(
                    Code::TargetIsSource,
                    name,
                    message,
                    "point `url` at another database, or `remap` to a schema that [source] leaves out",
                );
            } else if let Some(other) = sources.insert(target.clone(), name) {
                self.refuse(
                    Code::TargetMismatch,
                    name,
                    format!("{other} and {name} both go to {target}"),
                    "correct `remap`",
                );
            }
        }
        let names: Vec<_> = self
            .tables
            .iter()
            .flat_map(|it| [it.table.name.to_string(), it.table.name.schema.clone()])
            .collect();
        for unused in self.settings.unused_remaps(self.tables.iter().map(|it| &it.table.name)) {
            let remedy = suggest(unused, names.iter().map(String::as_str), "correct it or remove it");
            let message = format!("`{unused}` in `remap` matches no delivered table");
            self.problems
                .push(Diagnostic::warning(Code::UnmatchedPattern, message, remedy).at(&self.settings.place));
        }
        Ok(database)
    }

    async fn check_name_is_free(&mut self, name: &TableName) -> Result<()> {
        let target = self.settings.target_name(name);
        let taken = "select from pg_class join pg_namespace n on n.oid = relnamespace where nspname = $1 and relname = $2";
        if !query(&self.target, taken, &[&target.schema, &target.name]).await?.is_empty() {
            let message = format!("{target} in sink {} exists, but is not a table", self.sink);
            self.refuse(Code::TargetMismatch, name, message, "drop it there, or `remap` to another name");
        }
        Ok(())
    }

    async fn check_rights(&mut self, preparations: &[String], has_triggers: bool) -> Result<()> {
        let rights = "select quote_ident(session_user), has_database_privilege(current_database(), 'create'),
                             exists (select from pg_namespace where nspname = 'walmask'), pg_is_in_recovery()";
        let Some(row) = query(&self.target, rights, &[]).await?.pop() else { return Ok(()) };
        let (sink, role) = (self.sink, row.get::<_, &str>(0));
        let creates = !row.get::<_, bool>(2) || preparations.iter().any(|it| it.starts_with("CREATE SCHEMA"));
        if row.get(3) {
            self.problems.push(Diagnostic::error(
                Code::TargetUnreachable,
                format!("the target of sink {sink} is a standby"),
                "point `url` at its primary",
            ));
        } else if creates && !row.get::<_, bool>(1) {
            let message = format!("role {role} may not create schemas in the target of sink {sink}");
            let remedy = format!(
                "grant it CREATE on that database, or create its schemas and one named walmask with AUTHORIZATION {role}"
            );
            self.problems.push(Diagnostic::error(Code::MissingPrivilege, message, remedy));
        }
        if has_triggers && !self.replica_role {
            let message = format!(
                "role {role} may not set session_replication_role in the target of sink {sink}, so triggers and foreign keys \
                 fire, and changes go one by one in the source's order"
            );
            let remedy = format!(
                "in the target, GRANT SET ON PARAMETER session_replication_role TO {role}; before Postgres 15, use a superuser"
            );
            self.problems.push(Diagnostic::warning(Code::TargetRole, message, remedy));
        }
        Ok(())
    }

    fn design(
        &mut self,
        delivered: &Delivered<'_>,
        blueprint: &Blueprint,
        needs: &mut Prerequisites,
        is_new: bool,
    ) -> TableDesign {
        let name = &delivered.table.name;
        let target = self.settings.target_name(name);
        let mut design = Designer { blueprint, relation: &delivered.masker.output, target, needs }.design();
        for key in &delivered.table.foreign_keys {
            match self.foreign_key(delivered, blueprint, key) {
                Ok(key) => design.foreign_keys.push(key),
                Err(why) => design
                    .left_out
                    .push(format!("foreign key {}, since {why}", display_identifier(&key.name))),
            }
        }
        for what in design.left_out.iter().filter(|_| is_new) {
            let message = format!("{} in sink {} goes without {what}", design.target, self.sink);
            self.problems.push(
                Diagnostic::warning(Code::TargetLeftOut, message, "add it by hand if it is needed there")
                    .in_table(name),
            );
        }
        design
    }

    fn foreign_key(
        &self,
        from: &Delivered<'_>,
        blueprint: &Blueprint,
        key: &ForeignKey,
    ) -> Result<ForeignKeyDesign, &'static str> {
        let to = self
            .tables
            .iter()
            .find(|it| it.table.oid == key.target)
            .ok_or("the table that it refers to is not delivered")?;
        let list = |end: &Delivered<'_>, columns: &[String]| {
            let leaves = |column: &String| end.masker.output.fields.iter().any(|field| field.name == *column);
            let quoted: Vec<_> = columns.iter().map(|column| quote_identifier(column)).collect();
            columns.iter().all(leaves).then(|| quoted.join(", ")).ok_or("a column of it does not leave")
        };
        let (columns, referenced) = (list(from, &key.columns)?, list(to, &key.target_columns)?);
        if to.filtered {
            return Err("only some rows of the table that it refers to leave");
        }
        // The source's own cascades are in the stream, after the change that caused them.
        let part =
            blueprint.parts.iter().find(|part| part.kind == PartKind::ForeignKey && part.name == key.name);
        let options = if self.replica_role {
            part.map_or("", |part| &part.definition)
        } else {
            " DEFERRABLE INITIALLY DEFERRED"
        };
        let [table, target] = [from, to].map(|end| self.settings.target_name(&end.table.name).sql());
        let name = quote_identifier(&key.name);
        let statement = format!(
            "ALTER TABLE {table} ADD CONSTRAINT {name} FOREIGN KEY ({columns}) REFERENCES {target} ({referenced}){options}"
        );
        Ok(ForeignKeyDesign { name: key.name.clone(), references: to.table.name.clone(), statement })
    }

    /// Holds someone else's table against the rows that it will get.
    async fn compare(&mut self, delivered: &Delivered<'_>, existing: &TargetTable) -> Result<()> {
        let (record, name, target) = (delivered.record, &delivered.table.name, &existing.name);
        if !existing.writable {
            let message = format!("the role of sink {} may not read and change {target}", self.sink);
            self.refuse(
                Code::MissingPrivilege,
                name,
                message,
                "grant it SELECT, INSERT, UPDATE and DELETE on that table",
            );
            return Ok(());
        }
        self.check_sequence_rights(delivered, existing).await?;
        let is_known = !delivered.is_first_run && self.book.tables.contains_key(&name.to_string());
        let is_allowed = delivered.resynced_for.contains(&self.sink);
        self.claimed.extend((is_allowed && !is_known).then(|| name.clone()));
        let is_copied = self.config.source.snapshot || record.late || record.resyncs.contains_key(self.sink);
        let would_replace = is_copied && !is_known && !is_allowed;
        if would_replace
            && !query(&self.target, &format!("select from {} limit 1", existing.only()), &[])
                .await?
                .is_empty()
        {
            let message = format!("{target} in sink {} already has rows", self.sink);
            self.refuse(
                Code::TargetNotEmpty,
                name,
                message,
                &format!("empty it, or run `walmask resync {name}` to have them replaced"),
            );
        }
        self.compare_columns(delivered, existing, is_known);
        self.compare_foreign_keys(delivered, existing).await
    }

    /// Otherwise the lack would show only at the commit, after the whole copy.
    async fn check_sequence_rights(
        &mut self,
        delivered: &Delivered<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let fields = delivered.masker.output.fields.iter();
        let sequences: Vec<_> = fields.filter_map(|field| existing.column(&field.name)?.sequence).collect();
        let denied = "select id::regclass::text from unnest($1::oid[]) id
                      where not (has_sequence_privilege(id, 'update') and has_sequence_privilege(id, 'select, usage'))";
        for row in query(&self.target, denied, &[&sequences]).await? {
            let message =
                format!("the role of sink {} may not advance sequence {}", self.sink, row.get::<_, &str>(0));
            self.refuse(
                Code::MissingPrivilege,
                &delivered.table.name,
                message,
                "grant it SELECT and UPDATE on that sequence",
            );
        }
        Ok(())
    }

    /// Once a table `is_known`, a column that does not fit is a change of schema, which the sink waits out.
    fn compare_columns(&mut self, delivered: &Delivered<'_>, existing: &TargetTable, is_known: bool) {
        let (masker, name) = (delivered.masker, &delivered.table.name);
        for field in &masker.output.fields {
            let (source, target) = (name.column(&field.name), existing.name.column(&field.name));
            let collides =
                masker.plan.position(&field.name).is_some_and(|it| !masker.outcomes[it].collision_free)
                    && !field.source.makes_null;
            let unique =
                existing.uniques.iter().find(|unique| collides && unique.columns.contains(&field.name));
            let (code, why, remedy) = match (existing.column(&field.name), unique) {
                (_, Some(unique)) => (
                    Code::UniqueCollision,
                    format!("is unique by {}, but the mask gives many values one result", unique.name),
                    "use `email`, `hash` or `fpe`",
                ),
                (Some(column), _) if column.not_null && field.source.makes_null => (
                    Code::NullInNotNull,
                    "is NOT NULL, but the mask can give NULL".to_owned(),
                    "use another mask, or drop NOT NULL there",
                ),
                _ if is_known => continue,
                (None, _) => (Code::TargetMismatch, "does not exist".to_owned(), "add it there, or omit it"),
                (Some(column), _) if column.generated => (
                    Code::TargetMismatch,
                    "is generated, and takes no value".to_owned(),
                    "omit it, or drop its expression there",
                ),
                (Some(column), _) if fits(&field.data_type, &column.data_type) => {
                    continue;
                }
                (Some(column), _) => {
                    let code = match field.data_type.kind() == column.data_type.kind() {
                        _ if !field.source.masked => Code::TargetMismatch,
                        true => Code::ValueTooLong,
                        false => Code::TypeMismatch,
                    };
                    (
                        code,
                        format!("is {}, and would get {}", column.sql_type, field.data_type),
                        "change its type there, or use a mask that fits",
                    )
                }
            };
            self.refuse(
                code,
                name,
                format!("{source} does not fit sink {}: {target} {why}", self.sink),
                remedy,
            );
        }
        let is_fed = |column: &str| masker.output.fields.iter().any(|field| field.name == column);
        for column in existing
            .columns
            .iter()
            .filter(|it| !is_known && it.not_null && !it.has_default && !is_fed(&it.name))
        {
            let message = format!(
                "{} in sink {} is NOT NULL with no default, and gets no value",
                existing.name.column(&column.name),
                self.sink
            );
            self.refuse(
                Code::TargetMismatch,
                name,
                message,
                "give it a default there, or mask its source column instead of omitting it",
            );
        }
    }

    /// The target may have foreign keys that the source lacks.
    async fn compare_foreign_keys(
        &mut self,
        delivered: &Delivered<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let select = "
            select conname::text, own.attname::text, nspname::text, relname::text, other.attname::text
            from pg_constraint cross join unnest(conkey, confkey) ends(own, other)
            join pg_attribute own on (own.attrelid, own.attnum) = (conrelid, ends.own)
            join pg_attribute other on (other.attrelid, other.attnum) = (confrelid, ends.other)
            join pg_class c on c.oid = confrelid join pg_namespace n on n.oid = relnamespace
            where contype = 'f' and conrelid = $1";
        let keyring = self.config.keyring.clone()?;
        let fingerprint = |end: &Delivered<'_>, column: &str| {
            let plan = &end.masker.plan;
            let column = plan.position(column).filter(|&column| plan.fates[column].leaves())?;
            Some(end.masker.fingerprint(column, &keyring, &|other| plan.name(other).into()))
        };
        for row in query(&self.target, select, &[&existing.oid]).await? {
            let referenced = TableName { schema: row.get(2), name: row.get(3) };
            let to = self.tables.iter().find(|it| self.settings.target_name(&it.table.name) == referenced);
            // A table that walmask does not write has raw keys, if any.
            let other = to.map_or(Some(None), |to| fingerprint(to, row.get(4)));
            if fingerprint(delivered, row.get(1)).zip(other).is_some_and(|(own, other)| own != other) {
                let message = format!(
                    "foreign key {} in sink {} joins {} to {}, but they are not masked alike",
                    display_identifier(row.get(0)),
                    self.sink,
                    existing.name.column(row.get(1)),
                    referenced.column(row.get(4))
                );
                self.refuse(
                    Code::ForeignKeyMismatch,
                    &delivered.table.name,
                    message,
                    "give both the same mask, options and label",
                );
            }
        }
        Ok(())
    }
}
