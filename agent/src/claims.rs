//! The parts of a node that a pod has to itself: host ports, and its share of single GPUs.

use std::collections::BTreeMap;

use omega_core::{Object, WHOLE_DEVICE};
use serde::{Deserialize, Serialize};

/// The thousandths that are claimed of each host port and device, by a name that reads well in a message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims(BTreeMap<String, u64>);

impl Claims {
    pub fn of(pod: &Object) -> Claims {
        let mut claims = BTreeMap::new();
        for port in pod.template().host_ports() {
            // A port on one address leaves the other addresses free, but conflicts with a claim on all addresses.
            claims.entry(format!("the host port {}/{}", port.port, port.protocol)).or_insert(1);
            claims.insert(format!("the host port {port}"), WHOLE_DEVICE);
        }
        if let Some((gpu, placement)) = pod.template().gpu().zip(pod.placement()) {
            claims.extend(
                placement.devices.iter().map(|device| (format!("device {device} of {}", gpu.resource), gpu.share)),
            );
        }
        Claims(claims)
    }

    pub fn add(&mut self, other: &Claims) {
        other.0.iter().for_each(|(thing, share)| *self.0.entry(thing.clone()).or_default() += share);
    }

    /// Returns the first port or device of which too much is already claimed for `other` to fit.
    pub fn clash<'a>(&self, other: &'a Claims) -> Option<&'a str> {
        let is_over =
            |(thing, share): &(&String, &u64)| self.0.get(*thing).is_some_and(|taken| taken + **share > WHOLE_DEVICE);
        other.0.iter().find(is_over).map(|(thing, _)| thing.as_str())
    }
}

/// The devices that a pod's placement names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpus {
    pub resource: String,
    pub devices: Vec<u16>,
}

impl Gpus {
    pub fn of(pod: &Object) -> Option<Gpus> {
        let (gpu, placement) = pod.template().gpu().zip(pod.placement())?;
        Some(Gpus { resource: gpu.resource.to_string(), devices: placement.devices.to_vec() })
    }
}

#[cfg(test)]
mod tests {
    use omega_core::testing::{TestCell, node, pod};
    use omega_core::{Choice, Group};
    use serde_json::json;

    use super::*;

    /// Each pod is placed in a cell of its own, as if the other had been told to stop.
    fn placed(host_ip: &str, gpu: &str, device: u16) -> Object {
        let (mut cell, mut draft) = (TestCell::new(), pod(&format!("p port=80 nvidia.com/gpu={gpu}")));
        let mut body = draft.body.to_value();
        body["spec"]["containers"][0]["ports"][0]["hostIP"] = json!(host_ip);
        draft.body = body.into();
        let created = cell.commit(Group::new().create(node("n nvidia.com/gpu=2")).create(draft)).unwrap().created;
        cell.commit(Group::new().place(created[1].uid, Choice::new(created[0].uid).devices([device]))).unwrap();
        cell.object("Pod", "p").clone()
    }

    #[test]
    fn a_newcomer_clashes_with_what_a_stopping_pod_still_has() {
        for (old, new, expected) in [
            (("", "1", 0), ("", "1", 1), Some("the host port 80/TCP")),
            (("", "1", 0), ("10.0.0.1", "1", 1), Some("the host port 80/TCP")),
            (("10.0.0.1", "1", 0), ("", "1", 1), Some("the host port 80/TCP")),
            (("10.0.0.1", "1", 0), ("10.0.0.1", "1", 1), Some("the host port 10.0.0.1:80/TCP")),
            (("10.0.0.1", "1", 0), ("10.0.0.2", "1", 1), None),
            (("10.0.0.1", "500m", 0), ("10.0.0.2", "500m", 0), None),
            (("10.0.0.1", "600m", 0), ("10.0.0.2", "500m", 0), Some("device 0 of nvidia.com/gpu")),
        ] {
            let [taken, wanted] = [old, new].map(|(address, gpu, device)| Claims::of(&placed(address, gpu, device)));
            assert_eq!(taken.clash(&wanted), expected, "{old:?} {new:?}");
        }
    }
}
