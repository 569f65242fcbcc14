//! One transaction of the journal, with its verdicts and what it changed.

use std::collections::BTreeSet;

use omega_api::json::{marks_to_json, object_to_json, refusal_to_json, spec_to_json, stamp_to_json, status_to_json};
use omega_cell::{
    Admission, Attempt, Change, Effect, Hold, Key, Marks, Name, Object, Operation, Outcome, Record, Refusal, Revision,
    Round, Stamp, Stop, StopReason, Uid,
};
use serde::Serialize;
use serde_json::{Value, json};

/// One judged transaction.
///
/// ```
/// use omega_client::Revision;
/// use omega_client::testing::TestCell;
///
/// let entry = TestCell::new().add_node("n1").journal().remove(0);
/// assert_eq!((entry.stamp().revision(), entry.planned_on(), entry.round()), (Revision(1), None, None));
/// assert_eq!(entry.to_json(false)["committed"], entry.groups().len());
/// ```
#[derive(Clone, Debug)]
pub struct Entry(pub(crate) Record);

impl Entry {
    /// Returns its revision, time and author.
    pub fn stamp(&self) -> &Stamp {
        &self.0.stamp
    }

    /// Returns the revision that the author planned on, if the transaction states one.
    pub fn planned_on(&self) -> Option<Revision> {
        Some(self.0.planned_on).filter(|revision| revision.0 > 0)
    }

    /// Returns the scheduling round that decided it.
    pub fn round(&self) -> Option<Round> {
        self.0.round
    }

    /// Returns its groups, in order.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = GroupEntry<'_>> {
        self.0.outcomes.iter().map(GroupEntry)
    }

    /// Returns the whole entry as JSON. The field-by-field `edits` are included only on request, since they are large.
    pub fn to_json(&self, with_edits: bool) -> Value {
        let mut entry = stamp_to_json(self.stamp());
        let refused = self.refused_groups();
        (entry["verdict"], entry["summary"]) = (json!(self.verdict()), json!(self.summary()));
        entry["plannedOn"] = json!(self.planned_on());
        entry["committed"] = json!(self.groups().len() - refused);
        entry["refused"] = json!(refused);
        entry["groups"] = self.groups().map(|group| group.to_json(with_edits)).collect();
        if let Some(round) = self.round() {
            // The seed is text because readers of JSON lose digits past 2^53.
            entry["round"] = json!({"seed": round.seed.to_string(), "seconds": round.duration.as_secs_f64()});
        }
        entry
    }
}

/// One group of a judged transaction.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let entry = TestCell::new().add_node("n1").journal().remove(0);
/// let group = entry.groups().next().unwrap();
/// assert_eq!((group.refusal(), group.steps()[0].action), (None, "create"));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct GroupEntry<'a>(&'a Outcome);

impl<'a> GroupEntry<'a> {
    /// Returns why the group was refused, or `None` if it was committed.
    pub fn refusal(&self) -> Option<&'a Refusal> {
        self.0.refusal()
    }

    /// Returns what it did or, if it was refused, what it asked for.
    pub fn steps(&self) -> Vec<Step<'a>> {
        match self.0 {
            Outcome::Committed(effects) => effects.iter().map(Step::done).collect(),
            Outcome::Refused(attempts, refusal) => {
                attempts.iter().map(|attempt| Step::asked(attempt, refusal)).collect()
            }
        }
    }

    fn to_json(self, with_edits: bool) -> Value {
        let step_to_json = |step: Step| {
            let mut fields = json!({"action": step.action, "object": step.object});
            if let Some(node) = step.node {
                fields["node"] = json!(node);
            }
            if let Some(admission) = step.admission() {
                fields["clusterQueue"] = json!(admission.cluster_queue);
            }
            if let Some(stop) = step.stop() {
                fields["reason"] = json!(stop.reason.as_str());
                if let Some(pod) = &stop.beneficiary {
                    fields["beneficiary"] = json!(pod);
                }
            }
            if let Some(hold) = step.hold() {
                fields["until"] = json!(crate::format_time(hold.until));
            }
            if !step.devices().is_empty() {
                fields["devices"] = json!(step.devices());
            }
            if step.scores().next().is_some() {
                fields["scores"] = step.scores().collect();
            }
            if with_edits {
                fields["edits"] = json!(step.edits());
            }
            fields
        };
        let mut group =
            json!({"verdict": "committed", "steps": Value::from_iter(self.steps().into_iter().map(step_to_json))});
        if let Some(refusal) = self.refusal() {
            group["verdict"] = json!("refused");
            group["refusal"] = refusal_to_json(refusal);
        }
        group
    }
}

