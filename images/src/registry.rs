//! The pulling half of the OCI distribution protocol.
//!
//! Invariant: a login or token goes only to the registry and to the token service that the registry names, and nothing
//! goes over plain HTTP unless both the registry and the other end are on loopback.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use http_auth::ChallengeParser;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::Login;
use crate::documents::MAX_DOCUMENT_BYTES;
use crate::error::{Failure, blocking};
use crate::reference::{DOCKER_HUB, LATEST, Remote};
use crate::source::{Body, Shelf};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 10;
const MAX_COMPLAINT_BYTES: u64 = 16 << 10;

/// Made on first use, since each reads the machine's CA certificates.
#[derive(Default)]
pub struct Clients {
    loopback: OnceCell<Client>,
    outside: OnceCell<Client>,
}

impl Clients {
    async fn reaching(&self, url: &Url) -> Result<&Client, Failure> {
        let loopback = is_loopback(url);
        let make = move || {
            let builder = Client::builder()
                .user_agent(concat!("omega/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(redirect::Policy::none());
            // Loopback needs neither a proxy nor certificates, and has to work on a machine that has none.
            let builder = if loopback { builder.no_proxy().tls_certs_only([]) } else { builder };
            builder.build().map_err(broken)
        };
        let cell = if loopback { &self.loopback } else { &self.outside };
        cell.get_or_try_init(|| blocking(make)).await
    }
}

/// One repository, visited with one login or none.
pub struct Registry<'a> {
    pub remote: &'a Remote,
    clients: &'a Clients,
    login: Option<&'a Login>,
    authorization: Mutex<Option<HeaderValue>>,
    origin: Url,
}

impl<'a> Registry<'a> {
    pub fn new(clients: &'a Clients, remote: &'a Remote, login: Option<&'a Login>) -> Result<Registry<'a>, Failure> {
        let host = if remote.host == DOCKER_HUB { "registry-1.docker.io" } else { &remote.host };
        let url = |scheme: &str| {
            Url::parse(&format!("{scheme}://{host}")).map_err(|error| Failure::Missing(format!("{host}: {error}")))
        };
        let origin = url(if is_loopback(&url("https")?) { "http" } else { "https" })?;
        Ok(Registry { remote, clients, login, authorization: Mutex::default(), origin })
    }

    pub async fn top(&self) -> Result<Body, Failure> {
        let digest = self.remote.digest.as_ref().map(ToString::to_string);
        self.get(Shelf::Manifests, digest.as_deref().or(self.remote.tag.as_deref()).unwrap_or(LATEST)).await
    }

    pub async fn get(&self, shelf: Shelf, name: &str) -> Result<Body, Failure> {
        let (folder, accept, what) = match shelf {
            Shelf::Manifests => ("manifests", MANIFEST_TYPES, "the image".to_owned()),
            Shelf::Blobs => ("blobs", "*/*", format!("its part {name}")),
        };
        let mut url = self.origin.clone();
        url.set_path(&format!("/v2/{}/{folder}/{name}", self.remote.repository));
        let authorization = self.authorization.lock().clone();
        let mut response = self.send(&url, accept, authorization).await?;
        // A token can run out in the middle of a pull, so any request may be challenged.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.origin.origin()
            && let Some(challenge) = Challenge::of(&response)
            && let Some(authorization) = self.answer(challenge).await?
        {
            *self.authorization.lock() = Some(authorization.clone());
            response = self.send(&url, accept, Some(authorization)).await?;
        }
        accepted(response, &what).await
    }

    async fn answer(&self, challenge: Challenge) -> Result<Option<HeaderValue>, Failure> {
        let basic = self.login.and_then(|login| secret(&login.basic_authorization()));
        let Challenge::Bearer { realm, service } = challenge else { return Ok(basic) };
        let odd = |what: &str| Failure::Unreachable(format!("the registry's token service {what}"));
        let mut url = Url::parse(&realm).map_err(|_| odd("has no valid URL"))?;
        url.query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.remote.repository))
            .extend_pairs(service.map(|service| ("service", service)));
        let response = self.send(&url, "application/json", basic).await?;
        let json = accepted(response, "the token service").await?.whole(MAX_DOCUMENT_BYTES).await?;
        let reply: Value = serde_json::from_slice(&json).unwrap_or_default();
        let token = ["token", "access_token"].iter().find_map(|key| reply[key].as_str().filter(|it| !it.is_empty()));
        token.and_then(|token| secret(&format!("Bearer {token}"))).map(Some).ok_or_else(|| odd("gave no token"))
    }

