//! Finds whose watermark a leaked file carries, from the keys and the candidates' names alone.
//!
//! Each test counts how many distinct values are as one candidate's mark would have them. To a file without that
//! mark, the key's choices are independent coins, whatever its values. So the count is binomial, and its tail is
//! multiplied by the number of tests and of candidates.

mod chance;
mod evidence;
pub mod file;
mod finding;
mod numbers;
mod readings;
mod sample;
#[cfg(test)]
mod tests;

use chance::Tally;
pub use evidence::Evidence;
pub use finding::{Finding, Test};
use walmask_mask::Keyring;
use walmask_mask::watermark::{MarkKey, Recipient, text};

/// The candidates under one key.
pub struct Tracer {
    key: MarkKey,
    names: Vec<String>,
    recipients: Vec<Recipient>,
}

/// A name counts once for each key that it is tried under.
pub fn candidates(tracers: &[Tracer]) -> usize {
    tracers.iter().map(|tracer| tracer.names.len()).sum()
}

/// A finding for each candidate, the likeliest first.
pub fn weigh(tracers: &[Tracer], evidence: &Evidence) -> Vec<Finding> {
    let mut findings: Vec<_> =
        tracers.iter().flat_map(|it| it.weigh(evidence, candidates(tracers))).collect();
    findings.sort_by(|one, other| one.false_match_chance.total_cmp(&other.false_match_chance));
    findings
}

impl Tracer {
    pub fn new(keyring: &Keyring, mut names: Vec<String>) -> Self {
        names.sort_by_key(|name| name.to_ascii_lowercase());
        names.dedup_by(|one, other| one.eq_ignore_ascii_case(other));
        let key = MarkKey::new(keyring);
        Self { recipients: names.iter().map(|name| key.recipient(name)).collect(), key, names }
    }

    /// A finding for each of its candidates, which are among this many in all.
    fn weigh(&self, evidence: &Evidence, candidates: usize) -> Vec<Finding> {
        // The text gets as much of the allowance as all numbers together, so that one marked value suffices.
        let shares = 2 * candidates;
        let mut tests: Vec<_> =
            self.recipients.iter().map(|it| vec![self.test_text(evidence, it, shares)]).collect();
        for column in 0..evidence.marked_columns().len() {
            let best = numbers::test(
                &self.key,
                &self.recipients,
                evidence,
                column,
                shares * evidence.marked_columns().len(),
            );
            tests.iter_mut().zip(best).for_each(|(tests, best)| tests.extend(best));
        }
        let findings = self.names.iter().zip(tests).map(|(name, tests)| Finding {
            recipient: name.clone(),
            false_match_chance: tests.iter().map(|test| test.false_match_chance).fold(1.0, f64::min),
            evidence: tests.into_iter().filter(Test::is_conclusive).collect(),
        });
        findings.collect()
    }

    fn test_text(&self, evidence: &Evidence, recipient: &Recipient, shares: usize) -> Test {
        let matching = evidence.tags().filter(|(gist, tag)| self.key.tag(recipient, gist) == *tag).count();
        let tally = Tally { values: evidence.tags().len(), matching };
        let false_match_chance = tally.chance(0.5f64.powi(text::TAG_BITS as i32), shares);
        Test { column: None, anchors: Vec::new(), tally, false_match_chance }
    }
}
