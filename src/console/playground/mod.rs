//! Tries edited rules against the catalog as the pipeline last saw it, under a throwaway key.

mod diff;
mod edit;
mod outline;
mod sample;
mod splice;
mod synthetic;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::policy::AcceptedSchema;
use walmask_engine::config::RuleConfig;
use walmask_engine::preflight::{self, Inputs, Review};
use walmask_mask::{Keyring, MaskRegistry};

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
    /// Without these, rows are made up.
    rows: Option<Vec<synthetic::SampleRow>>,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    /// The text of the file that the request's edit changed.
    edited: Option<String>,
    /// `None` if a text is not TOML.
    outline: Option<outline::Outline>,
    verdict: PreflightResult,
    errors: usize,
    warnings: usize,
    /// The first of them, errors before warnings.
    problems: Vec<Diagnostic>,
    sample: Option<sample::Sample>,
    /// `None` if the texts could not be read as rules.
    diff: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
enum PreflightResult {
    Passes,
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
        let PlaygroundRequest { files, edit, table, rows } = request;
        let config = &reviewed.config;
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

        let (mut problems, mut review) = (Vec::new(), None);
        match read(&texts) {
            Err(Failure(syntax)) => problems.extend(syntax),
            Ok((draft, found)) => {
                problems.extend(found);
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
                    let baseline =
                        reviewed.baseline(&mask_registry, deadline, || Some(read(&running).ok()?.0));
                    let made = review.insert(reviewed.review(&draft, &mask_registry, &baseline));
                    problems.extend(made.problems.drain(..).map(|it| reviewed.redactor.problem_of_draft(it)));
                }
            }
        }
        outcome.sample = table.map(|table| sample::of(table, review.as_ref(), rows)).transpose()?;
        outcome.judge(problems);
        Ok(outcome)
    }
}

impl Reviewed {
    /// The review that a reload would make, without the checks that need a connection.
    fn review(
        &self,
        rule_config: &RuleConfig,
        mask_registry: &MaskRegistry,
        accepted: &AcceptedSchema,
    ) -> Review {
        let inputs = Inputs {
            rule_config,
            starting: true,
            ..Inputs::new(&self.config, &self.server, mask_registry, &self.catalog, Some(accepted))
        };
        let mut review = Review::of(inputs);
        let publication_problems = preflight::publication_problems(inputs, std::slice::from_ref(&review));
        review.problems.extend(publication_problems);
        review
    }

    /// Under another key every fingerprint differs, so the running rules are reviewed again under that key. They
    /// are taken as written, or the verdict on a guess would tell what a variable holds.
    fn baseline(
        &self,
        mask_registry: &MaskRegistry,
        deadline: Instant,
        as_written: impl FnOnce() -> Option<RuleConfig>,
    ) -> Arc<AcceptedSchema> {
        if self.baseline.get().is_none()
            && let Some(rule_config) = as_written()
        {
            let mut accepted = AcceptedSchema::clone(&self.accepted_schema());
            // A review replaces a watermark's fingerprint only if it finds no change. Rules cannot alter a delivered
            // table's marks without altering a column, which is reported by itself.
            let delivered = accepted.tables.iter_mut().filter(|record| record.is_active());
            delivered.for_each(|record| record.watermarks.clear());
            let accepted_schema = self.review(&rule_config, mask_registry, &accepted).accepted_schema;
            // After the deadline plugins refuse to bind, so such a result is not kept.
            if Instant::now() < deadline {
                self.baseline.get_or_init(|| accepted_schema);
            }
        }
        self.baseline.get().cloned().unwrap_or_else(|| self.accepted_schema().clone())
    }
}

impl Outcome {
    fn judge(&mut self, mut problems: Vec<Diagnostic>) {
        let is_mistake = |problem: &Diagnostic| problem.is_error() && problem.code != Code::RulesChanged;
        problems.sort_by_key(|problem| (!is_mistake(problem), !problem.is_error()));
        self.errors = problems.iter().filter(|problem| problem.is_error()).count();
        self.warnings = problems.len() - self.errors;
        self.verdict = match problems.first() {
            Some(first) if is_mistake(first) => PreflightResult::Refused,
            Some(first) if first.is_error() => PreflightResult::NeedsResync,
            _ => PreflightResult::Passes,
        };
        problems.truncate(MOST_PROBLEMS);
        self.problems = problems;
    }
}
