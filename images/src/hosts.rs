//! The operator's settings for each registry, in containerd's `certs.d` layout, which includes Docker's.
//!
//! The settings are read for each pull, so a change needs no restart and a mistake stops only that registry's pulls.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use crate::error::Failure;
use crate::reference::{DOCKER_HUB, canonical_host, split_port};
use crate::tls::Tls;

const HOSTS_FILE: &str = "hosts.toml";
const DEFAULT_FOLDER: &str = "_default";

/// A server that has a registry's images: the registry itself, or a mirror.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The root of its API, which usually ends in `/v2`.
    pub api: Url,
    /// What to try if `api` turns out not to speak plain HTTP.
    pub tls_fallback: Option<Url>,
    /// Whether the server has the host and port in the image's name, and so may be given that registry's logins.
    pub is_registry: bool,
    pub resolves_tags: bool,
    pub serves_content: bool,
    pub tls: Tls,
    pub headers: HeaderMap,
}

/// The top level of a `hosts.toml`, or one of its `host` tables.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    server: Option<Spanned<String>>,
    host: BTreeMap<Spanned<String>, Table>,
    capabilities: Option<Vec<Capability>>,
    ca: Option<Spanned<OneOrMany<PathBuf>>>,
    client: Option<Spanned<OneOrMany<OneOrMany<PathBuf>>>>,
    skip_verify: bool,
    override_path: bool,
    header: BTreeMap<Spanned<String>, OneOrMany<String>>,
    /// This setting is ignored. It is accepted so that containerd's files can be used as they are.
    #[serde(rename = "dial_timeout")]
    _dial_timeout: Option<IgnoredAny>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Capability {
    Pull,
    Resolve,
    Push,
    Referrers,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    fn items(&self) -> &[T] {
        match self {
            OneOrMany::One(item) => std::slice::from_ref(item),
            OneOrMany::Many(items) => items,
        }
    }
}

/// Returns the servers to try for the registry `host`, in order. It blocks.
pub fn endpoints(settings: &Path, host: &str) -> Result<Vec<Endpoint>, Failure> {
    let without_colon = match split_port(host) {
        (name, Some(port)) => format!("{name}_{port}_"),
        (name, None) => name.to_owned(),
    };
    let folders = [without_colon.as_str(), host, DEFAULT_FOLDER].map(|name| settings.join(name));
    let Some(folder) = folders.iter().find(|folder| folder.is_dir()) else {
        return Ok(vec![default_endpoint(host, Tls::default())?]);
    };
    let path = folder.join(HOSTS_FILE);
    match fs::read_to_string(&path) {
        Ok(text) => HostsFile { folder, text: &text, host }.endpoints(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(vec![default_endpoint(host, certificate_files(folder).map_err(Failure::Settings)?)?])
        }
        Err(error) => Err(Failure::Settings(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Returns the registry at the address in its name.
fn default_endpoint(host: &str, tls: Tls) -> Result<Endpoint, Failure> {
    let address = if host == DOCKER_HUB { "registry-1.docker.io" } else { host };
    let api = |scheme: &str| {
        Url::parse(&format!("{scheme}://{address}/v2")).map_err(|error| Failure::Missing(format!("{host}: {error}")))
    };
    let mut endpoint = Endpoint {
        api: api("https")?,
        tls_fallback: None,
        is_registry: true,
        resolves_tags: true,
        serves_content: true,
        tls,
        headers: HeaderMap::new(),
    };
    if is_loopback(&endpoint.api) && endpoint.tls == Tls::default() {
        // Plain HTTP is trusted here, so checking a certificate would protect nothing.
        endpoint.tls_fallback = Some(std::mem::replace(&mut endpoint.api, api("http")?));
        endpoint.tls.skip_verify = true;
    }
    Ok(endpoint)
}

/// Reads Docker's layout: each `.crt` is an authority, and a `.cert` with its `.key` is the client's certificate.
fn certificate_files(folder: &Path) -> Result<Tls, String> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = list().map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    paths.sort();
    let mut tls = Tls::default();
    for path in paths {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("crt") => tls.add_authorities(&path)?,
            Some("cert") => tls.add_client(&path, &path.with_extension("key"))?,
            _ => {}
        }
    }
    Ok(tls)
}

struct HostsFile<'a> {
    folder: &'a Path,
    text: &'a str,
    host: &'a str,
}

impl HostsFile<'_> {
    fn endpoints(&self) -> Result<Vec<Endpoint>, Failure> {
        let top: Table = toml::from_str(self.text)
            .map_err(|error| self.mistake(error.span().unwrap_or_default(), without_value(error.message())))?;
        let mut mirrors = Vec::from_iter(&top.host);
        mirrors.sort_by_key(|(address, _)| address.span().start);
        let mut endpoints = Vec::new();
        for (address, table) in mirrors {
            if let Some(misplaced) = table.server.as_ref().or(table.host.keys().next()) {
                return Err(self.mistake(misplaced.span(), "`server` and `host` belong at the top of the file"));
            }
            endpoints.push(self.endpoint(Some(address), table)?);
        }
        endpoints.push(self.endpoint(top.server.as_ref().filter(|server| !server.get_ref().is_empty()), &top)?);
        Ok(endpoints)
    }

    fn endpoint(&self, address: Option<&Spanned<String>>, table: &Table) -> Result<Endpoint, Failure> {
        let mut endpoint = default_endpoint(self.host, self.tls(table)?)?;
        if let Some(address) = address {
            endpoint.api = api_url(address.get_ref(), table.override_path).ok_or_else(|| {
                self.mistake(address.span(), "the address is not https://HOST[:PORT][/PATH], or the same with http")
            })?;
            endpoint.is_registry = has_address(&endpoint.api, self.host);
            endpoint.tls_fallback = None;
            endpoint.tls.skip_verify = table.skip_verify;
        }
        if let Some(capabilities) = table.capabilities.as_ref().filter(|list| !list.is_empty()) {
            endpoint.resolves_tags = capabilities.contains(&Capability::Resolve);
            endpoint.serves_content = capabilities.contains(&Capability::Pull);
        }
        for (name, values) in &table.header {
            for value in values.items() {
                let (Ok(header), Ok(mut value)) = (name.get_ref().parse::<HeaderName>(), HeaderValue::from_str(value))
                else {
                    return Err(self.mistake(name.span(), "the header has a character that HTTP does not allow"));
                };
                value.set_sensitive(true);
                endpoint.headers.append(header, value);
            }
        }
        Ok(endpoint)
    }

    fn tls(&self, table: &Table) -> Result<Tls, Failure> {
        let mut tls = Tls::default();
        tls.skip_verify = table.skip_verify;
        if let Some(ca) = &table.ca {
            for path in ca.get_ref().items() {
                let added = tls.add_authorities(&self.folder.join(path));
                added.map_err(|why| self.mistake(ca.span(), format!("`ca`: {why}")))?;
            }
        }
        if let Some(client) = &table.client {
            for files in client.get_ref().items() {
                let added = match files.items() {
                    [certificate, key] if !key.as_os_str().is_empty() => {
                        tls.add_client(&self.folder.join(certificate), &self.folder.join(key))
                    }
                    [both] | [both, _] => tls.add_client(&self.folder.join(both), &self.folder.join(both)),
                    _ => Err(r#"expected [["CERTIFICATE", "KEY"]]"#.to_owned()),
                };
                added.map_err(|why| self.mistake(client.span(), format!("`client`: {why}")))?;
            }
        }
        Ok(tls)
    }

    fn mistake(&self, place: Range<usize>, what: impl Display) -> Failure {
        let line = 1 + self.text.bytes().take(place.start).filter(|&byte| byte == b'\n').count();
        Failure::Settings(format!("{}:{line}: {what}", self.folder.join(HOSTS_FILE).display()))
    }
}

/// Drops the value that a type error quotes. It may be a header's secret, and any pod's author can see the message.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if message.starts_with("invalid type") => format!("expected {expected}"),
        _ => message.to_owned(),
    }
}

