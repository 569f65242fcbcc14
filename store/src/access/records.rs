//! What a grant is shown of the journal, and of the objects that it may not see but that its own objects name.
//!
//! Invariant: no value of a Secret leaves through the journal, not even for an admin.

use std::sync::Arc;

use omega_cell::visibility::hidden_key;
use omega_cell::{
    Attempt, Body, Change, Effect, Key, Labels, Marks, Object, Operation, Outcome, Record, Refusal, Role, kind,
};
use serde_json::Value;

use super::Grant;

pub const SECRET: &str = "Secret";
const HIDDEN: &str = Key::HIDDEN;
/// The kinds of the objects in other namespaces that a refusal's message can name.
const NAMED_IN_REFUSALS: [&str; 5] =
    [kind::POD, kind::POD_GROUP, kind::DISRUPTION_BUDGET, kind::RESOURCE_QUOTA, kind::VOLUME_CLAIM];

impl Grant {
    /// Returns what the holder may see of a journal record, or `None` if the transaction is about nothing that it sees.
    pub fn show(&self, mut record: Record) -> Option<Record> {
        if !self.sees_everything() && !record.outcomes.is_empty() {
            record.outcomes.retain_mut(|outcome| self.narrow(outcome));
            if record.outcomes.is_empty() {
                return None;
            }
        }
        for outcome in &mut record.outcomes {
            match outcome {
                Outcome::Committed(effects) => effects.iter_mut().for_each(hide_in_effect),
                Outcome::Refused(attempts, _) => attempts.iter_mut().for_each(hide_in_attempt),
            }
        }
        Some(record)
    }

    /// Whether the holder sees a refused operation. An attempt has no key if its object was gone, and that may have
    /// been of any kind and namespace.
    fn sees_attempt(&self, attempt: &Attempt) -> bool {
        let subject_is_seen = attempt.key.as_ref().map(|key| self.sees_key(key));
        match &attempt.operation {
            Operation::Update { draft, .. } => self.sees_key(&draft.key) && subject_is_seen.unwrap_or(true),
            Operation::SetStatus { .. } => subject_is_seen.unwrap_or(false),
            _ => subject_is_seen.unwrap_or(self.role != Role::User),
        }
    }

    /// Removes from `outcome` what the holder may not see, and returns whether anything is left.
    fn narrow(&self, outcome: &mut Outcome) -> bool {
        match outcome {
            Outcome::Committed(effects) => {
                effects.retain(|effect| self.sees_key(&effect.key));
                for effect in effects.iter_mut() {
                    self.hide_beneficiary_in(&mut effect.change);
                    self.hide_beneficiary_in(&mut effect.undo);
                }
                !effects.is_empty()
            }
            Outcome::Refused(attempts, refusal) => {
                attempts.retain(|attempt| self.sees_attempt(attempt));
                if refusal.object().is_some_and(|key| !self.sees_key(key)) {
                    *refusal = Refusal::new(refusal.rule(), "an object that you may not see was refused");
                } else {
                    *refusal = self.without_hidden_names(refusal);
                }
                !attempts.is_empty()
            }
        }
    }

    fn without_hidden_names(&self, refusal: &Refusal) -> Refusal {
        let words: Vec<String> = refusal.message().split(' ').map(|word| self.hide_if_unseen_key(word)).collect();
        Refusal::new(refusal.rule(), words.join(" "))
            .about(refusal.object().cloned())
            .on(refusal.node().cloned())
            .short_of(refusal.shortfall().cloned())
            .lost_to(refusal.winner().filter(|winner| self.sees_key(&winner.object)).cloned())
    }

    /// Hides `word` if it is the key of an object that the holder may not see. The journal keeps a refusal's message as
    /// text, so a key in it is known only by its form.
    fn hide_if_unseen_key(&self, word: &str) -> String {
        let bare = word.trim_end_matches([',', ';', ':', ')']);
        let (spelt, namespace, name) = match bare.split('/').collect::<Vec<_>>()[..] {
            [spelt, name] => (spelt, "default", name),
            [spelt, namespace, name] => (spelt, namespace, name),
            _ => return word.into(),
        };
        match NAMED_IN_REFUSALS.into_iter().find(|kind| kind.eq_ignore_ascii_case(spelt)) {
            Some(kind) if !self.sees_key(&Key::new(kind, namespace, name)) => {
                format!("{}{}", hidden_key(kind), &word[bare.len()..])
            }
            _ => word.into(),
        }
    }

