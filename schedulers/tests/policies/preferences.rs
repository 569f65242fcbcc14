//! What pods prefer, and what an author's own score does.

use omega_client::testing::TestCell;
use omega_client::{CellState, Node, Plan, Pod, Scheduler, policy};
use serde_json::{Value, json};

use crate::fixture::*;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn likes_disks(disks: &[(&str, u32)]) -> Value {
    let term = |(disk, weight): &(&str, u32)| json!({"weight": weight, "preference": {"matchExpressions": [{"key": "disk", "operator": "In", "values": [disk]}]}});
    json!({"affinity": {"nodeAffinity": {PREFERRED: Vec::from_iter(disks.iter().map(term))}}})
}

fn towards(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"affinity": {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}})
}

fn evenly(key: &str) -> Value {
    let selector = json!({"matchLabels": {"app": "web"}});
    json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}]})
}

fn tolerates_for_a_time(mut spec: Value) -> Value {
    spec["tolerations"] =
        json!([{"key": "repair", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}]);
    spec
}

#[test]
fn both_find_the_one_node_that_fits_in_a_large_cell() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(300, "cpu=4"), (1, "cpu=4 @disk=ssd"), (299, "cpu=4")]);
        cell.add_pod(&format!("a cpu=1 ?disk=ssd scheduler={scheduler}")).settle();
        assert_eq!(cell.node_of("a"), Some("n300"), "{scheduler}");
    }
}

#[test]
fn a_stated_preference_beats_spreading_and_packing() {
    let (tainted, expiring, hdd) = ("taint=spot:PreferNoSchedule", "taint=repair:NoExecute", "@disk=hdd");
    // The one special node has room for four of the six replicas.
    for (case, others, special, spec, expected) in [
        ("node affinity", "", "@disk=ssd", likes_disks(&[("ssd", 1)]), 4),
        ("the heavier term", hdd, "@disk=ssd", likes_disks(&[("hdd", 10), ("ssd", 20)]), 4),
        ("pod affinity", "", "", towards("podAffinity", "cache", HOST), 4),
        ("pod anti-affinity", "", "", towards("podAntiAffinity", "cache", HOST), 0),
        ("anti-affinity to itself", "@rack=a", "@rack=b", towards("podAntiAffinity", "web", "rack"), 3),
        ("a spread", "@rack=a", "@rack=b", evenly("rack"), 3),
        ("a spread shuns nodes without its label", "", "@rack=b", evenly("rack"), 4),
        ("a soft taint", "", tainted, json!({}), 0),
        ("soft taints on all the others", tainted, "", json!({}), 4),
        ("a taint that is tolerated for a time", "", expiring, tolerates_for_a_time(json!({})), 0),
        ("such taints on all the others", expiring, "", tolerates_for_a_time(json!({})), 4),
        ("a soft taint is the lesser evil", expiring, tainted, tolerates_for_a_time(json!({})), 4),
        (
            "such a taint on the preferred node",
            "",
            "taint=repair:NoExecute @disk=ssd",
            tolerates_for_a_time(likes_disks(&[("ssd", 100)])),
            0,
        ),
        (
            "a tolerated soft taint",
            "taint=old:PreferNoSchedule",
            tainted,
            json!({"tolerations": [{"key": "spot", "operator": "Exists"}]}),
            4,
        ),
    ] {
        for (scheduler, count) in BOTH.into_iter().flat_map(|it| [(it, 5), (it, 1000)]) {
            let mut cell = cell_of(0, &[(1, &format!("cpu=4 {special}")), (count, &format!("cpu=4 {others}"))]);
            if !special.contains("NoExecute") {
                cell.add_pod("cache @app=cache node=n0");
            }
            add_replicas_with(&mut cell, "web", 6, &format!("cpu=1 scheduler={scheduler}"), &spec);
            let found = (waiting(cell.settle()), placed_on(&cell, "web", HOST, "n0"));
            assert_eq!(found, (0, expected), "{case}, {scheduler}, {count} nodes");
        }
    }
}

#[test]
fn rare_preferred_nodes_are_found_among_five_thousand() {
    let mut cell = cell_of(0, &[(2500, "cpu=4"), (3, "cpu=4 @disk=ssd"), (2497, "cpu=4")]);
    for scheduler in BOTH.into_iter().rev() {
        let settings = format!("cpu=1 scheduler={scheduler}");
        add_replicas_with(&mut cell, scheduler, 6, &settings, &likes_disks(&[("ssd", 1)]));
        assert_eq!(placed_on(cell.settle(), scheduler, "disk", "ssd"), 6, "{scheduler}");
    }
    assert_eq!(spread(&cell, "service", HOST), [2; 3]);
}

