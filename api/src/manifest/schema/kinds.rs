//! The schema of each whole object. The registry in `crate::kinds` says which kind has which.

use super::Type::{self, *};
use super::autoscaling::{HORIZONTAL_SPEC, VERTICAL_SPEC};
use super::common::*;
use super::pod::POD_SPEC;
use super::queues::{CLUSTER_QUEUE_SPEC, COHORT_SPEC, FLAVOR_SPEC, LOCAL_QUEUE_SPEC};
pub use super::volumes::STORAGE_CLASS;
use super::volumes::{CLAIM_SPEC, PERSISTENT_VOLUME_SPEC};
use super::workloads::*;
use super::{field, refused, required, stored};

/// A whole object: the fields that every kind has, and its own.
macro_rules! root {
    ($($own:expr),+ $(,)?) => { Object(&[API_VERSION, KIND, METADATA, STATUS, $($own),+]) };
}

pub const POD: Type = root![required("spec", POD_SPEC)];
pub const NAMESPACE: Type = root![field("spec", Object(&[field("finalizers", TEXTS)]))];
pub const DEPLOYMENT: Type = root![required("spec", DEPLOYMENT_SPEC)];
pub const JOB: Type = root![required("spec", JOB_SPEC)];
pub const REPLICA_SET: Type = root![required("spec", REPLICA_SET_SPEC)];
pub const REPLICATION_CONTROLLER: Type = root![required("spec", REPLICATION_CONTROLLER_SPEC)];
pub const STATEFUL_SET: Type = root![required("spec", STATEFUL_SET_SPEC)];
pub const DAEMON_SET: Type = root![required("spec", DAEMON_SET_SPEC)];
pub const CRON_JOB: Type = root![required("spec", CRON_JOB_SPEC)];
pub const PERSISTENT_VOLUME: Type = root![required("spec", PERSISTENT_VOLUME_SPEC)];
pub const SERVICE: Type = root![field("spec", SERVICE_SPEC)];
pub const HORIZONTAL_AUTOSCALER: Type = root![required("spec", HORIZONTAL_SPEC)];
pub const VERTICAL_AUTOSCALER: Type = root![required("spec", VERTICAL_SPEC)];
pub const VOLUME_CLAIM: Type = root![field("spec", CLAIM_SPEC)];
pub const DISRUPTION_BUDGET: Type = root![field("spec", BUDGET_SPEC)];
pub const RESOURCE_QUOTA: Type = root![field("spec", QUOTA_SPEC)];
pub const LIMIT_RANGE: Type = root![field("spec", Object(&[field("limits", List(&LIMIT_RANGE_ITEM))]))];
pub const POD_GROUP: Type = root![field("spec", POD_GROUP_SPEC)];
pub const TOPOLOGY: Type =
    root![required("spec", Object(&[required("levels", List(&Object(&[required("nodeLabel", Text)])))]))];
pub const CLUSTER_QUEUE: Type = root![field("spec", CLUSTER_QUEUE_SPEC)];
pub const LOCAL_QUEUE: Type = root![required("spec", LOCAL_QUEUE_SPEC)];
pub const COHORT: Type = root![field("spec", COHORT_SPEC)];
pub const RESOURCE_FLAVOR: Type = root![field("spec", FLAVOR_SPEC)];
pub const WORKLOAD_PRIORITY_CLASS: Type = root![required("value", INT32), field("description", Text)];
pub const SCHEDULER: Type = root![field("spec", Object(&[field("paused", Bool)]))];
pub const CELL_CONFIG: Type = root![field("spec", CELL_CONFIG_SPEC)];

/// The schema of any other kind, of which only the envelope is checked.
pub const OPAQUE: Type = Open(&[API_VERSION, KIND, METADATA, STATUS]);

/// A node's status is input, because it says what the node offers. Agents report more in it than Kubernetes does.
pub const NODE: Type = Object(&[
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
    stored("podPreemptionPolicy", Any),
]);

pub const TAINT: Type =
    Object(&[required("key", Text), field("value", Text), required("effect", TAINT_EFFECT), field("timeAdded", Text)]);

const CELL_CONFIG_SPEC: Type = Object(&[
    field("productionPriority", INT32),
    field("reclaimAfterSeconds", INT32),
    field("usageHalfLifeSeconds", COUNT),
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

pub const CONFIG_MAP: Type = root![field("data", TEXT_MAP), field("binaryData", TEXT_MAP), field("immutable", Bool)];

pub const SECRET: Type =
    root![field("data", TEXT_MAP), field("stringData", TEXT_MAP), field("type", Text), field("immutable", Bool)];

/// The schema of a ServiceAccount, which pods name and to which an admin gives a role.
pub const SERVICE_ACCOUNT: Type = root![
    field("automountServiceAccountToken", Bool),
    stored("imagePullSecrets", List(&NAME_ONLY)),
    stored("secrets", Any),
];

pub const PRIORITY_CLASS: Type = root![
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
    refused("queue", Text, "a pod joins a queue by the label kueue.x-k8s.io/queue-name").unless(&["default"]),
]);
