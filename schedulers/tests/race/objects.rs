//! Random objects, from so few names and values that they keep getting in each other's way.

use omega_client::{
    Draft, FAKE_ANNOTATION, GANG_LABEL, Key, MAINTENANCE_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION,
    REQUIRED_TOPOLOGY_ANNOTATION, kind,
};
use serde_json::{Value, json};

use crate::dice::Dice;

pub const NODES: &[&str] = &["n0", "n1", "n2", "n3", "n4"];
const NAMESPACES: &[&str] = &["red", "red", "blue"];
const APPS: &[&str] = &["web", "db"];
const GANGS: &[&str] = &["g0", "g1", "g2"];
const CLAIMS: &[&str] = &["v0", "v1", "v2"];
const GPU: &str = "x.io/gpu";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// `null`, which a manifest may write for any field that it leaves out, but for one time in `odds`.
fn seldom(dice: &Dice, odds: usize, value: Value) -> Value {
    if dice.one_in(odds) { value } else { Value::Null }
}

pub fn node(dice: &Dice, name: &str) -> Draft {
    let taint = json!({"key": "team", "value": dice.word(APPS), "effect": effect(dice)});
    let spec = json!({"unschedulable": dice.one_in(12), "taints": seldom(dice, 5, json!([taint]))});
    let spec = if dice.is_plain { json!({}) } else { spec };
    let mut draft = Draft::new(Key::node(name), json!({"spec": spec}));
    let labels =
        [("zone", dice.word(&["a", "b", "c"])), ("disk", dice.word(&["ssd", "hdd"])), ("age", dice.word(&["2", "10"]))];
    draft.labels = labels.into_iter().filter(|_| !dice.one_in(8)).chain([("host", name)]).collect();
    let fake = (dice.is_plain || !dice.one_in(6)).then_some((FAKE_ANNOTATION, "true"));
    let window = dice.one_in(8).then(|| dice.word(&["2030-01-01T00:05:00Z", "2030-01-01T01:00:00Z"]));
    draft.annotations = fake.into_iter().chain(window.map(|at| (MAINTENANCE_ANNOTATION, at))).collect();
    draft.status = node_status(dice).into();
    draft
}

pub fn node_status(dice: &Dice) -> Value {
    let memory = dice.word(&["2Gi", "4096Mi", "8Gi"]);
    json!({"allocatable": {"cpu": 2 + dice.below(4), "memory": memory, "pods": 3 + dice.below(5), GPU: dice.below(4)}})
}

/// What a node's pods reserve, as of a revision that may be long past.
pub fn lending(dice: &Dice, revision: u64) -> Value {
    let reserved = json!({"cpu": dice.word(&["0", "500m", "1", "3"]), "memory": dice.word(&["0", "1Gi", "8Gi"])});
    let reserved = if dice.one_in(8) { json!({"memory": "0"}) } else { reserved };
    json!({"revision": revision.saturating_sub(*dice.pick(&[0, 0, 0, 30])), "reserved": reserved})
}

fn effect(dice: &Dice) -> &'static str {
    dice.word(&["NoSchedule", "NoExecute", "PreferNoSchedule"])
}

fn selector(dice: &Dice) -> Value {
    let test = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    match dice.below(10) {
        0 => json!({}),
        1 => test("app", "NotIn", &[dice.word(APPS)]),
        2 => test("app", "In", APPS),
        3 => test("version", dice.word(&["Exists", "DoesNotExist"]), &[]),
        4 => seldom(dice, 2, json!({"matchLabels": {"app": dice.word(APPS), "version": "1"}})),
        _ => json!({"matchLabels": {"app": dice.word(APPS)}}),
    }
}