#[test]
fn every_preferred_node_is_filled_before_another_is_used() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(700, "cpu=1"), (400, "cpu=1 @disk=ssd")]);
        add_replicas_with(&mut cell, "web", 410, &format!("cpu=1 scheduler={scheduler}"), &likes_disks(&[("ssd", 1)]));
        assert_eq!((waiting(cell.settle()), placed_on(&cell, "web", "disk", "ssd")), (0, 400), "{scheduler}");
    }
}

/// Each gives the settings of a node that the pod would rather not have, those of one that it would, and its spec.
fn wishes() -> [(&'static str, &'static str, Value); 3] {
    [
        ("", "@disk=ssd", likes_disks(&[("ssd", 1)])),
        ("taint=spot:PreferNoSchedule", "", json!({})),
        ("taint=repair:NoExecute", "", tolerates_for_a_time(json!({}))),
    ]
}

/// Puts a pod on a node whatever its taints.
fn add_resident(cell: &mut TestCell, name: &str, settings: &str) {
    add_replicas_with(cell, name, 1, settings, &json!({"tolerations": [{"operator": "Exists"}]}));
}

#[test]
fn a_pod_preempts_on_the_node_that_it_prefers() {
    for (scheduler, (worse, better, spec)) in BOTH.into_iter().flat_map(|it| wishes().map(|wish| (it, wish))) {
        let mut cell = cell_of(0, &[(50, &format!("cpu=2 {worse}")), (1, &format!("cpu=2 {better}"))]);
        (0..50).for_each(|index| add_resident(&mut cell, "low", &format!("cpu=2 node=n{index}")));
        (0..2).for_each(|_| add_resident(&mut cell, "low", "cpu=1 node=n50"));
        add_replicas_with(&mut cell, "web", 1, &format!("cpu=2 priority=9 scheduler={scheduler}"), &spec);
        assert_eq!(placed_on(cell.settle(), "web", HOST, "n50"), 1, "{scheduler}, {spec}");
    }
}

#[test]
fn only_a_clean_node_is_worth_a_victim_of_a_higher_priority() {
    for ((worse, better, spec), expected) in wishes().into_iter().zip(["n0", "n0", "n1"]) {
        let mut cell = cell_of(0, &[(1, &format!("cpu=1 {worse}")), (1, &format!("cpu=1 {better}"))]);
        add_resident(&mut cell, "low", "cpu=1 node=n0");
        add_resident(&mut cell, "middle", "cpu=1 priority=5 node=n1");
        add_replicas_with(&mut cell, "web", 1, "cpu=1 priority=9", &spec);
        assert_eq!(placed_on(cell.settle(), "web", HOST, expected), 1, "{spec}");
    }
}

#[test]
fn a_pod_evicts_the_neighbour_that_it_shuns_and_spares_the_one_that_it_seeks() {
    for (spec, victim) in [
        (json!({}), "newer"),
        (towards("podAntiAffinity", "older", HOST), "older"),
        (towards("podAffinity", "newer", HOST), "older"),
    ] {
        let mut cell = cell_of(0, &[(1, "cpu=2")]);
        cell.add_pod("older cpu=1 @app=older node=n0").add_pod("newer cpu=1 @app=newer node=n0");
        add_replicas_with(&mut cell, "web", 1, "cpu=1 priority=9", &spec);
        assert!(cell.settle().pod(victim).stop().is_some() && waiting(&cell) == 0, "{spec}");
    }
}

#[test]
fn a_gang_that_preempts_keeps_its_soft_spread() {
    for seed in 0..SEEDS {
        let mut cell = cell_of(seed, &[(12, "cpu=1 zone=a"), (3, "cpu=1 zone=b")]);
        (0..15).for_each(|index| add_resident(&mut cell, "low", &format!("cpu=1 node=n{index}")));
        add_gang(&mut cell, "g", 6);
        add_replicas_with(&mut cell, "web", 6, "cpu=1 priority=9 gang=g scheduler=batch", &evenly(ZONE));
        assert_eq!(spread(cell.settle(), "web", ZONE), [3, 3]);
    }
}

#[test]
fn a_pod_holds_room_on_the_node_that_it_prefers() {
    for (worse, better, spec) in wishes() {
        let mut cell = cell_of(0, &[(1, &format!("cpu=2 {worse}")), (1, &format!("cpu=2 {better}"))]);
        for (name, node) in [("first", "n0"), ("rest", "n0"), ("rest", "n1"), ("rest", "n1")] {
            add_resident(&mut cell, name, &format!("cpu=1 duration=1m node={node}"));
        }
        add_replicas_with(&mut cell, "web", 1, "cpu=2", &spec);
        finish(cell.advance(std::time::Duration::from_secs(10)), "first");
        let held = replicas(cell.settle(), "web")[0].held_node();
        assert_eq!(held, Some(cell.object("Node", "n1").uid()), "{spec}");
    }
}

