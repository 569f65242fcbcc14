//! Compares the schema with Kubernetes' own types, with the typed model, and with the registry of kinds.

mod kubernetes;
mod model;
mod shape;

use super::autoscaling::{KINDS_WITH_REPLICAS, KINDS_WITH_ROLLOUTS};
use crate::kinds;

#[test]
fn autoscalers_take_the_kinds_that_the_registry_says() {
    assert_eq!(kinds::names_where(|kind| kind.has_replicas), KINDS_WITH_REPLICAS);
    assert_eq!(kinds::names_where(|kind| kind.has_rollouts), KINDS_WITH_ROLLOUTS);
}

#[test]
fn every_workload_has_a_pod_template_where_the_registry_says() {
    for kind in kinds::workloads() {
        let path = kind.pod_template.unwrap().split('/').skip(1).chain(["spec", "containers"]);
        let mut shape = kind.schema.unwrap();
        for name in path {
            let field = shape.fields().iter().find(|field| field.name == name);
            shape = field.unwrap_or_else(|| panic!("a {} has no {name}", kind.name)).shape;
        }
    }
}
