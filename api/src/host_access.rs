//! Finds what in a body would reach into a node's own system. Only credentials with `--allow-host` may write that.
//!
//! Invariant: the check parses a pod's spec into the same structs that the agent runs the pod from, and a spec that
//! does not parse counts as host access. So no spelling of a field can hide it from the check and still have an effect
//! on the agent.

use std::fmt;

use serde_json::Value;

use crate::model::{
    ContainerSpec, DEFAULT_CAPABILITIES, PodSpec, Probe, SecurityContext, VolumeMount, read_leniently, read_strictly,
};

/// No agent runs ephemeral containers yet. They are checked like the other containers, so that none is stored unchecked
/// meanwhile.
const EPHEMERAL_CONTAINERS: &str = "ephemeralContainers";

/// One way of reaching into a node. It displays as words that follow "has".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    Process,
    LocalImage,
    Mount,
    MountOverSystem,
    Privileged,
    Unconfined,
    Namespace,
    Port,
    CallToHost,
    /// The spec shows no access, but it has a field of the wrong type, so nothing is certain.
    Unreadable,
}

impl fmt::Display for HostAccess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            HostAccess::Process => "a host process",
            HostAccess::LocalImage => "an image from a node's disk",
            HostAccess::Mount => "a host mount",
            HostAccess::MountOverSystem => "a mount over the system's folders",
            HostAccess::Privileged => "a privileged container",
            HostAccess::Unconfined => "an unconfined container",
            HostAccess::Namespace => "a namespace of the host",
            HostAccess::Port => "a port of the host",
            HostAccess::CallToHost => "a probe or hook that names a host",
            HostAccess::Unreadable => {
                "a pod spec with a field of the wrong type, which cannot be checked for host access"
            }
        })
    }
}

/// Returns how `body` would reach into a node. It looks at every depth, since any kind may hold a pod's template.
pub fn host_access(body: &Value) -> Option<HostAccess> {
    match body {
        Value::Array(items) => items.iter().find_map(host_access),
        Value::Object(fields) => in_map(body).or_else(|| fields.values().find_map(host_access)),
        _ => None,
    }
}

/// Checks one map, without the maps nested in it.
fn in_map(map: &Value) -> Option<HostAccess> {
    let has_items = |field: &str| map[field].as_array().is_some_and(|items| !items.is_empty());
    if ["containers", "initContainers", EPHEMERAL_CONTAINERS].into_iter().any(has_items) {
        return in_pod_spec(map);
    }
    // A custom kind may list the volumes of its pods apart from their containers.
    let lists_host_path = has_items("volumes") && has_host_path(&PodSpec::from_json(map));
    (lists_host_path || is_host_volume(map)).then_some(HostAccess::Mount)
}

fn in_pod_spec(json: &Value) -> Option<HostAccess> {
    let ephemeral = &json[EPHEMERAL_CONTAINERS];
    match (PodSpec::from_json_strictly(json), read_strictly::<Option<Vec<ContainerSpec>>>(ephemeral)) {
        (Ok(spec), Ok(ephemeral)) => {
            find_access(&spec, &ephemeral.unwrap_or_default()).or(is_host_volume(json).then_some(HostAccess::Mount))
        }
        // The readable part of the spec may give a more specific answer.
        _ => find_access(&PodSpec::from_json(json), &read_leniently::<Vec<_>>(ephemeral))
            .or(Some(HostAccess::Unreadable)),
    }
}

fn find_access(spec: &PodSpec, ephemeral: &[ContainerSpec]) -> Option<HostAccess> {
    let any = |test: fn(&ContainerSpec) -> bool| spec.all_containers().chain(ephemeral).any(test);
    if any(ContainerSpec::is_host_process) {
        Some(HostAccess::Process)
    } else if any(|container| container.image.trim_start().starts_with("oci:")) {
        Some(HostAccess::LocalImage)
    } else if has_host_path(spec) {
        Some(HostAccess::Mount)
    } else if any(|container| container.volume_mounts.iter().any(covers_the_system)) {
        Some(HostAccess::MountOverSystem)
    } else if any(|container| is_privileged(&container.security_context)) {
        Some(HostAccess::Privileged)
    } else if is_unconfined(&spec.security_context) || any(|container| is_unconfined(&container.security_context)) {
        Some(HostAccess::Unconfined)
    } else if spec.host_pid || spec.host_ipc || spec.host_network {
        Some(HostAccess::Namespace)
    } else if any(|container| container.ports.iter().any(|port| port.host_port != 0)) {
        Some(HostAccess::Port)
    } else if any(|container| container.probes_and_hooks().any(names_a_host)) {
        Some(HostAccess::CallToHost)
    } else {
        None
    }
}

fn has_host_path(spec: &PodSpec) -> bool {
    spec.volumes.iter().any(|volume| volume.host_path.is_some())
}

/// Whether `spec` is that of a PersistentVolume with a path on the nodes. Values of any type count.
fn is_host_volume(spec: &Value) -> bool {
    !spec["capacity"].is_null() && ["hostPath", "local"].iter().any(|source| !spec[source]["path"].is_null())
}

