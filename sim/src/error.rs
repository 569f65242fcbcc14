//! Why a simulation cannot run.

use std::fmt;

use omega_api::manifest::{ManifestError, Problem};

/// Bad input, with the file, line and field where there are any, and a remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Creates an error for a place in a file. `line` is zero for the file as a whole.
    pub(crate) fn at(file: &str, line: usize, field: &str, problem: impl AsRef<str>, remedy: impl AsRef<str>) -> Error {
        Error(Problem::at(file, line, field, problem, remedy).to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<ManifestError> for Error {
    fn from(error: ManifestError) -> Error {
        Error(error.to_string())
    }
}

impl From<omega_core::Error> for Error {
    fn from(error: omega_core::Error) -> Error {
        Error(error.to_string())
    }
}
