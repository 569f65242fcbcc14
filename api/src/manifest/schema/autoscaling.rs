//! The specs of the autoscalers. `crate::autoscaling::check` has the rules that span several fields.

use omega_cell::limits::MAX_REPLICAS;

use super::Type::{self, *};
use super::common::*;
use super::{Field, field, refused, required, stored};
use crate::autoscaling::MEASURED;
use crate::autoscaling::horizontal::{LONGEST_PERIOD_SECONDS, LONGEST_WINDOW_SECONDS};

const POSITIVE: Type = Int(1, i32::MAX as i64);
const REPLICAS: Type = Int(1, MAX_REPLICAS as i64);
const RESOURCE: Type = OneOf(&MEASURED);

// The registry refers to this schema, so these cannot be computed from it. A test checks that the two agree.
pub const KINDS_WITH_REPLICAS: [&str; 4] = ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"];
pub const KINDS_WITH_ROLLOUTS: [&str; 3] = ["DaemonSet", "Deployment", "StatefulSet"];

const fn kind_among(honoured: &'static [&'static str]) -> Field {
    Field { required: true, ..stored("kind", Text).unless(honoured) }
}

/// This has the fields of both versions of a HorizontalPodAutoscaler.
pub const HORIZONTAL_SPEC: Type = Object(&[
    required("scaleTargetRef", Object(&[API_VERSION, kind_among(&KINDS_WITH_REPLICAS), required("name", Text)])),
    field("minReplicas", REPLICAS),
    required("maxReplicas", REPLICAS),
    field("targetCPUUtilizationPercentage", POSITIVE),
    field("metrics", List(&METRIC)),
    field("behavior", Object(&[field("scaleUp", RULES), field("scaleDown", RULES)])),
]);

const METRIC: Type = Object(&[
    required("type", OneOf(&["Resource", "ContainerResource", "Pods", "Object", "External"])),
    field("resource", Object(&[required("name", RESOURCE), required("target", TARGET)])),
    field(
        "containerResource",
        Object(&[required("name", RESOURCE), required("container", Text), required("target", TARGET)]),
    ),
    stored("pods", Any),
    stored("object", Any),
    stored("external", Any),
]);

/// Its quantities are text here, since their unit depends on the metric's name.
const TARGET: Type = Object(&[
    required("type", OneOf(&["Utilization", "AverageValue", "Value"])),
    field("averageUtilization", POSITIVE),
    field("averageValue", Text),
    field("value", Text),
]);

const RULES: Type = Object(&[
    field("stabilizationWindowSeconds", Int(0, LONGEST_WINDOW_SECONDS as i64)),
    field("selectPolicy", OneOf(&["Max", "Min", "Disabled"])),
    field("policies", List(&POLICY)),
    field("tolerance", Text),
]);

const POLICY: Type = Object(&[
    required("type", OneOf(&["Pods", "Percent"])),
    required("value", POSITIVE),
    required("periodSeconds", Int(1, LONGEST_PERIOD_SECONDS as i64)),
]);

pub const VERTICAL_SPEC: Type = Object(&[
    required("targetRef", Object(&[API_VERSION, kind_among(&KINDS_WITH_ROLLOUTS), required("name", Text)])),
    field("updatePolicy", UPDATE_POLICY),
    field("resourcePolicy", Object(&[field("containerPolicies", List(&CONTAINER_POLICY))])),
    refused("recommenders", Any, "its one recommender serves every autoscaler"),
    stored("startupBoost", Any),
]);

const UPDATE_POLICY: Type = Object(&[
    stored("updateMode", OneOf(&["Off", "Initial", "Recreate", "InPlaceOrRecreate", "Auto"])).unless(&[
        "Off",
        "Recreate",
        "InPlaceOrRecreate",
        "Auto",
    ]),
    field("minReplicas", REPLICAS),
    refused("evictionRequirements", Any, "it replaces pods for any change of their requests"),
]);

const CONTAINER_POLICY: Type = Object(&[
    required("containerName", Text),
    field("mode", OneOf(&["Auto", "Off"])),
    field("minAllowed", QUANTITIES),
    field("maxAllowed", QUANTITIES),
    field("controlledResources", List(&RESOURCE)),
    field("controlledValues", OneOf(&["RequestsAndLimits", "RequestsOnly"])),
    stored("oomBumpUpRatio", Any),
    stored("oomMinBumpUp", Any),
    stored("startupBoost", Any),
]);
