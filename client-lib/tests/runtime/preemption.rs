//! Whom a preemption evicts.

use std::time::Duration;

use omega_client::{Group, Plan, Rule, StopReason, policy};

use crate::{Policy, add_all, admitting, cell_with, first_fit, layout};

#[test]
fn evicts_the_lowest_and_fewest_and_only_if_that_helps() {
    let cases = [
        ("room is free elsewhere", "n1 cpu=2; n2 cpu=2; a cpu=2 node=n1; x cpu=2 priority=9", "a@n1 x@n2"),
        ("the same priority", "n1 cpu=2; a cpu=2 node=n1; x cpu=2", "a@n1 x"),
        ("never", "n1 cpu=2; a cpu=2 node=n1; x cpu=2 priority=9 preempt=never", "a@n1 x"),
        ("production", "n1 cpu=2; a cpu=2 priority=production node=n1; x cpu=2 priority=monitoring", "a@n1 x"),
        ("not enough", "n1 cpu=2; a cpu=1 node=n1; b cpu=1 priority=9 node=n1; x cpu=2 priority=9", "a@n1 b@n1 x"),
        (
            "the lower node",
            "n1 cpu=2; n2 cpu=2; a cpu=2 priority=2 node=n1; b cpu=2 priority=1 node=n2; x cpu=2 priority=9",
            "a@n1 -b x@n2",
        ),
        (
            "two low before one high",
            "n1 cpu=4; a cpu=2 priority=5 node=n1; b cpu=1 node=n1; c cpu=1 node=n1; x cpu=2 priority=9",
            "a@n1 -b -c x@n1",
        ),
        (
            "one before two",
            "n1 cpu=2; n2 cpu=2; a cpu=1 node=n1; b cpu=1 node=n1; c cpu=2 node=n2; x cpu=2 priority=9",
            "a@n1 b@n1 -c x@n2",
        ),
        (
            "the smallest that will do",
            "n1 cpu=7; a cpu=4 node=n1; b cpu=2 node=n1; c cpu=1 node=n1; x cpu=2 priority=9",
            "a@n1 -b c@n1 x@n1",
        ),
        (
            "a needless victim is spared",
            "n1 cpu=5; a cpu=1 node=n1; b cpu=4 priority=5 node=n1; x cpu=4 priority=9",
            "a@n1 -b x@n1",
        ),
        (
            "what is short",
            "n1 cpu=4 memory=4; a cpu=2 node=n1; b memory=3 priority=1 node=n1; x cpu=1 memory=2 priority=9",
            "a@n1 -b x@n1",
        ),
        ("a port", "n1 cpu=4; a cpu=1 node=n1; b port=80 node=n1; x port=80 priority=9", "a@n1 -b x@n1"),
        (
            "a device",
            "n1 x.io/gpu=2; a x.io/gpu=600m node=n1; b x.io/gpu=600m priority=1 node=n1; x x.io/gpu=800m priority=9",
            "-a b@n1 x@n1",
        ),
        ("anti-affinity", "n1 cpu=1 zone=z; n2 cpu=2 zone=z; a @app=a node=n1; x cpu=2 priority=9 apart=a", "-a x@n2"),
        (
            "not whom it must be near",
            "n1 cpu=3 zone=z; a cpu=1 @app=a node=n1; b cpu=2 node=n1; x cpu=1 priority=9 near=a",
            "a@n1 -b x@n1",
        ),
        ("the victim's anti-affinity", "n1 zone=z; a node=n1 apart=x; x @app=x priority=9", "-a x@n1"),
        ("a spread", "n1 zone=y; n2 zone=z taint=t; a @app=a node=n1; x @app=a priority=9 spread=a", "-a x@n1"),
        (
            "a budget",
            "n1 cpu=2; a cpu=1 @app=a node=n1; b cpu=1 priority=5 node=n1; budget a 1; x cpu=1 priority=9",
            "a@n1 -b x@n1",
        ),
        (
            "a budget for one",
            "n1 cpu=2; a cpu=1 @app=a node=n1; b cpu=1 @app=a node=n1; budget a 1; x cpu=2 priority=9",
            "a@n1 b@n1 x",
        ),
        ("a quota", "n1 cpu=2; a cpu=2 node=n1; quota 1; x cpu=2 priority=9", "a@n1 x"),
    ];
    for (case, objects, expected) in cases {
        let mut cell = cell_with(admitting, objects);
        assert_eq!((layout(cell.settle()).as_str(), cell.refusals().len()), (expected, 0), "{case}");
    }
}

