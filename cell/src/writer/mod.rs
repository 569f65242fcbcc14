//! Performs one operation, if the rules allow it.

mod storage;
mod successors;

use std::sync::Arc;
use std::time::Duration;

use crate::draft::check_size;
use crate::loans::borrows;
use crate::node::NodeFields;
use crate::object::EMPTYING;
use crate::rules::{refuse, winner};
use crate::{
    Body, CellState, Change, Choice, Cleanup, Draft, Effect, Hold, Invalid, Key, Labels, Marks, Object, ObjectParts,
    Operation, Phase, Placement, Priority, Refusal, ResourceVersion, Role, Rule, Spec, Stamp, Status, Stop, StopReason,
    Template, Uid, kind, scheduler_writing,
};

/// The name of the score that the journal has when a fallback was taken. It replaces the placement's scores, which were
/// another node's.
pub const FALLBACK_SCORE: &str = "fallback";

fn invalid(key: &Key, invalid: &Invalid) -> Refusal {
    Refusal::new(Rule::Invalid, format!("{key}: {invalid}")).about(key.clone())
}

/// Whether `body` would change a ConfigMap or a Secret that says it is `immutable`.
fn changes_immutable_data(object: &Object, body: &Body) -> bool {
    if !matches!(object.key().kind.as_str(), kind::CONFIG_MAP | kind::SECRET) || object.body() == body {
        return false;
    }
    let (before, sealed) = (object.body().to_value(), ["immutable", "data", "binaryData", "stringData"]);
    before["immutable"] == true && {
        let after = body.to_value();
        sealed.into_iter().any(|field| before[field] != after[field])
    }
}

pub(crate) struct Writer<'a> {
    pub(crate) cell: &'a mut CellState,
    pub(crate) stamp: &'a Stamp,
    pub(crate) effects: &'a mut Vec<Effect>,
}

