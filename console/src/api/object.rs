//! One object, with why it is where it is.

use omega_api::apply::stated_annotations;
use omega_api::json::object_to_json;
use omega_api::kinds::is_workload;
use omega_api::manifest::to_yaml;
use omega_api::model::PodSpec;
use omega_core::{CellState, Key, Object, Query, Role, kind};
use omega_inspect::display::story::Inquiry;
use omega_inspect::display::workload::{MAX_SORTS_SHOWN, sorts_of_waiting_pods, summary};
use serde_json::{Value, json};

use super::lists::{node_row, pod_row};
use super::{Request, schedulers, stamp_to_json};
use crate::failure::Answer;

const SECRET: &str = "Secret";

pub async fn answer(request: &Request<'_>) -> Answer {
    let key = Key::new(request.params.text("kind"), request.params.text("namespace"), request.params.text("name"));
    // The store says whether the role may see the object, which its absence from a copy would not.
    let query = Query::kind(&key.kind).namespace(&key.namespace).name(&key.name);
    let mut fields = json!({"isPartial": request.client.role() == Role::User, "why": []});
    if key.kind.eq_ignore_ascii_case(SECRET) {
        // Reads of the past hide a Secret's values, and the live copy does not.
        let (secrets, _) = request.client.list(query.at(request.at.unwrap_or(request.span.newest))).await?;
        fields["object"] = json!(secrets.iter().find(|secret| *secret.key() == key).map(to_json));
        return Ok(fields);
    }
    let cell = request.occupied_cell(Some(&key)).await?;
    let object = cell.get(&key).filter(|_| !key.is_hidden());
    if object.is_none() && !key.name.is_empty() {
        request.client.list(query).await?;
    }
    fields["object"] = json!(object.map(to_json));
    let mut pods = Vec::from_iter((key.kind == kind::POD).then(|| (key.clone(), 1)));
    if let Some(object) = object {
        if let Some(node) = cell.node(object.uid()) {
            fields["node"] = node_row(node, object);
        } else if object.is_pod() {
            (fields["pod"], fields["logs"]) = (pod_row(object), logs(&cell, object));
        } else if is_workload(&key.kind) || !cell.children(object.uid()).is_empty() {
            fields["summary"] = json!(format!("{key} {}", summary(&cell, object)));
            let sorts = sorts_of_waiting_pods(&cell, object.uid()).into_iter().take(MAX_SORTS_SHOWN);
            pods = sorts.map(|(pod, count)| (pod.key().clone(), count)).collect();
        }
    }
    fields["why"] = stories(request, &cell, pods).await?;
    Ok(fields)
}

/// Explains each of these pods. The number is how many similar pods it represents.
async fn stories(request: &Request<'_>, cell: &CellState, pods: Vec<(Key, usize)>) -> Answer {
    let (mut inquiry, mut stories) = (Inquiry::new(request.client, cell), Vec::new());
    inquiry.last = request.at;
    let is_waiting = |(key, _): &(Key, usize)| cell.get(key).is_some_and(Object::is_waiting);
    if request.client.role() != Role::User && pods.iter().any(is_waiting) {
        inquiry.schedulers = schedulers::standings(request, cell).await?;
    }
    for (key, count) in pods {
        let story = inquiry.story(&key).await?;
        if !story.is_empty() {
            let facts = Vec::from_iter(story.facts().into_iter().filter(|(_, lines)| !lines.is_empty()));
            stories.push(json!({
                "key": key,
                "headline": story.headline(request.time),
                "isWaiting": story.waiting.is_some(),
                "facts": facts,
                "standsFor": count,
            }));
        }
    }
    Ok(stories.into())
}

fn to_json(object: &Object) -> Value {
    let owner = object.owner().map(|owner| Key::new(&owner.kind, &object.key().namespace, &owner.name));
    json!({
        "uid": object.uid().to_string(),
        "labels": Vec::from_iter(object.labels().iter()),
        "annotations": Vec::from_iter(stated_annotations(object.annotations()).iter()),
        "owner": owner,
        "created": stamp_to_json(object.created()),
        "edited": stamp_to_json(object.spec_stamp()),
        "manifest": to_yaml(&object_to_json(object)),
    })
}

/// Returns the containers that can be asked for their logs, or why there are none.
fn logs(cell: &CellState, pod: &Object) -> Value {
    match pod.placement().map(|placement| cell.node(placement.node)) {
        None => json!({"unavailable": "it has no logs, since it has no node"}),
        Some(Some(node)) if node.is_fake() => {
            json!({"unavailable": format!("it has no logs: it is on the fake node {}, where nothing runs", node.name())})
        }
        Some(_) => {
            let spec = PodSpec::of(pod);
            json!({"containers": Vec::from_iter(spec.all_containers().map(|container| &container.name))})
        }
    }
}
