//! The other objects that a pod's spec names.

use omega_cell::{Key, Object, containers_of};
use serde_json::Value;

use super::SECRET;

pub const CONFIG_MAP: &str = "ConfigMap";
pub const CLAIM: &str = "PersistentVolumeClaim";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The Secrets, ConfigMaps and claims that a pod names.
pub fn objects_used_by(pod: &Object) -> Vec<Key> {
    let (spec, mut used) = (&pod.body().to_value()["spec"], Vec::new());
    let mut note = |kind, name: &Value| used.extend(name.as_str().map(|it| Key::new(kind, &pod.key().namespace, it)));
    items(&spec["imagePullSecrets"]).for_each(|secret| note(SECRET, &secret["name"]));
    for volume in items(&spec["volumes"]) {
        note(SECRET, &volume["secret"]["secretName"]);
        note(CONFIG_MAP, &volume["configMap"]["name"]);
        note(CLAIM, &volume["persistentVolumeClaim"]["claimName"]);
        for source in items(&volume["projected"]["sources"]) {
            note(SECRET, &source["secret"]["name"]);
            note(CONFIG_MAP, &source["configMap"]["name"]);
        }
    }
    for container in containers_of(spec) {
        for variable in items(&container["env"]) {
            note(SECRET, &variable["valueFrom"]["secretKeyRef"]["name"]);
            note(CONFIG_MAP, &variable["valueFrom"]["configMapKeyRef"]["name"]);
        }
        for source in items(&container["envFrom"]) {
            note(SECRET, &source["secretRef"]["name"]);
            note(CONFIG_MAP, &source["configMapRef"]["name"]);
        }
    }
    used
}
