//! The PersistentVolumeClaims that a StatefulSet makes from its `volumeClaimTemplates`.
//!
//! A claim goes with its owner, so the retention policy only says who that is: nobody, the set, or a surplus pod.

use std::collections::BTreeMap;

use omega_api::model::{ClaimRetention, ObjectTemplate, ReplicatedSpec};
use omega_core::{CellState, Draft, Invalid, Key, Object, Owner, Pass, Stage, kind};
use serde_json::{Value, json};

use crate::workload::{append, check_creation, entry};

pub struct VolumeClaims<'a> {
    set: &'a Object,
    spec: &'a ReplicatedSpec,
    /// The claim templates, by name.
    templates: BTreeMap<&'a str, &'a ObjectTemplate>,
}

/// Returns every name of a set that could have made a claim of this name, `TEMPLATE-SET-ORDINAL`.
pub fn possible_sets(claim: &str) -> impl Iterator<Item = &str> {
    let stem = claim.rsplit_once('-').map_or("", |(stem, _)| stem);
    stem.match_indices('-').map(move |(dash, _)| &stem[dash + 1..])
}

impl<'a> VolumeClaims<'a> {
    pub fn of(set: &'a Object, spec: &'a ReplicatedSpec) -> VolumeClaims<'a> {
        let templates = spec.volume_claim_templates.iter().map(|template| (template.name(), template)).collect();
        VolumeClaims { set, spec, templates }
    }

    fn key(&self, template: &str, pod: &str) -> Key {
        Key::new(kind::VOLUME_CLAIM, &self.set.key().namespace, format!("{template}-{pod}"))
    }

    pub fn deletes_with_set(&self) -> bool {
        self.spec.persistent_volume_claim_retention_policy.when_deleted == ClaimRetention::Delete
    }

    fn deletes_when_scaled(&self) -> bool {
        self.spec.persistent_volume_claim_retention_policy.when_scaled == ClaimRetention::Delete
    }

    fn usual_owner(&self) -> Option<Owner> {
        self.deletes_with_set().then(|| Owner::from(self.set))
    }

    /// Gives the template of the pod with this name a volume for each claim, in place of any of the same name.
    pub fn mount(&self, template: &mut Value, pod: &str) {
        for name in self.templates.keys() {
            let volumes = entry(template, &["spec", "volumes"]);
            if let Some(all) = volumes.as_array_mut() {
                all.retain(|volume| volume["name"] != *name);
            }
            append(volumes, json!({"name": name, "persistentVolumeClaim": {"claimName": self.key(name, pod).name}}));
        }
    }

    /// Makes the claims that the pod with this name lacks. Returns whether it can have them all: one that has been
    /// deleted or has lost its owner is about to go, and a new pod must not start on its data.
    pub fn provide(&self, pass: &mut Pass, pod: &str) -> Result<bool, Invalid> {
        let (cell, mut has_all) = (pass.cell(), true);
        for (name, template) in &self.templates {
            has_all &= match cell.get(&self.key(name, pod)) {
                Some(claim) => {
                    claim.stop().is_none() && claim.owner().is_none_or(|owner| cell.object(owner.uid).is_some())
                }
                None => {
                    check_creation(pass)?;
                    pass.create(self.draft(self.key(name, pod), template)?)
                }
            };
        }
        Ok(has_all)
    }

    /// Returns a claim of the pod with this name that has been deleted, and stays because another pod uses it.
    pub fn deleted_in_use<'c>(&self, cell: &'c CellState, pod: &str) -> Option<&'c Object> {
        self.templates.keys().filter_map(|name| cell.get(&self.key(name, pod))).find(|claim| claim.stop().is_some())
    }

    fn draft(&self, key: Key, template: &ObjectTemplate) -> Result<Draft, Invalid> {
        let spec = template.json.get("spec").cloned().unwrap_or_else(|| json!({}));
        let mut claim = Draft::new(key, json!({"apiVersion": "v1", "spec": spec}));
        let labels = [template.labels(), self.spec.match_labels()];
        claim.labels = labels.iter().flat_map(|labels| labels.iter()).collect();
        claim.annotations = template.annotations();
        claim.owner = self.usual_owner();
        claim.check().map_err(|invalid| invalid.under("spec.volumeClaimTemplates"))?;
        Ok(claim)
    }

    /// Gives the claims of a member the owner that the policy asks for. Those that others own are left alone. Returns
    /// whether any had another owner.
    pub fn assign(&self, pass: &mut Pass, pod: &Object, is_surplus: bool) -> bool {
        let (cell, mut has_found) = (pass.cell(), false);
        for claim in self.templates.keys().filter_map(|name| cell.get(&self.key(name, pod.name()))) {
            let is_ours = claim.owner().is_none_or(|owner| [self.set.uid(), pod.uid()].contains(&owner.uid));
            let is_doomed = is_surplus && self.deletes_when_scaled();
            let owner = if is_doomed { Some(Owner::from(pod)) } else { self.usual_owner() };
            if is_ours && claim.stop().is_none() && claim.owner() != owner.as_ref() {
                hand_over(pass, claim, owner);
                has_found = true;
            }
        }
        has_found
    }

    /// Removes the set as the owner of every claim, even one without a pod, if claims are to outlive the set. Returns
    /// whether there were any.
    pub fn release(&self, pass: &mut Pass) -> bool {
        let cell = pass.cell();
        let children = pass.children().at(Stage::Other).filter_map(|child| cell.object(child));
        let kept = children.filter(|child| child.key().kind == kind::VOLUME_CLAIM && !self.deletes_with_set());
        kept.take_while(|claim| hand_over(pass, claim, None)).count() > 0
    }
}

fn hand_over(pass: &mut Pass, claim: &Object, owner: Option<Owner>) -> bool {
    let mut draft = Draft::from(claim);
    draft.owner = owner;
    pass.update(claim, draft)
}
