//! Which port of a pod a user means.

use std::str::FromStr;

use anyhow::{Context, Result};
use omega_api::model::PodSpec;
use omega_api::network::{Protocol, ServicePort, ServiceSpec, TargetPort};
use omega_core::Object;

/// A port mapping, `[LOCAL:]REMOTE`. The remote port may be a name, and a local 0 means any free port.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    local: Option<u16>,
    remote: TargetPort,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Mapping, Self::Err> {
        const FORM: &str = "write ports from 1 to 65535 like 80, 8080:80, 8080:http, or :80 for any free local one";
        let (local, remote) = match word.split_once(':') {
            None => (None, word),
            Some(("", remote)) => (Some(0), remote),
            Some((local, remote)) => (Some(local.parse().or(Err(FORM))?), remote),
        };
        match remote.parse::<u16>() {
            Ok(port @ 1..) => Ok(Mapping { local, remote: TargetPort::Number(port) }),
            Err(_) if remote.contains(char::is_alphabetic) => {
                Ok(Mapping { local, remote: TargetPort::Name(remote.into()) })
            }
            _ => Err(FORM),
        }
    }
}

impl Mapping {
    /// Returns the local port and the pod's port. With a Service, the remote port is one of the Service's.
    pub fn resolve(&self, service: Option<&ServiceSpec>, pod: &Object) -> Result<(u16, u16)> {
        let Some(service) = service else {
            let port = port_of(pod, &self.remote)?;
            return Ok((self.local.unwrap_or(port), port));
        };
        let is_meant = |port: &&ServicePort| match &self.remote {
            TargetPort::Number(number) => port.port == *number,
            TargetPort::Name(name) => port.name == *name,
        };
        let mut ports = service.ports.iter().filter(|port| port.protocol == Protocol::Tcp);
        let port = ports.find(is_meant).context("the Service has no such TCP port; see `omega get services`")?;
        Ok((self.local.unwrap_or(port.port), port_of(pod, &port.target)?))
    }
}

fn port_of(pod: &Object, port: &TargetPort) -> Result<u16> {
    match port {
        TargetPort::Number(number) => Ok(*number),
        TargetPort::Name(name) => PodSpec::of(pod)
            .named_port(name, Protocol::Tcp)
            .with_context(|| format!("{} has no TCP port named {name:?}; give its number", pod.key())),
    }
}

#[test]
fn finds_ports_by_number_by_name_and_through_a_service() {
    let mut cell = omega_core::testing::TestCell::new();
    cell.apply(
        "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: a, ports: [
            {name: dns, containerPort: 53, protocol: UDP}, {name: http, containerPort: 8000}]}]}}",
    )
    .apply(
        "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {selector: {a: b}, ports: [
            {name: web, port: 80, targetPort: http}, {name: same, port: 81}, {name: db, port: 82, targetPort: 5432}]}}",
    );
    let (pod, service) = (cell.object("Pod", "p"), cell.object("Service", "s"));
    let service = &ServiceSpec::read("s", &service.body().to_value()).unwrap();
    for (word, through, expected) in [
        ("80", None, Some((80, 80))),
        (":80", None, Some((0, 80))),
        ("http", None, Some((8000, 8000))),
        ("1:http", None, Some((1, 8000))),
        ("dns", None, None),
        ("80", Some(service), Some((80, 8000))),
        ("1:same", Some(service), Some((1, 81))),
        ("db", Some(service), Some((82, 5432))),
        ("8000", Some(service), None),
    ] {
        assert_eq!(word.parse::<Mapping>().unwrap().resolve(through, pod).ok(), expected, "{word}");
    }
    for word in ["", "0", "70000", "a:80", "1:2:3", "1:"] {
        assert!(word.parse::<Mapping>().is_err(), "{word}");
    }
}
