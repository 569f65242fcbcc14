//! What a grant is shown of the journal.
//!
//! Invariant: no value of a Secret leaves through the journal, not even for an admin.

use omega_cell::{Attempt, Body, Change, Effect, Labels, Object, Operation, Outcome, Record, Refusal, Role};
use serde_json::Value;

use super::Grant;

pub const SECRET: &str = "Secret";
const HIDDEN: &str = "(hidden)";

impl Grant {
    /// `None` if the transaction is about nothing that it sees.
    pub fn show(&self, mut record: Record) -> Option<Record> {
        if !self.sees_everything() && !record.outcomes.is_empty() {
            record.outcomes.retain_mut(|outcome| self.narrow(outcome));
            record.outcomes.first()?;
        }
        for outcome in &mut record.outcomes {
            match outcome {
                Outcome::Committed(effects) => effects.iter_mut().for_each(hide_in_effect),
                Outcome::Refused(attempts, _) => attempts.iter_mut().for_each(hide_in_attempt),
            }
        }
        Some(record)
    }

    /// An attempt has no key if its object was gone, and then it may have been of any kind and namespace.
    fn sees_attempt(&self, attempt: &Attempt) -> bool {
        let subject_is_seen = attempt.key.as_ref().map(|key| self.sees_key(key));
        match &attempt.operation {
            Operation::Update { draft, .. } => self.sees_key(&draft.key) && subject_is_seen.unwrap_or(true),
            Operation::SetStatus { .. } => subject_is_seen.unwrap_or(false),
            _ => subject_is_seen.unwrap_or(self.role != Role::User),
        }
    }

    /// Says whether anything is left.
    fn narrow(&self, outcome: &mut Outcome) -> bool {
        match outcome {
            Outcome::Committed(effects) => {
                effects.retain(|effect| self.sees_key(&effect.key));
                !effects.is_empty()
            }
            Outcome::Refused(attempts, refusal) => {
                attempts.retain(|attempt| self.sees_attempt(attempt));
                if refusal.object().is_some_and(|key| !self.sees_key(key)) {
                    *refusal = Refusal::new(refusal.rule(), "an object that you may not see was refused");
                } else if refusal.winner().is_some_and(|winner| !self.sees_key(&winner.object)) {
                    *refusal = refusal.clone().lost_to(None);
                }
                !attempts.is_empty()
            }
        }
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

/// Keeps the names of the entries.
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

/// kubectl keeps a copy of the whole manifest in one.
fn hide_annotations(annotations: &mut Labels) {
    *annotations = annotations.iter().map(|(name, _)| (name, HIDDEN)).collect();
}
