//! All that `audit` says, as `--json` prints it. It holds names, counts and digests.

use serde::Serialize;
use walmask_core::diagnostic::{Code, Diagnostic, counted};
use walmask_core::event::{Oid, Table, TableName};
use walmask_core::policy::subset::Subset;
use walmask_engine::preflight::TableCoverage;
use walmask_engine::state::{Build, Command};

use super::history::History;

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    pub verdict: Verdict,
    pub created_at: String,
    #[serde(flatten)]
    pub build: Build,
    pub config_files: Vec<String>,
    pub source: String,
    pub command: Command,
    pub shard: Option<String>,
    pub sample_rows: usize,
    pub findings: Vec<Finding>,
    pub sinks: Vec<SinkReport>,
    /// Preflight's.
    pub problems: Vec<Diagnostic>,
    pub history: History,
    /// Why the verdict is not clean, for standard error.
    #[serde(skip)]
    pub errors: Vec<Diagnostic>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Clean,
    Found,
    /// The rules do not fit the database.
    Refused,
    /// A table was not sampled.
    Incomplete,
}

#[derive(Serialize)]
pub struct SinkReport {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub destination: Option<String>,
    pub own_key: bool,
    pub key_fingerprint: String,
    /// Its recipient.
    pub watermark: Option<String>,
    pub tables: Vec<TableReport>,
}

#[derive(Serialize)]
pub struct TableReport {
    #[serde(flatten)]
    pub coverage: TableCoverage,
    pub rows: Extent,
    /// In a subset, the tables whose rows decide which of its own leave.
    pub narrowed_by: Vec<String>,
    pub sample: SampleReport,
}

/// Which of a table's rows a sink gets.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    Whole,
    /// By a `where` or by the publication.
    Filtered,
    Subset,
    None,
}

#[derive(Clone, Serialize)]
pub struct SampleReport {
    #[serde(flatten)]
    pub state: SampleState,
    #[serde(skip)]
    pub findings: Vec<Found>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case", tag = "state")]
pub enum SampleState {
    Sampled {
        rows: usize,
        /// Whether those are all that leave.
        is_whole_table: bool,
        /// The rows in which a value that leaves was too large to read in full.
        oversized_rows: usize,
    },
    NotSampled {
        problem: Diagnostic,
    },
    NothingLeaves,
}

#[derive(Serialize)]
pub struct Finding {
    pub sink: String,
    pub table: String,
    #[serde(flatten)]
    pub found: Found,
}

#[derive(Clone, Serialize)]
pub struct Found {
    pub column: String,
    #[serde(flatten)]
    pub evidence: Evidence,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Evidence {
    PersonalData { category: &'static str, values: usize },
    HiddenValue { hidden_column: String, rows: usize },
}

impl Verdict {
    pub fn of(has_findings: bool, has_mistakes: bool, has_gaps: bool) -> Self {
        match (has_findings, has_mistakes, has_gaps) {
            (true, ..) => Self::Found,
            (_, true, _) => Self::Refused,
            (.., true) => Self::Incomplete,
            _ => Self::Clean,
        }
    }
}

impl TableReport {
    pub fn new(
        coverage: TableCoverage,
        (subset, oid): (&Subset, Oid),
        is_published_in_part: bool,
        sample: SampleReport,
    ) -> Self {
        let links = subset.table(oid).into_iter().flat_map(|narrowed| &narrowed.links);
        let mut narrowed_by: Vec<_> =
            links.filter_map(|it| Some(subset.table(it.parent)?.name.to_string())).collect();
        narrowed_by.sort();
        narrowed_by.dedup();
        let rows = match sample.state {
            SampleState::NothingLeaves => Extent::None,
            _ if subset.table(oid).is_some() => Extent::Subset,
            _ if is_published_in_part || !coverage.filters.is_empty() => Extent::Filtered,
            _ => Extent::Whole,
        };
        Self { coverage, rows, narrowed_by, sample }
    }
}

impl SampleReport {
    pub fn nothing_leaves() -> Self {
        Self { state: SampleState::NothingLeaves, findings: Vec::new() }
    }

    pub fn failed(table: &Table, cause: &Diagnostic) -> Self {
        let message = format!("{} was not sampled: {}", table.name, cause.message);
        let problem = Diagnostic::error(Code::NotSampled, message, &cause.remedy).in_table(&table.name);
        Self { state: SampleState::NotSampled { problem }, findings: Vec::new() }
    }

    pub fn failure(&self) -> Option<Diagnostic> {
        if let SampleState::NotSampled { problem } = &self.state { Some(problem.clone()) } else { None }
    }
}

impl Found {
    /// Completes "the column holds …".
    pub fn describe(&self) -> String {
        match &self.evidence {
            Evidence::PersonalData { category, values } => {
                format!("{category}, in {}", counted(*values as u64, "sampled value"))
            }
            Evidence::HiddenValue { hidden_column, rows } => {
                let whose = match *hidden_column == self.column {
                    true => "its own hidden value".to_owned(),
                    false => format!("the hidden value of {hidden_column}"),
                };
                format!("{whose}, in {}", counted(*rows as u64, "sampled row"))
            }
        }
    }

    pub fn diagnostic(&self, table: &TableName) -> Diagnostic {
        let code = match self.evidence {
            Evidence::PersonalData { .. } => Code::PersonalData,
            Evidence::HiddenValue { .. } => Code::HiddenValue,
        };
        let message = format!("{} holds {}", table.column(&self.column), self.describe());
        let remedy = "omit it or mask all of it, and resync the table if it has been delivered";
        Diagnostic::error(code, message, remedy).in_column(table, &self.column)
    }
}
