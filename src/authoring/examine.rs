//! Runs a test: the author's cases, then made-up rows that try the mask's declarations.

use std::collections::{HashMap, HashSet};

use walmask_core::diagnostic::{Code, Diagnostic, Place};
use walmask_mask::{BoundMask, Workbench};
use walmask_postgres::source::BATCH_ROWS;

use super::calls::Calls;
use super::cases::{Case, Expected, Test};
use super::rows::{CaseRow, apply, apply_one, show};
use super::samples;

/// Prints on made-up rows are shown for this many of them, and for the one that fails.
const MOST_CHATTY_ROWS: usize = 3;
/// With fewer different results than this, a random mask may repeat itself by chance.
const FEWEST_TELLING_RESULTS: usize = 100;

#[derive(Default)]
pub struct Findings {
    pub cases_passed: usize,
    pub rows_generated: usize,
    /// How many of those the mask returned an error on, as its test allows.
    pub rows_rejected: usize,
    /// The plugin's own prints and errors, each with when it said so.
    pub words: Vec<(String, String)>,
    pub calls: Calls,
    pub problems: Vec<Diagnostic>,
}

struct Examination<'a> {
    workbench: &'a Workbench,
    test: &'a Test,
    findings: Findings,
}

/// One row's turn.
struct Attempt {
    result: Result<CaseRow, String>,
    /// Whether a failure was the mask's own choice, and no trap or broken declaration.
    rejected: bool,
    words: String,
}

pub fn examine(workbench: &Workbench, test: &Test) -> Findings {
    let mut examination = Examination { workbench, test, findings: Findings::default() };
    let bound = workbench.bind(&test.usage);
    let (when, words) = ("while it was set up", workbench.words());
    examination.findings.calls.add(words.calls, when, bound.is_ok());
    examination.quote(when.to_owned(), words.printed);
    match (bound, &test.refused) {
        (Ok(mask), None) => examination.run(&mask),
        (Err(reason), Some(expected)) if reason.contains(expected) => examination.findings.cases_passed += 1,
        (Ok(_), Some(_)) => examination.fail("accepts what it should refuse".to_owned(), CORRECT_EITHER),
        (Err(reason), None) if test.guessed => examination.warn(
            Code::PluginTest,
            format!("was not tested, because {reason}"),
            "give it a test in cases.toml, with its `options` and `types`",
        ),
        (Err(reason), _) => examination.fail(format!("refuses its setup: {reason}"), CORRECT_EITHER),
    }
    let mut findings = examination.findings;
    let problems = findings.calls.problems(&test.usage.mask, test.may_be_denied);
    findings.problems.extend(problems.into_iter().map(|problem| problem.at(&test.place)));
    findings
}

const CORRECT_EITHER: &str = "correct the mask or the test";

