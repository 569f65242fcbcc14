//! Why a pull failed, and what to do about it.

use std::time::Duration;
use std::{fmt, io};

use reqwest::StatusCode;

use crate::source::STALL_TIMEOUT;

/// The length limit of each part of a message that came from a user, a registry or a layer.
const MAX_QUOTED_CHARS: usize = 400;
const NEVER_PULL: &str = "ErrImageNeverPull";

/// Why an image could not be provided.
#[derive(Clone, Debug)]
pub struct PullError {
    /// The reason, which is `ErrImagePull`, `InvalidImageName` or `ErrImageNeverPull`.
    pub reason: &'static str,
    /// One short, printable line that ends with a remedy.
    pub message: String,
    /// Whether trying again later could help.
    pub may_pass: bool,
}

impl PullError {
    pub(crate) fn invalid_name(text: &str, why: &str) -> PullError {
        let message = format!(
            "\"{}\" is not an image's name: {why}; write [HOST/]NAME[:TAG][@sha256:DIGEST] or oci:/FOLDER:TAG",
            printable(text)
        );
        PullError { reason: "InvalidImageName", message, may_pass: false }
    }

    pub(crate) fn never(name: &str) -> PullError {
        let message =
            format!("{} is not on this node, and imagePullPolicy is Never; set it to IfNotPresent", printable(name));
        // Another pod may pull the image later.
        PullError { reason: NEVER_PULL, message, may_pass: true }
    }
}

impl fmt::Display for PullError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for PullError {}

/// Why a pull failed. The variants are the failures that have different remedies.
#[derive(Debug)]
pub enum Failure {
    Missing(String),
    Refused(String),
    Unreachable(String),
    Stalled,
    /// A connection ended before the answer did.
    Cut(String),
    /// The answer was 429.
    RateLimited {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// The answer was one of the other statuses that are worth a retry.
    Unavailable {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// The answer was a status that has no meaning of its own here.
    Status(StatusCode, String),
    /// The registry redirects the node to a place that it cannot use.
    Redirect(String),
    Tls(String),
    /// The node's settings for the registry are wrong.
    Settings(String),
    /// The bytes are not the ones that their digest promised.
    Corrupt(String),
    /// The bytes match their digest, but are not a usable image.
    Unusable(String),
    Disk(io::Error),
}

impl Failure {
    pub fn explain(&self, name: &str, logins_tried: usize) -> PullError {
        self.error("ErrImagePull", &format!("cannot pull {}", printable(name)), logins_tried)
    }

    /// Explains that the node has the image, but could not confirm that this pod may read it.
    pub fn explain_unconfirmed(&self, name: &str, logins_tried: usize, never_pulls: bool) -> PullError {
        let start =
            format!("{} is on this node, but its registry must confirm that this pod may use it", printable(name));
        self.error(if never_pulls { NEVER_PULL } else { "ErrImagePull" }, &start, logins_tried)
    }

    fn error(&self, reason: &'static str, start: &str, logins_tried: usize) -> PullError {
        let wait = match self {
            Failure::RateLimited { retry_after: Some(wait), .. } => {
                format!(", and it is not asked again for {} s", wait.as_secs_f64().ceil())
            }
            _ => String::new(),
        };
        let message = format!("{start}: {}{wait}; {}", printable(&self.cause()), self.remedy(logins_tried));
        PullError { reason, message, may_pass: !matches!(self, Failure::Unusable(_)) }
    }

    pub fn cause(&self) -> String {
        match self {
            Failure::Stalled => format!("the transfer stalled for {} s", STALL_TIMEOUT.as_secs()),
            Failure::Disk(error) if is_full(error) => format!("the node's disk is full: {error}"),
            Failure::Disk(error) => format!("the node cannot store it: {error}"),
            Failure::Missing(cause)
            | Failure::Refused(cause)
            | Failure::Unreachable(cause)
            | Failure::Cut(cause)
            | Failure::RateLimited { cause, .. }
            | Failure::Unavailable { cause, .. }
            | Failure::Status(_, cause)
            | Failure::Redirect(cause)
            | Failure::Tls(cause)
            | Failure::Settings(cause)
            | Failure::Corrupt(cause)
            | Failure::Unusable(cause) => cause.clone(),
        }
    }

    /// Appends `note` to the cause, if the failure is a server's.
    pub fn with_note(mut self, note: &str) -> Failure {
        if let Failure::Missing(cause)
        | Failure::Refused(cause)
        | Failure::Unreachable(cause)
        | Failure::Cut(cause)
        | Failure::RateLimited { cause, .. }
        | Failure::Unavailable { cause, .. }
        | Failure::Status(_, cause)
        | Failure::Redirect(cause)
        | Failure::Tls(cause) = &mut self
        {
            cause.push_str(note);
        }
        self
    }

    fn remedy(&self, logins_tried: usize) -> &'static str {
        match self {
            Failure::Missing(_) => "check the name and the tag, or push the image",
            Failure::Refused(_) if logins_tried == 0 => {
                "check the name, and if the image is private add a login for its registry to imagePullSecrets"
            }
            Failure::Refused(_) => "check the name, and the login in the pod's imagePullSecrets",
            Failure::Unreachable(_) | Failure::Stalled => {
                "check that the image's source works and this node can reach it"
            }
            Failure::Cut(_) => "check the registry, and any proxy or CDN between it and this node",
            Failure::RateLimited { .. } => {
                "wait, add a login with a higher limit to imagePullSecrets, or give the node a mirror"
            }
            Failure::Unavailable { .. } | Failure::Status(..) => {
                "check that the registry works, or give the node a mirror"
            }
            Failure::Redirect(_) => "ask the registry's operator to correct the redirect, or give the node a mirror",
            Failure::Tls(_) => {
                "check the registry's certificate, or set its `ca`, `client` or http:// `server` in the node's \
                 certs.d/HOST/hosts.toml"
            }
            Failure::Settings(_) => "correct that file on the node, which needs no restart",
            Failure::Corrupt(_) => "push the image again",
            Failure::Unusable(_) => "rebuild the image, or use another",
            Failure::Disk(error) if is_full(error) => "free space in the agent's data folder",
            Failure::Disk(_) => {
                "run the agent as root, with its data folder on a local file system such as ext4 or XFS"
            }
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Shortens untrusted text, and replaces its unprintable characters.
pub fn printable(text: &str) -> String {
    let shown = |c: char| if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() { c } else { '?' };
    let mut chars = text.chars();
    let start: String = chars.by_ref().take(MAX_QUOTED_CHARS).map(shown).collect();
    if chars.next().is_some() { start + "..." } else { start }
}

/// Runs work that blocks on a thread of its own, where it goes on to its end even if the caller is cancelled.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> impl Future<Output = Result<T, Failure>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|error| Err(Failure::Disk(io::Error::other(error)))) }
}
