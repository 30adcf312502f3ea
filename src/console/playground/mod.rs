//! Tries edited rules against the catalog as the pipeline last saw it, under a throwaway key.

mod diff;
mod edit;
mod holdups;
mod outline;
mod sample;
mod splice;
mod synthetic;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use holdups::{Forecast, Holdups, Outlook};
use serde::{Deserialize, Serialize};
use trial::{Findings, Trial};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_engine::config::RuleConfig;
use walmask_mask::Keyring;

use super::state::Reviewed;

const MOST_PROBLEMS: usize = 100;

pub struct Playground {
    keyring: Keyring,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlaygroundRequest {
    /// The rules of the files that differ from the running ones, by name.
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// Made to them before they are tried.
    edit: Option<edit::Edit>,
    table: Option<String>,
    /// Whose results to give for the rows, if not the first sink's. The verdict is for all.
    sink: Option<String>,
    /// Without these, rows are made up.
    rows: Option<Vec<synthetic::SampleRow>>,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    /// The text of the file that the request's edit changed.
    edited: Option<String>,
    /// `None` if a text is not TOML.
    outline: Option<outline::Outline>,
    /// The sinks that would have the same rules and key. Empty if the rules did not get as far as a review.
    audiences: Vec<Vec<String>>,
    verdict: PreflightResult,
    errors: usize,
    warnings: usize,
    /// The first of them, errors before warnings.
    problems: Vec<Diagnostic>,
    /// The first of them. Empty if the rules are refused.
    holdups: Vec<Forecast>,
    /// The tables that a reload with these rules needs a `resync` of.
    resyncs: BTreeSet<String>,
    sample: Option<sample::Sample>,
    /// `None` if the texts could not be read as rules.
    diff: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
enum PreflightResult {
    Passes,
    /// The rules are sound, but some table or column stays held back.
    Incomplete,
    /// The rules are sound, but differ from those that rows were delivered under.
    NeedsResync,
    #[default]
    Refused,
}

impl Playground {
    pub fn new() -> Result<Self> {
        Ok(Self { keyring: Keyring::throwaway()? })
    }

    /// # Errors
    /// With the reason, if the request itself is at fault and not the rules in it.
    pub(super) fn run(
        &self,
        reviewed: &Reviewed,
        request: PlaygroundRequest,
        deadline: Instant,
    ) -> Result<Outcome, String> {
        let PlaygroundRequest { files, edit, table, sink, rows } = request;
        let config = &reviewed.config;
        if let Some(sink) = sink.as_ref().filter(|sink| !config.has_sink(sink)) {
            return Err(format!("the running config has no sink {sink}"));
        }
        let excerpts = &config.rule_config.excerpts;
        let running: Vec<_> = excerpts.iter().map(|it| it.text()).collect();
        let index_of = |name: &str| {
            let unknown = || format!("the running config has no file {name}");
            excerpts.iter().position(|it| it.file == name).ok_or_else(unknown)
        };
        let (mut texts, mut outcome) = (running.clone(), Outcome::default());
        for (name, text) in files {
            texts[index_of(&name)?] = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        }
        if let Some(edit) = edit {
            let text = &mut texts[index_of(&edit.file)?];
            *text = edit.apply(text)?;
            outcome.edited = Some(text.clone());
        }
        let table =
            table.and_then(|name| reviewed.catalog.tables.iter().find(|it| it.name.to_string() == name));
        let read = |texts: &[String]| {
            let named = excerpts.iter().zip(texts).map(|(excerpt, text)| (&*excerpt.file, &**text));
            RuleConfig::draft(named, config.rule_config.rules.unlisted)
        };

        let (mut problems, mut reviews, mut holdups) = (Vec::new(), Vec::new(), Holdups::default());
        match read(&texts) {
            Err(Failure(syntax)) => problems.extend(syntax),
            Ok((draft, found)) => {
                problems.extend(found);
                problems.extend(config.sink_name_problems(&draft));
                outcome.outline = Some(outline::of(excerpts, &texts, &draft, &reviewed.catalog, table));
                if !problems.iter().any(Diagnostic::is_error) {
                    let folder = config.path.parent().unwrap_or(Path::new(""));
                    let diffs = excerpts
                        .iter()
                        .zip(&texts)
                        .map(|(it, text)| diff::unified(it, folder, text, deadline));
                    outcome.diff =
                        diffs.collect::<Result<_>>().map_err(|problem| problems.push(problem)).ok();
                    let mask_registry = reviewed.plugins.for_trial(self.keyring.clone(), deadline);
                    let trial = Trial { reviewed, mask_registry: &mask_registry, deadline };
                    let found;
                    Findings { reviews, problems: found, holdups } =
                        trial.run(&draft, || Some(read(&running).ok()?.0));
                    problems.extend(found.into_iter().map(|it| reviewed.redactor.problem_of_draft(it)));
                }
            }
        }
        outcome.audiences = reviews.iter().map(|(audience, _)| audience.sink_names()).collect();
        let chosen =
            reviews.iter().find(|(audience, _)| sink.as_ref().is_none_or(|it| audience.has_sink(it)));
        let review = chosen.map(|(_, review)| review);
        outcome.sample = table.map(|table| sample::of(table, review, rows)).transpose()?;
        outcome.judge(problems, holdups.forecasts());
        Ok(outcome)
    }
}

impl Outcome {
    fn judge(&mut self, mut problems: Vec<Diagnostic>, mut holdups: Vec<Forecast>) {
        let is_mistake = |problem: &Diagnostic| problem.is_error() && problem.code != Code::RulesChanged;
        problems.sort_by_key(|problem| (!is_mistake(problem), !problem.is_error()));
        self.errors = problems.iter().filter(|problem| problem.is_error()).count();
        self.warnings = problems.len() - self.errors;
        let changed = problems.iter().filter(|it| it.is_error() && !is_mistake(it));
        let awaiting = holdups.iter().filter(|it| it.outlook == Outlook::EndsAfterResync);
        self.resyncs = changed.filter_map(|it| it.table.clone()).collect();
        self.resyncs.extend(awaiting.map(|it| it.holdup.table.clone()));
        self.verdict = if problems.first().is_some_and(is_mistake) {
            holdups.clear();
            PreflightResult::Refused
        } else if self.errors > 0 || !self.resyncs.is_empty() {
            PreflightResult::NeedsResync
        } else if holdups.iter().any(|it| it.outlook == Outlook::Stays) {
            PreflightResult::Incomplete
        } else {
            PreflightResult::Passes
        };
        problems.truncate(MOST_PROBLEMS);
        holdups.truncate(MOST_PROBLEMS);
        (self.problems, self.holdups) = (problems.into_iter().map(with_reload).collect(), holdups);
    }
}

/// A `resync` alone would copy the table under the running rules.
fn with_reload(problem: Diagnostic) -> Diagnostic {
    if problem.code != Code::RulesChanged {
        return problem;
    }
    let remedy = format!("apply the diff and send SIGHUP, then {}", problem.remedy);
    problem.with_remedy(remedy)
}