impl Examination<'_> {
    fn run(&mut self, mask: &BoundMask) {
        let mut masked: Vec<_> =
            self.test.cases.iter().filter_map(|case| self.run_case(mask, case)).collect();
        let known: Vec<_> = self.test.cases.iter().map(|case| &case.input).collect();
        let generated = samples::generate(&self.test.usage.inputs, &known, self.test.generate);
        let survived = self.run_generated(mask, &generated, &mut masked);
        self.check_hidden(&masked);
        if survived {
            self.check_repeatable(mask, &masked);
        }
        if mask.declarations().collision_free {
            self.check_distinct(&masked);
        }
    }

    fn attempt(&mut self, mask: &BoundMask, input: &CaseRow) -> Attempt {
        let result = apply_one(mask, input);
        let words = self.workbench.words();
        self.findings.calls.add(words.calls, &format!("on {}", show(input)), result.is_ok());
        Attempt {
            result,
            rejected: words.error.is_some(),
            words: words.printed + &words.error.unwrap_or_default(),
        }
    }

    fn run_case<'c>(&mut self, mask: &BoundMask, case: &'c Case) -> Option<(&'c CaseRow, CaseRow)> {
        let Attempt { result, rejected, words } = self.attempt(mask, &case.input);
        let input = show(&case.input);
        self.quote(format!("on {input}"), words);
        let matches = |patterns: &[regex::Regex], row: &CaseRow| {
            patterns
                .iter()
                .zip(row)
                .all(|(pattern, value)| value.as_ref().is_some_and(|it| pattern.is_match(it)))
        };
        let complaint = match (&result, &case.expected) {
            (Err(_), Expected::Failure) if rejected => None,
            (Err(reason), _) => Some(format!("failed on {input}: {reason}")),
            (Ok(row), Expected::Failure) => {
                Some(format!("gave {} for {input}, and should have failed", show(row)))
            }
            (Ok(row), Expected::Output(expected)) if row != expected => {
                Some(format!("gave {} for {input}, not {}", show(row), show(expected)))
            }
            (Ok(row), Expected::Matches(patterns)) if !matches(patterns, row) => {
                Some(format!("gave {} for {input}, which does not match", show(row)))
            }
            (Ok(_), _) => None,
        };
        match complaint {
            Some(complaint) => self.fail_at(&case.place, complaint, CORRECT_EITHER),
            None => self.findings.cases_passed += 1,
        }
        Some((&case.input, result.ok()?))
    }

    /// Gives each row a batch of its own, so that a failure names its input. The first failure ends it.
    fn run_generated<'r>(
        &mut self,
        mask: &BoundMask,
        rows: &'r [CaseRow],
        masked: &mut Vec<(&'r CaseRow, CaseRow)>,
    ) -> bool {
        let quoted_before = self.findings.words.len();
        for input in rows {
            let Attempt { result, rejected, words } = self.attempt(mask, input);
            let fatal = result.is_err() && !(rejected && self.test.may_fail);
            self.findings.rows_generated += 1;
            if fatal || self.findings.words.len() < quoted_before + MOST_CHATTY_ROWS {
                self.quote(format!("on {}", show(input)), words);
            }
            match result {
                Ok(output) => masked.push((input, output)),
                Err(_) if !fatal => self.findings.rows_rejected += 1,
                Err(reason) => {
                    let remedy = if rejected {
                        "give such a value a result too, or say may_fail = true if it should stop the table"
                    } else {
                        "correct the mask or its declarations; such a value would stop the table"
                    };
                    self.fail(format!("failed on {}: {reason}", show(input)), remedy);
                    return false;
                }
            }
        }
        true
    }

    fn check_hidden(&mut self, masked: &[(&CaseRow, CaseRow)]) {
        let telling = |value: &&String| !value.trim().is_empty();
        let is_exposed = |(input, output): &&(&CaseRow, CaseRow)| {
            output
                .iter()
                .flatten()
                .filter(telling)
                .any(|result| input.iter().flatten().any(|it| it == result))
        };
        let exposed: Vec<_> = masked.iter().filter(is_exposed).collect();
        if let Some((input, _)) = exposed.first() {
            let (count, all) = (exposed.len(), masked.len());
            self.warn(
                Code::PluginUnmasked,
                format!("gave its input back unchanged in {count} of {all} rows, such as {}", show(input)),
                "make sure that such values are safe to deliver; walmask does not check this when it runs",
            );
        }
    }

    /// Masks the rows again in fresh instances: backwards and in full batches, or for a mask that is not
    /// deterministic, twice in the same way.
    fn check_repeatable(&mut self, mask: &BoundMask, masked: &[(&CaseRow, CaseRow)]) {
        let inputs: Vec<_> = masked.iter().rev().map(|(input, _)| *input).collect();
        let Some(again) = self.after_restart(mask, &inputs) else { return };
        if mask.declarations().deterministic {
            let differing = masked.iter().rev().zip(&again).find(|((_, first), second)| first != *second);
            if let Some(((input, first), second)) = differing {
                self.fail(
                    format!(
                        "is declared deterministic, but gave {} and then {} for {}",
                        show(first),
                        show(second),
                        show(input)
                    ),
                    "keep no state between values, or declare it not deterministic",
                );
            }
            return;
        }
        let variety = again.iter().collect::<HashSet<_>>().len();
        if variety >= FEWEST_TELLING_RESULTS
            && self.after_restart(mask, &inputs).is_some_and(|it| it == again)
        {
            self.warn(
                Code::PluginTest,
                "is declared not deterministic, but repeats its results after a restart".to_owned(),
                "use the SDK's randomness, or declare it deterministic",
            );
        }
    }

    fn after_restart(&mut self, mask: &BoundMask, inputs: &[&CaseRow]) -> Option<Vec<CaseRow>> {
        self.workbench.plugin.restart();
        let batches =
            inputs.chunks(BATCH_ROWS).map(|batch| apply(mask, batch)).collect::<Result<Vec<_>, _>>();
        let words = self.workbench.words();
        self.findings.calls.add(words.calls, "on a full batch", batches.is_ok());
        batches
            .map(|batches| batches.concat())
            .map_err(|reason| {
                self.quote("on a full batch".to_owned(), words.error.unwrap_or_default());
                let remedy = "correct the mask, or raise --memory-mb or --timeout-ms here and in the config";
                self.fail(format!("masks single rows, but failed on a batch of them: {reason}"), remedy);
            })
            .ok()
    }

    /// NULL is never equal to anything in a key, so rows with one cannot collide.
    fn check_distinct(&mut self, masked: &[(&CaseRow, CaseRow)]) {
        let mut originals = HashMap::new();
        let mut whole =
            masked.iter().filter(|(input, output)| !input.contains(&None) && !output.contains(&None));
        let collision = whole.find_map(|(input, output)| {
            originals
                .insert(output, input)
                .filter(|other| *other != input)
                .map(|other| (other, input, output))
        });
        if let Some((first, second, output)) = collision {
            self.fail(
                format!(
                    "is declared collision-free, but gave {} for both {} and {}",
                    show(output),
                    show(first),
                    show(second)
                ),
                "correct the mask, or drop that declaration",
            );
        }
    }

    fn quote(&mut self, when: String, words: String) {
        if !words.is_empty() {
            self.findings.words.push((when, words));
        }
    }

    fn fail(&mut self, complaint: String, remedy: &str) {
        self.fail_at(&self.test.place, complaint, remedy);
    }

    fn fail_at(&mut self, place: &Place, complaint: String, remedy: &str) {
        let message = format!("`{}` {complaint}", self.test.usage.mask);
        self.findings.problems.push(Diagnostic::error(Code::PluginTest, message, remedy).at(place));
    }

    fn warn(&mut self, code: Code, complaint: String, remedy: &str) {
        let message = format!("`{}` {complaint}", self.test.usage.mask);
        self.findings.problems.push(Diagnostic::warning(code, message, remedy).at(&self.test.place));
    }
}