/// One thing that a group did to one object, or asked to.
///
/// ```
/// use omega_client::Key;
/// use omega_client::testing::TestCell;
///
/// let entry = TestCell::new().add_node("n1").journal().remove(0);
/// let step = entry.groups().next().unwrap().steps()[0];
/// assert_eq!((step.action, step.object), ("create", Some(&Key::node("n1"))));
/// assert!(step.uid().is_some() && step.stop().is_none() && step.scores().count() == 0 && !step.edits().is_empty());
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Step<'a> {
    /// `create`, `update`, `status`, `place`, `evict`, `stop`, `hold`, `release`, `count` or `delete`. Later releases add more.
    pub action: &'static str,
    /// `None` if a refused operation named an object that did not exist.
    pub object: Option<&'a Key>,
    /// The node that the pod went to, was on or held room on; if it was refused, the node that it was refused on.
    pub node: Option<&'a Name>,
    effect: Option<&'a Effect>,
}

/// One field, before and after.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let entry = TestCell::new().add_node("n1").add_pod("a node=n1").finish("a").journal().pop().unwrap();
/// let edit = entry.groups().next().unwrap().steps()[0].edits().remove(0);
/// assert!(edit.field == "status.phase" && edit.after == "Succeeded");
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Edit {
    /// Its path in the manifest, such as `spec.replicas`.
    pub field: String,
    /// Null if it was absent.
    pub before: Value,
    /// Null if it is now absent.
    pub after: Value,
}

