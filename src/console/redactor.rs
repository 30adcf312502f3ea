//! Keeps what the rules' variables stand for off the pages.

use std::collections::HashMap;
use std::ops::Range;

use walmask_core::diagnostic::{Code, Diagnostic, Place};
use walmask_engine::config::excerpt::Excerpt;

pub struct Redactor {
    /// From each string that had a variable in it, [`normalized`], to the string as it is written.
    written: HashMap<String, String>,
    /// The files and lines of the rules.
    passages: Vec<(String, Range<usize>)>,
}

/// A mask's name is lower-cased as it is read, and other strings may be trimmed.
fn normalized(text: &str) -> String {
    text.trim().to_lowercase()
}

impl Redactor {
    pub fn new(excerpts: &[Excerpt]) -> Self {
        let expansions = excerpts.iter().flat_map(|excerpt| &excerpt.expansions);
        let passages = excerpts.iter().flat_map(|excerpt| {
            excerpt
                .passages
                .iter()
                .map(|it| (excerpt.file.clone(), it.start + 1..it.start + 1 + it.lines.len()))
        });
        Self {
            written: expansions.map(|(written, expanded)| (normalized(expanded), written.clone())).collect(),
            passages: passages.collect(),
        }
    }

    pub fn as_written(&self, text: &str) -> String {
        self.written.get(&normalized(text)).map_or(text, String::as_str).to_owned()
    }

    pub fn problem(&self, problem: &Diagnostic) -> Diagnostic {
        let is_about_rules = problem.place.as_ref().is_none_or(|place| self.is_in_rules(place));
        if is_about_rules && self.may_quote(problem) { without_quotations(problem) } else { problem.clone() }
    }

    /// For the rules of a refused reload. The other settings of its config may be secret even as they are written.
    pub fn problem_of_reload(&self, problem: &Diagnostic) -> Diagnostic {
        match &problem.place {
            Some(place) if self.is_in_rules(place) => self.problem(problem),
            // What passes for a variable's name may be a part of a password.
            _ if problem.code == Code::MissingVariable => hidden(problem),
            _ => without_quotations(problem),
        }
    }

    fn is_in_rules(&self, place: &Place) -> bool {
        self.passages.iter().any(|(file, lines)| **file == *place.file && lines.contains(&place.line))
    }

    fn may_quote(&self, problem: &Diagnostic) -> bool {
        match problem.code {
            Code::UnknownKey => false,
            // It quotes only the plugin's name and the mask's. Other problems may quote any part of a value.
            Code::UnknownMask => {
                let message = normalized(&problem.message);
                let mut parts = self.written.keys().flat_map(|value| value.split('.')).map(str::trim);
                parts.any(|part| !part.is_empty() && message.contains(part))
            }
            _ => !self.written.is_empty(),
        }
    }

    /// For the playground, which expands nothing, but repeats why the pipeline suspended a table.
    pub fn problem_of_draft(&self, problem: Diagnostic) -> Diagnostic {
        if problem.code == Code::TableSuspended { self.problem(&problem) } else { problem }
    }
}

/// A problem with a line of the config may quote that line with its variables expanded.
fn without_quotations(problem: &Diagnostic) -> Diagnostic {
    if let (Code::TableSuspended, Some(table)) = (problem.code, &problem.table) {
        return problem.clone().with_message(format!("{table} is suspended; `walmask status` says why"));
    }
    let names_only = matches!(
        problem.code,
        Code::UnlistedColumn
            | Code::NewColumn
            | Code::RestartNeeded
            | Code::ConfigSyntax
            | Code::MissingVariable
    );
    if problem.place.is_none() || names_only { problem.clone() } else { hidden(problem) }
}

fn hidden(problem: &Diagnostic) -> Diagnostic {
    (problem.clone().without_sql())
        .with_message("there is a problem at this line, whose text could show a variable's value".to_owned())
        .with_remedy("read it in the log, or run `walmask check`")
}
