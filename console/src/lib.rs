//! A read-only web view of a cell: static pages, and the JSON under `/api` that they draw.
//!
//! Invariant: it is a plain client, so it shows what the store shows its credential and nothing else.

mod api;
mod assets;
mod cells;
mod failure;
mod server;
mod token;

use std::io;

use omega_core::Client;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::token::Token;

/// A running console. Dropping it stops it.
pub struct Console {
    url: String,
    _stop: DropGuard,
}

impl Console {
    /// Serves on `listener`, under a new token. It reads nothing of the cell until a page asks.
    pub fn start(client: Client, listener: TcpListener) -> io::Result<Console> {
        let (token, stop) = (Token::draw()?, CancellationToken::new());
        // A browser never sends a URL's fragment, so the token is in no proxy's log and no referrer.
        let url = format!("http://{}/#token={}", listener.local_addr()?, token.as_str());
        let serving = axum::serve(listener, server::router(client, token, stop.clone()));
        tokio::spawn(serving.with_graceful_shutdown(stop.clone().cancelled_owned()).into_future());
        Ok(Console { url, _stop: stop.drop_guard() })
    }

    /// Returns the URL to open in a browser, which includes the token.
    pub fn url(&self) -> &str {
        &self.url
    }
}
