//! Types that many kinds share.

use super::Type::{self, *};
use super::{Field, field, refused, required};

pub const INT32: Type = Int(i32::MIN as i64, i32::MAX as i64);
pub const INT64: Type = Int(i64::MIN, i64::MAX);
pub const COUNT: Type = Int(0, i32::MAX as i64);
pub const SECONDS: Type = Int(0, i64::MAX);
pub const PORT: Type = Int(1, 65_535);
/// Zero stands for no port.
pub const OPTIONAL_PORT: Type = Int(0, 65_535);
pub const TEXTS: Type = List(&Text);
pub const TEXT_MAP: Type = Map(&Text);
pub const QUANTITIES: Type = Map(&Quantity);
pub const PROTOCOL: Type = OneOf(&["TCP", "UDP", "SCTP"]);
pub const TAINT_EFFECT: Type = OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
pub const PREEMPTION_POLICY: Type = OneOf(&["PreemptLowerPriority", "Never"]);
pub const NAME_ONLY: Type = Object(&[field("name", Text)]);

pub const API_VERSION: Field = field("apiVersion", Text);
pub const KIND: Field = field("kind", Text);
pub const STATUS: Field = field("status", ServerSet);

/// The fields of `metadata` that objects and templates share, followed by those given.
macro_rules! metadata {
    ($($own:expr),+) => {
        field("metadata", Object(&[
            field("name", Text),
            field("generateName", Text),
            field("namespace", Text),
            field("labels", TEXT_MAP),
            field("annotations", TEXT_MAP),
            field("uid", ServerSet),
            field("resourceVersion", ServerSet),
            field("generation", ServerSet),
            field("creationTimestamp", ServerSet),
            field("deletionTimestamp", ServerSet),
            field("deletionGracePeriodSeconds", ServerSet),
            field("managedFields", ServerSet),
            field("selfLink", ServerSet),
            field("clusterName", ServerSet),
            $($own),+
        ]))
    };
}

const OWNER_REFERENCE: Type = Object(&[
    API_VERSION,
    KIND,
    field("name", Text),
    field("uid", Text),
    field("controller", Bool),
    field("blockOwnerDeletion", Bool),
]);

pub const METADATA: Field = metadata![field("finalizers", TEXTS), field("ownerReferences", List(&OWNER_REFERENCE))];

pub const TEMPLATE_METADATA: Field = metadata![
    refused("finalizers", TEXTS, "what is made from a template gets no finalizers")
        .unless(&["kubernetes.io/pvc-protection"]),
    field("ownerReferences", ServerSet)
];

pub const LABEL_SELECTOR: Type = Object(&[
    field("matchLabels", TEXT_MAP),
    field(
        "matchExpressions",
        List(&Object(&[
            required("key", Text),
            required("operator", OneOf(&["In", "NotIn", "Exists", "DoesNotExist"])),
            field("values", TEXTS),
        ])),
    ),
]);