    /// Follows redirects by hand, to hold every step to the invariant.
    async fn send(&self, first: &Url, accept: &str, authorization: Option<HeaderValue>) -> Result<Response, Failure> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            if !may_follow(&self.origin, &url) {
                let place = url.origin().ascii_serialization();
                return Err(Failure::Unreachable(format!("the registry points to {place}, which is not HTTPS")));
            }
            let mut request = self.clients.reaching(&url).await?.get(url.clone()).header(ACCEPT, accept);
            if let Some(authorization) = authorization.as_ref().filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, authorization.clone());
            }
            let response = request.send().await.map_err(broken)?;
            let next = response.headers().get(LOCATION).and_then(|place| url.join(place.to_str().ok()?).ok());
            match next {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err(Failure::Unreachable(format!("the registry redirects more than {MAX_REDIRECTS} times")))
    }
}

enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

impl Challenge {
    fn of(response: &Response) -> Option<Challenge> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
        let offered: Vec<_> = headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok)).collect();
        let find = |scheme: &str| offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = find("Bearer") else { return find("Basic").map(|_| Challenge::Basic) };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        Some(Challenge::Bearer { realm: parameter("realm")?, service: parameter("service") })
    }
}

async fn accepted(response: Response, what: &str) -> Result<Body, Failure> {
    let status = response.status();
    let body = Body::Http(Box::new(response));
    if status == StatusCode::OK {
        return Ok(body);
    }
    // Only a registry's own form of error is quoted: a pod's author must not read other services through this.
    let reply: Value =
        serde_json::from_slice(&body.whole(MAX_COMPLAINT_BYTES).await.unwrap_or_default()).unwrap_or_default();
    let answer = match reply["errors"][0]["message"].as_str() {
        Some(message) => format!("{status}: {message}"),
        None => status.to_string(),
    };
    Err(match status {
        StatusCode::NOT_FOUND => Failure::Missing(format!("{what} was not found in the registry ({answer})")),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Failure::Refused(format!("the registry refused access ({answer})"))
        }
        _ => Failure::Unreachable(format!("the registry answered {answer}")),
    })
}

pub fn broken(error: reqwest::Error) -> Failure {
    // The URL of a blob may be signed, and so a secret.
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    Failure::Unreachable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn may_follow(registry: &Url, url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(registry) && is_loopback(url))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference::Reference;

    /// Here, because a test from outside would have to leave loopback if it failed.
    #[test]
    fn plain_http_stays_on_loopback() {
        let clients = Clients::default();
        for (image, origin, next, followed) in [
            ("nginx", "https://registry-1.docker.io/", "https://cdn.example/blob", true),
            ("nginx", "https://registry-1.docker.io/", "http://cdn.example/blob", false),
            ("registry.example:5000/a", "https://registry.example:5000/", "http://127.0.0.1/", false),
            ("localhost.example/a", "https://localhost.example/", "ftp://cdn.example/", false),
            ("localhost:443/a", "http://localhost:443/", "http://[::1]:5001/token", true),
            ("127.0.0.1:5000/a", "http://127.0.0.1:5000/", "http://cdn.example/token", false),
        ] {
            let Ok(Reference::Remote(remote)) = Reference::parse(image) else { panic!("{image}") };
            let registry = Registry::new(&clients, &remote, None).unwrap();
            assert_eq!(registry.origin.as_str(), origin);
            assert_eq!(may_follow(&registry.origin, &Url::parse(next).unwrap()), followed, "{image} to {next}");
        }
    }
}