impl Writer<'_> {
    pub(crate) fn perform(&mut self, operation: &Operation) -> Result<(), Refusal> {
        self.check_role(operation)?;
        self.cell.guard_store_objects(self.stamp.author(), operation)?;
        match operation {
            Operation::Create(draft) => self.create(draft),
            Operation::Update { uid, draft } => self.update(*uid, draft),
            Operation::Delete { uid, grace, force } => self.delete(*uid, *grace, *force),
            Operation::SetStatus { uid, status } => self.set_status(*uid, status),
            Operation::Place { pod, choice } => self.place(*pod, choice),
            Operation::Count { pod } => self.count(*pod),
            Operation::Evict { pod, reason, beneficiary } => self.evict(*pod, *reason, *beneficiary),
            Operation::Hold { pod, node, term, timing } => {
                let hold = self.cell.check_hold(self.stamp, *pod, *node, *term, timing.as_deref().copied());
                hold.map(|hold| self.set_hold(*pod, Some(hold)))
            }
            Operation::HoldForSuccessor { pod, node } => self
                .cell
                .check_successor_hold(self.stamp, *pod, *node)
                .map(|()| self.create_successor_hold(*pod, *node)),
            Operation::Release { pod } => {
                self.cell.check_release(self.stamp, *pod).map(|hold| self.set_hold(*pod, hold))
            }
        }
    }

    /// Checks that a scheduler writes no object but its own leases, notes and state. One that could delete a pod, or edit a node or a
    /// quota, could get round every rule.
    fn check_role(&self, operation: &Operation) -> Result<(), Refusal> {
        let author = self.stamp.author();
        let key = match operation {
            _ if author.role != Role::Scheduler => return Ok(()),
            Operation::Place { .. }
            | Operation::Evict { .. }
            | Operation::Hold { .. }
            | Operation::HoldForSuccessor { .. }
            | Operation::Release { .. } => return Ok(()),
            Operation::Create(draft) => &draft.key,
            Operation::Update { uid, .. }
            | Operation::Delete { uid, .. }
            | Operation::SetStatus { uid, .. }
            | Operation::Count { pod: uid } => self.cell.existing(*uid)?.key(),
        };
        let is_known = key.kind == kind::LEASE || !self.cell.has_first_rules();
        if is_known && scheduler_writing(key).is_some_and(|scheduler| author.name == scheduler) {
            return Ok(());
        }
        Err(refuse(Rule::Ownership, key, &format!("is not for the scheduler {author} to write")))
    }

    fn mark(&mut self, uid: Uid, edit: impl FnOnce(&mut Marks)) {
        let mut marks = self.cell.object(uid).expect("the operation found its pod").parts().marks.clone();
        edit(&mut marks);
        self.write(Change::Marks(uid, marks));
    }

    /// Returns the number of the next change. It is above every revision, since those stand for unnumbered changes.
    fn next_number(&mut self) -> ResourceVersion {
        let last = &mut self.cell.counters.last_modified;
        *last = ResourceVersion(last.0.max(self.stamp.revision().0).saturating_add(1));
        *last
    }

    fn write(&mut self, mut change: Change) {
        if !self.cell.has_first_rules() {
            change.set_number(self.next_number());
        }
        let object = match &change {
            Change::Create(object) => object,
            other => self.cell.object(other.uid()).expect("the operation found its object"),
        };
        let held = |node: Option<Uid>| Some(self.cell.node(node?)?.name().clone());
        let whereabouts = match (&change, object.placement()) {
            (Change::Create(_) | Change::Remove(_) | Change::Placement(..), _) => None,
            (_, Some(placement)) => Some(placement.node_name.clone()),
            (Change::Marks(_, marks), None) => held(marks.hold.as_ref().and_then(|it| it.node).or(object.held_node())),
            (_, None) => None,
        };
        let key = object.key().clone();
        let undo = self.cell.change(change.clone()).expect("the operation checked its change");
        if let Change::Create(object) = &mut change {
            // The cell's copy shares its template with its class. Keeping ours would keep a second one alive.
            *object = self.cell.object(object.uid()).expect("just created").clone();
        }
        self.effects.push(Effect { key, change, undo, scores: None, whereabouts });
    }

    /// Returns the spec that `draft` gives to a new object, or to the object `before`.
    fn spec_of(&self, draft: &Draft, before: Option<&Object>) -> Spec {
        let generation = match before {
            _ if self.cell.has_first_rules() => 0,
            Some(before) => before.generation() + u64::from(*before.body() != draft.body),
            None => 1,
        };
        Spec {
            labels: draft.labels.clone(),
            annotations: draft.annotations.clone(),
            owner: draft.owner.clone().map(Arc::new),
            cleanup: Cleanup::after(draft, before.and_then(|before| before.parts().spec.cleanup.as_deref())),
            body: draft.body.clone(),
            stamp: self.stamp.clone(),
            generation,
            modified: ResourceVersion(0),
        }
    }

    /// Returns the submission of the draft's owner, if a controller creates the draft on that owner's behalf.
    fn inherited_submission(&self, draft: &Draft) -> Option<Stamp> {
        if self.stamp.author().role != Role::Controller || self.cell.has_first_rules() {
            return None;
        }
        Some(self.cell.object(draft.owner.as_ref()?.uid)?.submission().clone())
    }

    fn create(&mut self, draft: &Draft) -> Result<(), Refusal> {
        draft.check_by(self.cell.has_first_rules()).map_err(|error| invalid(&draft.key, &error))?;
        let uid = Uid(self.cell.counters.last_uid.0 + 1);
        let mut key = draft.key.clone();
        if draft.generate_name {
            key = self.unused_key(draft, uid)?;
        } else if let Some(holder) = self.cell.get(&key) {
            let words = if holder.stop().is_some() { "exists and is still stopping" } else { "already exists" };
            return Err(refuse(Rule::Exists, &key, words).lost_to(winner(holder.created(), holder)));
        }
        self.cell.check_binding(self.stamp.author(), &key, &draft.status)?;
        let node = draft.node.as_ref().map(|name| {
            let missing = || refuse(Rule::Node, &key, &format!("names the node {name}, which does not exist"));
            self.cell.node_named(name).map(|node| node.id()).ok_or_else(|| missing().on(name.clone()))
        });
        let node = node.transpose()?;
        let priority = match key.kind.as_str() {
            kind::POD => self.cell.priority_for(draft).map_err(|error| invalid(&draft.key, &error))?,
            _ => Priority::default(),
        };
        let admitted = self.admit(draft, priority)?;
        let draft = admitted.as_ref().unwrap_or(draft);
        self.write(Change::Create(Object::from_parts(ObjectParts {
            key,
            uid,
            created: self.stamp.clone(),
            submitted: self.inherited_submission(draft),
            target: draft.target.clone(),
            priority,
            spec: self.spec_of(draft, None),
            status: Status::new(draft.status.clone(), self.stamp.clone()),
            placement: None,
            marks: Marks { uncounted: draft.must_be_counted, ..Marks::default() },
        })));
        self.check_selectors(&draft.key)?;
        if draft.key.kind != kind::POD {
            self.cell.check_object_quotas(self.cell.existing(uid)?, None)?;
            self.bind_at_once(uid);
        }
        self.update_budgets(uid);
        node.map_or(Ok(()), |node| self.place(uid, &node.into()))
    }

    /// Judges a valid draft by its namespace's LimitRanges and quotas. Returns it with its defaults, if it gets any.
    fn admit(&mut self, draft: &Draft, priority: Priority) -> Result<Option<Draft>, Refusal> {
        let admitted = self.cell.admit(draft)?;
        if let Some(Draft { key, labels, annotations, body, status, .. }) = &admitted {
            check_size(labels, annotations, body, status).map_err(|error| invalid(key, &error))?;
        }
        if draft.key.kind == kind::POD && !self.cell.ledger.quotas.is_empty() {
            self.cell.check_stated(admitted.as_ref().unwrap_or(draft), priority.value)?;
        }
        Ok(admitted)
    }

    /// Tells the disruption budgets of a pod that it has been evicted or created.
    fn update_budgets(&mut self, pod: Uid) {
        let statuses = self.cell.object(pod).map(|pod| self.cell.budget_statuses(pod)).unwrap_or_default();
        for (budget, body) in statuses {
            self.write_status(budget, body);
        }
    }

    fn check_selectors(&self, key: &Key) -> Result<(), Refusal> {
        let Some(limit) = self.cell.ledger.topology_counts.excess() else { return Ok(()) };
        Err(refuse(
            Rule::Invalid,
            key,
            &format!("would take the cell past its limit of {limit}; share selectors between pods"),
        ))
    }

    fn unused_key(&self, draft: &Draft, uid: Uid) -> Result<Key, Refusal> {
        // With a million of the 14 million names taken, this many misses in a row do not happen.
        const MAX_NAME_ATTEMPTS: u64 = 64;
        (0..MAX_NAME_ATTEMPTS)
            .map(|attempt| Key { name: draft.generated_name(uid, attempt), ..draft.key.clone() })
            .find(|key| self.cell.get(key).is_none())
            .ok_or_else(|| refuse(Rule::Exists, &draft.key, "is a prefix whose names are used up"))
    }

    fn update(&mut self, uid: Uid, draft: &Draft) -> Result<(), Refusal> {
        let object = self.cell.existing(uid)?;
        let key = object.key();
        if draft.key != *key || draft.generate_name {
            return Err(refuse(Rule::Immutable, key, "cannot be renamed"));
        }
        (draft
            .check_by(self.cell.has_first_rules())
            .and_then(|()| check_size(&draft.labels, &draft.annotations, &draft.body, object.status())))
        .map_err(|error| invalid(key, &error))?;
        let node = object.placement().map(|placement| &placement.node_name);
        if node.is_some() && draft.body != *object.body() {
            return Err(refuse(Rule::Immutable, key, "is placed, so its spec is fixed; delete it and create it again"));
        }
        if changes_immutable_data(object, &draft.body) {
            return Err(refuse(Rule::Immutable, key, "is marked immutable; delete it and create it again"));
        }
        self.cell.check_bound_spec(object, &draft.body)?;
        let differs = |wanted: Option<_>, actual| wanted.is_some() && wanted != actual;
        if differs(draft.node.as_ref(), node) || differs(draft.target.as_ref(), object.target()) {
            return Err(refuse(Rule::Immutable, key, "cannot be given another node; delete it and create it again"));
        }
        if object.is_pod() && draft.body.as_template().is_ok_and(|new| new.priority != object.template().priority) {
            return Err(refuse(
                Rule::Immutable,
                key,
                "cannot be given another priority; delete it and create it again",
            ));
        }
        if object.is_pod() && borrows(&draft.labels) != object.borrows() {
            return Err(refuse(Rule::Immutable, key, "cannot start or stop borrowing; delete it and create it again"));
        }
        let adds_gate =
            |new: &Template| new.scheduling_gates.iter().any(|it| !object.template().scheduling_gates.contains(it));
        if object.is_pod() && !self.cell.has_first_rules() && draft.template().is_ok_and(adds_gate) {
            return Err(refuse(
                Rule::Immutable,
                key,
                "can lose scheduling gates but gain none; delete it and create it again",
            ));
        }
        if object.stop().is_some() && draft.finalizers.iter().flatten().any(|it| !object.finalizers().contains(it)) {
            return Err(refuse(Rule::Immutable, key, "is being deleted, so it can lose finalizers but gain none"));
        }
        let object = object.clone();
        let admitted = if draft.body == *object.body() { None } else { self.admit(draft, object.priority())? };
        let draft = admitted.as_ref().unwrap_or(draft);
        // The pod's hold was judged for the old spec, so the edit ends it.
        let ended = object.hold().filter(|_| object.held_node().is_some() && draft.body != *object.body());
        self.set_hold(uid, ended.map(|hold| hold.ended(self.stamp.time())));
        self.write(Change::Spec(uid, self.spec_of(draft, Some(&object))));
        if !object.is_pod() {
            self.cell.check_object_quotas(self.cell.existing(uid)?, Some(&object))?;
            self.bind_at_once(uid);
        }
        if !object.finalizers().is_empty() {
            self.remove_if_unused(uid);
        }
        self.check_selectors(&draft.key)
    }

    fn delete(&mut self, uid: Uid, grace: Option<Duration>, force: bool) -> Result<(), Refusal> {
        let object = self.cell.existing(uid)?;
        // A Namespace stays until a controller has emptied it, so that the deletion is not forgotten if the controllers
        // are down.
        if object.key().kind == kind::NAMESPACE && object.name() != "default" && !force {
            return if object.is_being_emptied() {
                Ok(())
            } else {
                self.set_status(uid, &Body::from_canonical(EMPTYING))
            };
        }
        if !(self.is_needed(object) || (object.may_be_running() && !force)) {
            self.remove(uid);
            return Ok(());
        }
        // A forced pod counts against no quota or node, so its processes must not get a grace period to go on in.
        let is_immediate = force && !self.cell.has_first_rules();
        let grace = if is_immediate { Duration::ZERO } else { grace.unwrap_or(object.template().grace()) };
        let stop = match object.stop() {
            None => Stop::new(StopReason::Deleted, None, grace, force, self.stamp.clone()),
            // Deleting a stopping pod again can only bring its end forward.
            Some(first) => Stop { grace: grace.min(first.grace), forced: force || first.forced, ..first.clone() },
        };
        let room_to_keep = self.room_kept_through_deletion(object).filter(|_| !force);
        if object.stop() != Some(&stop) {
            self.mark(uid, |marks| marks.stop = Some(Arc::new(stop)));
        }
        room_to_keep.into_iter().for_each(|node| self.create_successor_hold(uid, node));
        Ok(())
    }

    /// Whether the object must stay although it has been deleted, whatever its processes do.
    fn is_needed(&self, object: &Object) -> bool {
        !object.finalizers().is_empty() || self.awaits_count(object) || self.cell.is_storage_in_use(object)
    }

    /// Whether the pod must stay until its owner has counted it. An owner that has been deleted counts no more pods,
    /// even while a finalizer keeps it.
    fn awaits_count(&self, pod: &Object) -> bool {
        let counts = |owner: &Object| owner.stop().is_none() || owner.finalizers().is_empty();
        pod.is_uncounted() && pod.owner().and_then(|owner| self.cell.object(owner.uid)).is_some_and(counts)
    }

    /// Removes a deleted or evicted object once nothing keeps it any more.
    fn remove_if_unused(&mut self, uid: Uid) {
        let can_go = |it: &Object| it.stop().is_some() && !it.may_be_running() && !self.is_needed(it);
        if self.cell.object(uid).is_some_and(can_go) {
            self.remove(uid);
        }
    }

    fn remove(&mut self, uid: Uid) {
        let object = self.cell.object(uid).expect("the operation found its object");
        let (claims, volume) = (self.deleted_claims(object), self.volume_of(object));
        self.write(Change::Remove(uid));
        for claim in claims {
            self.remove_if_unused(claim);
        }
        if let Some(volume) = volume {
            self.release(volume);
        }
    }

    fn write_status(&mut self, uid: Uid, body: Body) {
        self.write(Change::Status(uid, Status::new(body, self.stamp.clone())));
    }

    fn set_status(&mut self, uid: Uid, status: &Body) -> Result<(), Refusal> {
        let object = self.cell.existing(uid)?;
        let key = object.key();
        check_size(object.labels(), object.annotations(), object.body(), status).map_err(|e| invalid(key, &e))?;
        self.cell.check_binding(self.stamp.author(), key, status)?;
        if key.kind == kind::NODE {
            NodeFields::read(object.body(), status).map_err(|error| invalid(key, &error))?;
        }
        if object.is_pod() {
            let phase = status.as_pod_status().map_err(|error| invalid(key, &error.clone().under("status")))?.phase;
            if object.phase().is_finished() && phase != object.phase() {
                let words = format!("has ended as {}, and cannot become {phase}", object.phase());
                return Err(refuse(Rule::Immutable, key, &words).lost_to(winner(object.status_stamp(), object)));
            }
            if object.placement().is_none() && matches!(phase, Phase::Running | Phase::Succeeded) {
                return Err(refuse(Rule::Invalid, key, &format!("has no node, so it cannot be {phase}")));
            }
        }
        let (claims, was_active) = (self.deleted_claims(object), object.is_active());
        self.write_status(uid, status.clone());
        if was_active && let Some(node) = self.room_kept_through_failure(uid) {
            self.create_successor_hold(uid, node);
        }
        self.remove_if_unused(uid);
        claims.into_iter().for_each(|claim| self.remove_if_unused(claim));
        Ok(())
    }

    fn place(&mut self, pod: Uid, choice: &Choice) -> Result<(), Refusal> {
        let granted = self.cell.check_placement(self.stamp.author(), pod, choice)?;
        let scores = match granted.fallback {
            // `fallback` is 0 if the first choice was used, and otherwise the fallback's number, counted from 1.
            0 => choice.options().map(|options| options.scores.clone()).filter(|scores| !scores.is_empty()),
            number => Some(Labels::from_iter([(FALLBACK_SCORE, number.to_string())])),
        };
        let bindings = self.bindings_for(granted.pod, granted.node);
        let taken_over = self.cell.hold_taken_over(pod, granted.node.id());
        let mut placement =
            Placement::new(granted.node.id(), granted.node.name().clone(), granted.devices, self.stamp.clone());
        placement.admission = granted.admission.map(Arc::new);
        self.write(Change::Placement(pod, Some(placement)));
        self.effects.last_mut().expect("just written").scores = scores;
        bindings.into_iter().for_each(|(uid, status)| self.write_status(uid, status));
        taken_over.into_iter().for_each(|hold| self.write(Change::Remove(hold)));
        Ok(())
    }

    fn evict(&mut self, pod: Uid, reason: StopReason, beneficiary: Option<Uid>) -> Result<(), Refusal> {
        let mut stop = self.cell.check_eviction(self.stamp, pod, reason, beneficiary)?;
        // `forced` makes a victim count as gone from its node for the group's own placements. The flag is cleared again
        // at the end of the group.
        stop.forced = beneficiary.is_some();
        self.mark(pod, |marks| marks.stop = Some(Arc::new(stop)));
        self.update_budgets(pod);
        Ok(())
    }

    fn set_hold(&mut self, pod: Uid, hold: Option<Hold>) {
        if let Some(hold) = hold {
            self.mark(pod, |marks| marks.hold = Some(Arc::new(hold)));
        }
    }

    fn count(&mut self, uid: Uid) -> Result<(), Refusal> {
        let pod = self.cell.existing(uid)?;
        if !pod.is_uncounted() {
            return Err(refuse(Rule::Version, pod.key(), "has been counted already"));
        }
        self.mark(uid, |marks| marks.uncounted = false);
        self.remove_if_unused(uid);
        Ok(())
    }
}
