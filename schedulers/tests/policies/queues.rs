//! Guarantees, limits and preemption in queues, under both schedulers.

use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Group, StopReason, kind};
use serde_json::{Value, json};

use crate::fixture::{BOTH, cell_of};

fn add_pods(cell: &mut TestCell, prefix: &str, count: usize, settings: &str) {
    (0..count).for_each(|index| _ = cell.add_pod(&format!("{prefix}{index} {settings}")));
    cell.settle();
}

fn cpus<const N: usize>(cell: &TestCell, namespaces: [&str; N]) -> [u64; N] {
    namespaces.map(|namespace| cell.state().used_by(namespace).cpu / 1000)
}

fn stopped(cell: &TestCell) -> Vec<(String, StopReason)> {
    cell.state().list("Pod").iter().filter_map(|pod| Some((pod.name().to_string(), pod.stop()?.reason))).collect()
}

fn apply(cell: &mut TestCell, kind: &str, name: &str, spec: Value) {
    let object =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec});
    cell.apply(&object.to_string());
}

fn cpu_quotas(flavors: &[(&str, u32)]) -> Value {
    let flavor =
        |(name, cpus): &(&str, u32)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cpus}]});
    json!([{"coveredResources": ["cpu"], "flavors": Vec::from_iter(flavors.iter().map(flavor))}])
}

#[test]
fn a_queue_borrows_what_its_limits_and_its_cohort_allow() {
    for scheduler in BOTH {
        for (own, other, expected) in [
            ("", "cohort=all", 4),
            ("cohort=all", "cohort=elsewhere", 4),
            ("cohort=all", "cohort=all", 10),
            ("cohort=all borrow=2", "cohort=all", 6),
            ("cohort=all", "cohort=all lend=1", 5),
            ("cohort=all stop=Hold", "cohort=all", 0),
        ] {
            let mut cell = cell_of(0, &[(4, "cpu=4")]);
            cell.add_queue(&format!("a cpu=4 {own}")).add_queue(&format!("b cpu=6 {other}"));
            add_pods(&mut cell, "a/p", 16, &format!("cpu=1 scheduler={scheduler}"));
            assert_eq!(cpus(&cell, ["a"]), [expected], "{scheduler}: {own}, {other}");
        }
    }
}

#[test]
fn a_tree_of_cohorts_lends_its_own_quota_and_its_childrens() {
    let mut cell = cell_of(0, &[(5, "cpu=4")]);
    cell.add_queue("a cpu=2 cohort=left").add_queue("b cpu=3 cohort=right");
    apply(&mut cell, "Cohort", "top", json!({"resourceGroups": cpu_quotas(&[("any", 4)])}));
    apply(&mut cell, "Cohort", "left", json!({"parentName": "top"}));
    add_pods(&mut cell, "a/p", 16, "cpu=1");
    assert_eq!(cpus(&cell, ["a"]), [6]);
    apply(&mut cell, "Cohort", "right", json!({"parentName": "top"}));
    assert_eq!(cpus(cell.settle(), ["a"]), [9]);
}

#[test]
fn a_guarantee_comes_back_as_the_policy_says_from_any_scheduler() {
    for (owner, borrower) in [("batch", "service"), ("service", "batch")] {
        for (policy, priority, expected) in [
            ("Any", "0", [4, 4]),
            ("Any", "production", [4, 4]),
            ("Any", "system-cluster-critical", [8, 0]),
            ("LowerPriority", "-1", [4, 4]),
            ("LowerPriority", "0", [8, 0]),
            ("Never", "-1", [8, 0]),
        ] {
            let mut cell = cell_of(0, &[(2, "cpu=4")]);
            cell.add_queue("a cpu=4 cohort=all").add_queue(&format!("b cpu=4 cohort=all reclaim={policy}"));
            add_pods(&mut cell, "a/p", 8, &format!("cpu=1 priority={priority} scheduler={borrower}"));
            add_pods(&mut cell, "b/p", 6, &format!("cpu=1 scheduler={owner}"));
            assert_eq!(cpus(&cell, ["a", "b"]), expected, "{owner}, {policy}, {priority}");
            assert!(stopped(&cell).iter().all(|(_, reason)| *reason == StopReason::Reclaimed));
        }
    }
}