#[test]
fn a_gang_is_taken_whole_or_keeps_its_minimum() {
    let members = "n1 cpu=1; n2 cpu=1; n3 cpu=1; a cpu=1 gang=g; b cpu=1 gang=g";
    for (case, more, expected) in [
        ("whole", "gang g 2; c cpu=1 priority=9", "-a -b"),
        ("one to spare", "gang g 1; c cpu=1 priority=9", "-a|-b"),
        ("a single pod instead", "gang g 2; c cpu=1", "-c"),
    ] {
        let mut cell = cell_with(admitting, &format!("{members}; {more}"));
        add_all(cell.settle(), "x cpu=1 priority=9");
        let layout = layout(cell.settle());
        let victims = layout.split(' ').filter(|word| word.starts_with('-')).collect::<Vec<_>>().join(" ");
        assert!(
            expected.split('|').any(|expected| expected == victims) && cell.node_of("x").is_some(),
            "{case}: {layout}"
        );
    }
}

#[test]
fn a_gang_evicts_only_if_all_of_it_then_fits() {
    let full = "n1 cpu=1; n2 cpu=1; a cpu=1 node=n1; gang g 2; x cpu=1 gang=g priority=5; y cpu=1 gang=g priority=5";
    let mut cell = cell_with(admitting, &format!("{full}; b cpu=1 priority=9 node=n2"));
    assert_eq!(layout(cell.settle()), "a@n1 x y b@n2");
    assert_eq!(layout(cell.finish("b").settle()), "-a x@n2 y@n1");
}

#[test]
fn nobody_slips_into_the_room_and_the_victim_says_for_whom_it_went() {
    let mut cell = cell_with(admitting, "n1 cpu=4; low cpu=4 node=n1; high cpu=4 priority=100");
    cell.add_scheduler("rival", Policy(first_fit));
    (0..20).for_each(|index| _ = cell.add_pod(&format!("small-{index} cpu=1 scheduler=rival")));
    cell.advance(Duration::from_secs(60));

    assert_eq!(cell.state().pods_on(cell.state().nodes()[0].id()).count(), 2);
    let (stop, placement) =
        (cell.object("Pod", "low").stop().unwrap(), cell.object("Pod", "high").placement().unwrap());
    assert_eq!((stop.reason, stop.beneficiary.as_ref().unwrap().name.as_str()), (StopReason::Preempted, "high"));
    assert_eq!((&stop.stamp, stop.stamp.author().name.as_str(), stop.forced), (&placement.stamp, "service", false));
}

#[test]
fn two_schedulers_that_want_one_victim_evict_it_once() {
    let mut cell =
        cell_with(admitting, "n1 cpu=1; a cpu=1 node=n1; x cpu=1 priority=9; y cpu=1 priority=9 scheduler=rival");
    cell.add_scheduler("rival", Policy(admitting));
    assert_eq!(layout(cell.settle()), "-a x@n1 y");
    assert_eq!(cell.refusals().iter().map(|refusal| refusal.rule()).collect::<Vec<_>>(), [Rule::Bound]);
}

