//! The limits on selectors, and on the work of one transaction. Work is counted, never timed.

use std::time::Duration;

use omega_cell::limits::{MAX_BROAD_SELECTORS, MAX_SELECTORS, MAX_TAINTS};
use omega_cell::{Choice, Draft, Group, Revision, StopReason, Transaction, Uid};
use serde_json::{Value, json};

use crate::fixture::{Cell, admin, apart, pod_group, setting, term, with_spec};
use crate::shorthand::{node, pod};

fn with_terms(name: &str, terms: impl Iterator<Item = Value>) -> Draft {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(terms.map(term))});
    with_spec(pod(name), &json!({"affinity": {"podAntiAffinity": required}}))
}

#[test]
fn lists_that_are_tried_against_each_other_are_short() {
    let taints = |count| json!(vec![json!({"key": "x", "effect": "NoSchedule"}); count]);
    for (excess, expected) in [(0, "ok"), (1, "invalid")] {
        for draft in [
            with_terms("a", (0..64 + excess).map(|_| json!({}))),
            with_spec(pod("a"), &json!({"tolerations": taints(MAX_TAINTS + excess)})),
            with_spec(node("n1"), &json!({"taints": taints(MAX_TAINTS + excess)})),
        ] {
            assert_eq!(Cell::default().commit(Group::new().create(draft)), expected);
        }
    }
}

#[test]
fn a_cell_has_only_so_many_distinct_selectors() {
    const PER_POD: usize = 50;
    for (operator, limit) in [("NotIn", MAX_BROAD_SELECTORS), ("In", MAX_SELECTORS)] {
        let selector = |number: usize| {
            let test = json!({"key": "app", "operator": operator, "values": [number.to_string()]});
            json!({"labelSelector": {"matchExpressions": [test]}})
        };
        let mut cell = Cell::of("plain");
        for start in (0..limit).step_by(PER_POD) {
            cell.create(with_terms(&format!("p{start}"), (start..start + PER_POD).map(selector)));
        }
        let one_more = |name| with_terms(name, [selector(limit)].into_iter());
        assert_eq!(cell.commit(Group::new().create(one_more("a"))), "invalid", "{operator}");
        assert_eq!(cell.commit(Group::new().update(cell.uid("plain"), one_more("plain"))), "invalid", "{operator}");
        cell.create(with_terms("shares", [selector(0)].into_iter()));
        cell.must(cell.group("delete p50").create(one_more("a")));
    }
}

const CROWD: usize = 400;

/// As many pods as [`CROWD`], in one gang and under one budget.
fn crowd(settings: &str) -> (Cell, Vec<Uid>) {
    let mut cell = Cell::of("n1 cpu=1000 pods=1000");
    cell.put(pod_group("g", 1));
    cell.put(setting("PodDisruptionBudget", "web", json!({"selector": {}, "maxUnavailable": "100%"})));
    let pods =
        (0..CROWD).map(|it| cell.create(pod(&format!("p{it} @app=web @own={it} cpu=1 gang=g {settings}")))).collect();
    (cell, pods)
}

/// How many of the groups are judged, if each may take 50 looks on average.
fn judged(cell: &mut Cell, groups: impl Iterator<Item = Group>) -> usize {
    let transaction = Transaction::new(Revision(0), groups.collect());
    let record = cell.state.apply_within(
        50 * transaction.groups.len(),
        omega_cell::Space::UNLIMITED,
        &transaction,
        &admin(),
        cell.now,
    );
    let is_cut = |it: &&omega_cell::Outcome| it.refusal().is_some_and(|it| it.message().contains("send it in parts"));
    let judged = record.outcomes.iter().take_while(|it| !is_cut(it)).count();
    assert!(record.outcomes[judged..].iter().all(|it| is_cut(&it)));
    judged
}

#[test]
fn ordinary_work_costs_the_same_however_many_pods_there_are() {
    let (mut cell, pods) = crowd("node=n1");
    cell.must(cell.group(&Vec::from_iter((0..CROWD).map(|it| format!("ready p{it}"))).join(",")));
    let own = |it: usize| json!({"matchLabels": {"app": "web", "own": it.to_string()}});
    let loner = |it| with_spec(pod(&format!("loner{it}")), &apart(json!({"labelSelector": own(it)})));
    let budget = |it| setting("PodDisruptionBudget", &format!("b{it}"), json!({"selector": own(it)}));
    assert_eq!(judged(&mut cell, (0..CROWD).map(|it| Group::new().create(loner(it)))), CROWD);
    assert_eq!(judged(&mut cell, (0..CROWD).map(|it| Group::new().create(budget(it)))), CROWD);
    assert_eq!(judged(&mut cell, pods.iter().map(|pod| Group::new().evict(*pod, StopReason::Drained))), CROWD);
    assert!(pods.iter().all(|pod| cell.state.object(*pod).unwrap().stop().is_some()));
}

#[test]
fn a_transaction_whose_operations_each_go_through_a_crowd_is_cut_short() {
    type Costly = fn(&Cell, usize) -> Group;
    let cases: [(&str, Costly); 6] = [
        ("refusals that seek a winner", |cell, _| cell.placing("large", "n1")),
        ("the coarse test", |cell, _| {
            let choice = Choice::new(cell.uid("n1")).if_untouched_since(Revision(0));
            Group::new().place(cell.uid("small"), choice).place(cell.uid("small"), cell.uid("n1"))
        }),
        ("edits of a node", |cell, it| cell.group(&format!("label n1 rack={it}"))),
        ("new terms", |_, it| {
            Group::new().create(with_spec(pod(&format!("q{it}")), &apart(json!({"topologyKey": format!("k{it}")}))))
        }),
        ("new budgets", |_, it| {
            Group::new().create(setting("PodDisruptionBudget", &format!("b{it}"), json!({"selector": {}})))
        }),
        ("a large object", |cell, _| Group::new().set_status(cell.uid("n2"), json!({}))),
    ];
    let (mut crowded, _) = crowd("node=n1");
    crowded.create(pod("large cpu=1000"));
    crowded.create(pod("small"));
    crowded.create(with_spec(node("n2"), &json!({"padding": "x".repeat(10_000)})));
    for (case, costly) in cases {
        let mut cell = Cell { state: crowded.state.clone(), ..Cell::default() };
        assert!((1..20).contains(&judged(&mut cell, (0..100).map(|it| costly(&crowded, it)))), "{case}");
        assert_eq!(cell.run("place small n2"), "ok", "the next transaction after {case}");
    }

    let (mut cell, pods) = crowd("");
    let node = cell.uid("n1");
    assert!(judged(&mut cell, pods.iter().map(|pod| Group::new().hold(*pod, node, Duration::ZERO))) < CROWD);
}

#[test]
fn one_costly_operation_does_not_keep_its_group_from_committing() {
    let (mut cell, _) = crowd("node=n1");
    let replica = |it| with_spec(pod(&format!("q{it}")), &apart(json!({})));
    let group = (0..3).fold(Group::new(), |group, it| group.create(replica(it)));
    assert_eq!(judged(&mut cell, [group].into_iter()), 1);
    assert!(cell.find("q2").is_some());
}