#[test]
fn a_reclaim_takes_the_fewest_and_only_if_the_newcomer_then_runs() {
    for scheduler in BOTH {
        for (newcomer, expected) in [("cpu=4", vec!["large"]), ("cpu=4 ?disk=ssd", vec![]), ("cpu=5", vec![])] {
            let mut cell = cell_of(0, &[(3, "cpu=4")]);
            cell.add_queue("a cpu=3 cohort=all").add_queue("b cpu=5 cohort=all reclaim=Any");
            cell.add_pod("a/large cpu=4 node=n0");
            add_pods(&mut cell, "a/small", 4, "cpu=1 node=n1");
            cell.add_pod(&format!("b/new {newcomer} scheduler={scheduler}")).settle();
            assert_eq!(Vec::from_iter(stopped(&cell).into_iter().map(|it| it.0)), expected, "{scheduler} {newcomer}");
        }
    }
}

#[test]
fn a_gang_reclaims_whole_or_not_at_all() {
    for scheduler in BOTH {
        for (members, expected) in [(2, [8, 8]), (3, [16, 0])] {
            let mut cell = cell_of(0, &[(4, "cpu=4")]);
            cell.add_queue("a cpu=8 cohort=all").add_queue("b cpu=8 cohort=all reclaim=Any").add_gang("b/g", members);
            add_pods(&mut cell, "a/p", 16, "cpu=1");
            add_pods(&mut cell, "b/p", members, &format!("cpu=4 gang=g scheduler={scheduler}"));
            assert_eq!(cpus(&cell, ["a", "b"]), expected, "{scheduler}");
        }
    }
}

#[test]
fn no_priority_takes_a_guarantee_and_a_pod_outside_the_queues_has_none() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(1, "cpu=4")]);
        cell.add_queue("a cpu=4 reclaim=Any");
        add_pods(&mut cell, "outside/p", 4, "cpu=1 priority=production");
        add_pods(&mut cell, "a/p", 3, &format!("cpu=1 priority=-5 scheduler={scheduler}"));
        add_pods(&mut cell, "outside/q", 2, &format!("cpu=1 priority=production scheduler={scheduler}"));
        assert_eq!(cpus(&cell, ["a", "outside"]), [3, 1], "{scheduler}");
    }
}

#[test]
fn a_borrower_has_its_least_run_time() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(1, "cpu=4")]);
        cell.add_queue("a cpu=0 cohort=all #omega/min-run-time=10m").add_queue("b cpu=4 cohort=all reclaim=Any");
        cell.add_pod("a/p cpu=4").settle().add_pod(&format!("b/p cpu=1 scheduler={scheduler}"));
        assert_eq!(cpus(cell.advance(Duration::from_secs(599)), ["a", "b"]), [4, 0], "{scheduler}");
        assert_eq!(cpus(cell.advance(Duration::from_secs(1)), ["a", "b"]), [0, 1], "{scheduler}");
    }
}

#[test]
fn priority_preempts_inside_a_queue_as_its_policy_says() {
    for scheduler in BOTH {
        for (policy, priority, is_placed) in [
            ("Never", 9, false),
            ("LowerPriority", 9, true),
            ("LowerPriority", 0, false),
            ("LowerOrNewerEqualPriority", 0, true),
        ] {
            let mut cell = cell_of(0, &[(1, "cpu=8")]);
            cell.add_queue(&format!("a cpu=2 within={policy}"));
            cell.add_pod(&format!("a/old cpu=2 priority={priority} ?late=yes scheduler={scheduler}"));
            cell.add_pod("a/new cpu=1").settle().add_node("late cpu=8 @late=yes").settle();
            assert_eq!(cell.node_of("a/old").is_some(), is_placed, "{scheduler}, {policy}, {priority}");
        }
    }
}

