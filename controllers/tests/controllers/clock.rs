//! Every wait ends on time after the clock was 30 days ahead, for what was made or written meanwhile too.

use omega_api::model::Replicas;
use omega_core::testing::TestCell;
use omega_core::{Group, StopReason, Use};
use serde_json::{Value, json};

use crate::fixture::*;

fn made_ahead(manifest: &str) -> TestCell {
    let mut cell = cell();
    jump(&mut cell, |cell| _ = cell.apply(manifest));
    cell
}

/// Asserts that something comes about after this many seconds, give or take one.
#[track_caller]
fn assert_takes(cell: &mut TestCell, wait: u64, case: &str, has_happened: impl Fn(&TestCell) -> bool) {
    assert!(!has_happened(cell.advance(seconds(wait - 1))), "{case}: before {wait} s");
    assert!(has_happened(cell.advance(seconds(2))), "{case}: after {wait} s");
}

fn jobs_made(cell: &TestCell) -> usize {
    names_in_journal(cell, "create", "Job").len()
}

#[test]
fn a_cron_job_starts_at_its_next_true_time() {
    let mut before = cell();
    jump(before.apply(&cron_job(json!({}))), |cell| _ = cell.advance(seconds(75)));
    for (case, mut cell) in [("made before", before), ("made meanwhile", made_ahead(&cron_job(json!({}))))] {
        let made = jobs_made(&cell);
        assert_takes(&mut cell, 60, case, |cell| jobs_made(cell) == made + 1);
        let status = status_of(cell.advance(seconds(10)), "CronJob", "tick");
        assert_eq!(status["lastSuccessfulTime"], "2030-01-01T00:01:10Z", "{case}");
    }
}

#[test]
fn a_job_that_was_made_weeks_early_does_not_take_the_place_of_the_true_one() {
    let mut cell = cell();
    cell.apply(&cron_job(json!({"schedule": "0 0 20 * *"})));
    assert_eq!(jobs_made(jump(&mut cell, |cell| _ = cell.advance(seconds(20)))), 1);
    assert_takes(&mut cell, 19 * DAY, "the 20th", |cell| jobs_made(cell) == 2);
}

#[test]
fn a_small_step_back_repeats_no_start() {
    let mut cell = cell();
    let earlier = cell.apply(&cron_job(json!({"successfulJobsHistoryLimit": 0}))).advance(seconds(55)).now();
    cell.advance(seconds(16)).set_time(earlier).advance(seconds(30));
    assert_eq!(jobs_made(&cell), 1);
}

#[test]
fn min_ready_seconds_ends() {
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let mut cell = made_ahead(&replicated(kind, "web", json!({"minReadySeconds": 30})));
        assert_takes(&mut cell, 30, kind, |cell| Replicas::of(cell.object(kind, "web")).unwrap().available == 1);
        assert_at_rest(&mut cell);
    }
}

#[test]
fn the_deadlines_of_a_rollout_and_a_job_come_and_so_does_the_end_of_its_time_to_live() {
    let stuck = json!({"progressDeadlineSeconds": 30, "template.spec.nodeSelector.no": "node"});
    let has_reason = |kind: &'static str, name: &'static str, reason: &'static str| {
        move |cell: &TestCell| cell.object(kind, name).status().json().contains(reason)
    };
    let mut cell = made_ahead(&deployment(stuck));
    assert_takes(&mut cell, 30, "a rollout", has_reason("Deployment", "web", "ProgressDeadlineExceeded"));
    let mut cell = made_ahead(&job(json!({"activeDeadlineSeconds": 30, "completions": 99})));
    assert_takes(&mut cell, 30, "a Job", has_reason("Job", "work", "DeadlineExceeded"));
    let mut cell = made_ahead(&job(json!({"ttlSecondsAfterFinished": 30, "completions": 0})));
    assert_takes(&mut cell, 30, "a time to live", |cell| cell.state().list("Job").is_empty());
}

#[test]
fn a_pod_that_failed_meanwhile_is_replaced_after_its_delay() {
    let per_index = json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 3});
    let sets = ["Deployment", "StatefulSet", "DaemonSet"].map(|kind| replicated(kind, "web", json!({})));
    for manifest in [job(json!({})), job(per_index)].into_iter().chain(sets) {
        let mut cell = cell();
        jump(&mut cell, |cell| {
            let pod = running(cell.apply(&manifest).settle())[0];
            overrun(cell, pod);
        });
        assert_takes(&mut cell, 10, &manifest, |cell| !running(cell).is_empty());
    }
}

#[test]
fn a_job_gives_up_on_a_stop_that_is_never_confirmed() {
    let mut cell = real_cell(1, 4);
    let pod = running(report_pods(cell.apply(&job(json!({}))), |_| true))[0];
    jump(&mut cell, |cell| _ = cell.commit(Group::new().evict(pod, StopReason::Drained)).unwrap());
    assert_takes(&mut cell, 330, "the grace period and 300 s", |cell| ever(cell, "create") == 2);
}

#[test]
fn a_toleration_runs_out() {
    for stay in [0, 30] {
        let mut cell = cell();
        jump(&mut cell, |cell| {
            cell.apply(&deployment(json!({"template.spec.tolerations": tolerating_for("repair", stay)}))).settle();
            if stay > 0 {
                taint(cell, "n1", "repair", "NoExecute");
            }
        });
        if stay > 0 {
            assert_takes(&mut cell, stay, "tainted meanwhile", |cell| ever(cell, "evict") == 1);
        } else {
            taint(&mut cell, "n1", "repair", "NoExecute");
            assert_eq!(ever(cell.settle(), "evict"), 1, "placed meanwhile");
        }
    }
}

#[test]
fn the_pods_of_a_silent_node_are_declared_lost() {
    let mut cell = real_cell(2, 4);
    let node =
        pods(report_pods(cell.apply(&deployment(json!({}))), |_| true))[0].placement().unwrap().node_name.clone();
    cut_off(&mut cell, &node);
    assert_takes(jump(&mut cell, |_| {}), 300, "node loss", |cell| ever(cell, "evict") == 1);
}

fn replicas(cell: &TestCell) -> Value {
    cell.object("Deployment", "web").body().to_value()["spec"]["replicas"].take()
}

fn use_cpu(cell: &mut TestCell, millis: u64) {
    for name in Vec::from_iter(pods(cell.settle()).iter().map(|pod| pod.name().clone())) {
        cell.set_usage(&name, "main", Use::new(millis, 0));
    }
}

#[test]
fn an_autoscaler_that_scaled_up_meanwhile_scales_down_after_its_window() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 2, "targetCPUUtilizationPercentage": 50});
    let autoscaler = json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec});
    let mut cell = cell();
    cell.apply(&deployment(json!({}))).apply(&autoscaler.to_string());
    jump(&mut cell, |cell| {
        use_cpu(cell, 1000);
        assert_eq!(replicas(cell.advance(seconds(60))), 2);
    });
    use_cpu(&mut cell, 10);
    assert_eq!([280, 60].map(|wait| replicas(cell.advance(seconds(wait)))), [2, 1]);
}
