//! The web console. The pipeline tells it what to show, and it has no way back: no connection, state or store.

mod assets;
mod discretion;
mod guard;
mod playground;
mod routes;
mod timeline;
mod views;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use axum::Router;
use discretion::Discretion;
use timeline::Timeline;

use crate::config::{Config, HttpSettings};
use crate::diagnostic::{Diagnostic, Result};
use crate::mask::{PluginReport, Plugins};
use crate::observe::{Health, Metrics};
use crate::policy::History;
use crate::postgres::Server;
use crate::preflight::{Coverage, Inputs, Review, stale_warning};
use crate::source::Survey;

pub struct Console {
    started: Instant,
    health: Arc<Health>,
    timeline: Arc<Timeline>,
    board: Mutex<Board>,
}

/// What the pipeline has told.
#[derive(Clone, Default)]
struct Board {
    /// Counts the changes of `reviewed` and `stale`, so that a page knows when to fetch them again.
    revision: u64,
    reviewed: Option<Arc<Reviewed>>,
    stale: Vec<Diagnostic>,
    refused_reload: Vec<Diagnostic>,
}

/// The pipeline's latest review, with all that it takes to make another.
struct Reviewed {
    config: Arc<Config>,
    plugins: Plugins,
    server: Server,
    survey: Survey,
    history: History,
    coverage: Coverage,
    plugin_reports: Vec<PluginReport>,
    warnings: Vec<Diagnostic>,
    discretion: Discretion,
    /// `history` with the fingerprints that it would have under the playground's key.
    baseline: OnceLock<History>,
}

impl Console {
    pub fn new(metrics: Arc<Metrics>, health: Arc<Health>) -> Arc<Self> {
        let timeline = Arc::new(Timeline::new(metrics));
        Arc::new(Self { started: Instant::now(), health, timeline, board: Mutex::default() })
    }

    /// Begins to record the charts' figures, and gives the routes to serve.
    pub fn open(self: &Arc<Self>, settings: &HttpSettings) -> Result<Router> {
        let guard = guard::Guard::new(settings)?;
        match guard.closed_because() {
            Some(why) => tracing::info!("{why}"),
            None => self.timeline.keep_recording(),
        }
        routes::new(self.clone(), guard)
    }

    /// `config` is that of `inputs`.
    pub fn show_review(&self, config: &Arc<Config>, inputs: Inputs<'_>, review: &Review) {
        let discretion = Discretion::new(config);
        let warnings = review.problems.iter().filter(|problem| !problem.is_error());
        let reviewed = Reviewed {
            config: config.clone(),
            plugins: inputs.library.plugins(),
            server: inputs.server.clone(),
            survey: inputs.survey.clone(),
            history: review.history.clone(),
            coverage: Coverage::new(inputs.survey, review, &config.sinks, &|text| {
                discretion.as_written(text)
            }),
            plugin_reports: inputs.library.describe_plugins(),
            warnings: warnings.map(|problem| discretion.problem(problem)).collect(),
            discretion,
            baseline: OnceLock::new(),
        };
        let mut board = self.board();
        board.reviewed = Some(Arc::new(reviewed));
        board.revision += 1;
    }

    pub fn show_history(&self, history: &History) {
        let stale: Vec<_> = history.tables.iter().filter_map(stale_warning).collect();
        let mut board = self.board();
        board.revision += u64::from(board.stale != stale);
        board.stale = stale;
    }

    /// `problems` is empty once a reload has passed.
    pub fn show_refused_reload(&self, problems: &[Diagnostic]) {
        self.board().refused_reload = problems.iter().map(discretion::without_quotations).collect();
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
