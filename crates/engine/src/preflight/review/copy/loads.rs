//! What one sink is to get of each table, given what it holds.

use serde_json::json;
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{RelationKind, TableName, display_identifier};
use walmask_mask::{Keyring, Masker};
use walmask_postgres::source::increment::Increment;
use walmask_sink::settings::{CopyMode, SinkSettings};
use walmask_sink::{CursorBasis, ExistingData, IncrementalCursor, Storage, WriteMode};

use super::cursor::OpenCursor;
use super::origin::is_same_database;
use super::planned_table::{PlannedTable, TableLoad};
use crate::preflight::review::null_comparisons::{UNDO, changed_meanings};

pub struct LoadPlanner<'a> {
    pub sink: &'a SinkSettings,
    pub existing_data: ExistingData,
    pub mode: CopyMode,
    pub accept_change: bool,
    /// Whether to go without the high-water marks.
    pub full: bool,
    pub keyring: &'a Keyring,
    pub database: &'a str,
}

impl LoadPlanner<'_> {
    pub fn choose(&self, planned: &PlannedTable, problems: &mut Vec<Diagnostic>) -> TableLoad {
        let name = &planned.table.name;
        let cursor = self.existing_data.checkpoint.cursors.get(&name.to_string()).filter(|_| !self.full);
        // Bases are compared as text, so the database keeps the name that its cursor has for it.
        let stored = cursor.map(|it| &*it.basis.database).filter(|it| is_same_database(it, self.database));
        let basis = basis(stored.unwrap_or(self.database), planned, self.sink, self.keyring);
        let fresh = |write_mode| TableLoad { write_mode, reached: None, basis: basis.clone() };
        if !self.existing_data.filled.contains(name) {
            return fresh(WriteMode::Fill);
        }
        if let Some((increment, cursor)) = planned.increment.as_ref().zip(cursor) {
            let about = |why: &str| format!("the high mark of {name} in sink {} {why}", self.sink.name);
            let warning = |why: &str, remedy| {
                Diagnostic::warning(Code::IncrementalUnfit, about(why), remedy).in_table(name)
            };
            match self.open(cursor, increment, planned, &basis) {
                Ok(reached) => {
                    // A restored or upgraded database is another one too, and its marks still hold.
                    let remedy =
                        "unless this one descends from it, copy afresh with mode = \"replace\" and --full";
                    let has_moved = cursor.basis.database != basis.database;
                    problems.extend(has_moved.then(|| warning("was set in another database", remedy)));
                    return TableLoad { reached: Some(reached), ..fresh(WriteMode::Continue) };
                }
                Err((why, _)) if self.mode == CopyMode::Replace => {
                    problems.push(warning(&why, "nothing to do: the table is copied afresh"));
                }
                Err((why, remedy)) => {
                    problems
                        .push(Diagnostic::error(Code::IncrementalUnfit, about(&why), remedy).in_table(name));
                    return fresh(WriteMode::Fill);
                }
            }
        }
        let storage = self.sink.capabilities().storage;
        match self.mode {
            _ if storage == Storage::None => fresh(WriteMode::Fill),
            CopyMode::Append => fresh(WriteMode::Append),
            CopyMode::Replace => {
                problems.extend((storage == Storage::AppendOnly).then(|| self.cannot_replace()));
                fresh(WriteMode::Replace)
            }
            CopyMode::Fail => {
                problems.push(self.not_empty(name));
                fresh(WriteMode::Fill)
            }
        }
    }

    /// # Errors
    /// With what completes "the high-water mark …", and the remedy.
    fn open(
        &self,
        cursor: &IncrementalCursor,
        increment: &Increment,
        planned: &PlannedTable,
        basis: &CursorBasis,
    ) -> Result<OpenCursor, (String, String)> {
        let reached = OpenCursor::open(cursor, increment, basis, self.keyring).map_err(|why| {
            let remedy = "undo that change, empty the sink, or copy afresh with mode = \"replace\"";
            (why.to_owned(), remedy.to_owned())
        })?;
        // Digests hold for whatever bears the name. A view is often made anew, and a fresh copy would empty an archive.
        let goes_by_name = reached.coverage.as_ref().is_some_and(|it| it.is_whole)
            && (planned.table.kind != RelationKind::Table || increment.deletes == Some(false));
        let now = CursorBasis {
            table: if goes_by_name { cursor.basis.table } else { basis.table },
            ..basis.clone()
        };
        let why = outdated(&cursor.basis, &now, &planned.masker, self.keyring)
            .or_else(|| compared_null_as_a_value(cursor, planned));
        why.filter(|_| !self.accept_change).map_or(Ok(reached), Err)
    }

    fn not_empty(&self, table: &TableName) -> Diagnostic {
        let message = format!("sink {} already has rows of {table}", self.sink.name);
        let remedy = "set mode = \"replace\" or \"append\" under [copy], or give it an empty place";
        Diagnostic::error(Code::TargetNotEmpty, message, remedy).in_table(table)
    }

    fn cannot_replace(&self) -> Diagnostic {
        let message =
            format!("sink {} cannot take messages back, so a row that was deleted stays", self.sink.name);
        Diagnostic::warning(
            Code::TargetNotEmpty,
            message,
            "have consumers act on truncate events, or use new topics",
        )
    }
}

