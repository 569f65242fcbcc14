//! Converts the cell's types to messages.

use std::time::Duration;

use omega_cell::{
    Author, Body, Change, Choice, Draft, Key, Labels, Marks, Name, Object, Operation, OtherOwner, Outcome, Owner,
    Placement, Record, Refusal, Revision, Round, Spec, Stamp, Status, Timing, Transaction, Uid, Verdict,
};

use crate::proto::change::{Change as ChangeKind, Nothing};
use crate::proto::operation::{self, Operation as OperationKind};
use crate::{Table, proto};

pub fn encode_frame<'a>(revision: Revision, changes: impl IntoIterator<Item = &'a Change>) -> proto::Frame {
    let mut encoder = Encoder::default();
    let changes = changes.into_iter().map(|change| encoder.change(change)).collect();
    proto::Frame { revision: revision.0, changes, shared: encoder.finish() }
}

pub fn encode_transaction(transaction: &Transaction) -> proto::Transaction {
    let mut encoder = Encoder::default();
    let groups = transaction.groups.iter().map(|group| proto::Group {
        expectations: (group.expectations.iter())
            .map(|expected| proto::Expectation {
                uid: expected.uid.0,
                spec: expected.spec.map(|revision| revision.0),
                status: expected.status.map(|revision| revision.0),
                modified: expected.modified.map(|version| version.0),
            })
            .collect(),
        operations: group.operations.iter().map(|operation| encoder.operation(operation)).collect(),
    });
    proto::Transaction {
        groups: groups.collect(),
        planned_on: transaction.planned_on.0,
        round: transaction.round.map(round),
        shared: encoder.finish(),
    }
}

pub fn encode_record(record: &Record) -> proto::Record {
    let mut encoder = Encoder::default();
    proto::Record {
        stamp: Some(stamp(&record.stamp)),
        planned_on: record.planned_on.0,
        round: record.round.map(round),
        outcomes: record.outcomes.iter().map(|outcome| encoder.outcome(outcome)).collect(),
        shared: encoder.finish(),
    }
}

pub fn encode_verdict(verdict: &Verdict) -> proto::Verdict {
    match verdict {
        Err(refused) => proto::Verdict { refusal: Some(Box::new(refusal(refused))), ..Default::default() },
        Ok(committed) => proto::Verdict {
            refusal: None,
            created: (committed.created.iter())
                .map(|created| proto::verdict::Created { uid: created.uid.0, name: created.name.to_string() })
                .collect(),
            placed: (committed.placed.iter())
                .map(|placed| proto::verdict::Placed {
                    pod: placed.pod.0,
                    node: placed.node.0,
                    devices: devices(&placed.devices),
                })
                .collect(),
        },
    }
}

pub fn encode_author(author: &Author) -> proto::Author {
    proto::Author { role: author.role.as_str().into(), name: author.name.as_str().into() }
}

pub fn encode_key(key: &Key) -> proto::Key {
    proto::Key {
        kind: key.kind.as_str().into(),
        namespace: key.namespace.as_str().into(),
        name: key.name.as_str().into(),
    }
}

fn stamp(stamp: &Stamp) -> proto::Stamp {
    proto::Stamp { revision: stamp.revision().0, time: stamp.time().0, author: Some(encode_author(stamp.author())) }
}

fn owner(owner: &Owner) -> proto::Owner {
    proto::Owner { uid: owner.uid.0, kind: owner.kind.as_str().into(), name: owner.name.as_str().into() }
}

fn finalizers(names: &[Name]) -> proto::Finalizers {
    proto::Finalizers { names: names.iter().map(ToString::to_string).collect() }
}

fn other_owners(others: &[OtherOwner]) -> proto::OtherOwners {
    let reference = |other: &OtherOwner| proto::other_owners::Reference {
        owner: Some(owner(&other.owner)),
        blocks_deletion: other.blocks_deletion,
    };
    proto::OtherOwners { references: others.iter().map(reference).collect() }
}

