//! Checks tables against what a sink makes of their names and keys. No I/O.

use std::collections::HashMap;

use walmask_core::diagnostic::{Code, Diagnostic, Severity, suggest};
use walmask_core::event::{Identity, Relation, Table, TableName};
use walmask_mask::Masker;

use crate::Command;
use crate::file::DATE_COLUMN;
use crate::format::flat::{ADDED, UNFIT};
use crate::format::message::Codec;
use crate::format::options::Format;
use crate::settings::{FileSettings, KafkaSettings, SinkSettings, TableFormat};

impl SinkSettings {
    /// What keeps its format, its keys or its topics from fitting a table of this database.
    pub fn table_problems(
        &self,
        command: Command,
        database: &str,
        table: &Table,
        masker: &Masker,
    ) -> Vec<Diagnostic> {
        let mut problems =
            Vec::from_iter(self.messages().and_then(|it| Codec::new(database, &masker.output, it).err()));
        problems.extend(self.file().and_then(|file| name_clash(file, command, &masker.output)));
        if self.file().is_some_and(|file| file.hdfs.is_some()) {
            problems.extend(colon_problem(&table.name));
        }
        if let Some(kafka) = self.kafka() {
            let keys = key_problem(kafka, table, masker).or_else(|| key_column_problem(kafka, masker));
            let found = routing_problems(kafka, table, masker).into_iter().chain(keys);
            problems.extend(found.map(|problem| problem.in_table(&table.name).at(&kafka.place)));
        }
        problems
    }

    /// Warns of an entry of `topics` that names none of these tables.
    pub fn unused_destinations(&self, tables: &[&TableName]) -> Vec<Diagnostic> {
        let named = self.kafka().into_iter().flat_map(|kafka| kafka.topic.overridden());
        let warnings = named.filter(|it| !tables.iter().any(|table| it.matches(table))).map(|unused| {
            let names: Vec<_> = tables.iter().map(ToString::to_string).collect();
            let remedy = suggest(&unused.text, names.iter().map(String::as_str), "remove it from `topics`");
            let message = format!("`{}` in `topics` is no table that is delivered", unused.text);
            Diagnostic::warning(Code::UnknownTable, message, remedy).at(&unused.place)
        });
        warnings.collect()
    }

    /// Warns of tables whose names differ only in what a topic's name cannot hold. Each warning has its table's index.
    pub fn shared_destinations(&self, tables: &[&TableName]) -> Vec<(usize, Diagnostic)> {
        let Some(kafka) = self.kafka().filter(|it| it.topic.names_tables()) else { return Vec::new() };
        let mut owners = HashMap::new();
        let warnings = tables.iter().copied().enumerate().filter_map(|(index, name)| {
            let label = kafka.topic.label(name);
            let other = owners.insert(label.clone(), name)?;
            let message = format!("{other} and {name} share topic {label}, where their keys may meet");
            let remedy = "put {schema} in `topic`, or leave one of them out";
            Some((index, Diagnostic::warning(Code::BadTopic, message, remedy).in_table(name)))
        });
        warnings.collect()
    }
}

fn colon_problem(table: &TableName) -> Option<Diagnostic> {
    [&table.schema, &table.name].iter().find(|name| name.contains(':'))?;
    let message = format!("HDFS allows no `:` in the name of a folder, which {table} would need");
    let remedy = "rename the table, or name it in `except` under [source]";
    Some(Diagnostic::error(Code::SinkFailed, message, remedy).in_table(table))
}

