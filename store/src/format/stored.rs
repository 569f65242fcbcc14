//! The stored types. Never change one: add a variant at the end of an enum, and golden bytes for it.
//!
//! Times are milliseconds since the Unix epoch. Roles, rules and reasons are stored by name.

use omega_cell::{Digest, Name};
use serde::{Deserialize, Serialize};

/// An index into a list of [`Shared`], counted from 1. Zero stands for an empty body, or for no labels.
pub type Index = u32;

/// A value with the bodies, labels and stamps that it refers to, each once.
#[derive(Serialize, Deserialize)]
pub struct Packed<T>(pub Shared, pub T);

#[derive(Serialize, Deserialize)]
pub struct Shared {
    pub bodies: Vec<Body>,
    pub labels: Vec<Vec<(Name, Name)>>,
    pub stamps: Vec<Stamp>,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    Json(String),
    /// The digest of a pod's template, used in the pod's row. The template's JSON has a row of its own.
    Template(Digest),
}

#[derive(Serialize, Deserialize)]
pub struct Author {
    pub role: Name,
    pub name: Name,
}

#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub revision: u64,
    pub time: u64,
    pub author: Author,
}

/// An object's kind, namespace and name.
#[derive(Serialize, Deserialize)]
pub struct Key(pub Name, pub Name, pub Name);

/// An owner's uid, kind and name.
#[derive(Serialize, Deserialize)]
pub struct Owner(pub u64, pub Name, pub Name);

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub labels: Index,
    pub annotations: Index,
    pub owner: Option<Owner>,
    pub body: Index,
    pub stamp: Index,
}

/// The fields that an object has from its creation on, and its current spec.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub key: Key,
    pub created: Index,
    pub target: Option<Name>,
    pub priority: i32,
    pub may_preempt: bool,
    pub spec: Spec,
}

/// An owner that does not manage the object, and whether a foreground deletion of it waits for the object.
#[derive(Serialize, Deserialize)]
pub struct OtherOwner(pub Owner, pub bool);

/// What format 2 adds to a [`Spec`].
#[derive(Serialize, Deserialize)]
pub struct SpecExtension {
    pub modified: u64,
    pub generation: u64,
    pub finalizers: Vec<Name>,
    pub other_owners: Vec<OtherOwner>,
}

/// What format 2 adds to a [`Head`].
#[derive(Serialize, Deserialize)]
pub struct HeadExtension {
    /// This is zero for an object that no controller made.
    pub submitted: Index,
    pub spec: SpecExtension,
}

/// What format 2 adds to a [`Draft`].
#[derive(Serialize, Deserialize)]
pub struct DraftExtension {
    pub finalizers: Option<Vec<Name>>,
    pub other_owners: Option<Vec<OtherOwner>>,
}

#[derive(Serialize, Deserialize)]
pub struct Stop {
    pub reason: Name,
    pub beneficiary: Option<Key>,
    pub grace_ms: u64,
    pub forced: bool,
    pub stamp: Index,
}

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub node: Option<u64>,
    pub until: u64,
    pub since: u64,
    pub count: u32,
    pub stamp: Index,
}

/// What format 2 adds to a [`Hold`] that has a start.
#[derive(Serialize, Deserialize)]
pub struct Timing {
    pub start: u64,
    pub expected: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub cluster_queue: Name,
    /// Each resource with its flavor.
    pub flavors: Vec<(Name, Name)>,
}

