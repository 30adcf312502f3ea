//! The reviews that a reload would make, without the checks that need a connection.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Instant;

use walmask_core::diagnostic::{Diagnostic, merge_by_audience};
use walmask_core::policy::AcceptedSchema;
use walmask_engine::config::{Config, RuleConfig};
use walmask_engine::preflight::{self, Inputs, Review};
use walmask_mask::MaskRegistry;

use super::holdups::Holdups;
use crate::console::state::{Reviewed, ReviewedAudience};

pub struct Trial<'a> {
    pub reviewed: &'a Reviewed,
    /// Under the playground's key, which stands in for that of every sink.
    pub mask_registry: &'a MaskRegistry,
    pub deadline: Instant,
}

pub struct Findings {
    /// Each audience that there would be under the draft, with its review.
    pub reviews: Vec<(Arc<Config>, Review)>,
    pub problems: Vec<Diagnostic>,
    pub holdups: Holdups,
}

impl Trial<'_> {
    /// `running` gives the pipeline's rules as they are written.
    pub fn run(&self, draft: &RuleConfig, running: impl FnOnce() -> Option<RuleConfig>) -> Findings {
        let running = LazyCell::new(running);
        let (mut configs, mut reviews, mut holdups) = (Vec::new(), Vec::new(), Holdups::default());
        for audience in &self.reviewed.audiences {
            let baseline = self.baseline(audience, || Some(audience.config.own_rules(running.as_ref()?)));
            // A reload tries the suspended tables again.
            let suspended = baseline.tables.iter().filter(|record| !record.suspensions().is_empty());
            let retried: Vec<_> = suspended.map(|record| record.name.clone()).collect();
            for config in audience.config.under_rules(draft) {
                let review =
                    Review::of(Inputs { retried: &retried, ..self.inputs(&config, Some(&baseline)) });
                holdups.compare(&baseline, &review.accepted_schema, &audience.misfits);
                reviews.push(review);
                configs.push(config);
            }
        }
        let each = configs.iter().zip(&mut reviews);
        let mut problems = merge_by_audience(
            each.map(|(config, review)| (&config.recipients.audience, std::mem::take(&mut review.problems)))
                .collect(),
        );
        for config in configs.iter().take(1) {
            problems.extend(preflight::publication_problems(self.inputs(config, None), &reviews));
        }
        Findings { reviews: configs.into_iter().zip(reviews).collect(), problems, holdups }
    }

    fn inputs<'a>(&'a self, config: &'a Config, accepted: Option<&'a AcceptedSchema>) -> Inputs<'a> {
        let Reviewed { server, catalog, .. } = self.reviewed;
        Inputs { starting: true, ..Inputs::new(config, server, self.mask_registry, catalog, accepted) }
    }

    /// Under another key every fingerprint differs, so the running rules are reviewed again under that key. They
    /// are taken as written, or the verdict on a guess would tell what a variable holds.
    fn baseline(
        &self,
        audience: &ReviewedAudience,
        as_written: impl FnOnce() -> Option<RuleConfig>,
    ) -> Arc<AcceptedSchema> {
        if audience.baseline.get().is_none()
            && let Some(rule_config) = &as_written()
        {
            let mut accepted = AcceptedSchema::clone(&audience.accepted_schema());
            // A review replaces a watermark's fingerprint only if it finds no change. Rules cannot alter a delivered
            // table's marks without altering a column, which is reported by itself.
            let delivered = accepted.tables.iter_mut().filter(|record| record.is_active());
            delivered.for_each(|record| record.watermarks.clear());
            let review = Review::of(Inputs { rule_config, ..self.inputs(&audience.config, Some(&accepted)) });
            // After the deadline plugins refuse to bind, so such a result is not kept.
            if Instant::now() < self.deadline {
                audience.baseline.get_or_init(|| review.accepted_schema);
            }
        }
        audience.baseline.get().cloned().unwrap_or_else(|| audience.accepted_schema().clone())
    }
}
