//! Keeps a StatefulSet's numbered pods, in order.
//!
//! A pass creates missing pods, deletes surplus ones and then deletes outdated ones, which a later pass creates again
//! from the new template. Under `OrderedReady`, creating and shrinking go one pod at a time.
//!
//! Invariant: a pod's name is its identity, and the cell keeps a name taken until the pod's node confirms that it has
//! stopped. So no two pods of one identity are ever live, whatever this controller believes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use omega_api::hostname::set_hostname;
use omega_api::kinds::STATEFUL_SET;
use omega_api::model::{
    Condition, ObjectTemplate, PodManagementPolicy, ReplicatedSpec, StatefulSetStatus, StrategyType, defaults,
};
use omega_api::workload::may_revive_in;
use omega_core::collections::HashMap;
use omega_core::limits::MAX_REPLICAS;
use omega_core::{CellState, Controller, Delta, Draft, Key, Object, Pass, Selector, Uid, kind};
use serde_json::json;

use crate::claims::Claims;
use crate::failure::EndedPods;
use crate::revisions::{self, HASH_LABEL};
use crate::roster::{Roster, Rosters, hash_of};
use crate::stranded::{owners_of_stopping, stranded};
use crate::volume_claims::{VolumeClaims, possible_sets};
use crate::workload::{
    blocked, cannot_create, create_pods, entry, is_available, is_deleted, pod_from, remove_hostname,
};

/// A set is updated from its highest ordinal down.
type Place = Reverse<u64>;

pub struct StatefulSet {
    /// It adopts and releases pods by their labels, and has nothing to do with PersistentVolumeClaims.
    claims: Claims,
    rosters: Rosters<Place>,
    /// For each set whose PersistentVolumeClaims have all been checked since it was last edited, the ordinals whose pod or
    /// claims have changed since.
    unchecked: HashMap<Uid, BTreeSet<u64>>,
}

impl StatefulSet {
    pub fn new() -> StatefulSet {
        let place_of = |pod: &Object| ordinal(&pod.owner()?.name, pod).map(Reverse);
        StatefulSet {
            claims: Claims::new(STATEFUL_SET, kind::POD),
            rosters: Rosters::new(STATEFUL_SET, place_of),
            unchecked: HashMap::default(),
        }
    }

    /// Takes note of the claims that `delta` may have left with the wrong owner. `sets` are those that its name suggests.
    fn note_unchecked(&mut self, delta: &Delta, sets: &[Uid]) {
        let (object, [before, after]) = (delta.object(), [&delta.before, &delta.after].map(Option::as_ref));
        if before.map(Object::spec_stamp) == after.map(Object::spec_stamp) {
            return;
        }
        self.unchecked.remove(&object.uid());
        for set in sets.iter().copied().chain(object.owner().map(|owner| owner.uid)) {
            if let Some(ordinals) = self.unchecked.get_mut(&set) {
                ordinals.extend(split_name(object).map(|(_, ordinal)| ordinal));
            }
        }
    }
}

/// Splits a pod's name into its set's name and its ordinal, such as `db` and 2 for `db-2`.
fn split_name(pod: &Object) -> Option<(&str, u64)> {
    let (set, digits) = pod.name().rsplit_once('-')?;
    Some((set, digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?))
}

fn ordinal(set: &str, pod: &Object) -> Option<u64> {
    split_name(pod).filter(|(name, _)| pod.is_pod() && set == *name).map(|(_, ordinal)| ordinal)
}

struct Member<'a> {
    pod: &'a Object,
    hash: &'a str,
    is_available: bool,
}

/// The state of one pass over a StatefulSet.
struct Roll<'a> {
    spec: &'a ReplicatedSpec,
    volumes: VolumeClaims<'a>,
    selector: Selector,
    roster: &'a Roster<Place>,
    /// The pods that need attention. All others are wanted and available.
    members: BTreeMap<u64, Member<'a>>,
    /// The ordinals that should have a pod.
    wanted: Range<u64>,
    is_ordered: bool,
    /// Pods below this ordinal keep the `current` template.
    partition: u64,
    /// The hash of the template that all pods had when the last rollout ended.
    current: String,
    /// The hash of the template in the spec, to which pods are being updated.
    update: String,
    conditions: Vec<Condition>,
}

