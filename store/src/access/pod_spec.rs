//! What a pod's spec reaches for: the node's own system, and other objects.

use omega_cell::{Key, Object};
use serde_json::Value;

use super::SECRET;

pub const CONFIG_MAP: &str = "ConfigMap";
pub const CLAIM: &str = "PersistentVolumeClaim";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    ["containers", "initContainers", "ephemeralContainers"].into_iter().flat_map(|list| items(&spec[list]))
}

fn is_on(flag: &Value) -> bool {
    !matches!(flag, Value::Null | Value::Bool(false))
}

/// How `body` would reach into a node's system. It looks at every depth, since any kind may hold a pod's template.
pub fn host_access(body: &Value) -> Option<&'static str> {
    let fields = match body {
        Value::Array(items) => return items.iter().find_map(host_access),
        Value::Object(fields) => fields,
        _ => return None,
    };
    let has_powers = |container: &Value| {
        let context = &container["securityContext"];
        is_on(&context["privileged"]) || items(&context["capabilities"]["add"]).any(|it| it != "NET_BIND_SERVICE")
    };
    let is_pod_spec = containers(body).next().is_some();
    if containers(body).any(|container| container["image"].as_str().is_none_or(str::is_empty)) {
        Some("a host process")
    } else if items(&body["volumes"]).any(|volume| !volume["hostPath"].is_null()) {
        Some("a host mount")
    } else if containers(body).any(has_powers) {
        Some("a privileged container")
    } else if is_pod_spec && ["hostPID", "hostIPC", "hostNetwork"].into_iter().any(|field| is_on(&body[field])) {
        Some("a namespace of the host")
    } else {
        fields.values().find_map(host_access)
    }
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
    for container in containers(spec) {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_host_access_in_pods_and_in_templates() {
        let (plain, process) = (json!([{"image": "a"}]), Some("a host process"));
        let with = |context: Value| json!({"containers": [{"image": "a", "securityContext": context}]});
        for (spec, expected) in [
            (json!({"containers": plain, "hostPID": false, "volumes": [{"emptyDir": {}}]}), None),
            (json!({"containers": [{"command": ["sh"]}]}), process),
            (json!({"containers": [{"image": ""}]}), process),
            (json!({"containers": [{"image": []}]}), process),
            (json!({"containers": plain, "initContainers": [{}]}), process),
            (json!({"containers": plain, "volumes": [{"hostPath": {}}]}), Some("a host mount")),
            (json!({"containers": plain, "hostNetwork": true}), Some("a namespace of the host")),
            (with(json!({"privileged": true})), Some("a privileged container")),
            (with(json!({"capabilities": {"add": ["SYS_ADMIN"]}})), Some("a privileged container")),
            (with(json!({"privileged": false, "capabilities": {"add": ["NET_BIND_SERVICE"]}})), None),
        ] {
            let in_cron_job = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}});
            for body in [json!({"spec": spec}), in_cron_job, json!({"spec": {"tasks": [{"template": {"spec": spec}}]}})]
            {
                assert_eq!(host_access(&body), expected, "{body}");
            }
        }
    }
}
