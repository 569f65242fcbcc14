//! Converts the types in memory to the stored types.

use std::time::Duration;

use omega_cell::{
    Author, Body, Change, Draft, Effect, Group, Key, Labels, Marks, Object, Operation, OtherOwner, Outcome, Owner,
    Placement, Record, Refusal, Round, Space, Spec, Stamp, Status, Timing,
};
use omega_wire::Table;
use openraft::EntryPayload;

use super::stored::{self, Index, Packed, Part, Payload};
use crate::command::{Batch, Command};
use crate::raft::{Entry, LogId, Membership, Vote};
use crate::sessions::Session;

pub fn pack_batch(batch: &Batch) -> Packed<stored::Batch> {
    let mut packer = Packer::default();
    let commands = batch.commands.iter().map(|command| packer.command(command)).collect();
    let size_limit = match batch.space {
        Space::UpTo(limit) => Some(limit),
        Space::DiskFull => None,
    };
    packer.finish(stored::Batch { time: batch.time.0, size_limit, commands })
}

pub fn pack_record(record: &Record) -> Packed<stored::Record> {
    let mut packer = Packer::default();
    let record = stored::Record {
        stamp: packer.stamps.index(&record.stamp),
        planned_on: record.planned_on.0,
        round: record.round.map(round),
        outcomes: record.outcomes.iter().map(|outcome| packer.outcome(outcome)).collect(),
    };
    packer.finish(record)
}

pub fn pack_changes(changes: &[Change]) -> Packed<Vec<stored::Change>> {
    let mut packer = Packer::default();
    let changes = changes.iter().map(|change| packer.change(change)).collect();
    packer.finish(changes)
}

pub fn pack_session(session: &Session) -> stored::Session {
    let window = session.window.iter().map(|position| (position.revision.0, position.last_change.0)).collect();
    stored::Session { last_sequence: session.last_sequence, window }
}

