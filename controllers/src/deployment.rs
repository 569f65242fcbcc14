//! Keeps a Deployment's replicas. When the template changes, it replaces them all at once.

use std::time::Duration;

use omega_client::{Body, Controller, Object, Pass, Stage};
use serde_json::json;

use crate::workload::{active, active_count, cannot_create, condition, create_pods, pod_from};

const TEMPLATE_LABEL: &str = "pod-template-hash";
/// A pod that ends sooner keeps its place until then, or one that cannot start would be replaced in a tight loop.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);

pub struct Deployment;

impl Controller for Deployment {
    fn name(&self) -> &str {
        "deployment-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == "Deployment"
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (deployment, cell, children) = (pass.object(), pass.cell(), pass.children());
        let body = deployment.body().to_value();
        let (wanted, template) = (body["spec"]["replicas"].as_u64().unwrap_or(1), &body["spec"]["template"]);
        let hash = hash_of(&template.clone().into());
        let resting = clear_finished(pass, &hash);

        // The status remembers that all pods are current, so that a pass need not look at each.
        let outdated: Vec<_> = if deployment.status().to_value()["templateHash"] == hash {
            Vec::new()
        } else {
            let is_outdated = |pod: &Object| pod.labels().get(TEMPLATE_LABEL) != Some(&hash);
            active(children).filter(|pod| cell.object(*pod).is_some_and(is_outdated)).collect()
        };
        let replicas = active_count(children);
        let mut conditions = Vec::new();
        if outdated.is_empty() {
            active(children).take(replicas.saturating_sub(wanted) as usize).all(|surplus| pass.delete(surplus));
            let missing = wanted.saturating_sub(replicas + resting);
            let replica = || {
                let mut pod = pod_from(deployment, template);
                pod.labels = pod.labels.with(TEMPLATE_LABEL, &hash);
                pod
            };
            conditions.extend(create_pods(pass, missing, replica).err().as_ref().map(cannot_create));
        } else {
            outdated.iter().all(|pod| pass.delete(*pod));
        }

        let ready = children.count(Stage::Ready) as u64;
        let is_available = ready >= wanted && outdated.is_empty();
        let reason = if is_available { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
        conditions.insert(
            0,
            condition("Available", is_available, reason, &format!("{ready} of {wanted} replicas are ready")),
        );
        pass.set_status(json!({
            "observedGeneration": deployment.spec_stamp().revision(),
            "replicas": replicas,
            "updatedReplicas": replicas - outdated.len() as u64,
            "readyReplicas": ready,
            "availableReplicas": ready,
            "templateHash": if outdated.is_empty() { hash.as_str() } else { "" },
            "conditions": conditions,
        }));
    }
}

/// Deletes the finished pods that are due to be replaced, and says how many are not yet.
fn clear_finished(pass: &mut Pass, hash: &str) -> u64 {
    let (cell, mut resting) = (pass.cell(), 0);
    for pod in pass.children().at(Stage::Done).filter_map(|pod| cell.object(pod)) {
        let due = pod.created().time() + SHORTEST_LIFE;
        if due > pass.now() && pod.labels().get(TEMPLATE_LABEL) == Some(hash) {
            pass.wake_at(due);
            resting += 1;
        } else if !pass.delete(pod.uid()) {
            break;
        }
    }
    resting
}

/// FNV-1a. It must never change, or an upgrade would replace every pod.
fn hash_of(template: &Body) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", template.json().bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
