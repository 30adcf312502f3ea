//! The columns that walmask has reported as staying in. `--accept-change` lets no other column out.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::display_identifier;
use walmask_core::stored::Stored;

use super::StateDir;
use super::files::StateFile;

/// Only those that the accepted schema does not have yet, as after `check` or a refusal.
#[derive(Default, Serialize, Deserialize)]
pub struct ShownColumns {
    columns: BTreeSet<String>,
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
    pub(crate) fn load(state: &StateDir) -> Vec<String> {
        state.load::<Self>().ok().flatten().unwrap_or_default().columns.into_iter().collect()
    }

    /// `check` may run as a user who cannot write the state, so a failure is no error.
    pub(crate) fn add(state: &StateDir, problems: &[Diagnostic]) {
        const CODES: [Code; 4] =
            [Code::NewColumn, Code::UnlistedColumn, Code::ColumnMoved, Code::HiddenValue];
        let about_columns = problems.iter().filter(|problem| CODES.contains(&problem.code));
        let entries = about_columns.filter_map(|it| {
            let name = format!("{}.{}", it.table.as_ref()?, display_identifier(it.column.as_ref()?));
            Some(if it.code == Code::HiddenValue { shown_as_repeating(&name) } else { name })
        });
        let mut columns: BTreeSet<_> = entries.collect();
        if !columns.is_empty() {
            columns.extend(Self::load(state));
            let _ = state.save(&Self { columns });
        }
    }
}