#[test]
fn a_strict_queue_lets_nobody_overtake_but_passes_over_what_it_could_never_hold() {
    for (first, second) in [("batch", "service"), ("service", "batch"), ("batch", "batch")] {
        for (strategy, size, overtakes) in
            [("BestEffortFIFO", 3, true), ("StrictFIFO", 3, false), ("StrictFIFO", 5, true)]
        {
            let mut cell = cell_of(0, &[(1, "cpu=8")]);
            cell.add_queue(&format!("a cpu=4 strategy={strategy}")).add_pod("a/running cpu=2").settle();
            cell.add_pod(&format!("a/large cpu={size} scheduler={first}"));
            cell.add_pod(&format!("a/small cpu=1 scheduler={second}")).settle();
            assert_eq!(cell.node_of("a/small").is_some(), overtakes, "{first}, {strategy}, {size}");
            cell.finish("a/running").settle();
            assert_eq!(["a/large", "a/small"].map(|pod| cell.node_of(pod).is_some()), [size < 5, true]);
        }
    }
}

#[test]
fn small_pods_do_not_starve_a_large_one_inside_a_quota_or_a_queue() {
    let quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: a}, spec: {hard: {cpu: 4}}}";
    for (large, small) in [("batch", "batch"), ("service", "service"), ("batch", "service"), ("service", "batch")] {
        for is_queue in [true, false] {
            let mut cell = cell_of(0, &[(1, "cpu=64")]);
            _ = if is_queue { cell.add_queue("a cpu=4") } else { cell.apply(quota) };
            let small = format!("cpu=1 duration=4m scheduler={small}");
            add_pods(&mut cell, "a/p", 4, &small);
            cell.add_pod(&format!("a/large cpu=4 scheduler={large}"));
            // Each minute one small pod ends and another arrives, so that the quota is never free by chance.
            let has_started = (0..20).any(|minute| {
                cell.advance(Duration::from_secs(60)).add_pod(&format!("a/p{} {small}", minute + 4));
                let oldest =
                    cell.state().list("Pod").into_iter().filter(|pod| pod.may_be_running()).min_by_key(|it| it.uid());
                let name = format!("a/{}", oldest.unwrap().name());
                cell.finish(&name).settle().node_of("a/large").is_some()
            });
            assert!(has_started, "{large}, {small}, {is_queue}");
        }
    }
}

#[test]
fn flavors_are_taken_in_order_and_a_gang_keeps_to_one() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(2, "cpu=4 @type=spot taint=spot:NoSchedule"), (2, "cpu=4 @type=owned")]);
        let tolerations = json!([{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}]);
        apply(&mut cell, "ResourceFlavor", "spot", json!({"nodeLabels": {"type": "spot"}, "tolerations": tolerations}));
        apply(&mut cell, "ResourceFlavor", "owned", json!({"nodeLabels": {"type": "owned"}}));
        let groups = cpu_quotas(&[("owned", 4), ("spot", 6)]);
        apply(&mut cell, "ClusterQueue", "q", json!({"namespaceSelector": {}, "resourceGroups": groups}));
        apply(&mut cell, "LocalQueue", "default", json!({"clusterQueue": "q"}));
        add_pods(&mut cell, "first", 2, &format!("cpu=1 scheduler={scheduler}"));
        add_pods(cell.add_gang("g", 3), "member", 3, &format!("cpu=1 gang=g scheduler={scheduler}"));
        add_pods(&mut cell, "last", 3, &format!("cpu=2 scheduler={scheduler}"));
        let flavor = |pod| Some(cell.pod(pod).placement()?.admission.as_ref()?.flavor_of("cpu")?.to_string());
        let pods = ["first0", "first1", "member0", "member1", "member2", "last0", "last1", "last2"];
        let flavors = pods.map(|pod| flavor(pod).unwrap_or("-".into())).join(" ");
        assert_eq!(flavors, "owned owned spot spot spot owned spot -", "{scheduler}");
    }
}

