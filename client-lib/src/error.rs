//! What can go wrong between a client and its store.

use std::path::PathBuf;

use omega_cell::{Invalid, Refusal};
use tonic::{Code, Status};

/// A result whose error is an [`Error`].
///
/// ```
/// use omega_client::{Result, parse_quantity};
///
/// fn half_a_core() -> Result<u64> {
///     Ok(parse_quantity("cpu", "0.5")?)
/// }
/// assert_eq!(half_a_core().unwrap(), 500);
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each of these prints as one line that names the cause and, where there is one, the remedy.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Error, Group, Uid};
///
/// let error = Error::from(TestCell::new().commit(Group::new().delete(Uid(7))).unwrap_err());
/// assert!(matches!(error, Error::Refused(_)) && !error.is_transient());
/// ```
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no configuration file, so no cell is known.
    #[error("no cell found: {} does not exist; start one with `omega up`, or name its admin.conf with --config or OMEGA_CONFIG", .0.display())]
    NoConfig(PathBuf),
    /// The configuration file cannot be used.
    #[error("cannot use {}: {problem}; name the admin.conf that `omega up` wrote", path.display())]
    #[non_exhaustive]
    BadConfig {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The store does not answer. Nothing was written.
    #[error("cannot reach the store at {address}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// Where it was expected.
        address: String,
        /// What happened instead, and what to try.
        cause: String,
    },
    /// A transaction was sent and its verdicts are lost. It may or may not have been committed.
    #[error("the transaction may or may not have been committed: {0}; see `omega txn list`")]
    OutcomeUnknown(String),
    /// The store turned the request away without judging it.
    #[error("{0}")]
    Rejected(String),
    /// The request is past a limit or malformed, and was not sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The cell refused the group.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The revision is not in the journal. The text names those that are.
    #[error("{0}")]
    OutOfRange(String),
    /// The store's answer makes no sense to this release.
    #[error("cannot read the store's answer: {0}; this program may be older than the store")]
    Protocol(String),
    /// The operating system refused something that the library needs, such as a thread.
    #[error("{0}")]
    System(String),
}

/// The same line as `Display`, because that is what a `main` that returns an error prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

#[doc(hidden)]
impl From<omega_wire::Malformed> for Error {
    fn from(malformed: omega_wire::Malformed) -> Error {
        Error::Protocol(malformed.to_string())
    }
}

impl Error {
    pub(crate) fn from_status(address: &str, status: &Status) -> Error {
        match status.code() {
            Code::OutOfRange => Error::OutOfRange(status.message().into()),
            Code::InvalidArgument
            | Code::NotFound
            | Code::FailedPrecondition
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented
            | Code::DataLoss => Error::Rejected(status.message().into()),
            _ => Error::unreachable(address, status),
        }
    }

    pub(crate) fn unreachable(address: &str, status: &Status) -> Error {
        let root = omega_wire::root_cause(status);
        let cause = if root.contains("refused") {
            "nothing listens there; start it with `omega up`".into()
        } else if root.contains("CertificateExpired") {
            "your certificate has expired; ask an admin to run `omega credential renew`".into()
        } else if root.contains("certificate") || root.contains("alert") {
            format!("{root}; it may be another cell's, so check --config or OMEGA_CONFIG")
        } else {
            root
        };
        Error::Unreachable { address: address.into(), cause }
    }

    /// Whether the same request could succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Error::Unreachable { .. } | Error::OutcomeUnknown(_))
    }
}
