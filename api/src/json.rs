//! Objects and refusals as JSON, in the shape that `kubectl` users expect.

use omega_cell::{Marks, Object, Owner, Placement, Refusal, Spec, Stamp, Status, format_quantity, format_time};
use serde_json::{Value, json};

use crate::apply::stated_annotations;
use crate::hostname::add_hostname;
use crate::{kinds, network};

/// The finalizer that a pod is shown with until its Job has counted it.
pub const UNCOUNTED_FINALIZER: &str = "omega/uncounted";

/// Returns the object as a manifest with its status. A pod shows `spec.nodeName` and `status.phase`, and a Service the
/// `spec.clusterIP` and node ports that it was given.
///
/// ```
/// use omega_api::json::object_to_json;
/// use omega_client::testing::TestCell;
///
/// let manifest = object_to_json(TestCell::new().add_node("n1").add_pod("a node=n1").object("Pod", "a"));
/// assert!(manifest["spec"]["nodeName"] == "n1" && manifest["status"]["phase"] == "Pending");
/// ```
pub fn object_to_json(object: &Object) -> Value {
    let parts = object.parts();
    let mut manifest = spec_to_json(&parts.spec);
    manifest["kind"] = json!(parts.key.kind_without_group());
    let mut metadata = json!({
        "name": parts.key.name,
        "uid": parts.uid.to_string(),
        "creationTimestamp": format_time(parts.created.time()),
        "generation": object.generation(),
        "resourceVersion": object.modified().to_string(),
    });
    if !parts.key.namespace.is_empty() {
        metadata["namespace"] = json!(parts.key.namespace);
    }
    merge(&mut manifest["metadata"], metadata);
    merge(&mut manifest, status_to_json(&parts.status));
    if parts.key.kind == network::SERVICE {
        network::show_allocated(&mut manifest);
    }
    if object.is_pod() {
        let hold = parts.marks.hold.clone().filter(|_| object.held_node().is_some());
        merge(&mut manifest, marks_to_json(&Marks { hold, ..parts.marks.clone() }));
        if object.is_uncounted() {
            let finalizers = object.finalizers().iter().map(|name| name.as_str()).chain([UNCOUNTED_FINALIZER]);
            manifest["metadata"]["finalizers"] = finalizers.collect();
        }
        add_hostname(object, &mut manifest["spec"]);
        merge(&mut manifest, placement_to_json(object.placement()));
        merge(
            &mut manifest,
            json!({"status": {"phase": object.phase().to_string(), "priority": object.priority().value}}),
        );
    } else if object.stop().is_some() {
        merge(&mut manifest, marks_to_json(&parts.marks));
    }
    manifest
}

/// Returns the items of a JSON list, and none for any other value.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Copies `addition` into `base`, map by map.
fn merge(base: &mut Value, addition: Value) {
    match (base, addition) {
        (Value::Object(base), Value::Object(addition)) => {
            addition.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, addition) => *base = addition,
    }
}

// Each part of an object is shown as the piece of the manifest that it fills.

pub fn spec_to_json(spec: &Spec) -> Value {
    let mut metadata = json!({});
    for (field, labels) in [("labels", &spec.labels), ("annotations", &stated_annotations(&spec.annotations))] {
        if !labels.is_empty() {
            metadata[field] = json!(labels);
        }
    }
    if !spec.finalizers().is_empty() {
        metadata["finalizers"] = json!(spec.finalizers());
    }
    let controller = spec.owner.iter().map(|owner| reference_to_json(owner, true, true));
    let others = spec.other_owners().iter().map(|other| reference_to_json(&other.owner, false, other.blocks_deletion));
    let references = Vec::from_iter(controller.chain(others));
    if !references.is_empty() {
        metadata["ownerReferences"] = references.into();
    }
    let mut manifest = Value::Object(spec.body.parse().unwrap_or_default());
    manifest["metadata"] = metadata;
    manifest
}

