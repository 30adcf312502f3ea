//! `check --baseline`: what a branch's migrations and rules change, compared with an earlier `check --json`.

mod changes;
mod markdown;
mod subset;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;
use std::{fs, io};

pub use changes::Change;
pub use markdown::Comment;
use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result, merge_by_audience};
use walmask_core::event::{Audience, TableName};
use walmask_core::policy::Fate;
use walmask_engine::config::Config;
use walmask_engine::preflight::{ColumnCoverage, Coverage, NarrowedBy, Review};
use walmask_io::text;
use walmask_postgres::source::CatalogSnapshot;

const HOW_TO_WRITE: &str = "write it with `walmask check --rules-only --json > FILE`, before the migrations";

/// The tables of a report, by name. They stand for any sink that it does not name.
pub struct Baseline {
    tables: BTreeMap<String, TableFacts>,
    problems: Vec<KnownProblem>,
    /// Where its sinks differ, each group of them.
    groups: Vec<(Vec<String>, Baseline)>,
}

/// What is read of `check --json`. Every release has written `tables`, and unknown keys are ignored.
#[derive(Deserialize)]
struct Report {
    tables: Vec<TableFacts>,
    #[serde(default)]
    totals: BTreeMap<String, u64>,
    #[serde(default)]
    problems: Vec<KnownProblem>,
    #[serde(default)]
    sinks: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    sinks: Vec<String>,
    tables: Vec<TableFacts>,
}

