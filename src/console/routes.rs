//! The console's routes, and the limits on a request.
//!
//! These handlers share a thread with `/metrics` and the health routes, so they hand all work to others.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use walmask_core::diagnostic::Result;

use super::guard::{Guard, Refusal};
use super::playground::{Playground, PlaygroundRequest};
use super::state::Console;
use super::{assets, views};

const LARGEST_REQUEST: usize = 4 << 20;
/// For a request's body to arrive, and again for its job.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// As much as the main thread has, which reads the same rules.
const JOB_STACK: usize = 8 << 20;
const JSON: &str = "application/json";

const NOT_JSON: Refusal = (StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the request as application/json");
const TOO_LARGE: Refusal = (StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 4 MB");
const TOO_SLOW: Refusal = (StatusCode::REQUEST_TIMEOUT, "the request did not arrive within 10 s");
const BUSY: Refusal =
    (StatusCode::TOO_MANY_REQUESTS, "the playground is busy with another request; try again");
const OVERDUE: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "trying these rules took longer than 10 s");
const UNREVIEWED: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "walmask has not read the source's catalog yet");
const BROKEN: Refusal = (StatusCode::INTERNAL_SERVER_ERROR, "the console failed; the log may say why");

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

struct Shared {
    console: Arc<Console>,
    guard: Guard,
    playground: Playground,
    /// One permit, since the playground runs one request at a time.
    turn: Arc<Semaphore>,
}

pub fn new(console: Arc<Console>, guard: Guard) -> Result<Router> {
    let turn = Arc::new(Semaphore::new(1));
    let shared = Arc::new(Shared { console, guard, playground: Playground::new()?, turn });
    let api = Router::new()
        .route("/api/state", get(async |State(it): State<Arc<Shared>>| view(it, views::state).await))
        .route("/api/review", get(async |State(it): State<Arc<Shared>>| view(it, views::review).await))
        .route("/api/masks", get(async |State(it): State<Arc<Shared>>| view(it, views::masks).await))
        .route("/api/playground", post(play))
        .route_layer(from_fn_with_state(shared.clone(), require_token));
    let routes = assets::FILES.iter().fold(api, |routes, &(name, text)| {
        let file = async move || ([(CONTENT_TYPE, assets::media_type(name))], text);
        routes.route(&assets::path(name), get(file))
    });
    Ok(routes.route_layer(from_fn_with_state(shared.clone(), protect)).with_state(shared))
}

async fn protect(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    respond_if(shared.guard.check_site(request.headers()), request, next).await
}

/// A refusal too gets the headers that every page needs.
pub async fn respond_if(allowed: Result<(), Refusal>, request: Request, next: Next) -> Response {
    let mut response = match allowed {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn require_token(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    match shared.guard.check_token(request.headers()) {
        Ok(()) => next.run(request).await,
        Err((status, why)) => (status, [(WWW_AUTHENTICATE, "Bearer")], why).into_response(),
    }
}

fn json(text: String) -> Response {
    ([(CONTENT_TYPE, JSON)], text).into_response()
}

async fn view(shared: Arc<Shared>, render: fn(&Console) -> serde_json::Value) -> Result<Response, Refusal> {
    tokio::task::spawn_blocking(move || json(render(&shared.console).to_string())).await.map_err(|_| BROKEN)
}

async fn play(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    // A form on another site cannot send this type.
    headers.get(CONTENT_TYPE).filter(|it| it.as_bytes().starts_with(JSON.as_bytes())).ok_or(NOT_JSON)?;
    let body = timeout(TIME_LIMIT, to_bytes(body, LARGEST_REQUEST)).await.map_err(|_| TOO_SLOW)?;
    let body = body.map_err(|_| TOO_LARGE)?;
    let reviewed = shared.console.published().reviewed.clone().ok_or(UNREVIEWED)?;
    // The thread holds the turn, so a job that is overdue or abandoned still keeps the next one out.
    let turn = shared.turn.clone().try_acquire_owned().map_err(|_| BUSY)?;
    let deadline = Instant::now() + TIME_LIMIT;
    let (answer, answered) = oneshot::channel();
    let work = move || {
        let request = serde_json::from_slice::<PlaygroundRequest>(&body)
            .map_err(|error| format!("the request is malformed: {error}"));
        let response = match request.and_then(|it| shared.playground.run(&reviewed, it, deadline)) {
            Ok(outcome) => json(serde_json::json!(outcome).to_string()),
            Err(why) => (StatusCode::BAD_REQUEST, why).into_response(),
        };
        drop(turn);
        let _ = answer.send(response);
    };
    thread::Builder::new()
        .name("playground".to_owned())
        .stack_size(JOB_STACK)
        .spawn(work)
        .map_err(|_| BROKEN)?;
    timeout(TIME_LIMIT, answered).await.map_err(|_| OVERDUE)?.map_err(|_| BROKEN)
}
