//! Nodes and pods in one line each.

use omega_cell::{
    Draft, ESTIMATE_ANNOTATION, FAKE_ANNOTATION, FAKE_DURATION_ANNOTATION, GANG_LABEL, Key,
    PREFERRED_TOPOLOGY_ANNOTATION, QUEUE_LABEL, REQUIRED_TOPOLOGY_ANNOTATION, parse_duration,
};
use serde_json::{Value, json};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Returns the first word, and the `key=value` words after it.
#[track_caller]
pub(super) fn words(shorthand: &str) -> (&str, Vec<(&str, &str)>) {
    let mut words = shorthand.split_whitespace();
    let name = words.next().expect("a shorthand starts with a name");
    (name, words.map(|word| word.split_once('=').unwrap_or_else(|| panic!("{word:?} is not key=value"))).collect())
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Checks that `key` names a resource. A misspelt key would otherwise be a resource that no node has.
#[track_caller]
pub(super) fn resource(key: &str) -> &str {
    let is_standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&key) || key.starts_with("hugepages-");
    assert!(is_standard || key.contains('/'), "{key:?} is no setting and no resource, such as cpu or nvidia.com/gpu");
    key
}

#[track_caller]
fn seconds(duration: &str) -> Value {
    parse_duration(duration).expect("a duration, such as 30 or 5m").as_secs().into()
}

fn topology_key(domain: &str) -> &str {
    match domain {
        "node" => HOSTNAME_LABEL,
        "zone" => ZONE_LABEL,
        label => label,
    }
}

/// Returns a fake node, such as `n1 cpu=4 memory=8Gi zone=a @disk=ssd taint=gpu:NoSchedule`.
///
/// `@key=value` is a label, `#key=value` an annotation, and `zone` the standard zone label. Any other key is a resource.
///
/// ```
/// use omega_client::testing::node;
///
/// let draft = node("n1 cpu=4 @disk=ssd");
/// assert_eq!((draft.key.name.as_str(), draft.labels.get("disk")), ("n1", Some("ssd")));
/// ```
#[track_caller]
pub fn node(shorthand: &str) -> Draft {
    let (name, settings) = words(shorthand);
    let (mut labels, mut spec, mut allocatable) = (vec![(HOSTNAME_LABEL, name)], json!({}), json!({}));
    let mut annotations = vec![(FAKE_ANNOTATION, "true")];
    for (key, value) in settings {
        match (key.split_at_checked(1), key) {
            (Some(("@", label)), _) => labels.push((label, value)),
            (Some(("#", annotation)), _) => annotations.push((annotation, value)),
            (_, "zone") => labels.push((ZONE_LABEL, value)),
            (_, "taint") => {
                let (key, effect) = value.split_once(':').unwrap_or((value, "NoSchedule"));
                push(&mut spec["taints"], json!({"key": key, "effect": effect}));
            }
            _ => allocatable[resource(key)] = json!(value),
        }
    }
    let mut draft = Draft::new(Key::node(name), json!({"apiVersion": "v1", "spec": spec}));
    draft.labels = labels.into_iter().collect();
    draft.annotations = annotations.into_iter().collect();
    draft.status = json!({"allocatable": allocatable}).into();
    draft
}

