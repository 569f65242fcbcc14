//! The pulling half of the OCI distribution protocol.

mod challenge;
mod clients;
mod download;
mod retry;
mod session;

use std::sync::OnceLock;

pub use download::Download;
use reqwest::{Method, Response};

use self::clients::Clients;
use self::retry::RateLimits;
use self::session::{Session, origin};
use crate::Login;
use crate::digest::Digest;
use crate::error::{Failure, printable};
use crate::hosts::Endpoint;
use crate::reference::{LATEST, Remote};
use crate::source::ContentKind;

const DIGEST_HEADER: &str = "docker-content-digest";

/// What all of a node's pulls share.
#[derive(Default)]
pub struct Network {
    clients: Clients,
    limits: RateLimits,
}

/// One repository, visited with one login or none, through its mirrors and then its registry.
pub struct Registry<'a> {
    remote: &'a Remote,
    servers: Vec<Server<'a>>,
}

struct Server<'a> {
    session: Session<'a>,
    /// Why this mirror is skipped for the rest of the pull.
    failure: OnceLock<String>,
}

struct Request {
    method: Method,
    content_kind: ContentKind,
    /// A tag or a digest.
    name: String,
    /// The first byte that is wanted.
    offset: u64,
}

impl Request {
    fn is_by_tag(&self) -> bool {
        Digest::parse(&self.name).is_none()
    }
}

impl<'a> Registry<'a> {
    pub fn new(network: &'a Network, endpoints: &'a [Endpoint], remote: &'a Remote, login: Option<&'a Login>) -> Self {
        let server =
            |endpoint| Server { session: Session::new(network, endpoint, remote, login), failure: OnceLock::new() };
        Registry { remote, servers: endpoints.iter().map(server).collect() }
    }

    /// Asks for the digest of `wanted`, or else of the tag, with a HEAD request, which rate limits do not count.
    /// Returns `None` if only a GET can tell.
    pub async fn resolve(&self, wanted: Option<&Digest>) -> Result<Option<Digest>, Failure> {
        match self.send(&self.top(Method::HEAD, wanted)).await {
            Ok(response) => {
                // A 200 without a digest proves nothing: it may come from a sign-in page that the registry redirects
                // to.
                let stated = response.headers().get(DIGEST_HEADER).and_then(|it| Digest::parse(it.to_str().ok()?));
                Ok(stated.filter(|stated| wanted.is_none_or(|wanted| wanted == stated)))
            }
            // Some registries have no HEAD, and some redirect to a URL that is signed for GET alone.
            Err(Failure::Status(..) | Failure::Redirect(_)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Gets the manifest or index `wanted`, or else the tag's.
    pub async fn get_top(&self, wanted: Option<&Digest>) -> Result<Download<'_>, Failure> {
        Download::start(self, self.top(Method::GET, wanted), None).await
    }

    pub async fn get(
        &self,
        content_kind: ContentKind,
        digest: &Digest,
        size: Option<u64>,
    ) -> Result<Download<'_>, Failure> {
        Download::start(self, Request { method: Method::GET, content_kind, name: digest.to_string(), offset: 0 }, size)
            .await
    }

    fn top(&self, method: Method, wanted: Option<&Digest>) -> Request {
        let name = wanted.map(Digest::to_string).or(self.remote.tag.clone()).unwrap_or(LATEST.into());
        Request { method, content_kind: ContentKind::Manifests, name, offset: 0 }
    }

    /// Tries each server in order, and returns the first success. Only the last server is retried, and its failure is
    /// the one that is reported.
    async fn send(&self, request: &Request) -> Result<Response, Failure> {
        let is_able = |server: &&Server| {
            let endpoint = server.session.endpoint;
            if request.is_by_tag() { endpoint.resolves_tags } else { endpoint.serves_content }
        };
        let able = Vec::from_iter(self.servers.iter().filter(is_able));
        let Some((last, mirrors)) = able.split_last() else {
            let (host, needed) = (&self.remote.host, if request.is_by_tag() { "resolve" } else { "pull" });
            return Err(Failure::Settings(format!("no host in the hosts.toml of {host} has the capability {needed}")));
        };
        let mut notes = String::new();
        for mirror in mirrors {
            let note = match mirror.failure.get() {
                Some(note) => note.clone(),
                None => match mirror.session.request(request, false).await {
                    Ok(response) => return Ok(response),
                    Err(failure) => mirror.note(&failure),
                },
            };
            notes += &format!(" ({note})");
        }
        last.session.request(request, true).await.map_err(|failure| failure.with_note(&notes))
    }
}

impl Server<'_> {
    /// Describes a mirror's failure. A mirror that lacks one part may still have the others, but after any other
    /// failure it is not asked again.
    fn note(&self, failure: &Failure) -> String {
        let note = format!("the mirror {} failed first: {}", origin(&self.session.endpoint.api), failure.cause());
        if !matches!(failure, Failure::Missing(_) | Failure::Status(..)) && self.failure.set(note.clone()).is_ok() {
            tracing::warn!("{}", printable(&note));
        }
        note
    }
}
