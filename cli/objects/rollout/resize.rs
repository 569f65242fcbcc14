//! `omega rollout resize`.

use anyhow::{Context, Result, anyhow, bail};
use omega_api::autoscaling::recommendation::Recommendation;
use omega_api::autoscaling::resize::{Resize, resize};
use omega_api::autoscaling::vertical::Vertical;
use omega_api::autoscaling::{HORIZONTAL, MEASURED, VERTICAL, autoscalers_of, scales_by_request};
use omega_api::model::ObjectTemplate;
use omega_core::{CellState, Draft, Object};

use crate::output;

pub fn to_recommendation(cell: &CellState, draft: &mut Draft) -> Result<&'static str> {
    let (key, body) = (draft.key.clone(), draft.body.to_value());
    body["spec"].as_object().map_or(Ok(()), super::check_not_paused)?;
    let updates = |it: &&Object| Vertical::read(&it.body().to_value()).is_ok_and(|spec| spec.updates());
    if let Some(autoscaler) = autoscalers_of(cell, VERTICAL, &key).into_iter().find(updates) {
        bail!("{} resizes it; set its updateMode to Off first", autoscaler.key());
    }
    let recommendation = cell.get(&key).and_then(|workload| Recommendation::of(cell, workload));
    let recommendation =
        recommendation.context("it has no recommendation yet; one comes when its pods have run for 30s")?;
    let (horizontal, mut resizes) = (autoscalers_of(cell, HORIZONTAL, &key), Vec::new());
    let pod_spec = ObjectTemplate::of_pods_in(&key.kind, body).unwrap_or_default().pod_spec();
    for resource in MEASURED {
        if scales_by_request(&horizontal, resource) {
            output::note(format!("{key}: {resource} stays, since a HorizontalPodAutoscaler scales by its utilization"));
            continue;
        }
        for container in pod_spec.long_running_containers() {
            let (name, from) = (container.name.as_str(), container.resources.request(resource));
            let to = recommendation.request(name, resource).filter(|to| from != Some(*to));
            resizes.extend(to.map(|to| Resize { container: name.into(), resource, from, to, moves_limit: true }));
        }
    }
    if resizes.is_empty() {
        return Ok("unchanged");
    }
    resize(cell, draft, &resizes).map_err(|problem| anyhow!(problem))?;
    let changes = Vec::from_iter(resizes.iter().map(Resize::to_string)).join(", ");
    output::note(format!("{key}: {changes}, on {}", recommendation.basis()));
    Ok("resized")
}
