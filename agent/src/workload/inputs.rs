//! What a pod draws from the cell: ConfigMaps, Secrets, claims, and facts about itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use omega_api::model::{Reference, ResourceReference, ValueSource};
use omega_core::{Key, Labels, Object, Revision};
use omega_images::Login;

use super::{Container, ServiceLinks, Workload};
use crate::resource_amounts::ResourceAmounts;

pub const CONFIG_MAP: &str = "ConfigMap";
pub const SECRET: &str = "Secret";
const CLAIM: &str = "PersistentVolumeClaim";

/// The objects that any of the node's pods names.
pub type Objects = Arc<BTreeMap<Key, Object>>;
type Data = BTreeMap<String, Vec<u8>>;

/// Everything that a pod reads from the cell and that can change while it runs.
#[derive(Clone, Debug, Default)]
pub struct PodInputs {
    pub labels: Labels,
    pub annotations: Labels,
    pub objects: Objects,
    /// The Services are read only when a container starts, so [`PodInputs::is_same`] ignores them.
    pub services: ServiceLinks,
    /// The cell's epoch that the objects are from.
    pub epoch: u64,
    /// The revision that placed the pod.
    pub placed_at: Revision,
}

impl PodInputs {
    pub fn is_same(&self, other: &PodInputs) -> bool {
        Arc::ptr_eq(&self.objects, &other.objects)
            && self.labels == other.labels
            && self.annotations == other.annotations
    }
}

/// Looks things up for one pod.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub workload: &'a Workload,
    pub inputs: &'a PodInputs,
    /// The node's allocatable resources, which stand in for a limit that a container lacks.
    pub allocatable: &'a ResourceAmounts,
}

