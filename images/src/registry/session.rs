//! Requests to one endpoint, with their redirects, challenges and retries.
//!
//! Invariant: a login goes only to the registry and to the token service that the registry itself names, and a token
//! only to the origin that asked for it. Plain HTTP is used only on loopback, or with a host that is configured for it.

use std::collections::HashMap;
use std::time::SystemTime;

use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode, Url};
use serde_json::Value;

use super::challenge::{Challenge, bearer_authorization};
use super::clients::{describe, unanswered};
use super::retry::{self, LimitKey};
use super::{Network, Request};
use crate::Login;
use crate::documents::MAX_DOCUMENT_BYTES;
use crate::error::Failure;
use crate::hosts::{Endpoint, is_loopback};
use crate::reference::Remote;
use crate::source::{ContentKind, with_stall_timeout};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const MAX_REDIRECTS: usize = 10;
const MAX_CHALLENGES: usize = 5;
const MAX_ERROR_BODY_BYTES: u64 = 16 << 10;

pub struct Session<'a> {
    pub endpoint: &'a Endpoint,
    network: &'a Network,
    remote: &'a Remote,
    login: Option<&'a Login>,
    /// The endpoint's API root, or its TLS fallback once that has answered.
    api: Mutex<Url>,
    /// The `Authorization` header for each origin.
    authorizations: Mutex<HashMap<String, HeaderValue>>,
}

impl<'a> Session<'a> {
    pub fn new(network: &'a Network, endpoint: &'a Endpoint, remote: &'a Remote, login: Option<&'a Login>) -> Self {
        let login = login.filter(|_| endpoint.is_registry);
        Session {
            endpoint,
            network,
            remote,
            login,
            api: Mutex::new(endpoint.api.clone()),
            authorizations: Mutex::default(),
        }
    }

