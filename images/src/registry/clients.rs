//! The HTTP clients, and what their errors mean.

use std::error::Error;
use std::io;
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use tokio::sync::Mutex;
use tokio_rustls::rustls;

use crate::error::{Failure, blocking};
use crate::hosts::is_loopback;
use crate::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_CLIENTS: usize = 32;

/// The HTTP clients. Each is made on first use and then kept, since it holds the node's CA certificates and the open
/// connections.
#[derive(Default)]
pub struct Clients(Mutex<Vec<(Key, Client)>>);

#[derive(Clone, PartialEq)]
struct Key {
    is_loopback: bool,
    tls: Tls,
}

impl Clients {
    pub async fn reaching(&self, url: &Url, tls: Tls) -> Result<Client, Failure> {
        let key = Key { is_loopback: is_loopback(url), tls };
        let mut clients = self.0.lock().await;
        if let Some((_, client)) = clients.iter().find(|(known, _)| *known == key) {
            return Ok(client.clone());
        }
        let wanted = key.clone();
        let client = blocking(move || wanted.client()).await?;
        clients.truncate(MAX_CLIENTS - 1);
        clients.insert(0, (key, client.clone()));
        Ok(client)
    }
}

impl Key {
    fn client(&self) -> Result<Client, Failure> {
        // A node without CA certificates can still use plain HTTP, so there the client trusts no server instead.
        let builder = match self.tls.client_config() {
            Ok(config) => Client::builder().tls_backend_preconfigured(config),
            Err(error) => {
                tracing::warn!("no registry's certificate can be trusted: {error}");
                Client::builder().tls_certs_only([])
            }
        };
        let builder = builder
            .user_agent(concat!("omega/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none());
        let builder = if self.is_loopback { builder.no_proxy() } else { builder };
        builder.build().map_err(|error| Failure::Unreachable(describe(error)))
    }
}

/// Classifies the error of a request to `url` that got no answer.
pub fn unanswered(url: &Url, error: reqwest::Error) -> Failure {
    let server = url.origin().ascii_serialization();
    if let Some(error) = tls_error(&error) {
        Failure::Tls(format!("TLS with {server} failed: {error}"))
    } else if error.is_connect() {
        Failure::Unreachable(format!("cannot connect to {server}: {}", describe(error)))
    } else {
        Failure::Cut(format!("{server} gave no answer: {}", describe(error)))
    }
}

fn tls_error<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e rustls::Error> {
    // The `source` of an I/O error skips the error that it wraps.
    let inner = match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    };
    error.downcast_ref().or_else(|| tls_error(inner?))
}

/// Returns the innermost cause of an error, without its URL.
pub fn describe(error: reqwest::Error) -> String {
    // The URL of a blob may be signed, and so a secret.
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