#[test]
fn what_can_be_borrowed_is_divided_by_weight_between_schedulers() {
    for (heavy, light) in [("batch", "batch"), ("service", "service"), ("batch", "service"), ("service", "batch")] {
        let mut cell = cell_of(0, &[(4, "cpu=4")]);
        cell.add_queue("a cpu=0 cohort=all weight=3")
            .add_queue("b cpu=0 cohort=all")
            .add_queue("idle cpu=16 cohort=all");
        add_pods(&mut cell, "b/p", 60, &format!("cpu=1 scheduler={light}"));
        add_pods(&mut cell, "a/p", 60, &format!("cpu=1 scheduler={heavy}"));
        for index in 0..16 {
            cell.finish(&format!("b/p{index}")).advance(Duration::from_secs(1));
        }
        let [a, b] = cpus(&cell, ["a", "b"]);
        assert!(a + b == 16 && (11..=13).contains(&a), "{heavy} has {a}, and {light} has {b}");
    }
}

#[test]
fn shrinking_or_deleting_a_queue_evicts_nothing_and_a_broken_one_holds_nobody_up() {
    let mut cell = cell_of(0, &[(4, "cpu=4")]);
    cell.add_queue("a cpu=4").add_queue("b cpu=2").add_queue("looped cpu=2 cohort=x");
    apply(&mut cell, "Cohort", "x", json!({"parentName": "y"}));
    apply(&mut cell, "Cohort", "y", json!({"parentName": "x"}));
    ["looped/p", "a/p"].iter().for_each(|prefix| add_pods(&mut cell, prefix, 6, "cpu=1"));
    add_pods(cell.add_queue("a cpu=1").add_pod("b/lost cpu=1 queue=missing"), "b/p", 6, "cpu=1");
    assert_eq!(cpus(cell.finish("a/p0").settle(), ["a", "b", "looped"]), [3, 2, 0]);
    assert_eq!(cpus(cell.delete(kind::CLUSTER_QUEUE, "a").settle(), ["a"]), [3]);
    assert_eq!(cpus(cell.add_queue("a cpu=5").delete(kind::COHORT, "y").settle(), ["a", "looped"]), [5, 2]);
    assert_eq!(stopped(&cell), []);
}

#[test]
fn no_other_pod_gets_room_from_a_reclaim() {
    let mut cell = TestCell::new();
    cell.add_node("n1 cpu=4").add_queue("a cpu=0 cohort=all").add_queue("b cpu=4 cohort=all reclaim=Any");
    cell.add_pod("a/victim cpu=4 node=n1").add_pod("b/owner cpu=1").add_pod("outside/rider cpu=3 priority=9");
    let [victim, owner, rider] = ["a/victim", "b/owner", "outside/rider"].map(|pod| cell.pod(pod).uid());
    let node = cell.object("Node", "n1").uid();
    let reclaim = Group::new().preempt(victim, owner).place(owner, node);
    let refusal = cell.commit(reclaim.clone().place(rider, node)).unwrap_err();
    assert!(refusal.message().contains("it would itself be borrowing"), "{refusal}");
    cell.commit(reclaim).unwrap();
}

#[test]
fn a_gang_that_loses_a_member_does_not_hold_up_the_like_gangs_behind_it() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(2, "cpu=4")]);
        cell.add_queue("a cpu=4").add_pod("a/running cpu=4");
        for gang in ["x", "y", "z", "last"] {
            let settings = format!("cpu=1 gang={gang} scheduler={scheduler}");
            add_pods(cell.add_gang(&format!("a/{gang}"), 2), &format!("a/{gang}"), 2, &settings);
        }
        cell.delete("Pod", "a/x1").settle().finish("a/running").settle();
        let placed = ["x", "y", "z", "last"].map(|gang| cell.node_of(&format!("a/{gang}0")).is_some());
        assert_eq!(placed, [false, true, true, false], "{scheduler}");
    }
}
