//! Cuts writes into parts that each stay within the limits of one transaction: operations, bytes and steps of work.
//!
//! Operations and bytes can be counted beforehand. Steps depend on the cell, so a part is split again when it runs out
//! of steps.

use std::collections::{HashSet, VecDeque};

use omega_cell::limits::{MAX_OPERATIONS, MAX_TRANSACTION_BYTES};
use omega_cell::{
    Author, CellState, Committed, Digest, Draft, Group, Labels, Operation, OtherOwner, Refusal, Role, Timestamp,
    Transaction, kind,
};

use super::{Action, Applied};

/// An upper bound on the bytes that the encoding adds to one operation or expectation.
const OPERATION_OVERHEAD_BYTES: usize = 96;
/// An upper bound on the bytes that the encoding adds to one label.
const LABEL_OVERHEAD_BYTES: usize = 16;

/// As many drafts as one transaction can carry.
///
/// ```
/// use omega_api::apply;
/// use omega_client::testing::{TestCell, pod};
///
/// let part = apply::plan(&[&pod("a")], |_| None).unwrap().remove(0);
/// let committed = TestCell::new().commit(part.group.clone()).unwrap();
/// assert_eq!(part.committed(committed)[0].key.name, "a");
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Part {
    /// The writes. The group is empty if nothing changes.
    pub group: Group,
    /// The drafts that the part covers, in the order in which they are written.
    pub objects: Vec<Applied>,
    /// For each of `objects`, how many of the group's expectations and operations belong to it.
    shares: Vec<(usize, usize)>,
}

impl Part {
    pub(super) fn push(&mut self, object: Applied, writes: Group) {
        self.shares.push((writes.expectations.len(), writes.operations.len()));
        self.group.expectations.extend(writes.expectations);
        self.group.operations.extend(writes.operations);
        self.objects.push(object);
    }

    /// Returns the objects, with the names that the cell gave them.
    pub fn committed(mut self, committed: Committed) -> Vec<Applied> {
        let new = self.objects.iter_mut().filter(|object| object.action == Action::Created);
        new.zip(committed.created).for_each(|(object, created)| object.key.name = created.name);
        self.objects
    }

    /// Returns how many objects the part writes.
    pub fn writes(&self) -> usize {
        self.objects.iter().filter(|object| object.action != Action::Unchanged).count()
    }

    /// Keeps the first `writes` written objects, and returns the rest as a new part if there are more.
    fn split_off(&mut self, writes: usize) -> Option<Part> {
        let mut written = self.objects.iter().enumerate().filter(|(_, object)| object.action != Action::Unchanged);
        let (first, _) = written.nth(writes)?;
        let mut group = Group::new();
        group.expectations = self.group.expectations.split_off(self.shares[..first].iter().map(|it| it.0).sum());
        group.operations = self.group.operations.split_off(self.shares[..first].iter().map(|it| it.1).sum());
        Some(Part { group, objects: self.objects.split_off(first), shares: self.shares.split_off(first) })
    }
}

/// The parts that have yet to be committed, in order.
pub struct PartQueue {
    parts: VecDeque<Part>,
    /// The most objects that a part may write. It only falls, so that a size which was refused is not tried again.
    max_writes: usize,
}

impl Default for PartQueue {
    fn default() -> PartQueue {
        PartQueue { parts: VecDeque::new(), max_writes: usize::MAX }
    }
}

impl PartQueue {
    /// Replaces the remaining parts with those of a new plan.
    pub fn replace(&mut self, parts: Vec<Part>) {
        self.parts = parts.into();
    }

    /// Takes the next part to commit.
    pub fn pop(&mut self) -> Option<Part> {
        let mut part = self.parts.pop_front()?;
        if let Some(rest) = part.split_off(self.max_writes) {
            self.parts.push_front(rest);
        }
        Some(part)
    }

    /// Takes back a part that was refused, and from now on gives out parts of half its size.
    pub fn halve(&mut self, part: Part) {
        self.max_writes = part.writes().div_ceil(2).max(1);
        self.parts.push_front(part);
    }
}

/// Tries the parts on a copy of `cell`, as an admin, and returns the first refusal that the store would give. If there
/// is none, it returns the parts cut small enough for the steps of work that one transaction may take.
///
/// ```
/// use omega_client::testing::{node, pod};
/// use omega_api::apply;
/// use omega_client::{CellState, Rule};
///
/// let parts = apply::plan(&[&node("n1 cpu=1"), &pod("a cpu=2 node=n1")], |_| None).unwrap();
/// assert_eq!(apply::dry_run(&CellState::default(), &parts).unwrap_err().rule(), Rule::Capacity);
/// ```
pub fn dry_run(cell: &CellState, parts: &[Part]) -> Result<Vec<Part>, Refusal> {
    let (mut cell, admin) = (cell.clone(), Author::new(Role::Admin, "admin"));
    let (mut queue, mut passed) = (PartQueue::default(), Vec::new());
    queue.replace(parts.to_vec());
    while let Some(part) = queue.pop() {
        let transaction = Transaction::new(cell.revision(), vec![part.group.clone()]);
        let record = cell.apply(&transaction, &admin, Timestamp::default());
        match record.outcomes[0].refusal() {
            None => passed.push(part),
            Some(refusal) if refusal.is_out_of_steps() && part.writes() > 1 => queue.halve(part),
            Some(refusal) => return Err(refusal.clone()),
        }
    }
    Ok(passed)
}

/// An upper bound on what some groups weigh against the limits on a transaction's operations and bytes.
#[derive(Default)]
pub struct Load {
    operations: usize,
    bytes: usize,
    /// A transaction carries each pod template once.
    templates: HashSet<Digest>,
}

impl Load {
    /// Counts one more group, or one more object's share of a group.
    pub fn add(&mut self, writes: &Group) {
        self.operations += writes.size();
        self.bytes += writes.size() * OPERATION_OVERHEAD_BYTES;
        for operation in &writes.operations {
            self.bytes += match operation {
                Operation::Create(draft) | Operation::Update { draft, .. } => self.bytes_of(draft),
                other => other.bytes(),
            };
        }
    }

    fn bytes_of(&mut self, draft: &Draft) -> usize {
        let labels = |labels: &Labels| -> usize {
            labels.iter().map(|(key, value)| key.len() + value.len() + LABEL_OVERHEAD_BYTES).sum()
        };
        let owner = draft.owner.iter().flat_map(|owner| [&owner.kind, &owner.name]);
        let names = [&draft.key.kind, &draft.key.namespace, &draft.key.name].into_iter().chain(owner);
        let of_owner = |other: &OtherOwner| other.owner.kind.len() + other.owner.name.len() + LABEL_OVERHEAD_BYTES;
        let finalizers = draft.finalizers.iter().flatten().map(|name| name.len());
        let cleanup = finalizers.chain(draft.other_owners.iter().flatten().map(of_owner));
        let is_carried = draft.key.kind == kind::POD && !self.templates.insert(*draft.body.digest());
        names.chain(&draft.node).chain(&draft.target).map(|name| name.len()).sum::<usize>()
            + cleanup.map(|bytes| bytes + LABEL_OVERHEAD_BYTES).sum::<usize>()
            + labels(&draft.labels)
            + labels(&draft.annotations)
            + draft.status.json().len()
            + if is_carried { 0 } else { draft.body.json().len() }
    }

    /// Whether the groups counted so far are too much for one transaction.
    pub fn is_past_a_limit(&self) -> bool {
        self.operations > MAX_OPERATIONS || self.bytes > MAX_TRANSACTION_BYTES
    }
}
