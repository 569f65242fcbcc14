//! Who gets the room: priorities, fair shares and preemption.

use omega_client::policy::{WEIGHT_ANNOTATION, namespace_weight};
use omega_client::testing::TestCell;
use omega_client::{Labels, StopReason};

use crate::fixture::*;

fn add_pods(cell: &mut TestCell, namespace: &str, count: usize, settings: &str) {
    (0..count).for_each(|index| _ = cell.add_pod(&format!("{namespace}/p{index} {settings}")));
}

#[test]
fn batch_evens_out_the_weighted_dominant_shares() {
    let (gpus, one) = ("cpu=100 nvidia.com/gpu=8", "cpu=1");
    // All the pods of `a` are older than those of `b`.
    for (case, node, weight_of_b, (count, a), b, expected) in [
        ("equal pods", "cpu=12", "1", (20, one), one, [6, 6]),
        ("shares, not pod counts", "cpu=12", "1", (20, "cpu=3"), one, [2, 6]),
        ("different resources", "cpu=9 memory=18Gi", "1", (20, "cpu=1 memory=4Gi"), "cpu=3 memory=1Gi", [3, 2]),
        ("a heavy namespace", "cpu=12", "3", (20, one), one, [3, 9]),
        ("a light one", "cpu=12", "0.5", (20, one), one, [8, 4]),
        ("gpus count", gpus, "1", (20, "nvidia.com/gpu=2"), "nvidia.com/gpu=500m", [2, 8]),
        ("an unused share is lent", "cpu=12", "1", (2, one), one, [2, 10]),
        ("a long queue hides nobody", "cpu=12", "1", (1500, one), one, [6, 6]),
        ("priority comes first", "cpu=12", "100", (10, "cpu=1 priority=1"), one, [10, 2]),
    ] {
        let mut cell = cell_of(0, &[(1, node)]);
        let metadata = format!("{{name: b, annotations: {{{WEIGHT_ANNOTATION}: '{weight_of_b}'}}}}");
        cell.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {metadata}}}"));
        add_pods(&mut cell, "a", count, a);
        add_pods(&mut cell, "b", 20, b);
        cell.settle();
        assert_eq!(["a", "b"].map(|namespace| cell.state().used_by(namespace).pods), expected, "{case}");
    }
}

#[test]
fn freed_room_goes_to_the_namespace_that_is_behind() {
    let mut cell = cell_of(0, &[(1, "cpu=4")]);
    add_pods(&mut cell, "a", 10, "cpu=1");
    add_pods(cell.settle(), "b", 10, "cpu=1");
    for (finished, expected) in [("a/p0", [3, 1]), ("a/p1", [2, 2]), ("a/p2", [2, 2])] {
        cell.settle().finish(finished).settle();
        assert_eq!(["a", "b"].map(|namespace| cell.state().used_by(namespace).pods), expected, "after {finished}");
    }
}

#[test]
fn a_weight_is_a_number_above_zero() {
    for text in ["", "0", "-1", "heavy", "NaN", "inf", "1e999", "1e-320", "2 "] {
        let invalid = namespace_weight(&Labels::default().with(WEIGHT_ANNOTATION, text)).expect_err(text);
        assert!(invalid.to_string().contains(WEIGHT_ANNOTATION), "{invalid}");
    }
}

#[test]
fn the_higher_priority_goes_first_and_what_does_not_fit_is_passed_over() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(1, "cpu=4")]);
        for pod in ["old cpu=2", "huge cpu=5 priority=9", "urgent cpu=3 priority=5", "small cpu=1 priority=-1"] {
            cell.add_pod(&format!("{pod} scheduler={scheduler}"));
        }
        cell.settle();
        let placed = ["old", "huge", "urgent", "small"].map(|pod| cell.node_of(pod).is_some());
        assert_eq!(placed, [false, false, true, true], "{scheduler}");
    }
}

#[test]
fn room_made_by_preemption_goes_to_the_preemptor() {
    for (preemptor, rival) in [("batch", "service"), ("service", "batch")] {
        let mut cell = cell_of(0, &[(1, "cpu=4")]);
        cell.add_pod("low cpu=4 node=n0");
        add_replicas(&mut cell, "small", 20, &format!("cpu=1 scheduler={rival}"));
        cell.settle().add_pod(&format!("high cpu=4 priority=100 scheduler={preemptor}")).settle();

        let stop = cell.object("Pod", "low").stop().expect("it is evicted");
        assert_eq!(
            (stop.reason, stop.beneficiary.as_ref()),
            (StopReason::Preempted, Some(cell.object("Pod", "high").key()))
        );
        assert_eq!(stop.stamp.author().name, preemptor);
        assert_eq!(stop.stamp, cell.object("Pod", "high").placement().expect("it is placed").stamp);
        let journal = cell.journal();
        let steps = journal.iter().flat_map(|entry| entry.groups()).flat_map(|group| group.steps());
        assert_eq!(steps.filter(|step| step.stop().is_some()).count(), 1, "{preemptor}");
        assert_eq!(placed(cell.finish("low").settle(), "small"), 0, "{preemptor}");
    }
}

#[test]
fn nobody_is_evicted_while_there_is_room_even_on_a_shunned_node() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(1, "cpu=4"), (1, "cpu=4 taint=spot:PreferNoSchedule")]);
        cell.add_pod("low cpu=4 node=n0").add_pod(&format!("high cpu=4 priority=100 scheduler={scheduler}")).settle();
        assert_eq!((cell.node_of("high"), cell.object("Pod", "low").is_active()), (Some("n1"), true), "{scheduler}");
    }
}