impl<'a> Step<'a> {
    /// Returns the quota that a placement took, if the pod came through a queue.
    pub fn admission(&self) -> Option<&'a Admission> {
        match &self.effect?.change {
            Change::Placement(_, placement) => placement.as_ref()?.admission.as_deref(),
            _ => None,
        }
    }

    fn done(effect: &'a Effect) -> Step<'a> {
        let action = match (&effect.change, &effect.undo) {
            (Change::Create(_), _) => "create",
            (Change::Remove(_), _) => "delete",
            (Change::Spec(..), _) => "update",
            (Change::Status(..), _) => "status",
            (Change::Placement(..), _) => "place",
            (Change::Marks(_, after), Change::Marks(_, before)) if after.uncounted != before.uncounted => "count",
            (Change::Marks(_, after), Change::Marks(_, before)) if after.hold != before.hold => {
                if after.hold.as_ref().is_some_and(|hold| hold.node.is_some()) { "hold" } else { "release" }
            }
            (Change::Marks(_, after), Change::Marks(_, Marks { stop: None, .. }))
                if after.stop.as_ref().is_some_and(|stop| stop.reason != StopReason::Deleted) =>
            {
                "evict"
            }
            (Change::Marks(..), _) => "stop",
        };
        Step { action, object: Some(&effect.key), node: effect.node(), effect: Some(effect) }
    }

    fn asked(attempt: &'a Attempt, refusal: &'a Refusal) -> Step<'a> {
        let action = match attempt.operation {
            Operation::Create(_) => "create",
            Operation::Update { .. } => "update",
            Operation::Delete { .. } => "delete",
            Operation::SetStatus { .. } => "status",
            Operation::Place { .. } => "place",
            Operation::Count { .. } => "count",
            Operation::Evict { .. } => "evict",
            Operation::Hold { .. } | Operation::HoldForSuccessor { .. } => "hold",
            Operation::Release { .. } => "release",
        };
        let node = refusal.node().filter(|_| refusal.object() == attempt.key.as_ref());
        Step { action, object: attempt.key.as_ref(), node, effect: None }
    }

    /// Returns the order that an `evict` or a `stop` gave.
    pub fn stop(&self) -> Option<&'a Stop> {
        match &self.effect?.change {
            Change::Marks(_, marks) if matches!(self.action, "evict" | "stop") => marks.stop.as_deref(),
            _ => None,
        }
    }

    /// Returns the hold that a `hold` step made.
    pub fn hold(&self) -> Option<&'a Hold> {
        match &self.effect?.change {
            Change::Marks(_, marks) if self.action == "hold" => marks.hold.as_deref(),
            _ => None,
        }
    }

    /// Returns the node's GPUs that a `place` gave, counted from zero.
    pub fn devices(&self) -> &'a [u16] {
        match self.effect.map(|effect| &effect.change) {
            Some(Change::Placement(_, Some(placement))) => &placement.devices,
            _ => &[],
        }
    }

    /// Returns the uid of its object, unless it was refused.
    pub fn uid(&self) -> Option<Uid> {
        self.effect.map(|effect| effect.change.uid())
    }

    /// Returns the figures that the scheduler attached to a `place`. If a fallback node was taken they are replaced by
    /// [`FALLBACK_SCORE`](crate::FALLBACK_SCORE), which counts from 1.
    pub fn scores(&self) -> impl Iterator<Item = (&'a str, f64)> + use<'a> {
        let scores = self.effect.into_iter().flat_map(|effect| &effect.scores).flat_map(|scores| scores.iter());
        scores.filter_map(|(name, score)| Some((name, score.parse().ok()?)))
    }

    /// Returns the fields that it changed. A refused step changed none.
    pub fn edits(&self) -> Vec<Edit> {
        let mut edits = Vec::new();
        if let Some(effect) = self.effect {
            compare(String::new(), &written_by(&effect.undo), &written_by(&effect.change), &mut edits);
        }
        edits
    }
}

impl Edit {
    /// Returns the fields in which two versions of an object differ. `None` stands for its absence.
    pub fn between(before: Option<&Object>, after: Option<&Object>) -> Vec<Edit> {
        let [before, after] = [before, after].map(|it| it.map_or(Value::Null, object_to_json));
        let mut edits = Vec::new();
        compare(String::new(), &before, &after, &mut edits);
        edits
    }
}

/// Returns the fields that `change` writes, as they appear in a manifest.
fn written_by(change: &Change) -> Value {
    match change {
        Change::Create(object) => object_to_json(object),
        Change::Remove(_) | Change::Placement(_, None) => Value::Null,
        Change::Spec(_, spec) => spec_to_json(spec),
        Change::Status(_, status) => status_to_json(status),
        Change::Placement(_, Some(placement)) => json!({"spec": {"nodeName": placement.node_name}}),
        Change::Marks(_, marks) => marks_to_json(marks),
    }
}

/// Appends an edit for each field under the path `field` in which the two values differ.
fn compare(field: String, before: &Value, after: &Value, edits: &mut Vec<Edit>) {
    let both = |is_kind: fn(&Value) -> bool| [before, after].iter().all(|side| is_kind(side) || side.is_null());
    if before == after {
    } else if both(Value::is_object) {
        let keys: BTreeSet<&String> =
            [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        let dot = if field.is_empty() { "" } else { "." };
        keys.into_iter().for_each(|key| compare(format!("{field}{dot}{key}"), &before[key], &after[key], edits));
    } else if both(|side| side[0].is_object()) {
        let length = [before, after].into_iter().filter_map(Value::as_array).map(Vec::len).max().unwrap_or(0);
        (0..length).for_each(|index| compare(format!("{field}[{index}]"), &before[index], &after[index], edits));
    } else {
        edits.push(Edit { field, before: before.clone(), after: after.clone() });
    }
}