    /// Sends a request, with retries if `may_retry`, and returns the response if it is a success.
    pub async fn request(&self, request: &Request, may_retry: bool) -> Result<Response, Failure> {
        let key =
            LimitKey { server: origin(&self.endpoint.api), login: self.login.cloned(), method: request.method.clone() };
        let limits = &self.network.limits;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let outcome = match limits.check(&key) {
                Ok(()) => self.attempt(request).await.inspect_err(|failure| limits.record(&key, failure)),
                Err(failure) => Err(failure),
            };
            match outcome.as_ref().err().and_then(|failure| retry::delay(failure, attempts)) {
                Some(delay) if may_retry => tokio::time::sleep(delay).await,
                _ => return outcome,
            }
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Response, Failure> {
        let api = self.api.lock().clone();
        let outcome = with_stall_timeout(self.authorized(&api, request)).await;
        // A TLS server meets plain HTTP with a 400 or an alert. Without a port in the name, nothing may listen at all.
        let may_want_tls = matches!(
            outcome,
            Err(Failure::Cut(_) | Failure::Unreachable(_) | Failure::Status(StatusCode::BAD_REQUEST, _))
        );
        let Some(fallback) = self.endpoint.tls_fallback.as_ref().filter(|fallback| may_want_tls && **fallback != api)
        else {
            return outcome;
        };
        match with_stall_timeout(self.authorized(fallback, request)).await {
            Err(Failure::Cut(_) | Failure::Unreachable(_) | Failure::Tls(_) | Failure::Stalled) => outcome,
            answered => {
                *self.api.lock() = fallback.clone();
                answered
            }
        }
    }

    /// Sends a request, and starts over after answering each new challenge. Any request may get a challenge, since a
    /// token can expire during a pull.
    async fn authorized(&self, api: &Url, request: &Request) -> Result<Response, Failure> {
        let (url, headers) = self.prepare(api, request);
        let headers_for = |url: &Url| {
            let mut headers = headers.clone();
            if url.origin() == api.origin() {
                headers.extend(self.endpoint.headers.clone());
            }
            if let Some(authorization) = self.authorizations.lock().get(&origin(url)) {
                headers.insert(AUTHORIZATION, authorization.clone());
            }
            headers
        };
        let mut answered = Vec::new();
        loop {
            let response = self.follow(api, &request.method, &url, &headers_for).await?;
            let server = origin(response.url());
            let is_redirected = server != origin(api);
            if response.status() == StatusCode::UNAUTHORIZED
                && answered.len() < MAX_CHALLENGES
                && let Some(challenge) = Challenge::of(response.headers())
                && !answered.contains(&(server.clone(), challenge.clone()))
            {
                let answer = self.answer(api, &challenge, self.login.filter(|_| !is_redirected)).await;
                if let Some(authorization) = answer.map_err(|failure| self.attribute(failure, api, &server))? {
                    self.authorizations.lock().insert(server.clone(), authorization);
                    answered.push((server, challenge));
                    continue;
                }
            }
            let what = match request.content_kind {
                ContentKind::Manifests => "the image".to_owned(),
                ContentKind::Blobs => format!("its part {}", request.name),
            };
            return accepted(response, &what).await.map_err(|failure| self.attribute(failure, api, &server));
        }
    }

    fn prepare(&self, api: &Url, request: &Request) -> (Url, HeaderMap) {
        let (folder, accept) = match request.content_kind {
            ContentKind::Manifests => ("manifests", MANIFEST_TYPES),
            ContentKind::Blobs => ("blobs", "*/*"),
        };
        let mut url = api.clone();
        let root = api.path().trim_end_matches('/');
        url.set_path(&format!("{root}/{}/{folder}/{}", self.remote.repository, request.name));
        if !self.endpoint.is_registry {
            // A mirror of several registries learns from this which one is meant.
            url.query_pairs_mut().append_pair("ns", &self.remote.host);
        }
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
        if request.offset > 0 {
            headers.insert(RANGE, format!("bytes={}-", request.offset).parse().expect("a valid header"));
        }
        (url, headers)
    }

    /// Rewords a refusal by a server that was not given the pod's login, since changing that login would not help.
    fn attribute(&self, failure: Failure, api: &Url, server: &str) -> Failure {
        match failure {
            Failure::Refused(cause) if server != origin(api) => {
                Failure::Redirect(format!("{cause} after a redirect to {server}, where logins are never sent"))
            }
            Failure::Refused(cause) if !self.endpoint.is_registry => {
                Failure::Refused(format!("{cause} at the mirror {server}, which gets only the headers in hosts.toml"))
            }
            other => other,
        }
    }

    /// Returns the `Authorization` header that a challenge asks for, if there is one to give.
    async fn answer(
        &self,
        api: &Url,
        challenge: &Challenge,
        login: Option<&Login>,
    ) -> Result<Option<HeaderValue>, Failure> {
        let basic = login.and_then(|login| secret(&login.basic_authorization()));
        let Challenge::Bearer(bearer) = challenge else { return Ok(basic) };
        let odd = |what: &str| Failure::Unreachable(format!("the registry's token service {what}"));
        let service = bearer.token_url(&self.remote.repository).ok_or_else(|| odd("has no valid URL"))?;
        let headers_for = |url: &Url| {
            let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
            headers.extend(basic.clone().filter(|_| url.origin() == service.origin()).map(|it| (AUTHORIZATION, it)));
            headers
        };
        let response = self.follow(api, &Method::GET, &service, &headers_for).await?;
        let json = first_bytes(accepted(response, "the token service").await?, MAX_DOCUMENT_BYTES).await?;
        bearer_authorization(&json).and_then(|it| secret(&it)).map(Some).ok_or_else(|| odd("gave no token"))
    }

    /// Follows redirects itself, so that the module's invariant is checked at every step.
    async fn follow(
        &self,
        api: &Url,
        method: &Method,
        first: &Url,
        headers_for: &(dyn Fn(&Url) -> HeaderMap + Sync),
    ) -> Result<Response, Failure> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            if !may_follow(api, &url) {
                return Err(Failure::Redirect(format!("the registry points to {}, which is not HTTPS", origin(&url))));
            }
            let tls = &self.endpoint.tls;
            let tls = if url.host_str() == api.host_str() { tls.clone() } else { tls.for_other_hosts() };
            let client = self.network.clients.reaching(&url, tls).await?;
            let request = client.request(method.clone(), url.clone()).headers(headers_for(&url));
            let response = request.send().await.map_err(|error| unanswered(&url, error))?;
            let next = response.headers().get(LOCATION).and_then(|place| url.join(place.to_str().ok()?).ok());
            match next {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err(Failure::Redirect(format!("the registry redirects more than {MAX_REDIRECTS} times")))
    }
}

async fn accepted(response: Response, what: &str) -> Result<Response, Failure> {
    let status = response.status();
    if matches!(status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
        return Ok(response);
    }
    let server = origin(response.url());
    let retry_after = retry::retry_after(response.headers(), SystemTime::now());
    // Only a registry's own form of error is quoted: a pod's author must not read other services through this.
    let body = first_bytes(response, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let answer = match reply["errors"][0]["message"].as_str() {
        Some(message) => format!("{status}: {message}"),
        None => status.to_string(),
    };
    Err(match status.as_u16() {
        404 => Failure::Missing(format!("{what} was not found in the registry ({answer})")),
        401 | 403 => Failure::Refused(format!("the registry refused access ({answer})")),
        429 => Failure::RateLimited { cause: format!("the rate limit of {server} is reached ({answer})"), retry_after },
        408 | 500 | 502..=504 => Failure::Unavailable { cause: format!("{server} answered {answer}"), retry_after },
        _ => Failure::Status(status, format!("{server} answered {answer}")),
    })
}

/// Reads a small body, and stops once it has `max_bytes`.
async fn first_bytes(mut response: Response, max_bytes: u64) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < max_bytes {
        let chunk =
            response.chunk().await.map_err(|error| Failure::Cut(format!("an answer was cut: {}", describe(error))));
        let Some(chunk) = chunk? else { break };
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn may_follow(api: &Url, url: &Url) -> bool {
    let is_plain_host = api.scheme() == "http" && api.host_str() == url.host_str();
    url.scheme() == "https" || (url.scheme() == "http" && (is_plain_host || (is_loopback(api) && is_loopback(url))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is a unit test, because a test from outside would have to leave loopback if it failed.
    #[test]
    fn plain_http_stays_on_loopback_or_on_the_host_configured_for_it() {
        for (api, next, followed) in [
            ("https://registry.example/", "https://cdn.example/blob", true),
            ("https://registry.example/", "http://cdn.example/blob", false),
            ("https://registry.example/", "http://registry.example/blob", false),
            ("https://registry.example:5000/", "http://127.0.0.1/", false),
            ("https://localhost.example/", "ftp://cdn.example/", false),
            ("http://registry.example:5000/", "http://registry.example:5001/token", true),
            ("http://registry.example:5000/", "http://cdn.example/blob", false),
            ("http://localhost:443/", "http://[::1]:5001/token", true),
            ("http://127.0.0.1:5000/", "http://cdn.example/token", false),
        ] {
            let (api, next) = (Url::parse(api).unwrap(), Url::parse(next).unwrap());
            assert_eq!(may_follow(&api, &next), followed, "{api} to {next}");
        }
    }
}
