//! The columns that walmask has reported as staying in. `--accept-change` lets no other column out.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::display_identifier;
use walmask_core::stored::Stored;

use super::files::StateFile;
use crate::config::Config;

/// Which of the problems that it finds a command tells its user of.
#[derive(Clone, Copy)]
pub enum Printed<'a> {
    All,
    Errors,
    /// All errors, and this sink's warnings.
    ForSink(&'a str),
}

impl<'a> Printed<'a> {
    pub fn for_sink(only: Option<&'a str>) -> Self {
        only.map_or(Self::All, Self::ForSink)
    }

    pub fn includes(self, problem: &Diagnostic) -> bool {
        match self {
            Self::All => true,
            Self::Errors => problem.is_error(),
            Self::ForSink(sink) => problem.is_error() || problem.affects_sink(sink),
        }
    }
}

/// Only those that the accepted schema does not have yet, as after `check` or a refusal.
#[derive(Default, Serialize, Deserialize)]
pub struct ShownColumns {
    columns: BTreeSet<String>,
    /// Whom they were shown for. The number of a history that never started goes to the next new sink.
    #[serde(default)]
    sinks: Vec<String>,
}

impl Stored for ShownColumns {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for ShownColumns {
    const NAME: &'static str = "shown.json";
    const IS_PER_AUDIENCE: bool = true;
}

/// The entry for a column that was reported to repeat a hidden one. Having no rule is another matter.
pub fn shown_as_repeating(column: &str) -> String {
    format!("{column} repeats")
}

impl ShownColumns {
    /// Their full names. Without the file nothing has been shown, which is the safe side.
    pub(crate) fn load(audience: &Config) -> Vec<String> {
        let shown = audience.state().load_own::<Self>().ok().flatten();
        let is_own = |it: &Self| {
            audience.recipients.history.number == 0 || it.sinks.iter().any(|sink| audience.has_sink(sink))
        };
        shown.filter(is_own).unwrap_or_default().columns.into_iter().collect()
    }

    /// `check` may run as a user who cannot write the state, so a failure is no error.
    pub(crate) fn add(audience: &Config, problems: &[Diagnostic], printed: Printed<'_>) {
        const CODES: [Code; 4] =
            [Code::NewColumn, Code::UnlistedColumn, Code::ColumnMoved, Code::HiddenValue];
        let is_own =
            |problem: &Diagnostic| audience.sinks.iter().any(|sink| problem.affects_sink(&sink.name));
        let about_columns =
            problems.iter().filter(|it| CODES.contains(&it.code) && is_own(it) && printed.includes(it));
        let entries = about_columns.filter_map(|it| {
            let name = format!("{}.{}", it.table.as_ref()?, display_identifier(it.column.as_ref()?));
            Some(if it.code == Code::HiddenValue { shown_as_repeating(&name) } else { name })
        });
        let mut columns: BTreeSet<_> = entries.collect();
        if !columns.is_empty() {
            columns.extend(Self::load(audience));
            let sinks = audience.sinks.iter().map(|sink| sink.name.clone()).collect();
            let _ = audience.state().save(&Self { columns, sinks });
        }
    }
}