#[derive(Clone, Deserialize)]
struct KnownProblem {
    message: String,
    #[serde(default)]
    sinks: Audience,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TableFacts {
    table: String,
    #[serde(default)]
    left_out: bool,
    #[serde(default, skip_serializing)]
    suspended: bool,
    #[serde(default, rename = "where")]
    filters: Vec<String>,
    #[serde(flatten)]
    narrowed_by: NarrowedBy,
    columns: Vec<ColumnFacts>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ColumnFacts {
    column: String,
    #[serde(rename = "type")]
    data_type: String,
    #[serde(flatten)]
    treatment: Treatment,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Treatment {
    fate: Fate,
    #[serde(default)]
    masks: Vec<String>,
    #[serde(default)]
    partly_raw: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keep_paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rest: Option<String>,
}

/// The problems of a branch, and what it changes. `reviews` are each audience's, made without a state.
///
/// Each sink is compared by itself, since the branch may have given it other rules than those that it shared.
pub fn compare(
    catalog: &CatalogSnapshot,
    reviews: &[(&Config, &Review)],
    earlier: Option<&Baseline>,
) -> (Vec<Diagnostic>, Vec<Change>) {
    let (mut problems, mut found) = (Vec::new(), Vec::new());
    for (config, review) in reviews {
        let now = Baseline::of(&Coverage::new(catalog, review, &config.sinks, &str::to_owned));
        let sinks = config.sinks.iter().map(|sink| Audience::of([sink.name.clone()]));
        for sink in sinks.chain(config.sinks.is_empty().then(Audience::default)) {
            let before = earlier.map(|it| it.of_sinks(sink.names()));
            let mut own = verdict::problems(config, catalog, review, before);
            own.extend(before.into_iter().flat_map(|before| subset::losses(before, &now)));
            found.extend(before.map(|before| (sink.clone(), changes::changes(before, &now))));
            problems.push((sink, own));
        }
    }
    let problems = problems.iter().map(|(sink, own)| (sink, own.clone()));
    (merge_by_audience(problems.collect()), changes::merge(found))
}

impl Baseline {
    pub fn load(path: &Path) -> Result<Self> {
        let unreadable =
            |error: &io::Error| Diagnostic::io(Code::ConfigUnreadable, "read the baseline", path, error);
        let file = fs::File::open(path).map_err(|error| unreadable(&error).with_remedy(HOW_TO_WRITE))?;
        Self::read(text::to_utf8(file)).map_err(|why| {
            let message = format!("the baseline {} cannot be used: {why}", path.display());
            Diagnostic::error(Code::BadValue, message, HOW_TO_WRITE)
        })
    }

    fn read(input: impl Read) -> Result<Self, String> {
        let report: Report = serde_json::from_reader(BufReader::new(input)).map_err(|error| {
            // serde's own message quotes the file, which may be any file.
            match error.io_error_kind() {
                Some(kind) => kind.to_string(),
                None if error.is_eof() => "it is empty or cut short".to_owned(),
                None => format!("it is not the output of `check --json` at line {}", error.line()),
            }
        })?;
        if report.tables.is_empty() && report.totals.is_empty() {
            let cause = report.problems.first().map(|it| format!(": {}", it.message)).unwrap_or_default();
            return Err(format!("the check that wrote it failed before it saw a table{cause}"));
        }
        let known =
            |sink: &str| report.problems.iter().filter(|it| it.sinks.includes(sink)).cloned().collect();
        let groups = report.sinks.into_iter().map(|Group { sinks, tables }| {
            let problems = known(sinks.first().map_or("", String::as_str));
            (sinks, Self { problems, ..Self::of_tables(tables) })
        });
        let mut baseline =
            Self { groups: groups.collect(), problems: known(""), ..Self::of_tables(report.tables) };
        baseline.keep_only_what_all_got();
        Ok(baseline)
    }

    /// A report's own tables have the most that any sink gets. That another sink got a column is no reason for a new one to.
    fn keep_only_what_all_got(&mut self) {
        let exposure = |it: &Treatment| (it.fate == Fate::Keep, it.partly_raw, it.fate.leaves());
        for own in self.groups.iter().flat_map(|(_, group)| group.tables.values()) {
            let Some(table) = self.tables.get_mut(&own.table) else { continue };
            table.left_out |= own.left_out;
            for (column, own) in table.columns.iter_mut().zip(&own.columns) {
                if exposure(&own.treatment) < exposure(&column.treatment) {
                    column.treatment = own.treatment.clone();
                }
            }
        }
    }

    /// What these sinks got.
    pub fn of_sinks(&self, sinks: &[String]) -> &Self {
        let has_all = |names: &[String]| {
            !sinks.is_empty() && sinks.iter().all(|sink| names.iter().any(|it| it.eq_ignore_ascii_case(sink)))
        };
        self.groups.iter().find(|(names, _)| has_all(names)).map_or(self, |(_, group)| group)
    }

    fn of(coverage: &Coverage) -> Self {
        let column = |it: &ColumnCoverage| ColumnFacts {
            column: it.column.clone(),
            data_type: it.data_type.clone(),
            treatment: Treatment {
                fate: it.fate,
                masks: it.masks.clone(),
                partly_raw: it.partly_raw,
                keep_paths: it.document.iter().flat_map(|it| it.keep_paths.clone()).collect(),
                rest: it.document.as_ref().map(|it| it.rest.to_owned()),
            },
        };
        Self::of_tables(coverage.tables.iter().map(|it| TableFacts {
            table: it.table.clone(),
            left_out: it.left_out,
            suspended: it.suspended,
            filters: it.filters.clone(),
            narrowed_by: it.narrowed_by.clone(),
            columns: it.columns.iter().map(column).collect(),
        }))
    }

    fn of_tables(tables: impl IntoIterator<Item = TableFacts>) -> Self {
        // A suspension passes, and says nothing of the rules.
        let tables = tables.into_iter().map(|it| TableFacts { left_out: it.left_out && !it.suspended, ..it });
        Self {
            tables: tables.map(|it| (it.table.clone(), it)).collect(),
            problems: Vec::new(),
            groups: Vec::new(),
        }
    }

    pub fn has(&self, table: &TableName) -> bool {
        self.tables.contains_key(&table.to_string())
    }

    pub fn fate(&self, table: &TableName, column: &str) -> Option<Fate> {
        Some(self.tables.get(&table.to_string())?.column(column)?.treatment.fate)
    }

    /// Whether it is no news that a rule keeps this column.
    pub fn accounts_for_raw(&self, table: &TableName, column: &str) -> bool {
        let delivered = self.tables.get(&table.to_string()).filter(|it| !it.left_out);
        let fate = delivered.and_then(|it| it.column(column)).map(|it| it.treatment.fate);
        fate.is_some_and(|fate| fate == Fate::Keep || is_decided_in_production(fate))
    }
}

impl TableFacts {
    fn column(&self, name: &str) -> Option<&ColumnFacts> {
        self.columns.iter().find(|it| it.column == name)
    }
}

/// Whether a fate comes from a publication or from the rows, which a scratch database does not have.
fn is_decided_in_production(fate: Fate) -> bool {
    matches!(fate, Fate::Unpublished | Fate::Withheld)
}
