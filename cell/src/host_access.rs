//! What in a pod's spec reaches into its node's own system.

use serde_json::Value;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of a pod's spec, of every sort.
pub fn containers_of(spec: &Value) -> impl Iterator<Item = &Value> {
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
    let is_pod_spec = containers_of(body).next().is_some();
    if containers_of(body).any(|container| container["image"].as_str().is_none_or(str::is_empty)) {
        Some("a host process")
    } else if items(&body["volumes"]).any(|volume| !volume["hostPath"].is_null()) {
        Some("a host mount")
    } else if containers_of(body).any(has_powers) {
        Some("a privileged container")
    } else if is_pod_spec && ["hostPID", "hostIPC", "hostNetwork"].into_iter().any(|field| is_on(&body[field])) {
        Some("a namespace of the host")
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
