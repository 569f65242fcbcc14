//! Compares the schema and the registry with the types that `k8s-openapi` generates from Kubernetes' specification.

use std::collections::BTreeSet;

use k8s_openapi::Resource;
use k8s_openapi::api::{apps, autoscaling, batch, core, policy, scheduling, storage};
use serde::de::DeserializeOwned;

use super::shape::{ITEM, Shape, shape_at};
use crate::kinds;
use crate::manifest::schema::Type;

/// The kinds with a schema that are not Kubernetes' own.
const OTHER_KINDS: [&str; 10] = [
    "CellConfig",
    "ClusterQueue.kueue.x-k8s.io",
    "Cohort.kueue.x-k8s.io",
    "LocalQueue.kueue.x-k8s.io",
    "PodGroup",
    "ResourceFlavor.kueue.x-k8s.io",
    "Scheduler",
    "Topology.kueue.x-k8s.io",
    "VerticalPodAutoscaler",
    "WorkloadPriorityClass.kueue.x-k8s.io",
];

/// The fields that the schema has and this version of Kubernetes lacks. Each is the end of a path.
const EXTRA_FIELDS: [&str; 7] = [
    // Kubernetes has removed these, and older manifests still have them.
    "metadata.clusterName",
    "spec.workloadRef",
    // Tools write an empty status into objects of any kind, and it is dropped.
    "ConfigMap.status",
    "LimitRange.status",
    "PriorityClass.status",
    "Secret.status",
    "ServiceAccount.status",
];

/// One version of a kind, as Kubernetes has it.
struct Real {
    kind: &'static str,
    api_version: &'static str,
    plural: &'static str,
    shape_at: fn(&[&'static str]) -> Shape,
}

fn real<T: Resource + DeserializeOwned>() -> Real {
    Real { kind: T::KIND, api_version: T::API_VERSION, plural: T::URL_PATH_SEGMENT, shape_at: shape_at::<T> }
}

fn real_kinds() -> Vec<Real> {
    vec![
        real::<apps::v1::DaemonSet>(),
        real::<apps::v1::Deployment>(),
        real::<apps::v1::ReplicaSet>(),
        real::<apps::v1::StatefulSet>(),
        real::<autoscaling::v1::HorizontalPodAutoscaler>(),
        real::<autoscaling::v2::HorizontalPodAutoscaler>(),
        real::<batch::v1::CronJob>(),
        real::<batch::v1::Job>(),
        real::<core::v1::ConfigMap>(),
        real::<core::v1::LimitRange>(),
        real::<core::v1::Namespace>(),
        real::<core::v1::Node>(),
        real::<core::v1::PersistentVolume>(),
        real::<core::v1::PersistentVolumeClaim>(),
        real::<core::v1::Pod>(),
        real::<core::v1::ReplicationController>(),
        real::<core::v1::ResourceQuota>(),
        real::<core::v1::Secret>(),
        real::<core::v1::Service>(),
        real::<core::v1::ServiceAccount>(),
        real::<policy::v1::PodDisruptionBudget>(),
        real::<scheduling::v1::PriorityClass>(),
        real::<storage::v1::StorageClass>(),
    ]
}

/// What the comparison has found. Each path starts with its kind.
#[derive(Default)]
struct Differences {
    /// The fields that the schema lacks, or has with another type.
    faults: BTreeSet<String>,
    /// The schema's fields that were met, and those of them that some version has.
    ours: BTreeSet<String>,
    shared: BTreeSet<String>,
}

impl Differences {
    fn compare(&mut self, real: &Real, path: &[&'static str], ours: Type) {
        let named = |path: &[&str]| format!("{}.{}", real.kind, path.join("."));
        let below = |step| [path, &[step]].concat();
        match (ours, (real.shape_at)(path)) {
            (Type::Any | Type::ServerSet, _) => {}
            (Type::List(item), Shape::List) | (Type::Map(item), Shape::Map) => self.compare(real, &below(ITEM), *item),
            (Type::Object(fields) | Type::Open(fields), Shape::Struct(names)) => {
                for field in fields {
                    let path = below(field.name);
                    self.ours.insert(named(&path));
                    if names.contains(&field.name) {
                        self.shared.insert(named(&path));
                        self.compare(real, &path, field.shape);
                    }
                }
                if matches!(ours, Type::Object(_)) {
                    let unknown = names.iter().filter(|name| fields.iter().all(|field| field.name != **name));
                    self.faults.extend(unknown.map(|name| format!("{} is missing", named(&below(*name)))));
                }
            }
            (_, theirs) if is_compatible(ours, theirs) => {}
            (_, theirs) => _ = self.faults.insert(format!("{} should be {theirs:?}", named(path))),
        }
    }
}

/// Whether the schema's type of a scalar takes only values that Kubernetes' type has.
fn is_compatible(ours: Type, theirs: Shape) -> bool {
    match (ours, theirs) {
        (Type::Int(min, max), Shape::Int32) => i32::try_from(min).is_ok() && i32::try_from(max).is_ok(),
        (Type::Text | Type::OneOf(_), Shape::Text)
        | (Type::Bool, Shape::Bool)
        | (Type::Int(..), Shape::OtherInt)
        | (Type::IntOrText, Shape::Any)
        | (Type::Quantity, Shape::Newtype("Quantity"))
        // The schema has a quantity as text where its unit depends on another field.
        | (Type::Text, Shape::Newtype("Quantity" | "Time")) => true,
        _ => false,
    }
}

#[test]
fn the_schema_has_the_fields_of_kubernetes_and_no_others() {
    let mut differences = Differences::default();
    for real in real_kinds() {
        differences.compare(&real, &[], kinds::find(real.kind).unwrap().schema.unwrap());
    }
    let Differences { mut faults, ours, shared } = differences;
    let extra = Vec::from_iter(ours.difference(&shared));
    let invented = extra.iter().filter(|path| !EXTRA_FIELDS.iter().any(|end| path.ends_with(end)));
    faults.extend(invented.map(|path| format!("{path} is not in Kubernetes")));
    let outdated = EXTRA_FIELDS.iter().filter(|end| !extra.iter().any(|path| path.ends_with(*end)));
    faults.extend(outdated.map(|end| format!("{end} need not be among the extra fields")));
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults).join("\n"));
}

#[test]
fn the_registry_has_the_versions_and_plurals_of_kubernetes() {
    let real_kinds = real_kinds();
    for real in &real_kinds {
        let kind = kinds::find(real.kind).unwrap();
        assert!(kind.api_versions.contains(&real.api_version), "{}", real.kind);
        assert_eq!(kind.plural(), real.plural);
    }
    let is_compared = |name: &str| real_kinds.iter().any(|real| real.kind == name);
    assert_eq!(kinds::names_where(|kind| kind.has_schema() && !is_compared(kind.name)), OTHER_KINDS);
}
