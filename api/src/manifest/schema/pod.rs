//! The fields of a pod's spec.
//!
//! A `stored` field is accepted and has no effect. A `refused` field is an error, except with the values in `unless`.
//! Its text follows "Omega cannot enforce this:" in the message, so "it" and "its" there can refer to Omega.

use super::Type::{self, *};
use super::common::*;
use super::container::*;
use super::volumes::VOLUME;
use super::{field, refused, required, stored};

pub const POD_TEMPLATE: Type = Object(&[TEMPLATE_METADATA, required("spec", POD_SPEC)]);

pub const POD_SPEC: Type = Object(&[
    required("containers", List(&CONTAINER)),
    field("restartPolicy", RESTART_POLICY),
    field("terminationGracePeriodSeconds", SECONDS),
    field("schedulerName", Text),
    field("nodeName", Text),
    field("nodeSelector", TEXT_MAP),
    field("affinity", AFFINITY),
    field("tolerations", List(&TOLERATION)),
    field("overhead", QUANTITIES),
    field("resources", RESOURCES),
    field("initContainers", List(&INIT_CONTAINER)),
    field("preemptionPolicy", PREEMPTION_POLICY),
    field("priority", INT32),
    field("priorityClassName", Text),
    refused("resourceClaims", List(&RESOURCE_CLAIM), NO_DEVICE_CLAIMS),
    field("schedulingGates", List(&Object(&[required("name", Text)]))),
    refused("schedulingGroup", Any, GANGS_BY_LABEL),
    field("topologySpreadConstraints", List(&SPREAD_CONSTRAINT)),
    refused("workloadRef", Any, GANGS_BY_LABEL),
    field("activeDeadlineSeconds", SECONDS),
    field("automountServiceAccountToken", Bool),
    field("dnsConfig", DNS_CONFIG),
    field("dnsPolicy", OneOf(&["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"])),
    field("enableServiceLinks", Bool),
    stored("ephemeralContainers", Any),
    refused("evictionResponders", Any, "an eviction waits for no responder"),
    field("hostAliases", List(&Object(&[required("ip", Text), field("hostnames", TEXTS)]))),
    field("hostIPC", Bool),
    field("hostNetwork", Bool),
    field("hostPID", Bool),
    refused("hostUsers", Bool, "pods share the user namespace of their node").unless(&["true"]),
    field("hostname", Text),
    stored("hostnameOverride", Text),
    field("imagePullSecrets", List(&NAME_ONLY)),
    field("os", Object(&[refused("name", Text, "its nodes run Linux").unless(&["linux"])])),
    field("readinessGates", List(&Object(&[required("conditionType", Text)]))),
    refused("runtimeClassName", Text, "every container runs under the runc of its node"),
    field("securityContext", SECURITY_CONTEXT),
    field("serviceAccount", Text),
    field("serviceAccountName", Text),
    field("setHostnameAsFQDN", Bool),
    stored("shareProcessNamespace", Bool),
    field("subdomain", Text),
    field("volumes", List(&VOLUME)),
]);

pub const GANGS_BY_LABEL: &str = "a pod joins a gang by the label scheduling.x-k8s.io/pod-group";
const REQUIRED_TERMS: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED_TERMS: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const WEIGHT: Type = Int(1, 100);

const AFFINITY: Type = Object(&[
    field("nodeAffinity", NODE_AFFINITY),
    field("podAffinity", POD_AFFINITY),
    field("podAntiAffinity", POD_AFFINITY),
]);

const NODE_AFFINITY: Type = Object(&[
    field(REQUIRED_TERMS, NODE_SELECTOR),
    field(PREFERRED_TERMS, List(&Object(&[required("weight", WEIGHT), required("preference", NODE_TERM)]))),
]);

pub const NODE_SELECTOR: Type = Object(&[required("nodeSelectorTerms", List(&NODE_TERM))]);

const NODE_TERM: Type =
    Object(&[field("matchExpressions", List(&NODE_REQUIREMENT)), field("matchFields", List(&NODE_REQUIREMENT))]);

const NODE_REQUIREMENT: Type = Object(&[
    required("key", Text),
    required("operator", OneOf(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])),
    field("values", TEXTS),
]);

const POD_AFFINITY: Type = Object(&[
    field(REQUIRED_TERMS, List(&POD_TERM)),
    field(PREFERRED_TERMS, List(&Object(&[required("weight", WEIGHT), required("podAffinityTerm", POD_TERM)]))),
]);

const POD_TERM: Type = Object(&[
    required("topologyKey", Text),
    field("labelSelector", LABEL_SELECTOR),
    field("namespaces", TEXTS),
    field("namespaceSelector", LABEL_SELECTOR),
    field("matchLabelKeys", TEXTS),
    field("mismatchLabelKeys", TEXTS),
]);

const SPREAD_CONSTRAINT: Type = Object(&[
    required("maxSkew", Int(1, i32::MAX as i64)),
    required("topologyKey", Text),
    required("whenUnsatisfiable", OneOf(&["DoNotSchedule", "ScheduleAnyway"])),
    field("labelSelector", LABEL_SELECTOR),
    field("matchLabelKeys", TEXTS),
    field("minDomains", COUNT),
    field("nodeAffinityPolicy", OneOf(&["Honor", "Ignore"])),
    field("nodeTaintsPolicy", OneOf(&["Honor", "Ignore"])),
]);

pub const TOLERATION: Type = Object(&[
    field("key", Text),
    field("operator", OneOf(&["Equal", "Exists"])),
    field("value", Text),
    field("effect", TAINT_EFFECT),
    field("tolerationSeconds", INT64),
]);

const RESOURCE_CLAIM: Type =
    Object(&[required("name", Text), field("resourceClaimName", Text), field("resourceClaimTemplateName", Text)]);

const NAME_AND_VALUE: Type = Object(&[required("name", Text), field("value", Text)]);
const DNS_CONFIG: Type =
    Object(&[field("nameservers", TEXTS), field("searches", TEXTS), field("options", List(&NAME_AND_VALUE))]);

const SECURITY_CONTEXT: Type = Object(&[
    APP_ARMOR_PROFILE,
    field("fsGroup", COUNT),
    stored("fsGroupChangePolicy", Text),
    field("runAsGroup", COUNT),
    field("runAsNonRoot", Bool),
    field("runAsUser", COUNT),
    stored("seLinuxChangePolicy", Text),
    SE_LINUX_OPTIONS,
    field("seccompProfile", SECCOMP_PROFILE),
    field("supplementalGroups", List(&COUNT)),
    refused("supplementalGroupsPolicy", Text, "a user keeps the groups that the image gives it").unless(&["Merge"]),
    refused("sysctls", List(&NAME_AND_VALUE), "it sets no kernel parameter for a pod"),
    stored("windowsOptions", Any),
]);
