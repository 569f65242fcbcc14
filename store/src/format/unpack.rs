//! Converts the stored types to the types in memory.

use std::collections::BTreeMap;
use std::io::Result;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{
    Attempt, Author, Body, Change, Choice, ChoiceOptions, Cleanup, Digest, Draft, Effect, Expectation, Group, Hold,
    Key, Labels, Marks, Name, Object, ObjectParts, Operation, OtherOwner, Outcome, Owner, Placement, Priority, Record,
    Refusal, ResourceVersion, Revision, Role, Round, Rule, Shortfall, Space, Spec, Stamp, Status, Stop, StopReason,
    Timestamp, Timing, Transaction, Uid, Winner,
};
use openraft::{BasicNode, EntryPayload};

use super::corrupt;
use super::stored::{self, Index, Packed, Part, Payload};
use crate::command::{Batch, Command, Position, TransactionId};
use crate::raft::{Entry, LeaderId, LogId, Membership, Vote};
use crate::sessions::Session;

pub fn unpack_batch(Packed(shared, batch): Packed<stored::Batch>) -> Result<Batch> {
    let unpacker = Unpacker::new(shared, &mut Interned::default())?;
    let commands = batch.commands.into_iter().map(|command| unpacker.command(command)).collect::<Result<_>>()?;
    Ok(Batch { time: Timestamp(batch.time), space: batch.size_limit.map_or(Space::DiskFull, Space::UpTo), commands })
}

pub fn unpack_record(Packed(shared, record): Packed<stored::Record>) -> Result<Record> {
    let unpacker = Unpacker::new(shared, &mut Interned::default())?;
    Ok(Record {
        stamp: unpacker.stamp(record.stamp)?,
        planned_on: Revision(record.planned_on),
        round: record.round.map(round),
        outcomes: record.outcomes.into_iter().map(|outcome| unpacker.outcome(outcome)).collect::<Result<_>>()?,
    })
}

pub fn unpack_changes(Packed(shared, changes): Packed<Vec<stored::Change>>) -> Result<Vec<Change>> {
    let unpacker = Unpacker::new(shared, &mut Interned::default())?;
    changes.into_iter().map(|change| unpacker.change(change)).collect()
}

pub fn unpack_session(session: stored::Session) -> Session {
    let position = |(revision, change)| Position { revision: Revision(revision), last_change: Revision(change) };
    Session { last_sequence: session.last_sequence, window: session.window.into_iter().map(position).collect() }
}

pub fn unpack_log_id(id: stored::LogId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
}