fn term(dice: &Dice) -> Value {
    let mut term = json!({"labelSelector": selector(dice), "topologyKey": dice.word(&["host", "zone"])});
    match dice.below(9) {
        0 => term["namespaces"] = json!([dice.word(NAMESPACES), dice.word(NAMESPACES)]),
        1 => term["namespaceSelector"] = json!({}),
        2 => term["namespaceSelector"] = json!({"matchLabels": {"tier": "gold"}}),
        3 => term["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "red"}}),
        4 | 5 => term[dice.word(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["version"]),
        _ => {}
    }
    term
}

fn spread(dice: &Dice, key: &str) -> Value {
    let is_hard = !dice.one_in(6);
    json!({
        "topologyKey": key,
        "labelSelector": selector(dice),
        "maxSkew": dice.pick(&[1, 1, 2]),
        "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": if is_hard { seldom(dice, 4, json!(3)) } else { Value::Null },
        "matchLabelKeys": seldom(dice, 4, json!(["version"])),
        "nodeAffinityPolicy": seldom(dice, 2, json!(dice.word(&["Honor", "Ignore"]))),
        "nodeTaintsPolicy": seldom(dice, 2, json!(dice.word(&["Honor", "Ignore"]))),
    })
}

fn node_term(dice: &Dice) -> Value {
    let (list, key, operator, value) = match dice.below(3) {
        0 => ("matchExpressions", "age", dice.word(&["Gt", "Lt"]), "5"),
        1 => ("matchExpressions", "zone", dice.word(&["In", "NotIn"]), "a"),
        _ => ("matchFields", "metadata.name", "NotIn", dice.word(NODES)),
    };
    json!({list: [{"key": key, "operator": operator, "values": [value]}]})
}

fn container(dice: &Dice, name: &str) -> Value {
    let amounts =
        json!({"cpu": dice.word(&["0", "500m", "0.5", "1", "1", "2"]), "memory": dice.word(&["0", "500M", "1Gi"])});
    json!({"name": name, "image": "none", "resources": {dice.word(&["requests", "requests", "limits"]): amounts}})
}

fn plain_pod_spec(dice: &Dice, scheduler: &str) -> Value {
    let requests = json!({"cpu": dice.word(&["500m", "1", "1", "2", "3"])});
    json!({
        "schedulerName": scheduler,
        "containers": [{"name": "main", "image": "none", "resources": {"requests": requests}}],
        "priority": dice.pick(&[0, 0, 0, 0, -5, 5]),
    })
}

fn pod_spec(dice: &Dice, scheduler: &str) -> Value {
    let mut spec = if dice.is_plain { plain_pod_spec(dice, scheduler) } else { constrained_pod_spec(dice, scheduler) };
    spec["activeDeadlineSeconds"] = json!(dice.pick(&[None, None, Some(10), Some(70), Some(370), Some(3000)]));
    spec["terminationGracePeriodSeconds"] = seldom(dice, 3, json!(0));
    spec
}

fn constrained_pod_spec(dice: &Dice, scheduler: &str) -> Value {
    let mut containers = vec![container(dice, "main")];
    containers.extend(dice.one_in(8).then(|| container(dice, "second")));
    if dice.one_in(3) {
        containers[0]["resources"]["limits"][GPU] = json!(dice.word(&["300m", "0.6", "600m", "600m", "1", "2"]));
    }
    let (address, protocol) = (dice.word(&["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]), dice.word(&["TCP", "TCP", "UDP"]));
    let port = json!({"containerPort": 80, "hostPort": 80, "hostIP": address, "protocol": protocol});
    containers[0]["ports"] = seldom(dice, 3, json!([port]));
    let toleration = match dice.below(3) {
        0 => json!({"operator": "Exists"}),
        1 => json!({"key": "team", "value": dice.word(APPS)}),
        _ => json!({"key": "team", "operator": "Exists", "effect": effect(dice)}),
    };
    let node_terms: Vec<Value> = (0..=dice.below(2)).map(|_| node_term(dice)).collect();
    let spreads: Vec<Value> = ["zone", "host"].iter().filter(|_| dice.one_in(7)).map(|key| spread(dice, key)).collect();
    let volume = |_| json!({"persistentVolumeClaim": {"claimName": dice.word(CLAIMS)}});
    let mut spec = json!({
        "volumes": seldom(dice, 6, (0..=dice.below(2)).map(volume).collect()),
        "schedulerName": scheduler,
        "schedulingGates": seldom(dice, 30, json!([{"name": "approval"}])),
        "containers": containers,
        "initContainers": seldom(dice, 10, json!([container(dice, "first")])),
        "overhead": seldom(dice, 10, json!({"cpu": "100m"})),
        "tolerations": seldom(dice, 2, json!([toleration])),
        "nodeSelector": seldom(dice, 8, json!({"disk": "ssd"})),
        "topologySpreadConstraints": spreads,
        "preemptionPolicy": seldom(dice, 6, json!("Never")),
        "affinity": {
            "nodeAffinity": seldom(dice, 8, json!({REQUIRED: {"nodeSelectorTerms": node_terms}})),
            "podAffinity": seldom(dice, 8, json!({REQUIRED: [term(dice)]})),
            "podAntiAffinity": seldom(dice, 5, json!({REQUIRED: [term(dice)]})),
        },
    });
    match dice.below(4) {
        0 => spec["priorityClassName"] = json!(dice.word(&["best-effort", "batch", "production", "monitoring", "own"])),
        1 | 2 => spec["priority"] = json!(dice.pick(&[-5, 0, 10, 20, 30])),
        _ => {}
    }
    spec
}

pub fn pod_labels(dice: &Dice) -> Vec<(&'static str, &'static str)> {
    let version = (!dice.one_in(3)).then(|| ("version", dice.word(&["1", "2"])));
    version.into_iter().chain([("app", dice.word(APPS))]).collect()
}

/// One pod, or a few alike, which may be a gang.
pub fn pods(dice: &Dice, scheduler: &str) -> Vec<Draft> {
    let mut draft = Draft::new(Key::pod(dice.word(NAMESPACES), "p-"), json!({"spec": pod_spec(dice, scheduler)}));
    let (mut labels, mut annotations) = (pod_labels(dice), Vec::new());
    let mut count = 2 + dice.below(2);
    match dice.below(if dice.is_plain { 10 } else { 16 }) {
        0 | 1 => labels.push((GANG_LABEL, dice.word(GANGS))),
        2 => annotations.push(("scheduling.k8s.io/group-name", dice.word(GANGS))),
        3 => {
            labels.push(("kueue.x-k8s.io/pod-group-name", dice.word(&["k0", "k1", "k2"])));
            annotations.push(("kueue.x-k8s.io/pod-group-total-count", "2"));
        }
        4 | 5 => {}
        _ => count = 1,
    }
    if dice.one_in(if count > 1 { 2 } else { 20 }) {
        let key =
            dice.word(&[REQUIRED_TOPOLOGY_ANNOTATION, REQUIRED_TOPOLOGY_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION]);
        annotations.push((key, dice.word(&["zone", "zone", "disk"])));
    }
    labels.extend(dice.one_in(if dice.is_plain { 12 } else { 3 }).then_some(("omega/borrow", "true")));
    (draft.labels, draft.annotations) = (labels.into_iter().collect(), annotations.into_iter().collect());
    draft.target = dice.one_in(14).then(|| dice.word(NODES).into());
    draft.node = dice.one_in(14).then(|| dice.word(NODES).into());
    draft.generate_name = true;
    vec![draft; count]
}

fn with_spec(kind: &str, namespace: &str, name: &str, spec: Value) -> Draft {
    Draft::new(Key::new(kind, namespace, name), json!({"spec": spec}))
}

pub fn pod_group(dice: &Dice) -> Draft {
    with_spec(kind::POD_GROUP, dice.word(NAMESPACES), dice.word(GANGS), json!({"minMember": dice.pick(&[2, 2, 3])}))
}

pub fn volume_claim(dice: &Dice) -> Draft {
    with_spec(kind::VOLUME_CLAIM, dice.word(NAMESPACES), dice.word(CLAIMS), json!({}))
}

pub fn cell_config(dice: &Dice) -> Draft {
    with_spec(kind::CELL_CONFIG, "", "default", json!({"productionPriority": dice.pick(&[0, 10, 10, 20])}))
}

/// Any object that tunes the rules.
pub fn setting(dice: &Dice, schedulers: &[&'static str]) -> Draft {
    let namespace = dice.word(NAMESPACES);
    // A plain race has only PodGroups and Topologies.
    match if dice.is_plain { *dice.pick(&[0, 0, 12]) } else { dice.below(15) } {
        0 | 1 => pod_group(dice),
        2..5 => {
            let entry = dice.word(&["cpu", "requests.cpu", "pods", "count/pods", "requests.x.io/gpu", "limits.cpu"]);
            let test = json!({"scopeName": "PriorityClass", "operator": dice.word(&["In", "NotIn"]), "values": ["own", "batch"]});
            let spec = json!({
                "hard": {entry: 2 + dice.below(8)},
                "scopes": seldom(dice, 6, json!([dice.word(&["BestEffort", "NotBestEffort"])])),
                "scopeSelector": seldom(dice, 4, json!({"matchExpressions": [test]})),
            });
            with_spec(kind::RESOURCE_QUOTA, namespace, dice.word(&["q0", "q1"]), spec)
        }
        5..8 => {
            let amount = if dice.one_in(2) { json!(dice.below(3)) } else { json!(dice.word(&["30%", "50%", "100%"])) };
            let policy = seldom(dice, 3, json!("AlwaysAllow"));
            let field = dice.word(&["minAvailable", "maxUnavailable"]);
            let spec = json!({"selector": selector(dice), field: amount, "unhealthyPodEvictionPolicy": policy});
            with_spec(kind::DISRUPTION_BUDGET, namespace, dice.word(&["b0", "b1"]), spec)
        }
        8 => with_spec(kind::SCHEDULER, "", dice.word(schedulers), json!({"paused": dice.one_in(2)})),
        9 => cell_config(dice),
        10 => with_spec("Deployment", namespace, "owner", json!({"replicas": seldom(dice, 2, json!(dice.below(5)))})),
        12 => {
            let levels = *dice.pick(&[["zone", "disk", "host"], ["age", "zone", "host"]]);
            let levels = levels.map(|label| json!({"nodeLabel": label}));
            with_spec(kind::TOPOLOGY, "", dice.word(&["t0", "t1"]), json!({"levels": levels}))
        }
        11 => {
            let policy = seldom(dice, 4, json!("Never"));
            let name = dice.word(&["own", "batch"]);
            let value = if name == "own" { 15 } else { 5 };
            let body = json!({"value": value, "globalDefault": dice.one_in(2), "preemptionPolicy": policy});
            Draft::new(Key::new(kind::PRIORITY_CLASS, "", name), body)
        }
        _ => {
            let mut draft = Draft::new(Key::new(kind::NAMESPACE, "", namespace), Value::Null);
            draft.labels = [("tier", dice.word(&["gold", "iron"]))].into_iter().collect();
            draft
        }
    }
}