impl Controller for StatefulSet {
    fn name(&self) -> &str {
        "statefulset-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == STATEFUL_SET
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        // Somebody else's pod may have held a name that a set needs, and a claim may have to be made again.
        let (object, key) = (delta.object(), delta.object().key());
        let names = match key.kind.as_str() {
            kind::POD if delta.after.is_none() => Vec::from_iter(split_name(object).map(|(set, _)| set)),
            kind::VOLUME_CLAIM => possible_sets(&key.name).collect(),
            _ => Vec::new(),
        };
        let sets = names.into_iter().filter_map(|set| cell.get(&Key::new(STATEFUL_SET, &key.namespace, set)));
        let sets = Vec::from_iter(sets.map(Object::uid));
        self.rosters.notice(delta, cell);
        self.note_unchecked(delta, &sets);
        self.claims.notice(delta).into_iter().chain(sets).chain(owners_of_stopping(delta, cell)).collect()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_deleted(pass.object()) {
            return;
        }
        let set = pass.object();
        let Some(selector) = self.claims.settle(pass, |pod| ordinal(set.name(), pod).is_some()) else { return };
        let spec = ReplicatedSpec::of(set);
        let volumes = VolumeClaims::of(set, &spec);
        let (roster, unchecked) = (self.rosters.of(set.uid()), self.unchecked.remove(&set.uid()));
        // If claims were released, the pass ends here, so that the rest works on their new owners.
        if unchecked.as_ref().is_none_or(|it| !it.is_empty() && !volumes.deletes_with_set()) && volumes.release(pass) {
            return;
        }
        let unchecked = unchecked.unwrap_or_else(|| roster.occupied().map(|place| place.0).collect());
        let before = StatefulSetStatus::of(set);
        let mut roll = Roll::survey(pass, &spec, before.current_revision, volumes, selector, roster, &unchecked);
        // A change of owner may be refused, so its ordinal is checked until the mirror shows it.
        self.unchecked.insert(set.uid(), roll.reconcile_claims(pass));
        let mut ended_pods = EndedPods::of(pass, before.failure_streak);
        let is_whole = roll.fill(pass, &mut ended_pods);
        let has_surplus = roll.shrink(pass, is_whole);
        // An ordered set that is shrinking loses its surplus pods before it updates any. If it is not whole, it cannot
        // shrink, and the update goes ahead because it may replace the pod that is broken.
        if spec.update_strategy.kind() != StrategyType::OnDelete && !(roll.is_ordered && is_whole && has_surplus) {
            roll.update(pass);
        }
        let mut status = roll.status(set);
        status.failure_streak = ended_pods.report(&mut status.conditions);
        pass.set_status(json!(status));
    }
}

fn max_unavailable(spec: &ReplicatedSpec, wanted: &Range<u64>) -> u64 {
    let bound = spec.update_strategy.max_unavailable().unwrap_or(defaults::STATEFUL_SET_MAX_UNAVAILABLE);
    bound.rounded_up(wanted.end - wanted.start).max(1)
}

