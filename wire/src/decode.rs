//! Converts messages to the cell's types. A message may come from anyone, so nothing here trusts it to be whole.

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{
    Attempt, Author, Body, Change, Choice, ChoiceOptions, Cleanup, Committed, Created, Draft, Effect, Expectation,
    Group, Hold, Invalid, Key, Labels, Marks, Name, Object, ObjectParts, Operation, OtherOwner, Outcome, Owner, Placed,
    Placement, Priority, Record, Refusal, ResourceVersion, Revision, Role, Round, Rule, Shortfall, Spec, Stamp, Status,
    Stop, StopReason, Timestamp, Timing, Transaction, Uid, Verdict, Winner,
};

use crate::proto;
use crate::proto::change::Change as ChangeKind;
use crate::proto::operation::Operation as OperationKind;

/// A message that is well-formed protobuf and still makes no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the message lacks its {0}, or has one that this release does not know")]
    Lacks(&'static str),
    #[error("the message refers to shared value {0}, which it does not carry")]
    Index(u32),
    #[error("the message names device {0}, which no node has")]
    Device(u32),
    #[error("a body {0}")]
    Body(#[from] Invalid),
}

type Decoded<T> = Result<T, Malformed>;

fn required<T>(field: Option<T>, name: &'static str) -> Decoded<T> {
    field.ok_or(Malformed::Lacks(name))
}

pub fn decode_frame(frame: proto::Frame) -> Decoded<Vec<Change>> {
    let decoder = Decoder::new(frame.shared, from_store)?;
    frame.changes.into_iter().map(|change| decoder.change(change)).collect()
}

/// Decodes a transaction. It also makes the bodies canonical, since a client need not have done so.
pub fn decode_transaction(message: proto::Transaction) -> Decoded<Transaction> {
    let decoder = Decoder::new(message.shared, |json| Ok(Body::from_json(&json)?))?;
    let groups = message.groups.into_iter().map(|group| decoder.group(group)).collect::<Decoded<_>>()?;
    let mut transaction = Transaction::new(Revision(message.planned_on), groups);
    transaction.round = message.round.map(round);
    Ok(transaction)
}

pub fn decode_record(record: proto::Record) -> Decoded<Record> {
    let decoder = Decoder::new(record.shared, from_store)?;
    Ok(Record {
        stamp: stamp(required(record.stamp, "stamp")?)?,
        planned_on: Revision(record.planned_on),
        round: record.round.map(round),
        outcomes: record.outcomes.into_iter().map(|outcome| decoder.outcome(outcome)).collect::<Decoded<_>>()?,
    })
}

pub fn decode_verdict(verdict: proto::Verdict) -> Decoded<Verdict> {
    if let Some(refused) = verdict.refusal {
        return Ok(Err(refusal(*refused)?));
    }
    let mut committed = Committed::default();
    committed.created = verdict.created.into_iter().map(|it| Created::new(Uid(it.uid), it.name.into())).collect();
    committed.placed = (verdict.placed.into_iter())
        .map(|it| Ok(Placed::new(Uid(it.pod), Uid(it.node), devices(it.devices)?.into())))
        .collect::<Decoded<_>>()?;
    Ok(Ok(committed))
}

pub fn decode_author(author: proto::Author) -> Author {
    Author::new(Role::named(&author.role), author.name)
}

pub fn decode_key(key: proto::Key) -> Key {
    Key::new(key.kind, key.namespace, key.name)
}

fn from_store(json: String) -> Decoded<Body> {
    Ok(Body::from_canonical(json))
}

fn stamp(stamp: proto::Stamp) -> Decoded<Stamp> {
    Ok(Stamp::new(Revision(stamp.revision), Timestamp(stamp.time), decode_author(required(stamp.author, "author")?)))
}

fn owner(owner: proto::Owner) -> Owner {
    Owner::new(Uid(owner.uid), owner.kind, owner.name)
}

fn finalizers(list: proto::Finalizers) -> Vec<Name> {
    list.names.into_iter().map(Name::from).collect()
}

fn other_owners(list: proto::OtherOwners) -> Decoded<Vec<OtherOwner>> {
    let reference = |reference: proto::other_owners::Reference| {
        Ok(OtherOwner::new(owner(required(reference.owner, "owner")?), reference.blocks_deletion))
    };
    list.references.into_iter().map(reference).collect()
}

fn devices(devices: Vec<u32>) -> Decoded<Vec<u16>> {
    devices.into_iter().map(|device| device.try_into().map_err(|_| Malformed::Device(device))).collect()
}

fn round(message: proto::Round) -> Round {
    let mut round = Round::new(message.seed, Timestamp(message.time), Duration::from_micros(message.duration_us));
    round.waits = omega_cell::Waits {
        // The number of pods that the round tried to place for the first time. The two times are their waits.
        pods: message.first_tries,
        total_millis: message.waited_ms,
        longest_millis: message.longest_wait_ms,
    };
    round
}

fn refusal(refusal: proto::Refusal) -> Decoded<Refusal> {
    let winner = |winner: proto::refusal::Winner| -> Decoded<Winner> {
        Ok(Winner::new(stamp(required(winner.stamp, "stamp")?)?, decode_key(required(winner.object, "winner")?)))
    };
    Ok(Refusal::new(Rule::named(&refusal.rule), refusal.message)
        .about(refusal.object.map(decode_key))
        .on(refusal.node.map(Name::from))
        .short_of(refusal.shortfall.map(|short| Shortfall::new(short.resource.into(), short.needed, short.free)))
        .lost_to(refusal.winner.map(winner).transpose()?))
}

/// Looks up a value in one of the message's tables of shared values. Indexes count from 1, because 0 is protobuf's
/// default and means "none". Here 0 wraps around to an index that is out of range, and so is an error.
fn shared<T: Clone>(values: &[T], index: u32) -> Decoded<T> {
    values.get((index as usize).wrapping_sub(1)).cloned().ok_or(Malformed::Index(index))
}

/// Like [`shared`], but the index 0 gives the empty value.
fn shared_or_empty<T: Clone + Default>(values: &[T], index: u32) -> Decoded<T> {
    if index == 0 { Ok(T::default()) } else { shared(values, index) }
}

struct Decoder {
    bodies: Vec<Body>,
    labels: Vec<Labels>,
    stamps: Vec<Stamp>,
}

impl Decoder {
    fn new(shared: Option<proto::Shared>, body: fn(String) -> Decoded<Body>) -> Decoded<Decoder> {
        let shared = shared.unwrap_or_default();
        let labels = |labels: proto::Labels| labels.pairs.into_iter().map(|pair| (pair.key, pair.value)).collect();
        Ok(Decoder {
            bodies: shared.bodies.into_iter().map(body).collect::<Decoded<_>>()?,
            labels: shared.labels.into_iter().map(labels).collect(),
            stamps: shared.stamps.into_iter().map(stamp).collect::<Decoded<_>>()?,
        })
    }

    fn spec(&self, spec: proto::Spec) -> Decoded<Spec> {
        Ok(Spec {
            labels: shared_or_empty(&self.labels, spec.labels_index)?,
            annotations: shared_or_empty(&self.labels, spec.annotations_index)?,
            owner: spec.owner.map(owner).map(Arc::new),
            body: shared_or_empty(&self.bodies, spec.body_index)?,
            stamp: shared(&self.stamps, spec.stamp_index)?,
            cleanup: Cleanup::new(
                finalizers(spec.finalizers.unwrap_or_default()),
                other_owners(spec.other_owners.unwrap_or_default())?,
            ),
            generation: spec.generation,
            modified: ResourceVersion(spec.modified),
        })
    }

    fn status(&self, status: proto::Status) -> Decoded<Status> {
        let body = shared_or_empty(&self.bodies, status.body_index)?;
        Ok(Status {
            body,
            stamp: shared(&self.stamps, status.stamp_index)?,
            modified: ResourceVersion(status.modified),
        })
    }

    fn placement(&self, placement: proto::Placement) -> Decoded<Placement> {
        let stamp = shared(&self.stamps, placement.stamp_index)?;
        let devices = devices(placement.devices)?.into();
        let mut decoded = Placement::new(Uid(placement.node), placement.node_name.into(), devices, stamp);
        decoded.modified = ResourceVersion(placement.modified);
        decoded.admission = placement.admission.map(|admission| {
            let flavors = admission.flavors.into_iter().map(|it| (it.resource.into(), it.flavor.into()));
            omega_cell::Admission::new(admission.cluster_queue.into(), flavors.collect()).into()
        });
        Ok(decoded)
    }

    fn marks(&self, marks: proto::Marks) -> Decoded<Marks> {
        let stop = |stop: Box<proto::Stop>| -> Decoded<Arc<Stop>> {
            let (reason, grace) = (StopReason::named(&stop.reason), Duration::from_millis(stop.grace_ms));
            let stamp = shared(&self.stamps, stop.stamp_index)?;
            Ok(Arc::new(Stop::new(reason, stop.beneficiary.map(decode_key), grace, stop.forced, stamp)))
        };
        let hold = |hold: Box<proto::Hold>| -> Decoded<Arc<Hold>> {
            let stamp = shared(&self.stamps, hold.stamp_index)?;
            let untimed = Hold::new(hold.node.map(Uid), Timestamp(hold.until), Revision(hold.since), hold.count, stamp);
            Ok(Arc::new(untimed.timed(hold.timing.map(decode_timing))))
        };
        let (stop, hold) = (marks.stop.map(stop).transpose()?, marks.hold.map(hold).transpose()?);
        Ok(Marks { stop, uncounted: marks.uncounted, hold, modified: ResourceVersion(marks.modified) })
    }

    fn object(&self, object: proto::Object) -> Decoded<Object> {
        Ok(Object::from_parts(ObjectParts {
            key: decode_key(required(object.key, "key")?),
            uid: Uid(object.uid),
            created: shared(&self.stamps, object.created_index)?,
            submitted: (object.submitted_index > 0)
                .then(|| shared(&self.stamps, object.submitted_index))
                .transpose()?,
            target: object.target.map(Name::from),
            priority: Priority::new(object.priority, !object.never_preempts),
            spec: self.spec(required(object.spec, "spec")?)?,
            status: self.status(required(object.status, "status")?)?,
            placement: object.placement.map(|placement| self.placement(placement)).transpose()?,
            marks: self.marks(object.marks.unwrap_or_default())?,
        }))
    }

    fn change(&self, change: proto::Change) -> Decoded<Change> {
        let uid = Uid(change.uid);
        Ok(match required(change.change, "change")? {
            ChangeKind::Create(object) => Change::Create(self.object(*object)?),
            ChangeKind::Remove(_) => Change::Remove(uid),
            ChangeKind::Spec(spec) => Change::Spec(uid, self.spec(spec)?),
            ChangeKind::Status(status) => Change::Status(uid, self.status(status)?),
            ChangeKind::Place(placement) => Change::Placement(uid, Some(self.placement(placement)?)),
            ChangeKind::Unplace(_) => Change::Placement(uid, None),
            ChangeKind::Marks(marks) => Change::Marks(uid, self.marks(marks)?),
        })
    }

    fn draft(&self, message: proto::Draft) -> Decoded<Box<Draft>> {
        let key = decode_key(required(message.key, "key")?);
        let mut draft = Draft::new(key, shared_or_empty(&self.bodies, message.body_index)?);
        draft.generate_name = message.generate_name;
        draft.labels = shared_or_empty(&self.labels, message.labels_index)?;
        draft.annotations = shared_or_empty(&self.labels, message.annotations_index)?;
        draft.owner = message.owner.map(owner);
        draft.status = shared_or_empty(&self.bodies, message.status_index)?;
        draft.node = message.node.map(Name::from);
        draft.target = message.target.map(Name::from);
        draft.must_be_counted = message.must_be_counted;
        draft.finalizers = message.finalizers.map(finalizers);
        draft.other_owners = message.other_owners.map(other_owners).transpose()?;
        Ok(Box::new(draft))
    }

    fn choice(&self, place: proto::operation::Place) -> Decoded<Choice> {
        let options = ChoiceOptions {
            fallbacks: place.fallbacks.into_iter().map(Uid).collect(),
            devices: devices(place.devices)?,
            untouched_since: place.untouched_since.map(Revision),
            scores: shared_or_empty(&self.labels, place.scores_index)?,
        };
        Ok(Choice::from_parts(Uid(place.node), options))
    }

    fn operation(&self, operation: proto::Operation) -> Decoded<Operation> {
        let uid = Uid(operation.uid);
        Ok(match required(operation.operation, "operation")? {
            OperationKind::Create(draft) => Operation::Create(self.draft(*draft)?),
            OperationKind::Update(draft) => Operation::Update { uid, draft: self.draft(*draft)? },
            OperationKind::Delete(delete) => {
                Operation::Delete { uid, grace: delete.grace_ms.map(Duration::from_millis), force: delete.force }
            }
            OperationKind::SetStatus(set) => {
                Operation::SetStatus { uid, status: shared_or_empty(&self.bodies, set.body_index)? }
            }
            OperationKind::Place(place) => Operation::Place { pod: uid, choice: self.choice(place)? },
            OperationKind::Evict(evict) => Operation::Evict {
                pod: uid,
                reason: StopReason::named(&evict.reason),
                beneficiary: evict.beneficiary.map(Uid),
            },
            OperationKind::Hold(hold) => {
                let timing = hold.timing.map(|timing| Box::new(decode_timing(timing)));
                Operation::Hold { pod: uid, node: Uid(hold.node), term: Duration::from_millis(hold.term_ms), timing }
            }
            OperationKind::HoldForSuccessor(hold) => Operation::HoldForSuccessor { pod: uid, node: Uid(hold.node) },
            OperationKind::Release(_) => Operation::Release { pod: uid },
            OperationKind::Count(_) => Operation::Count { pod: uid },
        })
    }

    fn group(&self, message: proto::Group) -> Decoded<Group> {
        let mut group = Group::new();
        group.expectations.extend(message.expectations.into_iter().map(|expected| Expectation {
            uid: Uid(expected.uid),
            spec: expected.spec.map(Revision),
            status: expected.status.map(Revision),
            modified: expected.modified.map(ResourceVersion),
        }));
        message.operations.into_iter().try_fold(group, |group, operation| Ok(group.then(self.operation(operation)?)))
    }

    fn outcome(&self, outcome: proto::record::Outcome) -> Decoded<Outcome> {
        let effect = |effect: proto::record::Effect| {
            Ok(Effect {
                key: decode_key(required(effect.key, "key")?),
                change: self.change(required(effect.change, "change")?)?,
                undo: self.change(required(effect.undo, "undo")?)?,
                scores: (effect.scores_index > 0).then(|| shared(&self.labels, effect.scores_index)).transpose()?,
                whereabouts: Some(effect.whereabouts).filter(|node| !node.is_empty()).map(Into::into),
            })
        };
        let attempt = |attempt: proto::record::Attempt| {
            let operation = self.operation(required(attempt.operation, "operation")?)?;
            Ok(Attempt { key: attempt.key.map(decode_key), operation })
        };
        Ok(match outcome.refusal {
            None => Outcome::Committed(outcome.effects.into_iter().map(effect).collect::<Decoded<_>>()?),
            Some(refused) => {
                Outcome::Refused(outcome.attempts.into_iter().map(attempt).collect::<Decoded<_>>()?, refusal(refused)?)
            }
        })
    }
}

fn decode_timing(timing: proto::Timing) -> Timing {
    Timing { start: Timestamp(timing.start), expected: Timestamp(timing.expected) }
}
