//! `/metrics`, `/healthz` and `/readyz`, which are open to all, and the port that they share with the console.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::{io, thread};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_engine::observe::{Health, Metrics};

/// Serves until the process ends, on a thread of its own, so that a busy pipeline still answers.
/// Gives the address that it got.
pub fn serve(
    address: SocketAddr,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    console: Router,
) -> Result<SocketAddr> {
    let scrape = async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render());
    let ready = async move || match health.unready_because() {
        None => (StatusCode::OK, format!("ready\n{}", health.warnings())),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n{}", health.warnings())),
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .merge(console);
    let bound = spawn(address, routes).map_err(|error| {
        let message = format!("cannot listen on {address}: {error}");
        Diagnostic::error(Code::ListenFailed, message, "set another `listen` under [http]")
    })?;
    tracing::info!("listening on http://{bound}");
    Ok(bound)
}

pub fn spawn(address: SocketAddr, routes: Router) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    thread::Builder::new().name("http".to_owned()).spawn(move || runtime.block_on(serve))?;
    Ok(bound)
}
