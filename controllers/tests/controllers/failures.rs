//! A pod that is evicted for its own fault is a failure, and its workload backs off.

use omega_core::testing::TestCell;
use omega_core::{Group, StopReason};
use serde_json::json;

use crate::fixture::*;

const SETS: [&str; 4] = ["ReplicaSet", "Deployment", "StatefulSet", "DaemonSet"];

/// Lets every running pod overrun after 15 seconds, and returns the seconds until pods run again.
fn next_delay(cell: &mut TestCell) -> u64 {
    running(cell.advance(seconds(15))).into_iter().for_each(|pod| overrun(cell, pod));
    cell.settle();
    (0..1000).find(|waited| !running(cell.advance(seconds((*waited).min(1)))).is_empty()).expect("a replacement")
}

#[test]
fn a_job_counts_it_and_backs_off_until_its_limit() {
    let mut cell = cell();
    cell.apply(&job(json!({"backoffLimit": 2, "template.metadata.annotations": {}})));
    assert_eq!([(); 2].map(|()| next_delay(&mut cell)), [10, 20]);
    let last = running(&cell)[0];
    overrun(&mut cell, last);
    assert_eq!(status_of(cell.settle(), "Job", "work")["conditions"][0]["reason"], "BackoffLimitExceeded");
    assert_eq!(pods(&cell).len(), 3, "the failed pods stay, to be looked at");
}

#[test]
fn a_set_waits_twice_as_long_each_time_and_forgets_once_its_pods_last() {
    for kind in SETS {
        let mut cell = cell();
        cell.apply(&replicated(kind, "web", json!({})));
        assert_eq!([(); 9].map(|()| next_delay(&mut cell)), [0, 10, 20, 40, 80, 160, 320, 360, 360], "{kind}");
        assert_at_rest(cell.advance(seconds(1200)));
        assert_eq!([(); 2].map(|()| next_delay(&mut cell)), [0, 10], "{kind}");
    }
}

#[test]
fn pods_that_fail_side_by_side_count_once() {
    let mut cell = cell();
    cell.apply(&replicated("ReplicaSet", "web", json!({"replicas": 20})));
    assert_eq!([(); 3].map(|()| (next_delay(&mut cell), running(&cell).len())), [(0, 20), (10, 20), (20, 20)]);
}

#[test]
fn a_set_says_that_it_waits_and_a_new_template_does_not() {
    for kind in SETS {
        let mut cell = cell();
        next_delay(cell.apply(&replicated(kind, "web", json!({}))));
        let pod = running(cell.advance(seconds(15)))[0];
        overrun(&mut cell, pod);
        assert_eq!(conditions(cell.settle().object(kind, "web")), ["Waiting"], "{kind}");
        cell.apply(&replicated(kind, "web", json!({"template.metadata.labels.version": "2"})));
        assert_eq!(versions(cell.settle()), "2", "{kind}");
    }
}

#[test]
fn a_pod_that_is_not_at_fault_is_replaced_at_once_during_a_streak() {
    let mut cell = cell();
    cell.apply(&replicated("ReplicaSet", "web", json!({})));
    assert_eq!([(); 2].map(|()| next_delay(&mut cell)), [0, 10]);
    let shut_down = json!({"phase": "Failed", "reason": "NodeShutdown"});
    let pod = running(cell.advance(seconds(15)))[0];
    cell.commit(Group::new().set_status(pod, shut_down)).unwrap();
    let pod = running(cell.settle())[0];
    cell.commit(Group::new().evict(pod, StopReason::Drained)).unwrap();
    assert_eq!(running(cell.settle()).len(), 1);
}
