//! The logins in pull secrets, and which images each is for.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
use crate::error::printable;
use crate::reference::{Reference, Remote, canonical_host, split_port};

/// A user and password for the images under a registry's host and path.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    /// The registry's host, which may have a `*` in any of its labels.
    host: String,
    path: String,
    user: String,
    password: String,
}

#[derive(Deserialize)]
struct Entry {
    username: Option<String>,
    password: Option<String>,
    /// `USER:PASSWORD` in base64, which wins over the other two.
    auth: Option<String>,
}

impl Login {
    /// Reads the logins in a Secret's `.dockerconfigjson` or `.dockercfg`. An error never quotes a password.
    pub fn read_all(json: &[u8]) -> Result<Vec<Login>, String> {
        const REMEDY: &str = r#"write {"auths": {"HOST": {"username": "...", "password": "..."}}}"#;
        // Serde's own messages are not used, because they quote the offending value.
        let mut file: Value = serde_json::from_slice(json)
            .map_err(|error| format!("it is not JSON at line {}, column {}; {REMEDY}", error.line(), error.column()))?;
        let entries = file.get_mut("auths").map(Value::take).unwrap_or(file);
        let entries: BTreeMap<String, Entry> =
            serde_json::from_value(entries).map_err(|_| format!("it is not a list of logins; {REMEDY}"))?;
        let mut logins = Vec::new();
        for (place, entry) in entries {
            let (user, password) = match entry.auth.filter(|auth| !auth.is_empty()) {
                Some(auth) => decode(&auth).ok_or_else(|| {
                    format!("the auth of \"{}\" is not USER:PASSWORD in base64; {REMEDY}", printable(&place))
                })?,
                None => (entry.username.unwrap_or_default(), entry.password.unwrap_or_default()),
            };
            // Docker leaves such an entry where a credential helper has the login.
            if !(user.is_empty() && password.is_empty()) {
                logins.push(Login::new(&place, user, password));
            }
        }
        Ok(logins)
    }

    fn new(place: &str, user: String, password: String) -> Login {
        let place = place.split_once("://").map_or(place, |(_, rest)| rest);
        let (host, path) = place.split_once('/').unwrap_or((place, ""));
        // `docker login` records the URL of the API, whose version is no part of an image's name.
        let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
        Login { host: canonical_host(host), path: path.into(), user, password }
    }

    /// Returns the logins to try for an image, the most specific first.
    pub(crate) fn matching(logins: &[Login], reference: &Reference) -> Vec<Login> {
        let Reference::Remote(remote) = reference else { return Vec::new() };
        let mut found: Vec<Login> = logins.iter().filter(|login| login.is_for(remote)).cloned().collect();
        found.sort_by(|a, b| (&b.host, &b.path).cmp(&(&a.host, &a.path)));
        found
    }

    fn is_for(&self, remote: &Remote) -> bool {
        let ((pattern, port), (host, its_port)) = (split_port(&self.host), split_port(&remote.host));
        port == its_port
            && pattern.split('.').count() == host.split('.').count()
            && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| glob(pattern, label))
            && remote.repository.starts_with(&self.path)
    }

    pub(crate) fn basic_authorization(&self) -> String {
        format!("Basic {}", STANDARD.encode(format!("{}:{}", self.user, self.password)))
    }
}

/// A hash of one login, or of having none, at one repository. The cache keeps these instead of passwords.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn new(remote: &Remote, login: Option<&Login>) -> Fingerprint {
        let secret = login.map(Login::basic_authorization).unwrap_or_default();
        Fingerprint(Digest::of(format!("{}/{} {secret}", remote.host, remote.repository).as_bytes()).hex().into())
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Login { host, path, user, .. } = self;
        f.debug_struct("Login").field("host", host).field("path", path).field("user", user).finish_non_exhaustive()
    }
}

fn decode(auth: &str) -> Option<(String, String)> {
    let auth: String = auth.split_whitespace().collect();
    let text = String::from_utf8(STANDARD_NO_PAD.decode(auth.trim_end_matches('=')).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(text) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else { return false };
    middle.split('*').try_fold(text, |text, piece| text.split_once(piece).map(|(_, after)| after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is a unit test, because a test from outside would have to send the login to these hosts.
    #[test]
    fn a_login_is_for_the_images_that_kubernetes_gives_it() {
        for (place, image, expected) in [
            ("https://index.docker.io/v1/", "nginx", true),
            ("docker.io", "team/app:1", true),
            ("docker.io", "registry.example/app", false),
            ("https://Registry.example/v2/", "registry.example/app", true),
            ("registry.example", "registry.example:5000/app", false),
            ("registry.example:5000", "registry.example:5000/app", true),
            ("registry.example", "registry.example.test/app", false),
            ("registry.example/team", "registry.example/team/app", true),
            ("registry.example/team", "registry.example/other/app", false),
            ("*.example", "eu.example/app", true),
            ("*.example", "a.eu.example/app", false),
            ("a*b*c.example", "a1b2c.example/app", true),
            ("a*b*c.example", "a1c.example/app", false),
            ("[::1]:5000", "[::1]:5000/app", true),
            ("*", "oci:/images:1", false),
        ] {
            let logins = [Login::new(place, "user".into(), "password".into())];
            let found = Login::matching(&logins, &Reference::parse(image).unwrap());
            assert_eq!(!found.is_empty(), expected, "{place} for {image}");
        }
    }
}
