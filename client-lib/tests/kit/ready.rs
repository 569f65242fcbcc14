//! The ready check passes sound schedulers, and catches each kind of flaw.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use omega_client::testing::{Flaw, ReadyCheck};
use omega_client::{Node, Object, Plan, Pod, Uid};

use crate::{Policy, first_fit, place_first, preempting};

type Decide = fn(&mut Plan);

fn check(decide: Decide) -> ReadyCheck<'static> {
    ReadyCheck::new("mine", move || Policy(decide))
}

fn choosing(plan: &mut Plan, choose: fn(&Plan, Vec<Uid>) -> Uid) {
    for pod in plan.ready() {
        let nodes: Vec<Uid> = plan.feasible(&pod).map(Node::id).collect();
        if !nodes.is_empty() {
            plan.place(&pod, choose(plan, nodes)).unwrap();
        }
    }
}

fn only(plan: &mut Plan, is_wanted: fn(&Plan, &Pod) -> bool) {
    plan.ready().iter().for_each(|pod| _ = is_wanted(plan, pod) && place_first(plan, pod));
}

fn tries_every_node(plan: &mut Plan) {
    let nodes: Vec<Uid> = plan.cell().nodes().iter().map(Node::id).collect();
    plan.ready().iter().for_each(|pod| _ = nodes.iter().any(|node| plan.place(pod, *node).is_ok()));
}

fn polls(plan: &mut Plan) {
    first_fit(plan);
    plan.wake_at(plan.now());
}

fn insists_on_the_first_node(plan: &mut Plan) {
    let Some(node) = plan.cell().nodes().first().map(Node::id) else { return };
    plan.ready().iter().for_each(|pod| drop(plan.place(pod, node)));
}

fn reclaim_one(plan: &mut Plan, older_than: Duration) {
    let pods: Vec<Object> = plan.cell().list("Pod").into_iter().cloned().collect();
    let now = plan.now();
    _ = pods.iter().any(|pod| now.since(pod.created().time()) >= older_than && plan.reclaim(pod).is_ok());
}

fn evicts_at_once(plan: &mut Plan) {
    reclaim_one(plan, Duration::ZERO);
    first_fit(plan);
    plan.wake_on_change();
}

fn evicts_every_minute(plan: &mut Plan) {
    reclaim_one(plan, Duration::from_secs(60));
    first_fit(plan);
    plan.wake_at(plan.now() + Duration::from_secs(60));
}

/// It forgets taints, selectors, ports and the rest.
fn looks_only_at_room(plan: &mut Plan) {
    for pod in plan.ready() {
        if let Some(node) = plan.cell().nodes().iter().find(|node| pod.requests().fits_in(node.free())) {
            plan.place(&pod, node.id()).expect("it has room");
        }
    }
}

fn by_the_wall_clock(_: &Plan, nodes: Vec<Uid>) -> Uid {
    nodes[SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as usize % nodes.len()]
}

#[test]
fn sound_schedulers_pass() {
    let cases: [(&str, Decide); 6] = [
        ("first fit", first_fit),
        ("preempting", preempting),
        ("the plan's chance", |plan| choosing(plan, |plan, nodes| nodes[plan.random(nodes.len())])),
        ("trial and error", tries_every_node),
        ("polling", polls),
        ("patient", |plan| only(plan, |plan, pod| plan.now().since(pod.created().time()).as_secs() >= 600)),
    ];
    for (case, decide) in cases {
        check(decide).seeds(0..8).run().unwrap_or_else(|finding| panic!("{case}: {finding}"));
    }
}

#[test]
fn each_flaw_is_caught_and_explained() {
    let cases: [(Decide, Flaw, &str); 10] = [
        (|plan| only(plan, |_, pod| pod.template().gpu().is_none()), Flaw::Starvation, "nvidia.com/gpu"),
        (|plan| only(plan, |_, pod| pod.class().gang().is_none()), Flaw::Starvation, "enough of its gang fit"),
        (|plan| only(plan, |plan, pod| plan.lost_races(pod) == 0), Flaw::Starvation, "waits, but fits on"),
        (insists_on_the_first_node, Flaw::Livelock, "choices that the rules refuse"),
        (evicts_at_once, Flaw::Livelock, "still busy"),
        (evicts_every_minute, Flaw::Livelock, "as time passes"),
        (
            |plan| choosing(plan, |_, nodes| HashSet::<Uid>::from_iter(nodes).into_iter().next().unwrap()),
            Flaw::NonDeterminism,
            "in the other: mine: place",
        ),
        (|plan| choosing(plan, by_the_wall_clock), Flaw::NonDeterminism, "parted ways"),
        (|plan| choosing(plan, |_, nodes| nodes[fastrand::usize(..nodes.len())]), Flaw::NonDeterminism, "parted ways"),
        (looks_only_at_room, Flaw::Panic, "it has room"),
    ];
    for (row, (decide, flaw, words)) in cases.into_iter().enumerate() {
        let Err(finding) = check(decide).run() else { panic!("row {row} passed") };
        let (report, rerun) = (finding.to_string(), format!(".seeds([{}])", finding.seed()));
        assert!(finding.flaw() == flaw && report.contains(words) && report.contains(&rerun), "row {row}: {report}");
        if flaw != Flaw::NonDeterminism {
            assert_eq!(check(decide).seeds([finding.seed()]).run().unwrap_err().story(), finding.story(), "row {row}");
        }
    }
}

#[test]
fn allowing_pods_to_wait_excuses_nothing_else() {
    check(|_| {}).seeds(0..4).allow_waiting().assert_passes();
    assert_eq!(check(insists_on_the_first_node).allow_waiting().run().unwrap_err().flaw(), Flaw::Livelock);
}

#[test]
fn a_prepared_pod_is_checked_too() {
    let picky = check(|plan| only(plan, |_, pod| pod.labels().get("odd").is_none()));
    let finding = picky.prepare(|cell| _ = cell.add_pod("odd @odd=yes")).run().unwrap_err();
    assert!(finding.to_string().contains("pod/odd waits"), "{finding}");
}

#[test]
fn every_rule_and_races_bite_in_the_default_cells() {
    let met = Arc::new(Mutex::new(BTreeSet::new()));
    let observer = || {
        let met = met.clone();
        Policy(move |plan: &mut Plan| {
            let (cell, mut met) = (plan.cell(), met.lock().unwrap());
            for pod in plan.ready() {
                let misfits = cell.nodes().iter().flat_map(|node| cell.misfits(pod.class(), node));
                met.extend(misfits.map(|misfit| misfit.rule().as_str()));
                met.extend(cell.outranks_any(&pod).then_some("priority"));
                met.extend((plan.lost_races(&pod) > 0).then_some("race"));
            }
            first_fit(plan);
        })
    };
    ReadyCheck::new("mine", observer).assert_passes();
    let expected = ["affinity", "capacity", "gang", "node", "port", "priority", "race", "selector"];
    assert_eq!(*met.lock().unwrap(), BTreeSet::from(expected));
}