#[test]
fn a_gang_that_only_first_fit_can_place_still_avoids_taints() {
    for (worse, better, spec) in wishes() {
        let mut cell = TestCell::new();
        cell.add_node(&format!("n0 cpu=4 {worse}")).add_node(&format!("n1 cpu=4 {better}"));
        add_gang(&mut cell, "g", 2);
        for cpu in [1, 2] {
            add_replicas_with(&mut cell, "web", 1, &format!("cpu={cpu} gang=g scheduler=mine"), &spec);
        }
        assert!(cell.round("mine", |plan| policy::admit(plan, &plan.ready(), |_, _| None)).is_ok());
        assert_eq!(placed_on(&cell, "web", HOST, "n1"), 2, "{spec}");
    }
}

#[test]
fn a_pod_that_loses_a_race_does_not_fall_back_on_a_node_that_it_likes_less() {
    for (scheduler, (worse, better, spec)) in BOTH.into_iter().flat_map(|it| wishes().map(|wish| (it, wish))) {
        let mut cell = TestCell::new();
        let stale = cell.add_scheduler("mine", Scored(scheduler, policy::Mix::default(), |_, _, _| 0.0));
        cell.add_node(&format!("n0 cpu=1 {worse}")).add_node(&format!("n1 cpu=1 {better}"));
        add_replicas_with(&mut cell, "web", 1, "cpu=1 scheduler=mine", &spec);
        cell.hold_back(stale, true);
        cell.add_pod("rival cpu=1 node=n1").add_node(&format!("n2 cpu=1 {better}")).settle().hold_back(stale, false);
        assert_eq!(placed_on(cell.settle(), "web", HOST, "n2"), 1, "{scheduler}, {spec}");
    }
}

/// One of the two policies, with a score.
struct Scored(&'static str, policy::Mix, fn(&CellState, &Pod, &Node) -> f64);

impl Scheduler for Scored {
    fn schedule(&mut self, plan: &mut Plan) {
        if self.0 == "batch" { policy::batch(plan, &mut self.1, self.2) } else { policy::service(plan, self.2) }
    }
}

#[test]
fn an_authors_score_ranks_between_preferences_and_the_built_in_order() {
    let roomy: fn(&CellState, &Pod, &Node) -> f64 = |_, _, node| node.free().cpu as f64;
    for (case, score, spec, expected) in [
        ("it decides, and is asked again", roomy, json!({}), [0, 1, 3]),
        ("a preference comes first", roomy, likes_disks(&[("ssd", 1)]), [4, 0, 0]),
        (
            "not a number ranks last",
            |_, _, node| if node.name() == "n1" { -1.0 } else { f64::NAN },
            json!({}),
            [0, 4, 0],
        ),
    ] {
        for scheduler in BOTH {
            let mut cell = TestCell::new();
            cell.add_scheduler("mine", Scored(scheduler, policy::Mix::default(), score));
            cell.add_node("n0 cpu=4 @disk=ssd").add_node("n1 cpu=7500m").add_node("n2 cpu=9");
            add_replicas_with(&mut cell, "web", 4, "cpu=1 scheduler=mine", &spec);
            cell.settle();
            assert_eq!(["n0", "n1", "n2"].map(|it| placed_on(&cell, "web", HOST, it)), expected, "{case}, {scheduler}");
        }
    }
}

#[test]
fn placements_carry_their_scores() {
    for (settings, spec, expected) in [
        ("scheduler=service", json!({}), "load=0.25 node-replicas=0 zone-replicas=0"),
        ("scheduler=service", likes_disks(&[("ssd", 7)]), "load=0.25 node-replicas=0 preference=7 zone-replicas=0"),
        ("scheduler=batch nvidia.com/gpu=1", json!({}), "node-pods=0 slack=0.75 stranded-gpus=-0.095"),
    ] {
        let mut cell = cell_of(0, &[(2, "cpu=4 nvidia.com/gpu=2 @disk=ssd")]);
        add_replicas_with(&mut cell, "web", 1, &format!("cpu=1 {settings}"), &spec);
        let journal = cell.settle().journal();
        let steps = journal.iter().flat_map(|entry| entry.groups()).flat_map(|group| group.steps());
        let scores: Vec<String> =
            steps.flat_map(|step| step.scores()).map(|(name, it)| format!("{name}={it}")).collect();
        assert_eq!(scores.join(" "), expected);
    }
}