pub fn pack_log_id(id: &LogId) -> stored::LogId {
    stored::LogId { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
}

pub fn pack_vote(vote: &Vote) -> stored::Vote {
    stored::Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
}

pub fn pack_entry(entry: &Entry) -> stored::LogEntry {
    let payload = match &entry.payload {
        EntryPayload::Blank => Payload::Blank,
        EntryPayload::Normal(batch) => Payload::Batch(pack_batch(batch)),
        EntryPayload::Membership(membership) => Payload::Membership(pack_membership(membership)),
    };
    stored::LogEntry(pack_log_id(&entry.log_id), payload)
}

pub fn pack_membership(membership: &Membership) -> stored::Membership {
    stored::Membership {
        voters: membership.get_joint_config().iter().map(|voters| voters.iter().copied().collect()).collect(),
        addresses: membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
    }
}

fn author(author: &Author) -> stored::Author {
    stored::Author { role: author.role.as_str().into(), name: author.name.clone() }
}

fn key(key: &Key) -> stored::Key {
    stored::Key(key.kind.clone(), key.namespace.clone(), key.name.clone())
}

fn timing(timing: &Timing) -> stored::Timing {
    stored::Timing { start: timing.start.0, expected: timing.expected.0 }
}

fn owner(owner: &Owner) -> stored::Owner {
    stored::Owner(owner.uid.0, owner.kind.clone(), owner.name.clone())
}

fn other_owners(others: &[OtherOwner]) -> Vec<stored::OtherOwner> {
    others.iter().map(|other| stored::OtherOwner(owner(&other.owner), other.blocks_deletion)).collect()
}

/// Returns `None` for a spec that format 1 can hold.
fn spec_extension(spec: &Spec) -> Option<stored::SpecExtension> {
    (spec.modified.0 > 0 || spec.generation > 0 || spec.cleanup.is_some()).then(|| stored::SpecExtension {
        modified: spec.modified.0,
        generation: spec.generation,
        finalizers: spec.finalizers().to_vec(),
        other_owners: other_owners(spec.other_owners()),
    })
}

/// Returns `None` for a draft that format 1 can hold.
fn draft_extension(draft: &Draft) -> Option<stored::DraftExtension> {
    (draft.finalizers.is_some() || draft.other_owners.is_some()).then(|| stored::DraftExtension {
        finalizers: draft.finalizers.clone(),
        other_owners: draft.other_owners.as_deref().map(other_owners),
    })
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

fn round(round: Round) -> stored::Round {
    let duration_us = u64::try_from(round.duration.as_micros()).unwrap_or(u64::MAX);
    let omega_cell::Waits { pods: first_tries, total_millis: waited_ms, longest_millis: longest_wait_ms } = round.waits;
    stored::Round { seed: round.seed, time: round.time.0, duration_us, first_tries, waited_ms, longest_wait_ms }
}

/// Converts values, and collects the bodies, labels and stamps that they refer to, so that each is stored once.
#[derive(Default)]
pub struct Packer {
    bodies: Table<Body>,
    labels: Table<Labels>,
    stamps: Table<Stamp>,
}

impl Packer {
    /// Returns the row with an object's head. A pod's row refers to its template by digest.
    pub fn head_row(object: &Object) -> (Packed<stored::Head>, Option<stored::HeadExtension>) {
        let mut packer = Packer::default();
        let (head, extension) = (packer.head(object), packer.head_extension(object));
        if !object.is_pod() {
            return (packer.finish(head), extension);
        }
        packer.bodies = Table::default();
        let mut row = packer.finish(head);
        row.0.bodies = vec![stored::Body::Template(*object.body().digest())];
        (row, extension)
    }

    /// Returns the row with one part of an object other than its head.
    pub fn part_row(part: impl FnOnce(&mut Packer) -> Part) -> Packed<Part> {
        let mut packer = Packer::default();
        let part = part(&mut packer);
        packer.finish(part)
    }

    fn finish<T>(self, value: T) -> Packed<T> {
        let labels = |labels: &Labels| labels.iter().map(|(key, value)| (key.into(), value.into())).collect();
        let stamp = |stamp: &Stamp| stored::Stamp {
            revision: stamp.revision().0,
            time: stamp.time().0,
            author: author(stamp.author()),
        };
        let shared = stored::Shared {
            bodies: self.bodies.values().iter().map(|body| stored::Body::Json(body.json().into())).collect(),
            labels: self.labels.values().iter().map(labels).collect(),
            stamps: self.stamps.values().iter().map(stamp).collect(),
        };
        Packed(shared, value)
    }

    fn body(&mut self, body: &Body) -> Index {
        if body.is_empty() { 0 } else { self.bodies.index(body) }
    }

    fn labels(&mut self, labels: &Labels) -> Index {
        if labels.is_empty() { 0 } else { self.labels.index(labels) }
    }

    fn spec(&mut self, spec: &Spec) -> stored::Spec {
        stored::Spec {
            labels: self.labels(&spec.labels),
            annotations: self.labels(&spec.annotations),
            owner: spec.owner.as_deref().map(owner),
            body: self.body(&spec.body),
            stamp: self.stamps.index(&spec.stamp),
        }
    }

    fn head(&mut self, object: &Object) -> stored::Head {
        stored::Head {
            key: key(object.key()),
            created: self.stamps.index(object.created()),
            target: object.target().cloned(),
            priority: object.priority().value,
            may_preempt: object.priority().may_preempt,
            spec: self.spec(&object.parts().spec),
        }
    }

    /// Returns `None` for a head that format 1 can hold. An object with a submitter was created under the rules that
    /// number changes, so its spec has an extension too.
    fn head_extension(&mut self, object: &Object) -> Option<stored::HeadExtension> {
        let spec = spec_extension(&object.parts().spec)?;
        // Indexes of shared values count from 1, and 0 means "none".
        let submitted = object.parts().submitted.as_ref().map_or(0, |stamp| self.stamps.index(stamp));
        Some(stored::HeadExtension { submitted, spec })
    }

    pub fn status(&mut self, status: &Status) -> Part {
        let (body, stamp) = (self.body(&status.body), self.stamps.index(&status.stamp));
        match status.modified.0 {
            0 => Part::Status { body, stamp },
            modified => Part::NumberedStatus { body, stamp, modified },
        }
    }

    pub fn placement(&mut self, placement: Option<&Placement>) -> Part {
        let Some(placement) = placement else { return Part::NoPlacement };
        let (node, node_name) = (placement.node.0, placement.node_name.clone());
        let (devices, stamp) = (placement.devices.clone(), self.stamps.index(&placement.stamp));
        match (placement.modified.0, &placement.admission) {
            (modified, Some(it)) => {
                let admission =
                    stored::Admission { cluster_queue: it.cluster_queue.clone(), flavors: it.flavors.clone() };
                Part::AdmittedPlacement { node, node_name, devices, stamp, modified, admission: admission.into() }
            }
            (0, None) => Part::Placement { node, node_name, devices, stamp },
            (modified, None) => Part::NumberedPlacement { node, node_name, devices, stamp, modified },
        }
    }

    pub fn marks(&mut self, marks: &Marks) -> Part {
        let stop = marks.stop.as_ref().map(|stop| {
            Box::new(stored::Stop {
                reason: stop.reason.as_str().into(),
                beneficiary: stop.beneficiary.as_ref().map(key),
                grace_ms: millis(stop.grace),
                forced: stop.forced,
                stamp: self.stamps.index(&stop.stamp),
            })
        });
        let hold = marks.hold.as_ref().map(|hold| stored::Hold {
            node: hold.node.map(|node| node.0),
            until: hold.until.0,
            since: hold.since.0,
            count: hold.count,
            stamp: self.stamps.index(&hold.stamp),
        });
        let (uncounted, timed) = (marks.uncounted, marks.hold.as_ref().and_then(|hold| hold.timing()));
        match (marks.modified.0, hold, timed) {
            (modified, Some(hold), Some(timed)) => {
                Part::TimedMarks { stop, uncounted, hold: Box::new((hold, timing(&timed))), modified }
            }
            (0, hold, _) => Part::Marks { stop, uncounted, hold },
            (modified, hold, _) => Part::NumberedMarks { stop, uncounted, hold, modified },
        }
    }

    fn change(&mut self, change: &Change) -> stored::Change {
        let uid = change.uid().0;
        let part = match change {
            Change::Create(object) => {
                let parts = object.later_parts().map(|part| self.change(&part));
                let parts =
                    parts.filter_map(|it| if let stored::Change::Write(_, part) = it { Some(part) } else { None });
                let parts = parts.collect();
                return match (self.head(object), self.head_extension(object)) {
                    (head, Some(extension)) => stored::Change::ExtendedCreate(uid, Box::new((head, extension)), parts),
                    (head, None) => stored::Change::Create(uid, Box::new(head), parts),
                };
            }
            Change::Remove(_) => return stored::Change::Remove(uid),
            Change::Spec(_, spec) => match spec_extension(spec) {
                Some(extension) => Part::ExtendedSpec(self.spec(spec), Box::new(extension)),
                None => Part::Spec(self.spec(spec)),
            },
            Change::Status(_, status) => self.status(status),
            Change::Placement(_, placement) => self.placement(placement.as_ref()),
            Change::Marks(_, marks) => self.marks(marks),
        };
        stored::Change::Write(uid, part)
    }

    fn draft(&mut self, draft: &Draft) -> stored::Draft {
        stored::Draft {
            key: key(&draft.key),
            generate_name: draft.generate_name,
            labels: self.labels(&draft.labels),
            annotations: self.labels(&draft.annotations),
            owner: draft.owner.as_ref().map(owner),
            body: self.body(&draft.body),
            status: self.body(&draft.status),
            node: draft.node.clone(),
            target: draft.target.clone(),
            must_be_counted: draft.must_be_counted,
        }
    }

    fn operation(&mut self, operation: &Operation) -> stored::Operation {
        match operation {
            Operation::Create(draft) => match (self.draft(draft), draft_extension(draft)) {
                (draft, Some(extension)) => stored::Operation::ExtendedCreate(Box::new((draft, extension))),
                (draft, None) => stored::Operation::Create(Box::new(draft)),
            },
            Operation::Update { uid, draft } => match (self.draft(draft), draft_extension(draft)) {
                (draft, Some(extension)) => stored::Operation::ExtendedUpdate(uid.0, Box::new((draft, extension))),
                (draft, None) => stored::Operation::Update(uid.0, Box::new(draft)),
            },
            Operation::Delete { uid, grace, force } => {
                stored::Operation::Delete { uid: uid.0, grace_ms: grace.map(millis), force: *force }
            }
            Operation::SetStatus { uid, status } => stored::Operation::SetStatus(uid.0, self.body(status)),
            Operation::Place { pod, choice } => match choice.options() {
                None => stored::Operation::Place { pod: pod.0, node: choice.node().0 },
                Some(options) => stored::Operation::PlaceWith {
                    pod: pod.0,
                    node: choice.node().0,
                    fallbacks: options.fallbacks.iter().map(|node| node.0).collect(),
                    devices: options.devices.clone(),
                    untouched_since: options.untouched_since.map(|revision| revision.0),
                    scores: self.labels(&options.scores),
                },
            },
            Operation::Evict { pod, reason, beneficiary } => stored::Operation::Evict {
                pod: pod.0,
                reason: reason.as_str().into(),
                beneficiary: beneficiary.map(|pod| pod.0),
            },
            Operation::Hold { pod, node, term, timing: Some(timed) } => {
                stored::Operation::TimedHold { pod: pod.0, node: node.0, term_ms: millis(*term), timing: timing(timed) }
            }
            Operation::HoldForSuccessor { pod, node } => {
                stored::Operation::HoldForSuccessor { pod: pod.0, node: node.0 }
            }
            Operation::Hold { pod, node, term, timing: None } => {
                stored::Operation::Hold { pod: pod.0, node: node.0, term_ms: millis(*term) }
            }
            Operation::Release { pod } => stored::Operation::Release(pod.0),
            Operation::Count { pod } => stored::Operation::Count(pod.0),
        }
    }

    fn group(&mut self, group: &Group) -> stored::Group {
        let guards = (0..).zip(&group.expectations).filter_map(|(expectation, expected)| {
            Some(stored::Operation::ExpectModified { expectation, modified: expected.modified?.0 })
        });
        stored::Group {
            expectations: (group.expectations.iter())
                .map(|it| (it.uid.0, it.spec.map(|revision| revision.0), it.status.map(|revision| revision.0)))
                .collect(),
            operations: group.operations.iter().map(|operation| self.operation(operation)).chain(guards).collect(),
        }
    }

    fn command(&mut self, command: &Command) -> stored::Command {
        stored::Command::Transaction {
            id: command.id.map(|id| stored::TransactionId {
                session: id.session,
                opened: id.opened.0,
                sequence: id.sequence,
                acknowledged: id.acknowledged,
            }),
            author: author(&command.author),
            planned_on: command.transaction.planned_on.0,
            round: command.transaction.round.map(round),
            groups: command.transaction.groups.iter().map(|group| self.group(group)).collect(),
        }
    }

    fn refusal(&mut self, refusal: &Refusal) -> Box<stored::Refusal> {
        Box::new(stored::Refusal {
            rule: refusal.rule().as_str().into(),
            message: refusal.message().into(),
            object: refusal.object().map(key),
            node: refusal.node().cloned(),
            shortfall: refusal.shortfall().map(|short| (short.resource.clone(), short.needed, short.free)),
            winner: refusal.winner().map(|winner| (self.stamps.index(&winner.stamp), key(&winner.object))),
        })
    }

    fn effect(&mut self, effect: &Effect) -> stored::Effect {
        let scores = effect.scores.as_ref().map_or(0, |scores| self.labels(scores));
        let (change, undo) = (self.change(&effect.change), self.change(&effect.undo));
        stored::Effect { key: key(&effect.key), change, undo, scores, whereabouts: effect.whereabouts.clone() }
    }

    fn outcome(&mut self, outcome: &Outcome) -> stored::Outcome {
        match outcome {
            Outcome::Committed(effects) => {
                stored::Outcome::Committed(effects.iter().map(|effect| self.effect(effect)).collect())
            }
            Outcome::Refused(attempts, refusal) => stored::Outcome::Refused(
                attempts.iter().map(|it| (it.key.as_ref().map(key), self.operation(&it.operation))).collect(),
                self.refusal(refusal),
            ),
        }
    }
}
