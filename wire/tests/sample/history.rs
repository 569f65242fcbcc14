//! The life of a small cell, with every kind that Omega reads and every operation. Fuzzers start from it, and so does a
//! new committed data folder.

use std::time::Duration;

use omega_cell::{
    Author, CellState, Choice, Draft, GANG_LABEL, Group, Key, OtherOwner, Owner, Role, Round, StopReason, Timestamp,
    Transaction, Uid, is_namespaced, node_lease, scheduler_lease,
};
use serde_json::{Value, json};

/// 2026-01-01.
const START: Timestamp = Timestamp(1_767_225_600_000);

pub struct Step {
    pub before: CellState,
    pub author: Author,
    pub transaction: Transaction,
    pub time: Timestamp,
}

#[derive(Default)]
struct History {
    cell: CellState,
    steps: Vec<Step>,
}

impl History {
    /// `outcomes` has a word for each group: `ok`, or the rule that refuses it.
    #[track_caller]
    fn commit<const N: usize>(&mut self, role: Role, outcomes: &str, groups: [Group; N]) {
        let (before, time) = (self.cell.clone(), START + Duration::from_secs(self.steps.len() as u64));
        let (author, mut transaction) =
            (Author::new(role, "service"), Transaction::new(before.revision(), groups.into()));
        transaction.round = (role == Role::Scheduler).then(|| Round::new(7, time, Duration::from_micros(250)));
        let record = self.cell.apply(&transaction, &author, time);
        let words = record.outcomes.iter().map(|outcome| outcome.refusal().map_or("ok", |it| it.rule().as_str()));
        assert_eq!(Vec::from_iter(words).join(" "), outcomes, "{record:?}");
        self.steps.push(Step { before, author, transaction, time });
    }

    #[track_caller]
    fn create<const N: usize>(&mut self, drafts: [Draft; N]) {
        self.commit(Role::Admin, "ok", [drafts.into_iter().fold(Group::new(), Group::create)]);
    }

    fn uid(&self, kind: &str, name: &str) -> Uid {
        self.cell.get(&key(kind, name)).expect(name).uid()
    }
}

fn key(kind: &str, name: &str) -> Key {
    Key::new(kind, if is_namespaced(kind) { "default" } else { "" }, name)
}

fn object(kind: &str, name: &str, spec: Value) -> Draft {
    Draft::new(key(kind, name), json!({"spec": spec}))
}

fn node(name: &str, spec: Value) -> Draft {
    let mut draft = object("Node", name, spec);
    draft.labels = [("zone", name)].into_iter().collect();
    draft.annotations = draft.annotations.with("omega/fake", "true");
    draft.status = json!({"allocatable": {"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": "2"}}).into();
    draft
}

fn pod(name: &str, label: (&str, &str), requests: Value, mut spec: Value) -> Draft {
    spec["containers"] = json!([{"name": "main", "image": "idle", "resources": {"requests": requests}}]);
    let mut draft = object("Pod", name, spec);
    draft.labels = [label].into_iter().collect();
    draft
}

fn settings(history: &mut History) {
    let web = json!({"matchLabels": {"app": "web"}});
    history.create([
        object("Namespace", "default", json!({})),
        object("CellConfig", "default", json!({"productionPriority": 5000})),
        Draft::new(key("PriorityClass", "high"), json!({"value": 100})),
        object("Scheduler", "batch", json!({"paused": true})),
    ]);
    history.create([
        object("ResourceQuota", "all", json!({"hard": {"requests.nvidia.com/gpu": "64"}})),
        object("PodDisruptionBudget", "web", json!({"selector": web, "maxUnavailable": "100%"})),
        object("PodGroup", "pair", json!({"minMember": 2})),
    ]);
    let certificates = json!([{"fingerprint": "00".repeat(32), "expires": START.0 + 1000}]);
    let grant = json!({"role": "user", "namespaces": ["default"], "actsAs": ["ann"], "allowHost": false, "certificates": certificates});
    history.create([
        object("Credential", "ann", grant),
        Draft::new(key("Secret", "word"), json!({"data": {"word": "c2FtcGxl"}})),
        Draft::new(key("ConfigMap", "text"), json!({"data": {"greeting": "grüß dich"}})),
        object("Deployment", "web", json!({"replicas": 2, "selector": web})),
        object("Job", "once", json!({"completions": 1})),
    ]);
    history.create([
        node("n1", json!({})),
        node("n2", json!({"taints": [{"key": "slow", "effect": "PreferNoSchedule"}]})),
        Draft::new(node_lease("n1"), json!({"spec": {"leaseDurationSeconds": 40}})),
        Draft::new(scheduler_lease("service", "one"), json!({"spec": {"leaseDurationSeconds": 15}})),
    ]);
}

