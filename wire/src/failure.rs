//! Tells why a call failed, from the types of the errors behind it.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, AlertDescription, CertificateError, RootCertStore, crypto};
use tonic::Status;

use crate::Config;

/// Why a call did not get its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NothingListens,
    /// The other end went away.
    Closed,
    /// The certificate of the other end is not from this cell's authority.
    ForeignCertificate,
    /// The certificate of the other end is out of date, by this machine's clock.
    ExpiredCertificate,
    OwnCertificateExpired,
    /// The other end broke TLS off after the handshake, which is when it judges the caller's certificate.
    OwnCertificateRefused,
    /// Anything else, such as what a member says itself.
    Other,
}

impl Failure {
    pub fn of(status: &Status) -> Failure {
        // The innermost error is the most exact.
        causes(status).filter_map(Failure::of_cause).last().unwrap_or(Failure::Other)
    }

    fn of_cause(cause: &(dyn Error + 'static)) -> Option<Failure> {
        if let Some(error) = cause.downcast_ref::<rustls::Error>() {
            return Some(Failure::of_tls(error));
        }
        if let Some(error) = cause.downcast_ref::<hyper::Error>() {
            let is_closed = error.is_closed() || error.is_canceled() || error.is_incomplete_message();
            return is_closed.then_some(Failure::Closed);
        }
        match cause.downcast_ref::<io::Error>()?.kind() {
            ErrorKind::ConnectionRefused => Some(Failure::NothingListens),
            ErrorKind::BrokenPipe
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::UnexpectedEof => Some(Failure::Closed),
            // If a TLS error comes once HTTP/2 is running, h2 keeps only this kind and the message.
            ErrorKind::InvalidData => Some(Failure::OwnCertificateRefused),
            _ => None,
        }
    }

    fn of_tls(error: &rustls::Error) -> Failure {
        use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
        match error {
            rustls::Error::InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
            ) => Failure::ExpiredCertificate,
            rustls::Error::InvalidCertificate(_) => Failure::ForeignCertificate,
            rustls::Error::AlertReceived(AlertDescription::CertificateExpired) => Failure::OwnCertificateExpired,
            rustls::Error::AlertReceived(_) => Failure::OwnCertificateRefused,
            _ => Failure::Other,
        }
    }
}

/// Returns the errors behind a failed call, outermost first. It includes those that `source` passes over.
fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        if let Some(error) = error.downcast_ref::<io::Error>() {
            Some(error.get_ref()?)
        } else if let Some(error) = error.downcast_ref::<h2::Error>() {
            Some(error.get_io()?)
        } else {
            error.source()
        }
    }
    std::iter::successors(status.source(), |error| behind(*error))
}

/// Returns why a call failed, in words for an operator.
pub fn plain_cause(status: &Status) -> String {
    match Failure::of(status) {
        Failure::NothingListens => "nothing listens there".into(),
        Failure::Closed => "it closed the connection".into(),
        Failure::ExpiredCertificate => "its certificate has expired".into(),
        Failure::OwnCertificateExpired => "your certificate has expired".into(),
        _ => causes(status).last().map_or_else(|| status.message().into(), ToString::to_string),
    }
}

/// Returns `status`, or a [`Failure::OwnCertificateExpired`] if that is why the other end broke the connection off.
///
/// The alert that says so loses its type on the way, or is lost with the connection. So this judges the certificate
/// in `config` as a member would.
pub fn with_expiry_of(config: &Config, status: Status) -> Status {
    let may_have_expired = matches!(Failure::of(&status), Failure::OwnCertificateRefused | Failure::Closed);
    if may_have_expired && verdict_on(config) == Some(Failure::ExpiredCertificate) {
        return Status::from_error(rustls::Error::AlertReceived(AlertDescription::CertificateExpired).into());
    }
    status
}

/// Verifies the client's own certificate, and returns what is wrong with it. It is `None` if the certificate is good,
/// or cannot be read.
fn verdict_on(config: &Config) -> Option<Failure> {
    let read = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).ok();
    let (provider, mut roots) = (Arc::new(crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(read(&config.authority)?).ok()?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().ok()?;
    let error = verifier.verify_client_cert(&read(&config.certificate)?, &[], UnixTime::now()).err()?;
    Some(Failure::of_tls(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_by_its_type_and_not_by_its_words() {
        let of_io = |error: io::Error| Status::from_error(error.into());
        let of_tls = |error: rustls::Error| of_io(io::Error::new(ErrorKind::InvalidData, error));
        for (status, expected) in [
            (of_io(ErrorKind::ConnectionRefused.into()), Failure::NothingListens),
            (of_io(ErrorKind::UnexpectedEof.into()), Failure::Closed),
            (of_tls(CertificateError::UnknownIssuer.into()), Failure::ForeignCertificate),
            (of_tls(CertificateError::Expired.into()), Failure::ExpiredCertificate),
            (of_tls(rustls::Error::AlertReceived(AlertDescription::UnknownCA)), Failure::OwnCertificateRefused),
            (of_io(io::Error::other("the certificate was refused: broken pipe")), Failure::Other),
            (Status::permission_denied("the certificate is another member's"), Failure::Other),
        ] {
            assert_eq!(Failure::of(&status), expected, "{status}");
        }
    }
}
