//! Gives each template of a Deployment a ReplicaSet, and moves the replicas to the latest.

mod sizes;
mod status;

use omega_api::kinds::{DEPLOYMENT, REPLICA_SET};
use omega_api::manifest::labels;
use omega_api::model::{Condition, DeploymentStatus, ReplicaSetStatus, ReplicatedSpec, StrategyType, defaults};
use omega_api::workload::{TEMPLATE_LABEL, history, may_revive_in, template_at, without_hash};
use omega_core::limits::{MAX_NAME_BYTES, MAX_REPLICAS};
use omega_core::{CellState, Controller, Delta, Draft, Key, Object, Pass, Stage, Uid};
use serde_json::{Value, json};

use self::sizes::{Goal, Set};
use crate::claims::Claims;
use crate::failure::BACK_OFF;
use crate::revisions::{as_latest, hash_of, prune};
use crate::stranded::{owners_of_stopping, stranded};
use crate::workload::{
    active_count, cannot_create, check_child, check_creation, entry, is_deleted, name_with, with_queue_of,
};

pub struct Deployment(Claims);

impl Deployment {
    pub fn new() -> Deployment {
        Deployment(Claims::new(DEPLOYMENT, REPLICA_SET))
    }
}

impl Controller for Deployment {
    fn name(&self) -> &str {
        "deployment-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == DEPLOYMENT
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let deployments = owners_of_stopping(delta, cell).filter_map(|set| Some(cell.object(set)?.owner()?.uid));
        self.0.notice(delta).into_iter().chain(deployments).collect()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_deleted(pass.object()) {
            return;
        }
        let Some(selector) = self.0.settle(pass, |_| true) else { return };
        let (deployment, cell, spec) = (pass.object(), pass.cell(), ReplicatedSpec::of(pass.object()));
        let (goal, before) = (goal_of(&spec), DeploymentStatus::of(deployment));
        let (template, is_paused) = (without_hash(spec.template.json.clone()), spec.paused);

        let mut old = history(cell, deployment.uid());
        old.retain(|set| set.key().kind == REPLICA_SET);
        let new = old.iter().rposition(|set| template_at(set) == template).map(|at| old.remove(at));
        let mut sets: Vec<Set> = old.iter().copied().chain(new).map(|set| survey(cell, set)).collect();
        let is_split = sets.iter().filter(|set| set.size > 0).count() > 1;
        // A change of `replicas` is shared out if several sets have pods. With one set, the rollout's step below
        // follows the change, unless the Deployment is paused.
        let must_rescale = if is_split { before.desired_replicas != goal.replicas } else { is_paused };
        if must_rescale {
            sizes::rescale(&goal, &mut sets);
            // An old set must not grow if its template has host access or a priority that may no longer be handed out.
            for (set, next) in
                old.iter().zip(&mut sets).filter(|(set, _)| !may_revive_in(cell, &template_at(set), &template))
            {
                next.size = next.size.min(survey(cell, set).size);
            }
        }
        let mut latest = new.map(Draft::from);
        if !is_paused {
            sets.resize(old.len() + 1, Set::default());
            latest.get_or_insert_with(|| first_draft(cell, deployment, &spec, &template));
            let (old, new) = sets.split_at_mut(old.len());
            let step = if spec.strategy.kind() == StrategyType::Recreate { sizes::recreate } else { sizes::roll };
            step(&goal, old, &mut new[0]);
        }

        let named = latest.as_ref().map(|draft| (draft.key.name.as_str(), sets[old.len()]));
        let mut status = status::next(&before, pass, &spec, &goal, &sets, named);
        if let Some(mut draft) = latest {
            draft.annotations = as_latest(&draft.annotations, deployment, &old);
            set_field(&mut draft, "minReadySeconds", json!(spec.min_ready_seconds));
            set_field(&mut draft, "replicas", json!(sets[old.len()].size));
            let checked = check_child(&selector, &draft).map_err(|invalid| invalid.under("spec.template"));
            if let Err(invalid) = checked.and_then(|()| if new.is_none() { check_creation(pass) } else { Ok(()) }) {
                status.conditions.push(cannot_create(&invalid));
                return pass.set_status(json!(status));
            }
            write(pass, new, draft);
        }
        for (set, Set { size, .. }) in old.iter().zip(&sets) {
            let mut draft = Draft::from(*set);
            set_field(&mut draft, "replicas", json!(size));
            write(pass, Some(set), draft);
        }
        if spec.strategy.kind() == StrategyType::Recreate {
            let stopping = old.iter().flat_map(|set| cell.children(set.uid()).at(Stage::Stopping));
            status.conditions.extend(stopping.filter_map(|pod| cell.object(pod)).find_map(|pod| stranded(cell, pod)));
        }
        old.retain(|set| survey(cell, set).size == 0 && cell.children(set.uid()).is_empty());
        if !is_paused {
            prune(pass, &spec, &old);
        }
        status.conditions.extend(new.into_iter().flat_map(troubles_of));
        pass.set_status(json!(status));
    }
}