fn devices(devices: &[u16]) -> Vec<u32> {
    devices.iter().copied().map(u32::from).collect()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn round(round: Round) -> proto::Round {
    let duration_us = round.duration.as_micros().try_into().unwrap_or(u64::MAX);
    let omega_cell::Waits { pods: first_tries, total_millis: waited_ms, longest_millis: longest_wait_ms } = round.waits;
    proto::Round { seed: round.seed, time: round.time.0, duration_us, first_tries, waited_ms, longest_wait_ms }
}

fn refusal(refusal: &Refusal) -> proto::Refusal {
    proto::Refusal {
        rule: refusal.rule().as_str().into(),
        message: refusal.message().into(),
        object: refusal.object().map(encode_key),
        node: refusal.node().map(ToString::to_string),
        shortfall: refusal.shortfall().map(|short| proto::refusal::Shortfall {
            resource: short.resource.to_string(),
            needed: short.needed,
            free: short.free,
        }),
        winner: refusal.winner().map(|winner| proto::refusal::Winner {
            stamp: Some(stamp(&winner.stamp)),
            object: Some(encode_key(&winner.object)),
        }),
    }
}

#[derive(Default)]
struct Encoder {
    bodies: Table<Body>,
    labels: Table<Labels>,
    stamps: Table<Stamp>,
}

impl Encoder {
    fn finish(self) -> Option<proto::Shared> {
        let pair = |(key, value): (&str, &str)| proto::labels::Pair { key: key.into(), value: value.into() };
        let labels = |labels: &Labels| proto::Labels { pairs: labels.iter().map(pair).collect() };
        Some(proto::Shared {
            bodies: self.bodies.values().iter().map(|body| body.json().into()).collect(),
            labels: self.labels.values().iter().map(labels).collect(),
            stamps: self.stamps.values().iter().map(stamp).collect(),
        })
    }

    fn body(&mut self, body: &Body) -> u32 {
        if body.is_empty() { 0 } else { self.bodies.index(body) }
    }

    fn labels(&mut self, labels: &Labels) -> u32 {
        if labels.is_empty() { 0 } else { self.labels.index(labels) }
    }

    fn spec(&mut self, spec: &Spec) -> proto::Spec {
        proto::Spec {
            labels_index: self.labels(&spec.labels),
            annotations_index: self.labels(&spec.annotations),
            owner: spec.owner.as_deref().map(owner),
            body_index: self.body(&spec.body),
            stamp_index: self.stamps.index(&spec.stamp),
            modified: spec.modified.0,
            generation: spec.generation,
            finalizers: spec.cleanup.as_ref().map(|cleanup| finalizers(&cleanup.finalizers)),
            other_owners: spec.cleanup.as_ref().map(|cleanup| other_owners(&cleanup.other_owners)),
        }
    }

    fn status(&mut self, status: &Status) -> proto::Status {
        proto::Status {
            body_index: self.body(&status.body),
            stamp_index: self.stamps.index(&status.stamp),
            modified: status.modified.0,
        }
    }

    fn placement(&mut self, placement: &Placement) -> proto::Placement {
        proto::Placement {
            node: placement.node.0,
            node_name: placement.node_name.as_str().into(),
            stamp_index: self.stamps.index(&placement.stamp),
            devices: devices(&placement.devices),
            modified: placement.modified.0,
            admission: placement.admission.as_deref().map(|admission| proto::Admission {
                cluster_queue: admission.cluster_queue.to_string(),
                flavors: (admission.flavors.iter())
                    .map(|(resource, flavor)| proto::admission::Flavor {
                        resource: resource.to_string(),
                        flavor: flavor.to_string(),
                    })
                    .collect(),
            }),
        }
    }

    fn marks(&mut self, marks: &Marks) -> proto::Marks {
        let stop = marks.stop.as_ref().map(|stop| {
            Box::new(proto::Stop {
                beneficiary: stop.beneficiary.as_ref().map(encode_key),
                reason: stop.reason.as_str().into(),
                grace_ms: millis(stop.grace),
                forced: stop.forced,
                stamp_index: self.stamps.index(&stop.stamp),
            })
        });
        let hold = marks.hold.as_ref().map(|hold| {
            Box::new(proto::Hold {
                node: hold.node.map(|node| node.0),
                until: hold.until.0,
                since: hold.since.0,
                count: hold.count,
                stamp_index: self.stamps.index(&hold.stamp),
                timing: hold.timing().as_ref().map(encode_timing),
            })
        });
        proto::Marks { stop, uncounted: marks.uncounted, hold, modified: marks.modified.0 }
    }

    fn object(&mut self, object: &Object) -> proto::Object {
        let parts = object.parts();
        proto::Object {
            key: Some(encode_key(&parts.key)),
            uid: parts.uid.0,
            created_index: self.stamps.index(&parts.created),
            target: parts.target.as_deref().map(String::from),
            spec: Some(self.spec(&parts.spec)),
            status: Some(self.status(&parts.status)),
            placement: parts.placement.as_ref().map(|placement| self.placement(placement)),
            marks: Some(self.marks(&parts.marks)),
            priority: parts.priority.value,
            never_preempts: !parts.priority.may_preempt,
            // Indexes of shared values count from 1, and 0 means "none".
            submitted_index: parts.submitted.as_ref().map_or(0, |stamp| self.stamps.index(stamp)),
        }
    }

    fn change(&mut self, change: &Change) -> proto::Change {
        let kind = match change {
            Change::Create(object) => ChangeKind::Create(Box::new(self.object(object))),
            Change::Remove(_) => ChangeKind::Remove(Nothing {}),
            Change::Spec(_, spec) => ChangeKind::Spec(self.spec(spec)),
            Change::Status(_, status) => ChangeKind::Status(self.status(status)),
            Change::Placement(_, Some(placement)) => ChangeKind::Place(self.placement(placement)),
            Change::Placement(_, None) => ChangeKind::Unplace(Nothing {}),
            Change::Marks(_, marks) => ChangeKind::Marks(self.marks(marks)),
        };
        proto::Change { uid: change.uid().0, change: Some(kind) }
    }

    fn draft(&mut self, draft: &Draft) -> Box<proto::Draft> {
        Box::new(proto::Draft {
            key: Some(encode_key(&draft.key)),
            generate_name: draft.generate_name,
            labels_index: self.labels(&draft.labels),
            annotations_index: self.labels(&draft.annotations),
            owner: draft.owner.as_ref().map(owner),
            body_index: self.body(&draft.body),
            status_index: self.body(&draft.status),
            node: draft.node.as_deref().map(String::from),
            target: draft.target.as_deref().map(String::from),
            must_be_counted: draft.must_be_counted,
            finalizers: draft.finalizers.as_deref().map(finalizers),
            other_owners: draft.other_owners.as_deref().map(other_owners),
        })
    }

    fn choice(&mut self, choice: &Choice) -> operation::Place {
        let node = choice.node().0;
        let Some(options) = choice.options() else { return operation::Place { node, ..Default::default() } };
        operation::Place {
            node,
            fallbacks: options.fallbacks.iter().map(|node| node.0).collect(),
            devices: devices(&options.devices),
            untouched_since: options.untouched_since.map(|revision| revision.0),
            scores_index: self.labels(&options.scores),
        }
    }

    fn operation(&mut self, operation: &Operation) -> proto::Operation {
        let kind = match operation {
            Operation::Create(draft) => OperationKind::Create(self.draft(draft)),
            Operation::Update { draft, .. } => OperationKind::Update(self.draft(draft)),
            Operation::Delete { grace, force, .. } => {
                OperationKind::Delete(operation::Delete { grace_ms: grace.map(millis), force: *force })
            }
            Operation::SetStatus { status, .. } => {
                OperationKind::SetStatus(operation::SetStatus { body_index: self.body(status) })
            }
            Operation::Place { choice, .. } => OperationKind::Place(self.choice(choice)),
            Operation::Evict { reason, beneficiary, .. } => OperationKind::Evict(operation::Evict {
                reason: reason.as_str().into(),
                beneficiary: beneficiary.map(|pod| pod.0),
            }),
            Operation::Hold { node, term, timing, .. } => {
                let timing = timing.as_deref().map(encode_timing);
                OperationKind::Hold(operation::Hold { node: node.0, term_ms: millis(*term), timing })
            }
            Operation::HoldForSuccessor { node, .. } => {
                OperationKind::HoldForSuccessor(operation::HoldForSuccessor { node: node.0 })
            }
            Operation::Release { .. } => OperationKind::Release(operation::Release {}),
            Operation::Count { .. } => OperationKind::Count(operation::Count {}),
        };
        // A creation is about no existing object, and sends the uid 0.
        proto::Operation { uid: operation.subject().unwrap_or(Uid(0)).0, operation: Some(kind) }
    }

    fn outcome(&mut self, outcome: &Outcome) -> proto::record::Outcome {
        let mut encoded = proto::record::Outcome::default();
        match outcome {
            Outcome::Committed(effects) => encoded.effects.extend(effects.iter().map(|effect| proto::record::Effect {
                key: Some(encode_key(&effect.key)),
                change: Some(self.change(&effect.change)),
                undo: Some(self.change(&effect.undo)),
                scores_index: effect.scores.as_ref().map_or(0, |scores| self.labels(scores)),
                whereabouts: effect.whereabouts.as_deref().unwrap_or_default().into(),
            })),
            Outcome::Refused(attempts, refused) => {
                encoded.refusal = Some(refusal(refused));
                encoded.attempts.extend(attempts.iter().map(|attempt| proto::record::Attempt {
                    key: attempt.key.as_ref().map(encode_key),
                    operation: Some(self.operation(&attempt.operation)),
                }));
            }
        }
        encoded
    }
}

fn encode_timing(timing: &Timing) -> proto::Timing {
    proto::Timing { start: timing.start.0, expected: timing.expected.0 }
}