/// Reads an address as containerd does: HTTPS is the default, and `/v2` is added unless the path is overridden.
fn api_url(address: &str, override_path: bool) -> Option<Url> {
    let scheme = if address.contains("://") { "" } else { "https://" };
    let mut url = Url::parse(&format!("{scheme}{address}")).ok()?;
    let has_extras = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
    if has_extras || !matches!(url.scheme(), "http" | "https") {
        return None;
    }
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&if override_path || path.ends_with("/v2") { path } else { path + "/v2" });
    Some(url)
}

fn has_address(url: &Url, host: &str) -> bool {
    let (name, port) = split_port(host);
    let same_port = match port {
        Some(port) => url.port_or_known_default() == port.parse().ok(),
        None => url.port().is_none(),
    };
    same_port && url.host_str().is_some_and(|its_name| canonical_host(its_name) == name)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is a unit test, because a test from outside would have to leave loopback.
    #[test]
    fn the_settings_give_the_servers_in_order_and_only_the_registry_takes_logins() {
        for (host, text, expected) in [
            ("docker.io", "", "https://registry-1.docker.io/v2 login"),
            ("localhost.example", "", "https://localhost.example/v2 login"),
            ("localhost:443", "", "http://localhost:443/v2 login"),
            ("localhost:5000", "skip_verify = true", "https://localhost:5000/v2 login"),
            ("docker.io", "server = 'https://registry-1.docker.io'", "https://registry-1.docker.io/v2 login"),
            ("a.example:5000", "server = 'http://a.example:5000/'", "http://a.example:5000/v2 login"),
            ("a.example", "server = 'a.example:5000/v2/'", "https://a.example:5000/v2"),
            (
                "a.example",
                "[host.'z.example/cache']\n[host.'http://b.example/v2/a']\noverride_path = true\ndial_timeout = '1s'",
                "https://z.example/cache/v2, http://b.example/v2/a, https://a.example/v2 login",
            ),
        ] {
            let endpoints = HostsFile { folder: Path::new("/"), text, host }.endpoints().unwrap();
            let show = |it: &Endpoint| format!("{}{}", it.api, if it.is_registry { " login" } else { "" });
            assert_eq!(Vec::from_iter(endpoints.iter().map(show)).join(", "), expected);
        }
    }
}
