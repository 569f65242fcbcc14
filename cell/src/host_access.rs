//! What in a pod's spec reaches into its node's own system.

use serde_json::Value;

/// What every container has anyway, so that adding one gains nothing.
const DEFAULT_CAPABILITIES: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of a pod's spec, of every sort.
pub fn containers_of(spec: &Value) -> impl Iterator<Item = &Value> {
    ["containers", "initContainers", "ephemeralContainers"].into_iter().flat_map(|list| items(&spec[list]))
}

fn is_on(flag: &Value) -> bool {
    !matches!(flag, Value::Null | Value::Bool(false))
}

fn is_default_capability(capability: &Value) -> bool {
    capability.as_str().is_some_and(|it| DEFAULT_CAPABILITIES.contains(&it.strip_prefix("CAP_").unwrap_or(it)))
}

/// Of a pod or a container. What is not known to be the default counts as looser.
fn is_unconfined(holder: &Value) -> bool {
    let differs = |value: &Value, default: &str| !(value.is_null() || value == "" || value == default);
    let context = &holder["securityContext"];
    differs(&context["seccompProfile"]["type"], "RuntimeDefault") || differs(&context["procMount"], "Default")
}

/// runc trusts what it finds at these while it sets a container up, so a volume there could mislead it.
fn covers_the_system(mount: &Value) -> bool {
    let parts = mount["mountPath"].as_str().unwrap_or_default().split('/').filter(|part| !matches!(*part, "" | "."));
    match Vec::from_iter(parts)[..] {
        ref parts if parts.contains(&"..") => true,
        ["dev", "shm", ..] => false,
        [] | ["dev" | "proc" | "sys", ..] => true,
        _ => false,
    }
}

/// Whether `spec` is that of a PersistentVolume with a path on the nodes.
fn is_host_volume(spec: &Value) -> bool {
    !spec["capacity"].is_null() && ["hostPath", "local"].iter().any(|source| !spec[source]["path"].is_null())
}

fn has_host_port(container: &Value) -> bool {
    items(&container["ports"]).any(|port| !port["hostPort"].is_null() && port["hostPort"] != 0)
}

/// The agent makes these calls, so a `host` would reach what only the node can.
fn calls_another_host(container: &Value) -> bool {
    let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|name| &container[name]);
    let hooks = ["postStart", "preStop"].map(|name| &container["lifecycle"][name]);
    let calls = probes.into_iter().chain(hooks).flat_map(|it| ["httpGet", "tcpSocket", "grpc"].map(|way| &it[way]));
    calls.map(|call| &call["host"]).any(|host| !host.is_null() && host != "")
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
        is_on(&context["privileged"]) || !items(&context["capabilities"]["add"]).all(is_default_capability)
    };
    let is_pod_spec = containers_of(body).next().is_some();
    if containers_of(body).any(|container| container["image"].as_str().is_none_or(str::is_empty)) {
        Some("a host process")
    } else if containers_of(body).filter_map(|it| it["image"].as_str()).any(|it| it.trim_start().starts_with("oci:")) {
        Some("an image from a node's disk")
    } else if items(&body["volumes"]).any(|volume| !volume["hostPath"].is_null()) || is_host_volume(body) {
        Some("a host mount")
    } else if containers_of(body).flat_map(|container| items(&container["volumeMounts"])).any(covers_the_system) {
        Some("a mount over the system's folders")
    } else if containers_of(body).any(has_powers) {
        Some("a privileged container")
    } else if is_pod_spec && containers_of(body).chain([body]).any(is_unconfined) {
        Some("an unconfined container")
    } else if is_pod_spec && ["hostPID", "hostIPC", "hostNetwork"].into_iter().any(|field| is_on(&body[field])) {
        Some("a namespace of the host")
    } else if containers_of(body).any(has_host_port) {
        Some("a port of the host")
    } else if containers_of(body).any(calls_another_host) {
        Some("a probe or hook that names a host")
    } else {
        fields.values().find_map(host_access)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_host_access_in_pods_and_in_templates() {
        let (plain, process) = (json!([{"image": "a"}]), Some("a host process"));
        let unconfined = Some("an unconfined container");
        let with = |context: Value| json!({"containers": [{"image": "a", "securityContext": context}]});
        let mounting = |path: &str| json!({"containers": [{"image": "a", "volumeMounts": [{"mountPath": path}]}]});
        let covering = Some("a mount over the system's folders");
        let having = |field: &str, value: Value| json!({"containers": [{"image": "a", field: value}]});
        let calling = Some("a probe or hook that names a host");
        for (spec, expected) in [
            (having("ports", json!([{"containerPort": 80}, {"containerPort": 81, "hostPort": 0}])), None),
            (having("ports", json!([{"containerPort": 80, "hostPort": 22}])), Some("a port of the host")),
            (having("livenessProbe", json!({"httpGet": {"port": 80, "host": ""}})), None),
            (having("startupProbe", json!({"tcpSocket": {"port": 80, "host": "localhost"}})), calling),
            (having("lifecycle", json!({"preStop": {"httpGet": {"port": 80, "host": "localhost"}}})), calling),
            (mounting("/dev/shm"), None),
            (mounting("/devices"), None),
            (mounting("/./"), covering),
            (mounting("dev"), covering),
            (mounting("/dev/shm/../null"), covering),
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
            (with(json!({"capabilities": {"add": ["CHOWN", "CAP_SETUID"]}})), None),
            (with(json!({"capabilities": {"add": ["CHOWN", "ALL"]}})), Some("a privileged container")),
            (json!({"containers": [{"image": "oci:/images:a"}]}), Some("an image from a node's disk")),
            (with(json!({"seccompProfile": {"type": "RuntimeDefault"}, "procMount": "Default"})), None),
            (with(json!({"seccompProfile": {"type": "Localhost"}})), unconfined),
            (with(json!({"procMount": "Unmasked"})), unconfined),
            (json!({"containers": plain, "securityContext": {"seccompProfile": {"type": "Unconfined"}}}), unconfined),
        ] {
            let in_cron_job = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}});
            for body in [json!({"spec": spec}), in_cron_job, json!({"spec": {"tasks": [{"template": {"spec": spec}}]}})]
            {
                assert_eq!(host_access(&body), expected, "{body}");
            }
        }
    }
}
