//! A cell that is addressed by names, and verdicts in one line each.

use omega_cell::{
    Author, CellState, Draft, Group, Key, Object, Outcome, Resources, Revision, Role, Timestamp, Transaction, Uid,
    Verdict, format_quantity,
};
use serde_json::{Value, json};

use crate::shorthand::{node, pod};

pub fn admin() -> Author {
    Author::new(Role::Admin, "admin")
}

pub fn scheduler(name: &str) -> Author {
    Author::new(Role::Scheduler, name)
}

pub fn phase(phase: &str) -> Value {
    json!({"phase": phase})
}

/// The draft with these fields set in its spec.
pub fn with_spec(mut draft: Draft, fields: &Value) -> Draft {
    let mut body = draft.body.to_value();
    for (field, value) in fields.as_object().expect("a map") {
        body["spec"][field] = value.clone();
    }
    draft.body = body.into();
    draft
}

/// `ok`, or the rule with any shortfall and winner: `capacity: cpu 3 > 1, lost to admin@2 pod/a`.
pub fn summary(verdict: &Verdict) -> String {
    let Err(refusal) = verdict else { return "ok".into() };
    let mut line = refusal.rule().to_string();
    if let Some(short) = refusal.shortfall() {
        let quantity = |amount| format_quantity(&short.resource, amount);
        line += &format!(": {} {} > {}", short.resource, quantity(short.needed), quantity(short.free));
    }
    if let Some(winner) = refusal.winner() {
        line += &format!(", lost to {}@{} {}", winner.stamp.author(), winner.stamp.revision(), winner.object);
    }
    line
}

#[derive(Default)]
pub struct Cell {
    pub state: CellState,
}

impl Cell {
    /// Objects in shorthand between semicolons, one to a revision from 1. Names that start with `n` are nodes.
    #[track_caller]
    pub fn of(objects: &str) -> Cell {
        let mut cell = Cell::default();
        for object in objects.split(';').map(str::trim).filter(|object| !object.is_empty()) {
            cell.create(if object.starts_with('n') { node(object) } else { pod(object) });
        }
        cell
    }

    pub fn transact(&mut self, author: &Author, groups: Vec<Group>) -> Vec<Verdict> {
        let record = self.state.apply(&Transaction::new(Revision(0), groups), author, Timestamp(0));
        record.outcomes.iter().map(Outcome::verdict).collect()
    }

    /// Sends one group as an admin, and returns the summary of its verdict.
    pub fn commit(&mut self, group: Group) -> String {
        summary(&self.transact(&admin(), vec![group])[0])
    }

    #[track_caller]
    pub fn must(&mut self, group: Group) {
        assert_eq!(self.commit(group), "ok");
    }

    #[track_caller]
    pub fn create(&mut self, draft: Draft) -> Uid {
        self.transact(&admin(), vec![Group::new().create(draft)]).remove(0).unwrap().created[0].uid
    }

    pub fn find(&self, name: &str) -> Option<&Object> {
        self.state.get(&if name.starts_with('n') { Key::node(name) } else { Key::pod("default", name) })
    }

    #[track_caller]
    pub fn object(&self, name: &str) -> &Object {
        self.find(name).expect(name)
    }

    #[track_caller]
    pub fn uid(&self, name: &str) -> Uid {
        self.object(name).uid()
    }

    #[track_caller]
    pub fn placing(&self, pod: &str, node: &str) -> Group {
        Group::new().place(self.uid(pod), self.uid(node))
    }

    #[track_caller]
    pub fn place(&mut self, pod: &str, node: &str) -> String {
        self.commit(self.placing(pod, node))
    }

    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.object(pod).placement().map(|placement| placement.node_name.as_str())
    }

    #[track_caller]
    pub fn free(&self, node: &str) -> &Resources {
        self.state.node_named(node).expect(node).free()
    }
}
