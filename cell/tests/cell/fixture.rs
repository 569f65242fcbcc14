//! A cell that is addressed by names, and verdicts in one line each.

use std::time::Duration;

use omega_cell::{
    Author, CellState, Draft, Group, HoldTimers, Key, Object, Outcome, Resources, Revision, Role, StopReason,
    Timestamp, Transaction, Uid, Verdict, format_quantity, is_namespaced,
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

/// An object with nothing but a spec, in the default namespace if its kind has any.
pub fn setting(kind: &str, name: &str, spec: Value) -> Draft {
    Draft::new(Key::new(kind, if is_namespaced(kind) { "default" } else { "" }, name), json!({"spec": spec}))
}

pub fn pod_group(name: &str, min_member: usize) -> Draft {
    setting("PodGroup", name, json!({"minMember": min_member}))
}

pub const ZONE: &str = "topology.kubernetes.io/zone";

/// A term about the pods labelled `app=web`, by zone, unless `fields` say otherwise.
pub fn term(fields: Value) -> Value {
    let mut term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": ZONE});
    fields.as_object().expect("a map").iter().for_each(|(field, value)| term[field] = value.clone());
    term
}

pub fn near(fields: Value) -> Value {
    json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term(fields)]}}})
}

pub fn apart(fields: Value) -> Value {
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term(fields)]}}})
}

pub fn spread(mut fields: Value) -> Value {
    fields["maxSkew"] = fields.get("maxSkew").cloned().unwrap_or(json!(1));
    json!({"topologySpreadConstraints": [term(fields)]})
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

/// The pod with one container for each of these `resources`.
pub fn with_resources(draft: Draft, resources: &[Value]) -> Draft {
    let container = |(index, resources)| json!({"name": format!("c{index}"), "resources": resources});
    with_spec(draft, &json!({"containers": Vec::from_iter(resources.iter().enumerate().map(container))}))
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
    pub now: Timestamp,
    pub hold_timers: HoldTimers,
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
        let record = self.state.apply(&Transaction::new(Revision(0), groups), author, self.now);
        record.outcomes.iter().map(Outcome::verdict).collect()
    }

    /// Sends one group as an admin, and returns the summary of its verdict.
    pub fn commit(&mut self, group: Group) -> String {
        self.commit_as(&admin(), group)
    }

    pub fn commit_as(&mut self, author: &Author, group: Group) -> String {
        summary(&self.transact(author, vec![group])[0])
    }

    /// Sends [`Cell::group`] as an admin.
    #[track_caller]
    pub fn run(&mut self, operations: &str) -> String {
        self.run_as(&admin(), operations)
    }

    #[track_caller]
    pub fn run_as(&mut self, author: &Author, operations: &str) -> String {
        self.commit_as(author, self.group(operations))
    }

    /// Commits the groups between semicolons, which must all be legal.
    #[track_caller]
    pub fn after(mut self, groups: &str) -> Cell {
        for group in groups.split(';').filter(|group| !group.trim().is_empty()) {
            assert_eq!(self.run(group), "ok", "{group}");
        }
        self
    }

    /// Operations between commas, such as `preempt low high, place high n1`.
    #[track_caller]
    pub fn group(&self, operations: &str) -> Group {
        let running = |ready| json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
        operations.split(',').fold(Group::new(), |group, operation| {
            let words: Vec<&str> = operation.split_whitespace().collect();
            let (subject, other) = (self.uid(words[1]), || self.uid(words[2]));
            match words[0] {
                "place" => group.place(subject, other()),
                "preempt" => group.preempt(subject, other()),
                "hold" => {
                    let seconds = words.get(3).map_or(60, |seconds| seconds.parse().unwrap());
                    group.hold(subject, other(), Duration::from_secs(seconds))
                }
                "reserve" => {
                    let [term, lead] = [3, 4].map(|word| Duration::from_secs(words[word].parse().unwrap()));
                    group.hold_from(subject, other(), term, self.now + lead, self.now + lead)
                }
                "keep" => group.hold_for_successor(subject, other()),
                "release" => group.release(subject),
                "rebalance" => group.evict(subject, StopReason::Rebalanced),
                "drain" => group.evict(subject, StopReason::Drained),
                "lose" => group.evict(subject, StopReason::Lost),
                "delete" => group.delete(subject),
                "force" => group.force_delete(subject),
                "ready" => group.set_status(subject, running("True")),
                "unready" => group.set_status(subject, running("False")),
                "succeed" => group.set_status(subject, phase("Succeeded")),
                "fail" => group.set_status(subject, phase("Failed")),
                "label" => {
                    let (mut draft, (key, value)) =
                        (Draft::from(self.object(words[1])), words[2].split_once('=').unwrap());
                    draft.labels = draft.labels.with(key, value);
                    group.update(subject, draft)
                }
                verb => panic!("{verb} is not an operation"),
            }
        })
    }

    /// Moves the clock on by this many seconds, and lets the store end the holds that are over.
    pub fn wait(&mut self, seconds: u64) {
        let store = Author::new(Role::Store, "store");
        for step in [0, seconds] {
            self.now = self.now + Duration::from_secs(step);
            self.state.set_time(self.now);
            let ended = self.hold_timers.end_holds(&self.state, self.now);
            self.transact(&store, ended);
        }
    }

    /// Creates the object, or updates it.
    #[track_caller]
    pub fn put(&mut self, draft: Draft) {
        match self.state.get(&draft.key) {
            Some(object) => self.must(Group::new().update(object.uid(), draft)),
            None => self.must(Group::new().create(draft)),
        }
    }

    /// The nodes that a waiting pod fits.
    #[track_caller]
    pub fn open_to(&self, pod: &str) -> String {
        let pod = self.state.pod(self.uid(pod)).unwrap();
        let open = self.state.nodes().iter().filter(|node| self.state.fits(pod.class(), node));
        open.map(|node| node.name().as_str()).collect::<Vec<_>>().join(" ")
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
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        self.state.get(&if name.starts_with('n') { Key::node(name) } else { Key::pod(namespace, name) })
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