/// Returns how many pods of a newer template have yet to be placed, if a Deployment is rolling out over this set.
pub fn unplaced_successors(cell: &CellState, set: &Object) -> u64 {
    let deployment = set.owner().filter(|owner| owner.kind == DEPLOYMENT).and_then(|owner| cell.object(owner.uid));
    let Some(deployment) = deployment.filter(|deployment| !is_deleted(deployment)) else { return 0 };
    let spec = ReplicatedSpec::of(deployment);
    let template = without_hash(spec.template.json.clone());
    let new = history(cell, deployment.uid()).into_iter().rfind(|other| template_at(other) == template);
    let placed = |set: &Object| [Stage::Starting, Stage::Ready].map(|stage| cell.children(set.uid()).count(stage));
    match new {
        Some(new) if new.uid() == set.uid() => 0,
        _ => spec.replicas().saturating_sub(new.map_or(0, |new| placed(new).iter().sum::<usize>() as u64)),
    }
}

fn goal_of(spec: &ReplicatedSpec) -> Goal {
    let replicas = spec.replicas().min(MAX_REPLICAS);
    if spec.strategy.kind() == StrategyType::Recreate {
        return Goal { replicas, max_surge: 0, max_unavailable: 0 };
    }
    let max_surge = spec.strategy.max_surge().unwrap_or(defaults::DEPLOYMENT_MAX_SURGE).rounded_up(replicas);
    let unavailable = spec.strategy.max_unavailable().unwrap_or(defaults::DEPLOYMENT_MAX_UNAVAILABLE);
    // Rounding could leave no way to move at all.
    let max_unavailable = unavailable.rounded_down(replicas).max(u64::from(max_surge == 0));
    Goal { replicas, max_surge, max_unavailable }
}

fn survey(cell: &CellState, set: &Object) -> Set {
    let pods = cell.children(set.uid());
    let ready = pods.count(Stage::Ready) as u64;
    Set {
        size: ReplicatedSpec::of(set).replicas().min(MAX_REPLICAS),
        active: active_count(pods),
        ready,
        available: ReplicaSetStatus::of(set).available_replicas.min(ready),
        stopping: pods.count(Stage::Stopping) as u64,
    }
}

/// Returns the ReplicaSet for a new template. The hash in its labels keeps its pods apart from those of the others.
fn first_draft(cell: &CellState, deployment: &Object, spec: &ReplicatedSpec, template: &Value) -> Draft {
    let key = |hash: &str| {
        Key::new(REPLICA_SET, &deployment.key().namespace, name_with(deployment.name(), hash, MAX_NAME_BYTES))
    };
    let mut hashes = (0..).map(|attempt| hash_of(template, attempt));
    let hash = hashes.find(|hash| cell.get(&key(hash)).is_none()).expect("a cell holds only so many names");
    let mut own = json!({"selector": spec.selector, "template": template});
    *entry(&mut own, &["selector", "matchLabels", TEMPLATE_LABEL]) = json!(hash);
    *entry(&mut own, &["template", "metadata", "labels", TEMPLATE_LABEL]) = json!(hash);
    let mut draft = Draft::new(key(&hash), json!({"apiVersion": "apps/v1", "spec": own}));
    draft.labels = with_queue_of(deployment, labels(&own["template"]["metadata"]["labels"]));
    draft
}

fn set_field(set: &mut Draft, field: &str, value: Value) {
    let mut body = set.body.to_value();
    *entry(&mut body, &["spec", field]) = value;
    set.body = body.into();
}

fn write(pass: &mut Pass, set: Option<&Object>, draft: Draft) {
    match set {
        None => _ = pass.create_child(draft),
        Some(set) if draft != Draft::from(set) => _ = pass.update(set, draft),
        Some(_) => {}
    }
}

/// Returns the conditions of a ReplicaSet that say why it lacks pods.
fn troubles_of(set: &Object) -> Vec<Condition> {
    let is_trouble = |condition: &Condition| condition.kind == "ReplicaFailure" || condition.reason == BACK_OFF;
    ReplicaSetStatus::of(set).conditions.into_iter().filter(is_trouble).collect()
}
