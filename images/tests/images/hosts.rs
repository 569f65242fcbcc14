//! The settings for each registry: certificates and mirrors.

use std::sync::Arc;

use omega_images::testing::Registry;
use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::logins::{RIGHT, login};
use crate::rig::{Rig, assert_fails, small};

struct Identity {
    params: CertificateParams,
    certificate: Certificate,
    key: KeyPair,
}

impl Identity {
    /// Marked as an authority, as `openssl req -x509` does.
    fn self_signed(name: &str, expires_in_year: i32) -> Identity {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = rcgen::date_time_ymd(expires_in_year, 1, 1);
        Identity { certificate: params.self_signed(&key).unwrap(), params, key }
    }

    fn issue(&self) -> Identity {
        let (params, key) = (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        let certificate = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap();
        Identity { params, certificate, key }
    }

    /// Starts a registry with this certificate, which wants one from its clients if they have an authority.
    fn serve(&self, clients_authority: Option<&Identity>) -> Registry {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let clients = clients_authority.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
            let mut roots = RootCertStore::empty();
            roots.add(authority.certificate.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_client_cert_verifier(clients);
        Registry::start_tls(builder.with_single_cert(vec![self.certificate.der().clone()], key).unwrap())
    }
}

#[tokio::test]
async fn tls_on_loopback_needs_no_settings() {
    let Some(rig) = Rig::new() else { return };
    let registry = Identity::self_signed("registry.example", 3000).serve(None);
    rig.get(&registry.push("app", "1", &small("a"))).await.unwrap();
    assert_fails(rig.get(&format!("{}/app:2", registry.address())).await, "not found", true);
}

#[tokio::test]
async fn a_registrys_certificate_is_checked_against_its_own_authority() {
    let Some(rig) = Rig::new() else { return };
    let [authority, own, misnamed, expired] =
        [("authority", 3000), ("127.0.0.1", 3000), ("other.example", 3000), ("127.0.0.1", 2001)]
            .map(|(name, year)| Identity::self_signed(name, year));
    for (shown, trusted, refusal) in [
        (&authority.issue(), &authority, None),
        (&own, &own, None),
        (&authority.issue(), &own, Some("UnknownIssuer")),
        (&own, &authority, Some("invalid peer certificate")),
        (&misnamed, &misnamed, Some("not valid for name")),
        (&expired, &expired, Some("expired")),
    ] {
        let registry = shown.serve(None);
        let (host, reference) = (registry.address(), registry.push("app", "latest", &small("a")));
        rig.configure(&host, "ca.crt", &trusted.certificate.pem());
        let in_dockers_layout = rig.get(&reference).await;
        rig.configure(&host, "hosts.toml", &format!("server = 'https://{host}'\nca = 'ca.crt'"));
        for outcome in [in_dockers_layout, rig.get(&reference).await] {
            match refusal {
                None => assert_eq!(outcome.unwrap().id, small("a").id()),
                Some(words) => {
                    assert_fails(outcome.clone(), words, true);
                    assert_fails(outcome, "certs.d/HOST/hosts.toml", true);
                }
            }
        }
        rig.configure(&host, "hosts.toml", &format!("[host.'https://{host}']\nskip_verify = true"));
        rig.get(&reference).await.unwrap();
    }
}

#[tokio::test]
async fn a_client_certificate_is_shown() {
    let Some(rig) = Rig::new() else { return };
    let authority = Identity::self_signed("authority", 3000);
    let (registry, client) = (authority.issue().serve(Some(&authority)), authority.issue());
    let (host, reference) = (registry.address(), registry.push("app", "latest", &small("a")));
    rig.configure(&host, "ca.crt", &authority.certificate.pem());
    rig.get(&reference).await.unwrap_err();
    rig.configure(&host, "node.cert", &client.certificate.pem());
    rig.configure(&host, "node.key", &authority.key.serialize_pem());
    assert_fails(rig.get(&reference).await, "node.key is not the key of", true);
    rig.configure(&host, "node.key", &client.key.serialize_pem());
    rig.get(&reference).await.unwrap();
    rig.configure(&host, "hosts.toml", "ca = ['ca.crt']\nclient = [['node.cert', 'node.key']]");
    rig.get(&reference).await.unwrap();
}

#[tokio::test]
async fn mirrors_are_tried_in_order_and_are_given_no_login() {
    let Some(rig) = Rig::new() else { return };
    let (registry, broken, mirror) = (Registry::start_basic(RIGHT), Registry::start(None), Registry::start_public());
    let (host, logins) = (registry.address(), [login(&registry.address(), RIGHT.1)]);
    broken.fail("/", usize::MAX, 503, None);
    let text = format!(
        "[host.'http://{}']\nheader.authorization = 'Own'\n[host.'http://{}']",
        broken.address(),
        mirror.address()
    );
    rig.configure("_default", "hosts.toml", &text);

    mirror.push("mirrored", "1", &small("a"));
    rig.images.ensure(&format!("{host}/mirrored:1"), None, &logins).await.unwrap();
    assert_eq!(registry.take_requests(), [""; 0]);
    assert_eq!(broken.take_requests(), [format!("HEAD /v2/mirrored/manifests/1?ns={} Own", host.replace(':', "%3A"))]);

    rig.images.ensure(&registry.push("other", "1", &small("b")), None, &logins).await.unwrap();
    let requests = mirror.take_requests().concat();
    assert!(!requests.contains("Basic") && !requests.contains("Own"), "{requests}");
    let missing = rig.images.ensure(&format!("{host}/missing:1"), None, &logins).await;
    assert_fails(missing, &format!("the mirror http://{} failed first", broken.address()), true);
}

#[tokio::test]
async fn a_mirror_that_may_only_pull_is_not_asked_what_a_tag_means() {
    let Some(rig) = Rig::new() else { return };
    let (mirror, image) = (Registry::start(None), small("new"));
    mirror.push("app", "new", &image);
    mirror.push("app", "latest", &small("stale"));
    let folder = format!("{}_", rig.registry.address().replace(':', "_"));
    rig.configure(&folder, "hosts.toml", &format!("[host.'http://{}']\ncapabilities = ['pull']", mirror.address()));
    assert_eq!(rig.pull(&image).await.unwrap().id, image.id());
    assert_eq!(rig.registry.take_requests(), ["HEAD /v2/app/manifests/latest"]);
}

#[tokio::test]
async fn a_bad_setting_is_reported_with_its_file_and_line() {
    let rig = Rig::without_unpacking();
    let host = rig.registry.address();
    rig.configure(&host, "text.crt", "not a certificate");
    for (line, words) in [
        ("server = ", "hosts.toml:2: "),
        ("skip_verfy = true", "unknown field `skip_verfy`, expected one of"),
        ("skip_verify = 'yes'", "expected a boolean"),
        ("capabilities = ['pul']", "unknown variant `pul`"),
        ("server = 'ftp://127.0.0.1'", "is not https://HOST"),
        ("[host.'http://ann:sesame@127.0.0.1']", "is not https://HOST"),
        ("host.'127.0.0.1'.server = '127.0.0.1'", "belong at the top"),
        ("ca = 7", "a string or a list"),
        ("ca = 'absent.crt'", "`ca`: cannot read"),
        ("ca = 'text.crt'", "text.crt is not a list of certificates"),
        ("client = [['a', 'b', 'c']]", "`client`: expected"),
        ("header = 'Authorization: sesame'", "expected a map"),
        ("header.'a b' = 'sesame'", "HTTP does not allow"),
    ] {
        let file = rig.configure(&host, "hosts.toml", &format!("# A comment.\n{line}"));
        let outcome = rig.pull(&small("a")).await;
        assert!(!format!("{outcome:?}").contains("sesame"));
        for words in [words, &format!("{}:2: ", file.display()), "; correct that file on the node"] {
            assert_fails(outcome.clone(), words, true);
        }
    }
    assert_eq!(rig.registry.take_requests(), [""; 0]);
}