impl<'a> Roll<'a> {
    fn survey<'p: 'a>(
        pass: &mut Pass<'p>,
        spec: &'a ReplicatedSpec,
        current: Option<String>,
        volumes: VolumeClaims<'a>,
        selector: Selector,
        roster: &'a mut Roster<Place>,
        unchecked: &BTreeSet<u64>,
    ) -> Roll<'a> {
        let update = revisions::record(pass, spec, roster.hashes().chain(current.as_deref()));
        let bounded = |count: u64| count.min(u32::MAX.into());
        let start = bounded(spec.ordinals.start);
        let wanted = start..start + spec.replicas().min(MAX_REPLICAS);
        roster.want([wanted.start, wanted.end], || wanted.clone().map(Reverse));
        let outdated = max_unavailable(spec, &wanted) as usize;
        let mut places = roster.to_visit(&update, outdated, pass.now(), spec.min_ready());
        places.extend(unchecked.iter().copied().map(Reverse));
        let (cell, mut members) = (pass.cell(), BTreeMap::new());
        for place in places {
            for pod in roster.pods_at(&place).filter_map(|pod| cell.object(pod)) {
                members
                    .insert(place.0, Member { pod, hash: hash_of(pod), is_available: is_available(pass, spec, pod) });
            }
        }
        Roll {
            wanted,
            roster,
            is_ordered: spec.pod_management_policy == PodManagementPolicy::OrderedReady,
            partition: start + bounded(spec.update_strategy.partition()),
            current: current.unwrap_or_else(|| update.clone()),
            conditions: Vec::new(),
            spec,
            volumes,
            selector,
            members,
            update,
        }
    }

    /// Gives each pod's claims the right owner, and makes those that waiting pods lack. This comes before any pod is
    /// deleted, so that its claims have their owner by then. Returns the ordinals whose claims had another owner.
    fn reconcile_claims(&mut self, pass: &mut Pass) -> BTreeSet<u64> {
        let (mut fault, mut reassigned) = (None, BTreeSet::new());
        for (ordinal, Member { pod, .. }) in &self.members {
            let is_wanted = self.wanted.contains(ordinal);
            reassigned.extend(self.volumes.assign(pass, pod, !is_wanted).then_some(*ordinal));
            if is_wanted && pod.is_waiting() {
                fault = fault.or(self.volumes.provide(pass, pod.name()).err());
            }
        }
        if let Some(invalid) = &fault {
            self.report(cannot_create(invalid));
        }
        reassigned
    }

    /// Makes the missing pods, the lowest first. Returns whether all that are wanted are available.
    fn fill(&mut self, pass: &mut Pass, ended_pods: &mut EndedPods) -> bool {
        let mut is_whole = true;
        let unavailable = self.members.range(self.wanted.clone()).filter(|(_, member)| !member.is_available);
        let mut unavailable = Vec::from_iter(unavailable.map(|(ordinal, _)| *ordinal)).into_iter().peekable();
        let mut vacant = self.roster.vacant().iter().rev().map(|place| place.0).peekable();
        // This merges the two lists, the lowest ordinal first.
        while let Some(ordinal) =
            unavailable.next_if(|it| vacant.peek().is_none_or(|other| it < other)).or_else(|| vacant.next())
        {
            match self.members.get(&ordinal) {
                Some(Member { pod, hash, .. }) if pod.phase().is_finished() => {
                    // The last argument says that the pod is outdated. Its replacement has another template, so it
                    // needs no back-off.
                    ended_pods.retire(pass, pod, ordinal >= self.partition && *hash != self.update);
                }
                Some(Member { pod, .. }) => {
                    if let Some(condition) = stranded(pass.cell(), pod) {
                        self.report(condition);
                    }
                }
                None => self.create(pass, ordinal),
            }
            is_whole = false;
            // An ordered set waits for this pod before it makes the next. After a failed creation, the later ones would
            // most likely fail too.
            if self.is_ordered || pass.is_full() || self.conditions.iter().any(|it| it.kind == "ReplicaFailure") {
                break;
            }
        }
        is_whole
    }

    /// Adds a condition, unless there is one of its type already.
    fn report(&mut self, condition: Condition) {
        if self.conditions.iter().all(|said| said.kind != condition.kind) {
            self.conditions.push(condition);
        }
    }

    fn create(&mut self, pass: &mut Pass, ordinal: u64) {
        // A pod below the partition is made from the earlier template. It gets the present one if the earlier is no
        // longer in the history, or has host access or a priority that the set may no longer hand out.
        let held_back = (ordinal < self.partition).then(|| revisions::template_with(pass, &self.current)).flatten();
        let held_back = held_back.filter(|earlier| may_revive_in(pass.cell(), earlier, &self.spec.template.json));
        let hash = if held_back.is_some() { &self.current } else { &self.update };
        let template = held_back.map_or_else(|| self.spec.template.clone(), |json| ObjectTemplate { json });
        let pod = self.member_pod(pass.object(), template, hash, ordinal);
        if pass.cell().get(&pod.key).is_some() {
            let message = format!("{} exists and is not this set's; delete it, or give it the set's labels", pod.key);
            return self.report(blocked("NameTaken", &message));
        }
        if let Some(claim) = self.volumes.deleted_in_use(pass.cell(), &pod.key.name) {
            let message =
                format!("{} is deleted but still in use; {} gets a new one when it has gone", claim.key(), pod.key);
            return self.report(blocked("ClaimInUse", &message));
        }
        // The pod is created only if all of its claims exist or are created in this pass.
        let has_claims = self.volumes.provide(pass, &pod.key.name);
        if let Err(invalid) = has_claims.and_then(|has_all| create_pods(pass, &self.selector, has_all.then_some(pod))) {
            self.report(cannot_create(&invalid));
        }
    }

    fn member_pod(&self, set: &Object, mut template: ObjectTemplate, hash: &str, ordinal: u64) -> Draft {
        let name = format!("{}-{ordinal}", set.name());
        remove_hostname(&mut template);
        if let Some(service) = &self.spec.service_name {
            *entry(&mut template.json, &["spec", "subdomain"]) = json!(service);
        }
        self.volumes.mount(&mut template.json, &name);
        let mut pod = pod_from(set, &template);
        set_hostname(&mut pod, &name);
        pod.labels = (pod.labels.with(HASH_LABEL, hash).with("statefulset.kubernetes.io/pod-name", &name))
            .with("apps.kubernetes.io/pod-index", &ordinal.to_string());
        (pod.key.name, pod.generate_name) = (name.into(), false);
        pod
    }

    /// Deletes the pods that are no longer wanted, the highest first. Returns whether there are any.
    fn shrink(&mut self, pass: &mut Pass, is_whole: bool) -> bool {
        let surplus = Vec::from_iter(self.members.iter().rev().filter(|(ordinal, _)| !self.wanted.contains(ordinal)));
        // An ordered set deletes only its highest pod, and only while all wanted pods are available.
        let due = if self.is_ordered { usize::from(is_whole) } else { surplus.len() };
        let pods = surplus.iter().take(due).map(|(_, member)| member.pod);
        // `all` stops at the first deletion that no longer fits in the pass.
        pods.filter(|pod| pod.stop().is_none()).all(|pod| pass.delete(pod.uid()));
        let has_surplus = !surplus.is_empty();
        let trouble = surplus.iter().find_map(|(_, member)| stranded(pass.cell(), member.pod));
        if let Some(condition) = trouble {
            self.report(condition);
        }
        has_surplus
    }

    /// Deletes outdated pods, the highest first, as far as `maxUnavailable` allows.
    fn update(&self, pass: &mut Pass) {
        let members = || self.members.range(self.wanted.clone());
        let unavailable = self.roster.vacant().len() + members().filter(|(_, member)| !member.is_available).count();
        // The allowance is how many more pods may become unavailable.
        let mut allowance = max_unavailable(self.spec, &self.wanted).saturating_sub(unavailable as u64);
        // `is_next` holds while every higher pod is updated and available, so that the rollout has reached this one.
        let mut is_next = true;
        for (_, Member { pod, hash, is_available }) in members().rev().take_while(|(at, _)| **at >= self.partition) {
            if *hash != self.update && pod.is_active() {
                // If that pod is not ready, deleting it costs no availability and needs no allowance. Kubernetes would
                // wait for ever for it to become ready, even after an undo.
                let is_free = is_next && !pod.is_ready();
                if !(is_free || allowance > 0) || !pass.delete(pod.uid()) {
                    return;
                }
                if pass.cell().is_tied_to_a_node(pod) {
                    pass.hold_for_successor(pod);
                }
                allowance -= u64::from(!is_free);
            }
            is_next &= *is_available && *hash == self.update;
        }
    }

    fn status(self, set: &Object) -> StatefulSetStatus {
        // Each count is of all pods that could be in it, less those among the members that are not.
        let count = |all: usize, is_left_out: &dyn Fn(&Member) -> bool| {
            (all - self.members.values().filter(|member| is_left_out(member)).count()) as u64
        };
        let active_with =
            |hash: &str| count(self.roster.count_with(hash), &|it| it.hash == hash && !it.pod.is_active());
        let all = self.roster.count_all();
        let (updated, ready) =
            (active_with(&self.update), count(all, &|it| !(it.pod.is_active() && it.pod.is_ready())));
        // The rollout is over when the set has exactly the wanted number of pods, all updated and ready.
        let is_done = [updated, ready, all as u64] == [self.wanted.end - self.wanted.start; 3];
        let current = if is_done { &self.update } else { &self.current };
        StatefulSetStatus {
            observed_generation: set.generation(),
            replicas: all as u64,
            ready_replicas: ready,
            available_replicas: count(all, &|it| !it.is_available),
            current_replicas: active_with(current),
            updated_replicas: updated,
            current_revision: Some(current.clone()),
            update_revision: self.update,
            conditions: self.conditions,
            failure_streak: None,
        }
    }
}
