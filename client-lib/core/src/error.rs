//! What can go wrong between a client and its store.

use std::path::PathBuf;

use omega_cell::{Invalid, Refusal};
use omega_wire::Failure;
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

/// An error of the client library. Each prints as one line that names the cause and, where there is one, the remedy.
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
    #[error("cannot use {}: {problem}; name the admin.conf that `omega up` or `omega init` wrote, or a file from `omega credential`", path.display())]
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
        /// What happened instead, at each address if they differ, and what to try.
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

/// Prints the same line as `Display`, because that is what a `main` that returns an error prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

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
            _ => Error::unreachable([(address, status)]),
        }
    }

    /// Builds the error for an unreachable store from the failure at each address.
    pub(crate) fn unreachable<'a>(failures: impl IntoIterator<Item = (&'a str, &'a Status)>) -> Error {
        let (addresses, statuses): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        let found: Vec<_> = statuses.iter().map(|status| diagnose(status)).collect();
        let is_one_down = statuses.iter().any(|status| Failure::of(status) == Failure::NothingListens);
        let (address, mut parts) = match &found[..] {
            [(cause, _), others @ ..] if others.iter().all(|(other, _)| other == cause) => {
                (addresses.join(", "), vec![cause.clone()])
            }
            _ => {
                let each = addresses.iter().zip(&found).map(|(address, (cause, _))| format!("{address} ({cause})"));
                ("any of its addresses".into(), vec![Vec::from_iter(each).join(", ")])
            }
        };
        let remedy = match found.iter().find_map(|(_, remedy)| *remedy) {
            None if is_one_down => Some(match found.len() {
                1 => "start it with `omega up`, or with `omega store --data DIR`",
                _ => "start the members that are down, each with `omega store --data DIR` on its machine",
            }),
            remedy => remedy,
        };
        parts.extend(remedy.map(String::from));
        Error::Unreachable { address, cause: parts.join("; ") }
    }

    /// Whether the same request could succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Error::Unreachable { .. } | Error::OutcomeUnknown(_))
    }
}

/// Returns why a member could not be used, with the remedy if that lies with the client's own file.
fn diagnose(status: &Status) -> (String, Option<&'static str>) {
    let remedy = match Failure::of(status) {
        Failure::OwnCertificateExpired => {
            Some("ask an admin to run `omega credential renew`, or see `omega credential recover --help`")
        }
        Failure::ForeignCertificate => Some("it may be another cell's, so check --config or OMEGA_CONFIG"),
        Failure::OwnCertificateRefused => {
            Some("it may be another cell's, so check --config or OMEGA_CONFIG, and the member's clock")
        }
        Failure::ExpiredCertificate => Some("members renew their own, so check its clock and this machine's"),
        Failure::NothingListens | Failure::Closed | Failure::Other => None,
    };
    (omega_wire::plain_cause(status), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_each_address_with_its_failure() {
        let down = Status::from_error(std::io::Error::from(std::io::ErrorKind::ConnectionRefused).into());
        let cut = Status::from_error(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
        let alone = Status::unavailable("it knows of no leader");
        for (failures, expected) in [
            (vec![("a", &down)], "at a: nothing listens there; start it with `omega up`"),
            (vec![("a", &cut)], "at a: it closed the connection"),
            (vec![("a", &down), ("b", &down)], "at a, b: nothing listens there; start the members that are down"),
            (
                vec![("a", &alone), ("b", &down)],
                "a (it knows of no leader), b (nothing listens there); start the members",
            ),
        ] {
            let error = Error::unreachable(failures).to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