#[test]
fn a_budget_that_eases_wakes_the_preemptor() {
    let mut cell = cell_with(
        admitting,
        "n1 cpu=2; n2 cpu=1; a cpu=2 @app=a node=n1; b cpu=1 @app=a; budget a 1; x cpu=2 priority=9",
    );
    assert_eq!(layout(cell.settle()), "a@n1 b@n2 x");
    cell.commit(Group::new().set_status(cell.object("Pod", "b").uid(), crate::running())).unwrap();
    assert_eq!(layout(cell.settle()), "-a b@n2 x@n1");
}

#[test]
fn an_eviction_by_hand_needs_its_beneficiary_in_the_same_group() {
    let by_hand = |plan: &mut Plan| {
        let (pod, node) = (plan.ready().remove(0), plan.cell().nodes()[0].id());
        let victim = plan.cell().pods_on(node).next().unwrap().clone();
        assert_eq!(plan.evict(&victim, &pod).unwrap_err().rule(), Rule::Priority);
        assert_eq!(plan.group(|plan| plan.evict(&victim, &pod)).unwrap_err().rule(), Rule::Priority);
        plan.group(|plan| plan.evict(&victim, &pod).and_then(|()| plan.place(&pod, node))).unwrap();
    };
    assert_eq!(layout(cell_with(by_hand, "n1 cpu=1; a cpu=1 node=n1; x cpu=1 priority=9").settle()), "-a x@n1");
}

#[test]
fn a_budget_that_counts_its_evictions_is_not_taken_for_a_victim() {
    let mut cell = cell_with(admitting, "n1 cpu=2; a cpu=1 @app=web node=n1; b cpu=1 @app=web node=n1");
    cell.apply(
        "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, \
         spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}}",
    );
    cell.add_pod("high cpu=1 priority=9").add_pod("next cpu=1 priority=9");
    assert_eq!(layout(cell.settle()), "a@n1 -b high@n1 next");
}

#[test]
fn what_is_not_admitted_has_a_reason() {
    for (objects, expected) in [
        ("n1 cpu=2; x cpu=2", "ok"),
        ("n1 cpu=2; a cpu=2 node=n1; x cpu=2", "outranks-none"),
        ("n1 cpu=2; a cpu=2 node=n1; x cpu=3 priority=9", "no-victims"),
        ("n1 cpu=2; budget web 1; a cpu=2 @app=web node=n1; x cpu=2 priority=9", "budget"),
        ("n1 cpu=2; quota 1; x cpu=2", "barred"),
        ("n1 cpu=2; gang g 2; x cpu=1 gang=g", "too-few-members"),
        ("n1 cpu=2; gang g 2; x cpu=2 gang=g; y cpu=2 gang=g", "gang-does-not-fit"),
    ] {
        let mut cell = omega_client::testing::TestCell::new();
        add_all(&mut cell, objects);
        let outcome = cell.round("service", |plan| {
            policy::admit(plan, &plan.waiting(), |plan, pod| plan.feasible(pod).next().map(|it| it.id().into()))
        });
        assert_eq!(outcome.map_or_else(|why_not| why_not.as_str(), |()| "ok"), expected, "{objects}");
    }
}

#[test]
fn a_policy_gets_the_pods_that_its_caller_has_only_looked_at_or_tried() {
    let policies: [fn(&mut Plan); 3] = [
        admitting,
        |plan| policy::service(plan, |_, _, _| 0.0),
        |plan| policy::batch(plan, &mut policy::Mix::default(), |_, _, _| 0.0),
    ];
    for decide in policies {
        let mut cell = omega_client::testing::TestCell::new();
        add_all(&mut cell, "n1 cpu=4; gang g 2; a cpu=1; b cpu=1; c cpu=1 gang=g; d cpu=1 gang=g");
        cell.round("service", move |plan| {
            plan.what_if([], decide);
            plan.place(&plan.ready()[0], plan.cell().nodes()[0].id()).unwrap();
            plan.what_if([], decide);
            decide(plan);
        });
        assert_eq!(layout(&cell), "a@n1 b@n1 c@n1 d@n1");
    }
}
