//! The rule `quota`: pods wait for room in their quotas, and other objects are refused past theirs.

use super::refuse;
use crate::index::QuotaUsage;
use crate::pod_resources::Side;
use crate::quota::{Counted, ObjectBound, Subject, charges};
use crate::{
    CellState, Class, Key, Misfit, Name, Object, Refusal, Resources, Rule, Shortfall, Template, format_quantity,
};

/// Whether the pods that hold room count as using their quota. Holds for successors always do.
#[derive(Clone, Copy)]
pub(super) enum Holds {
    Ignored,
    Counted {
        /// Whether the pod that is being judged is one of them, and must not count against itself.
        includes_pod: bool,
    },
}

impl CellState {
    #[inline]
    pub(super) fn over_quota<'a>(&'a self, class: &'a Class, holds: Holds) -> Option<Misfit<'a>> {
        if self.ledger.quotas.is_empty() {
            return None;
        }
        self.over_quota_beside(class, holds, self.successor_hold_for(class).map(|hold| &hold.requests))
    }

    /// Like [`CellState::over_quota`]. `inherited` is the room that is held for the pod as a successor.
    pub(super) fn over_quota_beside<'a>(
        &'a self,
        class: &'a Class,
        holds: Holds,
        inherited: Option<&Resources>,
    ) -> Option<Misfit<'a>> {
        let (namespace, template, priority) = (class.namespace(), class.template(), class.priority().value);
        self.unstated(namespace, template, priority).or_else(|| {
            let mut quotas = self.ledger.quotas.including(namespace, template, priority);
            quotas.find_map(|(quota, usage)| self.shortage(quota, usage, template, holds, inherited))
        })
    }

    fn shortage<'a>(
        &self,
        quota: &'a Key,
        usage: &'a QuotaUsage,
        pod: &Template,
        holds: Holds,
        inherited: Option<&Resources>,
    ) -> Option<Misfit<'a>> {
        usage.quota.enforced_pod_bounds(self.has_first_rules()).find_map(|bound| {
            let (side, resource) = (bound.side, bound.resource.as_str());
            let needed = pod.resources.side(side).get(resource);
            let held = match holds {
                Holds::Ignored => 0,
                Holds::Counted { includes_pod: false } => usage.held.get(side, resource),
                Holds::Counted { includes_pod: true } => usage.held.get(side, resource).wrapping_sub(needed),
            };
            let for_successors = self.ledger.successor_holds.held_in(&quota.namespace, resource);
            let for_others = for_successors.saturating_sub(inherited.map_or(0, |requests| requests.get(resource)));
            let free = [self.quota_used(usage, side, resource), held, for_others]
                .into_iter()
                .fold(bound.hard, u64::saturating_sub);
            (needed > free).then_some(Misfit::Quota {
                quota,
                resource,
                needed,
                free,
                is_on_limits: side == Side::Limits,
            })
        })
    }

    pub(super) fn is_short_of(&self, quota: &Key, usage: &QuotaUsage, class: &Class) -> bool {
        let inherited = self.successor_hold_for(class).map(|hold| &hold.requests);
        self.shortage(quota, usage, class.template(), Holds::Ignored, inherited).is_some()
    }

    /// Returns what a quota lacks for pods with these requests together.
    pub(super) fn job_shortage<'a>(
        &self,
        quota: &'a Key,
        usage: &'a QuotaUsage,
        job: &Resources,
    ) -> Option<Misfit<'a>> {
        usage.quota.pod_bounds.iter().filter(|bound| bound.side == Side::Requests).find_map(|bound| {
            let (resource, needed) = (bound.resource.as_str(), job.get(&bound.resource));
            let free = bound.hard.saturating_sub(self.quota_used(usage, Side::Requests, resource));
            (needed > free).then_some(Misfit::Quota { quota, resource, needed, free, is_on_limits: false })
        })
    }

    pub(super) fn quota_used(&self, usage: &QuotaUsage, side: Side, resource: &str) -> u64 {
        let lingering = if self.has_first_rules() { 0 } else { usage.lingering.get(side, resource) };
        usage.used.get(side, resource).saturating_add(lingering)
    }

    /// Finds a quota that such a pod would evade, by stating no request or limit for it to count.
    pub(super) fn unstated<'a>(&'a self, namespace: &str, template: &Template, priority: i32) -> Option<Misfit<'a>> {
        if self.has_first_rules() {
            return None;
        }
        self.ledger.quotas.including(namespace, template, priority).find_map(|(quota, usage)| {
            let mut bounds = usage.quota.pod_bounds.iter();
            let open = bounds.find(|bound| template.resources.leaves_open(bound.side, &bound.resource))?;
            Some(Misfit::Unstated { quota, resource: &open.resource, is_on_limits: open.side == Side::Limits })
        })
    }

    /// Judges an object that is not a pod and has just been written. One that uses no more than it did `before` always
    /// passes, so that a namespace over its quota can still be edited.
    pub(crate) fn check_object_quotas(&self, object: &Object, before: Option<&Object>) -> Result<(), Refusal> {
        let namespace = &object.key().namespace;
        if self.has_first_rules() || !self.has_quota(namespace) {
            return Ok(());
        }
        let (charges_now, charges_before) = (charges(object), before.map(charges).unwrap_or_default());
        let amount = |charges: &[(Counted, u64)], counted: &Counted| -> u64 {
            charges.iter().find(|(other, _)| other == counted).map_or(0, |(_, amount)| *amount)
        };
        for (quota, usage) in self.ledger.quotas.of(namespace) {
            for bound in &usage.quota.object_bounds {
                let Some(counted) = self.total_bounded_by(bound, object) else { continue };
                let was_bounded = before.is_some_and(|before| self.total_bounded_by(bound, before).is_some());
                let had = if was_bounded { amount(&charges_before, &counted) } else { 0 };
                let needed = amount(&charges_now, &counted).saturating_sub(had);
                // A claim without a size would evade a quota on storage. One that already had none may still be edited.
                if matches!(counted, Counted::Storage(_))
                    && charges_now.contains(&(counted.clone(), 0))
                    && (before.is_none() || had > 0)
                {
                    let words = format!("states no size for {quota} to count; set spec.resources.requests.storage");
                    return Err(refuse(Rule::Quota, object.key(), &words));
                }
                // The total already includes this write, so what the write added is taken off again.
                let free = bound
                    .hard
                    .saturating_sub(self.ledger.quotas.object_total(namespace, &counted).wrapping_sub(needed));
                if needed > free {
                    let [needed_text, free_text] = [needed, free].map(|it| format_quantity(bound.unit(), it));
                    let words = format!(
                        "needs {needed_text} of {}, and {quota} has {free_text} left; delete others, or have the quota raised",
                        bound.entry.escape_debug()
                    );
                    let shortfall = Shortfall::new(bound.unit().into(), needed, free);
                    return Err(refuse(Rule::Quota, object.key(), &words).short_of(shortfall));
                }
            }
        }
        Ok(())
    }

    /// Returns the total that `bound` limits, or `None` if it counts objects of another kind than `object`.
    fn total_bounded_by(&self, bound: &ObjectBound, object: &Object) -> Option<Counted> {
        match &bound.subject {
            Subject::Total(counted) => Some(counted.clone()),
            Subject::Count(plural) => {
                let is_named = plural.names(object, self.settings.defined_kinds.get(&plural.full_name));
                is_named.then(|| Counted::Kind(object.key().kind.clone()))
            }
        }
    }

    /// Returns what a namespace uses of `bound`. It may look at an object of every kind, so it is for display.
    pub(super) fn objects_used(&self, namespace: &Name, bound: &ObjectBound) -> u64 {
        let total = |counted: &Counted| self.ledger.quotas.object_total(namespace, counted);
        if let Subject::Total(counted) = &bound.subject {
            return total(counted);
        }
        let kinds = self.kinds().into_iter().filter(|kind| total(&Counted::Kind((*kind).clone())) > 0);
        let samples = kinds.filter_map(|kind| self.unordered(kind).find(|it| it.key().namespace == *namespace));
        samples.filter_map(|sample| self.total_bounded_by(bound, sample)).map(|counted| total(&counted)).sum()
    }
}
