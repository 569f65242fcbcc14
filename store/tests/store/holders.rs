//! Holders of credentials, for the tests of access.

use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_core::credentials;
use omega_core::credentials::Permissions;
use omega_core::{Client, Config, Draft, Key, Role};
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

pub const A_DAY: Duration = Duration::from_secs(24 * 3600);
pub const PASSWORD: &str = "hunter2";

/// A configuration file of its own.
pub struct Holder {
    pub file: omega_wire::Config,
    folder: TempDir,
}

impl Holder {
    pub fn of(config: &str) -> Holder {
        let holder = Holder { file: serde_json::from_str(config).unwrap(), folder: TempDir::new().unwrap() };
        holder.save(config);
        holder
    }

    /// A user has the namespace `shop`, and those named `root` and `jobs` may reach into hosts.
    pub async fn issued(admin: &Client, name: &str, role: Role, validity: Duration) -> Holder {
        let namespaces = Vec::from_iter((role == Role::User).then(|| "shop".to_owned()));
        let allow_host = matches!(name, "root" | "jobs");
        let permissions = Permissions { namespaces, allow_host, ..Permissions::of(role) };
        Holder::of(&credentials::issue(admin, name, permissions, validity).await.unwrap().0)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("holder.conf")
    }

    pub fn save(&self, config: &str) {
        std::fs::write(self.path(), config).unwrap();
    }

    pub async fn client(&self) -> Client {
        Client::connect(&Config::load(Some(&self.path())).unwrap()).await.unwrap()
    }

    pub fn channel(&self, address: &str) -> Channel {
        channel(address, &self.file.authority, Some(Identity::from_pem(&self.file.certificate, &self.file.key)))
    }
}

pub fn channel(address: &str, authority: &str, identity: Option<Identity>) -> Channel {
    let tls = ClientTlsConfig::new().domain_name(omega_wire::SERVER_NAME);
    let tls =
        identity.into_iter().fold(tls.ca_certificate(Certificate::from_pem(authority)), ClientTlsConfig::identity);
    Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap().connect_lazy()
}

/// A certificate like the one that the member with this folder keeps in memory.
pub fn member_identity(folder: &Path) -> Identity {
    let [cell, keys] = ["cell.json", "credentials.json"]
        .map(|name| serde_json::from_slice::<Value>(&std::fs::read(folder.join(name)).unwrap()).unwrap());
    let (mut authority, mut own) = (CertificateParams::default(), CertificateParams::default());
    authority.distinguished_name.push(DnType::CommonName, format!("Omega cell {}", cell["id"].as_str().unwrap()));
    let authority = Issuer::new(authority, KeyPair::from_pem(keys["authority"]["key"].as_str().unwrap()).unwrap());
    own.distinguished_name.push(DnType::CommonName, format!("{}/{}/{}", cell["member"], cell["epoch"], cell["joined"]));
    own.distinguished_name.push(DnType::OrganizationalUnitName, "store");
    let key = KeyPair::generate().unwrap();
    Identity::from_pem(own.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem())
}

pub fn object(kind: &str, namespace: &str, name: &str, body: Value) -> Draft {
    Draft::new(Key::new(kind, namespace, name), body)
}

pub fn secret(namespace: &str, name: &str) -> Draft {
    let mut draft = object("Secret", namespace, name, json!({"stringData": {"password": PASSWORD}}));
    draft.annotations = draft.annotations.with("last-applied", PASSWORD);
    draft
}