    /// Hides whom a user's pod was preempted for, if the user may not see that other pod.
    pub fn hide_beneficiary(&self, pod: &mut Object) {
        if self.is_for_a_hidden_pod(&pod.parts().marks) {
            blank_beneficiary(&mut pod.parts_mut().marks);
        }
    }

    /// Hides whom a pod in `change` was preempted for, if the user may not see that other pod.
    pub fn hide_beneficiary_in(&self, change: &mut Change) {
        match change {
            Change::Create(pod) => self.hide_beneficiary(pod),
            Change::Marks(_, marks) if self.is_for_a_hidden_pod(marks) => blank_beneficiary(marks),
            _ => {}
        }
    }

    fn is_for_a_hidden_pod(&self, marks: &Marks) -> bool {
        self.role == Role::User && beneficiary(marks).is_some_and(|pod| !self.sees_key(pod))
    }
}

fn beneficiary(marks: &Marks) -> Option<&Key> {
    marks.stop.as_ref()?.beneficiary.as_ref()
}

fn blank_beneficiary(marks: &mut Marks) {
    if let Some(stop) = &mut marks.stop {
        Arc::make_mut(stop).beneficiary = Some(hidden_key(kind::POD));
    }
}

/// Whether the change names a pod that another was preempted for.
pub fn names_a_beneficiary(change: &Change) -> bool {
    match change {
        Change::Create(pod) => beneficiary(&pod.parts().marks).is_some(),
        Change::Marks(_, marks) => beneficiary(marks).is_some(),
        _ => false,
    }
}

pub fn hide_if_secret(object: &mut Object) {
    if object.key().kind == SECRET {
        let parts = object.parts_mut();
        hide(&mut parts.spec.body);
        hide(&mut parts.status.body);
        hide_annotations(&mut parts.spec.annotations);
    }
}

fn hide_in_effect(effect: &mut Effect) {
    if effect.key.kind != SECRET {
        return;
    }
    for change in [&mut effect.change, &mut effect.undo] {
        match change {
            Change::Create(object) => hide_if_secret(object),
            Change::Spec(_, spec) => {
                hide(&mut spec.body);
                hide_annotations(&mut spec.annotations);
            }
            Change::Status(_, status) => hide(&mut status.body),
            Change::Remove(_) | Change::Placement(..) | Change::Marks(..) => {}
        }
    }
}

fn hide_in_attempt(attempt: &mut Attempt) {
    let is_about_secret = attempt.key.as_ref().is_some_and(|key| key.kind == SECRET);
    match &mut attempt.operation {
        // A kind in the wrong case is one reason for being refused.
        Operation::Create(draft) | Operation::Update { draft, .. }
            if is_about_secret || draft.key.kind.eq_ignore_ascii_case(SECRET) =>
        {
            hide(&mut draft.body);
            hide(&mut draft.status);
            hide_annotations(&mut draft.annotations);
        }
        Operation::SetStatus { status, .. } if is_about_secret => hide(status),
        _ => {}
    }
}

/// Hides the values in a Secret's body, and keeps the names of the entries.
fn hide(body: &mut Body) {
    let mut fields = body.to_value();
    for (name, field) in fields.as_object_mut().into_iter().flatten() {
        match field {
            Value::Object(entries) => entries.values_mut().for_each(|value| *value = HIDDEN.into()),
            _ if matches!(name.as_str(), "apiVersion" | "type" | "immutable") => {}
            _ => *field = HIDDEN.into(),
        }
    }
    *body = fields.into();
}

/// Hides the values of annotations, since kubectl keeps a copy of the whole manifest in one.
fn hide_annotations(annotations: &mut Labels) {
    *annotations = annotations.iter().map(|(name, _)| (name, HIDDEN)).collect();
}
