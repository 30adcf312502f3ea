//! What the console knows of the pipeline, which reports to it as an [`Observer`].

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use walmask_core::diagnostic::{Diagnostic, merge_by_audience};
use walmask_core::event::Oid;
use walmask_core::policy::AcceptedSchema;
use walmask_engine::audience::Masking;
use walmask_engine::config::Config;
use walmask_engine::config::excerpt::Excerpt;
use walmask_engine::observe::{Health, Metrics};
use walmask_engine::pipeline::Observer;
use walmask_engine::preflight::{CoverageBySink, Review, stale_warning};
use walmask_mask::{PluginReport, Plugins, Signature};
use walmask_postgres::Server;
use walmask_postgres::source::CatalogSnapshot;

use super::redactor::Redactor;
use super::timeline::Timeline;

pub struct Console {
    pub started: Instant,
    pub health: Arc<Health>,
    pub timeline: Arc<Timeline>,
    published: Mutex<Published>,
}

/// What the pipeline has reported.
#[derive(Clone, Default)]
pub struct Published {
    /// Counts the changes of `reviewed` and `stale`, so that a page knows when to fetch them again.
    pub revision: u64,
    pub reviewed: Option<Arc<Reviewed>>,
    pub stale: Vec<Diagnostic>,
    pub refused_reload: Vec<Diagnostic>,
}

/// The pipeline's latest reviews, with all that it takes to make others.
pub struct Reviewed {
    /// The whole one.
    pub config: Arc<Config>,
    pub audiences: Vec<ReviewedAudience>,
    pub plugins: Plugins,
    pub server: Server,
    pub catalog: CatalogSnapshot,
    pub coverage: CoverageBySink,
    pub plugin_reports: Vec<PluginReport>,
    /// Found when a page first asks.
    pub signatures: OnceLock<BTreeMap<String, Signature>>,
    pub warnings: Vec<Diagnostic>,
    pub redactor: Redactor,
}

pub struct ReviewedAudience {
    pub config: Arc<Config>,
    /// The pipeline's latest, so that the two share it.
    accepted_schema: Mutex<Arc<AcceptedSchema>>,
    /// `accepted_schema` with the fingerprints that it would have under the playground's key.
    pub baseline: OnceLock<Arc<AcceptedSchema>>,
    /// The tables that the running rules do not fit.
    pub misfits: HashSet<Oid>,
}

impl ReviewedAudience {
    pub fn accepted_schema(&self) -> MutexGuard<'_, Arc<AcceptedSchema>> {
        self.accepted_schema.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Console {
    pub fn new(metrics: Arc<Metrics>, health: Arc<Health>) -> Arc<Self> {
        let timeline = Arc::new(Timeline::new(metrics));
        Arc::new(Self { started: Instant::now(), health, timeline, published: Mutex::default() })
    }

    pub fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Console {
    fn show_reviews(
        &self,
        (config, audiences): (&Arc<Config>, &[Masking]),
        (server, catalog): (&Server, &CatalogSnapshot),
        reviews: &[Review],
        problems: &[Diagnostic],
    ) {
        let Some((first, others)) = audiences.split_first() else { return };
        let mut plugin_reports = first.mask_registry.describe_plugins();
        for other in others {
            let reports = plugin_reports.iter_mut().zip(other.mask_registry.describe_plugins());
            reports.for_each(|(report, other)| report.add_versions(other));
        }
        let redactor = Redactor::new(&config.rule_config.excerpts);
        let warnings = problems.iter().filter(|problem| !problem.is_error());
        let each = || audiences.iter().map(|it| &it.config).zip(reviews);
        let audiences = each().map(|(config, review)| ReviewedAudience {
            config: config.clone(),
            accepted_schema: Mutex::new(review.accepted_schema.clone()),
            baseline: OnceLock::new(),
            misfits: review.tables.iter().filter(|it| !it.errors.is_empty()).map(|it| it.oid).collect(),
        });
        let reviews = each().map(|(config, review)| (&**config, review));
        let reviewed = Reviewed {
            config: config.clone(),
            audiences: audiences.collect(),
            plugins: first.mask_registry.plugins(),
            server: server.clone(),
            catalog: catalog.clone(),
            coverage: CoverageBySink::new(catalog, reviews, &|text| redactor.as_written(text)),
            plugin_reports,
            signatures: OnceLock::new(),
            warnings: warnings.map(|problem| redactor.problem(problem)).collect(),
            redactor,
        };
        let mut published = self.published();
        published.reviewed = Some(Arc::new(reviewed));
        published.revision += 1;
    }

    fn show_accepted_schemas(&self, accepted_schemas: &[&Arc<AcceptedSchema>]) {
        let Some(reviewed) = self.published().reviewed.clone() else { return };
        let mut stale = Vec::new();
        for (audience, &accepted) in reviewed.audiences.iter().zip(accepted_schemas) {
            audience.accepted_schema().clone_from(accepted);
            let own = accepted.tables.iter().filter_map(stale_warning).collect();
            stale.push((&audience.config.recipients.audience, own));
        }
        let (stale, mut published) = (merge_by_audience(stale), self.published());
        published.revision += u64::from(published.stale != stale);
        published.stale = stale;
    }

    fn show_refused_reload(&self, problems: &[Diagnostic], rules: &[Excerpt]) {
        let redactor = Redactor::new(rules);
        self.published().refused_reload = problems.iter().map(|it| redactor.problem_of_reload(it)).collect();
    }
}
