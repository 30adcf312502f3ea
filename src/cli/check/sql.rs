//! The statements that an administrator must run.

use std::collections::HashSet;

use walmask_core::diagnostic::{Diagnostic, Printable};

/// Each statement once, under the first problem that needs it. Those that only warnings ask for come last,
/// and are commented out.
pub fn statements(problems: &[Diagnostic]) -> String {
    let mut by_need: Vec<_> = problems.iter().collect();
    by_need.sort_by_key(|problem| !problem.is_error());
    let (mut seen, mut script) = (HashSet::new(), String::new());
    for problem in by_need {
        let unseen =
            split_statements(problem.sql.as_deref().unwrap_or_default()).filter(|sql| seen.insert(*sql));
        let line =
            |sql| if problem.is_error() { format!("{sql}\n") } else { format!("-- {}\n", Printable(sql)) };
        let lines: String = unseen.map(line).collect();
        if !lines.is_empty() {
            script += &format!("-- {}\n{lines}", Printable(&problem.message));
        }
    }
    if script.is_empty() { "-- Nothing to run.\n".to_owned() } else { script }
}

/// A semicolon in a quoted name ends nothing.
fn split_statements(sql: &str) -> impl Iterator<Item = &str> {
    let mut quote = None;
    let ends_statement = move |character| {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        character == ';' && quote.is_none()
    };
    sql.split_inclusive(ends_statement).map(str::trim)
}