pub fn unpack_vote(vote: stored::Vote) -> Vote {
    Vote { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
}

pub fn unpack_entry(stored::LogEntry(log_id, payload): stored::LogEntry) -> Result<Entry> {
    let payload = match payload {
        Payload::Blank => EntryPayload::Blank,
        Payload::Batch(batch) => EntryPayload::Normal(unpack_batch(batch)?),
        Payload::Membership(membership) => EntryPayload::Membership(unpack_membership(membership)?),
    };
    Ok(Entry { log_id: unpack_log_id(log_id), payload })
}

pub fn unpack_membership(membership: stored::Membership) -> Result<Membership> {
    if membership.voters.is_empty() {
        return Ok(Membership::default());
    }
    let voters = membership.voters.into_iter().map(|voters| voters.into_iter().collect()).collect();
    let nodes: BTreeMap<u64, BasicNode> =
        membership.addresses.into_iter().map(|(id, address)| (id, BasicNode::new(address))).collect();
    Membership::new(voters, nodes).map_err(corrupt)
}

fn author(author: stored::Author) -> Author {
    Author::new(Role::named(&author.role), author.name)
}

fn key(stored::Key(kind, namespace, name): stored::Key) -> Key {
    Key::new(kind, namespace, name)
}

fn timing(timing: stored::Timing) -> Timing {
    Timing { start: Timestamp(timing.start), expected: Timestamp(timing.expected) }
}

fn owner(stored::Owner(uid, kind, name): stored::Owner) -> Owner {
    Owner::new(Uid(uid), kind, name)
}

fn other_owners(others: Vec<stored::OtherOwner>) -> Vec<OtherOwner> {
    others
        .into_iter()
        .map(|stored::OtherOwner(it, blocks_deletion)| OtherOwner::new(owner(it), blocks_deletion))
        .collect()
}

fn round(stored: stored::Round) -> Round {
    let mut round = Round::new(stored.seed, Timestamp(stored.time), Duration::from_micros(stored.duration_us));
    round.waits = omega_cell::Waits {
        pods: stored.first_tries,
        total_millis: stored.waited_ms,
        longest_millis: stored.longest_wait_ms,
    };
    round
}

/// The templates and stamps that loaded rows share in memory.
#[derive(Default)]
pub struct Interned {
    pub templates: HashMap<Digest, Body>,
    stamps: HashMap<u64, Stamp>,
}

pub struct Unpacker {
    bodies: Vec<Body>,
    labels: Vec<Labels>,
    stamps: Vec<Stamp>,
}

fn at<T: Clone>(values: &[T], index: Index) -> Result<T> {
    let position = index.checked_sub(1).map(|position| position as usize);
    position.and_then(|position| values.get(position)).cloned().ok_or_else(|| corrupt("refers to what it lacks"))
}

impl Unpacker {
    pub fn new(shared: stored::Shared, interned: &mut Interned) -> Result<Unpacker> {
        let body = |body| match body {
            stored::Body::Json(json) => Ok(Body::from_canonical(json)),
            stored::Body::Template(digest) => {
                interned.templates.get(&digest).cloned().ok_or_else(|| corrupt("names a template that is missing"))
            }
        };
        let stamp = |stamp: stored::Stamp| {
            let new = || Stamp::new(Revision(stamp.revision), Timestamp(stamp.time), author(stamp.author));
            interned.stamps.entry(stamp.revision).or_insert_with(new).clone()
        };
        Ok(Unpacker {
            bodies: shared.bodies.into_iter().map(body).collect::<Result<_>>()?,
            labels: shared.labels.into_iter().map(Labels::from_iter).collect(),
            stamps: shared.stamps.into_iter().map(stamp).collect(),
        })
    }

    fn body(&self, index: Index) -> Result<Body> {
        if index == 0 { Ok(Body::default()) } else { at(&self.bodies, index) }
    }

    fn labels(&self, index: Index) -> Result<Labels> {
        if index == 0 { Ok(Labels::default()) } else { at(&self.labels, index) }
    }

    fn stamp(&self, index: Index) -> Result<Stamp> {
        at(&self.stamps, index)
    }

    fn spec(&self, stored: stored::Spec, extension: Option<stored::SpecExtension>) -> Result<Spec> {
        let mut spec = Spec::new(self.body(stored.body)?, self.stamp(stored.stamp)?);
        (spec.labels, spec.annotations) = (self.labels(stored.labels)?, self.labels(stored.annotations)?);
        spec.owner = stored.owner.map(|stored| Arc::new(owner(stored)));
        if let Some(extension) = extension {
            (spec.generation, spec.modified) = (extension.generation, ResourceVersion(extension.modified));
            spec.cleanup = Cleanup::new(extension.finalizers, other_owners(extension.other_owners));
        }
        Ok(spec)
    }

    /// Returns the object that a head row describes, before any of its other parts is applied.
    pub fn head(&self, uid: Uid, head: stored::Head, extension: Option<stored::HeadExtension>) -> Result<ObjectParts> {
        let submitted = extension.as_ref().map(|it| it.submitted).filter(|index| *index > 0);
        let spec = self.spec(head.spec, extension.map(|extension| extension.spec))?;
        Ok(ObjectParts {
            submitted: submitted.map(|index| self.stamp(index)).transpose()?,
            target: head.target,
            priority: Priority::new(head.priority, head.may_preempt),
            ..ObjectParts::new(key(head.key), uid, self.stamp(head.created)?, spec)
        })
    }

    pub fn part(&self, uid: Uid, part: Part) -> Result<Change> {
        let status = |body: Index, stamp: Index, modified: u64| -> Result<Change> {
            let (body, stamp) = (self.body(body)?, self.stamp(stamp)?);
            Ok(Change::Status(uid, Status { body, stamp, modified: ResourceVersion(modified) }))
        };
        let placement = |node: u64,
                         name: Name,
                         devices: Box<[u16]>,
                         stamp: Index,
                         modified: u64,
                         admission: Option<Box<stored::Admission>>|
         -> Result<Change> {
            let mut placement = Placement::new(Uid(node), name, devices, self.stamp(stamp)?);
            placement.admission = admission.map(|it| omega_cell::Admission::new(it.cluster_queue, it.flavors).into());
            placement.modified = ResourceVersion(modified);
            Ok(Change::Placement(uid, Some(placement)))
        };
        let marks = |stop: Option<Box<stored::Stop>>,
                     uncounted: bool,
                     hold: Option<stored::Hold>,
                     timed: Option<stored::Timing>,
                     modified: u64|
         -> Result<Change> {
            let stop = stop.map(|stop| self.stop(*stop)).transpose()?;
            let hold = hold.map(|hold| self.hold(hold, timed)).transpose()?;
            Ok(Change::Marks(uid, Marks { stop, uncounted, hold, modified: ResourceVersion(modified) }))
        };
        match part {
            Part::Spec(spec) => Ok(Change::Spec(uid, self.spec(spec, None)?)),
            Part::ExtendedSpec(spec, extension) => Ok(Change::Spec(uid, self.spec(spec, Some(*extension))?)),
            // The plain variants are from format 1, which did not number changes. Their `modified` is 0, for "none".
            Part::Status { body, stamp } => status(body, stamp, 0),
            Part::NumberedStatus { body, stamp, modified } => status(body, stamp, modified),
            Part::Placement { node, node_name, devices, stamp } => placement(node, node_name, devices, stamp, 0, None),
            Part::NumberedPlacement { node, node_name, devices, stamp, modified } => {
                placement(node, node_name, devices, stamp, modified, None)
            }
            Part::AdmittedPlacement { node, node_name, devices, stamp, modified, admission } => {
                placement(node, node_name, devices, stamp, modified, Some(admission))
            }
            Part::NoPlacement => Ok(Change::Placement(uid, None)),
            Part::Marks { stop, uncounted, hold } => marks(stop, uncounted, hold, None, 0),
            Part::NumberedMarks { stop, uncounted, hold, modified } => marks(stop, uncounted, hold, None, modified),
            Part::TimedMarks { stop, uncounted, hold, modified } => {
                marks(stop, uncounted, Some(hold.0), Some(hold.1), modified)
            }
        }
    }

    fn stop(&self, stop: stored::Stop) -> Result<Arc<Stop>> {
        let (reason, grace) = (StopReason::named(&stop.reason), Duration::from_millis(stop.grace_ms));
        Ok(Arc::new(Stop::new(reason, stop.beneficiary.map(key), grace, stop.forced, self.stamp(stop.stamp)?)))
    }

    fn hold(&self, hold: stored::Hold, timed: Option<stored::Timing>) -> Result<Arc<Hold>> {
        let stamp = self.stamp(hold.stamp)?;
        let untimed = Hold::new(hold.node.map(Uid), Timestamp(hold.until), Revision(hold.since), hold.count, stamp);
        Ok(Arc::new(untimed.timed(timed.map(timing))))
    }

    fn creation(&self, mut object: ObjectParts, parts: Vec<Part>) -> Result<Change> {
        for part in parts {
            object.write(self.part(object.uid, part)?);
        }
        Ok(Change::Create(Object::from_parts(object)))
    }

    fn change(&self, change: stored::Change) -> Result<Change> {
        match change {
            stored::Change::Create(uid, head, parts) => self.creation(self.head(Uid(uid), *head, None)?, parts),
            stored::Change::ExtendedCreate(uid, head, parts) => {
                self.creation(self.head(Uid(uid), head.0, Some(head.1))?, parts)
            }
            stored::Change::Remove(uid) => Ok(Change::Remove(Uid(uid))),
            stored::Change::Write(uid, part) => self.part(Uid(uid), part),
        }
    }

    fn draft(&self, stored: stored::Draft) -> Result<Box<Draft>> {
        let mut draft = Box::new(Draft::new(key(stored.key), self.body(stored.body)?));
        (draft.labels, draft.annotations) = (self.labels(stored.labels)?, self.labels(stored.annotations)?);
        (draft.generate_name, draft.must_be_counted) = (stored.generate_name, stored.must_be_counted);
        (draft.node, draft.target) = (stored.node, stored.target);
        (draft.owner, draft.status) = (stored.owner.map(owner), self.body(stored.status)?);
        Ok(draft)
    }

    fn extended_draft(&self, (stored, extension): (stored::Draft, stored::DraftExtension)) -> Result<Box<Draft>> {
        let mut draft = self.draft(stored)?;
        draft.finalizers = extension.finalizers;
        draft.other_owners = extension.other_owners.map(other_owners);
        Ok(draft)
    }

    fn operation(&self, operation: stored::Operation) -> Result<Operation> {
        Ok(match operation {
            stored::Operation::Create(draft) => Operation::Create(self.draft(*draft)?),
            stored::Operation::Update(uid, draft) => Operation::Update { uid: Uid(uid), draft: self.draft(*draft)? },
            stored::Operation::Delete { uid, grace_ms, force } => {
                Operation::Delete { uid: Uid(uid), grace: grace_ms.map(Duration::from_millis), force }
            }
            stored::Operation::SetStatus(uid, body) => Operation::SetStatus { uid: Uid(uid), status: self.body(body)? },
            stored::Operation::Place { pod, node } => Operation::Place { pod: Uid(pod), choice: Uid(node).into() },
            stored::Operation::PlaceWith { pod, node, fallbacks, devices, untouched_since, scores } => {
                let options = ChoiceOptions {
                    fallbacks: fallbacks.into_iter().map(Uid).collect(),
                    devices,
                    untouched_since: untouched_since.map(Revision),
                    scores: self.labels(scores)?,
                };
                Operation::Place { pod: Uid(pod), choice: Choice::from_parts(Uid(node), options) }
            }
            stored::Operation::Evict { pod, reason, beneficiary } => Operation::Evict {
                pod: Uid(pod),
                reason: StopReason::named(&reason),
                beneficiary: beneficiary.map(Uid),
            },
            stored::Operation::Hold { pod, node, term_ms } => {
                Operation::Hold { pod: Uid(pod), node: Uid(node), term: Duration::from_millis(term_ms), timing: None }
            }
            stored::Operation::TimedHold { pod, node, term_ms, timing: timed } => {
                let timing = Some(Box::new(timing(timed)));
                Operation::Hold { pod: Uid(pod), node: Uid(node), term: Duration::from_millis(term_ms), timing }
            }
            stored::Operation::HoldForSuccessor { pod, node } => {
                Operation::HoldForSuccessor { pod: Uid(pod), node: Uid(node) }
            }
            stored::Operation::Release(pod) => Operation::Release { pod: Uid(pod) },
            stored::Operation::Count(pod) => Operation::Count { pod: Uid(pod) },
            stored::Operation::ExtendedCreate(draft) => Operation::Create(self.extended_draft(*draft)?),
            stored::Operation::ExtendedUpdate(uid, draft) => {
                Operation::Update { uid: Uid(uid), draft: self.extended_draft(*draft)? }
            }
            stored::Operation::ExpectModified { .. } => return Err(corrupt("has a guard outside a group")),
        })
    }

    fn group(&self, stored: stored::Group) -> Result<Group> {
        let mut group = Group::new();
        for (uid, spec, status) in stored.expectations {
            group.expectations.push(Expectation {
                uid: Uid(uid),
                spec: spec.map(Revision),
                status: status.map(Revision),
                modified: None,
            });
        }
        group.operations.reserve_exact(stored.operations.len());
        for operation in stored.operations {
            if let stored::Operation::ExpectModified { expectation, modified } = operation {
                let expected = group.expectations.get_mut(expectation as usize);
                expected.ok_or_else(|| corrupt("refers to what it lacks"))?.modified = Some(ResourceVersion(modified));
            } else {
                group.operations.push(self.operation(operation)?);
            }
        }
        Ok(group)
    }

    fn command(&self, command: stored::Command) -> Result<Command> {
        let stored::Command::Transaction { id, author: by, planned_on, round: decided_in, groups } = command;
        let groups = groups.into_iter().map(|group| self.group(group)).collect::<Result<_>>()?;
        let mut transaction = Transaction::new(Revision(planned_on), groups);
        transaction.round = decided_in.map(round);
        let id = id.map(|stored::TransactionId { session, opened, sequence, acknowledged }| TransactionId {
            session,
            opened: Revision(opened),
            sequence,
            acknowledged,
        });
        Ok(Command { id, author: author(by), transaction })
    }

    fn refusal(&self, refusal: stored::Refusal) -> Result<Refusal> {
        let winner =
            refusal.winner.map(|(stamp, object)| self.stamp(stamp).map(|stamp| Winner::new(stamp, key(object))));
        Ok(Refusal::new(Rule::named(&refusal.rule), refusal.message)
            .about(refusal.object.map(key))
            .on(refusal.node)
            .short_of(refusal.shortfall.map(|(resource, needed, free)| Shortfall::new(resource, needed, free)))
            .lost_to(winner.transpose()?))
    }

    fn outcome(&self, outcome: stored::Outcome) -> Result<Outcome> {
        let effect = |stored::Effect { key: object, change, undo, scores, whereabouts }| {
            let scores = (scores > 0).then(|| self.labels(scores)).transpose()?;
            Ok(Effect { key: key(object), change: self.change(change)?, undo: self.change(undo)?, scores, whereabouts })
        };
        let attempt = |(object, operation): (Option<_>, _)| {
            Ok(Attempt { key: object.map(key), operation: self.operation(operation)? })
        };
        Ok(match outcome {
            stored::Outcome::Committed(effects) => {
                Outcome::Committed(effects.into_iter().map(effect).collect::<Result<_>>()?)
            }
            stored::Outcome::Refused(attempts, refusal) => {
                Outcome::Refused(attempts.into_iter().map(attempt).collect::<Result<_>>()?, self.refusal(*refusal)?)
            }
        })
    }
}
