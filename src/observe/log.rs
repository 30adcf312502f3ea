use std::{env, io, panic};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Logs to standard error at the level of `RUST_LOG`.
pub fn start() {
    let wanted =
        env::var("RUST_LOG").ok().filter(|it| !it.trim().is_empty()).and_then(|it| it.trim().parse().ok());
    let wanted = wanted.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
    // Dependencies log queries, rows and server messages, so no setting lets them through.
    let own = Targets::new().with_target("walmask", LevelFilter::TRACE);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(own).with(wanted).init();

    // A panic's message can quote a value, as that of a bad string index does.
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!("error[internal]: walmask has a bug at {place}; please report it");
    }));
}
