//! Parses the names of images. `oci-spec` would do so with a regular expression that compiles to megabytes, which an
//! agent would keep in memory for good.

use std::net::Ipv6Addr;
use std::path::PathBuf;

use crate::PullPolicy;
use crate::digest::Digest;

pub const DOCKER_HUB: &str = "docker.io";
pub const LATEST: &str = "latest";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

#[derive(Clone, Debug)]
pub enum Reference {
    Remote(Remote),
    Layout { folder: PathBuf, tag: String },
}

#[derive(Clone, Debug)]
pub struct Remote {
    /// The registry's host, with its port if it has one.
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    /// The digest, which takes precedence over the tag.
    pub digest: Option<Digest>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Reference, String> {
        match text.strip_prefix("oci:") {
            Some(rest) if rest.starts_with('/') => {
                let (folder, tag) = rest.rsplit_once(':').ok_or("it has no tag")?;
                Ok(Reference::Layout { folder: folder.into(), tag: checked_tag(tag)? })
            }
            // `oci:5000/app` names a registry.
            Some(_) => Remote::parse(text).map(Reference::Remote).or(Err("the folder is not absolute".into())),
            None => Remote::parse(text).map(Reference::Remote),
        }
    }

    pub fn default_policy(&self) -> PullPolicy {
        let moves = match self {
            Reference::Remote(Remote { tag: None, digest, .. }) => digest.is_none(),
            Reference::Remote(Remote { tag: Some(tag), .. }) | Reference::Layout { tag, .. } => tag == LATEST,
        };
        if moves { PullPolicy::Always } else { PullPolicy::IfNotPresent }
    }

    /// Returns the canonical name, which is the same for every way of writing the reference.
    pub fn name(&self) -> String {
        match self {
            Reference::Remote(remote @ Remote { digest: Some(digest), .. }) => remote.name_at(digest),
            Reference::Remote(Remote { host, repository, tag, .. }) => {
                format!("{host}/{repository}:{}", tag.as_deref().unwrap_or(LATEST))
            }
            Reference::Layout { folder, tag } => format!("oci:{}:{tag}", folder.display()),
        }
    }

    /// Returns the name of the image with this digest in the same repository. A layout has no such names.
    pub fn name_at(&self, digest: &Digest) -> Option<String> {
        match self {
            Reference::Remote(remote) => Some(remote.name_at(digest)),
            Reference::Layout { .. } => None,
        }
    }
}

impl Remote {
    fn parse(text: &str) -> Result<Remote, String> {
        let (text, digest) = match text.split_once('@') {
            Some((text, digest)) => {
                (text, Some(Digest::parse(digest).ok_or("the digest is not sha256: and 64 lower-case hex digits")?))
            }
            None => (text, None),
        };
        let (name, tag) = match text.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(checked_tag(tag)?)),
            _ => (text, None),
        };
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("it is longer than {MAX_NAME_BYTES} bytes"));
        }
        let (host, repository) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (canonical_host(host), rest),
            _ => (DOCKER_HUB.to_owned(), name),
        };
        if !is_host(&host) {
            return Err("the registry is not a host name or address with an optional port".into());
        }
        if !repository.split('/').all(is_repository_part) {
            return Err("the name is not lower-case letters and digits joined by '.', '_', '-' or '/'".into());
        }
        let library = if host == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        Ok(Remote { repository: format!("{library}{repository}"), host, tag, digest })
    }

    fn name_at(&self, digest: &Digest) -> String {
        format!("{}/{}@{digest}", self.host, self.repository)
    }
}

pub fn canonical_host(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    if matches!(host.as_str(), "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB.into() } else { host }
}

pub fn split_port(host: &str) -> (&str, Option<&str>) {
    match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, Some(port)),
        _ => (host, None),
    }
}

fn is_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => name.split('.').all(is_label),
    };
    is_name && port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
}

fn is_repository_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |joint: &str| matches!(joint, "." | "_" | "__") || joint.chars().all(|c| c == '-');
    part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(joins)
}

fn checked_tag(tag: &str) -> Result<String, String> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if tag.len() <= MAX_TAG_BYTES && tag.starts_with(word) && tag.chars().all(|c| word(c) || c == '.' || c == '-') {
        return Ok(tag.into());
    }
    Err(format!("the tag is not 1 to {MAX_TAG_BYTES} letters, digits and '_', with '.' or '-' after the first"))
}
