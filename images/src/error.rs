//! Why a pull failed, and what to do about it.

use std::{fmt, io};

/// Of each part of a message that came from a user, a registry or a layer.
const MAX_QUOTED_CHARS: usize = 400;

/// Why there is no image.
#[derive(Clone, Debug)]
pub struct PullError {
    /// `ErrImagePull`, `InvalidImageName` or `ErrImageNeverPull`.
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
        // Another pod may pull it.
        PullError { reason: "ErrImageNeverPull", message, may_pass: true }
    }
}

impl fmt::Display for PullError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for PullError {}

/// The kinds of trouble that have different remedies.
#[derive(Debug)]
pub enum Failure {
    Missing(String),
    Refused(String),
    Unreachable(String),
    /// The bytes are not the ones that their digest promised.
    Corrupt(String),
    /// The bytes are as promised, and no good.
    Unusable(String),
    Disk(io::Error),
}

impl Failure {
    pub fn explain(self, name: &str, logins_tried: usize) -> PullError {
        use io::ErrorKind::{QuotaExceeded, StorageFull};

        let may_pass = !matches!(self, Failure::Unusable(_));
        let (cause, remedy) = match self {
            Failure::Missing(cause) => (cause, "check the name and the tag, or push the image"),
            Failure::Refused(cause) if logins_tried == 0 => {
                (cause, "check the name, and if the image is private add a login for its registry to imagePullSecrets")
            }
            Failure::Refused(cause) => (cause, "check the name, and the login in the pod's imagePullSecrets"),
            Failure::Unreachable(cause) => (cause, "check that the image's source works and this node can reach it"),
            Failure::Corrupt(cause) => (cause, "push the image again"),
            Failure::Unusable(cause) => (cause, "rebuild the image, or use another"),
            Failure::Disk(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => {
                (format!("the node's disk is full: {error}"), "free space in the agent's data folder")
            }
            Failure::Disk(error) => (
                format!("the node cannot store it: {error}"),
                "run the agent as root, with its data folder on a local file system such as ext4 or XFS",
            ),
        };
        let message = format!("cannot pull {}: {}; {remedy}", printable(name), printable(&cause));
        PullError { reason: "ErrImagePull", message, may_pass }
    }
}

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
