//! The fields of Kueue's kinds, in the versions `v1beta1` and `v1beta2`.

use super::Type::{self, *};
use super::common::*;
use super::kinds::TAINT;
use super::pod::TOLERATION;
use super::{Field, field, refused, required, stored};

const NO_CHECKS: &str = "a pod takes its quota and its node in one step, with no admission check before it";

const RESOURCE_QUOTA: Type = Object(&[
    required("name", Text),
    required("nominalQuota", Quantity),
    field("borrowingLimit", Quantity),
    field("lendingLimit", Quantity),
]);
const FLAVOR_QUOTAS: Type = Object(&[required("name", Text), required("resources", List(&RESOURCE_QUOTA))]);
const RESOURCE_GROUP: Type = Object(&[required("coveredResources", TEXTS), required("flavors", List(&FLAVOR_QUOTAS))]);
const RESOURCE_GROUPS: Field = field("resourceGroups", List(&RESOURCE_GROUP));
const FAIR_SHARING: Field = field("fairSharing", Object(&[field("weight", Quantity)]));
const STOP_POLICY: Field = field("stopPolicy", OneOf(&["None", "Hold", "HoldAndDrain"]));

const PREEMPTION: Type = Object(&[
    field("reclaimWithinCohort", OneOf(&["Never", "LowerPriority", "Any"])),
    field("withinClusterQueue", OneOf(&["Never", "LowerPriority", "LowerOrNewerEqualPriority"])),
    field(
        "borrowWithinCohort",
        Object(&[field("policy", OneOf(&["Never", "LowerPriority"])), field("maxPriorityThreshold", INT32)]),
    ),
]);

/// Every flavor is tried for free room before any pod is evicted, which is Kueue's default.
const FLAVOR_FUNGIBILITY: Type = Object(&[
    field("whenCanBorrow", OneOf(&["MayStopSearch", "TryNextFlavor", "Borrow"])),
    stored("whenCanPreempt", OneOf(&["MayStopSearch", "TryNextFlavor", "Preempt"])).unless(&["TryNextFlavor"]),
    stored("preference", OneOf(&["BorrowingOverPreemption", "PreemptionOverBorrowing"]))
        .unless(&["BorrowingOverPreemption"]),
]);

pub const CLUSTER_QUEUE_SPEC: Type = Object(&[
    RESOURCE_GROUPS,
    field("cohortName", Text),
    field("cohort", Text),
    field("namespaceSelector", LABEL_SELECTOR),
    field("queueingStrategy", OneOf(&["BestEffortFIFO", "StrictFIFO"])),
    field("preemption", PREEMPTION),
    field("flavorFungibility", FLAVOR_FUNGIBILITY),
    FAIR_SHARING,
    STOP_POLICY,
    field(
        "admissionScope",
        Object(&[field("admissionMode", OneOf(&["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]))]),
    ),
    refused("admissionChecks", Any, NO_CHECKS),
    refused("admissionChecksStrategy", Any, NO_CHECKS),
    stored("concurrentAdmissionPolicy", Any),
]);

pub const LOCAL_QUEUE_SPEC: Type = Object(&[required("clusterQueue", Text), STOP_POLICY, FAIR_SHARING]);

pub const COHORT_SPEC: Type = Object(&[field("parentName", Text), RESOURCE_GROUPS, FAIR_SHARING]);

pub const FLAVOR_SPEC: Type = Object(&[
    field("nodeLabels", TEXT_MAP),
    field("nodeTaints", List(&TAINT)),
    field("tolerations", List(&TOLERATION)),
    field("topologyName", Text),
]);
