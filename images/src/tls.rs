//! Which certificates a registry may show, and which the node shows to it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::rustls;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    /// The authorities that are trusted besides the node's own.
    authorities: Vec<CertificateDer<'static>>,
    client: Option<Arc<ClientCertificate>>,
    pub skip_verify: bool,
}

#[derive(Debug, PartialEq)]
struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Tls {
    pub fn add_authorities(&mut self, path: &Path) -> Result<(), String> {
        self.authorities.extend(certificates(path)?);
        Ok(())
    }

    pub fn add_client(&mut self, certificate: &Path, key_file: &Path) -> Result<(), String> {
        if self.client.is_some() {
            return Err(format!("{} is a second client certificate, and only one is supported", certificate.display()));
        }
        let chain = certificates(certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
            .map_err(|_| format!("{} has no private key in PEM form", key_file.display()))?;
        CertifiedKey::from_der(chain.clone(), key.clone_key(), &aws_lc_rs::default_provider())
            .map_err(|error| format!("{} is not the key of {}: {error}", key_file.display(), certificate.display()))?;
        self.client = Some(Arc::new(ClientCertificate { chain, key }));
        Ok(())
    }

    /// Returns the settings that still apply when the registry redirects a request to another host.
    pub fn for_other_hosts(&self) -> Tls {
        Tls { authorities: self.authorities.clone(), ..Tls::default() }
    }

    /// Builds the client's TLS configuration. It blocks to read the node's CA certificates.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let chains = (!self.skip_verify)
            .then(|| {
                rustls_platform_verifier::Verifier::new_with_extra_roots(self.authorities.clone(), provider.clone())
            })
            .transpose()?;
        let verifier = Verifier { chains, authorities: self.authorities.clone(), provider: provider.clone() };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match &self.client {
            Some(client) => builder.with_client_auth_cert(client.chain.clone(), client.key.clone_key()),
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<_, _>>().unwrap_or_default();
    let (_, malformed) = RootCertStore::empty().add_parsable_certificates(found.iter().cloned());
    if found.is_empty() || malformed > 0 {
        return Err(format!("{} is not a list of certificates in PEM form", path.display()));
    }
    Ok(found)
}

/// Checks as usual, but also accepts a server whose certificate is itself one of the configured authorities. That is
/// what `openssl req -x509` makes for a self-signed registry, and rustls alone refuses it.
#[derive(Debug)]
struct Verifier {
    /// The usual verifier. `None` accepts any certificate.
    chains: Option<rustls_platform_verifier::Verifier>,
    authorities: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked before this error can arise, and the name after it.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.authorities.iter().any(|authority| authority[..] == certificate[..]) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
