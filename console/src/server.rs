//! HTTP: who may ask, how many at once, and what a browser may do with the answers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use omega_core::Client;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::api::{self, Params};
use crate::assets;
use crate::cells::Cells;
use crate::failure::{Answer, Failure};
use crate::token::Token;

/// Each request takes a thread while it is answered.
const MAX_OPEN_QUESTIONS: usize = 32;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

struct Server {
    client: Client,
    cells: Cells,
    token: Token,
    permits: Arc<Semaphore>,
    stop: CancellationToken,
}

pub fn router(client: Client, token: Token, stop: CancellationToken) -> Router {
    let (cells, permits) = (Cells::new(client.clone()), Arc::new(Semaphore::new(MAX_OPEN_QUESTIONS)));
    Router::new().fallback(serve).with_state(Arc::new(Server { client, cells, token, permits, stop }))
}

async fn serve(State(server): State<Arc<Server>>, method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let mut response = respond(server, method, uri, headers).await.unwrap_or_else(|failure| {
        let fields = [(header::ALLOW, "GET, HEAD"), (header::WWW_AUTHENTICATE, "Bearer")];
        (failure.status, fields, as_json(json!({"error": failure.message}).to_string())).into_response()
    });
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn as_json(text: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], text).into_response()
}

async fn respond(server: Arc<Server>, method: Method, uri: Uri, headers: HeaderMap) -> Answer<Response> {
    if method != Method::GET && method != Method::HEAD {
        return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "the console only reads"));
    }
    let Some(question) = uri.path().strip_prefix("/api/") else {
        let (media_type, content) =
            assets::find(uri.path()).ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "there is no such file"))?;
        return Ok(([(header::CONTENT_TYPE, media_type)], content).into_response());
    };
    if !headers.get(header::AUTHORIZATION).is_some_and(|value| server.token.is_in(value.as_bytes())) {
        let remedy = "the token is missing or wrong; open the address that `omega up` or `omega console` printed";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, remedy));
    }
    let Query(pairs) = Query::try_from_uri(&uri).map_err(|error| Failure::bad_request(error.body_text()))?;
    answer_aside(server, question.into(), Params::new(pairs)).await.map(as_json)
}

/// Answers on a blocking thread, and stops when the browser stops waiting. A request may walk a million pods, and in
/// `omega up` the runtime's own threads also commit.
async fn answer_aside(server: Arc<Server>, question: String, params: Params) -> Answer<String> {
    let busy = format!("the console is answering {MAX_OPEN_QUESTIONS} questions already; try again");
    let permit = server.permits.clone().try_acquire_owned();
    let permit = permit.map_err(|_| Failure::new(StatusCode::TOO_MANY_REQUESTS, busy))?;
    let (abandoned, runtime) = (server.stop.child_token(), Handle::current());
    let _abandon = abandoned.clone().drop_guard();
    let work = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let answer = api::answer(&server.client, &server.cells, &question, &params);
        let answer = runtime.block_on(abandoned.run_until_cancelled(answer));
        Some(answer?.map(|value| value.to_string()))
    });
    let failed = || Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the console stopped before it had an answer"));
    work.await.ok().flatten().unwrap_or_else(failed)
}