/// A part of an object that is written by itself.
#[derive(Serialize, Deserialize)]
pub enum Part {
    Spec(Spec),
    Status {
        body: Index,
        stamp: Index,
    },
    Placement {
        node: u64,
        node_name: Name,
        devices: Box<[u16]>,
        stamp: Index,
    },
    NoPlacement,
    Marks {
        stop: Option<Box<Stop>>,
        uncounted: bool,
        hold: Option<Hold>,
    },
    // Format 2 begins here.
    ExtendedSpec(Spec, Box<SpecExtension>),
    NumberedStatus {
        body: Index,
        stamp: Index,
        modified: u64,
    },
    NumberedPlacement {
        node: u64,
        node_name: Name,
        devices: Box<[u16]>,
        stamp: Index,
        modified: u64,
    },
    NumberedMarks {
        stop: Option<Box<Stop>>,
        uncounted: bool,
        hold: Option<Hold>,
        modified: u64,
    },
    TimedMarks {
        stop: Option<Box<Stop>>,
        uncounted: bool,
        hold: Box<(Hold, Timing)>,
        modified: u64,
    },
    AdmittedPlacement {
        node: u64,
        node_name: Name,
        devices: Box<[u16]>,
        stamp: Index,
        modified: u64,
        admission: Box<Admission>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Creates an object from its uid, its head, and the parts that differ from a new object's.
    Create(u64, Box<Head>, Vec<Part>),
    Remove(u64),
    Write(u64, Part),
    // Format 2 begins here.
    ExtendedCreate(u64, Box<(Head, HeadExtension)>, Vec<Part>),
}

#[derive(Serialize, Deserialize)]
pub struct Draft {
    pub key: Key,
    pub generate_name: bool,
    pub labels: Index,
    pub annotations: Index,
    pub owner: Option<Owner>,
    pub body: Index,
    pub status: Index,
    pub node: Option<Name>,
    pub target: Option<Name>,
    pub must_be_counted: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Operation {
    Create(Box<Draft>),
    Update(u64, Box<Draft>),
    Delete {
        uid: u64,
        grace_ms: Option<u64>,
        force: bool,
    },
    SetStatus(u64, Index),
    Place {
        pod: u64,
        node: u64,
    },
    Count(u64),
    PlaceWith {
        pod: u64,
        node: u64,
        fallbacks: Vec<u64>,
        devices: Vec<u16>,
        untouched_since: Option<u64>,
        scores: Index,
    },
    Evict {
        pod: u64,
        reason: Name,
        beneficiary: Option<u64>,
    },
    Hold {
        pod: u64,
        node: u64,
        term_ms: u64,
    },
    Release(u64),
    // Format 2 begins here.
    ExtendedCreate(Box<(Draft, DraftExtension)>),
    ExtendedUpdate(u64, Box<(Draft, DraftExtension)>),
    /// This is no operation. It adds a `resourceVersion` to the group's expectation with this index.
    ExpectModified {
        expectation: u32,
        modified: u64,
    },
    TimedHold {
        pod: u64,
        node: u64,
        term_ms: u64,
        timing: Timing,
    },
    HoldForSuccessor {
        pod: u64,
        node: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    /// Each expectation is a uid, and the revisions of the object's spec and status.
    pub expectations: Vec<(u64, Option<u64>, Option<u64>)>,
    pub operations: Vec<Operation>,
}

#[derive(Serialize, Deserialize)]
pub struct Round {
    pub seed: u64,
    pub time: u64,
    pub duration_us: u64,
    pub first_tries: u64,
    pub waited_ms: u64,
    pub longest_wait_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TransactionId {
    pub session: u64,
    pub opened: u64,
    pub sequence: u64,
    pub acknowledged: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Command {
    Transaction { id: Option<TransactionId>, author: Author, planned_on: u64, round: Option<Round>, groups: Vec<Group> },
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub time: u64,
    /// `None` if the leader's disk was nearly full.
    pub size_limit: Option<u64>,
    pub commands: Vec<Command>,
}

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub rule: Name,
    pub message: String,
    pub object: Option<Key>,
    pub node: Option<Name>,
    /// The resource, the amount needed and the amount free.
    pub shortfall: Option<(Name, u64, u64)>,
    /// The stamp and the object of the transaction that won the race.
    pub winner: Option<(Index, Key)>,
}

#[derive(Serialize, Deserialize)]
pub struct Effect {
    pub key: Key,
    pub change: Change,
    pub undo: Change,
    pub scores: Index,
    pub whereabouts: Option<Name>,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Committed(Vec<Effect>),
    Refused(Vec<(Option<Key>, Operation)>, Box<Refusal>),
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub stamp: Index,
    pub planned_on: u64,
    pub round: Option<Round>,
    pub outcomes: Vec<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub last_sequence: u64,
    /// The session's latest transactions, each as its revision and the last change at that point.
    pub window: Vec<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct LogId {
    pub term: u64,
    pub leader: u64,
    pub index: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub leader: u64,
    pub committed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Membership {
    /// One set of voters, or two while the membership changes.
    pub voters: Vec<Vec<u64>>,
    pub addresses: Vec<(u64, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum Payload {
    Blank,
    Batch(Packed<Batch>),
    Membership(Membership),
}

#[derive(Serialize, Deserialize)]
pub struct LogEntry(pub LogId, pub Payload);

/// How far the log has been applied. It is written in one batch with the state that it describes.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub applied: Option<LogId>,
    pub membership: (Option<LogId>, Membership),
    pub epoch: u64,
    pub revision: u64,
    pub time: u64,
    pub last_uid: u64,
    pub last_change: u64,
    pub session_horizon: u64,
    /// The total size of all journal entries ever written.
    pub journal_bytes: u64,
}

/// What format 2 adds to [`Progress`].
#[derive(Serialize, Deserialize)]
pub struct ProgressExtension {
    pub last_modified: u64,
}
