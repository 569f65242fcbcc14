//! Keeps each user's pods within the priorities that it may ask for.
//!
//! Unlike the other checks of a write, this one rests on objects that can change. So a class that is raised while a
//! user's write is on its way into the log can miss that write.

use std::collections::BTreeSet;

use omega_cell::priority_limit::{Excess, PriorityLimit, PriorityRequest};
use omega_cell::{
    Author, CellState, Change, Draft, Group, Key, Object, Operation, Role, Timestamp, Transaction, kind, quoted,
};

use super::writes::Cell;
use super::{Denied, Grant};

/// The kinds that decide which priority a template gets, and where production begins.
const SETTINGS: [&str; 3] = [kind::PRIORITY_CLASS, kind::WORKLOAD_PRIORITY_CLASS, kind::CELL_CONFIG];

fn operations(transaction: &Transaction) -> impl Iterator<Item = &Operation> {
    transaction.groups.iter().flat_map(|group| &group.operations)
}

impl Grant {
    fn priority_limit(&self) -> PriorityLimit {
        PriorityLimit { max_class: self.max_priority.clone() }
    }

    /// Checks that the class of a new credential exists.
    pub fn check_max_priority(&self, cell: &CellState) -> Result<(), String> {
        match &self.max_priority {
            Some(class) if self.priority_limit().granted(cell).is_none() => Err(format!(
                "there is no PriorityClass {}; give --max-priority one from `omega get priorityclasses`",
                quoted(class)
            )),
            _ => Ok(()),
        }
    }

    fn deny_priority(&self, verb: &str, key: &Key, excess: &Excess) -> Denied {
        Denied(format!("denied: the user {} may not {verb} {key}, which {excess}", self.author()))
    }

    /// Checks the new pods of a user's transaction, and the templates in all the other objects that it writes.
    pub fn check_priorities(&self, transaction: &Transaction, cell: Cell) -> Result<(), Denied> {
        if self.role != Role::User {
            return Ok(());
        }
        // Bodies are parsed first, so that the cell's lock is not held meanwhile.
        let mut parsed: Vec<(&Draft, BTreeSet<PriorityRequest>)> = Vec::new();
        for operation in operations(transaction) {
            let draft = match operation {
                Operation::Create(draft) => draft,
                Operation::Update { draft, .. } if draft.key.kind != kind::POD => draft,
                _ => continue,
            };
            let Draft { key, labels, body, .. } = &**draft;
            let is_alike = |last: &Draft| (&last.key.kind, &last.labels, &last.body) == (&key.kind, labels, body);
            if !parsed.last().is_some_and(|(last, _)| is_alike(last)) {
                parsed.push((draft, PriorityRequest::all_in(&key.kind, labels, body)));
            }
        }
        let limit = self.priority_limit();
        for (Draft { key, .. }, requests) in parsed {
            let checked = requests.iter().try_for_each(|request| limit.check(cell(), request));
            checked.map_err(|excess| self.deny_priority("write", key, &excess))?;
        }
        Ok(())
    }

    /// Checks an existing object, to which the user would do something that can lead to more of its pods.
    pub(super) fn check_priority_of(&self, verb: &str, object: &Object, cell: Cell) -> Result<(), Denied> {
        if self.role != Role::User {
            return Ok(());
        }
        let checked = self.priority_limit().check_object(cell(), object);
        checked.map_err(|excess| self.deny_priority(verb, object.key(), &excess))
    }

    /// Denies a change of the classes, or of where production begins, that would lift a template of a user's above that
    /// user's limit. Its controller would otherwise make pods that the user could not.
    pub(super) fn check_priority_settings(&self, transaction: &Transaction, cell: Cell) -> Result<(), Denied> {
        let is_setting = |key: &Key| SETTINGS.contains(&key.kind.as_str());
        let writes_a_setting = |operation: &&Operation| match operation {
            Operation::Create(draft) | Operation::Update { draft, .. } => is_setting(&draft.key),
            Operation::Delete { uid, .. } => cell().object(*uid).is_some_and(|object| is_setting(object.key())),
            _ => false,
        };
        if !self.sees_everything() {
            return Ok(());
        }
        let writes: Vec<&Operation> = operations(transaction).filter(writes_a_setting).collect();
        if writes.is_empty() {
            return Ok(());
        }
        let (cell, after) = (cell(), settings_after(cell(), &writes));
        let kinds = cell.kinds().into_iter().filter(|it| *it != kind::POD);
        for object in kinds.flat_map(|kind| cell.unordered(kind)) {
            let Some(user) = user_behind(object) else { continue };
            if let Some(value) = lifted_to(object, user, cell, &after) {
                return Err(Denied(format!(
                    "denied: this would give the pods of {} the priority {value}, which the user {user} who wrote it \
                     may not ask for; first give it another class or delete it, or issue {user} a credential with \
                     --max-priority",
                    object.key()
                )));
            }
        }
        Ok(())
    }
}

/// Returns a cell that holds nothing but the settings, as `writes` would leave them.
fn settings_after(cell: &CellState, writes: &[&Operation]) -> CellState {
    let mut after = CellState::default();
    for object in SETTINGS.into_iter().flat_map(|kind| cell.unordered(kind)) {
        after.change(Change::Create(object.clone())).expect("the objects of one cell have their own uids and keys");
    }
    let groups = writes.iter().map(|write| Group::new().then((*write).clone())).collect();
    after.apply(&Transaction::new(cell.revision(), groups), &Author::new(Role::Admin, "admin"), Timestamp::default());
    after
}

/// Returns the user who last wrote the object. An object that an autoscaler wrote last still counts as its creator's.
fn user_behind(object: &Object) -> Option<&Author> {
    let mut authors = [object.spec_stamp(), object.created()].into_iter().map(|stamp| stamp.author());
    authors.find(|author| author.role != Role::Controller).filter(|author| author.role == Role::User)
}

/// Returns a priority above the user's limit that a template in `object` has `after` the change, and had not before.
fn lifted_to(object: &Object, user: &Author, before: &CellState, after: &CellState) -> Option<i64> {
    let limit = PriorityLimit::of_user(before, &user.name);
    let too_high = |cell, request: &PriorityRequest| match limit.check(cell, request) {
        Err(Excess::TooHigh { value, .. }) => Some(value),
        _ => None,
    };
    let requests = PriorityRequest::all_in(&object.key().kind, object.labels(), object.body());
    requests
        .iter()
        .find_map(|request| too_high(after, request).filter(|value| too_high(before, request) < Some(*value)))
}