fn pods(history: &mut History) {
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]});
    let apart = json!({
        "affinity": {"podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector, "topologyKey": "zone"}],
        }},
        "topologySpreadConstraints":
            [{"labelSelector": selector, "topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        "tolerations": [{"key": "slow", "operator": "Exists"}],
    });
    let owner = Owner::new(history.uid("Deployment", "web"), "Deployment", "web");
    history.create(["web-1", "web-2"].map(|name| {
        let mut draft = pod(name, ("app", "web"), json!({"cpu": "2"}), apart.clone());
        draft.owner = Some(owner.clone());
        draft
    }));
    history.create(
        ["pair-1", "pair-2"].map(|name| pod(name, (GANG_LABEL, "pair"), json!({"nvidia.com/gpu": "1"}), json!({}))),
    );
    let mut counted = pod("once", ("app", "once"), json!({"memory": "1Gi"}), json!({"nodeSelector": {"zone": "n2"}}));
    (counted.must_be_counted, counted.node) = (true, Some("n2".into()));
    let mut large = pod("large", ("app", "large"), json!({"cpu": "4"}), json!({}));
    large.target = Some("n2".into());
    history.create([
        counted,
        large,
        pod("urgent", ("app", "urgent"), json!({"cpu": "3"}), json!({"priorityClassName": "high"})),
    ]);
}

/// Each step with the cell that it met. No group of the last three is refused.
pub fn history() -> Vec<Step> {
    let mut history = History::default();
    settings(&mut history);
    pods(&mut history);
    let [n1, n2] = ["n1", "n2"].map(|name| history.uid("Node", name));
    let [web_1, web_2, pair_1, pair_2, once, large, urgent] =
        ["web-1", "web-2", "pair-1", "pair-2", "once", "large", "urgent"].map(|name| history.uid("Pod", name));
    let (group, scheduler) = (Group::new, Role::Scheduler);

    let scored = Choice::new(n1).scores([("room", 0.5)]).if_untouched_since(history.cell.revision());
    history.commit(scheduler, "ok ok", [group().place(web_1, scored), group().place(web_2, Choice::new(n1).or([n2]))]);
    let whole = group().place(pair_1, Choice::new(n2).devices([1])).place(pair_2, n2);
    history.commit(scheduler, "gang ok capacity", [group().place(pair_1, n2), whole, group().place(large, n2)]);
    history.commit(scheduler, "ok", [group().hold(large, n2, Duration::from_secs(60))]);
    history.commit(scheduler, "ok ok", [group().release(large), group().hold(large, n2, Duration::from_secs(90))]);
    history.commit(Role::Agent, "ok", [group().set_status(web_1, json!({"phase": "Running"}))]);
    history.commit(scheduler, "ok", [group().preempt(web_1, urgent).place(urgent, n1)]);
    let text = history.uid("ConfigMap", "text");
    let edit = Draft::new(key("ConfigMap", "text"), json!({"data": {"greeting": "hello"}}));
    let edit = group().if_spec_unchanged(history.cell.object(text).expect("it was made")).update(text, edit);
    history.commit(Role::Admin, "ok version exists", [edit.clone(), edit, group().create(node("n1", json!({})))]);
    let mut short_lived = object("Note", "note-", json!({}));
    short_lived.generate_name = true;
    history.create([short_lived]);
    history.commit(Role::Admin, "ok", [group().delete(history.cell.counters().last_uid)]);
    let mut kept = object("Note.example.com", "kept", json!({}));
    kept.finalizers = Some(vec!["example.com/keep".into()]);
    kept.other_owners = Some(vec![OtherOwner::new(Owner::new(text, "ConfigMap", "text"), true)]);
    kept.owner = Some(Owner::new(history.uid("Job", "once"), "Job", "once"));
    history.commit(Role::Controller, "ok", [group().create(kept)]);
    history.commit(Role::Admin, "ok", [group().delete(history.cell.counters().last_uid)]);

    history.commit(Role::Agent, "ok", [group().set_status(once, json!({"phase": "Succeeded"}))]);
    history.commit(Role::Controller, "ok ok", [group().count(once), group().evict(web_2, StopReason::Drained)]);
    history.commit(Role::Admin, "ok", [group().delete_within(pair_1, Duration::from_secs(5))]);
    history.steps
}
