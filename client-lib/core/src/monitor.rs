//! What a long-running program shows of itself over HTTP: `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::metrics::METRICS;
use crate::{Error, Result, now};

/// After one round of this length, a scheduler counts as unhealthy, and its other instances take over.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(30);

/// Set once the program has started. It says whether the program's own store, if it has one, can serve.
type Readiness = Arc<OnceLock<fn() -> bool>>;

/// Serves this process's metrics and health until it is dropped. [`run_scheduler`](crate::run_scheduler) starts one
/// for `--metrics`; a program with a `main` of its own starts it itself.
///
/// ```no_run
/// use omega_client::Monitor;
/// use omega_client::testing::FirstFit;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let monitor = Monitor::start(([127, 0, 0, 1], 9411).into()).await?;
/// let running = client.start_scheduler("first-fit", FirstFit).await?;
/// monitor.set_ready();
/// # Ok(()) }
/// ```
pub struct Monitor {
    address: SocketAddr,
    readiness: Readiness,
    _server: AbortOnDropHandle<()>,
}

impl Monitor {
    /// Starts serving on `address`. The server asks for no credentials, and shows no more of the cell than counts and
    /// the schedulers' names.
    pub async fn start(address: SocketAddr) -> Result<Monitor> {
        let cannot =
            |error| Error::System(format!("cannot serve metrics on {address}: {error}; give --metrics another"));
        let listener = TcpListener::bind(address).await.map_err(cannot)?;
        let (address, readiness) = (listener.local_addr().map_err(cannot)?, Readiness::default());
        LazyLock::force(&METRICS);
        let routes = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(health))
            .route("/readyz", get(ready))
            .with_state(readiness.clone());
        let server = tokio::spawn(async { drop(axum::serve(listener, routes).await) });
        Ok(Monitor { address, readiness, _server: AbortOnDropHandle::new(server) })
    }

    /// Returns the address that it listens on, with the actual port if 0 was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Marks the program as started. From now on it is ready whenever it reaches the store.
    pub fn set_ready(&self) {
        self.set_ready_while(|| true);
    }

    /// Marks the program as started. From now on it is ready whenever it reaches the store and `condition` holds.
    pub fn set_ready_while(&self, condition: fn() -> bool) {
        self.readiness.get_or_init(|| condition);
    }
}

async fn metrics() -> impl IntoResponse {
    match prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

fn verdict(problem: Option<&str>) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")))
}

/// Fails only for what a restart would cure, so a store that is away does not count.
async fn health() -> impl IntoResponse {
    let is_stuck = METRICS.deciding_since().is_some_and(|since| now().since(since) >= STUCK_AFTER);
    verdict(is_stuck.then_some("stuck in one round"))
}

async fn ready(State(readiness): State<Readiness>) -> impl IntoResponse {
    verdict(match readiness.get() {
        None => Some("starting"),
        Some(has_leader) if !has_leader() => Some("the store has no leader"),
        Some(_) => METRICS.has_lost_the_store().then_some("waiting for the store"),
    })
}
