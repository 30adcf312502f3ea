//! The web console. The pipeline tells it what to show, and it cannot act on the pipeline: it has no
//! connection, state directory or mapping store.

mod assets;
mod guard;
mod playground;
pub mod redactor;
mod routes;
mod server;
mod state;
mod timeline;
mod views;

use std::sync::Arc;

pub use assets::{FILES, media_type};
use axum::Router;
pub use guard::{Guard, Refusal};
pub use routes::respond_if;
pub use server::spawn;
use state::Console;
use walmask_core::diagnostic::Result;
use walmask_engine::config::HttpSettings;
use walmask_engine::observe::{Health, Metrics};
use walmask_engine::pipeline::Observer;

/// Serves the console, the metrics and the health checks until the process ends.
pub fn serve(
    settings: &HttpSettings,
    metrics: &Arc<Metrics>,
    health: &Arc<Health>,
) -> Result<Arc<dyn Observer>> {
    let console = Console::new(metrics.clone(), health.clone());
    let routes = open(&console, settings)?;
    server::serve(settings.listen, metrics.clone(), health.clone(), routes)?;
    Ok(console)
}

/// Begins to record the charts' figures, and gives the routes to serve.
fn open(console: &Arc<Console>, settings: &HttpSettings) -> Result<Router> {
    let guard = Guard::new(settings)?;
    match guard.closed_because() {
        Some(why) => tracing::info!("{why}"),
        None => console.timeline.keep_recording(),
    }
    routes::new(console.clone(), guard)
}
