//! From the stored types to those in memory.

use std::collections::BTreeMap;
use std::io::Result;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{
    Attempt, Author, Body, Change, Choice, ChoiceOptions, Digest, Draft, Effect, Expectation, Group, Hold, Key, Labels,
    Marks, Object, ObjectParts, Operation, Outcome, Owner, Placement, Priority, Record, Refusal, Revision, Role, Round,
    Rule, Shortfall, Space, Spec, Stamp, Status, Stop, StopReason, Timestamp, Transaction, Uid, Winner,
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

fn owner(stored::Owner(uid, kind, name): stored::Owner) -> Owner {
    Owner::new(Uid(uid), kind, name)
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

/// What rows share again once they are in memory.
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

    fn spec(&self, spec: stored::Spec) -> Result<Spec> {
        let (labels, annotations) = (self.labels(spec.labels)?, self.labels(spec.annotations)?);
        let owner = spec.owner.map(|stored| Arc::new(owner(stored)));
        Ok(Spec { labels, annotations, owner, body: self.body(spec.body)?, stamp: self.stamp(spec.stamp)? })
    }

    /// The object as it is until one of its other parts is written.
    pub fn head(&self, uid: Uid, head: stored::Head) -> Result<ObjectParts> {
        let created = self.stamp(head.created)?;
        Ok(ObjectParts {
            key: key(head.key),
            uid,
            target: head.target,
            priority: Priority::new(head.priority, head.may_preempt),
            spec: self.spec(head.spec)?,
            status: Status { body: Body::default(), stamp: created.clone() },
            created,
            placement: None,
            marks: Marks::default(),
        })
    }

    pub fn part(&self, uid: Uid, part: Part) -> Result<Change> {
        Ok(match part {
            Part::Spec(spec) => Change::Spec(uid, self.spec(spec)?),
            Part::Status { body, stamp } => {
                Change::Status(uid, Status { body: self.body(body)?, stamp: self.stamp(stamp)? })
            }
            Part::Placement { node, node_name, devices, stamp } => {
                Change::Placement(uid, Some(Placement::new(Uid(node), node_name, devices, self.stamp(stamp)?)))
            }
            Part::NoPlacement => Change::Placement(uid, None),
            Part::Marks { stop, uncounted, hold } => {
                let (stop, hold) = (stop.map(|stop| self.stop(*stop)), hold.map(|hold| self.hold(hold)));
                Change::Marks(uid, Marks { stop: stop.transpose()?, uncounted, hold: hold.transpose()? })
            }
        })
    }

    fn stop(&self, stop: stored::Stop) -> Result<Arc<Stop>> {
        let (reason, grace) = (StopReason::named(&stop.reason), Duration::from_millis(stop.grace_ms));
        Ok(Arc::new(Stop::new(reason, stop.beneficiary.map(key), grace, stop.forced, self.stamp(stop.stamp)?)))
    }

    fn hold(&self, hold: stored::Hold) -> Result<Arc<Hold>> {
        let stamp = self.stamp(hold.stamp)?;
        Ok(Arc::new(Hold::new(hold.node.map(Uid), Timestamp(hold.until), Revision(hold.since), hold.count, stamp)))
    }

    fn change(&self, change: stored::Change) -> Result<Change> {
        match change {
            stored::Change::Create(uid, head, parts) => {
                let mut object = self.head(Uid(uid), *head)?;
                for part in parts {
                    object.write(self.part(Uid(uid), part)?);
                }
                Ok(Change::Create(Object::from_parts(object)))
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
                Operation::Hold { pod: Uid(pod), node: Uid(node), term: Duration::from_millis(term_ms) }
            }
            stored::Operation::Release(pod) => Operation::Release { pod: Uid(pod) },
            stored::Operation::Count(pod) => Operation::Count { pod: Uid(pod) },
        })
    }

    fn group(&self, stored: stored::Group) -> Result<Group> {
        let mut group = Group::new();
        for (uid, spec, status) in stored.expectations {
            group.expectations.push(Expectation {
                uid: Uid(uid),
                spec: spec.map(Revision),
                status: status.map(Revision),
            });
        }
        group.operations = stored.operations.into_iter().map(|it| self.operation(it)).collect::<Result<_>>()?;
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