fn reference_to_json(owner: &Owner, is_controller: bool, blocks_deletion: bool) -> Value {
    let mut reference = json!({"kind": owner.kind, "name": owner.name, "uid": owner.uid.to_string()});
    if let Some(kind) = kinds::find(&owner.kind) {
        reference["apiVersion"] = json!(kind.preferred_version());
    }
    for (field, is_set) in [("controller", is_controller), ("blockOwnerDeletion", blocks_deletion)] {
        if is_set {
            reference[field] = json!(true);
        }
    }
    reference
}

pub fn status_to_json(status: &Status) -> Value {
    if status.body.is_empty() { json!({}) } else { json!({"status": status.body.to_value()}) }
}

fn placement_to_json(placement: Option<&Placement>) -> Value {
    let Some(Placement { node_name, devices, admission, stamp, .. }) = placement else { return json!({}) };
    let mut fields = stamp_to_json(stamp);
    if !devices.is_empty() {
        fields["devices"] = json!(devices);
    }
    if let Some(admission) = admission {
        fields["clusterQueue"] = json!(admission.cluster_queue);
        fields["flavors"] =
            admission.flavors.iter().map(|(resource, flavor)| (resource.as_str(), flavor.as_str())).collect();
    }
    json!({"spec": {"nodeName": node_name}, "status": {"placement": fields}})
}

pub fn marks_to_json(marks: &Marks) -> Value {
    let mut manifest = json!({"metadata": {}});
    if let Some(stop) = &marks.stop {
        manifest["metadata"]["deletionTimestamp"] = json!(format_time(stop.stamp.time() + stop.grace));
        manifest["metadata"]["deletionGracePeriodSeconds"] = json!(stop.grace.as_secs());
        manifest["status"]["stop"] = stamp_to_json(&stop.stamp);
        manifest["status"]["stop"]["reason"] = json!(stop.reason.as_str());
        if let Some(pod) = &stop.beneficiary {
            manifest["status"]["stop"]["beneficiary"] = json!(pod);
        }
    }
    if let Some((hold, node)) = marks.hold.as_ref().and_then(|hold| Some((hold, hold.node?))) {
        manifest["status"]["hold"] = json!({"nodeUid": node.to_string(), "until": format_time(hold.until)});
        if let Some(timing) = hold.timing() {
            manifest["status"]["hold"]["start"] = json!(format_time(timing.start));
            manifest["status"]["hold"]["expectedStart"] = json!(format_time(timing.expected));
        }
    }
    if marks.uncounted {
        manifest["metadata"]["finalizers"] = json!([UNCOUNTED_FINALIZER]);
    }
    manifest
}

pub fn stamp_to_json(stamp: &Stamp) -> Value {
    json!({
        "revision": stamp.revision(),
        "time": format_time(stamp.time()),
        "author": stamp.author().name,
        "role": stamp.author().role.as_str(),
    })
}

/// Returns the refusal's rule and message, and whichever of `object`, `node`, `shortfall` and `winner` it has.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_api::json::refusal_to_json;
/// use omega_client::{Group, Uid};
///
/// let refusal = TestCell::new().commit(Group::new().delete(Uid(7))).unwrap_err();
/// assert_eq!(refusal_to_json(&refusal)["rule"], "missing");
/// ```
pub fn refusal_to_json(refusal: &Refusal) -> Value {
    let mut fields = json!({"rule": refusal.rule().as_str(), "message": refusal.message()});
    if let Some(object) = refusal.object() {
        fields["object"] = json!(object);
    }
    if let Some(node) = refusal.node() {
        fields["node"] = json!(node);
    }
    if let Some(short) = refusal.shortfall() {
        let quantity = |amount| format_quantity(&short.resource, amount);
        fields["shortfall"] =
            json!({"resource": short.resource, "needed": quantity(short.needed), "free": quantity(short.free)});
    }
    if let Some(winner) = refusal.winner() {
        fields["winner"] = stamp_to_json(&winner.stamp);
        fields["winner"]["object"] = json!(winner.object);
    }
    fields
}
