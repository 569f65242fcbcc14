//! Why a request has no answer.

use axum::http::StatusCode;
use omega_core::Error;
use serde_json::{Value, json};

pub type Answer<T = Value> = Result<T, Failure>;

pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Failure {
        Failure { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Failure {
        Failure::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error {
            _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            Error::Rejected(_) => StatusCode::FORBIDDEN,
            Error::OutOfRange(_) | Error::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Failure::new(status, error.to_string())
    }
}

/// Wraps the answer for one part of a page. If the role may not see it or it has left the journal, that part says so
/// and the rest of the page still loads.
pub fn panel(answer: Answer) -> Answer {
    match answer {
        Err(failure) if failure.status.is_client_error() => Ok(json!({"unavailable": failure.message})),
        answer => answer,
    }
}
