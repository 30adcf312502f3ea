//! SQL that makes a view of each table's current rows over a file sink's files.

mod dialect;
mod fit;
mod names;
mod query;
mod reading;
mod values;

use std::collections::{BTreeMap, BTreeSet};

pub use dialect::Dialect;
use query::Query;
use reading::Files;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;

use super::archive::Archive;
use super::contents::all_writers;
use super::index::{self, Entry};
use super::layout::{shard_of, table_folder};
use crate::Command;
use crate::format_settings::FormatSettings;
use crate::settings::FileSettings;

pub struct Views {
    pub sql: String,
    /// An error for each table that has no view, and warnings.
    pub problems: Vec<Diagnostic>,
}

/// What the writer that has a table knows of it.
struct Known {
    entry: Entry,
    hidden_folder: String,
    command: Command,
}

/// Reads only the sink's folder. `root` is where the SQL finds that, if not at its `path`.
///
/// # Errors
/// If the folder cannot be read, or no table in it can have a view.
pub fn create(settings: &FileSettings, dialect: Dialect, root: Option<&str>) -> Result<Views> {
    if let Some(obstacle) = settings.obstacle_to_views() {
        let remedy = "add a file sink with format = \"parquet\", and take the views of that";
        return Err(Diagnostic::error(
            Code::NoView,
            format!("a view cannot read files with {obstacle}"),
            remedy,
        ));
    }
    let mut archive = Archive::read(settings)?;
    let mut tables = known_tables(&mut archive, settings)?;
    let mut left_out = Vec::new();
    for (table, _) in tables.extract_if(.., |_, known| known.entry.is_left_out) {
        left_out.extend(archive.last_file(&table_folder(&table))?.map(|_| fit::left_out(&table)));
    }
    if tables.is_empty() {
        let message = format!("{} has no current tables", settings.path.display());
        let remedy = "run `walmask run --until-caught-up` or `walmask copy` first";
        return Err(Diagnostic::error(Code::NoView, message, remedy));
    }
    let root = root.map_or_else(|| own_root(settings), |root| Ok(root.trim_end_matches('/').to_owned()))?;
    let root = dialect.root(&root);

    let (mut views, mut schemas) = (Views { sql: String::new(), problems: left_out }, BTreeSet::new());
    let view_names = names::of_views(dialect, &tables.keys().collect::<Vec<_>>());
    for ((table, Known { entry, hidden_folder, command }), name) in tables.iter().zip(view_names) {
        let folder = table_folder(table);
        let key = index::key_of(&folder);
        let files = Files {
            dialect,
            format: settings.table_format.as_ref(),
            command: *command,
            shard: shard_of(hidden_folder),
            folder: format!("{root}/{folder}"),
            index_file: format!("{root}/{hidden_folder}/{}", index::part_of(&key)),
        };
        let span = match fit::span(entry, &files, &archive.numbers(&folder)?) {
            Ok(span) => span,
            Err(problem) => {
                views.problems.push(problem.in_table(table));
                continue;
            }
        };
        let query = Query::new(&files, entry, span, &key);
        views.problems.extend(fit::warnings(entry, &name, &query.columns));

        let (schema, view) = (dialect.identifier(&name.schema), dialect.identifier(&name.name));
        if schemas.insert(name.schema) {
            views.sql += &format!("CREATE SCHEMA IF NOT EXISTS {schema};\n\n");
        }
        views.sql += &format!("CREATE OR REPLACE VIEW {schema}.{view} AS\n{};\n\n", query.sql());
    }
    Ok(views)
}

/// A table that a checkpoint lists and no index does has an empty entry.
fn known_tables(archive: &mut Archive, settings: &FileSettings) -> Result<BTreeMap<TableName, Known>> {
    let mut tables = BTreeMap::<_, Known>::new();
    for writer in all_writers(archive, settings)? {
        let mut own = Archive::read(&writer)?;
        let Some(command) = own.manifest.command() else { continue };
        let wanted = FormatSettings::of_files(settings);
        if let Some(setting) = own.manifest.format.as_ref().and_then(|it| it.conflict_with(&wanted)) {
            let message = format!("{} has files with {setting}, unlike this sink", settings.path.display());
            return Err(Diagnostic::error(Code::TargetMismatch, message, "use the config that wrote them"));
        }
        let listed = own.manifest.checkpoint.tables.keys().filter_map(|name| TableName::from_shown(name));
        let listed: Vec<_> = listed.map(|table| Entry { table, ..Entry::default() }).collect();
        for entry in listed.into_iter().chain(std::mem::take(own.index()?).into_values()) {
            // After a change of shards, the writer that has the table is the one that copied it last.
            let began = |it: &Entry| it.loading.as_ref().or(it.current.as_ref()).map(|span| span.first);
            if tables.get(&entry.table).is_none_or(|other| began(&other.entry) <= began(&entry)) {
                let hidden_folder = writer.hidden_folder.clone();
                tables.insert(entry.table.clone(), Known { entry, hidden_folder, command });
            }
        }
    }
    Ok(tables)
}

/// A view is queried from other folders, so a path on a disk must be absolute.
fn own_root(settings: &FileSettings) -> Result<String> {
    let path = &settings.path;
    let found = match settings.is_remote() {
        true => path.clone(),
        false => {
            path.canonicalize().map_err(|error| Diagnostic::io(Code::SinkFailed, "find", path, &error))?
        }
    };
    found.to_str().map(|text| text.trim_end_matches('/').to_owned()).ok_or_else(|| {
        let message = format!("{} is not UTF-8, as SQL must be", found.display());
        Diagnostic::error(Code::NoView, message, "give another path to that folder with --root")
    })
}