/// Refuses a column that has the name of one that a reader gets beside the table's own.
fn name_clash(sink: &FileSettings, command: Command, relation: &Relation) -> Option<Diagnostic> {
    let is_flattened =
        matches!(&sink.messages.format, Format::Debezium(options) if options.flatten.is_some());
    let has_date = sink.has_date_folders && (sink.table_format.is_some() || is_flattened);
    let of_run = match (command, &sink.table_format) {
        (Command::Copy, _) | (_, None) => Vec::new(),
        (Command::Run, Some(TableFormat::Csv(_))) => ADDED.to_vec(),
        (Command::Run, Some(TableFormat::Parquet(_))) => [&ADDED[..], &[UNFIT]].concat(),
    };
    relation.fields.iter().find_map(|field| {
        let is_named = |name: &str| name.eq_ignore_ascii_case(&field.name);
        let (adder, remedy) = match () {
            () if of_run.iter().any(|name| is_named(name)) => ("`run`", "omit it, or use format = \"json\""),
            () if has_date && is_named(DATE_COLUMN) => {
                ("`date_folders`", "omit it, or turn `date_folders` off")
            }
            () => return None,
        };
        let shown = relation.name.column(&field.name);
        let message = format!("{shown} has the name of a column that {adder} adds to files");
        Some(
            Diagnostic::error(Code::ValueUnsupported, message, remedy).in_column(&relation.name, &field.name),
        )
    })
}

fn routing_problems(sink: &KafkaSettings, table: &Table, masker: &Masker) -> Vec<Diagnostic> {
    let (output, label) = (&masker.output, sink.topic.label(&table.name));
    let routes = sink.messages.route_columns.iter().filter_map(|name| match output.position(name) {
        None => {
            let names = output.fields.iter().map(|field| field.name.as_str());
            let remedy = suggest(name, names, "keep or mask such a column, or leave the table out");
            let message =
                format!("topic {label} needs a column `{name}`, which {} does not deliver", table.name);
            Some(Diagnostic::error(Code::UnknownColumn, message, remedy))
        }
        Some(field) if !output.fields[field].identity => {
            let message =
                format!("topic {label} reads `{name}`, which Postgres does not send for a deleted row");
            let problem = Diagnostic::error(
                Code::IdentityReads,
                message,
                "route by the key, or set REPLICA IDENTITY FULL",
            );
            Some(problem.with_sql(table.name.full_identity_statement()))
        }
        Some(_) => None,
    });
    let too_long = sink.topic.name(&table.name, std::iter::repeat("_")).is_none().then(|| {
        let message = format!("Kafka allows no topic named {label}");
        Diagnostic::error(Code::BadTopic, message, "make `topic` a name of up to 249 characters")
    });
    routes.chain(too_long).collect()
}

/// Under `REPLICA IDENTITY FULL`, nothing else keeps a primary key whole.
fn key_problem(sink: &KafkaSettings, table: &Table, masker: &Masker) -> Option<Diagnostic> {
    let leaves = |name: &&String| masker.output.fields.iter().any(|field| field.name == **name);
    let missing =
        table.key().iter().find(|name| !leaves(name)).filter(|_| table.identity == Identity::Full)?;
    table.key().iter().find(leaves)?;
    let message = format!(
        "{} is part of the key but does not leave, so rows would share a key",
        table.name.column(missing)
    );
    let problem = Diagnostic::error(
        Code::UniqueCollision,
        message,
        "mask it with `hash` or `fpe`, or omit the whole key",
    );
    Some(if sink.allows_key_collisions { problem.with_severity(Severity::Warning) } else { problem })
}

fn key_column_problem(sink: &KafkaSettings, masker: &Masker) -> Option<Diagnostic> {
    let Format::Debezium(options) = &sink.messages.format else { return None };
    let (column, key) = (options.key.column.as_ref()?, masker.output.key());
    masker.output.position(column).filter(|field| key.len() > 1 && key.contains(field))?;
    let message =
        format!("`key_column` is only part of the key of {}, so rows would share a key", masker.output.name);
    let remedy = "remove `key_column`, or set allow_key_collisions = true if the topic is not compacted";
    let problem = Diagnostic::error(Code::UniqueCollision, message, remedy);
    Some(if sink.allows_key_collisions { problem.with_severity(Severity::Warning) } else { problem })
}