impl Reader<'_> {
    fn object(&self, kind: &str, name: &str) -> Result<&Object, String> {
        let key = Key::new(kind, &self.workload.identity.namespace, name);
        self.inputs.objects.get(&key).ok_or_else(|| format!("there is no {key}; create it"))
    }

    /// Returns the claim with this name, if the rules found it bound to a PersistentVolume when they placed the pod.
    ///
    /// The first version of the rules lets a user write any path into a claim's status. But it gives a node to each
    /// claim of a pod that it places, so such a claim either has a node or is newer than the placement.
    pub fn claim_with_volume(&self, name: &str) -> Option<&Object> {
        let claim = self.object(CLAIM, name).ok()?;
        let has_node = !claim.status().to_value()["node"].is_null();
        let was_judged = claim.created().revision() <= self.inputs.placed_at;
        (was_judged && !has_node && claim.volume_source().is_some()).then_some(claim)
    }

    pub fn is_read_only_claim(&self, name: &str) -> bool {
        self.object(CLAIM, name).is_ok_and(Object::is_read_only_claim)
    }

    /// Returns the claim with this name, which must have its folder on this node.
    pub fn claim_with_folder(&self, name: &str) -> Result<&Object, String> {
        let claim = self.object(CLAIM, name)?;
        if claim.status().to_value()["node"].as_str().unwrap_or_default() != self.workload.identity.node {
            return Err(format!("{} is not the claim that the pod was placed with; replace the pod", claim.key()));
        }
        Ok(claim)
    }

    /// Returns the entries of a ConfigMap or a Secret. There are none if the object is optional and missing.
    pub(super) fn data(&self, kind: &str, reference: &Reference) -> Result<Data, String> {
        let object = match self.object(kind, &reference.name) {
            Err(_) if reference.optional => return Ok(Data::new()),
            found => found?,
        };
        let (body, mut data) = (object.body().to_value(), Data::new());
        for (field, is_encoded) in [("data", kind == SECRET), ("binaryData", true), ("stringData", false)] {
            for (key, value) in body[field].as_object().into_iter().flatten() {
                let text = value.as_str().unwrap_or_default();
                let bytes =
                    if is_encoded { BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) } else { Ok(text.into()) };
                data.insert(
                    key.clone(),
                    bytes.map_err(|_| format!("the key {key:?} of {} is not base64", object.key()))?,
                );
            }
        }
        Ok(data)
    }

    /// Returns the value that `source` names, or `None` if it is optional and missing.
    pub(super) fn value(&self, source: &ValueSource, container: Option<&Container>) -> Result<Option<Vec<u8>>, String> {
        let (kind, reference) = match source {
            ValueSource { config_map_key_ref: Some(reference), .. } => (CONFIG_MAP, reference),
            ValueSource { secret_key_ref: Some(reference), .. } => (SECRET, reference),
            ValueSource { field_ref: Some(field), .. } => return Ok(Some(self.field(&field.field_path)?.into())),
            ValueSource { resource_field_ref: Some(it), .. } => return Ok(Some(self.resource(it, container)?.into())),
            _ => return Err("its source is not supported; use a ConfigMap, a Secret, a field or a resource".into()),
        };
        match self.data(kind, reference)?.remove(&reference.key) {
            None if !reference.optional => Err(missing_key(kind, reference, &reference.key)),
            value => Ok(value),
        }
    }

    fn field(&self, path: &str) -> Result<String, String> {
        let (pod, PodInputs { labels, annotations, .. }) = (&self.workload.identity, self.inputs);
        for (prefix, pairs) in [("metadata.labels", labels), ("metadata.annotations", annotations)] {
            let Some(rest) = path.strip_prefix(prefix) else { continue };
            if rest.is_empty() {
                return Ok(Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value:?}"))).join("\n"));
            } else if let Some(key) = rest.strip_prefix("['").and_then(|rest| rest.strip_suffix("']")) {
                return Ok(pairs.get(key).unwrap_or_default().into());
            }
        }
        Ok(match path {
            "metadata.name" => pod.name.clone(),
            "metadata.namespace" => pod.namespace.clone(),
            "metadata.uid" => pod.uid.to_string(),
            "spec.nodeName" => pod.node.clone(),
            "spec.serviceAccountName" => self.workload.spec.account().into(),
            "status.hostIP" | "status.hostIPs" => pod.address.clone(),
            "status.podIP" | "status.podIPs" => pod.pod_address(),
            _ => return Err(format!("{path:?} is not a field that a pod can read, such as metadata.name")),
        })
    }

    /// Returns a container's request or limit in units of the divisor, rounded up.
    fn resource(&self, reference: &ResourceReference, own: Option<&Container>) -> Result<String, String> {
        let (name, all) = (&reference.container_name, &self.workload.containers);
        let container = if name.is_empty() { own } else { all.iter().find(|container| container.name == *name) };
        let spec = &container.ok_or_else(|| format!("there is no container {name:?}"))?.spec;
        let (amount, resource) = match reference.resource.split_once('.') {
            Some(("limits", it)) => {
                let limit = spec.resources.stated_limit(it)?.filter(|it| *it > 0).or(self.workload.spec.limit(it));
                (limit.unwrap_or(self.allocatable.get(it)), it)
            }
            Some(("requests", it)) => {
                (spec.resources.stated_request(it)?.or(spec.resources.stated_limit(it)?).unwrap_or(0), it)
            }
            _ => return Err(format!("{:?} is not a resource, such as limits.cpu", reference.resource)),
        };
        let divisor = reference.divisor.amount(resource)?.filter(|divisor| *divisor > 0);
        Ok(amount.div_ceil(divisor.unwrap_or(if resource == "cpu" { 1000 } else { 1 })).to_string())
    }

    /// Returns the logins from the pod's pull secrets, and a text that names the Secrets that cannot be used. As in
    /// Kubernetes, the pull is tried without those.
    pub fn logins(&self) -> (Vec<Login>, String) {
        let (mut logins, mut problems) = (Vec::new(), String::new());
        for secret in &self.workload.spec.image_pull_secrets {
            let read = self.data(SECRET, secret).and_then(|data| {
                let file = data.get(".dockerconfigjson").or(data.get(".dockercfg"));
                Login::read_all(file.ok_or_else(|| missing_key(SECRET, secret, ".dockerconfigjson"))?)
            });
            match read {
                Ok(more) => logins.extend(more),
                Err(problem) => problems += &format!(" (the pull secret {} was left out: {problem})", secret.name),
            }
        }
        (logins, problems)
    }
}

pub(super) fn missing_key(kind: &str, reference: &Reference, key: &str) -> String {
    format!("the {kind} {} has no key {key:?}; add it", reference.name)
}

#[test]
fn a_path_in_a_claims_status_counts_only_if_the_rules_have_judged_it() {
    use serde_json::json;

    let identity = super::Identity { namespace: "default".into(), ..Default::default() };
    let (workload, allocatable) =
        (&Workload::read(identity, &json!({}), ResourceAmounts::default()), &ResourceAmounts::default());
    for (case, node, placed_at, expected) in [
        ("bound to a volume", None, 1, true),
        ("also given a node", Some("n1"), 1, false),
        ("made after the pod was placed", None, 0, false),
    ] {
        let mut claim = omega_core::Draft::new(Key::new(CLAIM, "default", "c"), json!({}));
        claim.status = json!({"node": node, "volumeName": "v", "source": {"path": "/data"}}).into();
        let objects = crate::tests::cell::objects([claim]);
        let inputs = &PodInputs { objects, placed_at: Revision(placed_at), ..PodInputs::default() };
        assert_eq!(Reader { workload, inputs, allocatable }.claim_with_volume("c").is_some(), expected, "{case}");
    }
}
