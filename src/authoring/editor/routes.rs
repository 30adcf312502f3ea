//! The editor's routes, and who may use them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use walmask_core::diagnostic::Result;
use walmask_engine::config::{HttpSettings, Token};

use super::folder::{Files, Listing, digest, digest_of_all};
use super::jobs::{Jobs, Task};
use super::syntax::SyntaxChecker;
use super::workspace::{Edit, Winner, Workspace};
use super::{assets, versions};
use crate::console::{Guard, Refusal, respond_if};

const LARGEST_REQUEST: usize = 4 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_LISTED_VERSIONS: usize = 200;
const JSON: &str = "application/json";

const FOREIGN: Refusal =
    (StatusCode::FORBIDDEN, "the editor answers only its own page; open the address that it printed");
const NO_TOKEN: Refusal =
    (StatusCode::UNAUTHORIZED, "open the address that `walmask plugin edit` printed, with its token");
const NOT_JSON: Refusal = (StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the request as application/json");
const TOO_LARGE: Refusal = (StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 4 MB");
const TOO_SLOW: Refusal = (StatusCode::REQUEST_TIMEOUT, "the request did not arrive within 10 s");
const BROKEN: Refusal = (StatusCode::INTERNAL_SERVER_ERROR, "the editor failed; its terminal may say why");

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Action {
    /// `known` is the digest of the files that the page has, which are then not sent again.
    State {
        known: Option<String>,
    },
    Check {
        path: String,
        text: String,
    },
    Write {
        #[serde(flatten)]
        edit: Edit,
        winner: Option<Winner>,
    },
    Start(Task),
    Stop,
    Save {
        note: String,
    },
    /// Version 0 has no files. Without `to`, it compares with the files on disk under the page's `edits`.
    Diff {
        from: usize,
        to: Option<usize>,
        #[serde(default)]
        edits: Files,
    },
    Restore {
        version: usize,
    },
}

struct Shared {
    workspace: Arc<Workspace>,
    jobs: Arc<Jobs>,
    syntax: Arc<SyntaxChecker>,
    /// A guard with a token takes any address as a Host, so one without checks the site.
    site: Guard,
    token: Guard,
}

pub fn new(
    workspace: Arc<Workspace>,
    jobs: Arc<Jobs>,
    syntax: Arc<SyntaxChecker>,
    listen: SocketAddr,
    token: &str,
) -> Result<Router> {
    let guard = |token| Guard::new(&HttpSettings { listen, token, hosts: Vec::new() });
    let (site, token) = (guard(None)?, guard(Some(Token::new(token)))?);
    let shared = Arc::new(Shared { workspace, jobs, syntax, site, token });
    let api = Router::new().route("/api/editor", post(answer));
    let routes = assets::all().fold(api, |routes, (path, media_type, text)| {
        routes.route(&path, get(async move || ([(CONTENT_TYPE, media_type)], text)))
    });
    Ok(routes.route_layer(from_fn_with_state(shared.clone(), protect)).with_state(shared))
}

async fn protect(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    respond_if(shared.site.check_site(request.headers()).map_err(|_| FOREIGN), request, next).await
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    shared.token.check_token(&headers).map_err(|_| NO_TOKEN)?;
    headers.get(CONTENT_TYPE).filter(|it| it.as_bytes().starts_with(JSON.as_bytes())).ok_or(NOT_JSON)?;
    let body = timeout(TIME_LIMIT, to_bytes(body, LARGEST_REQUEST)).await.map_err(|_| TOO_SLOW)?;
    let body = body.map_err(|_| TOO_LARGE)?;
    let work = move || {
        let action =
            serde_json::from_slice(&body).map_err(|error| format!("the request is malformed: {error}"));
        match action.and_then(|it| shared.act(it).map_err(|why| format!("{}; {}", why.message, why.remedy))) {
            Ok(answer) => ([(CONTENT_TYPE, JSON)], answer.to_string()).into_response(),
            Err(why) => (StatusCode::BAD_REQUEST, why).into_response(),
        }
    };
    tokio::task::spawn_blocking(work).await.map_err(|_| BROKEN)
}

impl Shared {
    fn act(&self, action: Action) -> Result<Value> {
        let Self { workspace, jobs, .. } = self;
        let plugin_of = |files: &Files| jobs.build_of(files).map(|build| build.sha256);
        match action {
            Action::State { known } => self.state(known.as_deref()),
            Action::Check { path, text } => Ok(json!(self.syntax.check(&workspace.folder, &path, &text))),
            Action::Write { edit, winner } => {
                workspace.write(&edit, winner).map(|()| json!({ "digest": edit.text.as_deref().map(digest) }))
            }
            Action::Start(task) => jobs.start(task).map(|id| json!({ "id": id })),
            Action::Stop => {
                jobs.stop();
                Ok(Value::Null)
            }
            Action::Save { note } => workspace.save(&note, plugin_of).map(|()| Value::Null),
            Action::Diff { from, to, edits } => {
                let old = if from == 0 { Files::new() } else { workspace.versions.files(from)? };
                let new = match to {
                    Some(to) => workspace.versions.files(to)?,
                    None => workspace.folder.list()?.files.into_iter().chain(edits).collect(),
                };
                Ok(json!(versions::diff(&old, &new)))
            }
            Action::Restore { version } => workspace.restore(version, plugin_of).map(|()| Value::Null),
        }
    }

    fn state(&self, known: Option<&str>) -> Result<Value> {
        // The report is read first, so that a job that has ended comes with the files and the build that it left.
        let job = self.jobs.report();
        let Listing { files, skipped } = self.workspace.folder.list()?;
        let source = digest_of_all(&files);
        let texts = (known != Some(&source)).then(|| {
            let texts =
                files.iter().map(|(path, text)| (path, json!({ "text": text, "digest": digest(text) })));
            texts.collect::<BTreeMap<_, _>>()
        });
        let versions = self.workspace.versions.list()?;
        let newest: Vec<_> = versions.iter().rev().take(MOST_LISTED_VERSIONS).collect();
        Ok(json!({
            "folder": self.workspace.folder.path().to_string_lossy(), "source": source, "files": texts,
            "skipped": skipped, "versions": newest, "job": job, "build": self.jobs.build_of(&files),
        }))
    }
}