/// Returns a pod, such as `a cpu=500m memory=1Gi @app=web` or `shop/b scheduler=batch ?disk=ssd tolerate=gpu node=n1`.
///
/// | Key | Meaning |
/// |---|---|
/// | `@key`, `#key`, `?key` | A label, an annotation, and a node selector |
/// | `scheduler`, `node` | Its `schedulerName`, and the node to place it on |
/// | `tolerate`, `port` | A taint's key, and a host port |
/// | `priority` | A number, or the name of a priority class |
/// | `preempt=never` | Its `preemptionPolicy` |
/// | `gang`, `queue` | The name of its `PodGroup`, and of its `LocalQueue` |
/// | `apart` | `node`, `zone` or a label: it shares none with a pod that has all of its labels |
/// | `spread` | Likewise: such pods are spread over them, with a skew of at most 1 |
/// | `duration` | How long it runs on a fake node, if the controllers play those |
/// | `limit`, `estimate`, `grace` | How long it may run, is expected to run, and gets to stop |
/// | `require`, `prefer` | `node`, `zone` or a label: its gang must, or should, share one |
/// | any other | A resource, such as `cpu` or `nvidia.com/gpu` |
///
/// ```
/// use omega_client::testing::pod;
///
/// let draft = pod("shop/web cpu=1 @app=web");
/// assert_eq!((draft.key.to_string().as_str(), draft.labels.get("app")), ("pod/shop/web", Some("web")));
/// ```
#[track_caller]
pub fn pod(shorthand: &str) -> Draft {
    let (name, settings) = words(shorthand);
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let (mut labels, mut spec, mut requests, mut node) = (Vec::new(), json!({}), json!({}), None);
    let (mut annotations, mut ports) = (Vec::new(), json!([]));
    let mut terms = Vec::new();
    for (key, value) in settings {
        match (key.split_at_checked(1), key) {
            (Some(("@", label)), _) => labels.push((label, value)),
            (Some(("#", annotation)), _) => annotations.push((annotation, value)),
            (Some(("?", label)), _) => spec["nodeSelector"][label] = json!(value),
            (_, "scheduler") => spec["schedulerName"] = json!(value),
            (_, "tolerate") => push(&mut spec["tolerations"], json!({"key": value, "operator": "Exists"})),
            (_, "priority") => match value.parse::<i32>() {
                Ok(priority) => spec["priority"] = json!(priority),
                Err(_) => spec["priorityClassName"] = json!(value),
            },
            (_, "preempt") if value == "never" => spec["preemptionPolicy"] = json!("Never"),
            (_, "queue") => labels.push((QUEUE_LABEL, value)),
            (_, "gang") => labels.push((GANG_LABEL, value)),
            (_, "apart" | "spread") => terms.push((key, topology_key(value))),
            (_, "duration") => annotations.push((FAKE_DURATION_ANNOTATION, value)),
            (_, "estimate") => annotations.push((ESTIMATE_ANNOTATION, value)),
            (_, "limit") => spec["activeDeadlineSeconds"] = seconds(value),
            (_, "grace") => spec["terminationGracePeriodSeconds"] = seconds(value),
            (_, "require") => annotations.push((REQUIRED_TOPOLOGY_ANNOTATION, topology_key(value))),
            (_, "prefer") => annotations.push((PREFERRED_TOPOLOGY_ANNOTATION, topology_key(value))),
            (_, "port") => {
                let port: u16 = value.parse().expect("a port's number");
                push(&mut ports, json!({"containerPort": port, "hostPort": port}));
            }
            (_, "node") => node = Some(value.into()),
            _ => requests[resource(key)] = json!(value),
        }
    }
    for (kind, domain) in terms {
        let alike: Value = labels.iter().copied().collect();
        let mut term = json!({"topologyKey": domain, "labelSelector": {"matchLabels": alike}});
        if kind == "apart" {
            push(&mut spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"], term);
        } else {
            (term["maxSkew"], term["whenUnsatisfiable"]) = (json!(1), json!("DoNotSchedule"));
            push(&mut spec["topologySpreadConstraints"], term);
        }
    }
    spec["containers"] = json!([{"name": "main", "image": "none", "resources": {"requests": requests}}]);
    if ports != json!([]) {
        spec["containers"][0]["ports"] = ports;
    }
    let mut draft = Draft::new(Key::pod(namespace, name), json!({"apiVersion": "v1", "spec": spec}));
    draft.annotations = annotations.into_iter().collect();
    (draft.labels, draft.node) = (labels.into_iter().collect(), node);
    draft
}
