//! The specs of the kinds that make pods.

use omega_cell::limits::MAX_REPLICAS;

use super::Type::{self, *};
use super::common::*;
use super::pod::{GANGS_BY_LABEL, POD_TEMPLATE};
use super::volumes::CLAIM_SPEC;
use super::{field, refused, required};

const REPLICAS: Type = Int(0, MAX_REPLICAS as i64);

const ROLLING_UPDATE: Type = Object(&[field("maxSurge", IntOrText), field("maxUnavailable", IntOrText)]);

pub const DEPLOYMENT_SPEC: Type = Object(&[
    field("replicas", REPLICAS),
    field("selector", LABEL_SELECTOR),
    required("template", POD_TEMPLATE),
    field(
        "strategy",
        Object(&[field("type", OneOf(&["RollingUpdate", "Recreate"])), field("rollingUpdate", ROLLING_UPDATE)]),
    ),
    field("minReadySeconds", COUNT),
    field("paused", Bool),
    field("progressDeadlineSeconds", COUNT),
    field("revisionHistoryLimit", COUNT),
]);

const ON_EXIT_CODES: Type = Object(&[
    field("containerName", Text),
    required("operator", OneOf(&["In", "NotIn"])),
    required("values", List(&INT32)),
]);

const ON_POD_CONDITION: Type = Object(&[required("type", Text), field("status", OneOf(&["True", "False", "Unknown"]))]);

const FAILURE_RULE: Type = Object(&[
    required("action", OneOf(&["FailJob", "FailIndex", "Ignore", "Count"])),
    field("onExitCodes", ON_EXIT_CODES),
    field("onPodConditions", List(&ON_POD_CONDITION)),
]);

const SUCCESS_RULE: Type = Object(&[field("succeededIndexes", Text), field("succeededCount", COUNT)]);

pub const JOB_SPEC: Type = Object(&[
    field("completions", REPLICAS),
    field("parallelism", REPLICAS),
    field("backoffLimit", COUNT),
    field("suspend", Bool),
    required("template", POD_TEMPLATE),
    field("activeDeadlineSeconds", SECONDS),
    field("backoffLimitPerIndex", COUNT),
    field("completionMode", OneOf(&["NonIndexed", "Indexed"])),
    field("managedBy", Text),
    refused("manualSelector", Bool, "a Job runs only the pods that it has created, and adopts none").unless(&["false"]),
    field("maxFailedIndexes", COUNT),
    field("podFailurePolicy", Object(&[field("rules", List(&FAILURE_RULE))])),
    field("podReplacementPolicy", OneOf(&["TerminatingOrFailed", "Failed"])),
    refused("scheduling", Any, GANGS_BY_LABEL),
    field("selector", LABEL_SELECTOR),
    field("successPolicy", Object(&[required("rules", List(&SUCCESS_RULE))])),
    field("ttlSecondsAfterFinished", COUNT),
]);

pub const CRON_JOB_SPEC: Type = Object(&[
    required("schedule", Text),
    required("jobTemplate", Object(&[TEMPLATE_METADATA, required("spec", JOB_SPEC)])),
    field("concurrencyPolicy", OneOf(&["Allow", "Forbid", "Replace"])),
    field("failedJobsHistoryLimit", COUNT),
    field("startingDeadlineSeconds", SECONDS),
    field("successfulJobsHistoryLimit", COUNT),
    field("suspend", Bool),
    field("timeZone", Text),
]);

pub const REPLICA_SET_SPEC: Type = Object(&[
    field("replicas", REPLICAS),
    field("selector", LABEL_SELECTOR),
    required("template", POD_TEMPLATE),
    field("minReadySeconds", COUNT),
]);

pub const REPLICATION_CONTROLLER_SPEC: Type = Object(&[
    field("replicas", REPLICAS),
    field("selector", TEXT_MAP),
    required("template", POD_TEMPLATE),
    field("minReadySeconds", COUNT),
]);

const UPDATE_TYPE: Type = OneOf(&["RollingUpdate", "OnDelete"]);
const CLAIM_RETENTION: Type = OneOf(&["Retain", "Delete"]);

pub const DAEMON_SET_SPEC: Type = Object(&[
    field("selector", LABEL_SELECTOR),
    required("template", POD_TEMPLATE),
    field("minReadySeconds", COUNT),
    field("revisionHistoryLimit", COUNT),
    field("updateStrategy", Object(&[field("type", UPDATE_TYPE), field("rollingUpdate", ROLLING_UPDATE)])),
]);

pub const STATEFUL_SET_SPEC: Type = Object(&[
    field("replicas", REPLICAS),
    field("selector", LABEL_SELECTOR),
    required("template", POD_TEMPLATE),
    field("minReadySeconds", COUNT),
    field("ordinals", Object(&[field("start", COUNT)])),
    field("podManagementPolicy", OneOf(&["OrderedReady", "Parallel"])),
    field("revisionHistoryLimit", COUNT),
    field("serviceName", Text),
    field(
        "updateStrategy",
        Object(&[
            field("type", UPDATE_TYPE),
            field("rollingUpdate", Object(&[field("partition", COUNT), field("maxUnavailable", IntOrText)])),
        ]),
    ),
    field(
        "persistentVolumeClaimRetentionPolicy",
        Object(&[field("whenDeleted", CLAIM_RETENTION), field("whenScaled", CLAIM_RETENTION)]),
    ),
    field(
        "volumeClaimTemplates",
        List(&Object(&[API_VERSION, KIND, TEMPLATE_METADATA, field("spec", CLAIM_SPEC), STATUS])),
    ),
]);
