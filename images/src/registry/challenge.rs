//! What a 401 asks for, and what a token service answers.

use http_auth::ChallengeParser;
use reqwest::Url;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use serde_json::Value;

#[derive(Clone, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer(Bearer),
}

#[derive(Clone, PartialEq)]
pub struct Bearer {
    realm: String,
    service: Option<String>,
    /// The scopes, separated by spaces.
    scopes: String,
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Option<Challenge> {
        let headers = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
        let offered: Vec<_> = headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok)).collect();
        let find = |scheme: &str| offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = find("Bearer") else { return find("Basic").map(|_| Challenge::Basic) };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        let scopes = parameter("scope").unwrap_or_default();
        Some(Challenge::Bearer(Bearer { realm: parameter("realm")?, service: parameter("service"), scopes }))
    }
}

impl Bearer {
    /// Returns where to get a token for the scopes that were named, and for pulling from `repository`.
    pub fn token_url(&self, repository: &str) -> Option<Url> {
        let usual = format!("repository:{repository}:pull");
        let scopes = self.scopes.split_whitespace().filter(|&scope| scope != usual).chain([usual.as_str()]);
        let mut url = Url::parse(&self.realm).ok()?;
        url.query_pairs_mut()
            .extend_pairs(scopes.map(|scope| ("scope", scope)))
            .extend_pairs(self.service.iter().map(|service| ("service", service)));
        Some(url)
    }
}

/// Returns the `Authorization` header for a token service's answer.
pub fn bearer_authorization(json: &[u8]) -> Option<String> {
    let reply: Value = serde_json::from_slice(json).ok()?;
    let token = ["token", "access_token"].iter().find_map(|key| reply[key].as_str().filter(|it| !it.is_empty()))?;
    Some(format!("Bearer {token}"))
}
