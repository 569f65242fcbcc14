//! What a `ResourceQuota` allows a namespace.

mod objects;
mod scope;

use serde_json::Value;

pub(crate) use self::objects::{Counted, ObjectBound, Subject, charges};
pub(crate) use self::scope::Scope;
use crate::Name;
use crate::fields::{Checked, Invalid, each, entries, field, quoted};
use crate::pod_resources::{Side, is_pod_resource};
use crate::resources::amount;

/// An entry of `spec.hard` that bounds the pods that take room. A bound of zero is not the same as none.
#[derive(Clone, Debug)]
pub(crate) struct PodBound {
    pub(crate) entry: Name,
    pub(crate) side: Side,
    pub(crate) resource: Name,
    pub(crate) hard: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Quota {
    pub(crate) pod_bounds: Vec<PodBound>,
    pub(crate) object_bounds: Vec<ObjectBound>,
    /// A pod counts if it is in all of these.
    pub(crate) scopes: Vec<Scope>,
    /// Whether it has `scopes` or a `scopeSelector`, readable or not.
    is_scoped: bool,
    /// What is wrong with the quota, if part of it cannot be enforced. Version 1 of the rules stored such quotas, so
    /// the rest is still enforced.
    pub(crate) fault: Option<Invalid>,
}

impl Quota {
    pub(crate) fn read(body: &Value) -> Checked<Quota> {
        let mut quota = Quota::default();
        field(body, "spec", |spec| {
            field(spec, "hard", |hard| entries(hard, |entry, quantity| quota.add_entry(entry, quantity)))?;
            quota.is_scoped = !(each(spec, "scopes", Ok)?.is_empty() && spec["scopeSelector"].is_null());
            match Scope::read_all(spec) {
                Ok(scopes) => quota.scopes = scopes,
                Err(invalid) => {
                    quota.pod_bounds.clear();
                    quota.fault = Some(invalid.under("spec"));
                }
            }
            Ok(())
        })?;
        if quota.is_scoped
            && let Some(bound) = std::mem::take(&mut quota.object_bounds).first()
        {
            let invalid =
                Invalid::new("is not about pods, and scopes select pods", "move it to a quota without scopes");
            quota.note_fault(&bound.entry, invalid);
        }
        Ok(quota)
    }

    fn add_entry(&mut self, entry: &str, quantity: &Value) -> Checked<()> {
        if let Some(resource) = requested_resource(entry) {
            let hard = amount(resource, quantity)?;
            self.pod_bounds.push(PodBound {
                entry: entry.into(),
                side: Side::Requests,
                resource: resource.into(),
                hard,
            });
            if resource != "pods" && !is_pod_resource(resource) {
                self.note_fault(entry, unknown_entry(entry));
            }
        } else if let Err(invalid) = self.add_other_entry(entry, quantity) {
            self.note_fault(entry, invalid);
        }
        Ok(())
    }

    fn add_other_entry(&mut self, entry: &str, quantity: &Value) -> Checked<()> {
        if let Some(resource) = entry.strip_prefix("limits.").filter(|resource| is_pod_resource(resource)) {
            let hard = amount(resource, quantity)?;
            self.pod_bounds.push(PodBound { entry: entry.into(), side: Side::Limits, resource: resource.into(), hard });
        } else {
            self.object_bounds.push(ObjectBound::read(entry, quantity)?.ok_or_else(|| unknown_entry(entry))?);
        }
        Ok(())
    }

    fn note_fault(&mut self, entry: &str, invalid: Invalid) {
        self.fault.get_or_insert_with(|| invalid.under(entry).under("spec.hard"));
    }

    /// Returns the bounds on pods that are in force. Version 1 of the rules enforces only bounds on requests, in quotas
    /// without scopes.
    pub(crate) fn enforced_pod_bounds(&self, has_first_rules: bool) -> impl Iterator<Item = &PodBound> {
        let is_enforced =
            move |bound: &&PodBound| !has_first_rules || (!self.is_scoped && bound.side == Side::Requests);
        self.pod_bounds.iter().filter(is_enforced)
    }
}

/// Returns the resource whose requests an entry of `spec.hard` bounds, if it bounds requests.
fn requested_resource(entry: &str) -> Option<&str> {
    match entry {
        "count/pods" => Some("pods"),
        "cpu" | "memory" | "pods" | "ephemeral-storage" => Some(entry),
        // This one is about volume claims.
        "requests.storage" => None,
        _ if entry.starts_with("hugepages-") => Some(entry),
        _ => entry.strip_prefix("requests."),
    }
}

fn unknown_entry(entry: &str) -> Invalid {
    let remedy = if entry.contains('/') {
        format!("write {}", quoted(&format!("requests.{entry}")))
    } else {
        "write it like requests.cpu, limits.memory, pods, services or count/jobs.batch".into()
    };
    Invalid::new("is nothing that a quota can bound", remedy)
}
