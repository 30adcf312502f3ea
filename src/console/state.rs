//! What the console knows of the pipeline, which reports to it as an [`Observer`].

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use walmask_core::diagnostic::Diagnostic;
use walmask_core::policy::AcceptedSchema;
use walmask_engine::audience::Masking;
use walmask_engine::config::Config;
use walmask_engine::observe::{Health, Metrics};
use walmask_engine::pipeline::Observer;
use walmask_engine::preflight::{Coverage, Inputs, Review, stale_warning};
use walmask_mask::{PluginReport, Plugins};
use walmask_postgres::Server;
use walmask_postgres::source::CatalogSnapshot;

use super::redactor::{self, Redactor};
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

/// The pipeline's latest review, with all that it takes to make another.
pub struct Reviewed {
    pub config: Arc<Config>,
    pub plugins: Plugins,
    pub server: Server,
    pub catalog: CatalogSnapshot,
    /// The pipeline's latest, so that the two share it.
    accepted_schema: Mutex<Arc<AcceptedSchema>>,
    pub coverage: Coverage,
    pub plugin_reports: Vec<PluginReport>,
    pub warnings: Vec<Diagnostic>,
    pub redactor: Redactor,
    /// `accepted_schema` with the fingerprints that it would have under the playground's key.
    pub baseline: OnceLock<Arc<AcceptedSchema>>,
}

impl Reviewed {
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
        (_, audiences): (&Arc<Config>, &[Masking]),
        (server, catalog): (&Server, &CatalogSnapshot),
        reviews: &[Review],
        problems: &[Diagnostic],
    ) {
        let (Masking { config, mask_registry }, review) = (&audiences[0], &reviews[0]);
        let inputs = Inputs::new(config, server, mask_registry, catalog, None);
        let redactor = Redactor::new(config);
        let warnings = problems.iter().filter(|problem| !problem.is_error());
        let reviewed = Reviewed {
            config: config.clone(),
            plugins: inputs.mask_registry.plugins(),
            server: inputs.server.clone(),
            catalog: inputs.catalog.clone(),
            accepted_schema: Mutex::new(review.accepted_schema.clone()),
            coverage: Coverage::new(inputs.catalog, review, &config.sinks, &|text| redactor.as_written(text)),
            plugin_reports: inputs.mask_registry.describe_plugins(),
            warnings: warnings.map(|problem| redactor.problem(problem)).collect(),
            redactor,
            baseline: OnceLock::new(),
        };
        let mut published = self.published();
        published.reviewed = Some(Arc::new(reviewed));
        published.revision += 1;
    }

    fn show_accepted_schemas(&self, accepted_schemas: &[&Arc<AcceptedSchema>]) {
        let accepted_schema = accepted_schemas[0];
        let stale: Vec<_> = accepted_schema.tables.iter().filter_map(stale_warning).collect();
        let mut published = self.published();
        published.revision += u64::from(published.stale != stale);
        published.stale = stale;
        published.reviewed.iter().for_each(|reviewed| reviewed.accepted_schema().clone_from(accepted_schema));
    }

    fn show_refused_reload(&self, problems: &[Diagnostic]) {
        self.published().refused_reload = problems.iter().map(redactor::without_quotations).collect();
    }
}
