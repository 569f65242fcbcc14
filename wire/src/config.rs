//! The file that gives a client a store's address and its own credentials.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name in every store's certificate. A cell has its own authority, so trust does not depend on addresses.
pub const SERVER_NAME: &str = "store.omega.invalid";

/// The name of the credential that a cell is made with.
pub const FOUNDER: &str = "admin";

/// A client's configuration file. It is stored as JSON, with the certificates and the key in PEM.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// `host:port` of each member.
    pub addresses: Vec<String>,
    /// The name of the credential that the certificate proves.
    #[serde(default = "founder")]
    pub credential: String,
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

fn founder() -> String {
    FOUNDER.into()
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