/// Like [`outdated`], for a cursor of 0.1.0, which has no coverage. The state tells the same, but a copy may keep none.
fn compared_null_as_a_value(cursor: &IncrementalCursor, planned: &PlannedTable) -> Option<(String, String)> {
    let (what, _) = changed_meanings(&planned.masker.plan).pop().filter(|_| cursor.coverage.is_none())?;
    Some((
        format!("was set before the upgrade, since which a comparison with NULL is unknown, so {what}"),
        format!("copy afresh with mode = \"replace\"; or {UNDO}"),
    ))
}

/// What a cursor is valid for: the table, its masks, its filters and its watermark.
fn basis(database: &str, planned: &PlannedTable, sink: &SinkSettings, keyring: &Keyring) -> CursorBasis {
    let PlannedTable { table, masker, row_filter, .. } = planned;
    let (plan, by_name) = (&masker.plan, &|column| masker.plan.name(column).into());
    let leaving = || (0..plan.columns.len()).filter(|&column| plan.fates[column].leaves());
    let watermark = sink.watermark.as_ref().and_then(|watermark| {
        let marked: Vec<_> =
            leaving().map(|it| plan.name(it)).filter(|it| watermark.marks(&table.name, it)).collect();
        (!marked.is_empty()).then(|| json!([watermark.recipient.to_ascii_lowercase(), marked]))
    });
    CursorBasis {
        database: database.to_owned(),
        table: table.oid,
        columns: leaving()
            .map(|it| (plan.name(it).to_owned(), masker.fingerprint(it, keyring, by_name)))
            .collect(),
        filter: keyring
            .fingerprint(&json!([masker.filter_fingerprint(keyring, by_name), row_filter]).to_string()),
        watermark: watermark.map(|it| keyring.fingerprint(&it.to_string())),
    }
}

/// Why the rows that a sink has are not what a copy would make today, and the remedy. The first completes
/// "the high-water mark …".
fn outdated(
    earlier: &CursorBasis,
    now: &CursorBasis,
    masker: &Masker,
    keyring: &Keyring,
) -> Option<(String, String)> {
    let afresh = "copy afresh with mode = \"replace\"";
    let because =
        |why: &str| Some((why.to_owned(), format!("{afresh}, or go on from the mark with --accept-change")));
    if earlier.database == now.database && earlier.table != now.table {
        return because("is of an earlier table of that name");
    }
    if earlier.filter != now.filter {
        return because("was set under another `where` or row filter");
    }
    if earlier.watermark != now.watermark {
        return because("was set under another watermark");
    }
    let mut remaining = earlier.columns.iter().filter(|(name, _)| masker.plan.position(name).is_some());
    let (changed, stored) = remaining.find(|(name, masks)| now.columns.get(*name) != Some(masks))?;
    let (column, name) = (masker.plan.position(changed)?, display_identifier(changed));
    let by_name = |column| masker.plan.name(column).into();
    match stored.as_ref().and_then(|it| masker.changed_rest(column, Some(it), keyring, &by_name)) {
        Some((change, undo)) => Some((
            format!("was set before the `rest` of {name}, which is what no path names, changed {change}"),
            format!("{undo}; or name what may leave in `keep_paths`, and {afresh}"),
        )),
        None => because(&format!("was set under other rules for {name}")),
    }
}
