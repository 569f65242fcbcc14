//! Finds and reads the file with a store's address and a client's credentials.

use std::env;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::{Error, Result};

/// Three certificates take a few kilobytes, so a larger file is some other file.
const MAX_CONFIG_BYTES: u64 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that answers no ping is given up after this interval and this timeout together.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

/// Where a container finds the configuration of its pod's service account.
pub const POD_CONFIG_PATH: &str = "/var/run/secrets/omega/config";

/// Returns where `omega up` keeps its cell unless told otherwise: `$XDG_DATA_HOME/omega`, or `~/.local/share/omega`.
///
/// ```
/// use omega_core::default_data_folder;
///
/// assert!(default_data_folder().ends_with("omega"));
/// ```
pub fn default_data_folder() -> PathBuf {
    let named = env::var_os("XDG_DATA_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    named.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/share")).join("omega")
}

/// How to reach one cell, and as whom.
///
/// ```
/// use omega_client::Config;
///
/// match Config::load(Some("no/such/admin.conf".as_ref())) {
///     Ok(config) => panic!("there is a store at {}", config.addresses()[0]),
///     Err(error) => assert!(error.to_string().contains("no/such/admin.conf")),
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    path: PathBuf,
    file: omega_wire::Config,
}

impl Config {
    /// Reads `path`, or else the file that `OMEGA_CONFIG` names, or else the service account's file if this runs in a
    /// pod, or else the file that a plain `omega up` wrote.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let from_environment = || env::var_os("OMEGA_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let of_pod = || Some(PathBuf::from(POD_CONFIG_PATH)).filter(|path| path.exists());
        let path = path.map(PathBuf::from).or_else(from_environment).or_else(of_pod);
        let path = path.unwrap_or_else(|| default_data_folder().join("admin.conf"));
        let mut bytes = Vec::new();
        let problem = match File::open(&path).and_then(|file| file.take(MAX_CONFIG_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NoConfig(path)),
            Err(error) => error.to_string(),
            Ok(_) => match serde_json::from_slice::<omega_wire::Config>(&bytes) {
                Ok(file) if !file.addresses.is_empty() => return Ok(Config { path, file }),
                Ok(_) => "it lists no address".into(),
                // The parser's own message could quote the key.
                Err(error) => format!("it is not an Omega configuration (line {})", error.line()),
            },
        };
        Err(Error::BadConfig { path, problem })
    }

    /// Returns the `host:port` of each member of the store.
    pub fn addresses(&self) -> &[String] {
        &self.file.addresses
    }

    /// Returns the name of the credential that it holds.
    pub fn credential(&self) -> &str {
        &self.file.credential
    }

    /// Reads the file again, and returns it if it has a new certificate for the same credential.
    pub(crate) fn renewed(&self) -> Option<Config> {
        let is_renewal = |Config { file, .. }: &Config| {
            (&file.credential, &file.authority) == (&self.file.credential, &self.file.authority)
                && file.certificate != self.file.certificate
        };
        Config::load(Some(&self.path)).ok().filter(is_renewal)
    }

    pub(crate) fn file(&self) -> &omega_wire::Config {
        &self.file
    }

    /// Returns a channel that connects when it is first used, and reconnects whenever the connection breaks.
    pub(crate) fn channel(&self, address: &str) -> Result<Channel> {
        let tls = ClientTlsConfig::new()
            .domain_name(omega_wire::SERVER_NAME)
            .timeout(CONNECT_TIMEOUT)
            .ca_certificate(Certificate::from_pem(&self.file.authority))
            .identity(Identity::from_pem(&self.file.certificate, &self.file.key));
        let bad = |problem: &str| Error::BadConfig { path: self.path.clone(), problem: problem.into() };
        let endpoint = Endpoint::from_shared(format!("https://{address}"))
            .map_err(|_| bad("its address is not of the form host:port"))?
            .tls_config(tls)
            .map_err(|_| bad("its certificates or its key are damaged"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        Ok(endpoint.connect_lazy())
    }
}
