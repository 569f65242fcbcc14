//! The kinds whose fields are known.

use super::Type::{self, *};
use super::autoscaling::{HORIZONTAL_SPEC, VERTICAL_SPEC};
use super::common::*;
use super::pod::POD_SPEC;
use super::volumes::{CLAIM_SPEC, PERSISTENT_VOLUME_SPEC, STORAGE_CLASS};
use super::workloads::*;
use super::{field, refused, required, stored};

pub struct Kind {
    pub name: &'static str,
    pub api_versions: &'static [&'static str],
    /// Versions that Kubernetes no longer serves, read as the first of `api_versions`.
    pub removed_versions: &'static [&'static str],
    pub shape: Type,
}

const fn enforced(name: &'static str, api_versions: &'static [&'static str], shape: Type) -> Kind {
    Kind { name, api_versions, removed_versions: &[], shape }
}

impl Kind {
    const fn formerly(self, removed_versions: &'static [&'static str]) -> Kind {
        Kind { removed_versions, ..self }
    }
}

/// A whole object: the fields that every kind has, and its own.
macro_rules! root {
    ($($own:expr),+ $(,)?) => { Object(&[API_VERSION, KIND, METADATA, STATUS, $($own),+]) };
}

const CORE: &[&str] = &["v1"];
const OMEGA: &[&str] = &["omega/v1"];
const APPS: &[&str] = &["apps/v1"];
const BATCH: &[&str] = &["batch/v1"];
const OLD_APPS: &[&str] = &["extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"];
const POD_GROUPS: &[&str] =
    &["scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"];

pub static KINDS: &[Kind] = &[
    enforced("Pod", CORE, root![required("spec", POD_SPEC)]),
    enforced("Node", CORE, NODE),
    enforced("Namespace", CORE, root![field("spec", Object(&[field("finalizers", TEXTS)]))]),
    enforced("Deployment", APPS, root![required("spec", DEPLOYMENT_SPEC)]).formerly(OLD_APPS),
    enforced("Job", BATCH, root![required("spec", JOB_SPEC)]),
    enforced("ReplicaSet", APPS, root![required("spec", REPLICA_SET_SPEC)]).formerly(OLD_APPS),
    enforced("ReplicationController", CORE, root![required("spec", REPLICATION_CONTROLLER_SPEC)]),
    enforced("StatefulSet", APPS, root![required("spec", STATEFUL_SET_SPEC)]).formerly(OLD_APPS),
    enforced("DaemonSet", APPS, root![required("spec", DAEMON_SET_SPEC)]).formerly(OLD_APPS),
    enforced("CronJob", BATCH, root![required("spec", CRON_JOB_SPEC)]).formerly(&["batch/v1beta1"]),
    enforced("Service", CORE, root![field("spec", SERVICE_SPEC)]),
    enforced(
        "HorizontalPodAutoscaler",
        &["autoscaling/v2", "autoscaling/v1"],
        root![required("spec", HORIZONTAL_SPEC)],
    )
    .formerly(&["autoscaling/v2beta2"]),
    enforced("VerticalPodAutoscaler", &["autoscaling.k8s.io/v1"], root![required("spec", VERTICAL_SPEC)])
        .formerly(&["autoscaling.k8s.io/v1beta2"]),
    enforced("ConfigMap", CORE, CONFIG_MAP),
    enforced("Secret", CORE, SECRET),
    enforced("PersistentVolumeClaim", CORE, root![field("spec", CLAIM_SPEC)]),
    enforced("PersistentVolume", CORE, root![required("spec", PERSISTENT_VOLUME_SPEC)]),
    enforced("StorageClass", &["storage.k8s.io/v1"], STORAGE_CLASS).formerly(&["storage.k8s.io/v1beta1"]),
    enforced("ServiceAccount", CORE, SERVICE_ACCOUNT),
    enforced("PriorityClass", &["scheduling.k8s.io/v1"], PRIORITY_CLASS).formerly(&["scheduling.k8s.io/v1beta1"]),
    enforced("PodDisruptionBudget", &["policy/v1"], root![field("spec", BUDGET_SPEC)]).formerly(&["policy/v1beta1"]),
    enforced("ResourceQuota", CORE, root![field("spec", QUOTA_SPEC)]),
    enforced("LimitRange", CORE, root![field("spec", Object(&[field("limits", List(&LIMIT_RANGE_ITEM))]))]),
    enforced("PodGroup", POD_GROUPS, root![field("spec", POD_GROUP_SPEC)]),
    enforced("Scheduler", OMEGA, root![field("spec", Object(&[field("paused", Bool)]))]),
    enforced("CellConfig", OMEGA, root![field("spec", CELL_CONFIG_SPEC)]),
];

/// Any other kind: only the envelope is checked.
pub const OPAQUE: Type = Open(&[API_VERSION, KIND, METADATA, STATUS]);

/// A node's status is input, because it says what the node offers. Agents report more in it than Kubernetes does.
const NODE: Type = Object(&[
    API_VERSION,
    KIND,
    METADATA,
    field("spec", NODE_SPEC),
    field("status", Open(&[field("allocatable", QUANTITIES), field("capacity", QUANTITIES)])),
]);