/// Whether the mount covers a system folder. runc trusts what it finds at these paths while it sets a container up, so
/// a volume there could mislead it.
fn covers_the_system(mount: &VolumeMount) -> bool {
    let parts: Vec<&str> = mount.mount_path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    match parts[..] {
        _ if parts.contains(&"..") => true,
        ["dev", "shm", ..] => false,
        [] | ["dev" | "proc" | "sys", ..] => true,
        _ => false,
    }
}

/// Whether the container is privileged or adds a capability that containers do not have by default.
fn is_privileged(context: &SecurityContext) -> bool {
    context.privileged || context.capabilities.added().iter().any(|name| !DEFAULT_CAPABILITIES.contains(&name.as_str()))
}

/// Whether seccomp or the masking of `/proc` is relaxed. Any setting that is not known to be the default counts.
fn is_unconfined(context: &SecurityContext) -> bool {
    let profile = context.seccomp_profile.as_ref().map_or("", |profile| profile.kind.as_str());
    let masks_proc = context.proc_mount.is_null() || matches!(context.proc_mount.as_str(), Some("" | "Default"));
    !matches!(profile, "" | "RuntimeDefault") || !masks_proc
}

/// Whether the probe has a `host`. The agent makes the call, so it would reach what only the node can.
fn names_a_host(probe: &Probe) -> bool {
    probe.network_actions().any(|action| !action.host.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::HostAccess::*;
    use super::host_access;

    #[test]
    fn finds_host_access_in_pods_and_in_templates() {
        let (plain, process) = (json!([{"image": "a"}]), Some(Process));
        let unconfined = Some(Unconfined);
        let with = |context: Value| json!({"containers": [{"image": "a", "securityContext": context}]});
        let mounting = |path: &str| json!({"containers": [{"image": "a", "volumeMounts": [{"mountPath": path}]}]});
        let covering = Some(MountOverSystem);
        let having = |field: &str, value: Value| json!({"containers": [{"image": "a", field: value}]});
        let calling = Some(CallToHost);
        for (spec, expected) in [
            (having("ports", json!([{"containerPort": 80}, {"containerPort": 81, "hostPort": 0}])), None),
            (having("ports", json!([{"containerPort": 80, "hostPort": 22}])), Some(Port)),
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
            (json!({"containers": plain, "volumes": [{"hostPath": {}}]}), Some(Mount)),
            (json!({"containers": plain, "hostNetwork": true}), Some(Namespace)),
            (with(json!({"privileged": true})), Some(Privileged)),
            (with(json!({"capabilities": {"add": ["SYS_ADMIN"]}})), Some(Privileged)),
            (with(json!({"privileged": false, "capabilities": {"add": ["NET_BIND_SERVICE"]}})), None),
            (with(json!({"capabilities": {"add": ["CHOWN", "CAP_SETUID"]}})), None),
            (with(json!({"capabilities": {"add": ["CHOWN", "ALL"]}})), Some(Privileged)),
            (json!({"containers": [{"image": "oci:/images:a"}]}), Some(LocalImage)),
            (with(json!({"seccompProfile": {"type": "RuntimeDefault"}, "procMount": "Default"})), None),
            (with(json!({"seccompProfile": {"type": "Localhost"}})), unconfined),
            (with(json!({"procMount": "Unmasked"})), unconfined),
            (json!({"containers": plain, "securityContext": {"seccompProfile": {"type": "Unconfined"}}}), unconfined),
            (with(json!({"capabilities": {"add": ["chown"]}})), None),
            (with(json!({"capabilities": {"add": ["sys_admin"]}})), Some(Privileged)),
            (with(json!({"privileged": null, "procMount": null})), None),
            (json!({"containers": plain, "ephemeralContainers": [{}]}), process),
            (json!({"volumes": [{"hostPath": {"path": "/"}}]}), Some(Mount)),
            (json!({"capacity": {}, "local": {"path": "/"}}), Some(Mount)),
            (json!({"containers": "text", "volumes": ["a"], "hostNetwork": true}), None),
            (json!({"containers": plain, "hostPID": "yes"}), Some(Unreadable)),
            (json!({"containers": plain, "volumes": [["v", null, {"path": "/"}]]}), Some(Unreadable)),
            (json!({"containers": plain, "volumes": [{"hostPath": "/"}]}), Some(Unreadable)),
            (with(json!({"capabilities": [["SYS_ADMIN"]]})), Some(Unreadable)),
            (having("ports", json!([{"hostPort": "22"}])), Some(Unreadable)),
            (json!({"containers": plain, "hostIPC": true, "hostname": 1}), Some(Namespace)),
        ] {
            let in_cron_job = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}});
            for body in [json!({"spec": spec}), in_cron_job, json!({"spec": {"tasks": [{"template": {"spec": spec}}]}})]
            {
                assert_eq!(host_access(&body), expected, "{body}");
            }
        }
    }
}
