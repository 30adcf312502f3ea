//! The comparison as Markdown, for a pull request. Names and conditions stand in code, where nothing is markup.

use std::fmt::{self, Display};

use walmask_core::diagnostic::{Diagnostic, Printable, counted};
use walmask_core::event::display_identifier;
use walmask_core::policy::Fate;
use walmask_engine::preflight::{FollowedReference, NarrowedBy};

use super::changes::{Change, What};
use super::{ColumnFacts, Treatment};

pub struct Comment<'a> {
    pub changes: &'a [Change],
    pub problems: &'a [Diagnostic],
}

impl Display for Comment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.changes.len() {
            0 => writeln!(f, "walmask: no changes since the baseline.")?,
            count => writeln!(f, "walmask: {} since the baseline.\n", counted(count as u64, "change"))?,
        }
        self.changes.iter().try_for_each(|change| write!(f, "{change}"))?;
        let errors = self.problems.iter().filter(|problem| problem.is_error()).count();
        writeln!(f, "\nErrors: {errors}. Warnings: {}.", self.problems.len() - errors)?;
        // Indented, they are a code block that no text in them can end.
        let indented = |problem: &Diagnostic| problem.to_string().replace('\n', "\n    ");
        self.problems.iter().try_for_each(|problem| writeln!(f, "\n    {}", indented(problem)))
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column =
            self.column.as_ref().map(|it| format!(".{}", display_identifier(it))).unwrap_or_default();
        let sinks = match self.sinks.names() {
            [] => String::new(),
            names => format!("For {}: ", codes(names, ", ")),
        };
        write!(f, "- {sinks}{} ", code(&format!("{}{column}", self.table)))?;
        match &self.what {
            What::TableAdded { after } => {
                let rows = (!after.filters.is_empty()).then(|| format!(", with {}", rows(&after.filters)));
                let left_out = if after.left_out { ", and is left out" } else { "" };
                let is_narrowed = after.narrowed_by != NarrowedBy::default();
                let subset = is_narrowed.then(|| format!(", {}", narrowing(&after.narrowed_by)));
                writeln!(f, "is added{}{}{left_out}", rows.unwrap_or_default(), subset.unwrap_or_default())?;
                let name = |it: &ColumnFacts| code(&display_identifier(&it.column));
                after.columns.iter().try_for_each(|it| writeln!(f, "  - {}: {it}", name(it)))
            }
            What::TableDropped => writeln!(f, "is dropped, or no longer selected"),
            What::LeftOut { after: true, .. } => writeln!(f, "is now left out"),
            What::LeftOut { after: false, .. } => writeln!(f, "is no longer left out"),
            What::Where { before, after } => writeln!(f, "changes from {} to {}", rows(before), rows(after)),
            What::Subset { before, after } => {
                writeln!(f, "was {}; it is now {}", narrowing(before), narrowing(after))
            }
            What::ColumnAdded { after } => writeln!(f, "is added: {after}"),
            What::ColumnDropped { before } => writeln!(f, "is dropped: it was {before}"),
            What::Type { before, after } => {
                writeln!(f, "changes type from {} to {}", code(before), code(after))
            }
            What::Fate { before, after } => writeln!(f, "was {before}; it is now {after}"),
        }
    }
}

impl Display for ColumnFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", code(&self.data_type), self.treatment)
    }
}

impl Display for Treatment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.fate {
            Fate::Keep => "kept **raw**",
            Fate::Mask => "masked",
            Fate::Omit => "omitted",
            Fate::Unlisted => "**without a rule**",
            other => other.name(),
        })?;
        if !self.masks.is_empty() {
            write!(f, " with {}", codes(&self.masks, ", then "))?;
        }
        if !self.keep_paths.is_empty() {
            write!(f, ", keeping {}", codes(&self.keep_paths, ", "))?;
        }
        self.rest.iter().try_for_each(|rest| write!(f, ", {}", code(&format!("rest = \"{rest}\""))))?;
        f.write_str(if self.partly_raw { " (**partly raw**)" } else { "" })
    }
}

fn rows(filters: &[String]) -> String {
    if filters.is_empty() { "all rows".to_owned() } else { format!("rows where {}", codes(filters, " and ")) }
}

fn narrowing(NarrowedBy { cascade, references }: &NarrowedBy) -> String {
    let reference = |it: &FollowedReference| {
        let when = it.when.as_ref().map(|when| format!(" when {}", code(when))).unwrap_or_default();
        format!("{} to {}{when}", code(&it.from), code(&it.to))
    };
    let cascades = cascade.iter().map(|it| format!("{} with `cascade`", code(it)));
    let causes: Vec<_> = cascades.chain(references.iter().map(reference)).collect();
    if causes.is_empty() {
        "in **no subset**".to_owned()
    } else {
        format!("narrowed by {}", causes.join(" and "))
    }
}

fn codes(texts: &[String], separator: &str) -> String {
    texts.iter().map(|text| code(text)).collect::<Vec<_>>().join(separator)
}

/// A code span on one line, between more backticks than the text has in a row.
fn code(text: &str) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let (fence, padding) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", Printable(text))
}