const NODE_SPEC: Type = Object(&[
    field("taints", List(&TAINT)),
    field("unschedulable", Bool),
    field("externalID", Text),
    field("providerID", Text),
    stored("configSource", Any),
    stored("podCIDR", Text),
    stored("podCIDRs", TEXTS),
]);

const TAINT: Type =
    Object(&[required("key", Text), field("value", Text), required("effect", TAINT_EFFECT), field("timeAdded", Text)]);

const CELL_CONFIG_SPEC: Type = Object(&[
    field("productionPriority", INT32),
    field("reclaimAfterSeconds", INT32),
    field("network", Object(&[field("podRange", Text), field("serviceRange", Text), field("nodePortRange", Text)])),
]);

const ONLY_IPV4: &str = "a Service has only an IPv4 address";

const SERVICE_SPEC: Type = Object(&[
    field("allocateLoadBalancerNodePorts", Bool),
    field("clusterIP", Text),
    field("clusterIPs", TEXTS),
    stored("externalIPs", TEXTS),
    field("externalName", Text),
    field("externalTrafficPolicy", OneOf(&["Cluster", "Local"])),
    stored("healthCheckNodePort", OPTIONAL_PORT),
    field("internalTrafficPolicy", OneOf(&["Cluster", "Local"])),
    refused("ipFamilies", List(&OneOf(&["IPv4", "IPv6"])), ONLY_IPV4).unless(&["IPv4"]),
    refused("ipFamilyPolicy", OneOf(&["SingleStack", "PreferDualStack", "RequireDualStack"]), ONLY_IPV4)
        .unless(&["SingleStack", "PreferDualStack"]),
    stored("loadBalancerClass", Text),
    stored("loadBalancerIP", Text),
    refused("loadBalancerSourceRanges", TEXTS, "a node port is open to every address").unless(&["0.0.0.0/0"]),
    field("ports", List(&SERVICE_PORT)),
    field("publishNotReadyAddresses", Bool),
    field("selector", TEXT_MAP),
    field("sessionAffinity", OneOf(&["ClientIP", "None"])),
    field("sessionAffinityConfig", Object(&[field("clientIP", Object(&[field("timeoutSeconds", COUNT)]))])),
    stored("trafficDistribution", Text),
    field("type", OneOf(&["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"])),
]);

const SERVICE_PORT: Type = Object(&[
    required("port", PORT),
    field("appProtocol", Text),
    field("name", Text),
    field("nodePort", OPTIONAL_PORT),
    field("protocol", PROTOCOL),
    field("targetPort", IntOrText),
]);

const CONFIG_MAP: Type = root![field("data", TEXT_MAP), field("binaryData", TEXT_MAP), field("immutable", Bool)];

const SECRET: Type =
    root![field("data", TEXT_MAP), field("stringData", TEXT_MAP), field("type", Text), field("immutable", Bool)];

/// Pods name it, and an admin gives it a role.
const SERVICE_ACCOUNT: Type = root![
    field("automountServiceAccountToken", Bool),
    stored("imagePullSecrets", List(&NAME_ONLY)),
    stored("secrets", Any),
];

const PRIORITY_CLASS: Type = root![
    field("value", INT32),
    field("description", Text),
    field("globalDefault", Bool),
    field("preemptionPolicy", PREEMPTION_POLICY),
];

const BUDGET_SPEC: Type = Object(&[
    field("selector", LABEL_SELECTOR),
    field("minAvailable", IntOrText),
    field("maxUnavailable", IntOrText),
    field("unhealthyPodEvictionPolicy", OneOf(&["IfHealthyBudget", "AlwaysAllow"])),
]);

const QUOTA_SPEC: Type = Object(&[
    field("hard", QUANTITIES),
    field("scopes", TEXTS),
    field("scopeSelector", Object(&[field("matchExpressions", List(&SCOPE_EXPRESSION))])),
]);

const SCOPE_EXPRESSION: Type =
    Object(&[required("scopeName", Text), required("operator", Text), field("values", TEXTS)]);

const LIMIT_RANGE_ITEM: Type = Object(&[
    required("type", OneOf(&["Container", "Pod", "PersistentVolumeClaim"])),
    field("default", QUANTITIES),
    field("defaultRequest", QUANTITIES),
    field("max", QUANTITIES),
    field("min", QUANTITIES),
    field("maxLimitRequestRatio", TEXT_MAP),
]);

const BY_MIN_MEMBER: &str = "a gang starts as soon as minMember of its pods fit";

const POD_GROUP_SPEC: Type = Object(&[
    field("minMember", COUNT),
    refused("minResources", QUANTITIES, BY_MIN_MEMBER),
    stored("scheduleTimeoutSeconds", COUNT),
    refused("minTaskMember", Map(&COUNT), BY_MIN_MEMBER),
    refused("networkTopology", Any, "pod affinity keeps the pods of a gang together"),
    stored("priorityClassName", Text),
    refused("queue", Text, "a ResourceQuota bounds the gangs of a namespace").unless(&["default"]),
]);
